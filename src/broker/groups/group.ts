import { LIMITS } from "../../api/limits.ts";
import type { GroupSettings } from "../../api/types.ts";
import type { Delayed, DelayQueue } from "../../runtime/delay-queue.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { type ErrorLedger, type ErrorLocation, errorBytesOf, storedBytesOf } from "./error-ledger.ts";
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
import { MessagesSnapshot, type SavedMessage } from "./saved-messages.ts";

export const LEASE_LAPSED = "The lease ran out";
const ENDINGS_REMEMBERED = 10_000;

/** A message that has been delivered and not acknowledged. */
export interface TrackedMessage {
  readonly group: Group;
  readonly place: QueuePosition;
  readonly chain: string | undefined;
  attempt: number;
  /** The end of its lease, the time of its retry, or the time of its death. */
  dueAt: number;
  /** The newest lease, until its holder settles it. It can be settled late, as long as no other was given. */
  lease: string | undefined;
  /** Set while that lease has not run out. */
  leased: boolean;
  /** Whether it has had more than one lease. */
  redelivered: boolean;
  /** Why it last failed. `ErrorReader` gives the text in either case. */
  error: string | ErrorLocation | undefined;
  /** Where it is once its own segment has gone. */
  copy: [logOffset: number, weight: number] | undefined;
  timer: Delayed<TrackedMessage> | undefined;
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
  readonly errors: ErrorLedger;
  /** What the items that have outlived their segment count against the quota. */
  keptBytes: number;
}

