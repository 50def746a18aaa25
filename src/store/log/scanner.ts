import { HEADER } from "../../api/record/fields.ts";
import { getInt64 } from "../../api/record/layout.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { KIB, MIB } from "../../runtime/units.ts";
import type { Bytes, Disk } from "../disk/disk.ts";
import { withFile } from "../disk/files.ts";
import { LONGEST_HEADER_BYTES, MAGIC, PADDING, StoredRecord } from "../format/record.ts";
import { isControlTopic, STORABLE_TOPIC } from "../format/topics.ts";
import { locate, type SegmentRange, segmentPath } from "../mapped/segment-names.ts";
import { type Memory, memoryOf } from "../mapped/write-buffers.ts";

const FIRST_CHUNK_BYTES = 64 * KIB;
const CHUNK_BYTES = 2 * MIB;
const MAGIC_LEAD = Buffer.from([0xda, 0xa3, 0x20]);

export interface Fault {
  readonly offset: number;
  readonly reason: string;
}

type Pieces = AsyncGenerator<{ offset: number; bytes: Bytes }>;

/** Says whether RocketMQ wrote the record at an offset. */
export type IsForeign = (logOffset: number) => boolean;

/** What is wrong with a record whose header is sound, and whose bytes are all in memory. */
export function contentFaultOf(record: StoredRecord, foreign: boolean): string | undefined {
  const fault = record.contentFault(foreign);
  if (fault || !foreign) return fault;
  const { topic } = record;
  if (!STORABLE_TOPIC.test(topic)) return "the record's topic is impossible";
  return isControlTopic(topic) ? record.contentFault(false) : undefined;
}

export function damage(segments: SegmentRange, { offset, reason }: Fault, details: object = {}): BrokerError {
  const { file, position } = locate(segments, offset);
  return new BrokerError("store_damaged", {
    problem: `The log is damaged in ${file} at byte ${position} (log offset ${offset}): ${reason}`,
    remedy: "restore a backup, or stop the broker and run `keelmq repair`, which keeps every readable record",
    details: { file, logOffset: offset, ...details },
  });
}

/** `LogScanner.data`, for a caller that reads no records. */
export function nonZeroPieces(disk: Disk, segments: SegmentRange, from: number, limit?: number): Pieces {
  return new LogScanner(disk, segments, from, () => false).data(from, 0, limit);
}

/** Reads the log forwards with `pread`, which cannot raise a signal, and checks each record. */
export class LogScanner {
  /** The first offset that has not been given out. */
  position: number;
  /** Why the last scan stopped short of its limit. The unwritten end of the log is a fault like any other. */
  fault: Fault | undefined;
  readonly #disk: Disk;
  readonly #segments: SegmentRange;
  readonly #segmentBytes: number;
  readonly #isForeign: IsForeign;
  #buffer = Buffer.alloc(0);
  #chunkBytes = FIRST_CHUNK_BYTES;
  /** The bytes that the record or batch at `position` turned out to need. */
  #neededBytes = 0;

  constructor(disk: Disk, segments: SegmentRange, from: number, isForeign: IsForeign) {
    this.#disk = disk;
    this.#segments = segments;
    this.#segmentBytes = segments.segmentBytes ?? 0;
    this.#isForeign = isForeign;
    this.position = from;
  }

