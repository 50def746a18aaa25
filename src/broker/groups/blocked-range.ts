import { POSITION_STEP, type QueuePosition } from "./events.ts";

export type SavedRange = [
  keyName: string,
  first: QueuePosition,
  last: QueuePosition,
  count: number,
  lastIsErased?: boolean,
  priority?: number,
];

/**
 * While an order key is at its limit, the group passes its later messages. Only the range that it passed is stored,
 * and they are found again in the queue. So a million blocked messages cost as much memory as one.
 * Invariant: every message of this key and priority from `first` to `last` is undelivered, and there are `count`.
 */
export class BlockedRange {
  readonly keyName: string;
  readonly priority: number;
  first: QueuePosition;
  last: QueuePosition;
  count = 0;
  /** Then only the count tells which message is the last. */
  lastIsErased = false;
  /** The positions of the first few, last first. A cache that no event or snapshot holds. */
  known: QueuePosition[] = [];

  constructor(keyName: string, priority: number, first: QueuePosition) {
    this.keyName = keyName;
    this.priority = priority;
    this.first = first;
    this.last = first;
  }

  get saved(): SavedRange {
    const range = [this.keyName, this.first, this.last, this.count] as const;
    if (this.priority > 0) return [...range, this.lastIsErased, this.priority];
    return this.lastIsErased ? [...range, true] : [...range];
  }

  covers(position: QueuePosition): boolean {
    return position >= this.first && position <= this.last;
  }

  extend(last: QueuePosition, count: number): void {
    this.last = last;
    this.lastIsErased = false;
    this.count += count;
  }

  /** Its first message leaves it. True if that was also its last, and then `count` is of those that were never found. */
  advance(position: QueuePosition): boolean {
    const isLast = position >= this.last || (this.lastIsErased && this.count === 1);
    this.count = Math.max(isLast ? 0 : 1, this.count - 1);
    this.first = position + POSITION_STEP;
    while ((this.known.at(-1) ?? this.first) < this.first) this.known.pop();
    return isLast;
  }

  /** One of its messages has been erased. */
  forget(position: QueuePosition): void {
    this.count--;
    this.lastIsErased ||= position === this.last;
    this.known = [];
  }
}
