/** Each stable error code, with its HTTP status and whether the same request may pass later. */
const ERROR_CODES = {
  invalid_request: [400, false],
  invalid_name: [400, false],
  invalid_offset: [400, false],
  invalid_setting: [400, false],
  invalid_receipt: [400, false],
  unauthorized: [401, false],
  forbidden: [403, false],
  not_found: [404, false],
  topic_not_found: [404, false],
  queue_not_found: [404, false],
  message_not_found: [404, false],
  group_not_found: [404, false],
  transaction_not_found: [404, false],
  schedule_not_found: [404, false],
  /** Never sent over HTTP: an attempt, or a wait for a result, has run out of time. */
  timed_out: [408, false],
  job_ended: [409, false],
  more_than_expected: [409, false],
  idempotency_conflict: [409, false],
  already_delivered: [409, false],
  transaction_ended: [409, false],
  lease_lost: [409, false],
  topic_conflict: [409, false],
  store_locked: [409, false],
  wrong_cluster: [409, false],
  epoch_changed: [409, false],
  offset_expired: [410, false],
  too_large: [413, false],
  overloaded: [429, true],
  internal: [500, false],
  system_call_failed: [500, false],
  store_damaged: [500, false],
  unsupported_format: [500, false],
  unreachable: [502, true],
  read_only: [503, true],
  no_leader: [503, true],
  too_few_copies: [503, true],
  no_zookeeper: [503, true],
  stopping: [503, true],
  /** The only code after which a write may have been stored. Every other one means "not written". */
  outcome_unknown: [503, false],
  quota_exceeded: [507, true],
  store_full: [507, true],
} as const satisfies Record<string, readonly [status: number, retryable: boolean]>;

export type ErrorCode = keyof typeof ERROR_CODES;

/** Facts for programs, such as `minOffset`. Over HTTP they are members of the problem document. */
export type ErrorDetails = Readonly<Record<string, string | number>>;

export interface ErrorDescription {
  readonly problem: string;
  /** Left out only when `problem` is a whole message that already names one, as a server's is. */
  readonly remedy?: string;
  readonly details?: ErrorDetails;
  readonly cause?: unknown;
}

/** Every failure that keelmq expects: a code for programs, a cause and a remedy for people. */
export class BrokerError extends Error {
  override readonly name: string = "BrokerError";
  readonly code: ErrorCode;
  readonly status: number;
  readonly retryable: boolean;
  readonly details: ErrorDetails;

  constructor(code: ErrorCode, { problem, remedy, details = {}, cause }: ErrorDescription) {
    super(remedy === undefined ? problem : `${problem}; ${remedy}`, cause === undefined ? {} : { cause });
    this.code = code;
    // A newer server may answer an older client with a code that it has not heard of.
    [this.status, this.retryable] = ERROR_CODES[code] ?? ERROR_CODES.internal;
    this.details = details;
  }
}

/** A broker that outlives a hot reload throws an older copy of the class, which `instanceof` must know too. */
const BRAND = Symbol.for("keelmq.BrokerError");
Object.defineProperty(BrokerError.prototype, BRAND, { value: true });
Object.defineProperty(BrokerError, Symbol.hasInstance, {
  value(this: unknown, value: unknown): boolean {
    if (this !== BrokerError) return Function.prototype[Symbol.hasInstance].call(this, value);
    return value instanceof Error && BRAND in value;
  },
});

export function stopping(): BrokerError {
  return new BrokerError("stopping", {
    problem: "The broker is stopping, or has stopped",
    remedy: "try again once it is back",
  });
}

/** Whether `error` carries one of these codes, be they keelmq's or errno names. */
export function hasCode(error: unknown, ...codes: string[]): boolean {
  return error instanceof Error && "code" in error && codes.includes(error.code as string);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Shows a user's value inside a message: quoted, short, and with no character that a terminal obeys. */
export function quote(value: unknown): string {
  const text = typeof value === "string" ? JSON.stringify(value.slice(0, 160)) : String(value).slice(0, 160);
  return escapeControls(text);
}

export function escapeControls(text: string): string {
  return text.replace(
    /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function assert(condition: unknown, invariant: string): asserts condition {
  if (!condition) throw new Error(`Broken invariant: ${invariant}`);
}
