import { nextTurn } from "../../runtime/clock.ts";
import { hasCode } from "../../runtime/errors.ts";
import { KIB } from "../../runtime/units.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { NO_OFFSETS, type OffsetRange, OffsetRanges } from "../../store/queues/offset-ranges.ts";
import type { Compaction } from "../../store/queues/visibility.ts";
import type { Reader } from "../../store/reading/reader.ts";
import { visibleOffsets } from "../../store/reading/sizes.ts";
import { weightOf } from "../deferred/parked.ts";
import type { DeferredQuota } from "../deferred/quota.ts";
import { errorBytesOf } from "../groups/error-tally.ts";
import { type HeldEvent, offsetOf, queueIdOf } from "../groups/events.ts";
import type { Group, TrackedMessage } from "../groups/group.ts";
import type { Core } from "../journal.ts";
import type { Rules } from "../topics/policy.ts";
import type { HiddenOffsets } from "./hiding.ts";
import { isWanted, toHold, type Wanted, wantedOffsets } from "./wanted.ts";

const PAGE = { limit: 1000, maxBytes: 256 * KIB, includesHidden: true };
/** Gaps take memory, and room in every snapshot. Past this many in a queue, no search adds more until some have gone. */
const MOST_GAPS = 50_000;
/** An offset to hold takes the room of several in an event. */
const POSITIONS_PER_HELD = 4;

/** For each queue, the offset below which all that a compaction supersedes has been turned into gaps. */
const searched = new WeakMap<ConsumeQueue, { compaction: Compaction; limit: number }>();

/** For each queue, the offset below which its messages have had their time. */
export type Limits = ReadonlyMap<ConsumeQueue, number>;

/** Hides those of one topic's messages that have had their time and are not wanted. For one use, under one policy. */
export class Hider {
  /** How many messages the searches have read only to find them wanted. */
  readInVain = 0;
  /** The groups' messages that were to be held, and had been hidden already. */
  readonly lost: TrackedMessage[] = [];
  readonly #core: Core;
  readonly #quota: DeferredQuota;
  readonly #topic: string;
  readonly #rules: Rules;
  readonly #isCurrent: () => boolean;
  readonly #unholdable = new Set<TrackedMessage>();

  constructor(core: Core, quota: DeferredQuota, topic: string, rules: Rules) {
    const made = core.state.topics.find(topic);
    const policy = made?.policy;
    this.#core = core;
    this.#quota = quota;
    this.#topic = topic;
    this.#rules = rules;
    this.#isCurrent = () => core.state.topics.find(topic) === made && made?.policy === policy;
  }

