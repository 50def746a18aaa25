/** `npm run bench -- [--quick] [FILTER...]`. See docs/benchmarks.md. */
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { cpus, release, totalmem, type } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { CACHE, run, tool } from "../scripts/project.ts";
import { formatSize } from "../src/runtime/units.ts";
import { BACKLOG_ROWS } from "./areas/backlog.ts";
import { EXECUTABLE_ROWS } from "./areas/executable.ts";
import { JOBS_ROWS } from "./areas/jobs.ts";
import { RECOVERY_ROWS } from "./areas/recovery.ts";
import { STEADY_ROWS } from "./areas/steady.ts";
import { STORE_ROWS } from "./areas/store.ts";
import type { Entrant, Row } from "./row.ts";
import { TABLE_HEAD, tableLines } from "./table.ts";

const ROWS: readonly Row[] = [
  ...STORE_ROWS,
  ...EXECUTABLE_ROWS,
  ...STEADY_ROWS,
  ...RECOVERY_ROWS,
  ...JOBS_ROWS,
  ...BACKLOG_ROWS,
];
const ROUNDS = 3;

/** Rounds are interleaved, and each starts with another contender, so that drift falls on all alike. */
async function measureRow(row: Row, data: string, quick: boolean): Promise<number[][]> {
  await using stack = new AsyncDisposableStack();
  const entrants: { entrant: Entrant; figures: number[] }[] = [];
  for (const contender of row.contenders) {
    const dir = mkdtempSync(join(data, "contender-"));
    stack.defer(() => rmSync(dir, { recursive: true }));
    entrants.push({ entrant: stack.use(await contender.start(dir, quick)), figures: [] });
  }
  for (let round = 0; round < (quick ? 1 : ROUNDS); round++) {
    const first = round % entrants.length;
    for (const { entrant, figures } of [...entrants.slice(first), ...entrants.slice(0, first)]) {
      figures.push(await entrant.round());
    }
  }
  return entrants.map(({ figures }) => figures);
}

function describeMachine(): string {
  const version = (program: string): string => /\d[\d.]*/.exec(run([program, "--version"]))?.[0] ?? "";
  const hardware = `${cpus().length} × ${cpus()[0]?.model}, ${formatSize(totalmem())}, ${type()} ${release()}`;
  return `${hardware}. Bun ${version(tool("bun"))}, Deno ${version(tool("deno"))}, Java ${version("java")}.`;
}

const args = process.argv.slice(2);
const quick = args.includes("--quick");
const filters = args.filter((arg) => arg !== "--quick");
const matches = (row: Row, filter: string): boolean => row.name.toLowerCase().includes(filter.toLowerCase());
const unmatched = filters.find((filter) => !ROWS.some((row) => matches(row, filter)));
if (unmatched !== undefined) {
  console.error(`No row matches ${unmatched}; give --quick, or a part of one of these names:`);
  for (const row of ROWS) console.error(`  ${row.name}`);
  process.exit(2);
}

// Not the system's temporary folder: that is often in memory, where a flush costs nothing.
mkdirSync(CACHE, { recursive: true });
const data = mkdtempSync(join(CACHE, "bench-"));
process.on("exit", () => rmSync(data, { recursive: true, force: true, maxRetries: 3 }));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

console.log(describeMachine());
if (quick) console.log("Quick mode: one small, cold round. It shows that the benchmark works, not how fast.");
console.log(`\n${TABLE_HEAD}`);
for (const row of ROWS) {
  if (filters.length > 0 && !filters.some((filter) => matches(row, filter))) continue;
  console.log(tableLines(row, await measureRow(row, data, quick)).join("\n"));
}
