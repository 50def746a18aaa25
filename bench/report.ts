/** Keeps measured rows, and turns them into the table and the chart of docs/benchmarks.md. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, run, tool } from "../scripts/project.ts";
import { chart } from "./chart.ts";
import { mergeResult, type Result } from "./results.ts";
import { TABLE_HEAD, tableLines } from "./table.ts";

const BEGIN = "<!-- results: written by `npm run bench -- --save` -->";
const END = "<!-- end of results -->";
const CHART = "benchmarks.svg";
const DOCS = join(ROOT, "docs");

const HEADLINES = {
  "network/send/1KiB": "Single sends of 1 KiB, flushed",
  "network/batch/1KiB": "Batches of 100 × 1 KiB, flushed",
  "network/read/1KiB": "Reading them back",
  "network/latency-p99/1KiB": "Send to receive at 5,000 a second, 99th percentile",
  "append/sync/single/1KiB": "Embedded appends of 1 KiB, flushed, 64 writers",
  "jobs/send-to-ack/1KiB": "Jobs from send to acknowledgement, flushed",
};

/** The page, with what lies between its markers replaced. */
function withResults(page: string, results: readonly Result[]): string {
  const [from, to] = [page.indexOf(BEGIN), page.indexOf(END)];
  if (from < 0 || to < from) throw new Error(`The page needs the lines ${BEGIN} and ${END}, in that order`);
  const tables = [...Map.groupBy(results, ({ machine }) => machine)].map(
    ([machine, rows]) => `${machine}\n\n${[TABLE_HEAD, ...rows.flatMap(tableLines)].join("\n")}`,
  );
  const picture = `![The headline rows of the table below, as bars](${CHART})`;
  return [page.slice(0, from) + BEGIN, picture, ...tables, page.slice(to)].join("\n\n");
}

function headlineChart(results: readonly Result[]): string {
  return chart(
    Object.entries(HEADLINES).flatMap(([name, title]) =>
      results.filter((result) => result.name === name).map((result) => ({ title, result })),
    ),
  );
}

/** `order` names every row that there is. */
export function publish(result: Result, order: readonly string[], docs: string = DOCS): void {
  const [file, page] = [join(docs, "benchmarks.json"), join(docs, "benchmarks.md")];
  const results = mergeResult(existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : [], result, order);
  writeFileSync(file, JSON.stringify(results));
  writeFileSync(page, withResults(readFileSync(page, "utf8"), results));
  writeFileSync(join(docs, CHART), headlineChart(results));
  run([tool("biome"), "format", "--write", file, page]);
}
