/** The one place that knows how Bun and Deno serve HTTP. */

import { cannotListen } from "../access/listening.ts";
import type { Tls } from "../access/tls.ts";
import { systemClock } from "../runtime/clock.ts";
import { KIB, MIB } from "../runtime/units.ts";

/** `server` is what the runtime passes after the request. */
export type Fetch = (request: Request, server: object) => Response | Promise<Response>;

interface App {
  readonly fetch: Fetch;
}

export interface Address {
  readonly host: string;
  /** With 0, the system picks a free one. */
  readonly port: number;
  readonly tls?: Tls | undefined;
}

export interface Listener {
  readonly url: string;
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
  const server = bind(app, address);
  const host = address.host.includes(":") ? `[${address.host}]` : address.host;
  return {
    url: `${address.tls ? "https" : "http"}://${host}:${server.port}`,
    stop: (graceMs) =>
      new Promise((resolve, reject) => {
        const cancel = systemClock.after(graceMs, () => {
          server.cut();
          resolve();
        });
        server.drain().then(resolve, reject).finally(cancel);
      }),
  };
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

/** `flag` is the one that chose the port. */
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
