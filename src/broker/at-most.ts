/** Lets a caller that has shown a dry run's counts to a person act on no more than those. */
import { checkInteger } from "../api/arguments.ts";
import { BrokerError } from "../runtime/errors.ts";

/** Infinite if the option is left out. */
export function checkAtMost(name: string, value: number | undefined): number {
  return value === undefined
    ? Number.POSITIVE_INFINITY
    : checkInteger(name, value, 0, Number.MAX_SAFE_INTEGER);
}

export function refuseIfMore(what: "skipped" | "replayed" | "purged", count: number, atMost: number): void {
  if (count <= atMost) return;
  throw new BrokerError("more_than_expected", {
    problem: `The number of messages that would be ${what} is ${count}, and at most ${atMost} may be`,
    remedy: "nothing has changed, so do a new dry run",
    details: { [what]: count },
  });
}
