/** The state of one order key in one queue. It exists while the key has unsettled messages behind the cursor. */
import { createHash } from "node:crypto";
import type { QueuePosition } from "./events.ts";
import type { MessageState } from "./saved-messages.ts";

const LONGEST_PLAIN_KEY = 48;

/** A long key is hashed, since the name is kept in memory and in events. */
export function orderedKeyName(queueId: number, orderKey: string): string {
  const short = orderKey.length <= LONGEST_PLAIN_KEY;
  return short
    ? `${queueId} ${orderKey}`
    : `${queueId}#${createHash("sha256").update(orderKey).digest("base64")}`;
}

export type SavedOrderedKey = [
  name: string,
  first: QueuePosition,
  last: QueuePosition,
  blocked: number,
  lastIsErased?: true,
];

/**
 * While one message of a key is in work, the group skips the later ones. Only the range that it skipped is stored,
 * and they are found again in the queue. So a million blocked messages cost as much memory as one.
 */
export class OrderedKey<Message extends MessageState = MessageState> {
  readonly name: string;
  /** First the message that is in work or waits for its retry, then any dead letters redriven meanwhile. */
  readonly messages: Message[] = [];
  /** Every message of this key from `first` to `last` is undelivered, and there are `blocked` of them. */
  first: QueuePosition = 0;
  last: QueuePosition = 0;
  blocked = 0;
  /** Then only the count tells which message is the last. */
  lastIsErased = false;
  /** The positions of the first few blocked messages, last first. A cache that no event or snapshot holds. */
  known: QueuePosition[] = [];

  constructor(name: string) {
    this.name = name;
  }

  get saved(): SavedOrderedKey {
    const range = [this.name, this.first, this.last, this.blocked] as const;
    return this.lastIsErased ? [...range, true] : [...range];
  }

  forget(position: QueuePosition): void {
    if (this.blocked === 0 || position < this.first || position > this.last) return;
    this.blocked--;
    this.lastIsErased ||= position === this.last;
    this.known = [];
  }

  block(first: QueuePosition, last: QueuePosition, count: number): void {
    if (this.blocked === 0) this.first = first;
    this.last = last;
    this.lastIsErased = false;
    this.blocked += count;
  }
}
