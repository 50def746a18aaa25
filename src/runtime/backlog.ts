import { BrokerError } from "./errors.ts";
import { formatSize } from "./units.ts";

/**
 * Counts the memory of sends that are accepted and not yet written. It refuses only once it is full, whatever a
 * send's size, so a small send never gets in after a large one was refused.
 */
export class Backlog {
  readonly #limitBytes: number;
  #bytes = 0;
  #refusal: BrokerError | undefined;

  constructor(limitBytes: number) {
    this.#limitBytes = limitBytes;
  }

  get bytes(): number {
    return this.#bytes;
  }

  /** Why no more may be added, if so. A burst shares one error, since each would hold a stack trace. */
  get refusal(): BrokerError | undefined {
    if (this.#bytes < this.#limitBytes) return undefined;
    this.#refusal ??= new BrokerError("overloaded", {
      problem: `${formatSize(this.#limitBytes)} of earlier sends are waiting, and this one was not written`,
      remedy: "await some sends before making more",
    });
    return this.#refusal;
  }

  add(bytes: number): void {
    this.#bytes += bytes;
  }

  remove(bytes: number): void {
    this.#bytes -= bytes;
    this.#refusal = undefined;
  }
}
