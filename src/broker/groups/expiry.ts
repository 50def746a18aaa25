import { hasCode } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { visibleOffsets } from "../../store/reading/sizes.ts";
import type { Core } from "../journal.ts";
import { moveErrorsToLog } from "./error-texts.ts";
import { offsetOf, positionOf, type QueuePosition, queueIdOf } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { infoOf } from "./progress.ts";
import { isGone, queueOf } from "./sources.ts";

const log = logger("broker", "groups");

const WATCH_PERIOD_MS = { least: 1000, most: 60_000 };
const MOVE_ERRORS_PERIOD_MS = 10_000;
const WATCHES_PER_RETENTION = 20;
/** A key's name takes the room of several positions in an event. */
const POSITIONS_PER_KEY = 16;

interface Lost {
  readonly pending: readonly QueuePosition[];
  readonly dead?: readonly QueuePosition[];
  readonly keyNames: readonly string[];
}

/** How many offsets from a cursor up to a limit had no visible message, just before all of them were hidden. */
interface Holes {
  readonly cursor: number;
  readonly limit: number;
  readonly count: number;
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
  readonly #holes = new WeakMap<Group, Holes[]>();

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

  /** Before the offsets below the limits are hidden: afterwards, nothing tells which of them had a message. */
  async noteHoles(group: Group, limits: ReadonlyMap<ConsumeQueue, number>): Promise<void> {
    const holes: Holes[] = [];
    for (const [queue, limit] of limits) {
      const cursor = group.cursors[queue.queueId] ?? 0;
      const from = Math.max(cursor, queue.minOffset);
      if (from >= limit || (from >= queue.logMinOffset && queue.visibility.skipped.isEmpty)) continue;
      const { count } = await this.#store.sizes.within(
        queue,
        visibleOffsets(queue, limit).within(from, limit),
      );
      holes[queue.queueId] = { cursor, limit, count: limit - from - count };
    }
    this.#holes.set(group, holes);
  }

  /** Counts as expired whatever the group still expects and retention has taken. */
  async countExpired(group: Group, lost?: Lost): Promise<void> {
    const { state, journal } = this.#core;
    const store = this.#store;
    const isExpired = (position: QueuePosition): boolean =>
      offsetOf(position) < queueOf(store, group, position).minOffset;
    const gone = (messages: Map<QueuePosition, TrackedMessage>): QueuePosition[] =>
      [...messages.values()].filter((message) => isGone(store, message)).map((message) => message.position);
    const pending = [...new Set([...gone(group.pending), ...(lost?.pending ?? [])])];
    const dead = [...new Set([...gone(group.dead), ...(lost?.dead ?? [])])];
    const emptied = [...group.orderedKeys.values()].filter((key) => key.blocked > 0 && isExpired(key.last));
    const keyNames = [...emptied.map((key) => key.name), ...(lost?.keyNames ?? [])];
    const lasts = new Map(keyNames.map((name) => [name, group.orderedKeys.get(name)?.last]));
    const behind = (): QueuePosition[] =>
      group.cursors.flatMap((offset, queueId) => {
        const minOffset = store.queues.find(group.id.topic, queueId)?.minOffset ?? 0;
        return offset < minOffset ? [positionOf(queueId, minOffset)] : [];
      });
    const room = Math.ceil(journal.positionsPerEvent / 2);
    while (pending.length + dead.length + keyNames.length + behind().length > 0) {
      const part = { pending: pending.splice(0, room), dead: dead.splice(0, room) };
      const names = keyNames.splice(0, Math.ceil(room / POSITIONS_PER_KEY));
      const recorded = await journal.write(() => {
        if (state.groups.find(group.id) !== group) return false;
        // If more messages have been blocked behind a key since it was looked at, it is no longer empty.
        const still = names.filter((name) => group.orderedKeys.get(name)?.last === lasts.get(name));
        const cursors = behind().slice(0, room);
        const holes = cursors.reduce((sum, position) => sum + this.#holesBelow(group, position), 0);
        journal.record({
          type: "expire",
          ...group.id,
          ...part,
          chains: still,
          cursors,
          ...(holes > 0 && { holes }),
          ...(still.length > 0 && journal.rulesOf(group.id.topic).compacts && { compacts: true }),
        });
        return true;
      });
      if (!recorded) return;
    }
    this.#reportExpired(group);
  }

  #holesBelow(group: Group, position: QueuePosition): number {
    const queueId = queueIdOf(position);
    const holes = this.#holes.get(group)?.[queueId];
    return holes && holes.cursor === group.cursors[queueId] && holes.limit <= offsetOf(position)
      ? holes.count
      : 0;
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
