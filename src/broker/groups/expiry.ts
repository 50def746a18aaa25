import { hasCode } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { visibleOffsets } from "../../store/reading/sizes.ts";
import type { Core } from "../journal.ts";
import type { BlockedRange } from "./blocked-range.ts";
import { moveErrorsToLog } from "./error-texts.ts";
import { offsetOf, positionOf, type QueuePosition, queueIdOf } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import type { PriorityMove } from "./priority-cursors.ts";
import { countTaken } from "./priority-search.ts";
import { infoOf } from "./progress.ts";
import { isGone, queueOf } from "./sources.ts";
import type { LogRange } from "./unworked.ts";

const log = logger("broker", "groups");

const WATCH_PERIOD_MS = { least: 1000, most: 60_000 };
const MOVE_ERRORS_PERIOD_MS = 10_000;
const WATCHES_PER_RETENTION = 20;
/** A key's name takes the room of several positions in an event. */
const POSITIONS_PER_KEY = 16;

interface Lost {
  readonly pending: readonly QueuePosition[];
  readonly dead?: readonly QueuePosition[];
  readonly ranges?: readonly BlockedRange[];
}

/** What lay between a cursor and a limit, just before all of it went. */
interface Unseen {
  readonly cursor: number;
  readonly limit: number;
  /** How many of the offsets had no message for the group to lose. */
  readonly holes: number;
  /** What the priorities' cursors had taken of them. */
  readonly ahead: PriorityMove[];
  readonly logRange: LogRange | undefined;
}

/** Counts and reports what groups lose to retention, and warns of it beforehand. */
export class GroupExpiry {
  readonly #core: Core;
  readonly #store: MessageStore;
  readonly #countTask: Task;
  readonly #warned = new WeakSet<Group>();
  /** How many of each group's expired messages have been warned of. */
  readonly #reported = new WeakMap<Group, number>();
  /** By queue id. They are not stored, so a crash between hiding and counting makes `expired` too high. */
  readonly #unseen = new WeakMap<Group, Unseen[]>();

