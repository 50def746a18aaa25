/** The commit log's record, in RocketMQ's bytes. docs/disk-format.md has the table. */
import { crc32 } from "node:zlib";
import {
  BARE_PROPERTIES_BYTES,
  BATCH_TRAILER,
  CHECKSUM_MASK,
  CHECKSUM_TRAILER,
  HEADER,
  ID_NAME,
  ID_PROPERTY_BYTES,
  NAME_END_BYTE,
  readTrailer,
  VALUE_END_BYTE,
  writeTrailer,
} from "../../api/record/fields.ts";
import { ID_DIGITS } from "../../api/record/ids.ts";
import { layout } from "../../api/record/layout.ts";
import { decodeProperties, PROPERTY, type Properties } from "../../api/record/properties.ts";
import type { Bytes } from "../disk/disk.ts";
import type { Memory } from "../mapped/write-buffers.ts";

/** What ends every finished segment. */
export const PADDING = layout([
  ["bytesLeft", "i32"],
  ["magic", "i32"],
]);

export const MAGIC = { v1: 0xdaa320a7 | 0, v2: 0xdaa320ab | 0, padding: 0xcbd43194 | 0 } as const;

export const SYS_FLAG = {
  compressed: 0x001,
  transactionMask: 0x00c,
  prepared: 0x004,
  rolledBack: 0x00c,
  bornHostIpv6: 0x010,
  storeHostIpv6: 0x020,
  compressionMask: 0x700,
} as const;

export const IPV6_EXTRA_BYTES = 12;
export const LONGEST_HEADER_BYTES: number = HEADER.sizeBytes + 2 * IPV6_EXTRA_BYTES;
/** A header, and the lengths of the topic and of the properties. */
export const SMALLEST_RECORD_BYTES: number = HEADER.sizeBytes + 3;
export const MAX_PROPERTIES_BYTES = 32_767;
const MAX_BYTES_AFTER_BODY = 2 + 255 + 2 + MAX_PROPERTIES_BYTES;

/** The address of both hosts in a record that keelmq's own sender made. Their ports are 0. */
export const LOOPBACK = 0x7f000001;

const AT = HEADER.at;
const UNSOUGHT = -1;

export function checksumOf(bytes: Uint8Array): number {
  return crc32(bytes) & CHECKSUM_MASK;
}

function readInt64(reader: Bytes, at: number): number {
  return reader.readInt32BE(at) * 2 ** 32 + reader.readUInt32BE(at + 4);
}

/** A plain view is much cheaper to make than a `subarray`. */
export function checksumOfRange({ buffer, byteOffset }: Memory, from: number, to: number): number {
  return checksumOf(new Uint8Array(buffer, byteOffset + from, to - from));
}

export interface Host {
  /** 4 or 16 bytes. */
  readonly address: Uint8Array;
  readonly port: number;
}

/** A record in memory. Fields are decoded when asked for, and can be read once `headerFault` and then `contentFault` have found nothing. */
export class StoredRecord {
  readonly #memory: Memory;
  readonly #bytes: Bytes;
  readonly #reader: Bytes;
  readonly #at: number;
  // Found by the checks.
  #bodyAt = 0;
  #bodyBytes = 0;
  #topicAt = 0;
  #topicEnd = 0;
  #idAt = 0;
  #isForeign = false;
  #properties: Properties | undefined;

  constructor(memory: Memory, at: number) {
    this.#memory = memory;
    this.#bytes = memory.bytes;
    this.#reader = memory.reader;
    this.#at = at;
  }

  /** What its bytes lie in, perhaps beside other records. */
  get buffer(): ArrayBufferLike {
    return this.#memory.buffer;
  }

  /** The whole record's length in bytes. */
  get size(): number {
    return this.#reader.readInt32BE(this.#at + AT.totalBytes);
  }

  get bodyChecksum(): number {
    return this.#reader.readInt32BE(this.#at + AT.bodyChecksum);
  }

  get queueId(): number {
    return this.#reader.readInt32BE(this.#at + AT.queueId);
  }

  get flag(): number {
    return this.#reader.readInt32BE(this.#at + AT.flag);
  }

