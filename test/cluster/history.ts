/** What clients saw of one topic during a fault run, and the checker that holds it against the final log. */
export class History {
  /** Every body that was handed to the client, with the offset and id that were acknowledged, if any were. */
  sends = new Map();
  /** Bodies whose send was refused with a code that says "not written". */
  refused = new Set();
  batches = [];
  /** By offset: every different message that a reader saw there. */
  reads = new Map();
  /** Bodies whose acknowledgement by the group was confirmed, and those that were delivered after that. */
  settled = new Set();
  returned = [];

  noteRead(message) {
    const seen = this.reads.get(message.offset) ?? new Set();
    this.reads.set(message.offset, seen.add(`${message.id} ${message.text().trimEnd()}`));
  }

  /** `log` is the whole queue, read once all is quiet. */
  violations(log) {
    const found = [];
    const bodies = log.map((message) => message.text().trimEnd());
    const offsets = Map.groupBy(bodies.keys(), (offset) => bodies[offset]);
    if (log.some((message, index) => message.offset !== index)) found.push("the offsets have a gap");
    for (const [body, at] of offsets) {
      if (!this.sends.has(body)) found.push(`invented: ${body}`);
      if (this.refused.has(body)) found.push(`refused, yet stored: ${body}`);
      if (at.length > 1) found.push(`stored twice: ${body}`);
    }
    for (const [body, sent] of this.sends) {
      const [offset] = offsets.get(body) ?? [];
      if (!sent) continue;
      if (offset === undefined) found.push(`acknowledged, then lost: ${body}`);
      else if (offset !== (sent.offset ?? offset) || log[offset].id !== sent.id) found.push(`moved: ${body}`);
      else if (log[offset].storedAt < (sent.dueAt ?? 0)) found.push(`fired early: ${body}`);
    }
    for (const batch of this.batches) {
      if (new Set(batch.map((body) => offsets.has(body))).size > 1) found.push(`half a batch: ${batch[0]}`);
    }
    for (const [offset, seen] of this.reads) {
      const kept = `${log[offset]?.id} ${bodies[offset]}`;
      for (const other of seen)
        if (other !== kept) found.push(`read, then taken back: ${other} at ${offset}`);
    }
    return [...found, ...this.returned.map((body) => `settled, then delivered again: ${body}`)];
  }
}
