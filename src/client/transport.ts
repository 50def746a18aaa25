import { checkOptions } from "../api/arguments.ts";
import { BrokerError, type ErrorCode, type ErrorDetails, messageOf } from "../runtime/errors.ts";
import { type Duration, parseDuration } from "../runtime/units.ts";
import type { Answer, Carrier } from "./carrier.ts";
import { foreignAnswer, tooLargeForProxy } from "./foreign-answers.ts";
import { FRAME_TYPE, Frame } from "./frame.ts";
import { RECORDS_TYPE, Records } from "./records.ts";
import { type Carriers, carriersToBroker, carriersToPeer, type Fetch } from "./runtime-carriers.ts";
import { SENT_TABLE_TYPE, SentTable } from "./sent-table.ts";
import { Servers, type Urls } from "./servers.ts";

/** The options of `connect`. */
export interface ConnectOptions {
  /** Sent as `Authorization: Bearer`. */
  readonly token?: string | undefined;
  /** How long to wait for an answer, on top of a read's `wait`. The default is 60 s. */
  readonly timeout?: Duration | undefined;
  /** How long a send is tried again while its broker is away or overloaded. The default is 30 s; 0 means one try. */
  readonly retryFor?: Duration | undefined;
  /** Makes every request, for example to add headers. Long polls then count towards its limits. */
  readonly fetch?: Fetch | undefined;
}

/** For a call from one broker to another, which shows the cluster's secret and so never goes through a proxy. */
export interface PeerOptions extends Pick<ConnectOptions, "token" | "timeout"> {
  /** Once it is aborted, every call fails as if its connection had broken. */
  readonly disconnect?: AbortSignal | undefined;
}

/** One HTTP request, and what is expected of its answer. */
export interface Exchange {
  readonly method: "GET" | "POST" | "PUT" | "DELETE";
  readonly path: string;
  readonly body?: string | Uint8Array;
  readonly contentType?: string | undefined;
  readonly headers?: Readonly<Record<string, string>>;
  /** The binary types that the answer may have. Without it, the answer is JSON. */
  readonly accept?: string;
  /** How long the server may hold the request. An exchange that has this ends when the client closes. */
  readonly waitMs?: number | undefined;
  readonly signal?: AbortSignal | undefined;
}

interface Call {
  readonly base: string;
  readonly exchange: Exchange;
  readonly controller: AbortController;
}

const CONNECT_OPTIONS: ReadonlySet<keyof ConnectOptions> = new Set(["token", "timeout", "retryFor", "fetch"]);
const DECODERS = new Map<string | null, (buffer: ArrayBuffer) => unknown>([
  [FRAME_TYPE, (buffer) => new Frame(new Uint8Array(buffer))],
  [RECORDS_TYPE, Records.check],
  [SENT_TABLE_TYPE, SentTable.decode],
]);
const LONGEST_TIMER_MS = 2 ** 31 - 1;
/** How Node, Bun and Deno say that no connection was made, and so that nothing was sent. */
const NEVER_CONNECTED =
  /\bconnect E[A-Z]+|ECONNREFUSED|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT|ConnectionRefused|FailedToOpenSocket|client error \(Connect\)|bad port|are blocked/;
/** How they say that TLS could not be set up, which also comes before anything is sent. */
const NO_TLS =
  /^(\w*CERT|UNABLE_TO_VERIFY|ERR_SSL_WRONG_VERSION_NUMBER)|invalid peer certificate|TLS handshake failed|wrong.version.number/i;
const DISCONNECT_REASON = "this broker has stopped waiting for it";
const URL_REMEDY = "check the URL, and that `keelmq serve` is running";
const TLS_REMEDY = "check the URL, and name a private authority's certificate in NODE_EXTRA_CA_CERTS";

