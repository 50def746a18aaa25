/** The recent traffic that RocketMQ's dashboard and exporter chart, under RocketMQ's names for it. */
import type { Clock } from "../../runtime/clock.ts";

export const SAMPLE_PERIOD_MS = 10_000;
const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;

/** A span is measured from its oldest sample, so it can be up to one step longer than its name says. */
const SPANS = {
  tenSeconds: { stepMs: SAMPLE_PERIOD_MS, steps: 1 },
  minute: { stepMs: SAMPLE_PERIOD_MS, steps: 6 },
  tenMinutes: { stepMs: 2 * MINUTE_MS, steps: 5 },
  hour: { stepMs: 10 * MINUTE_MS, steps: 6 },
  day: { stepMs: HOUR_MS, steps: 24 },
} as const;
export type Span = keyof typeof SPANS;

/** Clients choose the names of groups, so the keys need a bound. Further ones read as 0. */
const MOST_KEYS = 10_000;

export interface Rate {
  readonly sum: number;
  readonly perSecond: number;
}

interface Sample {
  readonly atMs: number;
  readonly totals: Map<string, number>;
}

/** Running totals by key, with copies of them from the past. Counting costs one addition, and reads no clock. */
export class Meter {
  readonly #clock: Clock;
  readonly #totals = new Map<string, number>();
  /** Oldest first, and never empty. */
  readonly #samples: Record<Span, Sample[]>;

  constructor(clock: Clock) {
    this.#clock = clock;
    const start = { atMs: clock.elapsed(), totals: new Map() };
    this.#samples = {
      tenSeconds: [start],
      minute: [start],
      tenMinutes: [start],
      hour: [start],
      day: [start],
    };
  }

  add(key: string, amount: number): void {
    const total = this.#totals.get(key);
    if (amount > 0 && (total !== undefined || this.#totals.size < MOST_KEYS))
      this.#totals.set(key, (total ?? 0) + amount);
  }

  over(span: Span, key: string): Rate {
    const { atMs, totals } = this.#samples[span][0] as Sample;
    const sum = (this.#totals.get(key) ?? 0) - (totals.get(key) ?? 0);
    return { sum, perSecond: sum / Math.max(1, (this.#clock.elapsed() - atMs) / 1000) };
  }

  sample(): void {
    this.#forgetIdle();
    const sample = { atMs: this.#clock.elapsed(), totals: new Map(this.#totals) };
    for (const [span, { stepMs, steps }] of Object.entries(SPANS)) {
      const samples = this.#samples[span as Span];
      // A timer can fire a little early, which must not skip a step.
      if (sample.atMs - (samples.at(-1) as Sample).atMs > stepMs - SAMPLE_PERIOD_MS / 2) samples.push(sample);
      if (samples.length > steps + 1) samples.shift();
    }
  }

  /** A key that has not moved for a day leaves every sample too, so that it can start again from 0. */
  #forgetIdle(): void {
    const all = Object.values(this.#samples).flat();
    for (const [key, total] of (this.#samples.day[0] as Sample).totals) {
      if (this.#totals.get(key) !== total) continue;
      this.#totals.delete(key);
      for (const { totals } of all) totals.delete(key);
    }
  }
}

type Counts = { readonly sent: number; readonly delivered: number };

/** The one key of the broker's own meters. */
export const WHOLE_BROKER = "";

export function groupKey({ topic, group }: { topic: string; group: string }): string {
  return `${topic}@${group}`;
}

/** Handlers count for topics and groups. The broker's figures come from its shards, and so cover every protocol. */
export class Traffic {
  readonly sent: Meter;
  readonly sentBytes: Meter;
  readonly pulled: Meter;
  readonly pulledBytes: Meter;
  readonly sentBack: Meter;
  readonly #brokerSent: Meter;
  readonly #brokerDelivered: Meter;
  readonly #shardCounts: () => readonly Counts[];
  /** What has been added of each shard's counts. A shard that is opened again has a new object, which starts at 0. */
  readonly #added = new WeakMap<Counts, Counts>();

  /** `shardCounts` gives the live counts of the shards that are led here. */
  constructor(clock: Clock, shardCounts: () => readonly Counts[]) {
    this.sent = new Meter(clock);
    this.sentBytes = new Meter(clock);
    this.pulled = new Meter(clock);
    this.pulledBytes = new Meter(clock);
    this.sentBack = new Meter(clock);
    this.#brokerSent = new Meter(clock);
    this.#brokerDelivered = new Meter(clock);
    this.#shardCounts = shardCounts;
  }

  /** The broker's meters, brought up to date. */
  ofBroker(): { sent: Meter; delivered: Meter } {
    for (const counts of this.#shardCounts()) {
      const added = this.#added.get(counts);
      this.#brokerSent.add(WHOLE_BROKER, counts.sent - (added?.sent ?? 0));
      this.#brokerDelivered.add(WHOLE_BROKER, counts.delivered - (added?.delivered ?? 0));
      this.#added.set(counts, { ...counts });
    }
    return { sent: this.#brokerSent, delivered: this.#brokerDelivered };
  }

  /** To be called every `SAMPLE_PERIOD_MS`. */
  sample(): void {
    const counted = [this.sent, this.sentBytes, this.pulled, this.pulledBytes, this.sentBack];
    for (const meter of [...counted, ...Object.values(this.ofBroker())]) meter.sample();
  }
}
