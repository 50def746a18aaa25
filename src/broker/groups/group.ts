import { LIMITS } from "../../api/limits.ts";
import type { GroupSettings } from "../../api/types.ts";
import type { Delayed, DelayQueue } from "../../runtime/delay-queue.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { type ErrorTally, errorBytesOf, storedBytesOf } from "./error-tally.ts";
import {
  type ErrorsEvent,
  type ExpireEvent,
  type GroupName,
  type LeaseEvent,
  offsetOf,
  POSITION_STEP,
  type QueuePosition,
  queueIdOf,
  type SettleEvent,
} from "./events.ts";
import { OrderedKey, type SavedOrderedKey } from "./ordered-keys.ts";
import { type MessageState, MessagesSnapshot, type SavedMessage } from "./saved-messages.ts";

export const LEASE_LAPSED = "The lease ran out";
const ENDINGS_REMEMBERED = 10_000;

/** A message that a group has delivered, and that has not been acknowledged. */
export interface TrackedMessage extends MessageState {
  readonly group: Group;
  /** Its entry among the deadlines, while it is leased or waits for its retry. */
  timer: Delayed<TrackedMessage> | undefined;
  /** When this process last leased it, by `Clock.elapsed`. It is for the metrics, and is not stored. */
  leasedAtMs: number | undefined;
}

/** A retry or a dead letter that comes from RocketMQ. */
export interface Adoption extends Pick<TrackedMessage, "attempt" | "dueAt"> {
  readonly error: string | undefined;
  readonly isDead: boolean;
}

export interface SavedGroup extends GroupName {
  readonly settings: GroupSettings;
  readonly secret: string;
  readonly cursors: number[];
  readonly unplaced?: number[];
  readonly paused?: boolean;
  readonly expired?: number;
  readonly filtered?: number;
  readonly soughtAtOffset?: number;
  readonly pending?: Iterable<SavedMessage>;
  readonly dead?: Iterable<SavedMessage>;
  readonly chains?: SavedOrderedKey[];
  readonly endings?: [QueuePosition, lease: string | null][];
}

/** What all groups share. */
export interface SharedGroupState {
  /** Leases and retries, by when they fall due. */
  readonly due: DelayQueue<TrackedMessage>;
  readonly errors: ErrorTally<TrackedMessage>;
  /** What the held messages count against the quota. */
  keptBytes: number;
}

/**
 * One group's progress through one topic. Invariant: each message before a cursor is settled, filtered out,
 * in `pending` or `dead`, or blocked behind its order key.
 * Pure: it reads neither the clock nor the disk.
 */
export class Group {
  readonly id: GroupName;
  readonly secret: string;
  settings: GroupSettings;
  paused: boolean;
  /** For each queue, the first offset that has not been looked at. */
  cursors: number[];
  /** The queues in which RocketMQ's consumers have stored no offset yet, and so choose their own start. */
  unplaced: number[];
  expired: number;
  /** How many messages the cursors have passed because of the tags. */
  filtered: number;
  /** Leases from before this log offset were ended by a seek. */
  soughtAtOffset: number;
  leasedCount = 0;
  readonly pending = new Map<QueuePosition, TrackedMessage>();
  /** In the order they died. */
  readonly dead = new Map<QueuePosition, TrackedMessage>();
  readonly orderedKeys = new Map<string, OrderedKey<TrackedMessage>>();
  /** Messages whose lease or wait for a retry has ended, and that can be delivered again. */
  readonly ready = new Set<TrackedMessage>();
  /** The order keys that have blocked messages and none in work, so that their next can be delivered. */
  readonly freed = new Set<OrderedKey>();
  /**
   * How recent messages left the group, unless their first lease acknowledged them: the lease that did, or
   * undefined. It tells a repeated acknowledgement from one whose lease was lost.
   */
  readonly endings = new Map<QueuePosition, string | undefined>();
  /** One receive at a time plans its lease. */
  readonly mutex = new Mutex();
  /** Rises with each change that makes a `LeasePlan` under way invalid. */
  version = 0;
  /** How many lease plans this process has made. */
  planCount = 0;
  readonly #shared: SharedGroupState;
  /** Invariant: `#preserve` comes before any change to what a snapshot holds of a message. */
  readonly #unreadSnapshots = new Set<MessagesSnapshot>();

