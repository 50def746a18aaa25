import { PROPERTY, tagCodeOf } from "../../api/record/properties.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { MIB } from "../../runtime/units.ts";
import { explainFailure } from "../disk/files.ts";
import { LONGEST_HEADER_BYTES, StoredRecord } from "../format/record.ts";
import type { MappedFileQueue } from "../mapped/mapped-file-queue.ts";
import { type Memory, memoryOf } from "../mapped/write-buffers.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import { FILLER_SIZE, LOST_SIZE } from "../queues/entries.ts";
import type { OffsetRanges } from "../queues/offset-ranges.ts";
import { AT_ONCE, type Loader, type Range } from "./cold-reads.ts";
import { contentFaultOf, damage, type IsForeign } from "./scanner.ts";

/** What this process wrote so lately is taken to be in memory, without asking the kernel. */
const RECENT_BYTES = 16 * MIB;
/** A filter that matches nothing still lets its caller move on. */
const MAX_ENTRIES_SCANNED = 65_536;
const FILTER_STEP_ENTRIES = 4096;

/** The room after a page's records. Whoever sends them on can add a few numbers there, and need not copy them again. */
export const PAGE_SPARE_BYTES = 128;

export interface Selection {
  readonly limit: number;
  /** The first record is read whatever its size. */
  readonly maxBytes: number;
  readonly tags?: readonly string[] | undefined;
  /** Only the records at these log offsets. */
  readonly among?: ReadonlySet<number>;
  /** Leaves the checksums of keelmq's own records to the caller. Their lengths and places are still checked. */
  readonly skipsChecksums?: boolean;
  /** The read stops before this offset. */
  readonly end?: number;
  /** Also gives the records that are hidden from readers and still stored. Erased ones never are. */
  readonly includesHidden?: boolean;
}

export interface RecordPage {
  /** They are copies, which point into no mapping and no cache. */
  readonly records: StoredRecord[];
  readonly nextOffset: number;
}

/** Where some of a queue's records lie. */
interface Locations {
  readonly queueOffsets: number[];
  readonly logOffsets: number[];
  readonly sizes: number[];
  bytes: number;
  nextOffset: number;
}

interface Run extends Range {
  length: number;
}

/** Reads the part of a queue that is in the log: finds records, copies them out of the mappings, and checks each one. */
export class LogReader {
  readonly #files: MappedFileQueue;
  readonly #isForeign: IsForeign;
  readonly #coldReads: Loader;
  readonly #openedAtOffset: number;

  constructor(files: MappedFileQueue, isForeign: IsForeign, coldReads: Loader) {
    this.#coldReads = coldReads;
    this.#files = files;
    this.#isForeign = isForeign;
    this.#openedAtOffset = files.maxOffset;
  }

  /** Passes over the `skipped` offsets. A damaged record ends the page before it. */
  async read(
    queue: ConsumeQueue,
    offset: number,
    selection: Selection,
    skipped: OffsetRanges,
  ): Promise<RecordPage> {
    const locations = await this.#find(queue, offset, selection, skipped);
    const memory = await this.#copy(locations, this.#recentFrom, this.#coldReads);
    return this.#check(queue, locations, memory, selection);
  }

