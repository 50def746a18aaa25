import { type Clock, nextTurn, sleep } from "../runtime/clock.ts";
import { BrokerError, hasCode } from "../runtime/errors.ts";
import { LIMITS } from "./limits.ts";
import type { Settled, Settlement } from "./types.ts";

export type Verb = keyof Settlement;
/** A receipt, alone or with what its verb needs. */
export type SettlementEntry<V extends Verb = Verb> = NonNullable<Settlement[V]>[number];

/** How long to wait before trying a broker again, after this many failures in a row. */
export function pauseAfter(failures: number): number {
  return Math.min(2000, 50 * 2 ** failures) * (0.5 + Math.random() / 2);
}

/** Whether a call that is safe to repeat may succeed later. A token can be refused briefly while it is rotated. */
function isTransient(error: unknown): boolean {
  return (
    error instanceof BrokerError && (error.retryable || hasCode(error, "outcome_unknown", "unauthorized"))
  );
}

const alreadyMerged = new WeakSet<Settlement>();

/** Whether a `MergedSettlement` made it. Waiting to merge it again would only delay it. */
export function isMerged(settlement: Settlement): boolean {
  return alreadyMerged.has(settlement);
}

/** Gathers the entries that are added in one turn of the event loop, and then sends them in one call. */
export class MergedSettlement<Answer> {
  readonly answer: Promise<Answer>;
  readonly #lists: { [V in Verb]?: SettlementEntry[] } = {};
  #count = 0;
  #isSent = false;

  constructor(send: (settlement: Settlement) => Promise<Answer>) {
    this.answer = nextTurn().then(() => {
      this.#isSent = true;
      alreadyMerged.add(this.#lists as Settlement);
      return send(this.#lists as Settlement);
    });
  }

  hasRoomFor(count: number): boolean {
    return !this.#isSent && this.#count + count <= LIMITS.pageMessages;
  }

  add<V extends Verb>(verb: V, entry: SettlementEntry<V>): void {
    this.#lists[verb] ??= [];
    this.#lists[verb].push(entry);
    this.#count++;
  }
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
  #open: MergedSettlement<void> | undefined;

  constructor(parts: SettlementsParts) {
    this.#parts = parts;
  }

  add<V extends Verb>(verb: V, entry: SettlementEntry<V>): void {
    if (!this.#open?.hasRoomFor(1)) {
      this.#open = new MergedSettlement((settlement) => this.#send(settlement));
      const call = this.#open.answer.finally(() => this.#calls.delete(call));
      this.#calls.add(call);
    }
    this.#open.add(verb, entry);
  }

  async drain(): Promise<void> {
    while (this.#calls.size > 0) await Promise.all(this.#calls);
  }

  async #send(settlement: Settlement): Promise<void> {
    const { settle, clock, giveUp, onSettled, onError } = this.#parts;
    for (let failures = 0; ; failures++) {
      try {
        const askedAtMs = clock.elapsed();
        return onSettled(settlement, await settle(settlement), askedAtMs);
      } catch (error) {
        onError(error);
        if (!isTransient(error) || giveUp.aborted) return;
        await sleep(clock, pauseAfter(failures), giveUp);
      }
    }
  }
}
