/** What a group remembers of its order keys, and what their limits let it deliver. */
import { createHash } from "node:crypto";
import type { DelayQueue } from "../../runtime/delay-queue.ts";
import { BlockedRange } from "./blocked-range.ts";
import { ByPriority } from "./by-priority.ts";
import type { QueuePosition } from "./events.ts";
import { KeyTurns } from "./key-turns.ts";
import type { Settings } from "./options.ts";
import { RateWindow, type SavedWindow } from "./rate-window.ts";
import type { MessageState } from "./saved-messages.ts";

const LONGEST_PLAIN_KEY = 48;
/** A key whose jobs all fail takes no new ones past this, and so cannot use up its group's room for retries. */
const UNSETTLED_PER_KEY = 1000;

/** A long key is hashed, since the name is kept in memory and in events. */
export function orderedKeyName(queueId: number, orderKey: string): string {
  const short = orderKey.length <= LONGEST_PLAIN_KEY;
  return short
    ? `${queueId} ${orderKey}`
    : `${queueId}#${createHash("sha256").update(orderKey).digest("base64")}`;
}

/** One order key in one queue. It exists while it has pending or blocked messages, or deliveries within its rate. */
export class OrderedKey<Message extends MessageState = MessageState> {
  readonly name: string;
  /** The pending ones, oldest first. */
  readonly messages = new Set<Message>();
  /** Those of them that wait for neither a lease nor a retry. */
  due: ByPriority<Message> | undefined;
  /** The one of those that stands for the key in `ready`. */
  offered: Message | undefined;
  leasedCount = 0;
  /** At most one for each priority. */
  readonly ranges: BlockedRange[] = [];
  window: RateWindow | undefined;

  constructor(name: string) {
    this.name = name;
  }

  rangeAt(priority: number): BlockedRange | undefined {
    return this.ranges.find((range) => range.priority === priority);
  }

  /** -1 if it has no range. */
  get highestBlocked(): number {
    return this.ranges.reduce((highest, { priority }) => Math.max(highest, priority), -1);
  }

  /** Those that a batch may deliver again: the oldest, up to the first that is leased or waits for its retry. */
  *dueInBatch(): Generator<Message> {
    for (const message of this.messages) {
      if (!this.due?.has(message)) return;
      yield message;
    }
  }
}

/**
 * Pure. Invariant: `ready` and `freed` hold only what no key's limit forbids, so a key at its limit costs no work.
 * `review` must follow every change to a key.
 */
export class OrderedKeys<Message extends MessageState> {
  /** Messages that can be delivered again. Of those with an order key, each key offers one. */
  readonly ready = new ByPriority<Message>();
  /** The ranges whose next message can be delivered. One that is served goes to the back. */
  readonly freed = new ByPriority<BlockedRange>();
  readonly blocked = new Set<BlockedRange>();
  readonly #byName = new Map<string, OrderedKey<Message>>();
  readonly #topic: string;
  readonly #windows: DelayQueue<RateWindow>;
  #settings: Settings;
  #turns: KeyTurns<OrderedKey<Message>> | undefined;

  constructor(topic: string, settings: Settings, windows: DelayQueue<RateWindow>) {
    this.#topic = topic;
    this.#settings = settings;
    this.#windows = windows;
  }

  get size(): number {
    return this.#byName.size;
  }

