import { type Duration, parseDuration } from "../runtime/units.ts";

/** After a hot reload, a handler throws newer copies of these classes than its broker has, so `instanceof` fails. */
const VERDICT = Symbol.for("keelmq.verdict");

/** Throw it from a handler to make the message a dead letter at once. */
export class Unrecoverable extends Error {
  override readonly name: string = "Unrecoverable";
}

/** Throw it from a handler to choose the wait before the next attempt. The attempt still counts. */
export class RetryAfter extends Error {
  override readonly name: string = "RetryAfter";
  readonly delayMs: number;

  constructor(delay: Duration, message = `Retry after ${delay}`, options?: ErrorOptions) {
    super(message, options);
    this.delayMs = parseDuration(delay, "The delay of RetryAfter");
  }
}

Object.defineProperty(Unrecoverable.prototype, VERDICT, { value: "Unrecoverable" });
Object.defineProperty(RetryAfter.prototype, VERDICT, { value: "RetryAfter" });

export function isUnrecoverable(thrown: unknown): thrown is Unrecoverable {
  return verdictOf(thrown) === "Unrecoverable";
}

export function isRetryAfter(thrown: unknown): thrown is RetryAfter {
  return verdictOf(thrown) === "RetryAfter";
}

function verdictOf(thrown: unknown): unknown {
  try {
    return thrown instanceof Error ? Reflect.get(thrown, VERDICT) : undefined;
  } catch {
    // A Proxy can throw at any look.
    return undefined;
  }
}
