import { LIMITS } from "../../api/limits.ts";
import type { Delayed, DelayQueue } from "../../runtime/delay-queue.ts";
import { ByPriority } from "./by-priority.ts";
import { type ErrorTally, errorBytesOf } from "./error-tally.ts";
import type { QueuePosition } from "./events.ts";
import type { OrderedKeys } from "./ordered-keys.ts";
import { type MessageState, MessagesSnapshot } from "./saved-messages.ts";

const ENDINGS_REMEMBERED = 10_000;

export interface Timed<Message> extends MessageState {
  /** Its entry among the deadlines, while it is leased or waits for its retry. */
  timer: Delayed<Message> | undefined;
}

/** How a message left its group. `lease` is the one that acknowledged it, if any did. */
export interface Ending {
  readonly lease: string | undefined;
  readonly attempt: number;
}

/** What the tracked messages of all groups share. */
export interface SharedTracking<Message extends MessageState> {
  /** Leases and retries, by when they fall due. */
  readonly due: DelayQueue<Message>;
  readonly errors: ErrorTally<Message>;
  /** What the held messages count against the quota. */
  keptBytes: number;
}

/** The messages that one group has delivered and not had acknowledged, with every count that depends on them. Pure. */
export class Tracked<Message extends Timed<Message>> {
  readonly pending = new Map<QueuePosition, Message>();
  /** In the order they died. */
  readonly dead = new Map<QueuePosition, Message>();
  /**
   * How recent messages left, unless their first lease acknowledged them. It tells a repeated acknowledgement from
   * one whose lease was lost.
   */
  readonly endings = new Map<QueuePosition, Ending>();
  leasedCount = 0;
  readonly #shared: SharedTracking<Message>;
  readonly #keys: OrderedKeys<Message>;
  /** Invariant: `preserve` comes before any change to what a snapshot holds of a message. */
  readonly #unreadSnapshots = new Set<MessagesSnapshot>();

  constructor(shared: SharedTracking<Message>, keys: OrderedKeys<Message>) {
    this.#shared = shared;
    this.#keys = keys;
  }

  snapshotOf(messages: ReadonlyMap<QueuePosition, Message>): MessagesSnapshot {
    return new MessagesSnapshot(messages.values(), this.#unreadSnapshots);
  }

  preserve(message: Message): void {
    if (this.#unreadSnapshots.size > 0)
      for (const snapshot of this.#unreadSnapshots) snapshot.preserve(message);
  }

  /** The one way to change a message's error or copy, since the totals depend on them. */
  amend(message: Message, changes: Partial<MessageState>): void {
    this.preserve(message);
    this.#uncount(message);
    this.count(Object.assign(message, changes));
  }

  /** For a message that comes with an error or a copy. */
  count(message: Message): Message {
    if (message.copy) this.#shared.keptBytes += message.copy[1] + errorBytesOf(message);
    this.#shared.errors.add(message);
    return message;
  }

  /** Makes it pending. */
  enter(message: Message): void {
    this.pending.set(message.position, message);
    if (message.keyName !== undefined) this.#keys.of(message.keyName).messages.add(message);
    this.schedule(message, message.dueAt, message.lease);
  }

  leave(message: Message): void {
    this.#unschedule(message);
    this.pending.delete(message.position);
    const key = this.#keys.find(message.keyName);
    if (!key) return;
    key.messages.delete(message);
    this.#keys.review(key);
  }

  /** Past the limit, the oldest dead letter goes, and is returned. */
  bury(message: Message): Message | undefined {
    const earlier = this.dead.get(message.position);
    if (earlier) this.drop(earlier, this.dead);
    this.dead.set(message.position, message);
    if (this.dead.size <= LIMITS.deadLetters) return undefined;
    const oldest = this.dead.values().next().value as Message;
    this.drop(oldest, this.dead);
    return oldest;
  }

  drop(message: Message, from: Map<QueuePosition, Message>, acknowledged = false): void {
    if (from === this.pending) this.leave(message);
    else from.delete(message.position);
    this.#uncount(message);
    if (
      acknowledged &&
      !message.redelivered &&
      !(this.endings.size > 0 && this.endings.has(message.position))
    )
      return;
    const { position, lease, attempt } = message;
    this.endings.set(position, { lease: acknowledged ? lease : undefined, attempt });
    if (this.endings.size > ENDINGS_REMEMBERED)
      this.endings.delete(this.endings.keys().next().value as QueuePosition);
  }

  /** With a lease it is leased until `dueAt`. Without one it waits until then. */
  schedule(message: Message, dueAt: number, lease: string | undefined): void {
    this.#unschedule(message);
    message.dueAt = dueAt;
    message.lease = lease;
    message.timer = this.#shared.due.add(message, dueAt);
    const key = this.#keys.find(message.keyName);
    if (lease !== undefined) {
      message.leased = true;
      this.leasedCount++;
      if (key) key.leasedCount++;
    }
    if (key) this.#keys.review(key);
  }

  /** Its lease or its wait is over. This follows from the time, so it needs no record. */
  fallDue(message: Message): void {
    this.#unschedule(message);
    const key = this.#keys.find(message.keyName);
    if (key) {
      key.due ??= new ByPriority();
      key.due.add(message);
      this.#keys.review(key);
    } else this.#keys.ready.add(message);
  }

  #unschedule(message: Message): void {
    const key = this.#keys.find(message.keyName);
    if (message.timer) this.#shared.due.remove(message.timer);
    else if (key) key.due?.delete(message);
    else this.#keys.ready.delete(message);
    if (message.leased) {
      this.leasedCount--;
      if (key) key.leasedCount--;
    }
    message.timer = undefined;
    message.leased = false;
  }

  #uncount(message: Message): void {
    if (message.copy) this.#shared.keptBytes -= message.copy[1] + errorBytesOf(message);
    this.#shared.errors.remove(message);
  }
}