  /** Kept only from the first receive that asks for batches. */
  get turns(): KeyTurns<OrderedKey<Message>> {
    if (!this.#turns) {
      this.#turns = new KeyTurns();
      for (const key of this.#byName.values()) this.review(key);
    }
    return this.#turns;
  }

  /** Whether some key or message waits for nothing but a receive. */
  get hasDeliverable(): boolean {
    return this.ready.size + this.freed.size + (this.#turns?.size ?? 0) > 0;
  }

  get savedWindows(): [keyName: string, SavedWindow][] {
    if (!this.#settings.keyRate) return [];
    return [...this.#byName.values()].flatMap(({ name, window }) =>
      window?.count ? [[name, window.saved]] : [],
    );
  }

  find(name: string | undefined): OrderedKey<Message> | undefined {
    return name === undefined ? undefined : this.#byName.get(name);
  }

  of(name: string): OrderedKey<Message> {
    let key = this.#byName.get(name);
    if (!key) {
      key = new OrderedKey(name);
      this.#byName.set(name, key);
    }
    return key;
  }

  /** How many more of a key's messages may be leased now. Undefined stands for a key that has no state. */
  roomOf(key: OrderedKey<Message> | undefined): number {
    const { perKey = 1 } = this.#settings;
    return Math.min(perKey - (key?.leasedCount ?? 0), this.roomInRate(key));
  }

  roomInRate(key: OrderedKey<Message> | undefined): number {
    const { keyRate } = this.#settings;
    return keyRate ? keyRate.max - (key?.window?.count ?? 0) : Number.POSITIVE_INFINITY;
  }

  /** How many of those may be first deliveries. With a `perKey` of 1, a retry holds its key, which keeps the order. */
  roomForNew(key: OrderedKey<Message> | undefined): number {
    const { perKey = 1 } = this.#settings;
    const mostPending = perKey === 1 ? 1 : Math.max(perKey, UNSETTLED_PER_KEY);
    return Math.min(this.roomOf(key), mostPending - (key?.messages.size ?? 0));
  }

  configure(settings: Settings): void {
    this.#settings = settings;
    for (const key of this.#byName.values()) {
      key.window?.resize(settings.keyRate?.per);
      this.review(key);
    }
  }

  /** Counts deliveries against the key's rate, if it has one. */
  count(name: string, deliveries: SavedWindow): void {
    const { keyRate } = this.#settings;
    if (!keyRate) return;
    const key = this.of(name);
    key.window ??= new RateWindow(this.#topic, this.#windows, () => this.review(key));
    key.window.restore(deliveries, keyRate.per);
    this.review(key);
  }

  pullInWindows(nowMs: number): void {
    if (this.#settings.keyRate) for (const { window } of this.#byName.values()) window?.pullIn(nowMs);
  }

  block(name: string, first: QueuePosition, last: QueuePosition, count: number, priority = 0): BlockedRange {
    const key = this.of(name);
    let range = key.rangeAt(priority);
    if (!range) {
      range = new BlockedRange(name, priority, first);
      key.ranges.push(range);
      this.blocked.add(range);
    }
    range.extend(last, count);
    this.review(key);
    return range;
  }

  /** For a range that has no message left, or that the group gives up. */
  unblock(range: BlockedRange): void {
    const key = this.of(range.keyName);
    key.ranges.splice(key.ranges.indexOf(range), 1);
    this.blocked.delete(range);
    this.freed.delete(range);
    this.review(key);
  }

  sendToBack(range: BlockedRange): void {
    this.freed.delete(range);
    this.review(this.of(range.keyName));
  }

  review(key: OrderedKey<Message>): void {
    const offered = key.due?.size && this.roomOf(key) > 0 ? this.#nextDue(key, key.due) : undefined;
    if (offered !== key.offered) {
      if (key.offered) this.ready.delete(key.offered);
      if (offered) this.ready.add(offered);
      key.offered = offered;
    }
    for (const range of key.ranges) {
      if (this.roomForNew(key) > 0) this.freed.add(range);
      else this.freed.delete(range);
    }
    this.#turns?.set(key, this.#priorityOfBatch(key), key.messages.size > 0);
    if (key.messages.size === 0 && key.ranges.length === 0 && !key.window?.count)
      this.#byName.delete(key.name);
  }

  #priorityOfBatch(key: OrderedKey<Message>): number | undefined {
    if (this.roomInRate(key) <= 0 || (this.#settings.perKey ?? 1) > 1) return undefined;
    if (key.messages.size > 0) return key.dueInBatch().next().value?.priority;
    return key.ranges.length > 0 ? key.highestBlocked : undefined;
  }

  #nextDue({ messages }: OrderedKey<Message>, due: ByPriority<Message>): Message | undefined {
    const keepsOrder = (this.#settings.perKey ?? 1) === 1;
    const [next] = keepsOrder ? messages : due;
    return next && due.has(next) ? next : undefined;
  }
}
