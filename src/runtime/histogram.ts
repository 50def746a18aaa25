/** Counts durations in fixed buckets. Observing one allocates nothing. */
export class Histogram {
  /** The upper bound of each bucket, ascending. */
  readonly boundsMs: readonly number[];
  /** One for each bound, and a last for all that is longer. */
  readonly counts: number[];
  sumMs = 0;

  constructor(boundsMs: readonly number[]) {
    this.boundsMs = boundsMs;
    this.counts = new Array<number>(boundsMs.length + 1).fill(0);
  }

  /** A clock that stepped back can give a negative duration. That counts as 0, so that the sum never falls. */
  observe(durationMs: number): void {
    const { boundsMs, counts } = this;
    let bucket = 0;
    while (bucket < boundsMs.length && durationMs > (boundsMs[bucket] as number)) bucket++;
    (counts[bucket] as number)++;
    if (durationMs > 0) this.sumMs += durationMs;
  }

  /** `other` must have the same bounds. */
  add(other: Histogram): void {
    for (const [bucket, count] of other.counts.entries()) (this.counts[bucket] as number) += count;
    this.sumMs += other.sumMs;
  }
}
