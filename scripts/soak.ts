/**
 * The long run behind docs/durability.md: simulated power cuts, `kill -9` of the real process, and faults
 * of a real cluster, which need ZooKeeper and network namespaces.
 *
 *   npm run soak                                       100,000 cuts, 200 kills and 200 faults
 *   npm run soak -- --cuts 0 --kills 0                 the cluster alone
 *   npm run soak -- --seed 7 --cuts 25 --kills 0 --faults 0 --trace     one store again, with each disk call
 */
import { spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { availableParallelism } from "node:os";
import process from "node:process";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import * as v from "valibot";
import { messageOf } from "../src/runtime/errors.ts";
import { choice, parseSettings, wholeNumber } from "../src/runtime/settings.ts";
import { formatSize } from "../src/runtime/units.ts";
import { HAZARDS, MODES } from "../test/simulation/scenario.ts";
import { Tally } from "../test/simulation/simulation.ts";
import type { Report, Share } from "../test/simulation/soak.ts";
import { killUnderLoad } from "../test/store/recovery/kill-run.ts";
import { ROOT, RUNTIMES, scriptCommand } from "./project.ts";

const CUTS_PER_SEED = 25;
const PROGRESS_EVERY_MS = 30_000;
const OPTIONS = {
  cuts: { schema: wholeNumber(0), default: 100_000, help: "simulated power cuts" },
  kills: { schema: wholeNumber(0), default: 200, help: "kills of the real process" },
  faults: { schema: wholeNumber(0), default: 200, help: "faults of a cluster" },
  clusters: {
    schema: wholeNumber(1),
    // One cluster keeps a core busy. With more, moves slow down until the checks give up on them.
    default: availableParallelism(),
    help: "that share the faults, side by side",
  },
  seed: { schema: wholeNumber(0), default: 0, help: "the first seed" },
  workload: {
    schema: choice("all", "plain", "messages", "jobs", "policies", "limits", "schedules", "moves"),
    help: "what is simulated; left out, seeds take all, plain, policies, limits, schedules and moves in turn",
  },
  hazards: {
    schema: v.pipe(
      v.string(),
      v.transform((list) => (list === "none" ? [] : list.split(","))),
      v.array(v.picklist(HAZARDS, `it must be among ${HAZARDS.join(", ")}`)),
    ),
    help: "the hazards that every store meets, or none; left out, each seed draws its own",
  },
  processes: { schema: wholeNumber(1), default: availableParallelism(), help: "that share the seeds" },
};

const text = { type: "string" } as const;
const { trace, ...given } = parseArgs({
  options: {
    cuts: text,
    kills: text,
    faults: text,
    clusters: text,
    seed: text,
    workload: text,
    hazards: text,
    processes: text,
    trace: { type: "boolean" },
  },
}).values;
const {
  cuts,
  kills,
  faults,
  clusters,
  seed: firstSeed,
  workload,
  hazards,
  processes,
} = parseSettings(OPTIONS, given, (name) => `--${name}`);

let failures = 0;

function seconds(): number {
  return Math.round(performance.now() / 1000);
}

function fail(problem: string): void {
  failures++;
  console.error(problem);
}

async function simulateShare(share: Share, onReport: (report: Report) => void): Promise<void> {
  const [program, ...args] = scriptCommand("bun", "test/simulation/soak.ts", JSON.stringify(share));
  const child = spawn(program, args, { cwd: ROOT, stdio: ["ignore", "pipe", "inherit"] });
  createInterface(child.stdout).on("line", (line) => onReport(JSON.parse(line)));
  const [code, signal] = await once(child, "close");
  if (code !== 0) fail(`The process that began with seed ${share.firstSeed} ended with ${signal ?? code}`);
}

async function cutPower(): Promise<void> {
  const total = new Tally();
  const seeds = Math.ceil(cuts / CUTS_PER_SEED);
  const [endSeed, stride] = [firstSeed + seeds, Math.min(processes, seeds)];
  const chosen = `${workload ? `--workload ${workload} ` : ""}${hazards ? `--hazards ${given.hazards} ` : ""}`;
  let mostResidentBytes = 0;
  const add = ({ seed, tally, failure, residentBytes }: Report): void => {
    for (const [name, count] of Object.entries(tally ?? {})) total[name as keyof Tally] += count;
    mostResidentBytes = Math.max(mostResidentBytes, residentBytes);
    const again = `${chosen}--seed ${seed} --cuts ${CUTS_PER_SEED} --kills 0 --faults 0 --trace`;
    if (failure) fail(`${failure}\n  npm run soak -- ${again}`);
  };
  const progress = setInterval(() => {
    const memory = `at most ${formatSize(mostResidentBytes)} in a process`;
    console.log(`${total.powerCuts} of ${cuts} cuts in ${seconds()} s, ${failures} failed, ${memory}`);
  }, PROGRESS_EVERY_MS);
  const common = { endSeed, stride, powerCuts: CUTS_PER_SEED, workload, hazards, trace: trace === true };
  await Promise.all(
    Array.from({ length: stride }, (_, index) =>
      simulateShare({ ...common, firstSeed: firstSeed + index }, add),
    ),
  );
  clearInterval(progress);
  console.log(`Simulated, seeds ${firstSeed} to ${endSeed - 1}:`, { ...total });
}

async function killProcesses(): Promise<void> {
  const runs = RUNTIMES.flatMap((runtime) => MODES.map((mode) => ({ runtime, ...mode })));
  for (const [index, run] of runs.entries()) {
    const share = Math.ceil((kills - index) / runs.length);
    if (share <= 0) break;
    const tally = { acknowledged: 0, lost: 0 };
    const name = `${run.runtime}, ${run.flush}, ${run.writeMode}`;
    await killUnderLoad({ ...run, kills: share, seed: firstSeed + index }, tally).then(
      () => console.log(`${name}: ${share} kills, ${tally.acknowledged} acknowledged, ${tally.lost} lost`),
      (error: unknown) => fail(`${name}, with --seed ${firstSeed}: ${messageOf(error)}`),
    );
  }
}

function strikeCluster(): void {
  const [program, ...args] = scriptCommand(
    "bun",
    "test/system/cluster/soak.ts",
    `${firstSeed}`,
    `${faults}`,
    `${clusters}`,
    trace ? "1" : "0",
  );
  if (spawnSync(program, args, { cwd: ROOT, stdio: "inherit" }).status !== 0)
    fail("The cluster's run failed");
}

if (cuts > 0) await cutPower();
await killProcesses();
if (faults > 0) strikeCluster();
console.log(`${failures} failed, in ${seconds()} s`);
process.exitCode = failures > 0 ? 1 : 0;
