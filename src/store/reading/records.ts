import type { Archive } from "../archive/archive.ts";
import { unshared } from "../archive/blocks.ts";
import type { StoredRecord } from "../format/record.ts";
import type { CommitLog } from "../log/commit-log.ts";
import type { LogReader } from "../log/reader.ts";
import type { KeyIndex } from "../lookup/key-index.ts";
import { compareHits, type Hit, type Span } from "../lookup/pairs.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import type { Queues } from "../queues/queues.ts";

export interface RecordSources {
  readonly log: CommitLog;
  readonly logReader: LogReader;
  readonly archive: Archive;
  readonly queues: Queues;
  readonly index: KeyIndex;
}

/** Finds records by log offset and by term, in the log and in the archive alike. Hidden ones too, unless erased. */
export class Records {
  readonly #sources: RecordSources;

  constructor(sources: RecordSources) {
    this.#sources = sources;
  }

  /** The record at an offset that a queue, an index or the state gave. Undefined if it is no longer stored. */
  at(logOffset: number): Promise<StoredRecord | undefined> {
    return this.#read(logOffset, () => this.#sources.logReader.recordAt(logOffset));
  }

  /** Like `at`, for an offset that anyone can make up. In the log, it may find a record's image inside a body. */
  probe(logOffset: number): Promise<StoredRecord | undefined> {
    return this.#read(logOffset, () => this.#sources.logReader.probe(logOffset));
  }

  /**
   * The first entries of a span, in order. Some may point at records that are gone, or not yet acknowledged.
   * With `topic`, archive files that have none of its records are passed over.
   */
  find(span: Span, topic?: string): Promise<Hit[]> {
    const { index, archive } = this.#sources;
    const isExact = span.term === span.lastTerm;
    return this.whileStable(async () => {
      // The index first: it drops its entries only after the archive has them.
      const hits = await index.find(span);
      const archived: Hit[] = [];
      for (const file of topic === undefined ? archive.files : archive.filesOf(topic)) {
        if (isExact && archived.length >= span.limit) break;
        if (!isExact || file.to > span.logOffset) archived.push(...(await file.find(span)));
      }
      if (archived.length === 0) return hits;
      const all = [...archived, ...hits].sort(compareHits);
      return all
        .filter((hit, at) => at === 0 || compareHits(hit, all[at - 1] as Hit) !== 0)
        .slice(0, span.limit);
    });
  }

  /** The stored records that have a term and lie below a log offset, newest first. Two terms can collide. */
  async *newestFirst(
    term: number,
    belowLogOffset: number,
    topic?: string,
    fromLogOffset = 0,
  ): AsyncGenerator<StoredRecord> {
    for (let below = belowLogOffset; ; ) {
      const logOffset = await this.whileStable(() =>
        this.#lastBefore({ term, logOffset: below }, topic, fromLogOffset),
      );
      if (logOffset === undefined || logOffset < fromLogOffset) return;
      const record = await this.at(logOffset);
      if (record) yield record;
      below = logOffset;
    }
  }

  /**
   * Runs a read, and again if the cleaner moved or deleted records meanwhile. A queue lets go of its entries a moment
   * after the archive has their records, so a read that divides a queue between the two must name it.
   */
  async whileStable<T>(read: () => Promise<T>, queue?: ConsumeQueue): Promise<T> {
    const { archive } = this.#sources;
    for (;;) {
      const [{ version }, logMinOffset] = [archive, queue?.logMinOffset];
      const isStable = (): boolean => archive.version === version && queue?.logMinOffset === logMinOffset;
      try {
        const result = await read();
        if (isStable()) return result;
      } catch (error) {
        if (isStable()) throw error;
      }
    }
  }

  async #lastBefore(hit: Hit, topic: string | undefined, fromLogOffset: number): Promise<number | undefined> {
    const { index, archive, log } = this.#sources;
    const inLog = hit.logOffset > log.start ? await index.lastBefore(hit) : undefined;
    if (inLog !== undefined && inLog >= log.start) return inLog;
    if (fromLogOffset >= log.start) return undefined;
    for (const file of (topic === undefined ? archive.files : archive.filesOf(topic)).toReversed()) {
      if (file.to <= fromLogOffset) break;
      const found = file.from < hit.logOffset ? await file.lastBefore(hit) : undefined;
      if (found?.term === hit.term) return found.logOffset;
    }
    return undefined;
  }

  #read(
    logOffset: number,
    fromLog: () => Promise<StoredRecord | undefined>,
  ): Promise<StoredRecord | undefined> {
    const { log, archive, queues } = this.#sources;
    const fromArchive = async (): Promise<StoredRecord | undefined> => {
      const shared = await archive.fileAt(logOffset)?.recordAt(logOffset);
      return shared && unshared([shared], 0)[0];
    };
    return this.whileStable(async () => {
      if (logOffset >= log.highWater) return undefined;
      const record = await (logOffset < log.start ? fromArchive() : fromLog());
      const isErased =
        record && queues.find(record.topic, record.queueId)?.visibility.erased.has(record.queueOffset);
      return isErased ? undefined : record;
    });
  }
}
