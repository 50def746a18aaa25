/** The cluster's part of `npm run soak`. */
import process from "node:process";
import { ZooKeeper } from "../../../scripts/zookeeper.ts";
import { scratchDir } from "../../support/server.ts";
import { faultRun } from "./fault-run.ts";
import { TICK_MS } from "./support.ts";

const FAULTS_PER_SEED = 50;

const [firstSeed, faults, trace] = process.argv.slice(2);
using folder = scratchDir();
await using zookeeper = await ZooKeeper.start(folder.path, TICK_MS);
for (let seed = Number(firstSeed), left = Number(faults); left > 0; seed++, left -= FAULTS_PER_SEED) {
  const run = { seed, faults: Math.min(left, FAULTS_PER_SEED), trace: trace ? console.log : undefined };
  try {
    const { violations, tally, logs } = await faultRun(zookeeper, run);
    console.log(`Cluster, seed ${seed}:`, tally);
    if (violations.length > 0) throw new Error([logs, ...violations.slice(0, 20)].join("\n"));
  } catch (error) {
    console.error(
      error,
      `\n  npm run soak -- --cuts 0 --kills 0 --seed ${seed} --faults ${run.faults} --trace`,
    );
    process.exitCode = 1;
  }
}
