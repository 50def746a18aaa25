/** `npm run bench -- [--quick] [--save] [--profile DIR] [FILTER...]`. See docs/benchmarks.md. */
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { cpus, release, totalmem, type } from "node:os";
import { join, resolve } from "node:path";
import process from "node:process";
import { parseArgs } from "node:util";
import { CACHE, run, tool } from "../scripts/project.ts";
import { formatSize } from "../src/runtime/units.ts";
import { ROWS } from "./areas/index.ts";
import { profileInto } from "./profile.ts";
import { publish } from "./report.ts";
import type { Measured } from "./results.ts";
import { type Entrant, ROUNDS, type Row } from "./row.ts";
import { releaseShared } from "./shared.ts";
import { TABLE_HEAD, tableLines } from "./table.ts";

/** Rounds are interleaved, and each starts with another contender, so that drift falls on all alike. */
async function measureRow(row: Row, data: string, quick: boolean): Promise<Measured[]> {
  await using stack = new AsyncDisposableStack();
  const entrants: { entrant: Entrant; figures: number[]; details: Record<string, number[]> }[] = [];
  for (const contender of row.contenders) {
    const dir = mkdtempSync(join(data, "contender-"));
    stack.defer(() => rmSync(dir, { recursive: true }));
    entrants.push({ entrant: stack.use(await contender.start(dir, quick)), figures: [], details: {} });
  }
  for (let round = 0; round < (quick ? 1 : ROUNDS); round++) {
    const first = round % entrants.length;
    for (const { entrant, figures, details } of [...entrants.slice(first), ...entrants.slice(0, first)]) {
      figures.push(await entrant.round());
      for (const [name, figure] of Object.entries((await entrant.details?.()) ?? {})) {
        details[name] = [...(details[name] ?? []), figure];
      }
    }
  }
  return row.contenders.map(({ name, role }, index) => ({
    name,
    role,
    figures: entrants[index]?.figures ?? [],
    details: entrants[index]?.details,
  }));
}

function describeMachine(): string {
  const version = (program: string): string => /\d[\d.]*/.exec(run([program, "--version"]))?.[0] ?? "";
  const hardware = `${cpus().length} × ${cpus()[0]?.model}, ${formatSize(totalmem())}, ${type()} ${release()}`;
  return `${hardware}. Bun ${version(tool("bun"))}, Deno ${version(tool("deno"))}, Java ${version("java")}.`;
}

function refuse(message: string): never {
  console.error(message);
  process.exit(2);
}

/** A profile needs neither the peers nor the targets against them. */
function withoutPeers(row: Row): Row {
  return { ...row, contenders: row.contenders.filter(({ role }) => role === "subject"), targets: [] };
}

const { values, positionals: filters } = parseArgs({
  options: { quick: { type: "boolean" }, save: { type: "boolean" }, profile: { type: "string" } },
  allowPositionals: true,
});
const { quick = false, save = false, profile } = values;
if (save && (quick || profile !== undefined)) {
  refuse("The figures of --quick and --profile mean nothing, so they are not saved; leave out --save");
}
if (profile !== undefined) profileInto(resolve(profile));
const matches = (row: Row, filter: string): boolean => row.name.toLowerCase().includes(filter.toLowerCase());
const unmatched = filters.find((filter) => !ROWS.some((row) => matches(row, filter)));
if (unmatched !== undefined) {
  const names = ROWS.map(({ name }) => `\n  ${name}`).join("");
  refuse(`No row matches ${unmatched}; give a part of one of these names:${names}`);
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
const order = ROWS.map(({ name }) => name);
const times: string[] = [];
for (const [area, rows] of Map.groupBy(chosen, ({ name }) => name.split("/")[0])) {
  const startMs = performance.now();
  for (const row of profile === undefined ? rows : rows.map(withoutPeers)) {
    try {
      const result = { ...row, machine, contenders: await measureRow(row, data, quick) };
      console.log(tableLines(result).join("\n"));
      if (save) publish(result, order);
    } catch (error) {
      // The other rows are still worth their time, on fresh brokers.
      console.error(`${row.name} failed:`, error);
      process.exitCode = 1;
      await releaseShared();
    }
  }
  await releaseShared();
  times.push(`${area} ${Math.round((performance.now() - startMs) / 1000)} s`);
}
console.log(`\nTook: ${times.join(", ")}.`);
process.exit();
