import { crc32 } from "node:zlib";
import { assert } from "../../runtime/errors.ts";
import { ENTRY } from "./entries.ts";

const WIDTH = ENTRY.sizeBytes;
/** Small enough to check at every read, and large enough that a billion entries' sums take 8 MB. */
export const BLOCK_ENTRIES = 512;

export interface SavedSums {
  readonly from: number;
  readonly end: number;
  readonly sums: number[];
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
  #flushed = { end: 0, lastSum: 0 };

  constructor(fileBytes: number, { from, end, sums }: SavedSums) {
    this.#entriesPerFile = fileBytes / WIDTH;
    this.#from = from;
    this.#end = end;
    this.#sums = sums;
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
    const { end, lastSum } = this.#flushed;
    const sums = end > this.#from ? [...this.#sums.slice(0, this.#indexOf(end - 1)), lastSum] : [];
    return { from: this.#from, end, sums };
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
      this.#end += part.length / WIDTH;
      done += part.length;
    }
  }

  /** Forgets a block and all after it. */
  endBefore(block: Block): void {
    this.#sums.length = this.#indexOf(block.from);
    this.#end = block.from;
  }

  /** Forgets the blocks of deleted files. */
  dropBefore(fileStart: number): void {
    if (fileStart <= this.#from) return;
    assert(fileStart <= this.#flushed.end, "only flushed files are deleted");
    this.#sums = this.#sums.slice(this.#indexOf(fileStart));
    this.#from = fileStart;
  }

  noteFlushed(): void {
    this.#flushed = { end: this.#end, lastSum: this.#sums.at(-1) ?? 0 };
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
