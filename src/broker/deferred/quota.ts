import { BrokerError } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { formatSize, GIB } from "../../runtime/units.ts";
import type { Core } from "../journal.ts";

const log = logger("broker");

const BUDGET_SHARE = 1 / 4;
const CROWDING_SHARE = 1 / 2;
const MAX_OPEN_TRANSACTIONS = 100_000;

/** Bounds what outlives its retention: delayed and prepared messages, retries and dead letters. */
export class DeferredQuota {
  readonly #core: Pick<Core, "store" | "state">;
  readonly #givenBytes: number | undefined;

  constructor(core: Pick<Core, "store" | "state">, givenBytes: number | undefined) {
    this.#core = core;
    this.#givenBytes = givenBytes;
  }

  get limitBytes(): number {
    return this.#givenBytes ?? Math.floor(Math.min(GIB, this.#core.store.budgetBytes * BUDGET_SHARE));
  }

  get usedBytes(): number {
    const { timers, transactions, groups } = this.#core.state;
    return timers.bytes + transactions.bytes + groups.keptBytes;
  }

  /** True when deleting segments may never make room, as after a restart with a much smaller `maxSize`. */
  get crowdsStore(): boolean {
    return this.usedBytes > this.#core.store.budgetBytes * CROWDING_SHARE;
  }

  warnIfCrowding(): void {
    if (!this.crowdsStore) return;
    log.warn(
      "Delayed and prepared messages, retries and dead letters take {used} of the {budget} that the store may use, and no cleaning frees that. Sends may be refused until they end; raise maxSize, or cancel or discard some",
      { used: formatSize(this.usedBytes), budget: formatSize(this.#core.store.budgetBytes) },
    );
  }

  /** Throws unless this much more may be held. */
  check(bytes: number, transactions: number): void {
    if (this.#core.state.transactions.open.size + transactions > MAX_OPEN_TRANSACTIONS) {
      throw new BrokerError("quota_exceeded", {
        problem: `${MAX_OPEN_TRANSACTIONS} transactions are open, which is the limit`,
        remedy: "commit or roll back some",
      });
    }
    if (this.usedBytes + bytes <= this.limitBytes) return;
    throw new BrokerError("quota_exceeded", {
      problem: `Delayed and prepared messages, retries and dead letters would pass their quota of ${formatSize(this.limitBytes)}`,
      remedy: "cancel or discard some, or raise maxHeld",
    });
  }
}
