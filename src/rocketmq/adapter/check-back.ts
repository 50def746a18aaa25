import type { OpenTransaction } from "../../broker/deferred/transaction-state.ts";
import type { Transactions } from "../../broker/deferred/transactions.ts";
import type { Core } from "../../broker/journal.ts";
import type { Services } from "../../broker/services.ts";
import type { Scheduler } from "../../runtime/scheduler.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import { HALF_TOPIC } from "../migration/transactions-step.ts";
import { type Records, unparked } from "./records.ts";

const SCAN_PERIOD_MS = 1000;
/** As in RocketMQ: the time that a producer has to end a transaction unasked. */
const IMMUNITY_MS = 6000;
const CHECK_GAP_MS = { first: 3000, longest: 60_000 };

export interface Question {
  readonly id: string;
  readonly logOffset: number;
  readonly offsetId: string;
  /** The half message, under its real topic. */
  readonly record: Uint8Array;
}

export interface Producers {
  /** How to ask one live producer of a group, if there is one that can take a question now. */
  find(group: string, topic: string): ((question: Question) => void) | undefined;
}

interface Watch {
  /** Undefined for a transaction that was prepared over HTTP, where there is nobody to ask. */
  readonly group: string | undefined;
  dueAt: number;
  checks: number;
}

/** Asks producers how their open transactions have ended, and finds the one that an answer is about. */
export class CheckBack {
  readonly #core: Core;
  readonly #transactions: Transactions;
  readonly #records: Records;
  readonly #producers: Producers;
  readonly #watches = new WeakMap<OpenTransaction, Watch>();

  constructor(services: Services, records: Records, producers: Producers, scheduler: Scheduler) {
    this.#core = services;
    this.#transactions = services.transactions;
    this.#records = records;
    this.#producers = producers;
    scheduler.schedule("check-transactions", (signal) => this.#scan(signal), { periodMs: SCAN_PERIOD_MS });
  }

  /** The open transaction of a prepared ("half") record, whether keelmq wrote that or imported it from RocketMQ. */
  async find(logOffset: number, group: string): Promise<OpenTransaction | undefined> {
    const half = await this.#records.at(logOffset);
    const isHalf = half?.topic === CONTROL_TOPIC.prepared || half?.topic === HALF_TOPIC;
    if (!isHalf || half.properties.get("PGROUP") !== group) return undefined;
    const open = this.#core.state.transactions.open.get(half.id);
    if (!open || open.logOffset === logOffset) return open;
    // The id may have been used again since.
    return (await this.#recordOf(open))?.bodyChecksum === half.bodyChecksum ? open : undefined;
  }

  async end({ id }: OpenTransaction, commit: boolean): Promise<void> {
    await (commit ? this.#transactions.commit(id) : this.#transactions.rollback(id));
  }

  async #scan(signal: AbortSignal): Promise<void> {
    const { state, store } = this.#core;
    const nowMs = store.clock.now();
    for (const open of state.transactions.saved) {
      if (signal.aborted) return;
      if (nowMs - open.preparedAt < SCAN_PERIOD_MS) continue;
      const watch = this.#watches.get(open) ?? (await this.#watch(open));
      if (watch?.group === undefined || watch.dueAt > nowMs) continue;
      const ask = this.#producers.find(watch.group, open.topic);
      const record = ask && (await this.#recordOf(open));
      if (!record || !state.transactions.open.has(open.id)) continue;
      watch.dueAt = nowMs + Math.min(CHECK_GAP_MS.longest, CHECK_GAP_MS.first * 2 ** watch.checks++);
      const added = { TRAN_MSG: "true", TRANSACTION_CHECK_TIMES: String(watch.checks) };
      const { id, logOffset } = open;
      ask({ id, logOffset, offsetId: record.offsetId, record: unparked(record, added) });
    }
  }

  async #watch(open: OpenTransaction): Promise<Watch | undefined> {
    const properties = (await this.#recordOf(open))?.properties;
    if (!properties) return undefined;
    const askedMs = Number(properties.get("CHECK_IMMUNITY_TIME_IN_SECONDS")) * 1000;
    const dueAt = open.preparedAt + (askedMs >= 0 ? askedMs : IMMUNITY_MS);
    const watch = { group: properties.get("PGROUP"), dueAt, checks: 0 };
    this.#watches.set(open, watch);
    return watch;
  }

  #recordOf({ logOffset }: OpenTransaction): Promise<StoredRecord | undefined> {
    return this.#core.store.finder.at(logOffset);
  }
}
