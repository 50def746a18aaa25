/** What the kernel holds and what the medium holds, for each file and directory of a simulated volume. */
import type { Random } from "./random.ts";

export const PAGE_BYTES = 4096;
export const SECTOR_BYTES = 512;
const ZEROS = Buffer.alloc(PAGE_BYTES);

/** What a power cut does to whatever was not flushed. */
export type Fate = "keep" | "lose" | "mixed";
export type Node = Inode | Directory;

function survives(fate: Fate, random: Random): boolean {
  return fate === "mixed" ? random.chance(0.5) : fate === "keep";
}

function resized(bytes: Buffer, length: number): Buffer {
  const copy = Buffer.alloc(length);
  copy.set(bytes.length > length ? bytes.subarray(0, length) : bytes);
  return copy;
}

export class Inode {
  size = 0;
  /** The page cache, in whole pages. Mappings are views of it, so a page is dirty when its bytes have changed. */
  cache: Buffer = Buffer.alloc(0);
  /** The pages that have a block. */
  readonly blocks = new Set<number>();
  /** Set once a process has had a view, through which the cache changes with no call. */
  viewed = false;
  #medium: Buffer = Buffer.alloc(0);
  #durableSize = 0;
  #settled = true;
  /** What pages held when their flush failed. They count as clean until they are written again. */
  readonly #dropped = new Map<number, Buffer>();

  get usedPages(): number {
    return this.blocks.size;
  }

  resize(size: number): void {
    const length = Math.ceil(size / PAGE_BYTES) * PAGE_BYTES;
    if (length > this.cache.length) {
      this.cache = resized(this.cache, length);
      this.#medium = resized(this.#medium, length);
    }
    if (size < this.size) this.cache.fill(0, size);
    this.size = size;
    this.#settled = false;
  }

  write(bytes: Uint8Array, position: number): void {
    if (position + bytes.length > this.size) this.resize(position + bytes.length);
    this.cache.set(bytes, position);
    this.#settled = false;
    for (const page of pagesOf(position, bytes.length)) this.#dropped.delete(page);
  }

  /** Changes bytes behind the back of whoever wrote them, in the cache and on the medium. */
  spoil(position: number, length: number, change: (byte: number) => number): void {
    if (!this.blocks.has(Math.floor(position / PAGE_BYTES))) return;
    for (let at = position; at < Math.min(this.size, position + length); at++)
      this.#medium[at] = this.cache[at] = change(this.cache[at] as number);
  }

