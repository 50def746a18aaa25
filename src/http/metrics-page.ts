/** Writes one scrape in Prometheus's text format. */
import { Counter, Gauge, type Metric, Registry } from "prom-client";
import type { Histogram } from "../runtime/histogram.ts";

export type Labels = Readonly<Record<string, string>>;
/** A name that ends in `_total` is a counter, and any other a gauge. */
export type Family<Subject> = readonly [name: string, help: string, value: (subject: Subject) => number];
export type HistogramFamily<Subject> = readonly [
  name: string,
  help: string,
  value: (subject: Subject) => Histogram,
];

export const seconds = (milliseconds: number): number => milliseconds / 1000;

const noLabels = (): Labels => ({});

/** Each family that is added gets one series, or one histogram, for each subject. */
export class MetricsPage {
  readonly #registry = new Registry();

  add<Subject>(
    families: readonly Family<Subject>[],
    subjects: readonly Subject[],
    labelsOf: (subject: Subject) => Labels = noLabels,
  ): void {
    const rows = subjects.map((subject) => ({ subject, labels: labelsOf(subject) }));
    const labelNames = Object.keys(rows[0]?.labels ?? {});
    for (const [name, help, value] of families) {
      const Kind = name.endsWith("_total") ? Counter : Gauge;
      const metric = new Kind({ name: `keelmq_${name}`, help, labelNames, registers: [this.#registry] });
      for (const { subject, labels } of rows) metric.inc(labels, value(subject));
    }
  }

  addHistograms<Subject>(
    families: readonly HistogramFamily<Subject>[],
    subjects: readonly Subject[],
    labelsOf: (subject: Subject) => Labels = noLabels,
  ): void {
    for (const [name, help, value] of families) {
      const rows = subjects.map((subject) => [labelsOf(subject), value(subject)] as const);
      this.#registry.registerMetric(histogramMetric(`keelmq_${name}`, help, rows));
    }
  }

  text(): Promise<string> {
    return this.#registry.metrics();
  }
}

/** prom-client's own histogram takes durations one by one. Its registry also takes a metric that is already counted. */
function histogramMetric(
  name: string,
  help: string,
  rows: readonly (readonly [Labels, Histogram])[],
): Metric {
  const values = rows.flatMap(([labels, { boundsMs, counts, sumMs }]) => {
    let total = 0;
    const buckets = counts.map((count, bucket) => {
      total += count;
      const le = bucket < boundsMs.length ? seconds(boundsMs[bucket] as number) : "+Inf";
      return { metricName: `${name}_bucket`, labels: { ...labels, le }, value: total };
    });
    return [
      ...buckets,
      { metricName: `${name}_sum`, labels, value: seconds(sumMs) },
      { metricName: `${name}_count`, labels, value: total },
    ];
  });
  return { name, get: async () => ({ name, help, type: "histogram", values }) } as unknown as Metric;
}
