import { messageJson } from "../client/message-json.ts";
import type { Message, MessageJson } from "../client/types.ts";
import { isReservedProperty, keysOf, PROPERTY } from "../store/format/properties.ts";
import type { StoredRecord } from "../store/format/record.ts";

const decoder = new TextDecoder();

/** A message over a copy of its record. What is never asked for is never decoded. */
export class StoredMessage implements Message {
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
  readonly #record: StoredRecord;
  #body: Uint8Array | undefined;

  constructor(topic: string, record: StoredRecord) {
    this.topic = topic;
    this.queue = record.queueId;
    this.offset = record.queueOffset;
    this.storedAt = record.storedAt;
    this.#record = record;
  }

  get id(): string {
    return this.#record.id;
  }

  get keys(): readonly string[] {
    return keysOf(this.#record.properties);
  }

  get tag(): string | undefined {
    return this.#record.properties.get(PROPERTY.tag);
  }

  get orderKey(): string | undefined {
    return this.#record.properties.get(PROPERTY.orderKey);
  }

  get contentType(): string | undefined {
    return this.#record.properties.get(PROPERTY.contentType);
  }

  get properties(): Readonly<Record<string, string>> {
    return Object.fromEntries([...this.#record.properties].filter(([name]) => !isReservedProperty(name)));
  }

  get body(): Uint8Array {
    this.#body ??= this.#record.body;
    return this.#body;
  }

  text(): string {
    return decoder.decode(this.body);
  }

  json<T>(): T {
    return JSON.parse(this.text());
  }

  toJSON(): MessageJson {
    return messageJson(this);
  }

  [Symbol.for("nodejs.util.inspect.custom")](): MessageJson {
    return this.toJSON();
  }
}
