/** `bun bench/report.ts FILE` turns saved results into the table and the chart of docs/benchmarks.md. */
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { ROOT } from "../scripts/project.ts";
import { chart } from "./chart.ts";
import { loadResults, type Result } from "./results.ts";
import { TABLE_HEAD, tableLines } from "./table.ts";

const BEGIN = "<!-- results: written by bench/report.ts -->";
const END = "<!-- end of results -->";
const CHART = "benchmarks.svg";

const HEADLINES = {
  "network/send/1KiB": "Single sends of 1 KiB, flushed",
  "network/batch/1KiB": "Batches of 100 × 1 KiB, flushed",
  "network/read/1KiB": "Reading them back",
  "network/latency-p99/1KiB": "Send to receive at 5,000 a second, 99th percentile",
  "append/sync/single/1KiB": "Embedded appends of 1 KiB, flushed, 64 writers",
  "jobs/send-to-ack/1KiB": "Jobs from send to acknowledgement, flushed",
};

/** The page, with what lies between its markers replaced. */
export function withResults(page: string, results: readonly Result[]): string {
  const [from, to] = [page.indexOf(BEGIN), page.indexOf(END)];
  if (from < 0 || to < from) throw new Error(`The page needs the lines ${BEGIN} and ${END}, in that order`);
  const tables = [...Map.groupBy(results, ({ machine }) => machine)].map(
    ([machine, rows]) => `${machine}\n\n${[TABLE_HEAD, ...rows.flatMap(tableLines)].join("\n")}`,
  );
  const picture = `![The headline rows of the table below, as bars](${CHART})`;
  return [page.slice(0, from) + BEGIN, picture, ...tables, page.slice(to)].join("\n\n");
}

export function headlineChart(results: readonly Result[]): string {
  return chart(
    Object.entries(HEADLINES).flatMap(([name, title]) =>
      results.filter((result) => result.name === name).map((result) => ({ title, result })),
    ),
  );
}

if (import.meta.main) {
  const [file] = process.argv.slice(2);
  if (file === undefined) {
    console.error("Give the file that `npm run bench -- --save FILE` wrote");
    process.exit(2);
  }
  const results = loadResults(file);
  const page = join(ROOT, "docs", "benchmarks.md");
  writeFileSync(page, withResults(readFileSync(page, "utf8"), results));
  writeFileSync(join(ROOT, "docs", CHART), headlineChart(results));
}
