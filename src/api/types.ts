import type { BrokerError } from "../runtime/errors.ts";
import type { TaskStatus } from "../runtime/scheduler.ts";
import type { Duration, Time } from "../runtime/units.ts";
import type { ClusterAdmin } from "./cluster-types.ts";
import type {
  ConsumeHandler,
  ConsumeOptions,
  Position,
  Transaction,
  Worker,
  WorkQueue,
} from "./group-types.ts";
import type { Jobs, JobsOptions } from "./handle-types.ts";
import type { JobBoard } from "./job-types.ts";
import type { BatchMessage, BatchOptions, Body, Message, SendOptions, Sent } from "./message-types.ts";
import type { EraseSelection, ListOptions, PurgeOptions, TopicInfo, TopicOptions } from "./topic-types.ts";

export type { Duration, Size, Time } from "../runtime/units.ts";
export type * from "./cluster-types.ts";
export type * from "./group-types.ts";
export type * from "./handle-types.ts";
export type * from "./job-types.ts";
export type * from "./message-types.ts";
export type * from "./topic-types.ts";
export type { TaskStatus };

export interface ReadOptions {
  /** The default is 0. */
  readonly queue?: number | undefined;
  /** Where to start. With neither this nor `since`, at the oldest message. */
  readonly offset?: number | undefined;
  /** Start at the first message stored at or after this time. */
  readonly since?: Time | undefined;
  /** The default is 100, the most 1,000. A page also ends once it holds 8 MiB. */
  readonly limit?: number | undefined;
  readonly tag?: string | undefined;
  /** How long to wait when there is nothing to return yet; at most 5 minutes. */
  readonly wait?: Duration | undefined;
  /** Ends the read early, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal | undefined;
}

export interface Page {
  readonly messages: Message[];
  /** Where the next read should start. It moves past messages that a tag filter skipped. */
  readonly nextOffset: number;
  readonly minOffset: number;
  /** One past the newest message. */
  readonly maxOffset: number;
}

export interface FindOptions {
  /** One of the keys that the message was sent with. It finds delayed messages too, with an `offset` of -1. */
  readonly key?: string | undefined;
  readonly orderKey?: string | undefined;
  /** The default is `"oldest"`. With an `orderKey` and a `limit` of 1, `"newest"` gives a key's current value. */
  readonly order?: "oldest" | "newest" | undefined;
  /** Stored at or after this time. */
  readonly since?: Time | undefined;
  /** Stored at or before this time. */
  readonly until?: Time | undefined;
  /** The default is 100, the most 1,000. A page also ends once it holds 8 MiB. */
  readonly limit?: number | undefined;
  /** From the page before, with the other options as they were. */
  readonly cursor?: string | undefined;
}

export type DelayedOptions = Pick<FindOptions, "limit" | "cursor">;

export interface Found {
  /** Oldest first, unless `order` says otherwise. */
  readonly messages: Message[];
  /** Set if there are more. */
  readonly cursor?: string;
}

export interface EventOptions {
  /** The default is `"latest"`. */
  readonly from?: Position | undefined;
  readonly tag?: string | undefined;
  /** An event's own, to go on after it. It takes the place of `from`. */
  readonly cursor?: string | undefined;
  /** Ends the iteration, which then throws the signal's reason. */
  readonly signal?: AbortSignal | undefined;
}

export interface TopicEvent {
  readonly message: Message;
  readonly cursor: string;
}

export interface Cleaned {
  readonly deletedSegments: number;
  readonly freedBytes: number;
}

export interface Health {
  /** Whether sends are taken. */
  readonly writable: boolean;
  /** Why they are not: the error that a send would get. */
  readonly refusal?: { readonly code: string; readonly detail: string };
  /** In a cluster, the shards that this broker has yet to catch up on. Left out if there are none. */
  readonly unsyncedShards?: number[];
}

export interface SegmentInfo {
  /** Where it starts in the commit log. */
  readonly offset: number;
  /** The store time of its newest record, if it has one. */
  readonly newestAt: number | null;
  /** From when the cleaner may delete it. The last segment has no such time, since it still takes appends. */
  readonly expiresAt: number | null;
  /**
   * Why the oldest segment is still there, if it has expired. The cleaner waits for an hour of `deleteWhen`, for a
   * reader to let go, or for every broker to be upgraded so that it can archive what is still wanted.
   */
  readonly waitsFor?: "hour" | "reader" | "upgrade";
}

/** Counted since the broker started. */
export interface Totals {
  /** Delayed and prepared messages count when they are sent, and a repeat does not count. */
  readonly sent: number;
  /** Of bodies alone. */
  readonly sentBytes: number;
  /** Each attempt counts. */
  readonly delivered: number;
  readonly acknowledged: number;
}

