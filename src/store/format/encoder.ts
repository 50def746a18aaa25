import {
  BARE_PROPERTIES_BYTES,
  BATCH_TRAILER,
  CHECKSUM_TRAILER,
  copyShort,
  HEADER,
  ID_NAME,
  ID_PROPERTY_BYTES,
  VALUE_END_BYTE,
  writeTrailer,
} from "../../api/record/fields.ts";
import { ID_PREFIX_DIGITS } from "../../api/record/ids.ts";
import { setInt64 } from "../../api/record/layout.ts";
import { encodeProperties, PROPERTY, type Properties, tagCodeOf } from "../../api/record/properties.ts";
import { assert } from "../../runtime/errors.ts";
import type { Memory } from "../mapped/write-buffers.ts";
import {
  checksumOf,
  checksumOfRange,
  type Host,
  IPV6_EXTRA_BYTES,
  LOOPBACK,
  MAGIC,
  MAX_PROPERTIES_BYTES,
  PADDING,
  SMALLEST_RECORD_BYTES,
  SYS_FLAG,
} from "./record.ts";

const AT = HEADER.at;
const MAX_TOPIC_BYTES = 127;
/** Two hex digits for each byte, as a big-endian 16-bit number. */
const HEX_PAIRS = Uint16Array.from({ length: 256 }, (_, byte) =>
  Buffer.from(byte.toString(16).toUpperCase().padStart(2, "0")).readUInt16BE(),
);

/** The header fields that a copy keeps from the record it copies. A new message has none. */
export interface Origin {
  readonly flag: number;
  readonly sysFlag: number;
  readonly bornAt: number;
  readonly bornHost: Host;
  readonly storeHost: Host;
  readonly reconsumeTimes: number;
  readonly preparedOffset: number;
}

interface Encoded {
  readonly of: Properties | undefined;
  readonly text: string;
  readonly bytes: number;
  readonly tagCode: number;
  readonly id: string | undefined;
}

const NO_PROPERTIES: Encoded = { of: undefined, text: "", bytes: 0, tagCode: 0, id: undefined };
let lastEncoded = NO_PROPERTIES;

/** A map of properties never changes once a draft uses it, so drafts that share a map share its encoding. */
function encodedOf(of: Properties): Encoded {
  if (lastEncoded.of === of) return lastEncoded;
  const text = encodeProperties(of);
  const tagCode = tagCodeOf(of.get(PROPERTY.tag));
  lastEncoded = { of, text, bytes: Buffer.byteLength(text), tagCode, id: of.get(PROPERTY.id) };
  return lastEncoded;
}

/** A record that is yet to be appended. As much as possible is worked out before the append. */
export class Draft {
  body: Uint8Array | string;
  bodyBytes: number;
  readonly properties: Properties | undefined;
  readonly propertiesText: string;
  readonly propertiesBytes: number;
  readonly tagCode: number;
  /** Set when the properties carry an id already, as a copy's do. */
  readonly givenId: string | undefined;
  readonly origin: Origin | undefined;
  /** Where the record starts in the commit log. The append sets it. */
  logOffset = 0;
  /** Its offset in its queue. The append sets it. */
  queueOffset = 0;
  /** The whole record's length in bytes. The append sets it. */
  size = 0;

  constructor(body: Uint8Array | string, properties?: Properties, origin?: Origin) {
    this.body = body;
    this.bodyBytes = typeof body === "string" ? Buffer.byteLength(body) : body.length;
    this.properties = properties;
    const encoded = properties ? encodedOf(properties) : NO_PROPERTIES;
    this.propertiesText = encoded.text;
    this.propertiesBytes = encoded.bytes;
    this.tagCode = encoded.tagCode;
    this.givenId = encoded.id;
    this.origin = origin;
  }

  /** Makes it the draft of another record with the same properties. */
  reuseFor(body: Uint8Array): this {
    this.body = body;
    this.bodyBytes = body.length;
    return this;
  }

  /** For a draft that has to wait: its sender may reuse the bytes meanwhile. */
  copyBody(): void {
    if (typeof this.body !== "string") this.body = new Uint8Array(this.body);
  }

  /** The length of the properties as stored, without a batch's marker. */
  get storedPropertiesBytes(): number {
    return (
      this.propertiesBytes + (this.givenId === undefined ? BARE_PROPERTIES_BYTES : CHECKSUM_TRAILER.sizeBytes)
    );
  }

  /** The record's size under a topic of this length, without a batch's marker. */
  sizeUnder(topicBytes: number): number {
    assert(topicBytes <= MAX_TOPIC_BYTES, "a topic fits the length field of a V1 record");
    assert(
      this.storedPropertiesBytes + BATCH_TRAILER.sizeBytes <= MAX_PROPERTIES_BYTES,
      "properties fit their length field",
    );
    const { origin } = this;
    const hosts = origin ? origin.bornHost.address.length + origin.storeHost.address.length - 8 : 0;
    return SMALLEST_RECORD_BYTES + hosts + this.bodyBytes + topicBytes + this.storedPropertiesBytes;
  }
}

/** Where a record goes, beyond the offsets that its draft holds. */
export interface Destination {
  readonly topicBytes: Uint8Array;
  readonly queueId: number;
}

/** Writes V1 records straight into their segment. Each gets an id, and ends in a checksum of the whole. */
export class RecordEncoder {
  /** `UNIQ_KEY`, 0x01 and the part of the id that an epoch's messages share. */
  readonly #idHead: Uint8Array;

