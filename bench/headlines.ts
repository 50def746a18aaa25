/** The rows that docs/benchmarks.md leads with, in plain words. A row that has not been measured is left out. */
import { chart } from "./chart.ts";
import { formatFigure, type Measured, median, type Result } from "./results.ts";
import { advantage, markdownTable } from "./table.ts";
import { rivalOf } from "./verdict.ts";

interface Headline {
  readonly row: string;
  readonly work: string;
  /** The start of a name, where the row has several of keelmq's. Otherwise the first is shown. */
  readonly contender?: string;
  readonly isCharted?: boolean;
}

const OVER_HTTP = "keelmq over HTTP";

export const HEADLINES: readonly Headline[] = [
  { row: "network/send/1KiB", work: "Single sends, 64 in flight", isCharted: true },
  { row: "network/one-at-a-time/1KiB", work: "One send at a time" },
  { row: "network/batch/1KiB", work: "Sends in batches of 100", isCharted: true },
  { row: "network/read/1KiB", work: "Reading a backlog", isCharted: true },
  { row: "network/latency-p99/1KiB", work: "Send to receive, 99th percentile", isCharted: true },
  {
    row: "jobs/send-to-ack/1KiB",
    work: "Jobs over HTTP, at full speed",
    contender: OVER_HTTP,
    isCharted: true,
  },
  {
    row: "jobs/all-features/1KiB",
    work: "Jobs over HTTP, with priorities, limits and results",
    contender: OVER_HTTP,
  },
  { row: "jobs/concurrency-1/1KiB", work: "Jobs over HTTP, one at a time", contender: OVER_HTTP },
  { row: "sqs/send/single/1KiB", work: "Single sends from an SQS client", contender: "keelmq with keys" },
  { row: "remoting/send/1KiB", work: "Single sends from RocketMQ's client" },
  {
    row: "append/sync/single/1KiB",
    work: "Embedded sends, 64 in flight",
    contender: "keelmq on bun, buffered",
    isCharted: true,
  },
  { row: "executable/time-to-ready", work: "Time to start" },
  { row: "executable/idle-memory", work: "Memory when idle" },
];

function measured(results: readonly Result[]): (Headline & { result: Result })[] {
  return HEADLINES.flatMap((headline) =>
    results.filter(({ name }) => name === headline.row).map((result) => ({ ...headline, result })),
  );
}

function cells({ work, contender = "", result }: Headline & { result: Result }): string[] {
  const ours = result.contenders.find(({ name, role }) => role === "subject" && name.startsWith(contender));
  if (!ours)
    throw new Error(`${result.name} has a headline for ${contender || "keelmq"}, which is not in it`);
  const peer = rivalOf(result);
  const figure = ({ figures }: Measured): string => `${formatFigure(median(figures))} ${result.unit}`;
  const ratio = `${formatFigure(median(advantage(result, ours, peer)))}×`;
  return [work, figure(ours), peer.name.replace(/, concurrency .*/, ""), figure(peer), ratio];
}

export function headlineTable(results: readonly Result[]): string {
  const head = "| Work | keelmq | Best peer | Its figure | Ratio |\n|---|--:|---|--:|--:|";
  return markdownTable(head, measured(results).map(cells));
}

export function headlineChart(results: readonly Result[]): string {
  const charted = measured(results).filter(({ isCharted }) => isCharted);
  return chart(charted.map(({ work, result }) => ({ title: work, result })));
}
