import { toBase64 } from "./base64.ts";
import type { DeadLetter, Delivery } from "./group-types.ts";
import { PLAIN_FIELDS, type PlainField } from "./message-fields.ts";
import type { Message, MessageJson } from "./message-types.ts";

const utf8 = new TextDecoder();
/** A byte-order mark is part of the body, so it is kept. */
const exactUtf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

/** What a delivery or a dead letter has beyond a message. */
type GroupFields = Partial<Omit<Delivery & DeadLetter, keyof Message>>;

export interface BaseMessage extends Pick<Message, PlainField> {}

/**
 * The behaviour of every message, delivery and dead letter. A subclass only supplies the fields, from a stored
 * record, a frame or JSON, and decodes each when it is asked for.
 */
// biome-ignore lint/suspicious/noUnsafeDeclarationMerging: the plain fields come from the table, through definePlainFields
export abstract class BaseMessage implements Message {
  abstract readonly id: string;
  abstract readonly topic: string;
  abstract readonly queue: number;
  abstract readonly offset: number;
  abstract readonly storedAt: number;
  abstract readonly dueAt: number | undefined;
  abstract readonly keys: readonly string[];
  abstract readonly properties: Readonly<Record<string, string>>;
  abstract readonly body: Uint8Array;

  text(): string {
    return utf8.decode(this.body);
  }

  json<T>(): T {
    return JSON.parse(this.text());
  }

  toJSON(): MessageJson {
    const { id, topic, queue, offset, storedAt, dueAt, body } = this;
    const json: Record<string, unknown> =
      offset >= 0 ? { id, topic, queue, offset, storedAt } : { id, topic, queue, storedAt };
    if (dueAt !== undefined) json.dueAt = dueAt;
    json.keys = this.keys;
    copyPlainFields(this, json);
    json.properties = this.properties;
    Object.assign(json, bodyMembersOf(body));
    const { lastError, receipt, attempt, leaseUntil, timeout, firstLeasedAt, attempts, deadAt } =
      this as GroupFields;
    if (lastError !== undefined) json.lastError = lastError;
    if (receipt !== undefined) Object.assign(json, { receipt, attempt, leaseUntil });
    if (timeout !== undefined) json.timeout = timeout;
    if (firstLeasedAt !== undefined) json.firstLeasedAt = firstLeasedAt;
    if (deadAt !== undefined) Object.assign(json, { attempts, deadAt });
    return json as unknown as MessageJson;
  }

  [Symbol.for("nodejs.util.inspect.custom")](): MessageJson {
    return this.toJSON();
  }
}

/** Gives a class a getter for each plain field. They are made once, so reading one walks no table. */
export function definePlainFields<M extends Message>(
  prototype: M,
  getterOf: (name: PlainField) => (this: M) => unknown,
): void {
  for (const name of PLAIN_FIELDS)
    Object.defineProperty(prototype, name, { get: getterOf(name), configurable: true });
}

/** Copies those that are set. */
export function copyPlainFields(message: Message, target: Record<string, unknown>): void {
  for (const name of PLAIN_FIELDS) {
    const value = message[name];
    if (value !== undefined) target[name] = value;
  }
}

/** A body as JSON carries it: as text if it is valid UTF-8. */
export function bodyMembersOf(body: Uint8Array): { body: string } | { bodyBase64: string } {
  try {
    return { body: exactUtf8.decode(body) };
  } catch {
    return { bodyBase64: toBase64(body) };
  }
}
