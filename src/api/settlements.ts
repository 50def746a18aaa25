import { type Clock, nextTurn, sleep } from "../runtime/clock.ts";
import { BrokerError } from "../runtime/errors.ts";
import { LIMITS } from "./limits.ts";
import type { Settled, Settlement } from "./types.ts";

type Verb = keyof Settlement;
type Order<V extends Verb = Verb> = NonNullable<Settlement[V]>[number];

/** How long to wait before trying a broker again, after this many failures in a row. */
export function pauseAfter(failures: number): number {
  return Math.min(2000, 50 * 2 ** failures) * (0.5 + Math.random() / 2);
}

/** Whether a call that is safe to repeat may pass later. */
export function mayPass(error: unknown): boolean {
  return error instanceof BrokerError && (error.retryable || error.code === "outcome_unknown");
}

export interface SettlementsParts {
  readonly settle: (settlement: Settlement) => Promise<Settled>;
  readonly clock: Clock;
  /** Ends the retrying. */
  readonly giveUp: AbortSignal;
  readonly onSettled: (settlement: Settlement, settled: Settled, askedAtMs: number) => void;
  readonly onError: (error: unknown) => void;
}

/** Merges a worker's settlements into few calls, and repeats each until the broker has taken it. */
export class Settlements {
  readonly #parts: SettlementsParts;
  readonly #calls = new Set<Promise<void>>();
  #open: { settlement: { [V in Verb]?: Order[] }; count: number } | undefined;

  constructor(parts: SettlementsParts) {
    this.#parts = parts;
  }

  add<V extends Verb>(verb: V, order: Order<V>): void {
    if (!this.#open || this.#open.count === LIMITS.pageMessages) {
      this.#open = { settlement: {}, count: 0 };
      const call = this.#send(this.#open.settlement as Settlement).finally(() => this.#calls.delete(call));
      this.#calls.add(call);
    }
    const { settlement } = this.#open;
    settlement[verb] ??= [];
    settlement[verb].push(order);
    this.#open.count++;
  }

  async drain(): Promise<void> {
    while (this.#calls.size > 0) await Promise.all(this.#calls);
  }

  async #send(settlement: Settlement): Promise<void> {
    const { settle, clock, giveUp, onSettled, onError } = this.#parts;
    await nextTurn();
    if (this.#open?.settlement === settlement) this.#open = undefined;
    for (let failures = 0; ; failures++) {
      try {
        const askedAtMs = clock.elapsed();
        return onSettled(settlement, await settle(settlement), askedAtMs);
      } catch (error) {
        onError(error);
        if (!mayPass(error) || giveUp.aborted) return;
        await sleep(clock, pauseAfter(failures), giveUp);
      }
    }
  }
}
