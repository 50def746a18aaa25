/** What an archive file says of itself. All of it follows from its blocks of records, so damage to it loses nothing. */

import * as v from "valibot";
import { offsetInId } from "../../api/record/ids.ts";
import type { StoredRecord } from "../format/record.ts";
import { STORABLE_TOPIC } from "../format/topics.ts";
import { sortPairs } from "../lookup/pairs.ts";
import { termsOf } from "../lookup/terms.ts";

const whole = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
const FRAME_AT = { position: whole, length: whole };
const RECORDS = {
  firstOffset: whole,
  lastOffset: whole,
  firstLogOffset: whole,
  lastLogOffset: whole,
  count: whole,
  bytes: whole,
};

const BLOCK = v.object({ ...FRAME_AT, ...RECORDS });
const PAGE = v.object({ ...FRAME_AT, term: v.number(), value: whole });
const QUEUE_PART = v.object({
  topic: v.pipe(v.string(), v.regex(STORABLE_TOPIC)),
  queueId: whole,
  firstBlock: whole,
  blockCount: whole,
  ...RECORDS,
});

/** Read when the file is first used, and dropped when it falls out of use. */
export const TABLE = v.object({ blocks: v.array(BLOCK), places: v.array(PAGE), terms: v.array(PAGE) });
/** Read at a start, and kept. */
export const SUMMARY = v.object({ queues: v.array(QUEUE_PART), table: v.object(FRAME_AT) });

/** The file's last bytes give the length of the summary's frame, which lies just before them. */
export const TRAILER_BYTES = 4;

export interface FrameAt {
  readonly position: number;
  readonly length: number;
}

/** A block's place, and what it holds. `bytes` are those of its records, before compression. */
export type Block = v.InferOutput<typeof BLOCK>;
/** A page of sorted pairs, with its first. */
export type Page = v.InferOutput<typeof PAGE>;
/** The blocks of one queue, which lie together and in order. */
export type QueuePart = v.InferOutput<typeof QUEUE_PART>;
export type Table = v.InferOutput<typeof TABLE>;

/** A file's two indexes, each as pairs in order. */
export interface Indexes {
  /** A log offset and a block's number, wherever the next record in the log's order lies in another block. */
  readonly places: Float64Array;
  /** A term and a log offset, as in the key index. */
  readonly terms: Float64Array;
}

/** Works a file's contents out from its blocks, for the writer and for a reader that finds them damaged. */
export class Contents {
  readonly blocks: Block[] = [];
  readonly queues: QueuePart[] = [];
  readonly #places: number[] = [];
  readonly #terms: number[] = [];

  add({ position, length }: FrameAt, records: readonly StoredRecord[]): void {
    const [first, last] = [records[0], records.at(-1)] as [StoredRecord, StoredRecord];
    const { topic, queueId } = first;
    let bytes = 0;
    for (const record of records) {
      const { logOffset } = record;
      bytes += record.size;
      this.#places.push(logOffset, this.blocks.length);
      if (record.isBare && offsetInId(record.id) === logOffset) continue;
      for (const term of termsOf(topic, queueId, record.properties, logOffset))
        this.#terms.push(term, logOffset);
    }
    const start = { firstOffset: first.queueOffset, firstLogOffset: first.logOffset };
    const end = { lastOffset: last.queueOffset, lastLogOffset: last.logOffset };
    let part = this.queues.at(-1);
    if (part?.topic !== topic || part.queueId !== queueId) {
      part = {
        topic,
        queueId,
        firstBlock: this.blocks.length,
        blockCount: 0,
        ...start,
        ...end,
        count: 0,
        bytes: 0,
      };
      this.queues.push(part);
    }
    Object.assign(part, end, {
      blockCount: part.blockCount + 1,
      count: part.count + records.length,
      bytes: part.bytes + bytes,
    });
    this.blocks.push({ position, length, ...start, ...end, count: records.length, bytes });
  }

  async indexes(pause: () => Promise<void>): Promise<Indexes> {
    const places = await sortPairs(Float64Array.from(this.#places), pause);
    let length = 0;
    for (let at = 0; at < places.length; at += 2) {
      if (length > 0 && places[at + 1] === places[length - 1]) continue;
      places[length++] = places[at] as number;
      places[length++] = places[at + 1] as number;
    }
    await pause();
    return {
      places: places.subarray(0, length),
      terms: await sortPairs(Float64Array.from(this.#terms), pause),
    };
  }
}
