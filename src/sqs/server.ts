import { Audit } from "../access/audit.ts";
import { readKeyFile } from "../access/key-file.ts";
import { LOOPBACK, type WebExposure } from "../access/listening.ts";
import type { Reloadable } from "../access/reload.ts";
import { loadTls, type Tls } from "../access/tls.ts";
import type { Keelmq } from "../api/types.ts";
import { type Clock, systemClock } from "../runtime/clock.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { listen } from "../transport/listen.ts";
import type { RequestCounts } from "../transport/request-counts.ts";
import { WaitingRequests } from "../transport/waiting-requests.ts";
import { Actions } from "./actions.ts";
import type { SqsSettings } from "./settings.ts";
import { BrowserGuard } from "./wire/browsers.ts";
import { Endpoint } from "./wire/endpoint.ts";
import { Gate } from "./wire/gate.ts";

const log = logger("sqs");

/** Its part of the 10 s that a stop may take. An SDK repeats a request that is cut off. */
const DRAIN_MS = 1000;

type Settings = SqsSettings & WebExposure & { readonly sqsPort: number };

/** Disposing ends long polls at once and lets other requests finish. It leaves the broker open. */
export interface SqsServer extends AsyncDisposable {
  /** Where it listens, as `host:port`. */
  readonly addresses: readonly string[];
  /** The key file and the certificate, if there are such. */
  readonly reloadable: readonly Reloadable[];
  readonly counts: RequestCounts;
}

/**
 * Like `prepareServer`, it takes two steps so that a mistake is reported before a store is made or recovered.
 * `clock` is the broker's, which a test may move. A signature's age is judged by the real one.
 */
export function prepareSqsServer(settings: Settings): (broker: Keelmq, clock: Clock) => Promise<SqsServer> {
  const { sqsKeys } = settings;
  if (sqsKeys === undefined) checkMayBeOpen(settings);
  const gate = new Gate(sqsKeys === undefined ? undefined : readKeyFile(sqsKeys), systemClock);
  const tls = loadTls(settings.tlsCert, settings.tlsKey);
  return (broker, clock) => start(settings, gate, tls, broker, clock);
}

function checkMayBeOpen({ host, insecure, token, tokenFile }: Settings): void {
  const isLoopback = LOOPBACK.test(host);
  if (insecure || (isLoopback && (token ?? tokenFile) === undefined)) return;
  const reason = isLoopback ? "SQS's clients show no token" : `--host ${quote(host)} is not loopback`;
  throw new BrokerError("invalid_setting", {
    problem: `${reason}, so anyone who reaches --sqs-port could read and send`,
    remedy: "add --sqs-keys, or --insecure if the network is trusted",
  });
}

async function start(
  settings: Settings,
  gate: Gate,
  tls: Tls | undefined,
  broker: Keelmq,
  clock: Clock,
): Promise<SqsServer> {
  const { host, sqsPort, sqsKeys, sqsUrl, allowOrigin = [], allowHost = [] } = settings;
  await using parts = new AsyncDisposableStack();
  const actions = parts.use(new Actions({ broker, clock, cooldownMs: settings.sqsCooldown, log }));
  const draining = new AbortController();
  const waiting = new WaitingRequests(draining.signal);
  const hosts = [host.toLowerCase(), ...allowHost, ...(sqsUrl ? [new URL(sqsUrl).hostname] : [])];
  const scheme = tls ? "https" : "http";
  const endpoint = new Endpoint({
    gate,
    waiting,
    audit: parts.use(new Audit(systemClock)),
    browsers: new BrowserGuard(allowOrigin, hosts, sqsKeys !== undefined),
    originOf: (reached) => sqsUrl ?? `${scheme}://${reached}`,
    run: (action, input, call) => actions.run(action, input, call),
  });
  const listener = listen(endpoint, { host, port: sqsPort, tls, flag: "--sqs-port" });
  parts.defer(() => {
    draining.abort();
    return listener.stop(DRAIN_MS);
  });
  if (sqsKeys !== undefined && !tls && !LOOPBACK.test(host)) {
    log.warn(
      "SQS's requests cross the network unencrypted, and whoever sees one can repeat it for 15 minutes; " +
        "add --tls-cert and --tls-key, unless a proxy ends TLS",
    );
  }

  const reloadable: Reloadable[] = [];
  if (sqsKeys !== undefined) {
    const reload = (): void => {
      gate.replace(readKeyFile(sqsKeys));
      waiting.endDisallowed();
    };
    reloadable.push({ what: "access keys of SQS", reload });
  }
  if (tls) {
    const reload = (): Promise<void> => listener.changeTls(loadTls(settings.tlsCert, settings.tlsKey) as Tls);
    reloadable.push({ what: "certificate of SQS", reload });
  }
  const running = parts.move();
  return {
    addresses: [listener.url.slice(`${scheme}://`.length)],
    reloadable,
    counts: endpoint.counts,
    [Symbol.asyncDispose]: () => running.disposeAsync(),
  };
}
