import { assert } from "../../runtime/errors.ts";
import { KIB } from "../../runtime/units.ts";
import type { Archive } from "../archive/archive.ts";
import type { ArchiveFile } from "../archive/archive-file.ts";
import { recordAtShare } from "../archive/archived-queue.ts";
import type { StoredRecord } from "../format/record.ts";
import { isControlTopic, isJudgedTopic } from "../format/topics.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import { NO_OFFSETS, OffsetRanges } from "../queues/offset-ranges.ts";
import type { Queues } from "../queues/queues.ts";
import type { Visibility } from "../queues/visibility.ts";
import type { Compactions } from "../reading/compactions.ts";
import type { Reader } from "../reading/reader.ts";
import type { Records } from "../reading/records.ts";
import { type Sizes, visibleOffsets } from "../reading/sizes.ts";
import type { ArchiveKeeper } from "./keeper.ts";
import { offsetsKeptForKeys } from "./kept-keys.ts";

/** Small, since the event loop serves nothing else while a page is copied and checked. */
const PAGE = { limit: 256, maxBytes: 64 * KIB, includesHidden: true };
const SAMPLES = 64;
const LEAST_SAMPLES_OF_A_PART = 2;
/** Its multiples spread evenly, and keep step with no pattern in the records. */
const GOLDEN_RATIO = (Math.sqrt(5) - 1) / 2;

export interface SieveParts {
  readonly queues: Queues;
  readonly archive: Archive;
  readonly records: Records;
  readonly reader: Reader;
  readonly sizes: Sizes;
  readonly compactions: Compactions;
}

/** A queue's offsets from `from` up to `to`. */
export interface Slice {
  readonly queue: ConsumeQueue;
  readonly from: number;
  readonly to: number;
}

/** A slice, as it was hidden at one instant. */
interface Part extends Slice {
  readonly visibility: Visibility;
  /** Where a record may be wanted. Of the rest, only those that the keeper holds are read. */
  readonly candidates: OffsetRanges;
  held: OffsetRanges;
}

/** The queues' offsets whose records lie in the log below an offset. */
export async function slicesOfLog(queues: Iterable<ConsumeQueue>, below: number): Promise<Slice[]> {
  const slices: Slice[] = [];
  for (const queue of [...queues].filter((each) => each.reachesBelow(below) && !each.isBookkeeping))
    slices.push({ queue, from: queue.logMinOffset, to: await queue.firstFrom(below) });
  return slices;
}

/** For files that are neighbours. */
export function slicesOfFiles(queues: Queues, files: readonly ArchiveFile[]): Slice[] {
  const slices = new Map<ConsumeQueue, Slice>();
  for (const { topic, queueId, firstOffset, lastOffset } of files.flatMap((file) => file.queues)) {
    const queue = queues.of(topic, queueId);
    slices.set(queue, { queue, from: slices.get(queue)?.from ?? firstOffset, to: lastOffset + 1 });
  }
  return [...slices.values()];
}

/** The offsets of a slice at which a record may be wanted, for any reason but being held. */
export function candidatesOf({ queue, from, to }: Slice): OffsetRanges {
  if (isJudgedTopic(queue.topic)) return OffsetRanges.between(from, to).minus(queue.visibility.erased);
  return isControlTopic(queue.topic) ? NO_OFFSETS : visibleOffsets(queue, to).within(from, to);
}

/** Whether it takes a look at each record of a queue to tell if it is wanted. */
export function isJudgedByRecord({ topic, visibility }: Pick<ConsumeQueue, "topic" | "visibility">): boolean {
  return isJudgedTopic(topic) || visibility.compaction !== undefined;
}

/**
 * Separates the wanted records of a stretch of the log, or of the archive, from the rest. A record is wanted if readers
 * can see it, or if the keeper holds or wants it. It goes by what was hidden when it was made, which stays hidden.
 */
export class Sieve {
  readonly #sources: SieveParts;
  readonly #keeper: ArchiveKeeper;
  /** Where the stretch starts in the log. */
  readonly #from: number;
  readonly #parts: Part[];
  /** The order keys of the held records, as `topic key`. */
  readonly #heldKeys = new Set<string>();
  #heldBytes = 0;