/** Carries requests to a server, and turns every way of failing into a `BrokerError`. */
export class Transport {
  /** Whether a broker has ever answered. Until one has, the URL may simply be wrong. */
  hasReached = false;
  readonly #servers: Servers;
  readonly #headers: Readonly<Record<string, string>>;
  readonly #timeoutMs: number;
  readonly #fetch: Fetch | undefined;
  readonly #isToPeer: boolean;
  /** By server. */
  readonly #carriers = new Map<string, Carriers>();
  readonly #underWay = new Map<Promise<unknown>, Call>();
  #isDisconnected = false;
  #closed = false;

  static toPeer(url: string, { disconnect, ...options }: PeerOptions): Transport {
    const transport = new Transport(url, options, true);
    disconnect?.addEventListener("abort", () => transport.#disconnect());
    return transport;
  }

  constructor(url: Urls, options: ConnectOptions, isToPeer = false) {
    checkOptions({ ...options }, CONNECT_OPTIONS, "setting");
    this.#servers = new Servers(url);
    this.#headers = options.token === undefined ? {} : { authorization: bearer(options.token) };
    this.#timeoutMs = parseDuration(options.timeout ?? "60s", "timeout");
    this.#fetch = options.fetch;
    this.#isToPeer = isToPeer;
  }

  /** A broker that was not reached has stored nothing, so the next is asked at once. */
  async call<T>(exchange: Exchange): Promise<T> {
    for (let tries = this.#servers.bases.length; ; ) {
      const base = this.#servers.choose(exchange.path);
      try {
        return await this.#callAt<T>(base, exchange);
      } catch (error) {
        if (!(error instanceof BrokerError)) throw error;
        if (error.status === 502 || error.status === 503) this.#servers.noteFailure(base);
        if (error.code !== "unreachable" || --tries === 0) throw error;
      }
    }
  }

  async #callAt<T>(base: string, exchange: Exchange): Promise<T> {
    if (this.#closed) throw closed();
    const { signal, waitMs } = exchange;
    signal?.throwIfAborted();
    if (this.#isDisconnected) throw unreachable(base, DISCONNECT_REASON);
    const controller = new AbortController();
    const forward = (): void => controller.abort(signal?.reason);
    signal?.addEventListener("abort", forward);
    const timer = setTimeout(
      () => controller.abort(lost(base, exchange, `it did not answer within ${this.#timeoutMs} ms`)),
      Math.min(this.#timeoutMs + (waitMs ?? 0), LONGEST_TIMER_MS),
    );
    const answer = this.#exchange(base, exchange, controller.signal);
    this.#underWay.set(answer, { base, exchange, controller });
    try {
      return (await answer) as T;
    } finally {
      this.#underWay.delete(answer);
      clearTimeout(timer);
      signal?.removeEventListener("abort", forward);
    }
  }

  async close(): Promise<void> {
    this.#closed = true;
    for (const { exchange, controller } of this.#underWay.values())
      if (exchange.waitMs) controller.abort(closed());
    await Promise.allSettled(this.#underWay.keys());
  }

  #disconnect(): void {
    this.#isDisconnected = true;
    for (const { base, exchange, controller } of this.#underWay.values())
      controller.abort(lost(base, exchange, DISCONNECT_REASON));
  }

  #carrierOf(base: string, { waitMs }: Exchange): Carrier {
    let carriers = this.#carriers.get(base);
    if (!carriers) {
      const server = new URL(base);
      carriers = this.#isToPeer ? carriersToPeer(server) : carriersToBroker(server, this.#fetch);
      this.#carriers.set(base, carriers);
    }
    return waitMs ? carriers.longPoll : carriers.prompt;
  }

  async #exchange(base: string, exchange: Exchange, signal: AbortSignal): Promise<unknown> {
    const { method, path, body, contentType, accept } = exchange;
    const headers = { ...this.#headers, ...exchange.headers };
    if (contentType !== undefined) headers["content-type"] = contentType;
    if (accept) headers.accept = accept;
    const carry = this.#carrierOf(base, exchange);
    let response: Answer;
    let text: string;
    try {
      response = await carry(base + path, { method, body, headers, signal, redirect: "manual" });
      this.#servers.noteAnswer(path, response);
      const decode = accept && response.ok && DECODERS.get(response.headers.get("content-type"));
      if (decode) {
        const decoded = decode(await response.arrayBuffer());
        this.hasReached = true;
        return decoded;
      }
      text = await response.text();
    } catch (cause) {
      if (signal.aborted) throw signal.reason;
      const refusal = causeLike(NO_TLS, cause);
      if (refusal) throw unreachable(base, `TLS failed (${refusal.message})`, { cause, remedy: TLS_REMEDY });
      if (causeLike(NEVER_CONNECTED, cause))
        throw unreachable(base, "no connection could be made", { cause });
      throw lost(base, exchange, `the connection failed (${messageOf(cause)})`, { cause });
    }
    const document = objectIn(text);
    const isProblem = typeof document?.code === "string" && typeof document.detail === "string";
    if (document && (response.ok ? !accept : isProblem)) {
      this.hasReached = true;
      if (response.ok) return document;
      throw errorOf(document);
    }
    const foreign = foreignAnswer(response, text);
    if (response.status === 413) throw tooLargeForProxy(base, body, foreign);
    // A proxy's 5xx may come after the broker has stored the message; a redirect or a 4xx does not.
    if (response.ok || response.status >= 500) throw lost(base, exchange, foreign.reason, foreign);
    throw unreachable(base, foreign.reason, foreign);
  }
}

interface Circumstances {
  readonly cause?: unknown;
  readonly remedy?: string | undefined;
  readonly details?: ErrorDetails;
}

function unreachable(
  base: string,
  reason: string,
  { remedy = URL_REMEDY, ...rest }: Circumstances = {},
): BrokerError {
  return new BrokerError("unreachable", {
    problem: `Cannot reach a broker at ${base}: ${reason}`,
    remedy,
    ...rest,
  });
}

/** The request may have arrived, but no answer did. */
function lost(
  base: string,
  { method }: Exchange,
  reason: string,
  circumstances: Circumstances = {},
): BrokerError {
  if (method === "GET") return unreachable(base, reason, circumstances);
  const { remedy, ...rest } = circumstances;
  return new BrokerError("outcome_unknown", {
    problem: `The broker at ${base} may or may not have stored this: ${reason}`,
    remedy: `${remedy ? `${remedy}; then ` : ""}read the topic to find out, or send again if a duplicate does no harm`,
    ...rest,
  });
}

/** Checked here, because `fetch` would quote the token in its error, and a send's outcome would seem unknown. */
function bearer(token: unknown): string {
  const text = typeof token === "string" ? token.trim() : "";
  if (/^[!-~]+$/.test(text)) return `Bearer ${text}`;
  throw new BrokerError("invalid_setting", {
    problem: "The token is empty, is not a string, or has a space, a control or a character outside ASCII",
    remedy: 'give the token alone, without "Bearer" or the rest of its line in the token file',
  });
}

export function closed(): BrokerError {
  return new BrokerError("stopping", { problem: "This client is closed", remedy: "call connect again" });
}

function causeLike(pattern: RegExp, error: unknown): Error | undefined {
  if (!(error instanceof Error)) return undefined;
  return pattern.test(`${"code" in error && error.code} ${error.message}`)
    ? error
    : causeLike(pattern, error.cause);
}

function objectIn(text: string): Record<string, unknown> | undefined {
  try {
    const value = JSON.parse(text);
    return typeof value === "object" && value !== null ? value : undefined;
  } catch {
    return undefined;
  }
}

export function errorOf(problem: Record<string, unknown>): BrokerError {
  const {
    type: _type,
    title: _title,
    status: _status,
    retryable: _retryable,
    code,
    detail,
    ...rest
  } = problem;
  return new BrokerError(code as ErrorCode, { problem: detail as string, details: rest as ErrorDetails });
}
