/** A consume queue's entries, in RocketMQ's bytes. */

import { getInt64, layout, setInt64 } from "../../api/record/layout.ts";
import { assert } from "../../runtime/errors.ts";
import { countWhile } from "../../runtime/search.ts";

export const ENTRY = layout([
  ["logOffset", "i64"],
  ["recordBytes", "i32"], // Zero marks a slot that was never written.
  ["tagCode", "i64"],
]);
assert(ENTRY.sizeBytes === 20, "the entry's size is part of the disk format");

/** The size of an entry that stands for no record: one before the queue's start, or one that repair removed. */
export const FILLER_SIZE = 0x7fffffff;
/** The size of an entry that a mend could not derive, because the log is damaged where it points. */
export const LOST_SIZE = 1;
export const DEFAULT_QUEUE_FILE_BYTES = 6_000_000;

const WIDTH = ENTRY.sizeBytes;
const AT = ENTRY.at;
const NO_BYTES = new Uint8Array(0);

/** A run of entries in memory. */
export class Entries {
  #bytes: Uint8Array;
  #view: DataView;
  #count: number;

  constructor(bytes: Uint8Array = NO_BYTES) {
    this.#bytes = bytes;
    this.#view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.#count = bytes.length / WIDTH;
  }

  get count(): number {
    return this.#count;
  }

  get totalRecordBytes(): number {
    let total = 0;
    for (let index = 0; index < this.#count; index++) {
      const bytes = this.recordBytes(index);
      if (bytes !== FILLER_SIZE) total += bytes;
    }
    return total;
  }

  logOffset(index: number): number {
    return getInt64(this.#view, index * WIDTH + AT.logOffset);
  }

  recordBytes(index: number): number {
    return this.#view.getInt32(index * WIDTH + AT.recordBytes);
  }

  tagCode(index: number): number {
    return getInt64(this.#view, index * WIDTH + AT.tagCode);
  }

  push(logOffset: number, recordBytes: number, tagCode: number): void {
    const at = this.#count++ * WIDTH;
    if (at === this.#bytes.length) {
      const grown = new Uint8Array(Math.max(2 * at, 2 * WIDTH));
      grown.set(this.#bytes);
      this.#bytes = grown;
      this.#view = new DataView(grown.buffer);
    }
    setInt64(this.#view, at + AT.logOffset, logOffset);
    this.#view.setInt32(at + AT.recordBytes, recordBytes);
    setInt64(this.#view, at + AT.tagCode, tagCode);
  }

  /** A view, which stays true: entries are only ever added. */
  bytes(from: number, to: number): Uint8Array {
    return this.#bytes.subarray(from * WIDTH, Math.min(to, this.#count) * WIDTH);
  }

  /** How many entries point below a log offset. */
  countBelow(logOffset: number): number {
    return countWhile(this.#count, (index) => this.logOffset(index) < logOffset);
  }
}

export function filler(count: number): Uint8Array {
  const entries = new Entries();
  for (let index = 0; index < count; index++) entries.push(0, FILLER_SIZE, 0);
  return entries.bytes(0, count);
}
