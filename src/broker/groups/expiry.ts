import { hasCode } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { PROPERTY } from "../../store/format/properties.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { MessageStore } from "../../store/message-store.ts";
import { copyOf, PARKING_BYTES, parkedFor, weightOf } from "../deferred/parked.ts";
import type { DeferredQuota } from "../deferred/quota.ts";
import type { Journal } from "../journal.ts";
import { errorBytesOf } from "./error-ledger.ts";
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
/** A chain's name takes the room of several places in an event. */
const PLACES_PER_CHAIN = 16;

interface Lost {
  readonly pending: readonly QueuePosition[];
  readonly dead?: readonly QueuePosition[];
  readonly chains: readonly string[];
}

/** What retention means for groups: what it must wait for, what it must copy, and what it costs them. */
export class GroupExpiry {
  readonly #journal: Journal;
  readonly #store: MessageStore;
  readonly #quota: DeferredQuota;
  readonly #keepUnconsumed: boolean;
  readonly #follow: Task;
  readonly #warned = new WeakSet<Group>();
  /** How many of each group's expired messages have been warned of. */
  readonly #reported = new WeakMap<Group, number>();

  constructor(journal: Journal, quota: DeferredQuota, scheduler: Scheduler, keepUnconsumed: boolean) {
    this.#journal = journal;
    this.#store = journal.store;
    this.#quota = quota;
    this.#keepUnconsumed = keepUnconsumed;
    for (const group of journal.state.groups) this.#reported.set(group, group.expired);
    this.#follow = scheduler.schedule("count-expired", async () => {
      for (const group of [...journal.state.groups]) await this.follow(group);
    });
    this.#follow.wake();
    const { least, most } = WATCH_PERIOD_MS;
    const periodMs = Math.min(most, Math.max(least, this.#store.retentionMs / WATCHES_PER_RETENTION));
    scheduler.schedule("watch-lag", () => this.#watch(), { periodMs });
    // For the texts that no settlement has moved: those found at a start, or kept while the format could not rise.
    scheduler.schedule("move-errors", () => moveErrorsToLog(journal), {
      delayMs: 0,
      periodMs: MOVE_ERRORS_PERIOD_MS,
    });
  }

  /** As of the last watch. Finding out anew takes a read of the log. */
  isAtRisk(group: Group): boolean {
    return this.#warned.has(group);
  }

  /** Whether `keepUnconsumed` holds back the log below an offset. */
  async holdsBack(start: number): Promise<boolean> {
    for (const group of this.#keepUnconsumed ? [...this.#journal.state.groups] : []) {
      for (const place of firstNeededPositions(group)) {
        const queue = queueOf(this.#store, group, place);
        if (Math.max(offsetOf(place), queue.minOffset) < (await queue.firstFrom(start))) return true;
      }
    }
    return false;
  }

  /** Copies the retries and dead letters below a log offset. False if some did not fit and must not expire. */
  async copyForward(start: number): Promise<boolean> {
    let allKept = true;
    for (const group of [...this.#journal.state.groups]) {
      const items = [...[...group.pending.values()].filter(outlivesRetention), ...group.dead.values()];
      const firstKept = new Map<number, number>();
      for (const { place } of items) {
        if (!firstKept.has(queueIdOf(place)))
          firstKept.set(queueIdOf(place), await queueOf(this.#store, group, place).firstFrom(start));
      }
      const isBelow = ({ copy, place }: TrackedMessage): boolean =>
        copy ? copy[0] < start : offsetOf(place) < (firstKept.get(queueIdOf(place)) ?? 0);
      const due = items.filter((item) => isBelow(item) && !isGone(this.#store, item));
      await this.#journal.writeEach(due, (item) => this.#copier(item));
      await copyErrorsForward(this.#journal, items, start);
      allKept &&= !due.some((item) => isBelow(item) && group.pending.get(item.place) === item);
    }
    return allKept || !this.#keepUnconsumed;
  }

  /** After the log's start has moved. */
  async followAll(): Promise<void> {
    await this.#follow.run().catch((error: unknown) => {
      // The deletion that waits for this is what makes room.
      if (!hasCode(error, "store_full")) throw error;
      this.#follow.wakeIn(WATCH_PERIOD_MS.least);
    });
  }

  /** Counts as expired whatever the group still expects and the log no longer has. */
  async follow(group: Group, lost?: Lost): Promise<void> {
    const store = this.#store;
    const isExpired = (place: QueuePosition): boolean =>
      offsetOf(place) < queueOf(store, group, place).minOffset;
    const gone = (items: Map<QueuePosition, TrackedMessage>): QueuePosition[] =>
      [...items.values()].filter((item) => isGone(store, item)).map((item) => item.place);
    const pending = [...new Set([...gone(group.pending), ...(lost?.pending ?? [])])];
    const dead = [...new Set([...gone(group.dead), ...(lost?.dead ?? [])])];
    const emptied = [...group.chains.values()].filter((chain) => chain.blocked > 0 && isExpired(chain.last));
    const chains = [...emptied.map((chain) => chain.name), ...(lost?.chains ?? [])];
    const lasts = new Map(chains.map((name) => [name, group.chains.get(name)?.last]));
    const behind = (): QueuePosition[] =>
      group.cursors.flatMap((offset, queueId) => {
        const minOffset = store.queues.find(group.id.topic, queueId)?.minOffset ?? 0;
        return offset < minOffset ? [positionOf(queueId, minOffset)] : [];
      });
    const room = Math.ceil(this.#journal.positionsPerEvent / 2);
    while (pending.length + dead.length + chains.length + behind().length > 0) {
      const part = { pending: pending.splice(0, room), dead: dead.splice(0, room) };
      const names = chains.splice(0, Math.ceil(room / PLACES_PER_CHAIN));
      const recorded = await this.#journal.write(() => {
        if (this.#journal.state.groups.find(group.id) !== group) return false;
        // A chain that has blocked more since it was looked at is not empty.
        const still = names.filter((name) => group.chains.get(name)?.last === lasts.get(name));
        this.#journal.record({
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
    this.#journal.polls.wake(group.id.topic);
  }

  async #copier(item: TrackedMessage): Promise<() => void> {
    const { group, place } = item;
    const record = await recordOf(this.#store, item);
    if (!record || record.size + (item.copy ? 0 : PARKING_BYTES) > this.#store.log.largestAppendBytes)
      return () => {};
    const storedAt = record.topic === CONTROL_TOPIC.kept ? keptPosition(record).storedAt : record.storedAt;
    const draft = copyOf(record, {
      ...parkedFor({ topic: group.id.topic, queueId: queueIdOf(place) }),
      [PROPERTY.keptFor]: group.id.group,
      [PROPERTY.place]: `${offsetOf(place)} ${storedAt}`,
    });
    return () => {
      const added = item.copy ? 0 : weightOf(draft.bodyBytes, record.properties) + errorBytesOf(item);
      const wanted = group.pending.get(place) === item || group.dead.get(place) === item;
      if (!wanted || (added > 0 && this.#quota.usedBytes + added > this.#quota.limitBytes)) return;
      this.#journal.append([{ queue: this.#store.queues.of(CONTROL_TOPIC.kept, 0), draft }]);
    };
  }

  async #watch(): Promise<void> {
    for (const group of [...this.#journal.state.groups]) {
      // Some are counted between trims: those behind an order key, and dead letters past their limit.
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
