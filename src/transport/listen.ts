/** The one place that knows how Bun and Deno serve HTTP. */

import process from "node:process";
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

/** Whether two servers can listen on one port. Bun offers that only on Linux, and Deno only with `--unstable-net`. */
const CAN_SHARE_PORT = typeof Bun !== "undefined" && process.platform === "linux";
/** How long a server shares its port with the one that replaces it, so that busy clients can move over. */
const OVERLAP_MS = 1000;
/** How long Deno may take to let go of a port. It needs a turn of the event loop. */
const REBIND_MS = 2000;

export interface Address {
  readonly host: string;
  /** With 0, the system picks a free one. */
  readonly port: number;
  readonly tls?: Tls | undefined;
  /** The flag that chose the port, for errors. The default is `--port`. */
  readonly flag?: string;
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
  /** From now on, each answer tells its client to close the connection. */
  endKeepAlive?(): void;
}

declare const Deno: {
  serve(
    options: { hostname: string; port: number; onListen(): void } & Partial<Tls>,
    fetch: Fetch,
  ): { addr: { port: number }; shutdown(): Promise<void>; unref(): void };
};

export function listen(app: App, address: Address): Listener {
  const port = new Port(app, address);
  const host = address.host.includes(":") ? `[${address.host}]` : address.host;
  return {
    url: `${address.tls ? "https" : "http"}://${host}:${port.number}`,
    changeTls: (tls) => port.changeTls(tls),
    stop: (graceMs) =>
      new Promise((resolve, reject) => {
        const cancel = systemClock.after(graceMs, () => {
          port.cut();
          resolve();
        });
        port.drain().then(resolve, reject).finally(cancel);
      }),
  };
}

/**
 * A port, and the servers that have had it. Neither runtime can change a server's certificate: Bun's `reload` ignores
 * `tls`, and Deno has no such call. So another server takes over the port, and the old one finishes its requests.
 */
class Port {
  readonly number: number;
  readonly #app: App;
  readonly #host: string;
  /** The servers that take no more connections, each with the end of its last request. */
  readonly #retired = new Map<Server, Promise<void>>();
  readonly #mutex = new Mutex();
  readonly #stopping = new AbortController();
  #server: Server;
  #tls: Tls | undefined;

  constructor(app: App, address: Address) {
    this.#app = app;
    this.#host = address.host;
    this.#tls = address.tls;
    this.#server =
      address.tls && CAN_SHARE_PORT
        ? bindShared(app, { ...address, port: freePort(address) })
        : bind(app, address);
    this.number = this.#server.port;
  }

  changeTls(tls: Tls): Promise<void> {
    return this.#mutex.run(async () => {
      if (this.#stopping.signal.aborted) throw stopping();
      if (tls.cert === this.#tls?.cert && tls.key === this.#tls.key) return;
      const old = this.#server;
      const address = { host: this.#host, port: this.number, tls };
      if (CAN_SHARE_PORT) {
        this.#server = bindShared(this.#app, address);
        // Closing a connection between two requests would fail the one that is on its way.
        old.endKeepAlive?.();
        await sleep(systemClock, OVERLAP_MS, this.#stopping.signal);
        this.#retire(old);
      } else {
        // The runtime may refuse a pair that looks sound. Find that out while the old server still has the port.
        await bind({ fetch: () => Response.error() }, { ...address, port: 0 }).drain();
        this.#retire(old);
        this.#server = await bindOnceFree(this.#app, address);
      }
      this.#tls = tls;
    });
  }

  async drain(): Promise<void> {
    this.#stopping.abort();
    if (!this.#mutex.isIdle) await this.#mutex.run(() => {});
    this.#retire(this.#server);
    await Promise.all(this.#retired.values());
  }

  cut(): void {
    for (const server of this.#retired.keys()) server.cut();
  }

  #retire(server: Server): void {
    if (this.#retired.has(server)) return;
    const drained = server.drain();
    this.#retired.set(server, drained);
    // A failure stays in the map, for `drain` to report.
    drained.then(
      () => server !== this.#server && this.#retired.delete(server),
      () => {},
    );
  }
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

function bind(app: App, address: Address, sharesPort = false): Server {
  try {
    return typeof Bun === "undefined" ? serveOnDeno(app, address) : serveOnBun(app, address, sharesPort);
  } catch (cause) {
    throw cannotListen(address, address.flag ?? "--port", cause);
  }
}

function bindShared(app: App, address: Address): Server {
  let keepsAlive = true;
  const fetch: Fetch = async (request, server) => {
    const response = await app.fetch(request, server);
    if (!keepsAlive) response.headers.set("connection", "close");
    return response;
  };
  return {
    ...bind({ fetch }, address, true),
    endKeepAlive() {
      keepsAlive = false;
    },
  };
}

/** A server that shares its port would not notice another broker on it. So take the port alone first, for a moment. */
function freePort(address: Address): number {
  const options = { hostname: address.host, port: address.port };
  try {
    using listener = Bun.listen({ ...options, exclusive: true, socket: { data() {} } });
    return listener.port;
  } catch (cause) {
    throw cannotListen(address, address.flag ?? "--port", cause);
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

function serveOnBun(app: App, { host, port, tls }: Address, reusePort: boolean): Server {
  const server = Bun.serve({
    hostname: host,
    port,
    ...(tls && { tls }),
    fetch: app.fetch,
    development: false,
    reusePort,
    // In seconds: time enough for a send to wait out a slow disk. Long polls lift it altogether.
    idleTimeout: 120,
    // The app has its own limits, and explains them.
    maxRequestBodySize: Number.MAX_SAFE_INTEGER,
  });
  return {
    port: server.port as number,
    drain: () => server.stop(),
    cut: () => void server.stop(true),
  };
}

function serveOnDeno(app: App, { host, port, tls }: Address): Server {
  const server = Deno.serve({ hostname: host, port, ...tls, onListen() {} }, app.fetch);
  // Deno cannot close connections once a shutdown has begun, so the last ones end with the process.
  return { port: server.addr.port, drain: () => server.shutdown(), cut: () => server.unref() };
}
