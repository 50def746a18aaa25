import { DEFAULT_PAGE_MESSAGES } from "../api/limits.ts";
import type { Page, ReadOptions } from "../api/types.ts";
import type { Clock } from "../runtime/clock.ts";

const PAGES_AHEAD = 2;
/** A page's messages never change, but its topic may be deleted and its `maxOffset` grows. */
const FRESH_MS = 250;

type ReadPage = (topic: string, options: ReadOptions) => Promise<Page>;

interface Early {
  readonly offset: number;
  readonly askedAtMs: number;
  readonly page: Promise<Page | undefined>;
}

interface Run {
  readonly key: string;
  readonly nextOffset: number;
  readonly answeredAtMs: number;
  readonly early: readonly Early[];
}

/**
 * While one reader goes through a backlog in full pages, asks for the next ones early, so that the broker and the
 * reader work at once. It never asks for a queue's last page, so a reader that reaches the end sees the true one.
 */
export class ReadAhead {
  readonly #readPage: ReadPage;
  readonly #clock: Clock;
  #run: Run | undefined;
  #timesForgotten = 0;

  constructor(readPage: ReadPage, clock: Clock) {
    this.#clock = clock;
    this.#readPage = readPage;
  }

  async read(topic: string, options: ReadOptions): Promise<Page> {
    const { offset, signal, wait, queue, limit = DEFAULT_PAGE_MESSAGES, ...others } = options;
    if (offset === undefined || Object.values(others).some((value) => value !== undefined))
      return this.#readPage(topic, options);
    const key = [topic, queue, limit, wait].map(String).join();
    const run = this.#run?.key === key && this.#run.nextOffset === offset ? this.#run : undefined;
    const askedAtMs = this.#clock.elapsed();
    this.forget();
    const timesForgotten = this.#timesForgotten;
    const [first, ...rest] = run?.early ?? [];
    const isFresh = first?.offset === offset && askedAtMs - first.askedAtMs < FRESH_MS;
    const page =
      (isFresh && !signal?.aborted && (await unlessAborted(first.page, signal))) ||
      (await this.#readPage(topic, options));
    if (timesForgotten !== this.#timesForgotten) return page;
    const early = isFresh ? rest : [];
    // A reader that is slow would find its pages stale, and have each read twice.
    const isKeen =
      run !== undefined &&
      askedAtMs - run.answeredAtMs < FRESH_MS / (2 * PAGES_AHEAD) &&
      page.nextOffset === offset + limit;
    for (
      let next = offset + (early.length + 1) * limit;
      isKeen && early.length < PAGES_AHEAD;
      next += limit
    ) {
      if (next + limit >= page.maxOffset) break;
      const asked = this.#readPage(topic, { offset: next, queue, limit }).catch(() => undefined);
      early.push({ offset: next, askedAtMs: this.#clock.elapsed(), page: asked });
    }
    this.#run = { key, nextOffset: page.nextOffset, answeredAtMs: this.#clock.elapsed(), early };
    return page;
  }

  forget(): void {
    this.#run = undefined;
    this.#timesForgotten++;
  }
}

/** An early page was asked for without the signal of the read that takes it. */
function unlessAborted(page: Early["page"], signal: AbortSignal | undefined): Early["page"] {
  if (!signal) return page;
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    signal.addEventListener("abort", abort);
    page.then(resolve).finally(() => signal.removeEventListener("abort", abort));
  });
}
