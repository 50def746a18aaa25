/**
 * The long run behind docs/durability.md: simulated power cuts, `kill -9` of the real process, and faults
 * of a real cluster, which need ZooKeeper.
 *
 *   npm run soak                                       100,000 cuts, 200 kills and 200 faults
 *   npm run soak -- --cuts 0 --kills 0                 the cluster alone
 *   npm run soak -- --seed 7 --cuts 25 --kills 0 --faults 0 --trace     one store again, with each disk call
 */
import { spawnSync } from "node:child_process";
import process from "node:process";
import { parseArgs } from "node:util";
import { choice, parseSettings, wholeNumber } from "../src/broker/settings.ts";
import { messageOf } from "../src/runtime/errors.ts";
import { killUnderLoad } from "../test/recovery/kill-run.ts";
import { MODES, simulate, Tally, WORKLOADS } from "../test/simulation/simulation.ts";
import { ROOT, RUNTIMES, scriptCommand } from "./project.ts";

const CUTS_PER_SEED = 25;
const OPTIONS = {
  cuts: { schema: wholeNumber(0), default: 100_000, help: "simulated power cuts" },
  kills: { schema: wholeNumber(0), default: 200, help: "kills of the real process" },
  faults: { schema: wholeNumber(0), default: 200, help: "faults of a cluster" },
  seed: { schema: wholeNumber(0), default: 0, help: "the first seed" },
  workload: { schema: choice("all", "messages", "jobs"), default: "all", help: "what is simulated" },
};

const text = { type: "string" } as const;
const { trace, ...given } = parseArgs({
  options: { cuts: text, kills: text, faults: text, seed: text, workload: text, trace: { type: "boolean" } },
}).values;
const {
  cuts,
  kills,
  faults,
  seed: firstSeed,
  workload,
} = parseSettings(OPTIONS, given, (name) => `--${name}`);

let failures = 0;

function fail(problem: string): void {
  failures++;
  console.error(problem);
}

async function cutPower(): Promise<void> {
  const tally = new Tally();
  const options = { tally, workloads: WORKLOADS[workload], trace: trace ? console.log : undefined };
  const seeds = Math.ceil(cuts / CUTS_PER_SEED);
  let seed = firstSeed;
  process.on("unhandledRejection", (error) => fail(`Seed ${seed} left a rejection unhandled: ${error}`));
  for (; seed < firstSeed + seeds; seed++) {
    await simulate(seed, { ...options, powerCuts: CUTS_PER_SEED }).catch((error: unknown) => {
      const again = `--workload ${workload} --seed ${seed} --cuts ${CUTS_PER_SEED} --kills 0 --faults 0 --trace`;
      fail(`${messageOf(error)}\n  npm run soak -- ${again}`);
    });
  }
  console.log(`Simulated, seeds ${firstSeed} to ${seed - 1}:`, { ...tally });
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
    "test/cluster/soak.ts",
    `${firstSeed}`,
    `${faults}`,
    trace ? "trace" : "",
  );
  if (spawnSync(program, args, { cwd: ROOT, stdio: "inherit" }).status !== 0)
    fail("The cluster's run failed");
}

if (cuts > 0) await cutPower();
await killProcesses();
if (faults > 0) strikeCluster();
console.log(`${failures} failed, in ${Math.round(performance.now() / 1000)} s`);
process.exitCode = failures > 0 ? 1 : 0;