  /**
   * Gives runs of sound records, up to the first fault or to `limit`. A run is valid until the next is asked
   * for. With `wholeBatches`, a fault inside a batch stops the scan at the batch's start.
   */
  async *records(limit: number = this.#segments.end, wholeBatches = false): AsyncGenerator<StoredRecord[]> {
    this.fault = undefined;
    while (this.position < Math.min(limit, this.#segments.end) && !this.fault) {
      const memory = await this.#read(this.position, Math.max(this.#chunkBytes, this.#neededBytes));
      this.#chunkBytes = Math.min(CHUNK_BYTES, this.#chunkBytes * 4);
      this.#neededBytes = 0;
      const records = this.#parse(memory, limit, wholeBatches);
      if (records.length > 0) yield records;
    }
  }

  /** Like `records`, for a range that must be sound. */
  async *soundRecords(limit: number): AsyncGenerator<StoredRecord[]> {
    yield* this.records(limit);
    if (this.fault) throw damage(this.#segments, this.fault);
  }

  /** The sound records at the front of bytes from `position` on that are not in a file yet, with any padding record. */
  soundPart(bytes: Uint8Array, wholeBatches = false): Uint8Array {
    const from = this.position;
    const memory = memoryOf(Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length));
    const last = this.#parse(memory, from + bytes.length, wholeBatches).at(-1);
    const recordsEnd = last ? last.logOffset + last.size : from;
    return bytes.subarray(0, recordsEnd - from + (this.position > recordsEnd ? PADDING.sizeBytes : 0));
  }

  /** Moves to the first sound record after the fault. False, with no move, if there is none. */
  async skipFault(): Promise<boolean> {
    const after = (this.fault?.offset ?? this.position) + 1;
    for await (const { offset, bytes: piece } of this.data(after, HEADER.sizeBytes, this.#segments.end)) {
      const bytes = Buffer.from(piece.buffer, piece.byteOffset, piece.length);
      const { view } = memoryOf(bytes);
      for (let hit = bytes.indexOf(MAGIC_LEAD); hit !== -1; hit = bytes.indexOf(MAGIC_LEAD, hit + 1)) {
        const at = hit - HEADER.at.magic;
        if (at < 0 || at + HEADER.sizeBytes > bytes.length) continue;
        if (getInt64(view, at + HEADER.at.logOffset) !== offset + at) continue;
        const trial = new LogScanner(this.#disk, this.#segments, offset + at, this.#isForeign);
        if ((await trial.records(offset + at + 1).next()).done) continue;
        this.position = offset + at;
        this.fault = undefined;
        return true;
      }
    }
    return false;
  }

  /**
   * The pieces of the log from an offset on that are not all zeros, each running `overlap` into the next.
   * Up to a `limit` it reads every byte, holes too. With none it passes over segments that look blank, which
   * spares a start from reading gigabytes of holes, and is only for what no flush has covered.
   */
  async *data(from: number, overlap = 0, limit?: number): Pieces {
    const end = Math.min(limit ?? this.#segments.end, this.#segments.end);
    for (let start = from; start < end; start = this.#segmentEnd(start)) {
      if (limit === undefined && (await this.#looksBlank(start))) continue;
      for (let offset = start; offset < Math.min(end, this.#segmentEnd(start)); offset += CHUNK_BYTES) {
        const { bytes } = await this.#read(offset, Math.min(CHUNK_BYTES, end - offset) + overlap);
        if (!isZeros(bytes)) yield { offset, bytes };
      }
    }
  }

  /** Reads where appends would have gone first, and then whatever the file system does not call a hole. */
  async #looksBlank(from: number): Promise<boolean> {
    const base = from - (from % this.#segmentBytes);
    const path = segmentPath(this.#segments.directory, base);
    for (let position = from - base, length = FIRST_CHUNK_BYTES; position < this.#segmentBytes; ) {
      if (!isZeros((await this.#read(base + position, length)).bytes)) return false;
      const next = position + length;
      position = (await withFile(this.#disk, path, "read", (file) => file.nextData(next))) ?? Infinity;
      length = CHUNK_BYTES;
    }
    return true;
  }

  #segmentEnd(offset: number): number {
    return offset - (offset % this.#segmentBytes) + this.#segmentBytes;
  }

  /** Up to `length` bytes, stopping at the end of their segment. */
  async #read(offset: number, length: number): Promise<Memory> {
    const { file: path, position } = locate(this.#segments, offset);
    const wanted = Math.min(length, this.#segmentBytes - position);
    if (this.#buffer.length < wanted) this.#buffer = Buffer.allocUnsafeSlow(wanted);
    const bytes = this.#buffer.subarray(0, wanted);
    bytes.fill(0, await withFile(this.#disk, path, "read", (file) => file.read(bytes, position)));
    return memoryOf(bytes);
  }

  #parse(memory: Memory, limit: number, wholeBatches: boolean): StoredRecord[] {
    const start = this.position;
    const segmentEnd = this.#segmentEnd(start);
    const records: StoredRecord[] = [];
    let wholeCount = 0;
    let batchEnd = start;
    for (let offset = start; offset < limit || offset < batchEnd; ) {
      const at = offset - start;
      const room = segmentEnd - offset;
      if (!this.#holds(memory, start, offset + Math.min(room, PADDING.sizeBytes))) break;
      if (offset >= batchEnd && isPadding(memory.view, at, room)) {
        this.position = segmentEnd;
        break;
      }
      if (!this.#holds(memory, start, offset + Math.min(room, LONGEST_HEADER_BYTES))) break;
      const record = new StoredRecord(memory, at);
      const foreign = this.#isForeign(offset);
      let reason = record.headerFault(offset, room - PADDING.sizeBytes);
      if (!reason && !this.#holds(memory, start, Math.max(offset + record.size, batchEnd))) break;
      reason ??= contentFaultOf(record, foreign);
      if (reason) {
        this.fault = { offset, reason };
        break;
      }
      if (wholeBatches && !foreign && offset >= batchEnd) batchEnd = offset + (record.batchBytes ?? 0);
      records.push(record);
      offset += record.size;
      if (offset < batchEnd) continue;
      this.position = offset;
      wholeCount = records.length;
    }
    records.length = wholeCount;
    return records;
  }

  /** Whether the bytes in memory reach `end`. If not, the next read is made large enough. */
  #holds(memory: Memory, start: number, end: number): boolean {
    const segmentEnd = this.#segmentEnd(start);
    if (Math.min(end, segmentEnd) <= start + memory.bytes.length) return true;
    this.#neededBytes = end - this.position + LONGEST_HEADER_BYTES;
    return false;
  }
}

/** If the first byte is zero and each byte equals the next, all are zero. */
function isZeros(bytes: Bytes): boolean {
  return bytes[0] === 0 && Buffer.compare(bytes.subarray(1), bytes.subarray(0, -1)) === 0;
}

export function isPadding(view: DataView, at: number, room: number): boolean {
  if (room < PADDING.sizeBytes) return false;
  return (
    view.getInt32(at + PADDING.at.magic) === MAGIC.padding &&
    view.getInt32(at + PADDING.at.bytesLeft) === room
  );
}
