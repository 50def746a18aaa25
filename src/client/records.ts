/** An answer that holds the log's records as they are, and then a JSON head. docs/http.md describes it. */
import { CHECKSUM_MASK, CHECKSUM_TRAILER, HEADER, readTrailer } from "../api/record/fields.ts";
import { getInt64 } from "../api/record/layout.ts";
import { decodeProperties, PROPERTY, type Properties } from "../api/record/properties.ts";
import { RECORD_PROPERTIES, RecordedMessage } from "../api/record/recorded-message.ts";
import type { Delivery, DeliveryJson } from "../api/types.ts";
import type { LeaseColumns } from "./answer-frames.ts";

export const RECORDS_TYPE = "application/vnd.keelmq.records";

export interface DeliveriesHead extends LeaseColumns {
  /** Left out if no message has one. */
  readonly lastError?: (string | null)[] | undefined;
}

const AT = HEADER.at;
/** A record starts with its size, which is far too small to have this for its first byte. */
const HEAD_START = "{".charCodeAt(0);
/** A value may start with a byte-order mark, which must be kept. */
const decoder = new TextDecoder("utf-8", { ignoreBOM: true });

type Crc32 = (bytes: Uint8Array) => number;

/** Undefined in a browser. Such a client asks for frames, and the broker does the checking. */
function runtimeCrc32(): Crc32 | undefined {
  return globalThis.process?.getBuiltinModule?.("node:zlib")?.crc32;
}

export function canCheckRecords(): boolean {
  return runtimeCrc32() !== undefined;
}

/** Records that have matched their checksums. Each field is decoded when it is asked for. */
export class Records<Head = unknown> {
  readonly head: Head;
  /** Where each record starts. */
  readonly starts: readonly number[];
  readonly view: DataView;
  readonly #buffer: ArrayBuffer;

  private constructor(buffer: ArrayBuffer, view: DataView, starts: number[], head: Head) {
    this.#buffer = buffer;
    this.view = view;
    this.starts = starts;
    this.head = head;
  }

  /** Undefined if a record is damaged. */
  static check<Head>(buffer: ArrayBuffer): Records<Head> | undefined {
    const bytes = new Uint8Array(buffer);
    const view = new DataView(buffer);
    const crc32 = runtimeCrc32() as Crc32;
    const starts: number[] = [];
    let at = 0;
    while (bytes[at] !== HEAD_START) {
      const size = at + HEADER.sizeBytes < bytes.length ? view.getInt32(at + AT.totalBytes) : 0;
      if (size < HEADER.sizeBytes || at + size >= bytes.length) return undefined;
      const actual = crc32(new Uint8Array(buffer, at, size - CHECKSUM_TRAILER.sizeBytes));
      if (readTrailer(bytes, at + size, CHECKSUM_TRAILER) !== (actual & CHECKSUM_MASK)) return undefined;
      starts.push(at);
      at += size;
    }
    return new Records(buffer, view, starts, JSON.parse(decoder.decode(bytes.subarray(at))));
  }

  bodyAt(at: number): Uint8Array {
    return new Uint8Array(this.#buffer, at + HEADER.sizeBytes, this.view.getInt32(at + AT.bodyBytes));
  }

  propertiesAt(at: number): Properties {
    const { view } = this;
    const topicLengthAt = at + HEADER.sizeBytes + view.getInt32(at + AT.bodyBytes);
    const lengthAt = topicLengthAt + 1 + view.getUint8(topicLengthAt);
    return decodeProperties(
      decoder.decode(new Uint8Array(this.#buffer, lengthAt + 2, view.getInt16(lengthAt))),
    );
  }
}

/** A message over its record. Its body is a view of the answer's bytes, made when first used. */
export class RawMessage extends RecordedMessage {
  readonly topic: string;
  readonly queue: number;
  readonly offset: number;
  readonly storedAt: number;
  readonly #records: Records;
  readonly #at: number;
  #body: Uint8Array | undefined;
  #properties: Properties | undefined;

  constructor(topic: string, records: Records, at: number) {
    super();
    const { view } = records;
    this.topic = topic;
    this.queue = view.getInt32(at + AT.queueId);
    this.offset = getInt64(view, at + AT.queueOffset);
    this.storedAt = getInt64(view, at + AT.storedAt);
    this.#records = records;
    this.#at = at;
  }

  get id(): string {
    return this[RECORD_PROPERTIES]().get(PROPERTY.id) as string;
  }

  get body(): Uint8Array {
    this.#body ??= this.#records.bodyAt(this.#at);
    return this.#body;
  }

  [RECORD_PROPERTIES](): Properties {
    this.#properties ??= this.#records.propertiesAt(this.#at);
    return this.#properties;
  }
}

export class RawDelivery extends RawMessage implements Delivery {
  declare readonly toJSON: () => DeliveryJson;
  readonly receipt: string;
  readonly attempt: number;
  readonly leaseUntil: number;
  readonly timeout: number | undefined;
  readonly firstLeasedAt: number | undefined;
  readonly lastError: string | undefined;

  constructor(topic: string, records: Records<DeliveriesHead>, index: number) {
    super(topic, records, records.starts[index] as number);
    const { head } = records;
    this.receipt = head.receipt[index] as string;
    this.attempt = head.attempt[index] as number;
    this.leaseUntil = head.leaseUntil[index] as number;
    this.timeout = head.timeout;
    this.firstLeasedAt = head.firstLeasedAt?.[index] ?? undefined;
    this.lastError = head.lastError?.[index] ?? undefined;
  }
}
