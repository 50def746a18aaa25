/** What clients saw of one topic during a fault run, and the checker that holds it against the final state. */
export const bodyOf = (message) => message.text().trimEnd();

export class History {
  /** Every body that was handed to the client, with the offset and id that were acknowledged, if any were. */
  sends = new Map();
  /** Bodies whose send was refused with a code that says "not written". */
  refused = new Set();
  batches = [];
  /** By the body of a delayed message: the earliest time at which it may join its queue. */
  notBefore = new Map();
  /** The bodies of timers that fall due long after the run. */
  farTimers = new Set();
  /**
   * By body: `open`, `committed` or `rolled back` once that was acknowledged, and `preparing`, `committing` or
   * `rolling back` if the call failed.
   */
  transactions = new Map();
  /** By offset: every different message that a reader saw there. */
  reads = new Map();
  /** Bodies that the working group was given, and those of them that it gave up on. */
  delivered = new Set();
  givenUp = new Set();
  /** Bodies whose settlement by the group was confirmed, and those that were delivered after that. */
  settled = new Set();
  returned = [];

  noteRead(message) {
    const seen = this.reads.get(message.offset) ?? new Set();
    this.reads.set(message.offset, seen.add(`${message.id} ${bodyOf(message)}`));
  }

  /**
   * Taken once all is quiet. `log` is the whole queue by offset, with holes where messages expired before the slow
   * group came to them. `waiting` and `dead` hold messages, and `open` the ids of transactions.
   */
  violations({ log, waiting, open, dead }) {
    const stored = Map.groupBy(Object.values(log), bodyOf);
    return [
      ...this.#ofLog(log, stored),
      ...this.#ofSends(stored, waiting),
      ...this.#ofTransactions(stored, open),
      ...this.#ofJobs(stored, dead),
    ];
  }

  *#ofLog(log, stored) {
    const hole = log.findIndex((message) => !message);
    if (hole !== -1) yield `expired, though a group needed it: offset ${hole}`;
    for (const [body, copies] of stored) {
      if (!this.sends.has(body)) yield `invented: ${body}`;
      if (this.refused.has(body)) yield `refused, yet stored: ${body}`;
      if (copies.length > 1) yield `stored twice: ${body}`;
      const dueAt = Math.max(this.notBefore.get(body) ?? 0, this.sends.get(body)?.dueAt ?? 0);
      if (copies[0].storedAt < dueAt) yield `fired early: ${body}`;
    }
    for (const [offset, seen] of this.reads) {
      const kept = log[offset] && `${log[offset].id} ${bodyOf(log[offset])}`;
      for (const other of seen) if (other !== kept) yield `read, then taken back: ${other} at ${offset}`;
    }
  }

  *#ofSends(stored, waiting) {
    for (const [body, sent] of this.sends) {
      if (!sent || (this.transactions.get(body) ?? "committed") !== "committed") continue;
      const message = this.farTimers.has(body)
        ? waiting.find((each) => bodyOf(each) === body)
        : stored.get(body)?.[0];
      if (!message) yield `${this.notBefore.has(body) ? "timer " : ""}acknowledged, then lost: ${body}`;
      else if (message.offset !== (sent.offset ?? message.offset) || message.id !== sent.id)
        yield `moved: ${body}`;
    }
    for (const batch of this.batches) {
      if (new Set(batch.map((body) => stored.has(body))).size > 1) yield `half a batch: ${batch[0]}`;
    }
  }

  *#ofTransactions(stored, open) {
    const allowed = {
      preparing: ["gone"],
      open: ["open"],
      committing: ["open", "stored"],
      committed: ["stored"],
      "rolling back": ["open", "gone"],
      "rolled back": ["gone"],
    };
    for (const [body, state] of this.transactions) {
      const places = [open.includes(this.sends.get(body)?.id) && "open", stored.has(body) && "stored"];
      const found = places.filter(Boolean).join(" and ") || "gone";
      if (!allowed[state].includes(found)) yield `transaction ${state}, then ${found}: ${body}`;
    }
  }

  *#ofJobs(stored, dead) {
    const letters = Map.groupBy(dead, bodyOf);
    for (const body of stored.keys()) if (!this.delivered.has(body)) yield `never delivered: ${body}`;
    for (const body of this.givenUp) if (!letters.has(body)) yield `dead letter lost: ${body}`;
    for (const [body, copies] of letters) {
      if (!this.givenUp.has(body) || copies.length > 1) yield `dead letter invented: ${body}`;
    }
    for (const body of this.returned) yield `settled, then delivered again: ${body}`;
  }
}