  constructor(sources: SieveParts, keeper: ArchiveKeeper, from: number, slices: readonly Slice[]) {
    this.#sources = sources;
    this.#keeper = keeper;
    this.#from = from;
    this.#parts = slices.map((slice) => ({
      ...slice,
      visibility: slice.queue.visibility,
      candidates: candidatesOf(slice),
      held: NO_OFFSETS,
    }));
  }

  /**
   * Holds these records, and those that are kept for their keys. A record is held before it is hidden, so a list that
   * is made after the sieve has all that it needs.
   */
  async hold(logOffsets: readonly number[], pause: () => Promise<void>): Promise<void> {
    const byQueue = new Map(this.#parts.map((part) => [part.queue, { part, offsets: [] as number[] }]));
    for (const logOffset of logOffsets) {
      const record = await this.#sources.records.at(logOffset);
      await pause();
      const queue = record && this.#sources.queues.find(record.topic, record.queueId);
      const found = queue && byQueue.get(queue);
      if (!record || !found) continue;
      found.offsets.push(record.queueOffset);
      if (!found.part.candidates.has(record.queueOffset)) this.#heldBytes += record.size;
      if (found.part.visibility.compaction) this.#heldKeys.add(`${record.topic} ${record.orderKey}`);
    }
    const { reader, sizes } = this.#sources;
    for (const { part, offsets } of byQueue.values()) {
      const named = OffsetRanges.ofOffsets(offsets);
      const forKeys = await offsetsKeptForKeys(reader, this.#keeper, part);
      part.held = named.union(forKeys);
      if (!forKeys.isEmpty)
        this.#heldBytes += (
          await sizes.within(part.queue, forKeys.minus(part.candidates).minus(named))
        ).bytes;
    }
  }

  /** The size of the wanted records, at most. It reads none. */
  async mostWantedBytes(): Promise<number> {
    let bytes = this.#heldBytes;
    for (const { queue, candidates } of this.#parts)
      bytes += (await this.#sources.sizes.within(queue, candidates)).bytes;
    return bytes;
  }

  /** The size of the wanted records: exact where offsets alone tell, and otherwise from a sample. */
  async wantedBytes(): Promise<number> {
    const { sizes } = this.#sources;
    const judged = this.#parts.filter(({ queue }) => isJudgedByRecord(queue));
    const samples = Math.max(LEAST_SAMPLES_OF_A_PART, Math.ceil(SAMPLES / judged.length));
    let wanted = this.#heldBytes;
    for (const part of this.#parts) {
      const { bytes } = await sizes.within(part.queue, part.candidates);
      wanted +=
        bytes > 0 && isJudgedByRecord(part.queue) ? bytes * (await this.#wantedShare(part, samples)) : bytes;
    }
    return wanted;
  }

  /** The wanted records that lie between two log offsets, a queue at a time. */
  async *wanted(from: number, to: number, pause: () => Promise<void>): AsyncGenerator<StoredRecord[]> {
    const { reader } = this.#sources;
    for (const part of this.#parts) {
      const { queue } = part;
      const offsets = part.candidates.union(part.held);
      if (offsets.isEmpty) continue;
      for (const [first, end] of offsets.within(
        await reader.offsetFrom(queue, from),
        await reader.offsetFrom(queue, to),
      )) {
        for (let offset = first; offset < end; ) {
          const page = await reader.read(queue, offset, { ...PAGE, end });
          assert(page.nextOffset > offset, "every record of a retiring stretch is acknowledged");
          offset = page.nextOffset;
          const wanted = await this.#wantedOf(part, page.records);
          if (wanted.length > 0) yield wanted;
          await pause();
        }
      }
    }
  }

  /** Once no file has the unwanted records any more, the queues need not remember to hide them. */
  forgetDropped(): void {
    for (const { queue, from, to, visibility, held } of this.#parts) {
      if (visibility.skipped.within(from, to).isEmpty) continue;
      const { gaps, erased } = queue.visibility;
      queue.visibility = queue.visibility.with({
        gaps: gaps.minus(visibility.gaps.within(from, to).minus(held)),
        erased: erased.minus(visibility.erased.within(from, to)),
      });
    }
  }

  async #wantedOf({ queue, visibility, held }: Part, records: StoredRecord[]): Promise<StoredRecord[]> {
    if (!isJudgedByRecord({ topic: queue.topic, visibility })) return records;
    const { compaction } = visibility;
    const standings =
      compaction && (await this.#sources.compactions.standingsOf(queue.topic, compaction, records));
    const wanted: StoredRecord[] = [];
    for (const [index, record] of records.entries()) {
      const standing = standings?.[index];
      const isWanted =
        held.has(record.queueOffset) ||
        standing === "current" ||
        (standing === "deletion" && (await this.#hidesAnother(record))) ||
        (standing === undefined && (await this.#keeper.wantsParked(record)));
      if (isWanted) wanted.push(record);
    }
    return wanted;
  }

  /** A key's deletion stays for as long as an older record of the key is stored, which would show again without it. */
  async #hidesAnother({ topic, orderKey = "" }: StoredRecord): Promise<boolean> {
    if (this.#heldKeys.has(`${topic} ${orderKey}`)) return true;
    return (await this.#sources.compactions.newestOf(topic, orderKey, 0, this.#from)) !== undefined;
  }

  async #wantedShare(part: Part, count: number): Promise<number> {
    const { reader, archive } = this.#sources;
    const { queue, candidates } = part;
    const [from, to] = [candidates.bounds[0], candidates.bounds.at(-1)] as [number, number];
    const samples: StoredRecord[] = [];
    for (let index = 1; index <= count; index++) {
      const share = (index * GOLDEN_RATIO) % 1;
      const record =
        from < queue.logMinOffset
          ? await recordAtShare(archive.partsOf(queue, from, to), from, to, share)
          : await reader.readOne(queue, from + Math.floor(share * (to - from)), true);
      if (record && candidates.has(record.queueOffset)) samples.push(record);
    }
    const sizeOf = (records: StoredRecord[]): number => records.reduce((sum, { size }) => sum + size, 0);
    return samples.length === 0 ? 1 : sizeOf(await this.#wantedOf(part, samples)) / sizeOf(samples);
  }
}
