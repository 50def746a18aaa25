import type { PollNumbers } from "../api/poll-header.ts";
import type { Delivery } from "../api/types.ts";

/** Series and their receipts together. Past this the oldest is forgotten, and a lost answer of its costs an attempt. */
const MOST_KEPT = 100_000;
/** No topic, group and id are longer together. The broker has yet to check the names, so this bounds what is kept. */
const LONGEST_SERIES = 600;

interface Poll {
  readonly sent: number;
  readonly replaced: AbortController;
  receipts: readonly string[];
}

export interface PollWork {
  /** `replaced` aborts when the next receive of the series arrives. */
  receive(replaced: AbortSignal): Promise<Delivery[]>;
  release(receipts: readonly string[]): Promise<unknown>;
}

/**
 * Remembers the last receive of each caller's series. A proxy can drop a connection without telling either side, and
 * only the caller's next receive then shows that the answer never came.
 */
export class LastPolls {
  /** By series, oldest first. */
  readonly #polls = new Map<string, Poll>();
  #receipts = 0;

  /** `group` keeps one group's callers from touching another's series. */
  async run(group: string, { id, sent, answered }: PollNumbers, work: PollWork): Promise<Delivery[]> {
    const series = `${group} ${id}`;
    if (series.length > LONGEST_SERIES) return work.receive(new AbortController().signal);
    const last = this.#polls.get(series);
    // This request was overtaken, so its caller has given up on it.
    if (last && last.sent > sent) return [];
    const poll: Poll = { sent, replaced: new AbortController(), receipts: [] };
    this.#forget(series);
    this.#polls.set(series, poll);
    try {
      if (last && last.sent > answered) {
        last.replaced.abort();
        // If this fails, the leases run out by themselves.
        if (last.receipts.length > 0) await work.release(last.receipts).catch(() => {});
      }
      const messages = await work.receive(poll.replaced.signal);
      if (this.#polls.get(series) === poll) {
        poll.receipts = messages.map((message) => message.receipt);
        this.#receipts += messages.length;
      }
      return messages;
    } finally {
      for (const oldest of this.#polls.keys()) {
        if (this.#polls.size + this.#receipts <= MOST_KEPT) break;
        this.#forget(oldest);
      }
    }
  }

  #forget(series: string): void {
    this.#receipts -= this.#polls.get(series)?.receipts.length ?? 0;
    this.#polls.delete(series);
  }
}
