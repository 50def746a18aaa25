import { hasCode } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import type { Scheduler } from "../runtime/scheduler.ts";
import { CONTROL_TOPIC } from "../store/format/topics.ts";
import { LAST_DUE_TERM } from "../store/lookup/terms.ts";
import type { ConsumeQueue } from "../store/queues/consume-queue.ts";
import { FILLER_SIZE } from "../store/queues/entries.ts";
import { countedOf, TIMERS_AT_ONCE, tally, timerPages } from "./deferred/timer-records.ts";
import { ORPHANS, TimerState, type TimersDroppedEvent } from "./deferred/timer-state.ts";
import { offsetOf, type QueuePosition, queueIdOf } from "./groups/events.ts";
import type { GroupExpiry } from "./groups/expiry.ts";
import type { Group, TrackedMessage } from "./groups/group.ts";
import { outlivesRetention } from "./groups/progress.ts";
import type { Core } from "./journal.ts";

const log = logger("broker", "recovery");

const ENTRIES_AT_ONCE = 1024;
/** A topic's name takes the room of several positions in an event. */
const POSITIONS_PER_TALLY = 16;
const RETRY_MS = 10_000;

/**
 * The state can name a timer, transaction, retry or dead letter whose record is gone: a repair removed it, or an
 * earlier release deleted its segment. This finds them once after each start, reports them and ends them.
 * In a sound store it reads queue entries, the index and the held records that no entry shows.
 */
export class Losses {
  readonly #core: Core;
  readonly #expiry: GroupExpiry;
  readonly #stopping: AbortSignal;
  #writtenOff: Promise<void> | undefined;

  constructor(core: Core, expiry: GroupExpiry, scheduler: Scheduler, stopping: AbortSignal) {
    this.#core = core;
    this.#expiry = expiry;
    this.#stopping = stopping;
    const task = scheduler.schedule("write-off-losses", () =>
      this.writeOff().catch((error: unknown) => {
        task.wakeIn(RETRY_MS);
        if (!stopping.aborted) throw error;
      }),
    );
    task.wake();
  }