  /** Raises each floor as far as it may go. Under `keepUnconsumed`, what is settled above it becomes gaps. */
  async hideBelow(limits: Limits): Promise<void> {
    await this.#hold(limits);
    await this.#record(() => {
      const wantedOf = this.#wanted;
      return Array.from(limits, ([queue, limit]) => {
        const unwanted = OffsetRanges.between(queue.minOffset, limit).minus(wantedOf(queue.queueId).possibly);
        const [floor] = unwanted.gapFrom(queue.minOffset);
        return { queue, floor, gaps: this.#rules.keepsUnconsumed ? unwanted : NO_OFFSETS };
      });
    });
  }

  /** Reads the messages that a group with tags, or a stuck order key, possibly wants, and hides those that it does not. */
  async hideFiltered(limits: Limits): Promise<void> {
    for (const [queue, limit] of limits) {
      const { surely, possibly } = this.#wanted(queue.queueId);
      const doubtful = visibleOffsets(queue, limit).minus(surely);
      await this.#search(queue, possibly.minus(possibly.minus(doubtful)), async (records) => () => {
        const groups = this.#groups;
        const wanted = records.filter((record) => isWanted(groups, record));
        return this.#wanted(queue.queueId).surely.union(offsetsOf(wanted));
      });
    }
  }

  /** Hides the superseded messages below the limits. Readers find which those are as they go. */
  async compactBelow(limits: Limits): Promise<void> {
    const { store, state, journal } = this.#core;
    await this.#hold(limits);
    const firstKept = (queue: ConsumeQueue, wanted: Wanted): number =>
      Math.min(
        limits.get(queue) as number,
        wanted.possibly.within(queue.minOffset, Number.POSITIVE_INFINITY).bounds[0] ??
          Number.POSITIVE_INFINITY,
      );
    const { highWater } = store.log;
    const queues = [...limits.keys()];
    const wantedOf = this.#wanted;
    const ends = new Map(queues.map((queue) => [queue, firstKept(queue, wantedOf(queue.queueId))]));
    const newest = Math.min(highWater, Math.max(...queues.map(({ lastLogOffset }) => lastLogOffset + 1)));
    let below = newest;
    for (const [queue, end] of ends)
      below = Math.min(
        below,
        (await store.reader.firstStored(queue, Math.max(end, queue.minOffset)))?.logOffset ?? below,
      );
    const [wasBelow = 0, wasNewest = 0] =
      queues.find(({ visibility }) => visibility.compaction)?.visibility.compaction ?? [];
    // After a group has gone back, or the retention has grown, what still shows below the mark is wanted. So nothing
    // more is superseded until the limits have caught up.
    if (below < wasBelow || (below === wasBelow && (wasBelow === 0 || newest <= wasNewest))) return;
    await journal.write(() => {
      const wantedNow = this.#wanted;
      const stillHolds = queues.every(
        (queue) => firstKept(queue, wantedNow(queue.queueId)) >= (ends.get(queue) as number),
      );
      // The mark holds for every queue, and one that was first used meanwhile has no limit.
      const hasEveryQueue = state.topics.find(this.#topic)?.queues.length === queues.length;
      if (!this.#isCurrent() || !stillHolds || !hasEveryQueue) return;
      const compaction = [below, Math.max(newest, wasNewest)] as const;
      journal.record({ type: "compact", topic: this.#topic, compaction });
    });
  }

  /** Turns superseded messages into gaps, so that they stop counting towards the topic's size. */
  async hideSuperseded(limits: Limits): Promise<void> {
    const { reader } = this.#core.store;
    for (const [queue, limit] of limits) {
      const { compaction } = queue.visibility;
      if (!compaction) continue;
      // Every send that a full topic refuses comes here, and must not read the topic again.
      const last = searched.get(queue);
      const offsets = visibleOffsets(queue, limit).within(
        last?.compaction === compaction ? last.limit : 0,
        limit,
      );
      const isDone = await this.#search(queue, offsets, async (records) => {
        const kept: StoredRecord[] = [];
        // A key's deletion is the cleaner's to drop, since it knows what older records are left.
        for (const record of records)
          if (
            (record.sentBodyBytes === 0 && record.orderKey !== undefined) ||
            (await reader.isVisible(record))
          )
            kept.push(record);
        return () => offsetsOf(kept);
      });
      if (isDone) searched.set(queue, { compaction, limit });
    }
  }

  /** For a topic that is compacted no longer. Once a key's newest message has gone, nothing else would hide its older ones. */
  async endCompaction(limits: Limits): Promise<void> {
    const reached = new Map<ConsumeQueue, number>();
    for (const [queue, limit] of limits) {
      const [below] = queue.visibility.compaction ?? [];
      if (below !== undefined)
        reached.set(queue, Math.min(limit, await this.#core.store.reader.offsetFrom(queue, below)));
    }
    if (reached.size > 0) await this.hideSuperseded(reached);
  }

  /** For offsets that are hidden already, by a rule that is about to stop holding. */
  keepHidden(queue: ConsumeQueue, gaps: OffsetRanges): Promise<void> {
    return this.#record(
      () => [{ queue, floor: queue.minOffset, gaps }],
      () => true,
    );
  }

  /** Gives each queue a floor where it stands. */
  pin(queues: readonly ConsumeQueue[]): Promise<void> {
    const floors = (): Change[] =>
      queues.map((queue) => ({ queue, floor: queue.minOffset, gaps: NO_OFFSETS, isPin: true }));
    return this.#record(floors, () => true);
  }

  get #groups(): Group[] {
    return this.#core.state.groups.ofTopic(this.#topic);
  }

  get #wanted(): (queueId: number) => Wanted {
    return wantedOffsets(this.#groups, this.#rules, this.#unholdable);
  }

  /**
   * `judge` gives a function for the offsets of a page that must stay, which is called within the write.
   * False if the search stopped early.
   */
  async #search(
    queue: ConsumeQueue,
    offsets: OffsetRanges,
    judge: (records: StoredRecord[]) => Promise<() => OffsetRanges>,
  ): Promise<boolean> {
    const mustStop = (): boolean => !this.#isCurrent() || queue.visibility.gaps.rangeCount >= MOST_GAPS;
    if (mustStop()) return false;
    for await (const { records, read } of pagesOf(this.#core.store.reader, queue, offsets)) {
      if (mustStop()) return false;
      const staying = await judge(records);
      await this.#record(() => [{ queue, floor: queue.minOffset, gaps: read.minus(staying()) }]);
      this.readInVain += read.minus(queue.visibility.gaps).size;
      if (records.length > 1) await nextTurn();
    }
    return this.#isCurrent();
  }

  /** Writes until `changes` has nothing new. It is asked within each write, so it sees the groups as they are then. */
  async #record(changes: () => Change[], isAllowed: () => boolean = this.#isCurrent): Promise<void> {
    const { journal } = this.#core;
    const next = (): { queues: HiddenOffsets[]; isAll: boolean } =>
      isAllowed() ? fitting(changes(), journal.positionsPerEvent) : { queues: [], isAll: true };
    for (let isDone = next().queues.length === 0; !isDone; ) {
      isDone = await journal.write(() => {
        const { queues, isAll } = next();
        if (queues.length > 0) journal.record({ type: "hide", topic: this.#topic, queues });
        return isAll;
      });
    }
  }

  /** Has the retries and dead letters below the limits kept for their groups, as far as the quota allows. */
  async #hold(limits: Limits): Promise<void> {
    const { store, journal } = this.#core;
    for (const group of this.#groups) {
      const due = [...toHold(group, this.#rules)].filter(({ position }) => {
        const queue = store.queues.of(this.#topic, queueIdOf(position));
        return offsetOf(position) >= queue.minOffset && offsetOf(position) < (limits.get(queue) ?? 0);
      });
      for (const room = Math.ceil(journal.positionsPerEvent / POSITIONS_PER_HELD); due.length > 0; ) {
        const found: [TrackedMessage, logOffset: number, weight: number][] = [];
        for (const message of due.splice(0, room)) {
          const record = await this.#recordOf(message);
          if (record) found.push([message, record.logOffset, weightOf(record.bodyBytes, record.properties)]);
          else {
            this.#unholdable.add(message);
            this.lost.push(message);
          }
        }
        await journal.write(() => this.#recordHeld(group, found));
      }
    }
  }

  /** Undefined if it is hidden already. */
  #recordOf({ position }: TrackedMessage): Promise<StoredRecord | undefined> {
    const { queues, reader } = this.#core.store;
    return reader
      .readOne(queues.of(this.#topic, queueIdOf(position)), offsetOf(position))
      .catch((error: unknown) => {
        if (!hasCode(error, "offset_expired")) throw error;
        return undefined;
      });
  }

  #recordHeld(group: Group, found: readonly [TrackedMessage, number, number][]): void {
    let { usedBytes } = this.#quota;
    const places: HeldEvent["places"] = [];
    for (const [message, logOffset, weight] of found) {
      const { position } = message;
      if (group.pending.get(position) !== message && group.dead.get(position) !== message) continue;
      const bytes = weight + errorBytesOf(message);
      if (usedBytes + bytes > this.#quota.limitBytes) this.#unholdable.add(message);
      else {
        usedBytes += bytes;
        places.push([position, logOffset, weight]);
      }
    }
    if (places.length > 0) this.#core.journal.record({ type: "held", ...group.id, places });
  }
}

interface Change {
  readonly queue: ConsumeQueue;
  readonly floor: number;
  readonly gaps: OffsetRanges;
  /** Whether the floor is to be recorded even if it hides nothing. */
  readonly isPin?: boolean;
}

/** What is new of the changes, cut to at most `room` numbers. */
function fitting(changes: readonly Change[], room: number): { queues: HiddenOffsets[]; isAll: boolean } {
  const queues: HiddenOffsets[] = [];
  let left = room;
  for (const { queue, floor, gaps, isPin } of changes) {
    const { bounds } = gaps.within(floor, Number.POSITIVE_INFINITY).minus(queue.visibility.gaps);
    if (floor <= queue.minOffset && bounds.length === 0 && !(isPin && queue.visibility.floor === undefined))
      continue;
    if (left < 4) return { queues, isAll: false };
    const taken = bounds.slice(0, left - 2 - (left % 2));
    queues.push([queue.queueId, floor, ...taken]);
    if (taken.length < bounds.length) return { queues, isAll: false };
    left -= 2 + taken.length;
  }
  return { queues, isAll: true };
}

/**
 * The records at some offsets, hidden or not, with the offsets that each page covers. Judging a page takes time for
 * every gap and every pending message of the topic, so a page gathers many short ranges.
 */
async function* pagesOf(
  reader: Reader,
  queue: ConsumeQueue,
  offsets: OffsetRanges,
): AsyncGenerator<{ records: StoredRecord[]; read: OffsetRanges }> {
  let [records, ranges, bytes]: [StoredRecord[], OffsetRange[], number] = [[], [], 0];
  for (const [from, end] of offsets) {
    for (let offset = from; offset < Math.min(end, queue.maxOffset); ) {
      const page = await reader.read(queue, offset, { ...PAGE, end });
      records.push(...page.records);
      ranges.push([offset, page.nextOffset]);
      for (const { size } of page.records) bytes += size;
      offset = page.nextOffset;
      if (Math.max(records.length, ranges.length) < PAGE.limit && bytes < PAGE.maxBytes) continue;
      yield { records, read: OffsetRanges.of(ranges) };
      [records, ranges, bytes] = [[], [], 0];
    }
  }
  if (ranges.length > 0) yield { records, read: OffsetRanges.of(ranges) };
}

function offsetsOf(records: readonly StoredRecord[]): OffsetRanges {
  return OffsetRanges.ofOffsets(records.map(({ queueOffset }) => queueOffset));
}
