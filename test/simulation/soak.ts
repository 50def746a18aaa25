/** One process of the soak. It runs the seeds that its argument names, and reports each as a line of JSON. */
import process from "node:process";
import { messageOf } from "../../src/runtime/errors.ts";
import type { Hazard } from "./scenario.ts";
import { simulate, Tally, WORKLOADS } from "./simulation.ts";

export interface Share {
  readonly firstSeed: number;
  readonly endSeed: number;
  readonly stride: number;
  readonly powerCuts: number;
  readonly workload: keyof typeof WORKLOADS | undefined;
  readonly hazards: readonly Hazard[] | undefined;
  readonly trace: boolean;
}

export interface Report {
  readonly seed: number;
  readonly tally?: Tally;
  readonly failure?: string | undefined;
  readonly residentBytes: number;
}

const { firstSeed, endSeed, stride, powerCuts, workload, hazards, trace }: Share = JSON.parse(
  process.argv[2] as string,
);
const options = {
  powerCuts,
  hazards,
  workloads: workload && WORKLOADS[workload],
  trace: trace ? console.error : undefined,
};
let seed = firstSeed;

function report(outcome: Pick<Report, "tally" | "failure">): void {
  console.log(
    JSON.stringify({ seed, ...outcome, residentBytes: process.memoryUsage.rss() } satisfies Report),
  );
}

process.on("unhandledRejection", (error) =>
  report({ failure: `Seed ${seed} left a rejection unhandled: ${error}` }),
);
for (; seed < endSeed; seed += stride) {
  const tally = new Tally();
  const failure = await simulate(seed, { ...options, tally }).then(() => undefined, messageOf);
  report({ tally, failure });
}
