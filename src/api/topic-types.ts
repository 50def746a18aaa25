/** The public types of topics, and of listing them. */
import type { Duration, Size } from "../runtime/units.ts";

export interface QueueInfo {
  readonly queue: number;
  readonly minOffset: number;
  readonly maxOffset: number;
}

/** A topic's own settings. Where one is `null`, the topic follows the store's. */
export interface TopicPolicy {
  /** In milliseconds. */
  readonly retention: number | "forever" | null;
  readonly keepUnconsumed: boolean | null;
  /** In bytes. */
  readonly maxSize: number | null;
  readonly whenFull: "refuse" | "drop-oldest" | null;
  readonly compact: boolean;
  /** In milliseconds. Left out unless it is set, as is `dedupBy`. */
  readonly dedupWindow?: number;
  readonly dedupBy?: "key";
}

export interface TopicInfo extends TopicPolicy {
  readonly name: string;
  readonly queues: QueueInfo[];
  /** In its queues. One that compaction has superseded counts until the cleaner has dropped it. */
  readonly messages: number;
  /** Of those messages' records, before the archive compresses them. This is what `maxSize` limits. */
  readonly bytes: number;
  /** The part of `bytes` that is in the archive, and not in the log. Left out if it is 0. */
  readonly archivedBytes?: number;
  /** How many more wait on a delay. */
  readonly delayed: number;
  /** Left out while it is empty. */
  readonly metadata?: Readonly<Record<string, string>>;
}

/** One page of topics or of groups. For the next, pass the last one's name as `after`. */
export interface ListOptions {
  /** Only names that start with this. Among the groups of all topics, a name is `topic/group`. */
  readonly prefix?: string | undefined;
  /** Only what sorts after this topic, or this `topic/group`. It need not exist. */
  readonly after?: string | undefined;
  /** The default is all. */
  readonly limit?: number | undefined;
}

/** One that is left out keeps its value, and `null` gives it back to the store's setting. */
export interface TopicOptions {
  /** From 1 to 1,024; a new topic gets 1. The count can grow, which moves order keys to other queues, and never shrinks. */
  readonly queues?: number | undefined;
  /** How long messages are kept, or `"forever"`. Past it, a message is hidden within a minute, and at once by `clean`. */
  readonly retention?: Duration | null | undefined;
  /** A message also stays until every group has settled it, and while the topic has no group. */
  readonly keepUnconsumed?: boolean | null | undefined;
  /** The topic is full when its messages take this much. */
  readonly maxSize?: Size | null | undefined;
  readonly whenFull?: "refuse" | "drop-oldest" | null | undefined;
  /** The newest message of each `orderKey` stays whatever its age. One with an empty body deletes its key. */
  readonly compact?: boolean | null | undefined;
  /** How long an `idempotencyKey` is remembered. */
  readonly dedupWindow?: Duration | null | undefined;
  /** With `"key"`, a repeated `idempotencyKey` succeeds whatever its body. By default, another body is refused. */
  readonly dedupBy?: "key" | "body" | null | undefined;
  /** Text that the broker keeps with the topic and does not read, 64 KiB in all. Each name is set alone, and `null` removes it. */
  readonly metadata?: Readonly<Record<string, string | null>> | undefined;
}

export interface PurgeOptions {
  /** Only count. */
  readonly dryRun?: boolean | undefined;
  /** Fails with `more_than_expected`, and removes nothing, if there are more messages than this. */
  readonly maxPurged?: number | undefined;
}

/** Which messages to erase. Give exactly one. */
export interface EraseSelection {
  /** At most 10,000. One that is not of this topic is passed over. */
  readonly ids?: readonly string[] | undefined;
  /** Every message that has this among its keys. */
  readonly key?: string | undefined;
  readonly orderKey?: string | undefined;
}
