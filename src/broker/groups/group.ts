import { LIMITS } from "../../api/limits.ts";
import type { DelayQueue } from "../../runtime/delay-queue.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { BlockedRange } from "./blocked-range.ts";
import { storedBytesOf } from "./error-tally.ts";
import {
  type ErrorsEvent,
  type ExpireEvent,
  type ForgetEvent,
  type GroupName,
  type LeaseEvent,
  offsetOf,
  positionOf,
  type QueuePosition,
  queueIdOf,
  type RemoveEvent,
  type SettleEvent,
} from "./events.ts";
import { LateResults } from "./late-results.ts";
import { isSameFilter, type Settings } from "./options.ts";
import { OrderedKeys } from "./ordered-keys.ts";
import { PriorityCursors } from "./priority-cursors.ts";
import { RateWindow } from "./rate-window.ts";
import { Removals } from "./removals.ts";
import type { SavedGroup } from "./saved-group.ts";
import { restoredState, type SavedMessage } from "./saved-messages.ts";
import { type SharedTracking, type Timed, Tracked } from "./tracked.ts";
import { type LogRange, type Stretch, Unworked } from "./unworked.ts";

export const LEASE_LAPSED = "The lease ran out";

/** A message that a group has delivered, and that has not been acknowledged. */
export interface TrackedMessage extends Timed<TrackedMessage> {
  readonly group: Group;
  /** When this process last leased it, by `Clock.elapsed`. It is for the metrics, and is not stored. */
  leasedAtMs: number | undefined;
  /** Of its record, if this process leased it. */
  storedAt: number | undefined;
  /** When this process first leased it, by the wall clock. */
  firstLeasedAt: number | undefined;
}

/** A retry or a dead letter that comes from RocketMQ. */
export interface Adoption extends Pick<TrackedMessage, "attempt" | "dueAt"> {
  readonly error: string | undefined;
  readonly isDead: boolean;
}

/** What all groups share. */
export interface SharedGroupState extends SharedTracking<TrackedMessage> {
  /** The rates' windows, by when their oldest delivery stops counting. */
  readonly windows: DelayQueue<RateWindow>;
}

/**
 * One group's progress through one topic. Invariant: each message before a cursor is settled, filtered out,
 * in `pending` or `dead`, or blocked behind its order key.
 * Pure: it reads neither the clock nor the disk.
 */
export class Group {
  readonly id: GroupName;
  readonly secret: string;
  paused: boolean;
  /** For each queue, the first offset that has not been looked at, unless a priority's cursor has taken it. */
  cursors: number[];
  readonly ahead: PriorityCursors;
  /** The queues in which RocketMQ's consumers have stored no offset yet, and so choose their own start. */
  unplaced: number[];
  expired: number;
  /** How many messages the cursors have passed because of the tags. */
  filtered: number;
  /** Leases from before this log offset were ended by a seek. */
  soughtAtOffset: number;
  /** For each queue, the offset below which a seek may have brought back a job that was done. */
  replayEnds: number[];
  readonly keys: OrderedKeys<TrackedMessage>;
  readonly tracked: Tracked<TrackedMessage>;
  readonly pending: ReadonlyMap<QueuePosition, TrackedMessage>;
  readonly dead: ReadonlyMap<QueuePosition, TrackedMessage>;
  readonly unworked: Unworked;
  readonly removals: Removals;
  readonly lateResults: LateResults;
  /** One receive at a time plans its lease. */
  readonly mutex = new Mutex();
  /** Rises with each change that makes a `LeasePlan` under way invalid. */
  version = 0;
  /** Whether it has stored a result since this process opened the store. */
  hasResults = false;
  /** The deliveries that count against its `rate`. */
  readonly window: RateWindow;
  #settings: Settings;