  /** Whether a page with no block holds anything, which only a write through a mapping can cause. */
  get wroteToHole(): boolean {
    if (!this.viewed || this.blocks.size * PAGE_BYTES === this.cache.length) return false;
    return pagesOf(0, this.size).some((page) => !this.blocks.has(page) && !this.#holds(page, ZEROS, 0));
  }

  flush(position = 0, length: number = this.cache.length): void {
    for (const page of this.#dirty(position, length)) this.#writeBack(page);
    this.#durableSize = this.size;
    if (length === this.cache.length && this.#dropped.size === 0) this.#settled = true;
  }

  failFlush(random: Random, position = 0, length: number = this.cache.length): void {
    this.#settled = false;
    for (const page of this.#dirty(position, length)) {
      if (random.chance(0.3)) this.#writeBack(page);
      else this.#dropped.set(page, Buffer.from(this.cache.subarray(...rangeOf(page))));
    }
  }

  writeBackSome(random: Random): void {
    for (const page of this.#dirty()) if (random.chance(0.5)) this.#writeBack(page);
  }

  /** The process has gone, and its views must lead nowhere. */
  closeViews(): void {
    if (this.viewed) [this.cache, this.#settled] = [resized(this.cache, this.cache.length), false];
    this.viewed = false;
  }

  /** The kernel may evict pages that it takes for clean. */
  evictSome(random: Random): void {
    if (this.#dropped.size === 0) return;
    for (const [page, held] of this.#dropped) {
      if (!this.#holds(page, held, 0) || random.chance(0.5)) continue;
      this.#medium.copy(this.cache, page * PAGE_BYTES, ...rangeOf(page));
      this.#dropped.delete(page);
    }
  }

  losePower(fate: Fate, random: Random): void {
    if (this.#settled) return;
    for (const page of this.#dirty()) {
      if (fate === "mixed" && random.chance(0.4)) this.#tear(page, random);
      else if (survives(fate, random)) this.#writeBack(page);
    }
    if (survives(fate, random)) this.#durableSize = this.size;
    this.size = this.#durableSize;
    this.cache.set(this.#medium.fill(0, this.size));
    this.#dropped.clear();
    this.#settled = true;
    for (const page of this.blocks)
      if (this.#holds(page, ZEROS, 0) && !survives(fate, random)) this.blocks.delete(page);
  }

  #dirty(position = 0, length: number = this.cache.length): number[] {
    if (this.#settled && !this.viewed) return [];
    // A page with no block has nowhere to go. `wroteToHole` tells if it holds anything.
    return pagesOf(position, length).filter((page) => {
      if (!this.blocks.has(page)) return false;
      const dropped = this.#dropped.get(page);
      return !(dropped ? this.#holds(page, dropped, 0) : this.#holds(page, this.#medium, page * PAGE_BYTES));
    });
  }

  #holds(page: number, other: Buffer, at: number): boolean {
    return this.cache.compare(other, at, at + PAGE_BYTES, page * PAGE_BYTES, (page + 1) * PAGE_BYTES) === 0;
  }

  #writeBack(page: number): void {
    this.cache.copy(this.#medium, page * PAGE_BYTES, ...rangeOf(page));
    this.#dropped.delete(page);
  }

  #tear(page: number, random: Random): void {
    for (let at = page * PAGE_BYTES; at < (page + 1) * PAGE_BYTES; at += SECTOR_BYTES)
      if (random.chance(0.6)) this.cache.copy(this.#medium, at, at, at + SECTOR_BYTES);
  }
}

export class Directory {
  entries = new Map<string, Node>();
  #durable = new Map<string, Node>();

  flush(): void {
    if (!this.#isDurable) this.#durable = new Map(this.entries);
  }

  get usedPages(): number {
    let pages = 0;
    for (const node of this.entries.values()) pages += node.usedPages;
    return pages;
  }

  get #isDurable(): boolean {
    if (this.entries.size !== this.#durable.size) return false;
    for (const name of this.entries.keys())
      if (this.entries.get(name) !== this.#durable.get(name)) return false;
    return true;
  }

  evictSome(random: Random): void {
    for (const node of this.entries.values()) node.evictSome(random);
  }

  /** Each entry that was made, replaced or removed since the last flush meets its own fate. */
  losePower(fate: Fate, random: Random): void {
    for (const name of this.#isDurable ? [] : new Set([...this.entries.keys(), ...this.#durable.keys()])) {
      const node = (survives(fate, random) ? this.entries : this.#durable).get(name);
      if (node) this.entries.set(name, node);
      else this.entries.delete(name);
    }
    for (const node of this.entries.values()) node.losePower(fate, random);
    this.flush();
  }

  /** As `rm -r` does, one entry at a time. */
  empty(): void {
    for (const node of this.entries.values()) if (node instanceof Directory) node.empty();
    this.entries.clear();
  }

  files(found: Inode[] = []): Inode[] {
    for (const node of this.entries.values()) {
      if (node instanceof Directory) node.files(found);
      else found.push(node);
    }
    return found;
  }
}

export function pagesOf(position: number, length: number): number[] {
  const pages: number[] = [];
  for (let page = Math.floor(position / PAGE_BYTES); length > 0 && page * PAGE_BYTES < position + length; )
    pages.push(page++);
  return pages;
}

function rangeOf(page: number): [from: number, to: number] {
  return [page * PAGE_BYTES, (page + 1) * PAGE_BYTES];
}
