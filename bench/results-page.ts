/** The whole of docs/benchmark-results.md: the missed targets, and then every row under its area. */
import type { Result } from "./results.ts";
import { markdownTable, TABLE_HEAD, tableLines, verdicts } from "./table.ts";

/** By the first part of a row's name. An area that is not here has that part as its heading. */
const HEADINGS: Readonly<Record<string, string>> = {
  network: "Sending and reading over the network",
  remoting: "RocketMQ's client",
  sqs: "An SQS client",
  post: "Plain HTTP requests",
  append: "Embedded sends",
  read: "Embedded reads",
  jobs: "Jobs",
  strain: "Under strain",
  retention: "Retention",
  archive: "The archive",
  executable: "The executable",
  steady: "Resources over time",
  recovery: "A large store",
  backlog: "A backlog of messages",
  "job-backlog": "A backlog of jobs",
  cluster: "A cluster",
  "cluster-healing": "A cluster that is healing",
};

const INTRODUCTION = `# Benchmark results

<!-- This whole page is written by \`npm run bench -- --save\`, from bench/results-page.ts. -->

This page has every row of the benchmark. [Benchmarks](benchmarks.md) has the headline figures and the method, and says [what each row measures](benchmarks.md#what-each-row-measures).

| Column | Shows |
|---|---|
| Figure | the median of five rounds, with their range in brackets |
| Against the best peer | the ratio to the peer with the best median. Above 1× is better, whatever the unit |
| Of the ceiling | keelmq's share of the [ceiling](benchmarks.md#ceilings), a program that does the least that the row allows |
| Target | the project's goal: _met_ or _missed_ if all five rounds agree, and otherwise _unclear_ |

Where a row compares keelmq with itself, its first line counts as the peer.`;

export function machinesOf(results: readonly Result[]): string[] {
  return [...new Set(results.map(({ machine }) => `Measured on ${machine}`))];
}

function missedTargets(results: readonly Result[]): string[] {
  const missed = results.flatMap(verdicts).filter(({ verdict }) => verdict === "missed");
  if (missed.length === 0) return ["No target is missed."];
  const head = "| Row | Contender | Target | Measured |\n|---|---|---|--:|";
  return [
    "Benchmarks explains [what limits the slower rows](benchmarks.md#what-limits-the-slower-rows).",
    markdownTable(
      head,
      missed.map(({ cells }) => cells),
    ),
  ];
}

export function resultsPage(results: readonly Result[]): string {
  const machines = machinesOf(results);
  const hasOneMachine = machines.length === 1;
  const areas = [...Map.groupBy(results, ({ name }) => name.split("/")[0] as string)].flatMap(
    ([area, rows]) => [
      `## ${HEADINGS[area] ?? area}`,
      ...[...Map.groupBy(rows, ({ machine }) => machine).values()].flatMap((together) => [
        ...(hasOneMachine ? [] : machinesOf(together)),
        [TABLE_HEAD, ...together.flatMap(tableLines)].join("\n"),
      ]),
    ],
  );
  const top = [INTRODUCTION, ...(hasOneMachine ? machines : [])];
  return `${[...top, "## Missed targets", ...missedTargets(results), ...areas].join("\n\n")}\n`;
}
