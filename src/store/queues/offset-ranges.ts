import { countWhile } from "../../runtime/search.ts";

/** The offsets from `from` up to, but not including, `to`. */
export type OffsetRange = readonly [from: number, to: number];

/** An immutable set of offsets, which costs memory for each range and not for each offset. */
export class OffsetRanges implements Iterable<OffsetRange> {
  /** The start and the end of each range in turn, strictly rising. */
  readonly bounds: readonly number[];

  constructor(bounds: readonly number[]) {
    this.bounds = bounds;
  }

  static between(from: number, to: number): OffsetRanges {
    return from < to ? new OffsetRanges([from, to]) : NO_OFFSETS;
  }

  /** The ranges may overlap, and come in any order. */
  static of(ranges: readonly OffsetRange[]): OffsetRanges {
    const bounds: number[] = [];
    for (const [from, to] of ranges.toSorted((a, b) => a[0] - b[0])) {
      const end = bounds.at(-1) ?? Number.NEGATIVE_INFINITY;
      if (from <= end) bounds[bounds.length - 1] = Math.max(end, to);
      else if (from < to) bounds.push(from, to);
    }
    return new OffsetRanges(bounds);
  }

  static ofOffsets(offsets: readonly number[]): OffsetRanges {
    return OffsetRanges.of(offsets.map((offset) => [offset, offset + 1]));
  }

  get isEmpty(): boolean {
    return this.bounds.length === 0;
  }

  /** How many offsets it has. */
  get size(): number {
    return this.bounds.reduce((sum, bound, at) => (at % 2 === 0 ? sum - bound : sum + bound), 0);
  }

  get rangeCount(): number {
    return this.bounds.length / 2;
  }

  *[Symbol.iterator](): Iterator<OffsetRange> {
    const { bounds } = this;
    for (let at = 0; at < bounds.length; at += 2) yield [bounds[at] as number, bounds[at + 1] as number];
  }

  has(offset: number): boolean {
    return this.#boundsUpTo(offset) % 2 === 1;
  }

  /** The first stretch at or after an offset that is not in the set. Its end may be infinite. */
  gapFrom(offset: number): OffsetRange {
    const passed = this.#boundsUpTo(offset);
    const isInside = passed % 2 === 1;
    const to = this.bounds[isInside ? passed + 1 : passed] ?? Number.POSITIVE_INFINITY;
    return [isInside ? (this.bounds[passed] as number) : offset, to];
  }

  within(from: number, to: number): OffsetRanges {
    if (this.isEmpty || from >= to) return NO_OFFSETS;
    const [first, last] = [this.#boundsUpTo(from), this.#boundsUpTo(to - 1)];
    const inner = this.bounds.slice(first, last);
    return new OffsetRanges([...(first % 2 ? [from] : []), ...inner, ...(last % 2 ? [to] : [])]);
  }

  union(other: OffsetRanges): OffsetRanges {
    return this.isEmpty ? other : this.#combine(other, (isHere, isThere) => isHere || isThere);
  }

  minus(other: OffsetRanges): OffsetRanges {
    return this.#combine(other, (isHere, isThere) => isHere && !isThere);
  }

  #boundsUpTo(offset: number): number {
    return countWhile(this.bounds.length, (index) => (this.bounds[index] as number) <= offset);
  }

  #combine(other: OffsetRanges, keeps: (isHere: boolean, isThere: boolean) => boolean): OffsetRanges {
    if (other.isEmpty) return this;
    const [ours, theirs] = [this.bounds, other.bounds];
    const bounds: number[] = [];
    for (let here = 0, there = 0; here < ours.length || there < theirs.length; ) {
      const bound = Math.min(ours[here] ?? Infinity, theirs[there] ?? Infinity);
      if (ours[here] === bound) here++;
      if (theirs[there] === bound) there++;
      if (keeps(here % 2 === 1, there % 2 === 1) !== (bounds.length % 2 === 1)) bounds.push(bound);
    }
    return new OffsetRanges(bounds);
  }
}

export const NO_OFFSETS: OffsetRanges = new OffsetRanges([]);
