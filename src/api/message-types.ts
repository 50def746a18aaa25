/** The public types of a message, as it is sent and as it is read. */
import type { Duration, Time } from "../runtime/units.ts";

/** Bytes are stored as they are, a string as UTF-8, and any other value as JSON. */
export type Body = Uint8Array | ArrayBuffer | string | number | boolean | null | object;

export interface SendOptions {
  /** Words to find the message by. A key holds no space. */
  readonly keys?: readonly string[] | undefined;
  /** One label that readers can filter on. */
  readonly tag?: string | undefined;
  /** Messages with one order key share a queue. */
  readonly orderKey?: string | undefined;
  /** From 0, the default, to 9. A group delivers higher ones first. A read keeps the order they were sent in. */
  readonly priority?: number | undefined;
  /** The default is the order key's queue, or else each queue in turn. */
  readonly queue?: number | undefined;
  /** The default is `application/json` for a body stored as JSON, and none otherwise. */
  readonly contentType?: string | undefined;
  readonly properties?: Readonly<Record<string, string>> | undefined;
  /** Text that travels beside the body, and counts toward the body's limit. It is for what does not fit in `properties`. */
  readonly attachment?: string | undefined;
  /** The message joins its queue this much later. */
  readonly delay?: Duration | undefined;
  /** The message joins its queue at this time, or at once if that has passed. */
  readonly at?: Time | undefined;
  /** A later send to the topic with this key stores nothing, and gets this one's answer. */
  readonly idempotencyKey?: string | undefined;
  /** Nobody sees the message until `commit`. */
  readonly prepare?: boolean | undefined;
}

/** Lets a request be tried again without storing anything twice. `connect` does this by itself. */
export interface BatchOptions {
  /** A later batch to the topic with this key stores nothing, and gets this one's answers. */
  readonly idempotencyKey?: string | undefined;
  /** 8 to 64 of `A-Z a-z 0-9 _ -`, chosen at random, and the same for each try. */
  readonly requestKey?: string | undefined;
  /** Set on every try but the first. */
  readonly retry?: boolean | undefined;
  /** Fails with `topic_not_found`, where it would otherwise make the topic. */
  readonly mustExist?: boolean | undefined;
}

export interface BatchMessage extends SendOptions {
  readonly body: Body;
}

export interface Sent {
  readonly id: string;
  readonly topic: string;
  readonly queue: number;
  /** A delayed or prepared message has none yet. */
  readonly offset?: number;
  readonly storedAt: number;
  /** When a delayed message joins its queue. */
  readonly dueAt?: number;
  /** When a prepared message is rolled back, if it is still open. */
  readonly expiresAt?: number;
}

interface MessageFields {
  readonly id: string;
  readonly topic: string;
  readonly queue: number;
  /** -1 while it is delayed. */
  readonly offset: number;
  readonly storedAt: number;
  /** Set if it is or was delayed. */
  readonly dueAt?: number | undefined;
  readonly keys: readonly string[];
  readonly tag?: string | undefined;
  readonly orderKey?: string | undefined;
  /** Left out if it is 0. */
  readonly priority?: number | undefined;
  readonly contentType?: string | undefined;
  readonly properties: Readonly<Record<string, string>>;
  readonly attachment?: string | undefined;
}

/** A message as HTTP carries it: `body` if the bytes are valid UTF-8, else `bodyBase64`. */
export interface MessageJson extends Omit<MessageFields, "offset"> {
  /** Left out while it is delayed. */
  readonly offset?: number;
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
