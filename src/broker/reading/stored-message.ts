import { messageJson } from "../../api/message-json.ts";
import type { Message, MessageJson } from "../../api/types.ts";
import { codecName, decompress } from "../../store/format/compression.ts";
import { isReservedProperty, keysOf, PROPERTY } from "../../store/format/properties.ts";
import { type StoredRecord, SYS_FLAG } from "../../store/format/record.ts";

const decoder = new TextDecoder();

/** Names the codec of a body that would not decompress, and so is given as it was stored. */
const STILL_COMPRESSED = "__kCompressed";

/** A page is measured before its messages are made, and both need the body. Undefined if it would not decompress. */
const plainBodies = new WeakMap<StoredRecord, Uint8Array | undefined>();

export function isCompressed(record: StoredRecord): boolean {
  return (record.sysFlag & SYS_FLAG.compressed) !== 0;
}

function plainBodyOf(record: StoredRecord): Uint8Array | undefined {
  if (!plainBodies.has(record)) plainBodies.set(record, decompress(record.body, record.sysFlag));
  return plainBodies.get(record);
}

/** The body as a reader gets it. */
export function bodyOf(record: StoredRecord): Uint8Array {
  return isCompressed(record) ? (plainBodyOf(record) ?? record.body) : record.body;
}

/** A message over a copy of its record. What is never asked for is never decoded. */
export class StoredMessage implements Message {
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
  readonly #record: StoredRecord;
  #body: Uint8Array | undefined;

  constructor(topic: string, record: StoredRecord, parked?: Pick<Message, "queue" | "offset" | "storedAt">) {
    this.topic = topic;
    this.queue = parked ? parked.queue : record.queueId;
    this.offset = parked ? parked.offset : record.queueOffset;
    this.storedAt = parked ? parked.storedAt : record.storedAt;
    this.#record = record;
  }

  static recordOf(message: Message): StoredRecord {
    return (message as StoredMessage).#record;
  }

  static isCompressed(message: Message): boolean {
    return isCompressed(StoredMessage.recordOf(message));
  }

  /** True only if two messages have the same keys, tag and properties. It decodes nothing. */
  static areAlike(a: Message, b: Message): boolean {
    const areStored = #record in a && #record in b;
    return (
      areStored &&
      a.#record.hasPropertiesOf(b.#record) &&
      !(StoredMessage.isCompressed(a) || StoredMessage.isCompressed(b))
    );
  }

  get id(): string {
    return this.#record.id;
  }

  get dueAt(): number | undefined {
    const dueAt = this.#record.properties.get(PROPERTY.dueAt);
    return dueAt === undefined ? undefined : Number(dueAt);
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
    const pairs = [...this.#record.properties].filter(([name]) => !isReservedProperty(name));
    if (isCompressed(this.#record) && !plainBodyOf(this.#record))
      pairs.push([STILL_COMPRESSED, codecName(this.#record.sysFlag)]);
    return Object.fromEntries(pairs);
  }

  get body(): Uint8Array {
    this.#body ??= bodyOf(this.#record);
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