  constructor(saved: SavedGroup, shared: SharedGroupState) {
    this.id = { topic: saved.topic, group: saved.group };
    this.secret = saved.secret;
    this.#settings = saved.settings;
    this.paused = saved.paused ?? false;
    this.cursors = [...saved.cursors];
    this.ahead = new PriorityCursors(saved.ahead);
    this.unplaced = saved.unplaced ?? [];
    this.expired = saved.expired ?? 0;
    this.filtered = saved.filtered ?? 0;
    this.soughtAtOffset = saved.soughtAtOffset ?? 0;
    this.replayEnds = saved.replayEnds ?? [];
    this.unworked = new Unworked(saved.unworked);
    this.lateResults = new LateResults(saved.late);
    this.removals = new Removals(saved.removals);
    this.window = new RateWindow(saved.topic, shared.windows);
    this.window.restore(saved.window ?? [], saved.settings.rate?.per ?? 0);
    this.keys = new OrderedKeys(saved.topic, saved.settings, shared.windows);
    this.tracked = new Tracked(shared, this.keys);
    const { keys, tracked } = this;
    ({ pending: this.pending, dead: this.dead } = tracked);
    for (const message of saved.pending ?? []) tracked.enter(this.#restored(message));
    for (const message of saved.dead ?? []) tracked.dead.set(message[0], this.#restored(message));
    for (const [name, first, last, count, lastIsErased = false, priority] of saved.chains ?? [])
      keys.block(name, first, last, count, priority).lastIsErased = lastIsErased;
    for (const [name, window] of saved.keyWindows ?? []) keys.count(name, window);
    for (const [position, lease, attempt = 1] of saved.endings ?? [])
      tracked.endings.set(position, { lease: lease ?? undefined, attempt });
  }

  get settings(): Settings {
    return this.#settings;
  }

  set settings(settings: Settings) {
    if (!isSameFilter(this.#settings.tags, settings.tags))
      this.unworked.endFilter(this.#settings.tags, this.cursors);
    this.#settings = settings;
    this.window.resize(settings.rate?.per);
    this.keys.configure(settings);
  }

  get leasedCount(): number {
    return this.tracked.leasedCount;
  }

  /** How many more deliveries its own limits allow now. */
  get room(): number {
    const { maxLeased = Number.POSITIVE_INFINITY, rate } = this.#settings;
    const room = maxLeased - this.tracked.leasedCount;
    return rate ? Math.min(room, rate.max - this.window.count) : room;
  }

  /** A group with too much unsettled takes on nothing new, which bounds its memory. */
  get isFull(): boolean {
    return this.pending.size >= LIMITS.unsettled || this.keys.size >= LIMITS.unsettled;
  }

  /** Whether it is pending, and waits for neither a lease nor a retry. */
  isDue(message: TrackedMessage): boolean {
    return !message.timer && this.pending.get(message.position) === message;
  }

  /** For a message whose lease has run out: whether that must be recorded as a failure before it is delivered again. */
  hasFailed(message: TrackedMessage): boolean {
    return (
      message.lease !== undefined && (message.attempt >= this.#settings.maxAttempts || timesOut(message))
    );
  }

  isUnseen(position: QueuePosition, priority: number): boolean {
    const isPastCursor = offsetOf(position) >= (this.cursors[queueIdOf(position)] ?? 0);
    return isPastCursor && !this.ahead.hasTaken(position, priority);
  }

  isBlocked(position: QueuePosition, priority: number, keyName: string | undefined): boolean {
    return this.keys.find(keyName)?.rangeAt(priority)?.covers(position) ?? false;
  }

  takesTag(tag: string | undefined): boolean {
    const { tags } = this.#settings;
    return tags.length === 0 || tags.includes(tag ?? "");
  }

  pullInWindows(nowMs: number): void {
    this.window.pullIn(nowMs);
    this.keys.pullInWindows(nowMs);
  }

  applyLease(event: LeaseEvent): void {
    const { lease, until, worker, timesOutAt, at, cursors, fresh, compacts } = event;
    const { unblocked = [], again = [], blocked = [], ahead = [] } = event;
    const { tracked, keys } = this;
    const dropped = event.dropped && new Set(event.dropped);
    let deliveries = 0;
    const start = (message: TrackedMessage): TrackedMessage => {
      message.worker = worker;
      message.timesOutAt = timesOutAt;
      deliveries++;
      if (at !== undefined && message.keyName !== undefined) keys.count(message.keyName, [at, 1]);
      return message;
    };
    const deliver = (position: QueuePosition, keyName?: string | null, priority = 0): void => {
      if (dropped?.has(position)) this.#dropRemoved(position);
      else tracked.enter(start(this.#newMessage(position, keyName ?? undefined, priority, 1, until, lease)));
    };
    for (const each of fresh) typeof each === "number" ? deliver(each) : deliver(...each);
    for (const [position, name, priority = 0] of unblocked) {
      deliver(position, name, priority);
      const range = keys.find(name)?.rangeAt(priority);
      if (range?.advance(position)) this.#loseBlocked(range, compacts);
      else if (range) keys.sendToBack(range);
    }
    this.#forPending(again, (message) => {
      if (message.lease !== undefined) tracked.amend(message, { error: LEASE_LAPSED });
      message.attempt++;
      message.redelivered = true;
      tracked.schedule(start(message), until, lease);
    });
    for (const each of blocked) keys.block(...each);
    const { tags, rate } = this.#settings;
    if (rate && at !== undefined && deliveries > 0) this.window.add(at, deliveries, rate.per);
    if (tags.length > 0) {
      const passed = cursors.reduce((sum, to) => sum + offsetOf(to) - (this.cursors[queueIdOf(to)] ?? 0), 0);
      const taken = blocked.reduce((sum, [, , , count]) => sum + count, fresh.length);
      this.filtered += Math.max(
        0,
        ahead.reduce((sum, [, , change]) => sum + change, passed - taken),
      );
    }
    for (const cursor of ahead) this.ahead.move(cursor);
    this.applyOffsets(cursors);
  }

  applyOffsets(cursors: readonly QueuePosition[]): void {
    for (const position of cursors) this.cursors[queueIdOf(position)] = offsetOf(position);
    if (!this.ahead.isEmpty) this.ahead.catchUp(this.cursors);
    if (this.unplaced.length > 0)
      this.unplaced = this.unplaced.filter((queueId) => !cursors.some((each) => queueIdOf(each) === queueId));
  }

  applySettle({ ack = [], retry = [], extend = [], dead = [], release = [], late = [] }: SettleEvent): void {
    const { tracked } = this;
    for (const entry of late) this.lateResults.add(entry);
    for (const position of ack) {
      const message = this.pending.get(position);
      if (message) tracked.drop(message, tracked.pending, true);
    }
    this.#forPending(extend, (message, [, until]) => tracked.schedule(message, until, message.lease));
    this.#forPending(retry, (message, [, dueAt, error]) => {
      tracked.amend(message, { error });
      tracked.schedule(message, dueAt, undefined);
    });
    this.#forPending(release, (message, change) => {
      message.attempt--;
      tracked.schedule(message, typeof change === "number" ? 0 : change[1], undefined);
    });
    this.#forPending(dead, (message, [, deadAt, error]) => {
      tracked.leave(message);
      tracked.amend(message, { dueAt: deadAt, error, lease: undefined });
      this.#addDeadLetter(message);
    });
  }

