/**
 * Counts the messages that a group's tags let through, from the tag codes in the queues. Only archived records are read.
 * Every count is an upper bound: an entry that was not read is taken to match, and two tags can share a code.
 */

import { tagCodeOf } from "../../api/record/properties.ts";
import { nextTurn } from "../../runtime/clock.ts";
import { hasCode } from "../../runtime/errors.ts";
import { MIB } from "../../runtime/units.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import type { Reader } from "../../store/reading/reader.ts";

const SPAN_ENTRIES = 4096;
const ARCHIVE_PAGE = { limit: SPAN_ENTRIES, maxBytes: MIB };
const ENTRIES_PER_TURN = 16 * SPAN_ENTRIES;

/** How many queue entries one call may read, over all of its groups and queues. */
export class ScanBudget {
  #left: number;
  #sinceTurn = 0;

  constructor(entries: number = 20_000_000) {
    this.#left = entries;
  }

  get isSpent(): boolean {
    return this.#left <= 0;
  }

  async spend(entries: number): Promise<void> {
    this.#left -= entries;
    this.#sinceTurn += entries;
    if (this.#sinceTurn < ENTRIES_PER_TURN) return;
    this.#sinceTurn = 0;
    await nextTurn();
  }
}

/** The entries from `from` up to `to`, and how many of them match. */
interface Span {
  readonly from: number;
  readonly to: number;
  readonly matches: number;
}

/** One filter's counts. It remembers those ahead of each cursor, so that a backlog is read once and not at each call. */
export class TagCounts {
  readonly tags: readonly string[];
  readonly #codes: readonly number[];
  /** Invariant: a queue's spans are in order, with no gaps. */
  readonly #spans = new Map<ConsumeQueue, Span[]>();

  readonly #reader: Reader;

  constructor(reader: Reader, tags: readonly string[]) {
    this.#reader = reader;
    this.tags = tags;
    this.#codes = tags.map(tagCodeOf);
  }

  async between(queue: ConsumeQueue, from: number, to: number, budget: ScanBudget): Promise<number> {
    let [matches, offset] = [0, from];
    while (offset < to) {
      const span = await this.#read(queue, offset, Math.min(to, offset + SPAN_ENTRIES), budget);
      if (!span) break;
      matches += span.matches;
      offset = span.to;
    }
    return matches + Math.max(0, to - offset);
  }

  /** Reads what is new since the last call, and the span that the cursor has moved into. */
  async catchUp(queue: ConsumeQueue, cursor: number, budget: ScanBudget): Promise<void> {
    const spans = this.#spansFrom(queue, cursor);
    const [first] = spans;
    if (first && first.from < cursor) {
      const rest = await this.#read(queue, cursor, first.to, budget);
      // Another call may have changed the spans during any read.
      if (rest && spans[0] === first) spans[0] = rest;
    }
    for (const end = queue.maxOffset; ; ) {
      const last = spans.at(-1);
      const from = last?.to ?? cursor;
      const grows = last !== undefined && last.to - last.from < SPAN_ENTRIES;
      const to = Math.min(end, (grows ? last.from : from) + SPAN_ENTRIES);
      const span = from < to && (await this.#read(queue, from, to, budget));
      if (!span) return;
      if (spans.at(-1) !== last) continue;
      if (grows) spans[spans.length - 1] = { from: last.from, to, matches: last.matches + span.matches };
      else spans.push(span);
    }
  }

  /** From the cursor to the queue's end, by what is remembered. */
  ahead(queue: ConsumeQueue, cursor: number): number {
    const spans = this.#spansFrom(queue, cursor);
    const unread = Math.max(0, queue.maxOffset - (spans.at(-1)?.to ?? cursor));
    return spans.reduce((sum, { to, matches }) => sum + Math.min(matches, to - cursor), unread);
  }

  /** Forgets the spans that the cursor has passed, or all of them if it has gone back. */
  #spansFrom(queue: ConsumeQueue, cursor: number): Span[] {
    const spans = this.#spans.get(queue) ?? [];
    this.#spans.set(queue, spans);
    const kept = spans.findIndex(({ from, to }) => from <= cursor && cursor < to);
    spans.splice(0, kept === -1 ? spans.length : kept);
    return spans;
  }

  /** Undefined if the budget is spent. Damage is no reason to hide the counts, so it gives the same. */
  async #read(queue: ConsumeQueue, from: number, to: number, budget: ScanBudget): Promise<Span | undefined> {
    if (budget.isSpent) return undefined;
    await budget.spend(to - from);
    let matches = 0;
    try {
      for (let offset = Math.max(from, queue.minOffset); offset < to; ) {
        const [first, gapAt] = queue.visibility.skipped.gapFrom(offset);
        const end = Math.min(to, gapAt);
        if (first >= end) break;
        if (first < queue.logMinOffset) {
          const page = await this.#reader.read(queue, first, { ...ARCHIVE_PAGE, tags: this.tags, end });
          matches += page.records.length;
          offset = page.nextOffset;
        } else {
          const entries = await queue.entries(first, end - first);
          for (let index = 0; index < entries.count; index++)
            if (this.#codes.includes(entries.tagCode(index))) matches++;
          offset = first + entries.count;
        }
        offset = Math.max(offset, queue.minOffset);
      }
    } catch (error) {
      if (!hasCode(error, "store_damaged", "offset_expired")) throw error;
      return undefined;
    }
    return { from, to, matches };
  }
}
