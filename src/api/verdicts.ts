import { messageOf } from "../runtime/errors.ts";
import { type Duration, parseDuration } from "../runtime/units.ts";
import { refuseTimestamp } from "./arguments.ts";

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

/** Throw it from a handler to put the job off. It is no failure, and the attempt does not count. */
export class Postpone extends Error {
  override readonly name: string = "Postpone";
  readonly delayMs: number;

  constructor(delay: Duration) {
    super(`Put off for ${delay}`);
    refuseTimestamp(delay, "The delay of Postpone", "give a duration such as 5m, or subtract Date.now()");
    this.delayMs = parseDuration(delay, "The delay of Postpone");
  }
}

Object.defineProperty(Postpone.prototype, VERDICT, { value: "Postpone" });
Object.defineProperty(Unrecoverable.prototype, VERDICT, { value: "Unrecoverable" });
Object.defineProperty(RetryAfter.prototype, VERDICT, { value: "RetryAfter" });

export function isUnrecoverable(thrown: unknown): thrown is Unrecoverable {
  return verdictOf(thrown) === "Unrecoverable";
}

export function isRetryAfter(thrown: unknown): thrown is RetryAfter {
  return verdictOf(thrown) === "RetryAfter";
}

export function isPostpone(thrown: unknown): thrown is Postpone {
  return verdictOf(thrown) === "Postpone";
}

/** The work has been done, so a retry would repeat its effects. */
export function resultRefused(refusal: unknown): Unrecoverable {
  return new Unrecoverable(`The handler finished, but its result was refused: ${messageOf(refusal)}`);
}

export function verdictOf(thrown: unknown): unknown {
  try {
    return thrown instanceof Error ? Reflect.get(thrown, VERDICT) : undefined;
  } catch {
    // A Proxy can throw at any look.
    return undefined;
  }
}