  applyExpire(event: ExpireEvent): void {
    const { cursors, pending, dead, chains, holes = 0, ahead = [], logRange, compacts } = event;
    this.expired -= holes;
    for (const position of cursors) {
      const queueId = queueIdOf(position);
      this.expired += offsetOf(position) - (this.cursors[queueId] ?? 0);
      this.#passUnseen("expired", queueId, offsetOf(position), logRange);
      this.cursors[queueId] = offsetOf(position);
    }
    for (const cursor of ahead) this.ahead.move(cursor);
    this.ahead.catchUp(this.cursors);
    for (const chain of chains) {
      const [name, priority] = typeof chain === "string" ? [chain, 0] : chain;
      const range = this.keys.find(name)?.rangeAt(priority);
      if (!range) continue;
      this.#passBlocked("expired", range);
      this.#loseBlocked(range, compacts);
    }
    this.expired += this.#giveUp("expired", pending, this.tracked.pending);
    this.expired += this.#giveUp("expired", dead, this.tracked.dead);
  }

  applyDeadLetters(positions: readonly QueuePosition[] = [...this.dead.keys()], redrive = false): void {
    const { tracked } = this;
    if (!redrive) return void this.#giveUp("skipped", positions, tracked.dead);
    for (const message of positions.flatMap((position) => this.dead.get(position) ?? [])) {
      // After a seek, the same message may be on its way already.
      if (this.pending.has(message.position)) tracked.drop(message, tracked.dead);
      else {
        tracked.dead.delete(message.position);
        tracked.amend(message, { attempt: 0, dueAt: 0, redelivered: true });
        tracked.enter(message);
      }
    }
  }

