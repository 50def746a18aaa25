import { checkText, messageNotFound } from "../../api/arguments.ts";
import { PROPERTY } from "../../api/record/properties.ts";
import type { DelayedOptions, Found } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { STEP_MS, type SteadyClock, WATCH_CLOCK_MS } from "../../runtime/steady-clock.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import { FIRST_FORMAT } from "../../store/format/version.ts";
import type { Hit } from "../../store/lookup/pairs.ts";
import type { MessageStore } from "../../store/message-store.ts";
import { positionOf } from "../groups/events.ts";
import type { Core, Entry } from "../journal.ts";
import type { Losses } from "../losses.ts";
import { listDelayed } from "./delayed-list.ts";
import { copyOf, destinationOf } from "./parked.ts";
import type { DeferredQuota } from "./quota.ts";
import {
  countedOf,
  dueAtOf,
  isCounted,
  TIMERS_AT_ONCE,
  tally,
  timerPages,
  totalled,
} from "./timer-records.ts";
import { type Arrivals, ORPHANS, type TimerState } from "./timer-state.ts";

/** How far ahead each run looks, and so how soon it follows a step of the clock. */
const LOOK_AHEAD_MS = 1000;
/** Timers that fall due this close together share a run. */
const LEAST_PAUSE_MS = 4;

/** Puts delayed messages into their queues when they fall due, in one batch with the event that says so. */
export class Timers {
  readonly #store: MessageStore;
  readonly #core: Core;
  readonly #state: TimerState;
  readonly #quota: DeferredQuota;
  readonly #clock: SteadyClock;
  readonly #task: Task;
  readonly #losses: Losses;
  /** Firing, cancelling and erasing each read before they write, so only one runs at a time. */
  readonly #mutex = new Mutex();
  #firingUpToMs = 0;

  constructor(core: Core, scheduler: Scheduler, quota: DeferredQuota, losses: Losses) {
    this.#losses = losses;
    this.#quota = quota;
    this.#core = core;
    this.#store = core.store;
    this.#state = core.state.timers;
    this.#clock = core.store.clock;
    this.#task = scheduler.schedule("fire-timers", () => this.#run());
    this.#task.wake();
    scheduler.schedule("watch-timers", () => this.allowRewind(), { periodMs: WATCH_CLOCK_MS });
  }