  /** The record that starts at a log offset below the high-water mark. Throws `store_damaged` if it is unsound. */
  async recordAt(logOffset: number): Promise<StoredRecord> {
    const record = await this.probe(logOffset);
    if (record) return record;
    throw damage(this.#files.range, { offset: logOffset, reason: "no sound header starts here" });
  }

  /** Like `recordAt`, for an offset that may be anywhere. Undefined if no record's header is there. */
  async probe(logOffset: number): Promise<StoredRecord | undefined> {
    const file = this.#files.findByOffset(logOffset);
    const room = file ? file.baseOffset + file.wrotePosition - logOffset : 0;
    if (room <= 0) return undefined;
    // Always ask the kernel whether the page is in memory: past a segment's padding it may have no block.
    const copy = async (bytes: number): Promise<StoredRecord> =>
      new StoredRecord(
        await this.#copy(
          { logOffsets: [logOffset], sizes: [bytes], bytes },
          Number.POSITIVE_INFINITY,
          AT_ONCE,
        ),
        0,
      );
    const header = await copy(Math.min(room, LONGEST_HEADER_BYTES));
    if (header.headerFault(logOffset, room)) return undefined;
    const record = await copy(header.size);
    const reason = record.headerFault(logOffset, room) ?? contentFaultOf(record, this.#isForeign(logOffset));
    if (reason) throw damage(this.#files.range, { offset: logOffset, reason });
    return record;
  }

  get #recentFrom(): number {
    return Math.max(this.#openedAtOffset, this.#files.maxOffset - RECENT_BYTES);
  }

  async #find(
    queue: ConsumeQueue,
    offset: number,
    selection: Selection,
    skipped: OffsetRanges,
  ): Promise<Locations> {
    const { limit, maxBytes, tags, among } = selection;
    const tagCodes = tags?.map(tagCodeOf);
    const end = Math.min(queue.maxOffset, selection.end ?? Number.POSITIVE_INFINITY);
    const locations: Locations = {
      queueOffsets: [],
      logOffsets: [],
      sizes: [],
      bytes: 0,
      nextOffset: offset,
    };
    for (
      let scanned = 0;
      scanned < MAX_ENTRIES_SCANNED && locations.nextOffset < end && locations.sizes.length < limit;
    ) {
      const [from, to] = skipped.gapFrom(locations.nextOffset);
      locations.nextOffset = Math.min(from, end);
      if (from >= end) break;
      const wanted = tagCodes || among ? FILTER_STEP_ENTRIES : limit - locations.sizes.length;
      const entries = await queue.entries(from, Math.min(wanted, end - from, to - from));
      scanned += entries.count;
      const firstLogOffset = this.#files.minOffset;
      for (let index = 0; index < entries.count && locations.sizes.length < limit; index++) {
        const size = entries.recordBytes(index);
        const isGone = size === FILLER_SIZE || entries.logOffset(index) < firstLogOffset;
        if (isGone) {
          // An expired message must not be passed in silence. The cleaner can overtake a read, and on a full
          // disk a segment goes before its queues have followed.
          if (queue.reachesBelow(firstLogOffset)) await queue.follow(firstLogOffset);
          if (offset < queue.logMinOffset) throw offsetExpired(queue, offset);
        }
        if (size === LOST_SIZE && !isGone) {
          if (locations.bytes > 0) return locations;
          throw this.#damage(entries.logOffset(index), locations.nextOffset, "no sound record starts here");
        }
        if (
          !isGone &&
          (!among || among.has(entries.logOffset(index))) &&
          (!tagCodes || tagCodes.includes(entries.tagCode(index)))
        ) {
          if (locations.bytes > 0 && locations.bytes + size > maxBytes) return locations;
          locations.queueOffsets.push(locations.nextOffset);
          locations.logOffsets.push(entries.logOffset(index));
          locations.sizes.push(size);
          locations.bytes += size;
        }
        locations.nextOffset++;
      }
    }
    return locations;
  }

  /** Neighbours in the log are copied in one piece. */
  async #copy(
    { logOffsets, sizes, bytes }: Pick<Locations, "logOffsets" | "sizes" | "bytes">,
    recent: number,
    loader: Loader,
  ): Promise<Memory> {
    const runs: Run[] = [];
    let runEnd = -1;
    logOffsets.forEach((logOffset, index) => {
      const size = sizes[index] as number;
      if (logOffset === runEnd) (runs[runs.length - 1] as Run).length += size;
      else {
        const file = this.#files.findByOffset(logOffset);
        if (!file) throw damage(this.#files.range, { offset: logOffset, reason: "the segment is missing" });
        runs.push({ file, position: logOffset - file.baseOffset, length: size });
      }
      runEnd = logOffset + size;
    });
    // Under `async`, a message can be seen while it is still in a write buffer.
    if (runEnd > this.#files.committedOffset)
      await this.#files.commit().catch((error: unknown) => Promise.reject(explainFailure(error)));

    const cold = runs.filter(({ file, position, length }) => {
      return file.baseOffset + position < recent && !file.isResident(position, length);
    });
    if (cold.length > 0) await loader.load(cold);

    const memory = memoryOf(Buffer.allocUnsafeSlow(bytes + PAGE_SPARE_BYTES).fill(0, bytes));
    let at = 0;
    for (const { file, position, length } of runs) {
      file.read(new Uint8Array(memory.buffer, memory.byteOffset + at, length), position);
      at += length;
    }
    return memory;
  }

  #check(
    queue: ConsumeQueue,
    locations: Locations,
    memory: Memory,
    { tags, skipsChecksums }: Selection,
  ): RecordPage {
    const records: StoredRecord[] = [];
    for (let index = 0, at = 0; index < locations.sizes.length; index++) {
      const size = locations.sizes[index] as number;
      const logOffset = locations.logOffsets[index] as number;
      const queueOffset = locations.queueOffsets[index] as number;
      const record = new StoredRecord(memory, at);
      at += size;
      const isForeign = this.#isForeign(logOffset);
      const reason =
        record.headerFault(logOffset, size) ??
        (skipsChecksums && !isForeign ? record.lengthsFault() : contentFaultOf(record, isForeign)) ??
        positionFault(record, queue, queueOffset);
      if (reason) {
        if (records.length > 0) return { records, nextOffset: queueOffset };
        throw this.#damage(logOffset, queueOffset, reason);
      }
      // Two tags can share a code.
      if (!tags || tags.includes(record.properties.get(PROPERTY.tag) ?? "")) records.push(record);
    }
    return { records, nextOffset: locations.nextOffset };
  }

  #damage(logOffset: number, offset: number, reason: string): BrokerError {
    return damage(this.#files.range, { offset: logOffset, reason }, { offset, nextOffset: offset + 1 });
  }
}

/** Finds damage in the header of a record that RocketMQ wrote, which no checksum covers. */
function positionFault(record: StoredRecord, queue: ConsumeQueue, queueOffset: number): string | undefined {
  const agrees =
    record.queueOffset === queueOffset &&
    record.queueId === queue.queueId &&
    record.hasTopic(queue.topicBytes);
  return agrees ? undefined : "the record states another place than it had when its queue was written";
}

export function offsetExpired(queue: ConsumeQueue, offset: number): BrokerError {
  return new BrokerError("offset_expired", {
    problem: `Offset ${offset} of queue ${queue.queueId} of ${queue.topic} has expired`,
    remedy: `read from ${queue.minOffset}, the oldest that is left`,
    details: { minOffset: queue.minOffset },
  });
}