  applyRemove({ place, id, dueAt, isUnreached }: RemoveEvent): void {
    this.removals.hasBeenUsed = true;
    if (place === undefined) return void this.removals.delayed.set(id as string, dueAt as number);
    for (const from of [this.tracked.pending, this.tracked.dead]) this.#giveUp("removed", [place], from);
    if (isUnreached) this.removals.positions.add(place);
  }

  applySeek(cursors: readonly number[], logOffset: number): void {
    for (const range of this.keys.blocked) {
      this.#passBlocked("skipped", range);
      this.keys.unblock(range);
    }
    this.#giveUp("skipped", [...this.pending.keys()], this.tracked.pending);
    for (const [queueId, offset] of cursors.entries()) this.#passUnseen("skipped", queueId, offset);
    this.unworked.forgetFrom(cursors);
    this.replayEnds = cursors.map((offset, queueId) => {
      const reached = Math.max(this.cursors[queueId] ?? 0, this.ahead.furthestIn(queueId));
      return Math.max(this.replayEnds[queueId] ?? 0, offset < reached ? reached : 0);
    });
    this.removals.forgetPositions((position) => offsetOf(position) < (cursors[queueIdOf(position)] ?? 0));
    this.tracked.endings.clear();
    this.ahead.clear();
    this.cursors = [...cursors];
    this.unplaced = [];
    this.soughtAtOffset = logOffset;
  }

  /** For a purge or a deletion: it forgets every message. */
  empty(cursors: readonly number[], logOffset: number): void {
    this.applySeek(cursors, logOffset);
    this.applyDeadLetters();
    this.unworked.clear();
    this.removals.delayed.clear();
  }

  applyAdoption(
    position: QueuePosition,
    keyName: string | undefined,
    { isDead, attempt, dueAt, error }: Adoption,
    priority = 0,
  ): void {
    const message = this.#newMessage(position, keyName, priority, attempt, dueAt, undefined);
    this.tracked.count(Object.assign(message, { error }));
    if (isDead) this.#addDeadLetter(message);
    else {
      const earlier = this.pending.get(position);
      if (earlier) this.tracked.drop(earlier, this.tracked.pending);
      this.tracked.enter(message);
    }
  }

  applyCopy(position: QueuePosition, logOffset: number, weight: number): void {
    for (const message of [this.pending.get(position), this.dead.get(position)]) {
      if (message) this.tracked.amend(message, { copy: [logOffset, weight] });
    }
  }

  /** The message has been erased. It counts neither as waiting nor as expired. */
  forget([position, keyName, tag, priority = 0]: ForgetEvent["messages"][number]): void {
    const range = this.keys.find(keyName ?? undefined)?.rangeAt(priority);
    if (this.takesTag(tag ?? undefined)) {
      if (this.isUnseen(position, 0) && !this.isUnseen(position, priority))
        this.ahead.move([priority, position, -1]);
      if (range?.covers(position) && !this.pending.has(position)) range.forget(position);
      if (range?.count === 0) this.keys.unblock(range);
    }
    this.removals.positions.delete(position);
    for (const from of [this.tracked.pending, this.tracked.dead]) {
      const message = from.get(position);
      if (message) this.tracked.drop(message, from);
    }
  }

