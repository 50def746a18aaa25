/** Keeps measured rows in docs/benchmarks.json, and writes the manual's tables and chart from them. */
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ROOT, run, tool } from "../scripts/project.ts";
import { headlineChart, headlineTable } from "./headlines.ts";
import { mergeResult, type Result } from "./results.ts";
import { machinesOf, resultsPage } from "./results-page.ts";
import { verdicts } from "./table.ts";
import type { Verdict } from "./verdict.ts";

const BEGIN = "<!-- results: written by `npm run bench -- --save` -->";
const END = "<!-- end of results -->";
const CHART = "benchmarks.svg";
const RESULTS_PAGE = "benchmark-results.md";
const DOCS = join(ROOT, "docs");

function tally(results: readonly Result[]): string {
  const all = results.flatMap(verdicts);
  const count = (wanted: Verdict): string =>
    `${all.filter(({ verdict }) => verdict === wanted).length} ${wanted}`;
  const targets = `${count("met")}, ${count("unclear")} and [${count("missed")}](${RESULTS_PAGE}#missed-targets)`;
  return `[Benchmark results](${RESULTS_PAGE}) has every row, with the project's targets: ${targets}.`;
}

/** The page, with what lies between its markers replaced. */
function withHeadlines(page: string, results: readonly Result[]): string {
  const [from, to] = [page.indexOf(BEGIN), page.indexOf(END)];
  if (from < 0 || to < from) throw new Error(`The page needs the lines ${BEGIN} and ${END}, in that order`);
  const picture = `![Some of the rows above as bars, with every peer](${CHART})`;
  const parts = [headlineTable(results), picture, ...machinesOf(results), tally(results)];
  return [page.slice(0, from) + BEGIN, ...parts, page.slice(to)].join("\n\n");
}

/** `order` names every row that there is. */
export function publish(result: Result, order: readonly string[], docs: string = DOCS): void {
  const [file, page] = [join(docs, "benchmarks.json"), join(docs, "benchmarks.md")];
  const results = mergeResult(existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : [], result, order);
  writeFileSync(file, JSON.stringify(results));
  writeFileSync(page, withHeadlines(readFileSync(page, "utf8"), results));
  writeFileSync(join(docs, RESULTS_PAGE), resultsPage(results));
  writeFileSync(join(docs, CHART), headlineChart(results));
  run([tool("biome"), "format", "--write", file, page, join(docs, RESULTS_PAGE)]);
}