  /**
   * If timers fired at a time that is now in the future, a new timer must be able to move the mark back. That needs
   * format 2.
   */
  async allowRewind(): Promise<void> {
    const nowMs = Math.min(this.#clock.now(), this.#clock.reading);
    if (this.#state.next.term > nowMs + STEP_MS && !this.#store.writeRefusal)
      await this.#store.format.raise();
  }

  /** Just after the clock has gone back, a new timer would be late unless it waits for `catchUp`. */
  get isAheadOfClock(): boolean {
    const markMs = this.#store.format.version === FIRST_FORMAT ? this.#state.next.term : 0;
    return Math.max(markMs, this.#firingUpToMs) > this.#clock.now() + STEP_MS;
  }

  async catchUp(): Promise<void> {
    await this.#task.run();
    await this.allowRewind();
  }

  /**
   * The due time that a new timer gets. Format 1 cannot move the mark back, so there it is no earlier than the
   * mark.
   */
  admit(dueAt: number): number {
    const nowMs = this.#clock.now();
    const mark = this.#state.next.term;
    const rewinds = mark > nowMs + STEP_MS && this.#store.format.version > FIRST_FORMAT;
    const admitted = Math.max(dueAt, rewinds ? nowMs : mark, this.#firingUpToMs + 1);
    this.#task.wakeIn(Math.min(LOOK_AHEAD_MS, admitted - nowMs));
    return admitted;
  }

  /** Whether this record on the timers' topic stands for a message that is still to be delivered. */
  async isPending(record: StoredRecord): Promise<boolean> {
    return (
      (await isCounted(this.#core, this.#state, record)) && this.#core.journal.topicOf(record) !== undefined
    );
  }

  /** Under the mutex, so that a timer that the page lacks because it has fired can already be read in its queue. */
  list(topic: string, options?: DelayedOptions): Promise<Found> {
    return this.#mutex.run(() => listDelayed(this.#core, topic, options));
  }

  /** Cancelling twice succeeds. */
  async cancel(id: string): Promise<void> {
    const { journal } = this.#core;
    await this.#losses.writeOff();
    return this.#mutex.run(async () => {
      if ((await journal.outcomeOf(checkText("The id", id))) === "cancelled") return;
      let delivered = false;
      for await (const record of this.#store.finder.byId(id)) {
        if (record.topic === CONTROL_TOPIC.timer && (await this.isPending(record)))
          return journal.write(() => journal.append(this.#ending(record, "cancelled")));
        delivered ||= record.topic !== CONTROL_TOPIC.timer && record.topic !== CONTROL_TOPIC.prepared;
      }
      if (!delivered) throw messageNotFound(id);
      throw new BrokerError("already_delivered", {
        problem: `The message ${quote(id)} is not waiting on a delay`,
        remedy: "only a delayed message can be cancelled, and only before it falls due",
      });
    });
  }

  /** Delivers a timer's message now, unless it has fired or been cancelled meanwhile. That needs format 3. */
  async promote(record: StoredRecord): Promise<void> {
    const { journal } = this.#core;
    await this.#losses.writeOff();
    return this.#mutex.run(async () => {
      if (!(await this.isPending(record))) return;
      await this.#store.write("send", () => {
        const copies = this.#copiesOf(record);
        if (copies.length > 0)
          journal.append([...copies, ...this.#ending(record, "promoted", this.#arrivalsOf(copies))]);
      });
    });
  }

  /** Every record on the timers' topic below a log offset that has not been replaced, a page at a time. */
  async *pages(belowLogOffset: number): AsyncGenerator<StoredRecord[]> {
    if (this.#state.count > 0) yield* timerPages(this.#core, this.#state.floor, belowLogOffset);
  }

  whileNoneFires<T>(work: () => Promise<T>): Promise<T> {
    return this.#mutex.run(work);
  }

  /** For a store with no archive: lets go of the orphans below a log offset. False if a timer there is pending. */
  async endBelow(start: number): Promise<boolean> {
    const { journal } = this.#core;
    const drop = (orphans: StoredRecord[], floor: number): Promise<void> =>
      journal.write(() => journal.record({ type: "timers-dropped", ...tally(this.#core, orphans), floor }));
    // The mutex is taken for each page, so that timers keep firing meanwhile.
    for await (const records of this.pages(start)) {
      const isEnded = await this.#mutex.run(async () => {
        const counted = await countedOf(this.#core, this.#state, records);
        if (counted.some((record) => journal.topicOf(record))) return false;
        if (counted.length > 0) await drop(counted, (counted.at(-1) as StoredRecord).logOffset + 1);
        return true;
      });
      if (!isEnded) return false;
    }
    if (this.#state.count > 0 && this.#state.floor < start) await drop([], start);
    return true;
  }

  /** Takes the timers of deleted and purged topics out of the count and the quota. That needs format 3. */
  async forgetOrphans(): Promise<void> {
    const { journal } = this.#core;
    if (!this.#store.format.hasArchive || this.#state.countOf(ORPHANS) === 0) return;
    await journal.write(() =>
      journal.record({ type: "timers-dropped", ...totalled([this.#state.tallyOf(ORPHANS)]) }),
    );
  }

  /** The event that says so lasts only as long as its segment, so a timer that outlives its own is erased as well. */
  #ending(record: StoredRecord, outcome: "cancelled" | "promoted", arrivals: Arrivals = {}): Entry[] {
    const { journal } = this.#core;
    const ending = journal.ending(
      { type: "timers-dropped", ...tally(this.#core, [record]), ...arrivals },
      record.id,
      outcome,
    );
    if (record.logOffset >= this.#store.archive.frontier) return [ending];
    const { topic, queueId: queue, queueOffset } = record;
    return [
      ending,
      journal.entryOf({ type: "erase", topic, queue, offsets: [queueOffset], isCancelled: true }),
    ];
  }

  /**
   * Firing adds data, so it waits while the store is full, as a send would. But if the deferred messages are
   * what fills the store, only firing can free room.
   */
  get #mayFire(): boolean {
    const refusal = this.#store.sendRefusal;
    return !refusal || (refusal.code === "store_full" && this.#quota.crowdsStore);
  }

  async #run(): Promise<void> {
    if (this.#state.count === 0) return;
    let waitMs = LOOK_AHEAD_MS;
    try {
      if (this.#mayFire) waitMs = await this.#mutex.run(() => this.#fireDue());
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
    const hits = await this.#store.finder.inRange(
      {
        ...this.#state.next,
        lastTerm: nowMs + LOOK_AHEAD_MS,
        limit: TIMERS_AT_ONCE,
      },
      CONTROL_TOPIC.timer,
    );
    const records: StoredRecord[] = [];
    let bytes = 0;
    let passed = 0;
    for (const { term, logOffset } of hits) {
      if (term > nowMs) break;
      // A timer is in the index from its append, and can be read only after its flush.
      if (logOffset >= this.#store.log.highWater) await this.#store.acknowledge();
      const record = this.#state.isAhead(term, logOffset)
        ? await this.#store.finder.stored(logOffset)
        : undefined;
      if (record) {
        bytes += record.size;
        if (records.length > 0 && bytes > this.#core.journal.batchBytes) break;
        if (await isCounted(this.#core, this.#state, record)) records.push(record);
      }
      passed++;
    }
    if (passed > 0) await this.#core.journal.write(() => this.#deliver(records, hits[passed - 1] as Hit));
    const next = hits[passed];
    if (!next) return hits.length === TIMERS_AT_ONCE ? 0 : LOOK_AHEAD_MS;
    return next.term <= nowMs ? 0 : Math.max(LEAST_PAUSE_MS, next.term - this.#clock.now());
  }

  /** The message as it joins its queue, unless its topic has been deleted or purged. */
  #copiesOf(record: StoredRecord): Entry[] {
    const topic = this.#core.journal.topicOf(record);
    if (!topic) return [];
    const draft = copyOf(record, { [PROPERTY.dueAt]: String(dueAtOf(record)) });
    return [{ queue: topic.queue(destinationOf(record.properties).queueId), draft }];
  }

  /** For copies that are about to be appended, in this order. */
  #arrivalsOf(copies: readonly Entry[]): Arrivals {
    const removed: NonNullable<Arrivals["removed"]> = [];
    for (const [queue, ofQueue] of Map.groupBy(copies, (copy) => copy.queue)) {
      const groups = this.#core.state.groups
        .ofTopic(queue.topic)
        .filter(({ removals }) => removals.delayed.size > 0);
      for (const [index, { draft }] of groups.length > 0 ? ofQueue.entries() : []) {
        const id = draft.properties?.get(PROPERTY.id) as string;
        if (groups.some(({ removals }) => removals.delayed.has(id)))
          removed.push([queue.topic, id, positionOf(queue.queueId, queue.nextOffset + index)]);
      }
    }
    return removed.length > 0 ? { removed } : {};
  }

  #deliver(records: StoredRecord[], last: Hit): void {
    const { journal } = this.#core;
    const entries = records.flatMap((record) => this.#copiesOf(record));
    const fired = {
      type: "timers-fired",
      dueAt: last.term,
      logOffset: last.logOffset,
      ...tally(this.#core, records),
      ...this.#arrivalsOf(entries),
    } as const;
    journal.append([...entries, journal.entryOf(fired)]);
  }
}