  constructor(idPrefix: string) {
    assert(idPrefix.length === ID_PREFIX_DIGITS, "an id has 32 digits");
    this.#idHead = new Uint8Array(Buffer.from(ID_NAME + idPrefix));
  }

  /** `batchBytes` is the whole batch's length for its first record, and otherwise 0. */
  encode(
    memory: Memory,
    at: number,
    draft: Draft,
    to: Destination,
    storedAt: number,
    batchBytes: number,
  ): void {
    const { bytes, view } = memory;
    view.setInt32(at + AT.totalBytes, draft.size);
    view.setInt32(at + AT.magic, MAGIC.v1);
    view.setInt32(at + AT.queueId, to.queueId);
    setInt64(view, at + AT.queueOffset, draft.queueOffset);
    setInt64(view, at + AT.logOffset, draft.logOffset);
    const { body, bodyBytes, origin } = draft;
    const shift = origin
      ? writeOrigin(bytes, view, at, origin, storedAt)
      : writeNewOrigin(view, at, storedAt);
    view.setInt32(at + shift + AT.bodyBytes, bodyBytes);

    let next = at + shift + HEADER.sizeBytes;
    if (typeof body === "string") bytes.write(body, next, bodyBytes);
    else bytes.set(body, next);
    const checksum =
      typeof body === "string" ? checksumOfRange(memory, next, next + bodyBytes) : checksumOf(body);
    view.setInt32(at + AT.bodyChecksum, checksum);
    next += bodyBytes;

    bytes[next] = to.topicBytes.length;
    next = copyShort(bytes, next + 1, to.topicBytes);
    const propertiesBytes = at + draft.size - next - 2;
    view.setInt16(next, propertiesBytes);
    next += 2;
    if (draft.propertiesBytes > 0) next += bytes.write(draft.propertiesText, next, draft.propertiesBytes);
    if (draft.givenId === undefined) next = this.#writeId(bytes, view, next, draft.logOffset);
    if (batchBytes > 0) next = writeTrailer(bytes, next, BATCH_TRAILER, batchBytes);
    writeTrailer(bytes, next, CHECKSUM_TRAILER, checksumOfRange(memory, at, next));
  }

  #writeId(bytes: Uint8Array, view: DataView, at: number, logOffset: number): number {
    const digitsAt = copyShort(bytes, at, this.#idHead);
    writeHex32(view, digitsAt, Math.floor(logOffset / 2 ** 32));
    writeHex32(view, digitsAt + 8, logOffset >>> 0);
    bytes[digitsAt + 16] = VALUE_END_BYTE;
    return at + ID_PROPERTY_BYTES;
  }
}

export function encodePadding({ view }: Memory, at: number, bytesLeft: number): void {
  view.setInt32(at + PADDING.at.bytesLeft, bytesLeft);
  view.setInt32(at + PADDING.at.magic, MAGIC.padding);
}

/** The origin of a message that is made here and now: loopback hosts with no port, and no flags. */
function writeNewOrigin(view: DataView, at: number, storedAt: number): number {
  view.setInt32(at + AT.flag, 0);
  view.setInt32(at + AT.sysFlag, 0);
  setInt64(view, at + AT.bornAt, storedAt);
  view.setInt32(at + AT.bornHost, LOOPBACK);
  view.setInt32(at + AT.bornHost + 4, 0);
  setInt64(view, at + AT.storedAt, storedAt);
  view.setInt32(at + AT.storeHost, LOOPBACK);
  view.setInt32(at + AT.storeHost + 4, 0);
  view.setInt32(at + AT.reconsumeTimes, 0);
  setInt64(view, at + AT.preparedOffset, 0);
  return 0;
}

/** Returns how far IPv6 hosts have moved the fields after them. */
function writeOrigin(
  bytes: Uint8Array,
  view: DataView,
  at: number,
  origin: Origin,
  storedAt: number,
): number {
  let sysFlag = origin.sysFlag & ~(SYS_FLAG.bornHostIpv6 | SYS_FLAG.storeHostIpv6);
  let shift = 0;
  const writeHost = (position: number, { address, port }: Host, ipv6Flag: number): void => {
    view.setInt32(copyShort(bytes, at + shift + position, address), port);
    if (address.length === 4) return;
    sysFlag |= ipv6Flag;
    shift += IPV6_EXTRA_BYTES;
  };
  view.setInt32(at + AT.flag, origin.flag);
  setInt64(view, at + AT.bornAt, origin.bornAt);
  writeHost(AT.bornHost, origin.bornHost, SYS_FLAG.bornHostIpv6);
  setInt64(view, at + shift + AT.storedAt, storedAt);
  writeHost(AT.storeHost, origin.storeHost, SYS_FLAG.storeHostIpv6);
  view.setInt32(at + AT.sysFlag, sysFlag);
  view.setInt32(at + shift + AT.reconsumeTimes, origin.reconsumeTimes);
  setInt64(view, at + shift + AT.preparedOffset, origin.preparedOffset);
  return shift;
}

function writeHex32(view: DataView, at: number, value: number): void {
  view.setInt32(
    at,
    ((HEX_PAIRS[value >>> 24] as number) << 16) | (HEX_PAIRS[(value >>> 16) & 0xff] as number),
  );
  view.setInt32(
    at + 4,
    ((HEX_PAIRS[(value >>> 8) & 0xff] as number) << 16) | (HEX_PAIRS[value & 0xff] as number),
  );
}
