import { offsetInId } from "../../api/record/ids.ts";
import { keysOf } from "../../api/record/properties.ts";
import { hasCode } from "../../runtime/errors.ts";
import type { StoredRecord } from "../format/record.ts";
import type { CommitLog } from "../log/commit-log.ts";
import type { Reader } from "../log/reader.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import { FILLER_SIZE } from "../queues/entries.ts";
import type { Queues } from "../queues/queues.ts";
import type { KeyIndex } from "./key-index.ts";
import type { Hit, Span } from "./pairs.ts";
import { idTerm, keyTerm } from "./terms.ts";

const HITS_AT_ONCE = 128;

/** Finds records other than by queue offset. Each search goes oldest first, and gives only what readers may see. */
export class Finder {
  readonly #log: CommitLog;
  readonly #reader: Reader;
  readonly #queues: Queues;
  readonly #index: KeyIndex;

  constructor(log: CommitLog, reader: Reader, queues: Queues, index: KeyIndex) {
    this.#log = log;
    this.#reader = reader;
    this.#queues = queues;
    this.#index = index;
  }

  /** Where the records with a range of terms lie, in the order of their terms. It includes unacknowledged ones. */
  inRange(span: Span): Promise<Hit[]> {
    return this.#index.find(span);
  }

  /** A message's first record, and each copy of it. */
  async *byId(id: string): AsyncGenerator<StoredRecord> {
    const logOffset = offsetInId(id);
    const first = logOffset === undefined ? undefined : await this.probe(logOffset);
    if (first?.id === id) yield first;
    for await (const record of this.byTerm(idTerm(id))) if (record.id === id) yield record;
  }

  async *byKey(topic: string, key: string, fromLogOffset: number): AsyncGenerator<StoredRecord> {
    for await (const record of this.byTerm(keyTerm(topic, key), fromLogOffset)) {
      if (record.topic === topic && keysOf(record.properties).includes(key)) yield record;
    }
  }

  /** Two terms can collide, so the caller checks each record. */
  async *byTerm(term: number, fromLogOffset = 0): AsyncGenerator<StoredRecord> {
    for await (const logOffsets of this.#offsetsOf(term, fromLogOffset)) yield* this.#recordsAt(logOffsets);
  }

  /** As `byTerm`, for a caller that stops at the newest match, and so reads none of the others. */
  async *newestFirst(term: number, fromLogOffset = 0): AsyncGenerator<StoredRecord> {
    const pages = await Array.fromAsync(this.#offsetsOf(term, fromLogOffset));
    for (const logOffsets of pages.reverse()) yield* this.#recordsAt(logOffsets.reverse());
  }

  /** The records of one topic's queues from a log offset on, in the log's order. It finds `step` at a time. */
  async *inLogOrder(
    queues: readonly ConsumeQueue[],
    fromLogOffset: number,
    step: number,
  ): AsyncGenerator<StoredRecord> {
    // Nothing may be skipped because it became visible after its queue was looked at.
    const { highWater } = this.#log;
    for (let from = fromLogOffset; ; ) {
      let logOffsets: number[] = [];
      for (const queue of queues) {
        logOffsets = logOffsets.concat(await firstLogOffsets(queue, from, step));
        logOffsets = logOffsets
          .filter((offset) => offset < highWater)
          .sort((a, b) => a - b)
          .slice(0, step);
      }
      for (const logOffset of logOffsets) {
        const record = await this.at(logOffset);
        if (record) yield record;
        from = logOffset + 1;
      }
      if (logOffsets.length < step) return;
    }
  }

  /** The record at an offset that a queue or the index gave. Undefined if it has expired, or its topic was deleted. */
  async at(logOffset: number): Promise<StoredRecord | undefined> {
    const record = await this.#whileVisible(logOffset, () => this.#reader.recordAt(logOffset));
    const queue = record && this.#queues.find(record.topic, record.queueId);
    return record && queue && record.queueOffset >= queue.minOffset ? record : undefined;
  }

  /** Like `at`, for an offset that anyone can make up. Undefined unless a queued record starts there. */
  async probe(logOffset: number): Promise<StoredRecord | undefined> {
    const record = await this.#whileVisible(logOffset, () => this.#reader.probe(logOffset)).catch(
      (error: unknown) => {
        // A hole, on a volume with no block to back it.
        if (!hasCode(error, "EFAULT", "ENOMEM")) throw error;
      },
    );
    const queue = record && this.#queues.find(record.topic, record.queueId);
    if (!record || !queue || record.queueOffset < queue.minOffset || record.queueOffset >= queue.maxOffset)
      return undefined;
    // A body can hold the image of a record. Only the queue knows where real ones start.
    return (await queue.entries(record.queueOffset, 1)).logOffset(0) === logOffset ? record : undefined;
  }

  async *#offsetsOf(term: number, fromLogOffset: number): AsyncGenerator<number[]> {
    for (let from = fromLogOffset; ; ) {
      const logOffset = Math.max(from, this.#log.start);
      const hits = await this.#index.find({ term, lastTerm: term, logOffset, limit: HITS_AT_ONCE });
      // Two keys of one record can share a term.
      if (hits.length > 0) yield [...new Set(hits.map((hit) => hit.logOffset))];
      if (hits.length < HITS_AT_ONCE) return;
      from = (hits.at(-1) as Hit).logOffset + 1;
    }
  }

  async *#recordsAt(logOffsets: readonly number[]): AsyncGenerator<StoredRecord> {
    for (const logOffset of logOffsets) {
      const record = await this.at(logOffset);
      if (record) yield record;
    }
  }

  async #whileVisible<T>(logOffset: number, read: () => Promise<T>): Promise<T | undefined> {
    if (logOffset < this.#log.start || logOffset >= this.#log.highWater) return undefined;
    try {
      return await read();
    } catch (error) {
      if (logOffset < this.#log.start) return undefined;
      throw error;
    }
  }
}

async function firstLogOffsets(queue: ConsumeQueue, fromLogOffset: number, limit: number): Promise<number[]> {
  const logOffsets: number[] = [];
  for (
    let offset = await queue.firstFrom(fromLogOffset);
    offset < queue.maxOffset && logOffsets.length < limit;
  ) {
    const entries = await queue.entries(offset, limit - logOffsets.length);
    for (let index = 0; index < entries.count; index++, offset++) {
      if (entries.recordBytes(index) !== FILLER_SIZE) logOffsets.push(entries.logOffset(index));
    }
  }
  return logOffsets;
}
