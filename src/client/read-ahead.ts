import { DEFAULT_PAGE_MESSAGES } from "../api/limits.ts";
import type { Page, ReadOptions } from "../api/types.ts";
import type { Clock } from "../runtime/clock.ts";

const PAGES_AHEAD = 2;
/** A prefetched page is dropped after this long, since its topic may be deleted and its `maxOffset` grows. */
const FRESH_MS = 250;

type ReadPage = (topic: string, options: ReadOptions) => Promise<Page>;

interface PrefetchedPage {
  readonly offset: number;
  readonly askedAtMs: number;
  readonly page: Promise<Page | undefined>;
}

/** Consecutive reads of one queue with the same options. */
interface Scan {
  readonly key: string;
  readonly nextOffset: number;
  readonly answeredAtMs: number;
  readonly prefetched: readonly PrefetchedPage[];
}

/**
 * While one reader goes through a backlog in full pages, asks for the next ones early, so that the broker and the
 * reader work at once. It never asks for a queue's last page, so a reader that reaches the end sees the true one.
 */
export class ReadAhead {
  readonly #readPage: ReadPage;
  readonly #clock: Clock;
  #scan: Scan | undefined;
  /** Goes up with each `forget`, so that a read which was overtaken does not record its scan. */
  #generation = 0;

  constructor(readPage: ReadPage, clock: Clock) {
    this.#clock = clock;
    this.#readPage = readPage;
  }

  async read(topic: string, options: ReadOptions): Promise<Page> {
    const { offset, signal, wait, queue, limit = DEFAULT_PAGE_MESSAGES, ...others } = options;
    if (offset === undefined || Object.values(others).some((value) => value !== undefined))
      return this.#readPage(topic, options);
    const key = [topic, queue, limit, wait].map(String).join();
    const scan = this.#scan?.key === key && this.#scan.nextOffset === offset ? this.#scan : undefined;
    const askedAtMs = this.#clock.elapsed();
    this.forget();
    const generation = this.#generation;
    const [first, ...rest] = scan?.prefetched ?? [];
    const isFresh = first?.offset === offset && askedAtMs - first.askedAtMs < FRESH_MS;
    const page =
      (isFresh && !signal?.aborted && (await unlessAborted(first.page, signal))) ||
      (await this.#readPage(topic, options));
    if (generation !== this.#generation) return page;
    const prefetched = isFresh ? rest : [];
    // Prefetch only for a fast reader. A slow one's pages would go stale, and each would be fetched twice.
    const shouldPrefetch =
      scan !== undefined &&
      askedAtMs - scan.answeredAtMs < FRESH_MS / (2 * PAGES_AHEAD) &&
      page.nextOffset === offset + limit;
    while (shouldPrefetch && prefetched.length < PAGES_AHEAD) {
      const next = offset + (prefetched.length + 1) * limit;
      if (next + limit >= page.maxOffset) break;
      const asked = this.#readPage(topic, { offset: next, queue, limit }).catch(() => undefined);
      prefetched.push({ offset: next, askedAtMs: this.#clock.elapsed(), page: asked });
    }
    this.#scan = { key, nextOffset: page.nextOffset, answeredAtMs: this.#clock.elapsed(), prefetched };
    return page;
  }

  forget(): void {
    this.#scan = undefined;
    this.#generation++;
  }
}

/** A prefetched page was asked for without the signal of the read that takes it. */
function unlessAborted(
  page: PrefetchedPage["page"],
  signal: AbortSignal | undefined,
): PrefetchedPage["page"] {
  if (!signal) return page;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    signal.addEventListener("abort", abort);
    page.then(resolve).finally(() => signal.removeEventListener("abort", abort));
  });
}
