import { crc32 } from "node:zlib";
import { assert } from "../../runtime/errors.ts";
import { ENTRY, Entries } from "./entries.ts";

const WIDTH = ENTRY.sizeBytes;
/** Small enough to check at every read, and large enough that a billion entries' sums take 32 MB. */
export const BLOCK_ENTRIES = 512;

export interface SavedSums {
  readonly from: number;
  readonly end: number;
  readonly sums: number[];
  /** For each block, the total size of its records. */
  readonly sizes: number[];
}

/** A range of queue offsets, within one file. */
export interface Block {
  readonly from: number;
  readonly to: number;
}

/**
 * A CRC-32 for each block of a queue's entries, from `from` up to `end`. RocketMQ's entries have no room for
 * one. Invariant: a sum is made from entries in memory, or from bytes that have just matched it.
 */
export class BlockSums {
  readonly #entriesPerFile: number;
  #from: number;
  #end: number;
  #sums: number[];
  #sizes: number[];
  #flushed = { end: 0, lastSum: 0, lastSize: 0 };

  constructor(fileBytes: number, { from, end, sums, sizes }: SavedSums) {
    this.#entriesPerFile = fileBytes / WIDTH;
    this.#from = from;
    this.#end = end;
    this.#sums = sums;
    this.#sizes = sizes;
    this.noteFlushed();
  }

  get from(): number {
    return this.#from;
  }

  get end(): number {
    return this.#end;
  }

  /** The sums as of the last flush, since a crash may take what came after. */
  get saved(): SavedSums {
    const { end, lastSum, lastSize } = this.#flushed;
    const flushed = (values: number[], last: number): number[] =>
      end > this.#from ? [...values.slice(0, this.#indexOf(end - 1)), last] : [];
    return {
      from: this.#from,
      end,
      sums: flushed(this.#sums, lastSum),
      sizes: flushed(this.#sizes, lastSize),
    };
  }

  /** The total size of the records of the whole blocks from `from` on that end by `to`, and where those end. */
  sizeOfBlocks(from: number, to: number): { bytes: number; end: number } {
    let [bytes, end] = [0, from];
    for (
      let block = this.blockOf(end);
      block.from === end && block.to > end && block.to <= to;
      block = this.blockOf(end)
    ) {
      bytes += this.#sizes[this.#indexOf(end)] ?? 0;
      end = block.to;
    }
    return { bytes, end };
  }

  blockOf(offset: number): Block {
    const { from, to } = this.#wholeBlockOf(offset);
    return { from: Math.max(from, this.#from), to: Math.min(to, this.#end) };
  }

  matches(block: Block, bytes: Uint8Array): boolean {
    return crc32(bytes) === this.#sums[this.#indexOf(block.from)];
  }

  add(entries: Uint8Array): void {
    for (let done = 0; done < entries.length; ) {
      const part = entries.subarray(done, done + (this.#wholeBlockOf(this.#end).to - this.#end) * WIDTH);
      const index = this.#indexOf(this.#end);
      this.#sums[index] = crc32(part, this.#sums[index] ?? 0);
      this.#sizes[index] = (this.#sizes[index] ?? 0) + new Entries(part).totalRecordBytes;
      this.#end += part.length / WIDTH;
      done += part.length;
    }
  }

  /** Forgets a block and all after it. */
  endBefore(block: Block): void {
    this.#sums.length = this.#sizes.length = this.#indexOf(block.from);
    this.#end = block.from;
  }

  /** Forgets the blocks of deleted files. */
  dropBefore(fileStart: number): void {
    if (fileStart <= this.#from) return;
    assert(fileStart <= this.#flushed.end, "only flushed files are deleted");
    this.#sums = this.#sums.slice(this.#indexOf(fileStart));
    this.#sizes = this.#sizes.slice(this.#indexOf(fileStart));
    this.#from = fileStart;
  }

  noteFlushed(): void {
    this.#flushed = { end: this.#end, lastSum: this.#sums.at(-1) ?? 0, lastSize: this.#sizes.at(-1) ?? 0 };
  }

  #wholeBlockOf(offset: number): Block {
    const inFile = offset % this.#entriesPerFile;
    const from = offset - (inFile % BLOCK_ENTRIES);
    return { from, to: Math.min(from + BLOCK_ENTRIES, offset - inFile + this.#entriesPerFile) };
  }

  #indexOf(offset: number): number {
    return this.#numberOf(offset) - this.#numberOf(this.#from);
  }

  #numberOf(offset: number): number {
    const perFile = this.#entriesPerFile;
    const blocksBefore = Math.floor(offset / perFile) * Math.ceil(perFile / BLOCK_ENTRIES);
    return blocksBefore + Math.floor((offset % perFile) / BLOCK_ENTRIES);
  }
}
