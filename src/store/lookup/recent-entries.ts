import { compareHits, type Hit, precedes, type Span } from "./pairs.ts";

const FIRST_CAPACITY = 256;

/** The index's newest entries, in memory and in log order, with a hash table over them. */
export class RecentEntries {
  #pairs = new Float64Array(0);
  /** For each bucket, and after each entry, the number of an older entry in the bucket, plus one. */
  #heads = new Int32Array(0);
  #links = new Int32Array(0);
  #count = 0;

  get count(): number {
    return this.#count;
  }

  add(term: number, logOffset: number): void {
    if (this.#count === this.#links.length) this.#refill(0, Math.max(FIRST_CAPACITY, 2 * this.#count));
    const bucket = term & (this.#heads.length - 1);
    this.#pairs[2 * this.#count] = term;
    this.#pairs[2 * this.#count + 1] = logOffset;
    this.#links[this.#count] = this.#heads[bucket] as number;
    this.#heads[bucket] = ++this.#count;
  }

  /** Adds at least the first `limit` entries of the span to `hits`, in no order. */
  collect(span: Span, hits: Hit[]): void {
    const pairs = this.#pairs;
    if (span.term !== span.lastTerm) {
      let end: Hit = { term: span.lastTerm + 1, logOffset: 0 };
      for (let at = 0; at < 2 * this.#count; at += 2) {
        const term = pairs[at] as number;
        const logOffset = pairs[at + 1] as number;
        if (!precedes(term, logOffset, end) || precedes(term, logOffset, span)) continue;
        if (hits.push({ term, logOffset }) <= 4 * span.limit) continue;
        end = hits.sort(compareHits)[span.limit] as Hit;
        hits.length = span.limit;
      }
      return;
    }
    // A bucket is walked newest first. Overwriting a ring leaves the oldest `limit` entries, in bounded memory.
    const ring: number[] = [];
    let found = 0;
    let link = this.#heads[span.term & (this.#heads.length - 1)] ?? 0;
    for (; link > 0; link = this.#links[link - 1] as number) {
      const logOffset = pairs[2 * link - 1] as number;
      if (logOffset < span.logOffset) break;
      if (pairs[2 * link - 2] === span.term) ring[found++ % span.limit] = logOffset;
    }
    for (const logOffset of ring) hits.push({ term: span.term, logOffset });
  }

  /** The log offset of the newest entry that has this term and lies before this one. */
  lastBefore({ term, logOffset }: Hit): number | undefined {
    for (
      let link = this.#heads[term & (this.#heads.length - 1)] ?? 0;
      link > 0;
      link = this.#links[link - 1] as number
    ) {
      const found = this.#pairs[2 * link - 1] as number;
      if (found < logOffset && this.#pairs[2 * link - 2] === term) return found;
    }
    return undefined;
  }

  /** A copy of the entries that point below a log offset. */
  below(logOffset: number): Float64Array {
    let count = this.#count;
    while (count > 0 && (this.#pairs[2 * count - 1] as number) >= logOffset) count--;
    return this.#pairs.slice(0, 2 * count);
  }

  dropOldest(count: number): void {
    this.#refill(count, 2 ** Math.ceil(Math.log2(Math.max(FIRST_CAPACITY, this.#count - count))));
  }

  #refill(from: number, capacity: number): void {
    const kept = this.#pairs.subarray(2 * from, 2 * this.#count);
    this.#pairs = new Float64Array(2 * capacity);
    this.#heads = new Int32Array(capacity);
    this.#links = new Int32Array(capacity);
    this.#count = 0;
    for (let at = 0; at < kept.length; at += 2) this.add(kept[at] as number, kept[at + 1] as number);
  }
}
