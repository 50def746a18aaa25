/** The figures behind the metrics that only ever rise. */
import type { TaskStatus, Totals } from "../api/types.ts";
import { Histogram } from "../runtime/histogram.ts";
import { FLUSH_BOUNDS_MS } from "../store/log/flusher.ts";
import { Work } from "./groups/work-meter.ts";

export interface Counters {
  readonly totals: Totals;
  readonly tasks: readonly Pick<TaskStatus, "name" | "runs" | "failures">[];
  readonly work: Work;
  readonly flushTimes: Histogram;
  /** Of schedules: the messages sent, and the times that one was found to have missed its due time. */
  readonly firings: { readonly fired: number; readonly missed: number };
}

/** A copy, which keeps nothing of the brokers that were counted. */
export function sumCounters(parts: readonly Partial<Counters>[]): Counters {
  const totals = { sent: 0, sentBytes: 0, delivered: 0, acknowledged: 0 };
  const work = new Work();
  const flushTimes = new Histogram(FLUSH_BOUNDS_MS);
  const firings = { fired: 0, missed: 0 };
  for (const part of parts) {
    for (const name of Object.keys(totals) as (keyof Totals)[]) totals[name] += part.totals?.[name] ?? 0;
    if (part.work) work.add(part.work);
    if (part.flushTimes) flushTimes.add(part.flushTimes);
    firings.fired += part.firings?.fired ?? 0;
    firings.missed += part.firings?.missed ?? 0;
  }
  const tasksByName = Map.groupBy(
    parts.flatMap((part) => part.tasks ?? []),
    ({ name }) => name,
  );
  const tasks = Array.from(tasksByName, ([name, same]) => ({
    name,
    runs: same.reduce((sum, { runs }) => sum + runs, 0),
    failures: same.reduce((sum, { failures }) => sum + failures, 0),
  }));
  return { totals, tasks, work, flushTimes, firings };
}
