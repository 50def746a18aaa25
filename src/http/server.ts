import type { Hono } from "hono";
import { Audit } from "../access/audit.ts";
import { LOOPBACK } from "../access/listening.ts";
import type { Reloadable } from "../access/reload.ts";
import { loadTls, type Tls } from "../access/tls.ts";
import type { Keelmq } from "../api/types.ts";
import { systemClock } from "../runtime/clock.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { answerAcrossOrigins } from "../transport/cors.ts";
import { type Fetch, listen } from "../transport/listen.ts";
import { RequestCounts } from "../transport/request-counts.ts";
import { guardedApp } from "./app.ts";
import { failureResponse } from "./event-source.ts";
import { Guard } from "./guard/guard.ts";
import type { HttpSettings } from "./settings.ts";

const log = logger("http");

/** What requests get of the 10 s that a stop may take. The rest is for the last flush. */
const DRAIN_MS = 7000;

/** Disposing ends long polls at once and lets other requests finish. It leaves the broker open. */
export interface HttpServer extends AsyncDisposable {
  readonly url: string;
  readonly reloadable: readonly Reloadable[];
  readonly counts: RequestCounts;
}

/**
 * Reads and checks all that the settings name, and returns the function that starts serving. It takes two steps so
 * that a mistake is reported before a store is made or recovered.
 */
export function prepareServer(settings: HttpSettings): (mq: Keelmq) => HttpServer {
  const { appOf, listen } = prepareListener(settings);
  return (mq) => listen(appOf(mq).fetch, DRAIN_MS);
}

/** The two halves of one server, for a caller that must listen before it has a broker. */
export function prepareListener(settings: HttpSettings): {
  readonly audit: Audit;
  appOf(mq: Keelmq): Hono;
  /** Answers until there is a broker. */
  refuseAll(reason: () => BrokerError): Fetch;
  listen(fetch: Fetch, drainMs: number): HttpServer;
} {
  const { host, port, insecure, allowHost = [] } = settings;
  const guard = new Guard({ ...settings, allowHost: [host.toLowerCase(), ...allowHost] });
  const tls = loadTls(settings.tlsCert, settings.tlsKey);
  const isExposed = !LOOPBACK.test(host);
  if (isExposed && !guard.hasTokens && !insecure) {
    throw new BrokerError("invalid_setting", {
      problem: `--host ${quote(host)} is not loopback, so anyone who reaches it could read and send`,
      remedy: "add --token or --token-file, or --insecure if the network is trusted",
    });
  }
  const draining = new AbortController();
  const audit = new Audit(systemClock);
  const counts = new RequestCounts();
  return {
    audit,
    appOf: (mq) => guardedApp(mq, { guard, audit }, { draining: draining.signal }, counts),
    refuseAll: (reason) => (request) => {
      const refuse = (): Response => failureResponse(request, reason());
      // Without CORS headers, another site's EventSource would take the refusal as final.
      const origin = guard.checkSite(request);
      return typeof origin === "string" ? answerAcrossOrigins(request, origin, refuse) : refuse();
    },
    listen(fetch, drainMs) {
      const listener = listen({ fetch }, { host, port, tls });
      if (isExposed && guard.hasTokens && !tls)
        log.warn(
          "Tokens cross the network unencrypted; add --tls-cert and --tls-key, unless a proxy ends TLS",
        );
      const certificate = {
        what: "certificate",
        reload: () => listener.changeTls(loadTls(settings.tlsCert, settings.tlsKey) as Tls),
      };
      return {
        url: listener.url,
        counts,
        reloadable: tls ? [...guard.reloadable, certificate] : guard.reloadable,
        async [Symbol.asyncDispose]() {
          using _sums = audit;
          draining.abort();
          await listener.stop(drainMs);
        },
      };
    },
  };
}
