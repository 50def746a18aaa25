import { type Hit, precedes, type Span } from "./pairs.ts";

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

  /** Adds every entry in the span to `hits`, in no order and whatever the span's limit. */
  collect(span: Span, hits: Hit[]): void {
    const visit = (index: number): void => {
      const term = this.#pairs[2 * index] as number;
      const logOffset = this.#pairs[2 * index + 1] as number;
      if (term <= span.lastTerm && !precedes(term, logOffset, span)) hits.push({ term, logOffset });
    };
    if (span.term !== span.lastTerm) {
      for (let index = 0; index < this.#count; index++) visit(index);
      return;
    }
    let link = this.#heads[span.term & (this.#heads.length - 1)] ?? 0;
    for (; link > 0; link = this.#links[link - 1] as number) visit(link - 1);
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
