/** The one place that knows how Bun and Deno serve HTTP. */

import { cannotListen } from "../access/listening.ts";
import type { Tls } from "../access/tls.ts";
import { sleep, systemClock } from "../runtime/clock.ts";
import { hasCode, stopping } from "../runtime/errors.ts";
import { Mutex } from "../runtime/mutex.ts";
import { KIB, MIB } from "../runtime/units.ts";

/** `server` is what the runtime passes after the request. */
export type Fetch = (request: Request, server: object) => Response | Promise<Response>;

interface App {
  readonly fetch: Fetch;
}

/** How long Deno may take to let go of a port. It needs a turn of the event loop. */
const REBIND_MS = 2000;

export interface Address {
  readonly host: string;
  /** With 0, the system picks a free one. */
  readonly port: number;
  readonly tls?: Tls | undefined;
}

export interface Listener {
  readonly url: string;
  /** New connections get this certificate. The requests under way go on, and idle connections are closed. */
  changeTls(tls: Tls): Promise<void>;
  /** Takes no more connections, and gives the requests under way this long to finish. */
  stop(graceMs: number): Promise<void>;
}

interface Server {
  readonly port: number;
  drain(): Promise<void>;
  cut(): void;
}

declare const Deno: {
  serve(
    options: { hostname: string; port: number; onListen(): void } & Partial<Tls>,
    fetch: Fetch,
  ): { addr: { port: number }; shutdown(): Promise<void>; unref(): void };
};

export function listen(app: App, address: Address): Listener {
  let current = { server: bind(app, address), tls: address.tls };
  const { port } = current.server;
  /** The servers that take no more connections, each with the end of its last request. */
  const draining = new Map<Server, Promise<void>>();
  const retire = (server: Server): void => {
    if (draining.has(server)) return;
    const drained = server.drain();
    draining.set(server, drained);
    // A failure stays in the map, for `stop` to report.
    drained.then(
      () => server !== current.server && draining.delete(server),
      () => {},
    );
  };
  const mutex = new Mutex();
  let isStopped = false;
  const host = address.host.includes(":") ? `[${address.host}]` : address.host;
  return {
    url: `${address.tls ? "https" : "http"}://${host}:${port}`,
    // Neither runtime can change a server's certificate: Bun's `reload` ignores `tls`, and Deno has no such call.
    // So another server takes over the port, and the old one finishes its requests.
    changeTls: (tls) =>
      mutex.run(async () => {
        if (isStopped) throw stopping();
        if (tls.cert === current.tls?.cert && tls.key === current.tls.key) return;
        // The runtime may refuse a pair that looks sound. Find that out while the old server still has the port.
        await bind({ fetch: () => Response.error() }, { host: address.host, port: 0, tls }).drain();
        retire(current.server);
        current = { server: await bindOnceFree(app, { ...address, port, tls }), tls };
      }),
    stop: (graceMs) =>
      new Promise((resolve, reject) => {
        const cancel = systemClock.after(graceMs, () => {
          for (const server of draining.keys()) server.cut();
          resolve();
        });
        const drainAll = async (): Promise<void> => {
          isStopped = true;
          retire(current.server);
          await Promise.all(draining.values());
        };
        (mutex.isIdle ? drainAll() : mutex.run(drainAll)).then(resolve, reject).finally(cancel);
      }),
  };
}

/** The caller's IP address. `server` is what the runtime passed after the request, if the host's app passed it on. */
export function addressOf(request: Request, server: unknown): string | undefined {
  const known = server as
    | { requestIP?(request: Request): { address: string } | null; remoteAddr?: { hostname?: string } }
    | undefined;
  try {
    return known?.requestIP?.(request)?.address ?? known?.remoteAddr?.hostname;
  } catch {
    // Deno throws once the caller has hung up.
    return undefined;
  }
}

/**
 * The start of `bytes`, to enqueue on a response's stream. Bun copies what the socket does not take. Deno keeps the
 * chunk for as long as its client stalls, even once the stream has failed, so it must not be a view of more.
 */
export function chunkOf(bytes: Uint8Array, wantedBytes: number): Uint8Array {
  return typeof Bun === "undefined"
    ? new Uint8Array(bytes.subarray(0, Math.min(wantedBytes, 256 * KIB)))
    : bytes.subarray(0, Math.min(wantedBytes, MIB));
}

function bind(app: App, address: Address): Server {
  try {
    return typeof Bun === "undefined" ? serveOnDeno(app, address) : serveOnBun(app, address);
  } catch (cause) {
    throw cannotListen(address, "--port", cause);
  }
}

async function bindOnceFree(app: App, address: Address): Promise<Server> {
  const deadlineMs = systemClock.elapsed() + REBIND_MS;
  for (;;) {
    try {
      return bind(app, address);
    } catch (error) {
      if (!hasCode((error as Error).cause, "EADDRINUSE") || systemClock.elapsed() > deadlineMs) throw error;
      await sleep(systemClock, 0);
    }
  }
}

function serveOnBun(app: App, { host, port, tls }: Address): Server {
  const server = Bun.serve({
    hostname: host,
    port,
    ...(tls && { tls }),
    fetch: app.fetch,
    development: false,
    reusePort: false,
    // In seconds: time enough for a send to wait out a slow disk. Long polls lift it altogether.
    idleTimeout: 120,
    // The app has its own limits, and explains them.
    maxRequestBodySize: Number.MAX_SAFE_INTEGER,
  });
  return { port: server.port as number, drain: () => server.stop(), cut: () => void server.stop(true) };
}

function serveOnDeno(app: App, { host, port, tls }: Address): Server {
  const server = Deno.serve({ hostname: host, port, ...tls, onListen() {} }, app.fetch);
  // Deno cannot close connections once a shutdown has begun, so the last ones end with the process.
  return { port: server.addr.port, drain: () => server.shutdown(), cut: () => server.unref() };
}
