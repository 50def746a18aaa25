import { checkText } from "../../api/arguments.ts";
import { PROPERTY } from "../../api/record/properties.ts";
import type { Sent, Transaction } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { isControlTopic } from "../../store/format/topics.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { Core, Entry, Journal, Outcome } from "../journal.ts";
import type { Losses } from "../losses.ts";
import { sentOfRecord } from "../sending/repeats.ts";
import type { Topics } from "../topics/topics.ts";
import { copyOf, destinationOf } from "./parked.ts";
import type { OpenTransaction, TransactionState } from "./transaction-state.ts";

const log = logger("broker", "transactions");

const CHECK_PERIOD_MS = 1000;

/** Ends prepared messages: by a commit, by a rollback, or when their time is up. */
export class Transactions {
  readonly #store: MessageStore;
  readonly #journal: Journal;
  readonly #state: TransactionState;
  readonly #topics: Topics;
  readonly #timeoutMs: number;
  readonly #losses: Losses;
  readonly #makeRoom: (topic: string) => Promise<void>;
  readonly #task: Task;

  constructor(
    { store, state, journal }: Core,
    scheduler: Scheduler,
    timeoutMs: number,
    losses: Losses,
    makeRoom: (topic: string) => Promise<void>,
  ) {
    this.#makeRoom = makeRoom;
    this.#losses = losses;
    this.#journal = journal;
    this.#store = store;
    this.#state = state.transactions;
    this.#topics = state.topics;
    this.#timeoutMs = timeoutMs;
    this.#task = scheduler.schedule("end-transactions", () => this.#endOverdue());
    this.#task.wake();
  }

  /** When a transaction that is prepared now will be rolled back. */
  admit(): number {
    this.#task.wakeIn(Math.min(CHECK_PERIOD_MS, this.#timeoutMs));
    return this.#store.clock.now() + this.#timeoutMs;
  }

  list(): Transaction[] {
    return this.#state.saved.map(({ id, topic, preparedAt, expiresAt }) => ({
      id,
      topic,
      preparedAt,
      expiresAt,
    }));
  }

  /** Committing twice gives the first answer. */
  async commit(id: string): Promise<Sent> {
    await this.#losses.writeOff();
    const open = this.#state.open.get(checkText("The id", id));
    // Its record can be read only after its flush.
    if (open && open.logOffset >= this.#store.log.highWater) await this.#store.acknowledge();
    const prepared = open && (await this.#store.finder.stored(open.logOffset));
    if (prepared) {
      await this.#makeRoom(open.topic);
      const sent = await this.#store.write("send", () => this.#deliver(prepared));
      if (sent) return sent;
    }
    const delivered = await this.#confirm(id, "committed");
    if (delivered) return sentOfRecord(delivered);
    throw transactionNotFound(id);
  }

  /** Rolling back twice succeeds, as does rolling back one whose time ran out. */
  async rollback(id: string): Promise<void> {
    if (!(await this.#journal.write(() => this.#end(checkText("The id", id), "rolled back")))) {
      await this.#confirm(id, "rolled back");
    }
  }

  #deliver(prepared: StoredRecord): Sent | undefined {
    const { id, properties } = prepared;
    if (!this.#state.open.has(id)) return undefined;
    const { topic, queueId } = destinationOf(properties);
    const { refusal } = this.#topics.get(topic);
    if (refusal) throw refusal;
    const queue = this.#topics.get(topic).queue(queueId);
    const draft = copyOf(prepared, { [PROPERTY.expiresAt]: properties.get(PROPERTY.expiresAt) as string });
    this.#end(id, "committed", [{ queue, draft }]);
    return { id, topic, queue: queueId, offset: draft.queueOffset, storedAt: this.#store.log.storedAt };
  }

  #end(id: string, outcome: Outcome, along: Entry[] = []): boolean {
    if (!this.#state.open.has(id)) return false;
    this.#journal.append([...along, this.#journal.ending({ type: "transaction-ended", id }, id, outcome)]);
    return true;
  }

  /** Throws unless the transaction has already ended this way. Gives its delivered message, if that is still stored. */
  async #confirm(id: string, wanted: Outcome): Promise<StoredRecord | undefined> {
    // Whoever ended it may still be waiting for the flush that makes the record visible.
    await this.#journal.write(() => {});
    const records = await Array.fromAsync(this.#store.finder.byId(id, { includesHidden: true }));
    const delivered = records.find(
      (record) => !isControlTopic(record.topic) && this.#journal.topicOf(record),
    );
    // The message can outlive the event that says how it ended.
    const outcome =
      (await this.#journal.outcomeOf(id)) ??
      (delivered?.properties.has(PROPERTY.expiresAt) ? "committed" : undefined);
    if (outcome === wanted || (outcome === "timed out" && wanted === "rolled back")) return delivered;
    if (outcome === undefined || outcome === "cancelled" || outcome === "promoted")
      throw transactionNotFound(id);
    throw new BrokerError("transaction_ended", {
      problem: `The transaction ${quote(id)} has already ${outcome === "timed out" ? "timed out and been rolled back" : `been ${outcome}`}`,
      remedy: wanted === "committed" ? "send the message again" : "its message can no longer be taken back",
      details: { outcome },
    });
  }

  async #endOverdue(): Promise<void> {
    if (this.#state.open.size === 0 || this.#store.failure) return;
    this.#task.wakeIn(CHECK_PERIOD_MS);
    if (this.#store.writeRefusal) return;
    const nowMs = this.#store.clock.earliest();
    await this.#journal.writeEach(
      this.#state.saved.filter((open) => open.expiresAt <= nowMs),
      async ({ id, topic }: OpenTransaction) =>
        () => {
          if (this.#end(id, "timed out"))
            log.warn("Rolled back {id} on {topic}: it was left open too long", { id, topic });
        },
    );
  }
}

export function transactionNotFound(id: string): BrokerError {
  return new BrokerError("transaction_not_found", {
    problem: `There is no transaction ${quote(id)}`,
    remedy: "pass the id of a message that was sent with prepare",
  });
}
