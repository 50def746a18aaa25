import { offsetOf, type QueuePosition, queueIdOf } from "./events.ts";

/** For each queue. Past it, the two that are closest in time become one, which keeps more and never less. */
const MOST_ENTRIES = 64;

/** At this time a result was stored for the job at this position, and perhaps for later ones of its queue. */
export type LateResult = readonly [QueuePosition, atMs: number];

/**
 * Retention counts from when a message joined its queue, so a job that waited long would lose its result at once.
 * This holds a work queue's expiry back until such a result has had its own time. Pure.
 */
export class LateResults {
  /** By queue. Invariant: positions and times both rise. */
  readonly #byQueue = new Map<number, LateResult[]>();

  constructor(saved: readonly LateResult[] = []) {
    for (const entry of saved) this.add(entry);
  }

  get saved(): LateResult[] {
    return [...this.#byQueue.values()].flat();
  }

  add(entry: LateResult): void {
    const [position, atMs] = entry;
    const entries = this.#byQueue.getOrInsert(queueIdOf(position), []);
    while ((entries.at(-1)?.[0] ?? -Infinity) >= position) entries.pop();
    if ((entries.at(-1)?.[1] ?? -Infinity) >= atMs) return;
    if (entries.push(entry) > MOST_ENTRIES) mergeClosest(entries);
  }

  /** The first offset of a queue with a result stored after this time. What is older is forgotten. */
  firstOffsetAfter(queueId: number, timeMs: number): number {
    const entries = this.#byQueue.get(queueId) ?? [];
    while ((entries[0]?.[1] ?? Infinity) <= timeMs) entries.shift();
    return entries[0] ? offsetOf(entries[0][0]) : Number.POSITIVE_INFINITY;
  }
}

/** Closest by the span that the merged entry would cover, which starts at the entry before. */
function mergeClosest(entries: LateResult[]): void {
  const spanOf = (index: number): number =>
    (entries[index + 1] as LateResult)[1] - (entries[index - 1] as LateResult)[1];
  let best = 1;
  for (let index = 2; index < entries.length - 1; index++) if (spanOf(index) < spanOf(best)) best = index;
  entries.splice(best, 2, [(entries[best] as LateResult)[0], (entries[best + 1] as LateResult)[1]]);
}
