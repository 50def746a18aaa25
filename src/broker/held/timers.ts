import type { Clock } from "../../runtime/clock.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { Turns } from "../../runtime/turns.ts";
import { PROPERTY } from "../../store/format/properties.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { Hit } from "../../store/lookup/pairs.ts";
import type { Store } from "../../store/store.ts";
import { checkText, messageNotFound } from "../arguments.ts";
import type { Entry, Journal } from "../journal.ts";
import { copyOf, destinationOf, parkedFor, weightOf } from "./parked.ts";
import type { TimerState } from "./timer-state.ts";

const TIMERS_AT_ONCE = 1000;
/** How far ahead each run looks, and so how soon a step of the wall clock is noticed. */
const LOOK_AHEAD_MS = 1000;
/** Timers that fall due this close together share a run. */
const LEAST_PAUSE_MS = 4;

export function dueAtOf(record: StoredRecord): number {
  return Number(record.properties.get(PROPERTY.dueAt));
}

/** Puts delayed messages into their queues when they fall due, each in one batch with the record that it has. */
export class Timers {
  readonly #store: Store;
  readonly #journal: Journal;
  readonly #state: TimerState;
  readonly #clock: Clock;
  readonly #task: Task;
  /** Firing, cancelling and copying each read before they write, so they take turns. */
  readonly #turns = new Turns();
  #firingUpToMs = 0;

  constructor(journal: Journal, scheduler: Scheduler) {
    this.#journal = journal;
    this.#store = journal.store;
    this.#state = journal.state.timers;
    this.#clock = journal.store.settings.clock;
    this.#task = scheduler.schedule("fire-timers", () => this.#run());
    this.#task.wake();
  }

