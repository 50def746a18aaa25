import { PROPERTY } from "../../api/record/properties.ts";
import { hasCode } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { MessageStore } from "../../store/message-store.ts";
import { copyOf, PARKING_BYTES, parkedFor, weightOf } from "../deferred/parked.ts";
import type { DeferredQuota } from "../deferred/quota.ts";
import type { Core } from "../journal.ts";
import { errorBytesOf } from "./error-tally.ts";
import { copyErrorsForward, moveErrorsToLog } from "./error-texts.ts";
import { offsetOf, positionOf, type QueuePosition, queueIdOf } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { keptPosition } from "./messages.ts";
import { firstNeededPositions, infoOf, outlivesRetention } from "./progress.ts";
import { isGone, queueOf, recordOf } from "./sources.ts";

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

/**
 * Applies retention to groups: holds segments back for them, copies their retries forward, and counts their losses.
 */
export class GroupExpiry {
  readonly #core: Core;
  readonly #store: MessageStore;
  readonly #quota: DeferredQuota;
  readonly #keepUnconsumed: boolean;
  readonly #countTask: Task;
  readonly #warned = new WeakSet<Group>();
  /** How many of each group's expired messages have been warned of. */
  readonly #reported = new WeakMap<Group, number>();

  constructor(core: Core, quota: DeferredQuota, scheduler: Scheduler, keepUnconsumed: boolean) {
    this.#core = core;
    this.#store = core.store;
    this.#quota = quota;
    this.#keepUnconsumed = keepUnconsumed;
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

  /** Whether `keepUnconsumed` holds back the log below an offset. */
  async holdsBack(start: number): Promise<boolean> {
    for (const group of this.#keepUnconsumed ? [...this.#core.state.groups] : []) {
      for (const position of firstNeededPositions(group)) {
        const queue = queueOf(this.#store, group, position);
        if (Math.max(offsetOf(position), queue.minOffset) < (await queue.firstFrom(start))) return true;
      }
    }
    return false;
  }

  /** Copies the retries and dead letters below a log offset. False if some did not fit and must not expire. */
  async copyForward(start: number): Promise<boolean> {
    let allKept = true;
    for (const group of [...this.#core.state.groups]) {
      const messages = [...[...group.pending.values()].filter(outlivesRetention), ...group.dead.values()];
      const firstKept = new Map<number, number>();
      for (const { position } of messages) {
        if (!firstKept.has(queueIdOf(position)))
          firstKept.set(queueIdOf(position), await queueOf(this.#store, group, position).firstFrom(start));
      }
      const isBelow = ({ copy, position }: TrackedMessage): boolean =>
        copy ? copy[0] < start : offsetOf(position) < (firstKept.get(queueIdOf(position)) ?? 0);
      const due = messages.filter((message) => isBelow(message) && !isGone(this.#store, message));
      await this.#core.journal.writeEach(due, (message) => this.#copier(message));
      await copyErrorsForward(this.#core, messages, start);
      allKept &&= !due.some((message) => isBelow(message) && group.pending.get(message.position) === message);
    }
    return allKept || !this.#keepUnconsumed;
  }

  /** After the log's start has moved. */
  async countAllExpired(): Promise<void> {
    await this.#countTask.run().catch((error: unknown) => {
      // The cleaner is waiting for this, and its deletion is what makes room. So go on, and count later.
      if (!hasCode(error, "store_full")) throw error;
      this.#countTask.wakeIn(WATCH_PERIOD_MS.least);
    });
  }

  /** Counts as expired whatever the group still expects and the log no longer has. */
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
        journal.record({
          type: "expire",
          ...group.id,
          ...part,
          chains: still,
          cursors: behind().slice(0, room),
        });
        return true;
      });
      if (!recorded) return;
    }
    this.#reportExpired(group);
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

  async #copier(message: TrackedMessage): Promise<() => void> {
    const { group, position } = message;
    const record = await recordOf(this.#store, message);
    if (!record || record.size + (message.copy ? 0 : PARKING_BYTES) > this.#store.log.largestAppendBytes)
      return () => {};
    const storedAt = record.topic === CONTROL_TOPIC.kept ? keptPosition(record).storedAt : record.storedAt;
    const draft = copyOf(record, {
      ...parkedFor({ topic: group.id.topic, queueId: queueIdOf(position) }),
      [PROPERTY.keptFor]: group.id.group,
      [PROPERTY.place]: `${offsetOf(position)} ${storedAt}`,
    });
    return () => {
      const added = message.copy ? 0 : weightOf(draft.bodyBytes, record.properties) + errorBytesOf(message);
      const wanted = group.pending.get(position) === message || group.dead.get(position) === message;
      if (!wanted || (added > 0 && this.#quota.usedBytes + added > this.#quota.limitBytes)) return;
      this.#core.journal.append([{ queue: this.#store.queues.of(CONTROL_TOPIC.kept, 0), draft }]);
    };
  }

  async #watch(): Promise<void> {
    for (const group of [...this.#core.state.groups]) {
      // Some expire with no trim: those behind an order key, and dead letters past their limit.
      this.#reportExpired(group);
      if (this.#keepUnconsumed) continue;
      const { atRisk, lag } = await infoOf(this.#store, group, false);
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
