import { PROPERTY } from "../../api/record/properties.ts";
import { hasCode } from "../../runtime/errors.ts";
import { KIB } from "../../runtime/units.ts";
import { firstOffsetFrom, recordsBetween } from "../archive/archived-queue.ts";
import { unshared } from "../archive/blocks.ts";
import type { StoredRecord } from "../format/record.ts";
import { offsetExpired, PAGE_SPARE_BYTES, type RecordPage, type Selection } from "../log/reader.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import type { OffsetRanges } from "../queues/offset-ranges.ts";
import type { Visibility } from "../queues/visibility.ts";
import type { Compactions } from "./compactions.ts";
import type { RecordSources, Records } from "./records.ts";

/** A read that finds only records to pass over still returns, and lets its caller move on. */
const MOST_PASSED_RECORDS = 8192;
/** Once compaction has thinned a step out, the next ones read at least this much. */
const LEAST_STEP = { limit: 256, maxBytes: 256 * KIB };

/** Reads queues as their readers see them: from the archive and on into the log, without what is hidden. */
export class Reader {
  readonly #sources: RecordSources;
  readonly #records: Records;
  readonly #compactions: Compactions;

  constructor(sources: RecordSources, records: Records, compactions: Compactions) {
    this.#sources = sources;
    this.#records = records;
    this.#compactions = compactions;
  }

  /** Reads from an offset no higher than the queue's maximum. A damaged record ends the page before it. */
  async read(queue: ConsumeQueue, offset: number, selection: Selection): Promise<RecordPage> {
    const { archive, logReader } = this.#sources;
    for (;;) {
      if (offset < queue.minOffset && !selection.includesHidden) throw offsetExpired(queue, offset);
      const { visibility, logMinOffset } = queue;
      const { version } = archive;
      try {
        if (offset >= logMinOffset && !visibility.compaction)
          return await logReader.read(queue, offset, selection, skippedBy(visibility, selection));
        const page = await this.#readInSteps(queue, offset, selection, visibility);
        if (archive.version === version) return page;
      } catch (error) {
        // If the cleaner moved or deleted the records meanwhile, that is the real cause of any error.
        if (archive.version === version && queue.logMinOffset === logMinOffset) throw error;
      }
    }
  }

  /** The record at one offset. Undefined if there is none, or it is hidden and `includesHidden` is not set. */
  async readOne(
    queue: ConsumeQueue,
    offset: number,
    includesHidden = false,
  ): Promise<StoredRecord | undefined> {
    return (await this.read(queue, offset, { limit: 1, maxBytes: 0, end: offset + 1, includesHidden }))
      .records[0];
  }

  /** The first record at or after an offset that is still stored, hidden or not. */
  async firstStored(
    queue: ConsumeQueue,
    offset: number,
    end: number = queue.maxOffset,
  ): Promise<StoredRecord | undefined> {
    for (let next = offset; next < Math.min(end, queue.maxOffset); ) {
      const page = await this.read(queue, next, { limit: 1, maxBytes: 0, end, includesHidden: true });
      if (page.records[0]) return page.records[0];
      next = page.nextOffset;
    }
    return undefined;
  }

  /** The offset of the first message stored at or after a time, or else `end`. The search starts at `from`. */
  async offsetAt(
    queue: ConsumeQueue,
    timeMs: number,
    from = 0,
    end: number = queue.maxOffset,
  ): Promise<number> {
    // Records before this are too early, which spares reading them cold.
    const earliest = await this.offsetFrom(queue, this.logOffsetSince(timeMs));
    let [low, high] = [Math.min(end, Math.max(from, earliest)), end];
    while (Math.max(low, queue.minOffset) < high) {
      const middle = Math.floor((Math.max(low, queue.minOffset) + high) / 2);
      const record = await this.firstStored(queue, middle, high);
      if (record && record.storedAt < timeMs) low = record.queueOffset + 1;
      else high = middle;
    }
    return Math.max(low, queue.minOffset);
  }

  /** No record below this log offset was stored at or after the time. */
  logOffsetSince(timeMs: number): number {
    const { archive, log } = this.#sources;
    const file = archive.files.find(({ newestAt }) => newestAt >= timeMs);
    return file?.from ?? log.files.findByTime(timeMs)?.baseOffset ?? 0;
  }

