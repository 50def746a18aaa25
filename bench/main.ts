/** `npm run bench -- [--quick] [--save FILE] [FILTER...]`. See docs/benchmarks.md. */
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { cpus, release, totalmem, type } from "node:os";
import { join } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import { CACHE, run, tool } from "../scripts/project.ts";
import { formatSize } from "../src/runtime/units.ts";
import { BACKLOG_ROWS } from "./areas/backlog.ts";
import { EXECUTABLE_ROWS } from "./areas/executable.ts";
import { JOBS_ROWS } from "./areas/jobs.ts";
import { NETWORK_ROWS } from "./areas/network.ts";
import { POST_ROWS } from "./areas/post.ts";
import { RECOVERY_ROWS } from "./areas/recovery.ts";
import { STEADY_ROWS } from "./areas/steady.ts";
import { STORE_ROWS } from "./areas/store.ts";
import { STRAIN_ROWS } from "./areas/strain.ts";
import { type Measured, saveResult } from "./results.ts";
import type { Entrant, Row } from "./row.ts";
import { releaseShared } from "./shared.ts";
import { TABLE_HEAD, tableLines } from "./table.ts";

const ROWS: readonly Row[] = [
  ...NETWORK_ROWS,
  ...POST_ROWS,
  ...STORE_ROWS,
  ...STRAIN_ROWS,
  ...EXECUTABLE_ROWS,
  ...STEADY_ROWS,
  ...RECOVERY_ROWS,
  ...JOBS_ROWS,
  ...BACKLOG_ROWS,
];
const ROUNDS = 3;

/** Rounds are interleaved, and each starts with another contender, so that drift falls on all alike. */
async function measureRow(row: Row, data: string, quick: boolean): Promise<Measured[]> {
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
  return row.contenders.map(({ name, peer }, index) => ({
    name,
    peer,
    figures: entrants[index]?.figures ?? [],
  }));
}

function describeMachine(): string {
  const version = (program: string): string => /\d[\d.]*/.exec(run([program, "--version"]))?.[0] ?? "";
  const hardware = `${cpus().length} × ${cpus()[0]?.model}, ${formatSize(totalmem())}, ${type()} ${release()}`;
  return `${hardware}. Bun ${version(tool("bun"))}, Deno ${version(tool("deno"))}, Java ${version("java")}.`;
}

const { values, positionals: filters } = parseArgs({
  options: { quick: { type: "boolean" }, save: { type: "string" } },
  allowPositionals: true,
});
const { quick = false, save } = values;
if (quick && save !== undefined) {
  console.error("The figures of --quick mean nothing, so they are not saved; leave out --quick or --save");
  process.exit(2);
}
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
process.setMaxListeners(0);
process.on("exit", () => rmSync(data, { recursive: true, force: true, maxRetries: 3 }));
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

const machine = describeMachine();
console.log(machine);
if (quick) console.log("Quick mode: one small, cold round. It shows that the benchmark works, not how fast.");
console.log(`\n${TABLE_HEAD}`);
const chosen = ROWS.filter((row) => filters.length === 0 || filters.some((filter) => matches(row, filter)));
for (const group of Map.groupBy(chosen, ({ name }) => name.split("/")[0]).values()) {
  for (const row of group) {
    try {
      const result = { ...row, machine, contenders: await measureRow(row, data, quick) };
      console.log(tableLines(result).join("\n"));
      if (save !== undefined)
        saveResult(
          save,
          result,
          ROWS.map(({ name }) => name),
        );
    } catch (error) {
      // The other rows are still worth their time, on fresh brokers.
      console.error(`${row.name} failed:`, error);
      process.exitCode = 1;
      await releaseShared();
    }
  }
  await releaseShared();
}
process.exit();
