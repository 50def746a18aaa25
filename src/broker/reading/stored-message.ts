import type { Properties } from "../../api/record/properties.ts";
import { RECORD_PROPERTIES, RecordedMessage } from "../../api/record/recorded-message.ts";
import type { Message } from "../../api/types.ts";
import { codecName, decompress } from "../../store/format/compression.ts";
import { type StoredRecord, SYS_FLAG } from "../../store/format/record.ts";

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
  return isCompressed(record) ? (plainBodyOf(record) ?? record.body) : record.sentBody;
}

/** A message over a copy of its record. What is never asked for is never decoded. */
export class StoredMessage extends RecordedMessage {
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
  readonly #record: StoredRecord;
  #body: Uint8Array | undefined;

  /** `origin` is for a record that lies outside its message's queue: one that is deferred, or was copied forward. */
  constructor(topic: string, record: StoredRecord, origin?: Pick<Message, "queue" | "offset" | "storedAt">) {
    super();
    this.topic = topic;
    this.queue = origin ? origin.queue : record.queueId;
    this.offset = origin ? origin.offset : record.queueOffset;
    this.storedAt = origin ? origin.storedAt : record.storedAt;
    this.#record = record;
  }

  static recordOf(message: Message): StoredRecord {
    return (message as StoredMessage).#record;
  }

  static isCompressed(message: Message): boolean {
    return isCompressed(StoredMessage.recordOf(message));
  }

  /** True only if two messages have the same keys, tag and properties, and no attachment. It decodes nothing. */
  static areAlike(a: Message, b: Message): boolean {
    const areStored = #record in a && #record in b;
    return (
      areStored &&
      a.#record.hasPropertiesOf(b.#record) &&
      a.#record.attachmentBytes === undefined &&
      !(StoredMessage.isCompressed(a) || StoredMessage.isCompressed(b))
    );
  }

  get id(): string {
    return this.#record.id;
  }

  override get properties(): Readonly<Record<string, string>> {
    const isUnreadable = isCompressed(this.#record) && !plainBodyOf(this.#record);
    return isUnreadable
      ? { ...super.properties, [STILL_COMPRESSED]: codecName(this.#record.sysFlag) }
      : super.properties;
  }

  override get attachment(): string | undefined {
    return this.#record.attachment;
  }

  [RECORD_PROPERTIES](): Properties {
    return this.#record.properties;
  }

  get body(): Uint8Array {
    this.#body ??= bodyOf(this.#record);
    return this.#body;
  }
}
