import { countWhile } from "../../runtime/search.ts";
import { collectSorted, type Hit, lastBefore, precedes, type Span } from "../lookup/pairs.ts";
import type { Page } from "./contents.ts";

type Fence = Pick<Page, "term" | "value">;

/** Sorted pairs, of which only the first of each page is in memory. */
export class PairPages {
  readonly #fences: readonly Fence[];
  readonly #load: (index: number) => Float64Array | Promise<Float64Array>;

  constructor(fences: readonly Fence[], load: (index: number) => Float64Array | Promise<Float64Array>) {
    this.#fences = fences;
    this.#load = load;
  }

  static inMemory(pairs: Float64Array): PairPages {
    const [term, value = 0] = pairs;
    return new PairPages(term === undefined ? [] : [{ term, value }], () => pairs);
  }

  /** The first `limit` pairs of a span. */
  async first(span: Span): Promise<Hit[]> {
    const hits: Hit[] = [];
    const isInSpan = (index: number): boolean =>
      index < this.#fences.length && (this.#fences[index] as Fence).term <= span.lastTerm;
    for (let index = Math.max(0, this.#pagesBefore(span) - 1); isInSpan(index); index++)
      if (collectSorted(await this.#load(index), span, hits, span.limit)) break;
    return hits;
  }

  async lastBefore(hit: Hit): Promise<Hit | undefined> {
    const pages = this.#pagesBefore(hit);
    return pages === 0 ? undefined : lastBefore(await this.#load(pages - 1), hit);
  }

  #pagesBefore(hit: Hit): number {
    return countWhile(this.#fences.length, (index) => {
      const { term, value } = this.#fences[index] as Fence;
      return precedes(term, value, hit);
    });
  }
}
