import { type Duration, parseDuration } from "../runtime/units.ts";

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
