/** Index entries: a term and a log offset, side by side in a Float64Array, ordered by term and then offset. */
import { countWhile } from "../../runtime/search.ts";
import { TERM_BITS } from "./terms.ts";

export const PAIR_BYTES = 16;
const DIGIT_BITS = 12;
const DIGITS = 1 << DIGIT_BITS;

export interface Hit {
  readonly term: number;
  readonly logOffset: number;
}

/** The entries from `term` and `logOffset` on, up to the end of `lastTerm`. */
export interface Span extends Hit {
  readonly lastTerm: number;
  readonly limit: number;
}

export function precedes(term: number, logOffset: number, other: Hit): boolean {
  return term < other.term || (term === other.term && logOffset < other.logOffset);
}

export function compareHits(a: Hit, b: Hit): number {
  return a.term - b.term || a.logOffset - b.logOffset;
}

/** How many of these sorted pairs come before `hit`. */
export function countBefore(pairs: Float64Array, hit: Hit): number {
  return countWhile(pairs.length / 2, (index) =>
    precedes(pairs[2 * index] as number, pairs[2 * index + 1] as number, hit),
  );
}

/** Adds the span's entries among these sorted pairs until `hits` has `most`. True if later pairs can add none. */
export function collectSorted(pairs: Float64Array, span: Span, hits: Hit[], most: number): boolean {
  for (let at = 2 * countBefore(pairs, span); at < pairs.length; at += 2) {
    const term = pairs[at] as number;
    if (term > span.lastTerm || hits.push({ term, logOffset: pairs[at + 1] as number }) === most) return true;
  }
  return false;
}

/** The last of these sorted pairs that comes before `hit`. */
export function lastBefore(pairs: Float64Array, hit: Hit): Hit | undefined {
  const at = 2 * (countBefore(pairs, hit) - 1);
  return at < 0 ? undefined : { term: pairs[at] as number, logOffset: pairs[at + 1] as number };
}

/** Like `sortByTerm`, for pairs that come in any order. */
export async function sortPairs(pairs: Float64Array, pause: () => Promise<void>): Promise<Float64Array> {
  const byValue = isRising(pairs, 1) ? pairs : swapped(await sortByTerm(swapped(pairs), pause));
  return isRising(byValue, 0) ? byValue : sortByTerm(byValue, pause);
}

function isRising(pairs: Float64Array, column: number): boolean {
  for (let at = column + 2; at < pairs.length; at += 2)
    if ((pairs[at] as number) < (pairs[at - 2] as number)) return false;
  return true;
}

function swapped(pairs: Float64Array): Float64Array {
  for (let at = 0; at < pairs.length; at += 2) {
    const term = pairs[at] as number;
    pairs[at] = pairs[at + 1] as number;
    pairs[at + 1] = term;
  }
  return pairs;
}

/**
 * Sorts pairs that are in log order, using their array as scratch. A radix sort: it is stable, so equal terms
 * stay in log order, and it comes in passes short enough to let the event loop turn between them.
 */
export async function sortByTerm(pairs: Float64Array, pause: () => Promise<void>): Promise<Float64Array> {
  let from = pairs;
  let to: Float64Array = new Float64Array(pairs.length);
  for (let shift = 0; shift < TERM_BITS; shift += DIGIT_BITS) {
    distribute(from, to, 2 ** -shift);
    [from, to] = [to, from];
    await pause();
  }
  return from;
}

function distribute(from: Float64Array, to: Float64Array, scale: number): void {
  const next = new Int32Array(DIGITS);
  for (let at = 0; at < from.length; at += 2) {
    const digit = ((from[at] as number) * scale) & (DIGITS - 1);
    next[digit] = (next[digit] as number) + 2;
  }
  for (let digit = 0, total = 0; digit < DIGITS; digit++) {
    const length = next[digit] as number;
    next[digit] = total;
    total += length;
  }
  for (let at = 0; at < from.length; at += 2) {
    const digit = ((from[at] as number) * scale) & (DIGITS - 1);
    const target = next[digit] as number;
    next[digit] = target + 2;
    to[target] = from[at] as number;
    to[target + 1] = from[at + 1] as number;
  }
}

export function bytesOf(pairs: Float64Array): Uint8Array {
  return new Uint8Array(pairs.buffer, pairs.byteOffset, pairs.byteLength);
}