/**
 * One group's progress through one topic. Invariant: each message before a cursor is settled, filtered out,
 * in `pending` or `dead`, or blocked in a chain. Pure: it reads neither the clock nor the disk.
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
  /** Leases from before this log offset were ended by a seek. */
  soughtAtOffset: number;
  leasedCount = 0;
  readonly pending = new Map<QueuePosition, TrackedMessage>();
  /** In the order they died. */
  readonly dead = new Map<QueuePosition, TrackedMessage>();
  readonly chains = new Map<string, OrderedKey>();
  /** Items whose time has come. */
  readonly ready = new Set<TrackedMessage>();
  /** Chains with no head and something blocked. */
  readonly freed = new Set<OrderedKey>();
  /** For the last items that had a lease go to waste: the lease that acknowledged them, if one did. */
  readonly endings = new Map<QueuePosition, string | undefined>();
  /** Receivers choose their messages in turn. */
  readonly mutex = new Mutex();
  /** Rises with each change that can spoil a choice under way. */
  version = 0;
  /** How many choices this process has made. */
  choices = 0;
  readonly #commons: SharedGroupState;
  /** Invariant: `#preserve` comes before any change to what a snapshot holds of an item. */
  readonly #unreadSnapshots = new Set<MessagesSnapshot>();

  constructor(saved: SavedGroup, commons: SharedGroupState) {
    this.#commons = commons;
    this.id = { topic: saved.topic, group: saved.group };
    this.secret = saved.secret;
    this.settings = saved.settings;
    this.paused = saved.paused ?? false;
    this.cursors = [...saved.cursors];
    this.unplaced = saved.unplaced ?? [];
    this.expired = saved.expired ?? 0;
    this.soughtAtOffset = saved.soughtAtOffset ?? 0;
    for (const item of saved.pending ?? []) this.#enter(this.#restored(item));
    for (const item of saved.dead ?? []) this.dead.set(item[0], this.#restored(item));
    for (const [name, ...blocked] of saved.chains ?? []) this.#block(name, ...blocked);
    for (const [place, lease] of saved.endings ?? []) this.endings.set(place, lease ?? undefined);
  }

  get saved(): SavedGroup {
    const { id, secret, settings, paused, expired, soughtAtOffset } = this;
    const blocking = [...this.chains.values()].filter((chain) => chain.blocked > 0);
    return {
      ...id,
      secret,
      settings,
      paused,
      expired,
      soughtAtOffset,
      cursors: [...this.cursors],
      ...(this.unplaced.length > 0 && { unplaced: this.unplaced }),
      pending: new MessagesSnapshot(this.pending.values(), this.#unreadSnapshots),
      dead: new MessagesSnapshot(this.dead.values(), this.#unreadSnapshots),
      chains: blocking.map(({ name, first, last, blocked }) => [name, first, last, blocked]),
      endings: Array.from(this.endings, ([place, lease]) => [place, lease ?? null]),
    };
  }

  /** Its lease or its wait is over. This follows from the time, so it needs no record. */
  fallDue(item: TrackedMessage): void {
    this.#unschedule(item);
    this.ready.add(item);
  }

  /** Whether its last lease has run out, so that it is to be dead-lettered and not delivered. */
  isSpent(item: TrackedMessage): boolean {
    return item.lease !== undefined && item.attempt >= this.settings.maxAttempts;
  }

  applyLease({ lease, until, cursors, fresh, unblocked = [], again = [], blocked = [] }: LeaseEvent): void {
    const deliver = (place: QueuePosition, chain?: string): void =>
      this.#enter(this.#newItem(place, chain, 1, until, lease));
    for (const each of fresh) typeof each === "number" ? deliver(each) : deliver(...each);
    for (const [place, name] of unblocked) {
      const chain = this.#chain(name);
      chain.blocked = place >= chain.last ? this.#loseBlocked(chain, 1) : Math.max(1, chain.blocked - 1);
      chain.first = place + POSITION_STEP;
      while ((chain.known.at(-1) ?? chain.first) < chain.first) chain.known.pop();
      deliver(place, name);
    }
    this.#forPending(
      again.map((place): [QueuePosition] => [place]),
      (item) => {
        if (item.lease !== undefined) this.#amend(item, { error: LEASE_LAPSED });
        item.attempt++;
        item.redelivered = true;
        this.#schedule(item, until, lease);
      },
    );
    for (const each of blocked) this.#block(...each);
    this.applyOffsets(cursors);
  }

  applyOffsets(cursors: readonly QueuePosition[]): void {
    for (const place of cursors) this.cursors[queueIdOf(place)] = offsetOf(place);
    if (this.unplaced.length > 0)
      this.unplaced = this.unplaced.filter((queueId) => !cursors.some((each) => queueIdOf(each) === queueId));
  }

  applySettle({ ack = [], retry = [], extend = [], dead = [], release = [] }: SettleEvent): void {
    for (const place of ack) {
      const item = this.pending.get(place);
      if (item) this.#drop(item, this.pending, true);
    }
    this.#forPending(extend, (item, [, until]) => this.#schedule(item, until, item.lease));
    this.#forPending(retry, (item, [, dueAt, error]) => {
      this.#amend(item, { error });
      this.#schedule(item, dueAt, undefined);
    });
    this.#forPending(
      release.map((place): [QueuePosition] => [place]),
      (item) => {
        item.attempt--;
        this.#schedule(item, 0, undefined);
      },
    );
    this.#forPending(dead, (item, [, deadAt, error]) => {
      this.#leave(item);
      this.#amend(item, { dueAt: deadAt, error, lease: undefined });
      this.bury(item);
    });
  }

  applyExpire({ cursors, pending, dead, chains }: ExpireEvent): void {
    for (const place of cursors) {
      this.expired += offsetOf(place) - (this.cursors[queueIdOf(place)] ?? 0);
      this.cursors[queueIdOf(place)] = offsetOf(place);
    }
    for (const name of chains) {
      const chain = this.#chain(name);
      chain.blocked = this.#loseBlocked(chain, 0);
      this.#review(chain);
    }
    for (const [places, from] of [
      [pending, this.pending],
      [dead, this.dead],
    ] as const) {
      for (const item of places.flatMap((place) => from.get(place) ?? [])) {
        this.#drop(item, from);
        this.expired++;
      }
    }
  }

  applyDeadLetters(places: readonly QueuePosition[] | undefined, redrive: boolean): void {
    for (const item of (places ?? [...this.dead.keys()]).flatMap((place) => this.dead.get(place) ?? [])) {
      // After a seek, the same message may be on its way already.
      if (!redrive || this.pending.has(item.place)) this.#drop(item, this.dead);
      else {
        this.dead.delete(item.place);
        this.#amend(item, { attempt: 0, dueAt: 0, redelivered: true });
        this.#enter(item);
      }
    }
  }

  applySeek(cursors: readonly number[], logOffset: number): void {
    this.chains.clear();
    this.freed.clear();
    for (const item of [...this.pending.values()]) this.#drop(item, this.pending);
    this.endings.clear();
    this.cursors = [...cursors];
    this.unplaced = [];
    this.soughtAtOffset = logOffset;
  }

  applyAdoption(
    place: QueuePosition,
    chain: string | undefined,
    { isDead, attempt, dueAt, error }: Adoption,
  ): void {
    const item = Object.assign(this.#newItem(place, chain, attempt, dueAt, undefined), { error });
    this.#count(item);
    if (isDead) this.bury(item);
    else this.#enter(item);
  }

  applyCopy(place: QueuePosition, logOffset: number, weight: number): void {
    for (const item of [this.pending.get(place), this.dead.get(place)]) {
      if (item) this.#amend(item, { copy: [logOffset, weight] });
    }
  }

  applyErrors({ pending = [], dead = [] }: ErrorsEvent, logOffset: number): void {
    const locate = (item: TrackedMessage | undefined, text: string): void =>
      item && this.#amend(item, { error: [logOffset, storedBytesOf(text)] });
    for (const [place, text] of pending) locate(this.pending.get(place), text);
    for (const [place, text] of dead) locate(this.dead.get(place), text);
  }

  /** Past the limit, the oldest dead letter goes, and counts as expired. */
  bury(item: TrackedMessage): void {
    const earlier = this.dead.get(item.place);
    if (earlier) this.#drop(earlier, this.dead);
    this.dead.set(item.place, item);
    if (this.dead.size <= LIMITS.deadLetters) return;
    this.#drop(this.dead.values().next().value as TrackedMessage, this.dead);
    this.expired++;
  }

  #newItem(
    place: QueuePosition,
    chain: string | undefined,
    attempt: number,
    dueAt: number,
    lease: string | undefined,
  ): TrackedMessage {
    const redelivered = attempt > 1;
    return {
      group: this,
      place,
      chain,
      attempt,
      dueAt,
      lease,
      leased: false,
      redelivered,
      error: undefined,
      copy: undefined,
      timer: undefined,
    };
  }

  #restored([
    place,
    attempt,
    dueAt,
    lease,
    chain,
    error,
    copy,
    redelivered = attempt > 1,
  ]: SavedMessage): TrackedMessage {
    const item = this.#newItem(place, chain ?? undefined, attempt, dueAt, lease ?? undefined);
    this.#count(Object.assign(item, { error: error ?? undefined, copy: copy ?? undefined, redelivered }));
    return item;
  }

  #preserve(item: TrackedMessage): void {
    if (this.#unreadSnapshots.size > 0) for (const snapshot of this.#unreadSnapshots) snapshot.preserve(item);
  }

  /** The one way to change an item's error or copy, since the totals depend on them. */
  #amend(item: TrackedMessage, changes: Partial<TrackedMessage>): void {
    this.#preserve(item);
    this.#uncount(item);
    this.#count(Object.assign(item, changes));
  }

  #count(item: TrackedMessage): void {
    if (item.copy) this.#commons.keptBytes += item.copy[1] + errorBytesOf(item);
    this.#commons.errors.add(item);
  }

  #uncount(item: TrackedMessage): void {
    if (item.copy) this.#commons.keptBytes -= item.copy[1] + errorBytesOf(item);
    this.#commons.errors.remove(item);
  }

  /** A record that a repair removed can leave a later one naming an item that is not there. */
  #forPending<Change extends readonly [QueuePosition, ...unknown[]]>(
    list: readonly Change[],
    apply: (item: TrackedMessage, change: Change) => void,
  ): void {
    for (const change of list) {
      const item = this.pending.get(change[0]);
      if (!item) continue;
      this.#preserve(item);
      apply(item, change);
    }
  }

  #enter(item: TrackedMessage): void {
    this.pending.set(item.place, item);
    if (item.chain !== undefined) {
      const chain = this.#chain(item.chain);
      this.freed.delete(chain);
      if (chain.items.push(item) > 1) return;
    }
    this.#schedule(item, item.dueAt, item.lease);
  }

  #leave(item: TrackedMessage): void {
    this.#unschedule(item);
    this.pending.delete(item.place);
    const chain = item.chain === undefined ? undefined : this.chains.get(item.chain);
    if (!chain) return;
    const index = chain.items.indexOf(item);
    chain.items.splice(index, 1);
    const [head] = chain.items;
    if (head && index === 0) this.#schedule(head, head.dueAt, head.lease);
    this.#review(chain);
  }

  #drop(item: TrackedMessage, from: Map<QueuePosition, TrackedMessage>, acknowledged = false): void {
    if (from === this.pending) this.#leave(item);
    else from.delete(item.place);
    this.#uncount(item);
    if (acknowledged && !item.redelivered) return;
    this.endings.set(item.place, acknowledged ? item.lease : undefined);
    if (this.endings.size > ENDINGS_REMEMBERED)
      this.endings.delete(this.endings.keys().next().value as QueuePosition);
  }

  #schedule(item: TrackedMessage, dueAt: number, lease: string | undefined): void {
    this.#unschedule(item);
    item.dueAt = dueAt;
    item.lease = lease;
    item.leased = lease !== undefined;
    if (item.leased) this.leasedCount++;
    item.timer = this.#commons.due.add(item, dueAt);
  }

  #unschedule(item: TrackedMessage): void {
    if (item.timer) this.#commons.due.remove(item.timer);
    else this.ready.delete(item);
    if (item.leased) this.leasedCount--;
    item.timer = undefined;
    item.leased = false;
  }

  #chain(name: string): OrderedKey {
    const chain = this.chains.get(name) ?? new OrderedKey(name);
    this.chains.set(name, chain);
    return chain;
  }

  #block(name: string, first: QueuePosition, last: QueuePosition, count: number): void {
    const chain = this.#chain(name);
    chain.block(first, last, count);
    this.#review(chain);
  }

  /** The chain's range is used up. Whatever it still counts, beyond `found`, has expired. Gives the new count. */
  #loseBlocked(chain: OrderedKey, found: number): number {
    this.expired += Math.max(0, chain.blocked - found);
    chain.known = [];
    return 0;
  }

  #review(chain: OrderedKey): void {
    if (chain.items.length > 0) return;
    if (chain.blocked > 0) this.freed.add(chain);
    else {
      this.freed.delete(chain);
      this.chains.delete(chain.name);
    }
  }
}