  /** Its offset in its queue. */
  get queueOffset(): number {
    return readInt64(this.#reader, this.#at + AT.queueOffset);
  }

  /** Where it starts in the commit log. */
  get logOffset(): number {
    return readInt64(this.#reader, this.#at + AT.logOffset);
  }

  get sysFlag(): number {
    return this.#reader.readInt32BE(this.#at + AT.sysFlag);
  }

  get bornAt(): number {
    return readInt64(this.#reader, this.#at + AT.bornAt);
  }

  get bornHost(): Host {
    return this.#host(this.#at + AT.bornHost, SYS_FLAG.bornHostIpv6);
  }

  /** When it was stored, in milliseconds since the epoch. */
  get storedAt(): number {
    return readInt64(this.#reader, this.#afterBornHost + AT.storedAt);
  }

  get storeHost(): Host {
    return this.#host(this.#afterBornHost + AT.storeHost, SYS_FLAG.storeHostIpv6);
  }

  get reconsumeTimes(): number {
    return this.#reader.readInt32BE(this.#afterHosts + AT.reconsumeTimes);
  }

  get preparedOffset(): number {
    return readInt64(this.#reader, this.#afterHosts + AT.preparedOffset);
  }

  get bodyBytes(): number {
    return this.#bodyBytes;
  }

  /** The stored bytes, compressed or not. A view of the record's memory. */
  get body(): Uint8Array {
    return new Uint8Array(this.#memory.buffer, this.#memory.byteOffset + this.#bodyAt, this.#bodyBytes);
  }

  /** How much of the end of `body` is an attachment. Undefined if it has none. */
  get attachmentBytes(): number | undefined {
    // Every read asks this. Invariant: keelmq writes that property first, so most records need no search.
    if (!this.#isForeign && !this.#spells(PROPERTY.attachment, this.#topicEnd + 2)) return undefined;
    const stated = this.property(PROPERTY.attachment);
    // A record that RocketMQ wrote can have anything under that name.
    if (stated === undefined || !/^\d+$/.test(stated) || this.sysFlag & SYS_FLAG.compressed) return undefined;
    return Number(stated) <= this.#bodyBytes ? Number(stated) : undefined;
  }

  get attachment(): string | undefined {
    const bytes = this.attachmentBytes;
    const end = this.#bodyAt + this.#bodyBytes;
    return bytes === undefined ? undefined : this.#bytes.toString("utf8", end - bytes, end);
  }

  /** `body` without the attachment. */
  get sentBody(): Uint8Array {
    const { buffer, byteOffset } = this.#memory;
    return new Uint8Array(buffer, byteOffset + this.#bodyAt, this.sentBodyBytes);
  }

  get sentBodyBytes(): number {
    return this.#bodyBytes - (this.attachmentBytes ?? 0);
  }

  /** The whole record. A view of its memory. */
  get bytes(): Uint8Array {
    return new Uint8Array(this.#memory.buffer, this.#memory.byteOffset + this.#at, this.size);
  }

  get topic(): string {
    return this.#bytes.toString("latin1", this.#topicAt, this.#topicEnd);
  }

  get properties(): Properties {
    this.#properties ??= decodeProperties(
      this.#bytes.toString("utf8", this.#topicEnd + 2, this.#at + this.size),
    );
    return this.#properties;
  }

  get propertiesBytes(): number {
    return this.#reader.readInt16BE(this.#topicEnd);
  }

  /** Whether its only properties are an id and a checksum, as most records' are. Cheaper than decoding them. */
  get isBare(): boolean {
    if (this.propertiesBytes !== BARE_PROPERTIES_BYTES) return false;
    const from = this.#topicEnd + 2;
    return this.#isIdAt(from) && this.#bytes[from + ID_PROPERTY_BYTES] === CHECKSUM_TRAILER.name[0];
  }

  /** False if it surely lacks a property that a sender gives. Much cheaper than decoding them, for a name in ASCII. */
  mayHave(name: string): boolean {
    for (
      let at = this.#topicEnd + 2, last = (this.#ownIdAt || this.#at + this.size) - name.length;
      at < last;
      at++
    ) {
      if (this.#bytes[at + name.length] === NAME_END_BYTE && this.#spells(name, at)) return true;
    }
    return false;
  }

  get orderKey(): string | undefined {
    return this.property(PROPERTY.orderKey);
  }

  /** One property that a sender gives. Much cheaper than decoding them all, for a name in ASCII. */
  property(name: string): string | undefined {
    if (this.#properties || this.#isForeign) return this.properties.get(name);
    const bytes = this.#bytes;
    const end = this.#ownIdAt || this.#at + this.size;
    for (let from = this.#topicEnd + 2, to = from; from < end; from = ++to) {
      while (to < end && bytes[to] !== VALUE_END_BYTE) to++;
      const valueAt = from + name.length + 1;
      if (valueAt < to && bytes[valueAt - 1] === NAME_END_BYTE && this.#spells(name, from))
        return bytes.toString("utf8", valueAt, to);
    }
    return undefined;
  }

  /** True only if the two have the same properties, but for their ids and checksums. Neither is decoded. */
  hasPropertiesOf(other: StoredRecord): boolean {
    const from = this.#topicEnd + 2;
    const otherFrom = other.#topicEnd + 2;
    const length = this.#ownIdAt - from;
    if (length < 0 || length !== other.#ownIdAt - otherFrom) return false;
    for (let index = 0; index < length; index++)
      if (this.#bytes[from + index] !== other.#bytes[otherFrom + index]) return false;
    return true;
  }

  /** Whether keelmq's own sender made it: no RocketMQ client's address, flag or codec is in its header. */
  get isNative(): boolean {
    const [reader, at] = [this.#reader, this.#at];
    return (
      !this.#isForeign &&
      reader.readInt32BE(at + AT.magic) === MAGIC.v1 &&
      (this.sysFlag |
        this.flag |
        reader.readInt32BE(at + AT.bornHost + 4) |
        reader.readInt32BE(at + AT.storeHost + 4)) ===
        0 &&
      reader.readInt32BE(at + AT.bornHost) === LOOPBACK &&
      reader.readInt32BE(at + AT.storeHost) === LOOPBACK
    );
  }

  /** Whether it was checked as one that RocketMQ wrote. */
  get isForeign(): boolean {
    return this.#isForeign;
  }

  /** Prepared and rolled-back records belong to no queue. */
  get isQueued(): boolean {
    const type = this.sysFlag & SYS_FLAG.transactionMask;
    return type !== SYS_FLAG.prepared && type !== SYS_FLAG.rolledBack;
  }

  /** The store host and the log offset, in hex: RocketMQ's id for a record's place. */
  get offsetId(): string {
    const { address, port } = this.storeHost;
    const hex = (value: number, digits: number): string => value.toString(16).padStart(digits, "0");
    return (
      Buffer.from(address).toString("hex") +
      hex(port >>> 0, 8) +
      hex(this.logOffset, 16)
    ).toUpperCase();
  }

  get id(): string {
    const at = this.#ownIdAt + ID_NAME.length;
    if (at > ID_NAME.length) return this.#bytes.toString("latin1", at, at + ID_DIGITS);
    return this.properties.get(PROPERTY.id) ?? this.offsetId;
  }

  /** The length of the batch that this record starts, if it is one of keelmq's and starts one. */
  get batchBytes(): number | undefined {
    return readTrailer(this.#bytes, this.#at + this.size - CHECKSUM_TRAILER.sizeBytes, BATCH_TRAILER);
  }

  /** Whether it starts in memory where `other` ends. */
  follows(other: StoredRecord): boolean {
    return this.#memory === other.#memory && this.#at === other.#at + other.size;
  }

  /**
   * Overwrites some properties with separators, which decode to nothing, and renews the checksum. For a copy of a
   * native record that has matched its checksum. Returns whether any was erased.
   */
  eraseProperties(isErased: (name: string) => boolean): boolean {
    const bytes = this.#bytes;
    const checksumAt = this.#at + this.size - CHECKSUM_TRAILER.sizeBytes;
    let hasErased = false;
    for (let from = this.#topicEnd + 2, to = from; from < checksumAt; from = ++to) {
      while (to < checksumAt && bytes[to] !== NAME_END_BYTE && bytes[to] !== VALUE_END_BYTE) to++;
      const name = bytes.toString("latin1", from, to);
      while (to < checksumAt && bytes[to] !== VALUE_END_BYTE) to++;
      if (!isErased(name)) continue;
      bytes.fill(VALUE_END_BYTE, from, to);
      hasErased = true;
    }
    if (hasErased)
      writeTrailer(bytes, checksumAt, CHECKSUM_TRAILER, checksumOfRange(this.#memory, this.#at, checksumAt));
    return hasErased;
  }

  /** Compares without making a string. */
  hasTopic(topic: Uint8Array): boolean {
    const from = this.#topicAt;
    if (this.#topicEnd - from !== topic.length) return false;
    for (let index = 0; index < topic.length; index++)
      if (this.#bytes[from + index] !== topic[index]) return false;
    return true;
  }

  /**
   * What is wrong with the header of a record that should be at `logOffset`, with `room` bytes to fit in.
   * Once this finds nothing, the record's size is fit to allocate by.
   */
  headerFault(logOffset: number, room: number): string | undefined {
    if (room < SMALLEST_RECORD_BYTES) return "there is no room for a record";
    const magic = this.#reader.readInt32BE(this.#at + AT.magic);
    if (magic !== MAGIC.v1 && magic !== MAGIC.v2) return "no record starts here";
    if (this.logOffset !== logOffset) return "the record states another offset";
    const { size } = this;
    const origin = this.#afterHosts;
    this.#bodyAt = origin + HEADER.sizeBytes;
    if (size > room || this.#at + size < this.#bodyAt) return "the record's size is impossible";
    this.#bodyBytes = this.#reader.readInt32BE(origin + AT.bodyBytes);
    const afterBody = this.#at + size - this.#bodyAt - this.#bodyBytes;
    if (this.#bodyBytes < 0 || afterBody < 4 || afterBody > MAX_BYTES_AFTER_BODY) return LENGTHS_FAULT;
    this.#topicAt = this.#bodyAt + this.#bodyBytes + (magic === MAGIC.v2 ? 2 : 1);
    return undefined;
  }

  /**
   * What is wrong with a record whose header is sound and whose bytes are all in memory. One that keelmq
   * wrote must match its whole-record checksum. A `foreign` one is checked as RocketMQ checks it, because
   * RocketMQ copies that property, unchanged, into retries and delayed messages.
   */
  contentFault(foreign: boolean): string | undefined {
    const fault = this.lengthsFault();
    if (fault) return fault;
    if (foreign) {
      this.#isForeign = true;
      this.#idAt = 0;
      if (this.queueId < 0 || !Number.isSafeInteger(this.queueOffset * 32) || this.queueOffset < 0) {
        return "the record's place in its queue is impossible";
      }
      return checksumOf(this.body) === this.bodyChecksum ? undefined : "the body does not match its checksum";
    }
    const end = this.#at + this.size;
    const actual = checksumOfRange(this.#memory, this.#at, end - CHECKSUM_TRAILER.sizeBytes);
    return readTrailer(this.#bytes, end, CHECKSUM_TRAILER) === actual
      ? undefined
      : "the record does not match its checksum";
  }

  /** Both checks, for a record that lies outside the log and under another checksum than its own. */
  shapeFault(room: number, foreign: boolean): string | undefined {
    return (
      this.headerFault(this.logOffset, room) ?? (foreign ? this.contentFault(true) : this.lengthsFault())
    );
  }

  /** The part of `contentFault` that finds the topic and the properties. It looks at no checksum. */
  lengthsFault(): string | undefined {
    const end = this.#at + this.size;
    const lengthAt = this.#bodyAt + this.#bodyBytes;
    const wide = this.#topicAt - lengthAt === 2;
    const topicEnd =
      this.#topicAt + (wide ? this.#reader.readInt16BE(lengthAt) : this.#reader.readInt8(lengthAt));
    this.#topicEnd = topicEnd;
    this.#idAt = UNSOUGHT;
    const addsUp =
      topicEnd > this.#topicAt && topicEnd + 2 <= end && topicEnd + 2 + this.propertiesBytes === end;
    return addsUp ? undefined : LENGTHS_FAULT;
  }

  /** Where the id's property starts, if keelmq wrote it just before the checksum, and otherwise 0. */
  get #ownIdAt(): number {
    if (this.#idAt === UNSOUGHT) this.#idAt = this.#findOwnId();
    return this.#idAt;
  }

  #findOwnId(): number {
    const at = this.#at + this.size - BARE_PROPERTIES_BYTES;
    const from = this.#topicEnd + 2;
    const startsPair = at === from || (at > from && this.#bytes[at - 1] === VALUE_END_BYTE);
    return startsPair && this.#isIdAt(at) ? at : 0;
  }

  /** A producer's own id may not be ASCII, or may be short and have another property fill the same width. */
  #isIdAt(at: number): boolean {
    const end = at + ID_PROPERTY_BYTES - 1;
    if (this.#bytes[end] !== VALUE_END_BYTE || !this.#spells(ID_NAME, at)) return false;
    for (let next = end - ID_DIGITS; next < end; next++)
      if (this.#reader.readInt8(next) <= VALUE_END_BYTE) return false;
    return true;
  }

  #spells(ascii: string, at: number): boolean {
    for (let index = 0; index < ascii.length; index++)
      if (this.#bytes[at + index] !== ascii.charCodeAt(index)) return false;
    return true;
  }

  /** The base position for the header fields after the born host, which an IPv6 address moves. */
  get #afterBornHost(): number {
    return this.#at + (this.sysFlag & SYS_FLAG.bornHostIpv6 ? IPV6_EXTRA_BYTES : 0);
  }

  get #afterHosts(): number {
    return this.#afterBornHost + (this.sysFlag & SYS_FLAG.storeHostIpv6 ? IPV6_EXTRA_BYTES : 0);
  }

  #host(at: number, ipv6Flag: number): Host {
    const length = this.sysFlag & ipv6Flag ? 16 : 4;
    return { address: this.#bytes.subarray(at, at + length), port: this.#reader.readInt32BE(at + length) };
  }
}

const LENGTHS_FAULT = "the record's lengths do not add up";
