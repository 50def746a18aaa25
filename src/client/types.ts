import type { TaskStatus } from "../runtime/scheduler.ts";
import type { Duration, Time } from "../runtime/units.ts";

export type { Duration, Size, Time } from "../runtime/units.ts";
export type { TaskStatus };

/** Bytes are stored as they are, a string as UTF-8, and any other value as JSON. */
export type Body = Uint8Array | ArrayBuffer | string | number | boolean | null | object;

export interface SendOptions {
  /** Words to find the message by. A key holds no space. */
  readonly keys?: readonly string[] | undefined;
  /** One label that readers can filter on. */
  readonly tag?: string | undefined;
  /** Messages with one order key share a queue. */
  readonly orderKey?: string | undefined;
  /** The default is the order key's queue, or else each queue in turn. */
  readonly queue?: number | undefined;
  /** The default is `application/json` for a body stored as JSON, and none otherwise. */
  readonly contentType?: string | undefined;
  readonly properties?: Readonly<Record<string, string>> | undefined;
}

export interface BatchMessage extends SendOptions {
  readonly body: Body;
}

export interface Sent {
  readonly id: string;
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
}

interface MessageFields {
  readonly id: string;
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
  readonly keys: readonly string[];
  readonly tag?: string | undefined;
  readonly orderKey?: string | undefined;
  readonly contentType?: string | undefined;
  readonly properties: Readonly<Record<string, string>>;
}

/** A message as HTTP carries it: `body` if the bytes are valid UTF-8, else `bodyBase64`. */
export interface MessageJson extends MessageFields {
  readonly body?: string;
  readonly bodyBase64?: string;
}

/** Its fields are decoded when first used, so copy it with `toJSON()` and not by spreading. */
export interface Message extends MessageFields {
  /** A copy, valid for as long as you keep it. */
  readonly body: Uint8Array;
  text(): string;
  // biome-ignore lint/suspicious/noExplicitAny: the same default as JSON.parse and Response.json
  json<T = any>(): T;
  toJSON(): MessageJson;
}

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
  /** One of the keys that the message was sent with. */
  readonly key?: string | undefined;
  /** Stored at or after this time. */
  readonly since?: Time | undefined;
  /** Stored at or before this time. */
  readonly until?: Time | undefined;
  /** The default is 100, the most 1,000. A page also ends once it holds 8 MiB. */
  readonly limit?: number | undefined;
  /** From the page before, with the other options as they were. */
  readonly cursor?: string | undefined;
}

export interface Found {
  /** Oldest first. */
  readonly messages: Message[];
  /** Set if there are more. */
  readonly cursor?: string;
}

export interface Cleaned {
  readonly deletedSegments: number;
  readonly freedBytes: number;
}

export interface QueueInfo {
  readonly queue: number;
  readonly minOffset: number;
  readonly maxOffset: number;
}

export interface TopicInfo {
  readonly name: string;
  readonly queues: QueueInfo[];
}

export interface TopicOptions {
  /** From 1 to 1,024. The count can grow, which moves order keys to other queues, and never shrinks. */
  readonly queues: number;
}

export interface Health {
  /** Whether sends are taken. */
  readonly writable: boolean;
  /** Why they are not: the error that a send would get. */
  readonly refusal?: { readonly code: string; readonly detail: string };
}

export interface Status extends Health {
  readonly version: string;
  readonly startedAt: number;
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
  readonly segments: { readonly count: number; readonly size: number };
  /** Counted over the whole process. */
  readonly mapped: { readonly files: number; readonly bytes: number };
  /** `usedBytes` is the store's own share of the volume, in allocated blocks. */
  readonly disk: { readonly freeBytes: number; readonly totalBytes: number; readonly usedBytes: number };
  readonly retentionMs: number;
  readonly topics: number;
  readonly tasks: TaskStatus[];
}

/** A broker, in this process (`open`) or another (`connect`). Every failure is a `BrokerError`. */
export interface Keelmq extends AsyncDisposable {
  /** Resolves once the message is as durable as the flush mode promises. */
  send(topic: string, body: Body, options?: SendOptions): Promise<Sent>;
  /** Stores all of the messages or none, across a crash too. Results are in the order given. */
  sendBatch(topic: string, messages: readonly BatchMessage[]): Promise<Sent[]>;
  /** Reads one queue from an offset or a time. Reading removes nothing. */
  read(topic: string, options?: ReadOptions): Promise<Page>;
  /** A message by its id. Fails with `message_not_found` if there is none, or it has expired. */
  get(id: string): Promise<Message>;
  /** Searches all of a topic's queues, by key, by time or both. */
  find(topic: string, options?: FindOptions): Promise<Found>;
  /** Every topic, by name. */
  topics(): Promise<TopicInfo[]>;
  topic(name: string): Promise<TopicInfo>;
  /** Creates a topic or adds queues to it. A first send also creates one, with one queue. */
  putTopic(name: string, options: TopicOptions): Promise<TopicInfo>;
  /** Its messages are gone at once, and their disk when they expire. Made again, it continues its offsets. */
  deleteTopic(name: string): Promise<void>;
  /** Deletes every segment that has expired, whatever the hour. */
  clean(): Promise<Cleaned>;
  status(): Promise<Status>;
  /** Answers without touching the disk. */
  health(): Promise<Health>;
  /** Finishes the sends under way and ends waiting reads. Later calls fail with `stopping`. */
  close(): Promise<void>;
}