export interface Status extends Omit<Health, "unsyncedShards"> {
  readonly version: string;
  readonly startedAt: number;
  /** In a cluster: the shard whose epoch, positions and segments these are. */
  readonly shard?: number;
  /** In a cluster: the shards that did not answer, if any. Every count then leaves them out, and is partial. */
  readonly missingShards?: number[];
  readonly epoch: number;
  readonly flush: "sync" | "async";
  readonly writeMode: "mapped" | "buffered";
  /** Byte offsets in the commit log. Readers see what lies below `highWater`. */
  readonly positions: {
    readonly start: number;
    readonly written: number;
    readonly committed: number;
    readonly flushed: number;
    readonly highWater: number;
    readonly dispatched: number;
  };
  /** `list` has the oldest first. Of more than 200, it holds the oldest 100 and the newest 100. */
  readonly segments: {
    readonly count: number;
    readonly size: number;
    /** About how much they hold. One that was ended early holds less than `size`. */
    readonly bytes: number;
    readonly list: SegmentInfo[];
  };
  /** Counted over the whole process. */
  readonly mapped: { readonly files: number; readonly bytes: number };
  /** `usedBytes` is the store's own share of the volume, in allocated blocks, and `logBytes` the segments' part of that. */
  readonly disk: {
    readonly freeBytes: number;
    readonly totalBytes: number;
    readonly usedBytes: number;
    readonly logBytes: number;
  };
  /** `writtenBytes` went into archive files since the start, and `freedBytes` is what cleaning gave back after that. */
  readonly archive: {
    readonly files: number;
    readonly bytes: number;
    readonly writtenBytes: number;
    readonly freedBytes: number;
  };
  readonly retentionMs: number;
  readonly topics: number;
  /** Sums over all groups. `atRisk` counts groups, and may be a minute behind. */
  readonly groups: {
    readonly count: number;
    readonly lag: number;
    readonly dead: number;
    readonly expired: number;
    readonly atRisk: number;
  };
  readonly totals: Totals;
  /** Delayed messages, open transactions, and what they and held retries and dead letters use of their quota. */
  readonly held: {
    readonly delayed: number;
    readonly prepared: number;
    readonly bytes: number;
    readonly quotaBytes: number;
  };
  readonly tasks: TaskStatus[];
}

/** A broker, in this process (`open`) or another (`connect`). Every failure is a `BrokerError`. */
export interface Keelmq extends WorkQueue, JobBoard, ClusterAdmin, AsyncDisposable {
  /** Resolves once the message is as durable as the flush mode promises. */
  send(topic: string, body: Body, options?: SendOptions): Promise<Sent>;
  /** Stores all of the messages or none, across a crash too. Results are in the order given. */
  sendBatch(topic: string, messages: readonly BatchMessage[], options?: BatchOptions): Promise<Sent[]>;
  /** Like `sendBatch`, but each message is stored or refused alone. */
  sendEach(
    topic: string,
    messages: readonly BatchMessage[],
    options?: BatchOptions,
  ): Promise<(Sent | BrokerError)[]>;
  /** Runs `handler` on each of a group's messages until the worker is stopped or the broker closed. */
  consume(topic: string, group: string, handler: ConsumeHandler, options?: ConsumeOptions): Worker;
  /** A typed handle on a topic of jobs and one group. Nothing is sent until it is first used. */
  jobs<Input = unknown, Result = unknown, Output = Input>(
    name: string,
    options?: JobsOptions<Input, Output>,
  ): Jobs<Input, Result, Output>;
  /** A topic's delayed messages, soonest first. A page can be short, or empty: go on for as long as it has a cursor. */
  delayed(topic: string, options?: DelayedOptions): Promise<Found>;
  /** Cancels a delayed message. Fails with `already_delivered` once it has joined its queue. */
  cancel(id: string): Promise<void>;
  /** Puts a prepared message into its queue. Committing twice gives the first answer. */
  commit(id: string): Promise<Sent>;
  rollback(id: string): Promise<void>;
  /** The prepared messages that are still open, oldest first. */
  transactions(): Promise<Transaction[]>;
  /** Reads one queue from an offset or a time. Reading removes nothing. */
  read(topic: string, options?: ReadOptions): Promise<Page>;
  /** Follows all of a topic's queues, each in its order, for as long as the caller iterates. */
  events(topic: string, options?: EventOptions): AsyncIterable<TopicEvent>;
  /** A message by its id. Fails with `message_not_found` if there is none, or it has expired. */
  get(id: string): Promise<Message>;
  /** Searches all of a topic's queues, by key, by order key and by time. */
  find(topic: string, options?: FindOptions): Promise<Found>;
  /** Sorted by name. */
  topics(options?: ListOptions): Promise<TopicInfo[]>;
  topic(name: string): Promise<TopicInfo>;
  /** Creates a topic, adds queues to it or changes its policy. A first send also creates one, with one queue. */
  putTopic(name: string, options?: TopicOptions): Promise<TopicInfo>;
  /** Removes every message, also those that are delayed, prepared, leased or dead. Groups and settings stay. */
  purge(topic: string, options?: PurgeOptions): Promise<{ purged: number }>;
  /** Hides messages at once, from groups too. After the next `clean`, their bytes are in no file of the store. */
  erase(topic: string, selection: EraseSelection): Promise<{ erased: number }>;
  /**
   * Its messages are gone at once, and their disk when they expire. Made again, it continues its offsets,
   * unless its messages have expired and 10,000 topics have been deleted since.
   */
  deleteTopic(name: string): Promise<void>;
  /** Hides and deletes what has expired, whatever the hour, and removes erased messages from every file. */
  clean(): Promise<Cleaned>;
  status(): Promise<Status>;
  /** Answers without touching the disk. */
  health(): Promise<Health>;
  /** Finishes the sends under way and ends waiting reads. Later calls fail with `stopping`. */
  close(): Promise<void>;
}
