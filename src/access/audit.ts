/** The log of who was refused and who destroyed what, in the same words for every protocol. */
import type { Clock } from "../runtime/clock.ts";
import { logger } from "../runtime/logging.ts";
import { SummedLog } from "../runtime/summed-log.ts";

const MOST_DETAIL_LENGTH = 300;

export interface Caller {
  /** Whose credential it showed, as in `the token "ops"`. Never the secret. Left out if it showed no known one. */
  readonly credential?: string | undefined;
  /** Its IP address, without the port, which differs for each connection. */
  readonly address?: string | undefined;
}

export class Audit implements Disposable {
  readonly #lines: SummedLog;

  constructor(clock: Clock) {
    this.#lines = new SummedLog(logger("access"), clock);
  }

  refused({ credential, address = "an unknown address" }: Caller, operation: string, reason: string): void {
    const caller = credential ?? "a caller";
    this.#lines.note({
      level: "warn",
      template: "Refused {operation} to {caller} at {address}: {reason}",
      properties: { operation, caller, address, reason: shortened(reason) },
      kind: caller,
      subject: `${address} ${credential === undefined ? "" : operation} ${shortened(reason)}`,
    });
  }

  /** `outcome` is what the act gave, if that says anything. */
  acted(caller: Caller, operation: string, input: object, outcome?: unknown): void {
    const { credential = "a caller", address = "an unknown address" } = caller;
    const given = shortened(JSON.stringify(input));
    this.#lines.note({
      level: "info",
      template: `{operation} {input} by {caller} at {address}${outcome === undefined ? "" : ": {outcome}"}`,
      properties: {
        operation,
        input: given,
        caller: credential,
        address,
        ...(outcome !== undefined && { outcome: shortened(JSON.stringify(outcome)) }),
      },
      kind: `${operation} ${credential}`,
      subject: given,
    });
  }

  [Symbol.dispose](): void {
    this.#lines.flush();
  }
}

function shortened(text: string): string {
  if (text.length <= MOST_DETAIL_LENGTH) return text;
  // Joined anew, because a slice would keep the whole text in memory.
  return [...text.slice(0, MOST_DETAIL_LENGTH), "..."].join("");
}