  /** The due time that a new timer gets. One behind those already fired would never be seen. */
  admit(dueAt: number): number {
    const admitted = Math.max(dueAt, this.#state.next.term, this.#firingUpToMs + 1);
    this.#task.wakeIn(Math.min(LOOK_AHEAD_MS, admitted - this.#clock.now()));
    return admitted;
  }

  /** Whether this record on the timers' topic stands for a message that is still to be delivered. */
  async isPending(record: StoredRecord): Promise<boolean> {
    return (await this.#isCounted(record)) && this.#journal.topicOf(record) !== undefined;
  }

  /** Cancelling twice succeeds. */
  cancel(id: string): Promise<void> {
    return this.#turns.take(async () => {
      if ((await this.#journal.outcomeOf(checkText("The id", id))) === "cancelled") return;
      let delivered = false;
      for await (const record of this.#store.finder.byId(id)) {
        if (record.topic === CONTROL_TOPIC.timer && (await this.isPending(record))) {
          const event = { type: "timers-dropped", ...tally([record]) } as const;
          return this.#journal.write(() =>
            this.#journal.append([this.#journal.ending(event, id, "cancelled")]),
          );
        }
        delivered ||= record.topic !== CONTROL_TOPIC.timer && record.topic !== CONTROL_TOPIC.prepared;
      }
      if (!delivered) throw messageNotFound(id);
      throw new BrokerError("already_delivered", {
        problem: `The message ${quote(id)} is not waiting on a delay`,
        remedy: "only a delayed message can be cancelled, and only before it falls due",
      });
    });
  }

  /** Every record on the timers' topic below a log offset that has not been replaced, a page at a time. */
  async *pages(belowLogOffset: number): AsyncGenerator<StoredRecord[]> {
    const queue = this.#store.queues.of(CONTROL_TOPIC.timer, 0);
    const selection = { limit: TIMERS_AT_ONCE, maxBytes: this.#journal.batchBytes };
    for (
      let offset = await queue.firstFrom(this.#state.floor);
      offset < queue.maxOffset && this.#state.count > 0;
    ) {
      const page = await this.#store.reader.read(queue, offset, selection);
      const records = page.records.filter((record) => record.logOffset < belowLogOffset);
      if (records.length > 0) yield records;
      if (records.length < page.records.length) return;
      offset = page.nextOffset;
    }
  }

  /** Copies the pending timers below a log offset to the log's end. */
  async copyForward(start: number): Promise<void> {
    // A turn for each page, so that timers keep firing meanwhile.
    for await (const records of this.pages(start)) {
      await this.#turns.take(async () => {
        const counted: StoredRecord[] = [];
        for (const record of records) if (await this.#isCounted(record)) counted.push(record);
        if (counted.length > 0) await this.#journal.write(() => this.#copy(counted));
      });
    }
  }

  #copy(records: StoredRecord[]): void {
    const queue = this.#store.queues.of(CONTROL_TOPIC.timer, 0);
    const orphans = records.filter((record) => !this.#journal.topicOf(record));
    const entries = records
      .filter((record) => this.#journal.topicOf(record))
      .map((record): Entry => {
        const added = {
          ...parkedFor(destinationOf(record.properties)),
          [PROPERTY.replaces]: String(record.logOffset),
        };
        return { queue, draft: copyOf(record, added) };
      });
    if (orphans.length > 0) {
      const floor = (records.at(-1) as StoredRecord).logOffset + 1;
      entries.push(this.#journal.entryOf({ type: "timers-dropped", ...tally(orphans), floor }));
    }
    this.#journal.append(entries);
  }

  /** A deleted topic's timers stay in the count until they are met. */
  async #isCounted(record: StoredRecord): Promise<boolean> {
    if (!this.#state.isAhead(dueAtOf(record), record.logOffset)) return false;
    const outcome = await this.#journal.outcomeOf(record.id);
    // A trim during that search can hide a cancellation. A pending timer would have been copied first.
    return outcome !== "cancelled" && record.logOffset >= this.#store.log.start;
  }

  async #run(): Promise<void> {
    if (this.#state.count === 0) return;
    let waitMs = LOOK_AHEAD_MS;
    try {
      // Firing adds data, so it waits while the store is full, as a send would.
      if (!this.#store.writer.refusal) waitMs = await this.#turns.take(() => this.#fireDue());
    } finally {
      this.#firingUpToMs = 0;
      if (waitMs === 0) this.#task.wake();
      else this.#task.wakeIn(waitMs);
    }
  }

  /** Resolves to how long it is until the next run. */
  async #fireDue(): Promise<number> {
    const nowMs = this.#clock.now();
    this.#firingUpToMs = nowMs;
    const hits = await this.#store.index.find({
      ...this.#state.next,
      lastTerm: nowMs + LOOK_AHEAD_MS,
      limit: TIMERS_AT_ONCE,
    });
    const records: StoredRecord[] = [];
    let bytes = 0;
    let passed = 0;
    for (const { term, logOffset } of hits) {
      if (term > nowMs) break;
      if (logOffset >= Math.max(this.#state.floor, this.#store.log.start)) {
        const record = await this.#store.reader.recordAt(logOffset);
        bytes += record.size;
        if (records.length > 0 && bytes > this.#journal.batchBytes) break;
        if (await this.#isCounted(record)) records.push(record);
      }
      passed++;
    }
    if (passed > 0) await this.#journal.write(() => this.#deliver(records, hits[passed - 1] as Hit));
    const next = hits[passed];
    if (!next) return hits.length === TIMERS_AT_ONCE ? 0 : LOOK_AHEAD_MS;
    return next.term <= nowMs ? 0 : Math.max(LEAST_PAUSE_MS, next.term - this.#clock.now());
  }

  #deliver(records: StoredRecord[], last: Hit): void {
    const entries = records.flatMap((record): Entry[] => {
      const topic = this.#journal.topicOf(record);
      if (!topic) return [];
      const draft = copyOf(record, { [PROPERTY.dueAt]: String(dueAtOf(record)) });
      return [{ queue: topic.queue(destinationOf(record.properties).queueId), draft }];
    });
    const fired = {
      type: "timers-fired",
      dueAt: last.term,
      logOffset: last.logOffset,
      ...tally(records),
    } as const;
    this.#journal.append([...entries, this.#journal.entryOf(fired)]);
  }
}

function tally(records: readonly StoredRecord[]): { count: number; bytes: number } {
  const bytes = records.reduce((sum, record) => sum + weightOf(record.body.length, record.properties), 0);
  return { count: records.length, bytes };
}