  /** Whatever commits, cancels, erases or retires waits for this first. Timers fire meanwhile. */
  writeOff(): Promise<void> {
    this.#writtenOff ??= this.#writeOffAll().catch((error: unknown) => {
      this.#writtenOff = undefined;
      throw error;
    });
    return this.#writtenOff;
  }

  /** Errs towards true, which costs a read of every timer's record. */
  async mayHaveLostTimers(): Promise<boolean> {
    const { store, state } = this.#core;
    if (state.timers.isIncomplete) return true;
    if (state.timers.count === 0) return false;
    const timers = new TimerState(state.timers.saved);
    const { start, end } = store.log;
    if (timers.floor < start && !store.format.hasArchive) return true;
    const queue = store.queues.of(CONTROL_TOPIC.timer, 0);
    // A filler may carry the log offset of the record before it, so the search starts one entry early.
    for await (const { isFiller } of this.#entries(queue, (await queue.firstFrom(timers.floor)) - 1))
      if (isFiller.includes(true)) return true;
    // A queue has no filler for its oldest records. The index shows their loss, as it has too few timers.
    let indexed = 0;
    for (let from = timers.next; indexed < timers.count; ) {
      this.#stopping.throwIfAborted();
      const hits = await store.finder.inRange(
        { ...from, lastTerm: LAST_DUE_TERM, limit: TIMERS_AT_ONCE },
        CONTROL_TOPIC.timer,
      );
      const last = hits.at(-1);
      if (!last) return true;
      indexed += hits.filter(
        ({ term, logOffset }) => logOffset < end && timers.isAhead(term, logOffset),
      ).length;
      from = { term: last.term, logOffset: last.logOffset + 1 };
    }
    return false;
  }

  async #writeOffAll(): Promise<void> {
    await this.#writeOffTransactions();
    for (const group of [...this.#core.state.groups]) await this.#writeOffTracked(group);
    if (await this.mayHaveLostTimers()) await this.#recountTimers();
  }

  async #writeOffTransactions(): Promise<void> {
    const { state, journal } = this.#core;
    const { transactions } = state;
    const open = transactions.saved;
    const missing = await this.#missingFrom(
      CONTROL_TOPIC.prepared,
      open.map(({ logOffset }) => logOffset),
    );
    await journal.writeEach(
      open.filter(({ logOffset }) => missing.has(logOffset)),
      async ({ id, topic, logOffset }) =>
        () => {
          if (transactions.open.get(id)?.logOffset !== logOffset) return;
          journal.append([journal.ending({ type: "transaction-ended", id }, id, "rolled back")]);
          log.error(
            "Lost the prepared message {id} of {topic}: its record is no longer in the log. It counts as rolled back; send it again",
            { id, topic },
          );
        },
    );
  }

  /** They count as expired, which is how a group reports any message that it lost. */
  async #writeOffTracked(group: Group): Promise<void> {
    const tracked = [...[...group.pending.values()].filter(outlivesRetention), ...group.dead.values()];
    const lostCopies = await this.#missingFrom(
      CONTROL_TOPIC.kept,
      tracked.flatMap(({ copy }) => copy?.[0] ?? []),
    );
    const lostOriginals = await this.#fillersAmong(
      group,
      tracked.flatMap(({ copy, position }) => (copy ? [] : position)),
    );
    if (lostCopies.size + lostOriginals.size === 0) return;
    const lostOf = (messages: ReadonlyMap<QueuePosition, TrackedMessage>): QueuePosition[] =>
      [...messages.values()]
        .filter(({ copy, position }) => (copy ? lostCopies.has(copy[0]) : lostOriginals.has(position)))
        .map(({ position }) => position);
    await this.#expiry.countExpired(group, {
      pending: lostOf(group.pending),
      dead: lostOf(group.dead),
    });
  }

  /** Compares the count, as it is now, with the log. Timers that fire or arrive meanwhile change neither side. */
  async #recountTimers(): Promise<void> {
    const { store, state, journal } = this.#core;
    const timers = new TimerState(state.timers.saved, state.timers.tallies);
    const { start, end } = store.log;
    const [{ version }, orphanings] = [store.format, state.timers.orphanings];
    const lost = { count: timers.count, bytes: timers.bytes };
    await store.acknowledge();
    for await (const records of timerPages(this.#core, timers.floor, end)) {
      this.#stopping.throwIfAborted();
      const found = tally(this.#core, await countedOf(this.#core, timers, records));
      lost.count -= found.count;
      lost.bytes -= found.bytes;
      timers.untally(found.topics);
    }
    // An incomplete state counted too few. Its loss is negative, and the events raise the count.
    const topics = timers.tallies;
    const floor = store.format.hasArchive ? 0 : start;
    const room = Math.ceil(journal.positionsPerEvent / POSITIONS_PER_TALLY);
    const isStale = (): boolean => store.format.version !== version || state.timers.orphanings !== orphanings;
    const record = (event: Omit<TimersDroppedEvent, "type">): Promise<boolean> =>
      journal.write(() => {
        if (!isStale()) journal.record({ type: "timers-dropped", ...event });
        return !isStale();
      });
    // Timers that became orphans meanwhile were counted under two names.
    while (topics.length > 0)
      if (!(await record({ count: 0, bytes: 0, topics: topics.splice(0, room) })))
        return this.#recountTimers();
    if (lost.count !== 0 || lost.bytes !== 0 || (timers.count > 0 && timers.floor < floor))
      if (!(await record({ ...lost, topics: [], floor }))) return this.#recountTimers();
    if (store.format.hasArchive) lost.count -= timers.countOf(ORPHANS);
    state.timers.isIncomplete = false;
    if (lost.count > 0)
      log.error(
        `Lost {count} delayed ${lost.count === 1 ? "message, whose record is" : "messages, whose records are"} no longer in the log; send again what does not arrive`,
        { count: lost.count },
      );
  }

  /** Those of the log offsets at which no record is stored. A control topic's queue spares reading its own. */
  async #missingFrom(topic: string, logOffsets: number[]): Promise<Set<number>> {
    const missing = new Set(logOffsets);
    let reached = -1;
    for (const wanted of logOffsets.sort((a, b) => a - b)) {
      if (wanted <= reached || wanted < this.#core.store.log.start) continue;
      const queue = this.#core.store.queues.of(topic, 0);
      for await (const block of this.#entries(queue, await queue.firstFrom(wanted))) {
        for (const logOffset of block.logOffsets.filter((_, index) => !block.isFiller[index])) {
          if (logOffset >= this.#core.store.log.start) missing.delete(logOffset);
          reached = logOffset;
        }
        if (reached >= wanted) break;
      }
    }
    for (const logOffset of missing) {
      this.#stopping.throwIfAborted();
      // Damage is not yet loss: a backup or another copy may have the record.
      const record = await this.#core.store.finder
        .probe(logOffset, true)
        .catch((error: unknown) => hasCode(error, "store_damaged") || Promise.reject(error));
      if (record) missing.delete(logOffset);
    }
    return missing;
  }

  /** Those of the positions at which the group's topic has a filler. */
  async #fillersAmong(group: Group, positions: QueuePosition[]): Promise<Set<QueuePosition>> {
    const fillers = new Set<QueuePosition>();
    for (const [queueId, ofQueue] of Map.groupBy(positions, queueIdOf)) {
      const queue = this.#core.store.queues.of(group.id.topic, queueId);
      let block: EntryBlock | undefined;
      for (const position of ofQueue.sort((a, b) => a - b)) {
        const offset = offsetOf(position);
        if (!block || offset >= block.offset + block.isFiller.length)
          block = (await this.#entries(queue, offset).next()).value;
        if (block?.isFiller[offset - block.offset]) fillers.add(position);
      }
    }
    return fillers;
  }

  async *#entries(queue: ConsumeQueue, from: number): AsyncGenerator<EntryBlock, undefined> {
    for (let offset = Math.max(from, queue.logMinOffset); offset < queue.nextOffset; ) {
      this.#stopping.throwIfAborted();
      const entries = await queue.entries(offset, Math.min(ENTRIES_AT_ONCE, queue.nextOffset - offset));
      const indexes = Array.from({ length: entries.count }, (_, index) => index);
      yield {
        offset,
        logOffsets: indexes.map((index) => entries.logOffset(index)),
        isFiller: indexes.map((index) => entries.recordBytes(index) === FILLER_SIZE),
      };
      offset += entries.count;
    }
  }
}

/** Neighbouring entries of a queue. A filler stands for a record that a repair removed. */
interface EntryBlock {
  readonly offset: number;
  readonly logOffsets: number[];
  readonly isFiller: boolean[];
}