  applyErrors({ pending = [], dead = [] }: ErrorsEvent, logOffset: number): void {
    const locate = (message: TrackedMessage | undefined, text: string): void =>
      message && this.tracked.amend(message, { error: [logOffset, storedBytesOf(text)] });
    for (const [position, text] of pending) locate(this.pending.get(position), text);
    for (const [position, text] of dead) locate(this.dead.get(position), text);
  }

  /** One that makes way for it counts as expired. */
  #addDeadLetter(message: TrackedMessage): void {
    const position = this.tracked.bury(message)?.position;
    if (position === undefined) return;
    this.unworked.add({ how: "expired", first: position, last: position });
    this.expired++;
  }

  #dropRemoved(position: QueuePosition): void {
    this.removals.positions.delete(position);
    this.unworked.add({ how: "removed", first: position, last: position });
  }

  /** Gives how many of them were there. */
  #giveUp(
    how: Stretch["how"],
    positions: readonly QueuePosition[],
    from: Map<QueuePosition, TrackedMessage>,
  ): number {
    const before = from.size;
    for (const position of positions) {
      const message = from.get(position);
      if (!message) continue;
      this.tracked.drop(message, from);
      // After a seek, a dead letter can be on its way again, and may yet be done.
      const mayRun = this.pending.has(position) || this.isUnseen(position, message.priority);
      if (!mayRun) this.unworked.add({ how, first: position, last: position });
    }
    return before - from.size;
  }

  /** Notes that a cursor is about to move to an offset, past messages that were never delivered. */
  #passUnseen(how: Stretch["how"], queueId: number, to: number, logRange?: LogRange): void {
    const cursor = this.cursors[queueId] ?? to;
    const last = positionOf(queueId, to - 1);
    if (this.ahead.isEmpty) this.unworked.add({ how, first: positionOf(queueId, cursor), last, logRange });
    else {
      for (let priority = 0; priority <= LIMITS.priority; priority++) {
        const first = positionOf(queueId, Math.max(cursor, this.ahead.offsetIn(queueId, priority)));
        this.unworked.add({ how, first, last, priority });
      }
    }
  }

  #passBlocked(how: Stretch["how"], { first, last, priority, keyName }: BlockedRange): void {
    this.unworked.add({ how, first, last, priority, keyName });
  }

  /** For a range with no message left. Any that it still counts have expired, or been superseded. */
  #loseBlocked(range: BlockedRange, compacts = false): void {
    if (!compacts) this.expired += range.count;
    this.keys.unblock(range);
  }

  #newMessage(
    position: QueuePosition,
    keyName: string | undefined,
    priority: number,
    attempt: number,
    dueAt: number,
    lease: string | undefined,
  ): TrackedMessage {
    return {
      group: this,
      position,
      keyName,
      priority,
      attempt,
      dueAt,
      lease,
      leased: false,
      redelivered: attempt > 1,
      worker: undefined,
      timesOutAt: undefined,
      error: undefined,
      copy: undefined,
      timer: undefined,
      leasedAtMs: undefined,
      storedAt: undefined,
      firstLeasedAt: undefined,
    };
  }

  #restored(saved: SavedMessage): TrackedMessage {
    const blank = this.#newMessage(saved[0], undefined, 0, 0, 0, undefined);
    return this.tracked.count(Object.assign(blank, restoredState(saved)));
  }

  /** A record that a repair removed can leave a later one naming a message that is not there. */
  #forPending<Change extends QueuePosition | readonly [QueuePosition, ...unknown[]]>(
    list: readonly Change[],
    apply: (message: TrackedMessage, change: Change) => void,
  ): void {
    for (const change of list) {
      const message = this.pending.get(typeof change === "number" ? change : change[0]);
      if (!message) continue;
      this.tracked.preserve(message);
      apply(message, change);
    }
  }
}

/** Whether its lease ends because its attempt has had all the time that it may take. */
export function timesOut({ dueAt, timesOutAt = Number.POSITIVE_INFINITY }: TrackedMessage): boolean {
  return dueAt >= timesOutAt;
}