  constructor(saved: SavedGroup, shared: SharedGroupState) {
    this.#shared = shared;
    this.id = { topic: saved.topic, group: saved.group };
    this.secret = saved.secret;
    this.settings = saved.settings;
    this.paused = saved.paused ?? false;
    this.cursors = [...saved.cursors];
    this.unplaced = saved.unplaced ?? [];
    this.expired = saved.expired ?? 0;
    this.filtered = saved.filtered ?? 0;
    this.soughtAtOffset = saved.soughtAtOffset ?? 0;
    for (const message of saved.pending ?? []) this.#enter(this.#restored(message));
    for (const message of saved.dead ?? []) this.dead.set(message[0], this.#restored(message));
    for (const [name, first, last, blocked, lastIsErased = false] of saved.chains ?? []) {
      this.#block(name, first, last, blocked);
      this.#orderedKey(name).lastIsErased = lastIsErased;
    }
    for (const [position, lease] of saved.endings ?? []) this.endings.set(position, lease ?? undefined);
  }

  get saved(): SavedGroup {
    const { id, secret, settings, paused, expired, soughtAtOffset } = this;
    const blocking = [...this.orderedKeys.values()].filter((key) => key.blocked > 0);
    return {
      ...id,
      secret,
      settings,
      paused,
      expired,
      soughtAtOffset,
      cursors: [...this.cursors],
      ...(this.filtered > 0 && { filtered: this.filtered }),
      ...(this.unplaced.length > 0 && { unplaced: this.unplaced }),
      pending: new MessagesSnapshot(this.pending.values(), this.#unreadSnapshots),
      dead: new MessagesSnapshot(this.dead.values(), this.#unreadSnapshots),
      chains: blocking.map((key) => key.saved),
      endings: Array.from(this.endings, ([position, lease]) => [position, lease ?? null]),
    };
  }

  /** Its lease or its wait is over. This follows from the time, so it needs no record. */
  fallDue(message: TrackedMessage): void {
    this.#unschedule(message);
    this.ready.add(message);
  }

  /** Whether its last lease has run out, so that it is to be dead-lettered and not delivered. */
  isOutOfAttempts(message: TrackedMessage): boolean {
    return message.lease !== undefined && message.attempt >= this.settings.maxAttempts;
  }

  applyLease(event: LeaseEvent): void {
    const { lease, until, cursors, fresh, unblocked = [], again = [], blocked = [], compacts } = event;
    const deliver = (position: QueuePosition, keyName?: string): void =>
      this.#enter(this.#newMessage(position, keyName, 1, until, lease));
    for (const each of fresh) typeof each === "number" ? deliver(each) : deliver(...each);
    for (const [position, name] of unblocked) {
      const key = this.#orderedKey(name);
      const isLast = position >= key.last || (key.lastIsErased && key.blocked === 1);
      key.blocked = isLast ? this.#loseBlocked(key, 1, compacts) : Math.max(1, key.blocked - 1);
      key.first = position + POSITION_STEP;
      while ((key.known.at(-1) ?? key.first) < key.first) key.known.pop();
      deliver(position, name);
    }
    this.#forPending(
      again.map((position): [QueuePosition] => [position]),
      (message) => {
        if (message.lease !== undefined) this.#amend(message, { error: LEASE_LAPSED });
        message.attempt++;
        message.redelivered = true;
        this.#schedule(message, until, lease);
      },
    );
    for (const each of blocked) this.#block(...each);
    if (this.settings.tags.length > 0) {
      const passed = cursors.reduce((sum, to) => sum + offsetOf(to) - (this.cursors[queueIdOf(to)] ?? 0), 0);
      const taken = blocked.reduce((sum, [, , , count]) => sum + count, fresh.length);
      this.filtered += Math.max(0, passed - taken);
    }
    this.applyOffsets(cursors);
  }

  applyOffsets(cursors: readonly QueuePosition[]): void {
    for (const position of cursors) this.cursors[queueIdOf(position)] = offsetOf(position);
    if (this.unplaced.length > 0)
      this.unplaced = this.unplaced.filter((queueId) => !cursors.some((each) => queueIdOf(each) === queueId));
  }

  applySettle({ ack = [], retry = [], extend = [], dead = [], release = [] }: SettleEvent): void {
    for (const position of ack) {
      const message = this.pending.get(position);
      if (message) this.#drop(message, this.pending, true);
    }
    this.#forPending(extend, (message, [, until]) => this.#schedule(message, until, message.lease));
    this.#forPending(retry, (message, [, dueAt, error]) => {
      this.#amend(message, { error });
      this.#schedule(message, dueAt, undefined);
    });
    this.#forPending(
      release.map((position): [QueuePosition] => [position]),
      (message) => {
        message.attempt--;
        this.#schedule(message, 0, undefined);
      },
    );
    this.#forPending(dead, (message, [, deadAt, error]) => {
      this.#leave(message);
      this.#amend(message, { dueAt: deadAt, error, lease: undefined });
      this.#addDeadLetter(message);
    });
  }

  applyExpire({ cursors, pending, dead, chains: keyNames, holes = 0, compacts }: ExpireEvent): void {
    this.expired -= holes;
    for (const position of cursors) {
      this.expired += offsetOf(position) - (this.cursors[queueIdOf(position)] ?? 0);
      this.cursors[queueIdOf(position)] = offsetOf(position);
    }
    for (const name of keyNames) {
      const key = this.#orderedKey(name);
      key.blocked = this.#loseBlocked(key, 0, compacts);
      this.#review(key);
    }
    for (const [positions, from] of [
      [pending, this.pending],
      [dead, this.dead],
    ] as const) {
      for (const message of positions.flatMap((position) => from.get(position) ?? [])) {
        this.#drop(message, from);
        this.expired++;
      }
    }
  }

  applyDeadLetters(positions: readonly QueuePosition[] | undefined, redrive: boolean): void {
    for (const message of (positions ?? [...this.dead.keys()]).flatMap(
      (position) => this.dead.get(position) ?? [],
    )) {
      // After a seek, the same message may be on its way already.
      if (!redrive || this.pending.has(message.position)) this.#drop(message, this.dead);
      else {
        this.dead.delete(message.position);
        this.#amend(message, { attempt: 0, dueAt: 0, redelivered: true });
        this.#enter(message);
      }
    }
  }

  applySeek(cursors: readonly number[], logOffset: number): void {
    this.orderedKeys.clear();
    this.freed.clear();
    for (const message of [...this.pending.values()]) this.#drop(message, this.pending);
    this.endings.clear();
    this.cursors = [...cursors];
    this.unplaced = [];
    this.soughtAtOffset = logOffset;
  }

  applyAdoption(
    position: QueuePosition,
    keyName: string | undefined,
    { isDead, attempt, dueAt, error }: Adoption,
  ): void {
    const message = Object.assign(this.#newMessage(position, keyName, attempt, dueAt, undefined), { error });
    this.#count(message);
    if (isDead) this.#addDeadLetter(message);
    else this.#enter(message);
  }

  applyCopy(position: QueuePosition, logOffset: number, weight: number): void {
    for (const message of [this.pending.get(position), this.dead.get(position)]) {
      if (message) this.#amend(message, { copy: [logOffset, weight] });
    }
  }

  /** The message has been erased. It counts neither as waiting nor as expired. */
  forget(position: QueuePosition, keyName: string | undefined, tag: string): void {
    const { tags } = this.settings;
    const key = keyName === undefined ? undefined : this.orderedKeys.get(keyName);
    if (key && !this.pending.has(position) && (tags.length === 0 || tags.includes(tag))) {
      key.forget(position);
      this.#review(key);
    }
    for (const from of [this.pending, this.dead]) {
      const message = from.get(position);
      if (message) this.#drop(message, from);
    }
  }

  applyErrors({ pending = [], dead = [] }: ErrorsEvent, logOffset: number): void {
    const locate = (message: TrackedMessage | undefined, text: string): void =>
      message && this.#amend(message, { error: [logOffset, storedBytesOf(text)] });
    for (const [position, text] of pending) locate(this.pending.get(position), text);
    for (const [position, text] of dead) locate(this.dead.get(position), text);
  }

  /** Past the limit, the oldest dead letter goes, and counts as expired. */
  #addDeadLetter(message: TrackedMessage): void {
    const earlier = this.dead.get(message.position);
    if (earlier) this.#drop(earlier, this.dead);
    this.dead.set(message.position, message);
    if (this.dead.size <= LIMITS.deadLetters) return;
    this.#drop(this.dead.values().next().value as TrackedMessage, this.dead);
    this.expired++;
  }

  #newMessage(
    position: QueuePosition,
    keyName: string | undefined,
    attempt: number,
    dueAt: number,
    lease: string | undefined,
  ): TrackedMessage {
    const redelivered = attempt > 1;
    return {
      group: this,
      position,
      keyName,
      attempt,
      dueAt,
      lease,
      leased: false,
      redelivered,
      error: undefined,
      copy: undefined,
      timer: undefined,
      leasedAtMs: undefined,
    };
  }

  #restored([
    position,
    attempt,
    dueAt,
    lease,
    keyName,
    error,
    copy,
    redelivered = attempt > 1,
  ]: SavedMessage): TrackedMessage {
    const message = this.#newMessage(position, keyName ?? undefined, attempt, dueAt, lease ?? undefined);
    this.#count(Object.assign(message, { error: error ?? undefined, copy: copy ?? undefined, redelivered }));
    return message;
  }

  #preserve(message: TrackedMessage): void {
    if (this.#unreadSnapshots.size > 0)
      for (const snapshot of this.#unreadSnapshots) snapshot.preserve(message);
  }

  /** The one way to change a message's error or copy, since the totals depend on them. */
  #amend(message: TrackedMessage, changes: Partial<TrackedMessage>): void {
    this.#preserve(message);
    this.#uncount(message);
    this.#count(Object.assign(message, changes));
  }

  #count(message: TrackedMessage): void {
    if (message.copy) this.#shared.keptBytes += message.copy[1] + errorBytesOf(message);
    this.#shared.errors.add(message);
  }

  #uncount(message: TrackedMessage): void {
    if (message.copy) this.#shared.keptBytes -= message.copy[1] + errorBytesOf(message);
    this.#shared.errors.remove(message);
  }

  /** A record that a repair removed can leave a later one naming a message that is not there. */
  #forPending<Change extends readonly [QueuePosition, ...unknown[]]>(
    list: readonly Change[],
    apply: (message: TrackedMessage, change: Change) => void,
  ): void {
    for (const change of list) {
      const message = this.pending.get(change[0]);
      if (!message) continue;
      this.#preserve(message);
      apply(message, change);
    }
  }

  #enter(message: TrackedMessage): void {
    this.pending.set(message.position, message);
    if (message.keyName !== undefined) {
      const key = this.#orderedKey(message.keyName);
      this.freed.delete(key);
      if (key.messages.push(message) > 1) return;
    }
    this.#schedule(message, message.dueAt, message.lease);
  }

  #leave(message: TrackedMessage): void {
    this.#unschedule(message);
    this.pending.delete(message.position);
    const key = message.keyName === undefined ? undefined : this.orderedKeys.get(message.keyName);
    if (!key) return;
    const index = key.messages.indexOf(message);
    key.messages.splice(index, 1);
    const [head] = key.messages;
    if (head && index === 0) this.#schedule(head, head.dueAt, head.lease);
    this.#review(key);
  }

  #drop(message: TrackedMessage, from: Map<QueuePosition, TrackedMessage>, acknowledged = false): void {
    if (from === this.pending) this.#leave(message);
    else from.delete(message.position);
    this.#uncount(message);
    if (acknowledged && !message.redelivered) return;
    this.endings.set(message.position, acknowledged ? message.lease : undefined);
    if (this.endings.size > ENDINGS_REMEMBERED)
      this.endings.delete(this.endings.keys().next().value as QueuePosition);
  }

  #schedule(message: TrackedMessage, dueAt: number, lease: string | undefined): void {
    this.#unschedule(message);
    message.dueAt = dueAt;
    message.lease = lease;
    message.leased = lease !== undefined;
    if (message.leased) this.leasedCount++;
    message.timer = this.#shared.due.add(message, dueAt);
  }

  #unschedule(message: TrackedMessage): void {
    if (message.timer) this.#shared.due.remove(message.timer);
    else this.ready.delete(message);
    if (message.leased) this.leasedCount--;
    message.timer = undefined;
    message.leased = false;
  }

  #orderedKey(name: string): OrderedKey<TrackedMessage> {
    const key = this.orderedKeys.get(name) ?? new OrderedKey(name);
    this.orderedKeys.set(name, key);
    return key;
  }

  #block(name: string, first: QueuePosition, last: QueuePosition, count: number): void {
    const key = this.#orderedKey(name);
    key.block(first, last, count);
    this.#review(key);
  }

  /**
   * Call it when no blocked message of the key is left. Those that it counted beyond `found` have expired, or been
   * superseded. Returns 0.
   */
  #loseBlocked(key: OrderedKey, found: number, compacts = false): number {
    if (!compacts) this.expired += Math.max(0, key.blocked - found);
    key.known = [];
    return 0;
  }

  #review(key: OrderedKey): void {
    if (key.messages.length > 0) return;
    if (key.blocked > 0) this.freed.add(key);
    else {
      this.freed.delete(key);
      this.orderedKeys.delete(key.name);
    }
  }
}
