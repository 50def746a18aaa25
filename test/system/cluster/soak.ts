/** The cluster's part of `npm run soak`. */
import process from "node:process";
import { faultRun } from "./fault-run.ts";

/** A failed seed is run again whole, so it should not take long. */
const MOST_FAULTS_PER_SEED = 125;

const [firstSeed, faults, atOnce, trace] = process.argv.slice(2).map(Number);
const seeds = Math.min(faults, atOnce * Math.ceil(faults / atOnce / MOST_FAULTS_PER_SEED));
const waiting = Array.from({ length: seeds }, (_, index) => ({
  seed: firstSeed + index,
  faults: Math.ceil((faults - index) / seeds),
  trace: trace === 1,
}));
const total = {};

function add(sums, counts) {
  for (const [name, count] of Object.entries(counts))
    sums[name] = typeof count === "number" ? (sums[name] ?? 0) + count : add(sums[name] ?? {}, count);
  return sums;
}

async function soak(run) {
  try {
    const { violations, tally, logs } = await faultRun(run);
    add(total, tally);
    if (violations.length > 0) throw new Error([logs, ...violations.slice(0, 20)].join("\n"));
    console.log(
      `Cluster, seed ${run.seed}: ${run.faults} faults, ${tally.acknowledged} acknowledged, none lost`,
    );
  } catch (error) {
    const again = `npm run soak -- --cuts 0 --kills 0 --seed ${run.seed} --faults ${run.faults} --clusters 1 --trace`;
    console.error(`${error.message}\n  ${again}`);
    process.exitCode = 1;
  }
}

await Promise.all(
  Array.from({ length: atOnce }, async () => {
    while (waiting.length > 0) await soak(waiting.shift());
  }),
);
console.log("Cluster, all seeds:", total);