  constructor(core: Core, scheduler: Scheduler) {
    this.#core = core;
    this.#store = core.store;
    for (const group of core.state.groups) this.#reported.set(group, group.expired);
    this.#countTask = scheduler.schedule("count-expired", async () => {
      for (const group of [...core.state.groups]) await this.countExpired(group);
    });
    this.#countTask.wake();
    const { least, most } = WATCH_PERIOD_MS;
    const periodMs = Math.min(most, Math.max(least, this.#store.retentionMs / WATCHES_PER_RETENTION));
    scheduler.schedule("watch-lag", () => this.#watch(), { periodMs });
    // For the texts that no settlement has moved: those found at a start, or kept while the format could not rise.
    scheduler.schedule("move-errors", () => moveErrorsToLog(core), {
      delayMs: 0,
      periodMs: MOVE_ERRORS_PERIOD_MS,
    });
  }

  /** As the task `watch-lag` last found. A fresh answer would need a read of the log. */
  isAtRisk(group: Group): boolean {
    return this.#warned.has(group);
  }

  /** After the log's start has moved. */
  async countAllExpired(): Promise<void> {
    await this.#countTask.run().catch((error: unknown) => {
      // The cleaner is waiting for this, and its deletion is what makes room. So go on, and count later.
      if (!hasCode(error, "store_full")) throw error;
      this.#countTask.wakeIn(WATCH_PERIOD_MS.least);
    });
  }

  /** Before the offsets below the limits go: afterwards, nothing tells which of them had a message. */
  async noteUnseen(group: Group, limits: ReadonlyMap<ConsumeQueue, number>): Promise<void> {
    const store = this.#store;
    const unseen: Unseen[] = [];
    for (const [queue, limit] of limits) {
      const cursor = group.cursors[queue.queueId] ?? 0;
      const from = Math.max(cursor, queue.minOffset);
      if (from >= limit) continue;
      const isWhole = from >= queue.logMinOffset && queue.visibility.skipped.isEmpty;
      const visible = visibleOffsets(queue, limit).within(from, limit);
      let holes = isWhole ? 0 : limit - from - (await store.sizes.within(queue, visible)).count;
      const ahead: PriorityMove[] = [];
      for (const each of group.ahead.saved.filter(([, position]) => queueIdOf(position) === queue.queueId)) {
        const taken = await countTaken(store, group, each, limit);
        ahead.push([each[0], each[1], -taken]);
        holes += taken;
      }
      unseen[queue.queueId] = {
        cursor,
        limit,
        holes,
        ahead,
        logRange: group.cursors.length === 1 ? await logRangeOf(store, queue, from, limit) : undefined,
      };
    }
    this.#unseen.set(group, unseen);
  }

  /** Counts as expired whatever the group still expects and retention has taken. */
  async countExpired(group: Group, lost?: Lost): Promise<void> {
    const { state, journal } = this.#core;
    const store = this.#store;
    const isExpired = (position: QueuePosition): boolean =>
      offsetOf(position) < queueOf(store, group, position).minOffset;
    const gone = (messages: ReadonlyMap<QueuePosition, TrackedMessage>): QueuePosition[] =>
      [...messages.values()].filter((message) => isGone(store, message)).map((message) => message.position);
    const pending = [...new Set([...gone(group.pending), ...(lost?.pending ?? [])])];
    const dead = [...new Set([...gone(group.dead), ...(lost?.dead ?? [])])];
    const emptied = [...group.keys.blocked].filter((range) => isExpired(range.last));
    const lasts = new Map([...emptied, ...(lost?.ranges ?? [])].map((range) => [range, range.last]));
    const ranges = [...lasts.keys()];
    const behind = (): QueuePosition[] =>
      group.cursors.flatMap((offset, queueId) => {
        const minOffset = store.queues.find(group.id.topic, queueId)?.minOffset ?? 0;
        return offset < minOffset ? [positionOf(queueId, minOffset)] : [];
      });
    const room = Math.ceil(journal.positionsPerEvent / 2);
    while (pending.length + dead.length + ranges.length + behind().length > 0) {
      const part = { pending: pending.splice(0, room), dead: dead.splice(0, room) };
      const someRanges = ranges.splice(0, Math.ceil(room / POSITIONS_PER_KEY));
      const recorded = await journal.write(() => {
        if (state.groups.find(group.id) !== group) return false;
        // If more messages have been blocked behind a key since it was looked at, it is no longer empty.
        const still = someRanges.filter(
          (range) => group.keys.blocked.has(range) && range.last === lasts.get(range),
        );
        const cursors = behind().slice(0, Math.ceil(room / POSITIONS_PER_KEY));
        const unseen = cursors.map((position) => this.#unseenBelow(group, position));
        const holes = unseen.reduce((sum, each) => sum + (each?.holes ?? 0), 0);
        const logRange = unseen[0]?.logRange;
        const ahead = unseen.flatMap((each) => each?.ahead ?? []);
        journal.record({
          type: "expire",
          ...group.id,
          ...part,
          chains: still.map(({ keyName, priority }) => (priority > 0 ? [keyName, priority] : keyName)),
          cursors,
          ...(holes > 0 && { holes }),
          ...(ahead.length > 0 && { ahead }),
          ...(logRange && { logRange }),
          ...(still.length > 0 && journal.rulesOf(group.id.topic).compacts && { compacts: true }),
        });
        return true;
      });
      if (!recorded) return;
    }
    this.#reportExpired(group);
  }

  #unseenBelow(group: Group, position: QueuePosition): Unseen | undefined {
    const queueId = queueIdOf(position);
    const unseen = this.#unseen.get(group)?.[queueId];
    return unseen?.cursor === group.cursors[queueId] && (unseen as Unseen).limit <= offsetOf(position)
      ? unseen
      : undefined;
  }

  /** What this forgets can never be asked for again, so it needs no record. */
  #forgetGone(group: Group): void {
    const { store, state } = this.#core;
    const minOffsetOf = (queueId: number): number =>
      store.queues.find(group.id.topic, queueId)?.minOffset ?? 0;
    group.unworked.forgetGone(minOffsetOf);
    group.removals.forgetPositions((position) => offsetOf(position) < minOffsetOf(queueIdOf(position)));
    // A removed job that is no longer delayed, and has been given no position, was cancelled or erased.
    const hasTimers = state.timers.countOf(group.id.topic) > 0;
    group.removals.forgetDelayedBefore(hasTimers ? state.timers.next.term : Number.POSITIVE_INFINITY);
    // One that the cursor has passed, and has not blocked, was filtered out.
    if (group.keys.blocked.size === 0)
      group.removals.forgetPositions((position) => !group.isUnseen(position, 0));
  }

  #reportExpired(group: Group): void {
    const before = this.#reported.get(group) ?? 0;
    if (group.expired === before) return;
    this.#reported.set(group, group.expired);
    const count = group.expired - before;
    log.warn(
      `{count} ${count === 1 ? "message" : "messages"} of {topic} expired before the group {group} had settled ${count === 1 ? "it" : "them"}`,
      {
        count,
        ...group.id,
      },
    );
    this.#core.polls.wake(group.id.topic);
  }

  async #watch(): Promise<void> {
    for (const group of [...this.#core.state.groups]) {
      // Some expire with no trim: those behind an order key, and dead letters past their limit.
      this.#reportExpired(group);
      this.#forgetGone(group);
      const rules = this.#core.journal.rulesOf(group.id.topic);
      const { atRisk = false, lag = 0 } = rules.keepsUnconsumed
        ? {}
        : await infoOf(this.#store, group, rules);
      if (atRisk && !this.#warned.has(group)) {
        const remedy = "add workers, lengthen the retention, or set keepUnconsumed";
        log.warn(
          "The group {group} of {topic} is {lag} behind, and its oldest message has used half its retention; {remedy}",
          { ...group.id, lag, remedy },
        );
      }
      if (atRisk) this.#warned.add(group);
      else this.#warned.delete(group);
    }
  }
}

/** Damage costs only the knowledge of where they lay. */
async function logRangeOf(
  { reader }: MessageStore,
  queue: ConsumeQueue,
  from: number,
  limit: number,
): Promise<LogRange | undefined> {
  const afterLast = queue.lastLogOffset + 1;
  try {
    const [first, next] = [await reader.firstStored(queue, from), await reader.firstStored(queue, limit)];
    return [first?.logOffset ?? afterLast, next?.logOffset ?? afterLast];
  } catch (error) {
    if (!hasCode(error, "store_damaged", "offset_expired")) throw error;
    return undefined;
  }
}
