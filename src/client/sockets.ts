/**
 * Carries plain HTTP over sockets that stay open. Bun's `fetch` passes each request to another thread and back, which
 * doubles the time of a round trip on one machine. The server sees ordinary requests, and checks each as it does any.
 */
import type { Socket } from "node:net";
import { nextTurn, systemClock } from "../runtime/clock.ts";
import type { Answer, CarriedRequest, Carrier } from "./carrier.ts";
import { ResponseReader } from "./http-response.ts";
import { withoutBrackets } from "./proxies.ts";

/** Shorter than servers and load balancers wait, so that no request meets a connection as it closes. Node waits 5 s. */
const IDLE_MS = 3000;
const SWEEP_MS = 1000;
/** After a longer pause, the event loop may have been blocked while the server closed the connection. */
const FRESH_MS = 20;

interface Exchange {
  readonly reader: ResponseReader;
  end(outcome: Answer | Error): void;
}

/** One request at a time. An idle connection keeps no process alive. */
class Connection {
  #usedAtMs = 0;
  readonly #socket: Socket;
  #exchange: Exchange | undefined;

  constructor({ hostname, port }: URL) {
    const host = withoutBrackets(hostname);
    const { connect } = process.getBuiltinModule("node:net");
    this.#socket = connect({ host, port: Number(port || 80), noDelay: true })
      .on("data", (piece: Buffer) => this.#read(piece))
      .on("end", () => this.close(this.#exchange?.reader.finish()))
      .on("error", (error) => this.close(error))
      .on("close", () => this.close());
  }

  get isOpen(): boolean {
    return !this.#socket.destroyed;
  }

  get idleMs(): number {
    return systemClock.elapsed() - this.#usedAtMs;
  }

  start(request: Uint8Array, exchange: Exchange): void {
    this.#exchange = exchange;
    this.#socket.ref().write(request);
  }

  close(outcome?: Answer | Error): void {
    this.#socket.destroy();
    if (this.#exchange) this.#end(outcome ?? new Error("the server closed it"));
  }

  #read(piece: Buffer): void {
    const reader = this.#exchange?.reader;
    try {
      if (!reader) throw new Error("the server spoke unasked");
      const answer = reader.read(piece);
      // A server can answer before it has read the whole request.
      if (answer && reader.keepsAlive && this.#socket.writableLength === 0) this.#end(answer);
      else if (answer) this.close(answer);
    } catch (error) {
      this.close(error as Error);
    }
  }

  #end(outcome: Answer | Error): void {
    const exchange = this.#exchange as Exchange;
    this.#exchange = undefined;
    this.#usedAtMs = systemClock.elapsed();
    this.#socket.unref();
    exchange.end(outcome);
  }
}

/** By host and port, the newest last. They serve every client in the process. A sweep is due unless it is empty. */
const idle = new Map<string, Connection[]>();

export function sockets(server: URL): Carrier {
  const { host } = server;
  const carry = (url: string, request: CarriedRequest, reused: Connection | undefined): Promise<Answer> =>
    new Promise((resolve, reject) => {
      const { method, signal } = request;
      if (signal.aborted) {
        if (reused) keep(host, reused);
        return reject(signal.reason);
      }
      const bytes = encodeRequest(url, host, request);
      const connection = reused ?? new Connection(server);
      const reader = new ResponseReader();
      const abort = (): void => connection.close();
      const end = (outcome: Answer | Error): void => {
        signal.removeEventListener("abort", abort);
        if (connection.isOpen) keep(host, connection);
        if (!(outcome instanceof Error)) resolve(outcome);
        // The server may have closed it a moment before. Only a GET is surely harmless to repeat.
        else if (reused && !reader.hasBegun && method === "GET" && !signal.aborted)
          resolve(carry(url, request, undefined));
        else reject(outcome);
      };
      signal.addEventListener("abort", abort);
      connection.start(bytes, { reader, end });
    });
  return (url, request) => {
    const newest = idle.get(host)?.at(-1);
    if (!newest || newest.idleMs < FRESH_MS) return carry(url, request, takeIdle(host));
    // The event loop looks at its sockets between two turns.
    return nextTurn()
      .then(nextTurn)
      .then(() => carry(url, request, takeIdle(host)));
  };
}

/** The client has encoded the path and checked the token, so nothing here can hold a line break. */
function encodeRequest(
  url: string,
  host: string,
  { method, headers, body = "" }: CarriedRequest,
): Uint8Array {
  const bodyBytes = Buffer.byteLength(body);
  let head = `${method} ${url.slice(url.indexOf("/", "http://".length))} HTTP/1.1\r\nhost: ${host}\r\nuser-agent: keelmq\r\n`;
  for (const name in headers) head += `${name}: ${headers[name]}\r\n`;
  head += method === "GET" ? "\r\n" : `content-length: ${bodyBytes}\r\n\r\n`;
  const bytes = Buffer.allocUnsafe(head.length + bodyBytes);
  bytes.write(head, "latin1");
  if (typeof body === "string") bytes.write(body, head.length);
  else bytes.set(body, head.length);
  return bytes;
}

function takeIdle(host: string): Connection | undefined {
  const connections = idle.get(host);
  let connection = connections?.pop();
  while (connection && !staysOpen(connection)) connection = connections?.pop();
  return connection;
}

function keep(host: string, connection: Connection): void {
  const connections = idle.get(host) ?? [];
  connections.push(connection);
  if (idle.size === 0) setTimeout(sweep, SWEEP_MS).unref();
  idle.set(host, connections);
}

function staysOpen(connection: Connection): boolean {
  if (connection.idleMs > IDLE_MS) connection.close();
  return connection.isOpen;
}

function sweep(): void {
  const all = [...idle];
  idle.clear();
  for (const [host, connections] of all)
    for (const connection of connections.filter(staysOpen)) keep(host, connection);
}
