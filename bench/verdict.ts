/** Compares contenders round by round, so that what slows the whole machine for a while cancels out. */
import { type Measured, median, type Result } from "./results.ts";
import type { Bar } from "./row.ts";

export type Verdict = "met" | "missed" | "unclear";

/** The contender with the best median, among those whose names start so, or else among the peers. */
export function rivalOf({ name, better, contenders }: Result, prefix?: string): Measured {
  const ranked = contenders
    .filter((each) => (prefix === undefined ? each.role === "peer" : each.name.startsWith(prefix)))
    .toSorted((a, b) => median(a.figures) - median(b.figures));
  const rival = ranked.at(better === "higher" ? -1 : 0);
  if (!rival) throw new Error(`${name} has no ${prefix ?? "peer"} to compare with`);
  return rival;
}

export function ratios(dividend: Measured, divisor: Measured): number[] {
  return dividend.figures.map((figure, round) => figure / (divisor.figures[round] as number));
}

/** `values` are what was held against the bar, one for each round. A verdict needs all rounds to agree. */
export function judge(
  result: Result,
  subject: Measured,
  bar: Bar,
): { verdict: Verdict; values: readonly number[] } {
  const [values, bound] =
    "figure" in bar ? [subject.figures, bar.figure] : [ratios(subject, rivalOf(result, bar.of)), bar.times];
  const reaches = (value: number): boolean => (result.better === "higher" ? value >= bound : value <= bound);
  return { verdict: values.every(reaches) ? "met" : values.some(reaches) ? "unclear" : "missed", values };
}