  /** The offset of a queue's first stored record at or after a log offset, or its next offset. */
  offsetFrom(queue: ConsumeQueue, logOffset: number): Promise<number> {
    return this.#records.whileStable(async () => {
      const archived = this.#sources.archive.partsOf(queue, 0, queue.logMinOffset);
      const offset = await firstOffsetFrom(archived, logOffset);
      return offset !== undefined && offset < queue.logMinOffset ? offset : queue.firstFrom(logOffset);
    }, queue);
  }

  /** Whether readers of its queue can see a stored record. */
  async isVisible(record: StoredRecord): Promise<boolean> {
    const { topic, queueId, queueOffset } = record;
    const queue = this.#sources.queues.find(topic, queueId);
    if (!queue || queueOffset < queue.minOffset || queue.visibility.skipped.has(queueOffset)) return false;
    const { compaction } = queue.visibility;
    return !compaction || (await this.#compactions.standingsOf(topic, compaction, [record]))[0] === "current";
  }

  /** The record that starts at a log offset below the high-water mark. Throws `store_damaged` if it is unsound. */
  recordAt(logOffset: number): Promise<StoredRecord> {
    return this.#sources.logReader.recordAt(logOffset);
  }

  /** Like `recordAt`, for an offset that may be anywhere in the log. Undefined if no record's header is there. */
  probe(logOffset: number): Promise<StoredRecord | undefined> {
    return this.#sources.logReader.probe(logOffset);
  }

  /** Fills a page from as many reads as it takes, since each may end at the archive's end, or be thinned out. */
  async #readInSteps(
    queue: ConsumeQueue,
    offset: number,
    selection: Selection,
    visibility: Visibility,
  ): Promise<RecordPage> {
    const { limit, maxBytes, includesHidden } = selection;
    const compaction = includesHidden ? undefined : visibility.compaction;
    const skipped = skippedBy(visibility, selection);
    const end = Math.min(selection.end ?? Number.POSITIVE_INFINITY, queue.maxOffset);
    const records: StoredRecord[] = [];
    let [next, bytes, passed] = [offset, 0, 0];
    while (next < end && records.length < limit && passed < MOST_PASSED_RECORDS) {
      const least = passed > 0 ? LEAST_STEP : { limit: 1, maxBytes: 0 };
      const step = {
        ...selection,
        limit: Math.max(least.limit, limit - records.length),
        maxBytes: Math.max(least.maxBytes, maxBytes - bytes),
        end,
        // Compaction must not act on a key that no checksum has covered.
        skipsChecksums: selection.skipsChecksums === true && !compaction,
      };
      const reading =
        next < queue.logMinOffset
          ? this.#readArchive(queue, next, step, skipped)
          : this.#sources.logReader.read(queue, next, step, skipped);
      const page = await reading.catch((error: unknown) => {
        if (records.length === 0 || !hasCode(error, "store_damaged")) throw error;
      });
      if (!page) break;
      const standings =
        compaction && (await this.#compactions.standingsOf(queue.topic, compaction, page.records));
      for (const [index, record] of page.records.entries()) {
        if (standings && standings[index] !== "current") passed++;
        else if (records.length === limit || (bytes > 0 && bytes + record.size > maxBytes))
          return { records, nextOffset: record.queueOffset };
        else {
          records.push(record);
          bytes += record.size;
        }
      }
      next = page.nextOffset;
      // A step that its tags thinned out has done enough for one read, unless it only reached the archive's end.
      if (page.records.length === 0 && next !== queue.logMinOffset) break;
    }
    return { records, nextOffset: next };
  }

  async #readArchive(
    queue: ConsumeQueue,
    offset: number,
    selection: Selection,
    skipped: OffsetRanges,
  ): Promise<RecordPage> {
    const { limit, maxBytes, tags, among } = selection;
    const end = Math.min(selection.end ?? Number.POSITIVE_INFINITY, queue.logMinOffset);
    const chosen: StoredRecord[] = [];
    const pageUpTo = (nextOffset: number): RecordPage => ({
      records: unshared(chosen, PAGE_SPARE_BYTES),
      nextOffset,
    });
    let [next, bytes, passed] = [offset, 0, 0];
    try {
      while (next < end) {
        const [from, gapAt] = skipped.gapFrom(next);
        const to = Math.min(gapAt, end);
        const parts = this.#sources.archive.partsOf(queue, from, to);
        for await (const records of recordsBetween(
          parts,
          from,
          to,
          maxBytes === 0 ? 0 : limit - chosen.length,
        )) {
          for (const record of records) {
            const { queueOffset, size } = record;
            if (bytes > 0 && bytes + size > maxBytes) return pageUpTo(queueOffset);
            next = queueOffset + 1;
            if (
              (!among || among.has(record.logOffset)) &&
              (!tags || tags.includes(record.properties.get(PROPERTY.tag) ?? ""))
            ) {
              bytes += size;
              if (chosen.push(record) === limit) return pageUpTo(next);
            } else if (++passed === MOST_PASSED_RECORDS) return pageUpTo(next);
          }
        }
        next = to;
      }
    } catch (error) {
      if (chosen.length === 0 || !hasCode(error, "store_damaged")) throw error;
    }
    return pageUpTo(next);
  }
}

function skippedBy(visibility: Visibility, { includesHidden }: Selection): OffsetRanges {
  return includesHidden ? visibility.erased : visibility.skipped;
}
