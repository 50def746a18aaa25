import { offsetInId } from "../../api/record/ids.ts";
import { keysOf } from "../../api/record/properties.ts";
import { hasCode } from "../../runtime/errors.ts";
import type { StoredRecord } from "../format/record.ts";
import { isControlTopic } from "../format/topics.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import type { Compactions } from "../reading/compactions.ts";
import { logOffsetsOf } from "../reading/log-offsets.ts";
import type { Reader } from "../reading/reader.ts";
import type { RecordSources, Records } from "../reading/records.ts";
import type { Hit, Span } from "./pairs.ts";
import { idTerm, keyTerm, orderKeyTerm } from "./terms.ts";

const HITS_AT_ONCE = 128;

/** Where a search goes. It covers the log offsets from `from` up to `to`. */
export interface Search {
  readonly from?: number | undefined;
  readonly to?: number | undefined;
  readonly newestFirst?: boolean;
  /** Also gives the records that are hidden from readers and still stored. Erased ones never are. */
  readonly includesHidden?: boolean;
}

/** Finds records other than by queue offset. Unless told otherwise, it goes oldest first and gives what readers see. */
export class Finder {
  readonly #sources: RecordSources;
  readonly #records: Records;
  readonly #reader: Reader;
  readonly #compactions: Compactions;

  constructor(sources: RecordSources, records: Records, reader: Reader, compactions: Compactions) {
    this.#compactions = compactions;
    this.#sources = sources;
    this.#records = records;
    this.#reader = reader;
  }

  /** Where the records with a range of terms lie, in the order of their terms. It includes unacknowledged ones. */
  inRange(span: Span, topic?: string): Promise<Hit[]> {
    return this.#records.find(span, topic);
  }

  /** A message's first record, and each copy of it. */
  async *byId(
    id: string,
    { includesHidden = false }: Pick<Search, "includesHidden"> = {},
  ): AsyncGenerator<StoredRecord> {
    const logOffset = offsetInId(id);
    const first = logOffset === undefined ? undefined : await this.probe(logOffset, includesHidden);
    if (first?.id === id) yield first;
    for await (const record of this.byTerm(idTerm(id), { includesHidden }))
      if (record.id === id) yield record;
  }

  async *byKey(topic: string, key: string, search: Search | number = {}): AsyncGenerator<StoredRecord> {
    for await (const record of this.byTerm(keyTerm(topic, key), search, topic))
      if (record.topic === topic && keysOf(record.properties).includes(key)) yield record;
  }

  async *byOrderKey(topic: string, key: string, search: Search = {}): AsyncGenerator<StoredRecord> {
    const compacted = this.#sources.queues.ofTopic(topic).find(({ visibility }) => visibility.compaction);
    const [below = 0] = search.includesHidden ? [] : (compacted?.visibility.compaction ?? []);
    // Of a key's records that compaction has reached, only the newest can be visible.
    const newest = below > 0 ? await this.#compactions.newestOf(topic, key, 0, below) : undefined;
    const from = Math.max(search.from ?? 0, newest?.logOffset ?? below);
    for await (const record of this.byTerm(orderKeyTerm(topic, key), { ...search, from }, topic))
      if (record.topic === topic && record.orderKey === key) yield record;
  }

  /** Two terms can collide, so the caller checks each record. A number is the log offset to start from. */
  async *byTerm(term: number, given: Search | number = {}, topic?: string): AsyncGenerator<StoredRecord> {
    const search: Search = typeof given === "number" ? { from: given } : given;
    const { from = 0, to = this.#sources.log.end } = search;
    const records = search.newestFirst
      ? this.#records.newestFirst(term, to, topic, from)
      : this.#oldestFirst(term, from, topic);
    for await (const record of records) {
      if (record.logOffset >= to) return;
      if (search.includesHidden || (await this.#isVisible(record))) yield record;
    }
  }

  /** The records of one topic's queues, in the log's order or against it. It finds `step` at a time. */
  async *inLogOrder(
    queues: readonly ConsumeQueue[],
    given: Search | number,
    step: number,
  ): AsyncGenerator<StoredRecord> {
    const search: Search = typeof given === "number" ? { from: given } : given;
    const { newestFirst = false } = search;
    const { archive, log } = this.#sources;
    // Nothing may be skipped because it became visible after its queue was looked at.
    let { from = 0, to = log.highWater } = search;
    to = Math.min(to, log.highWater);
    for (;;) {
      let logOffsets: number[] = [];
      for (const queue of queues) {
        const found = await this.#records.whileStable(async () => {
          const range = [
            await this.#reader.offsetFrom(queue, from),
            await this.#reader.offsetFrom(queue, to),
          ] as const;
          return logOffsetsOf(archive, queue, range, { limit: step, newestFirst });
        }, queue);
        logOffsets = [...logOffsets, ...found].sort((a, b) => (newestFirst ? b - a : a - b)).slice(0, step);
      }
      for (const logOffset of logOffsets) {
        const record = await this.at(logOffset);
        if (record) yield record;
        if (newestFirst) to = logOffset;
        else from = logOffset + 1;
      }
      if (logOffsets.length < step) return;
    }
  }

  /** The record at an offset that a queue or the index gave. Undefined if it has expired, or its topic was deleted. */
  async at(logOffset: number): Promise<StoredRecord | undefined> {
    const record = await this.#records.at(logOffset);
    return record && (await this.#isVisible(record)) ? record : undefined;
  }

  /** Like `at`, also for a record that is hidden. */
  stored(logOffset: number): Promise<StoredRecord | undefined> {
    return this.#records.at(logOffset);
  }

  /** Like `at`, for an offset that anyone can make up. Undefined unless a queued record starts there. */
  probe(logOffset: number, includesHidden = false): Promise<StoredRecord | undefined> {
    const { queues, log } = this.#sources;
    return this.#records.whileStable(async () => {
      const record = await this.#records.probe(logOffset).catch((error: unknown) => {
        // A hole, on a volume with no block to back it.
        if (!hasCode(error, "EFAULT", "ENOMEM")) throw error;
      });
      const queue = record && queues.find(record.topic, record.queueId);
      if (!record || !queue || record.queueOffset >= queue.maxOffset) return undefined;
      // A body can hold the image of a record. Only the queue knows where real ones start.
      const isReal =
        logOffset < log.start ||
        (record.queueOffset >= queue.logMinOffset &&
          (await queue.entries(record.queueOffset, 1)).logOffset(0) === logOffset);
      return isReal && (includesHidden || (await this.#isVisible(record))) ? record : undefined;
    });
  }

  /** The broker's own records are its to judge, for as long as they are stored. */
  #isVisible(record: StoredRecord): boolean | Promise<boolean> {
    return isControlTopic(record.topic) || this.#reader.isVisible(record);
  }

  async *#oldestFirst(
    term: number,
    fromLogOffset: number,
    topic: string | undefined,
  ): AsyncGenerator<StoredRecord> {
    for (let logOffset = fromLogOffset; ; ) {
      const hits = await this.#records.find({ term, lastTerm: term, logOffset, limit: HITS_AT_ONCE }, topic);
      // Two keys of one record can share a term.
      for (const found of new Set(hits.map((hit) => hit.logOffset))) {
        const record = await this.#records.at(found);
        if (record) yield record;
      }
      if (hits.length < HITS_AT_ONCE) return;
      logOffset = (hits.at(-1) as Hit).logOffset + 1;
    }
  }
}
