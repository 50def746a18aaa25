/** Order by key. A key is one order key in one queue, for as long as it has unsettled messages behind the cursor. */
import { createHash } from "node:crypto";
import type { QueuePosition } from "./events.ts";
import type { MessageState } from "./saved-messages.ts";

const LONGEST_PLAIN_KEY = 48;

/** Of bounded length, since it is kept in memory and in events. */
export function orderedKeyName(queueId: number, orderKey: string): string {
  const short = orderKey.length <= LONGEST_PLAIN_KEY;
  return short
    ? `${queueId} ${orderKey}`
    : `${queueId}#${createHash("sha256").update(orderKey).digest("base64")}`;
}

export type SavedOrderedKey = [name: string, first: QueuePosition, last: QueuePosition, blocked: number];

/** The messages behind the head are not listed but found again in the queue, so a stuck key costs no memory. */
export class OrderedKey<Message extends MessageState = MessageState> {
  readonly name: string;
  /** The head, which is the one in work or waiting to retry, then dead letters that were redriven meanwhile. */
  readonly messages: Message[] = [];
  /** Every message of this key from `first` to `last` is undelivered, and there are `blocked` of them. */
  first: QueuePosition = 0;
  last: QueuePosition = 0;
  blocked = 0;
  /** The first few of those, latest first. Only a cache: it is in no event or snapshot. */
  known: QueuePosition[] = [];

  constructor(name: string) {
    this.name = name;
  }

  block(first: QueuePosition, last: QueuePosition, count: number): void {
    if (this.blocked === 0) this.first = first;
    this.last = last;
    this.blocked += count;
  }
}
