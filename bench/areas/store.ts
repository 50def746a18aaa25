/** Append and read in one process: `open()` beside RocketMQ's `DefaultMessageStore`. */
import { join } from "node:path";
import { type Command, RUNTIMES, run, scriptCommand } from "../../scripts/project.ts";
import { KIB, MIB } from "../../src/runtime/units.ts";
import { Driver } from "../driver.ts";
import { recyclePages } from "../recycle-pages.ts";
import { ROCKETMQ_VERSION, rocketmqStore } from "../rocketmq.ts";
import type { Contender, Entrant, Row } from "../row.ts";

type WriteMode = "mapped" | "buffered";

interface Workload {
  readonly name: string;
  /** Under `decode`, RocketMQ checks each body's checksum and makes a message of it, as keelmq always does. */
  readonly action: "append" | "read" | "decode";
  readonly flush: "sync" | "async";
  readonly batchSize: number;
  readonly writers: number;
  /** Messages a round, at 128 B and at 1 KiB. An eighth of each must be whole batches, under --quick too. */
  readonly counts: readonly [small: number, large: number];
}

const WORKLOADS: readonly Workload[] = [
  {
    name: "append/async/single",
    action: "append",
    flush: "async",
    batchSize: 1,
    writers: 1,
    counts: [160e3, 64e3],
  },
  {
    name: "append/async/batch",
    action: "append",
    flush: "async",
    batchSize: 100,
    writers: 1,
    counts: [240e3, 64e3],
  },
  {
    name: "append/sync/single",
    action: "append",
    flush: "sync",
    batchSize: 1,
    writers: 64,
    counts: [16e3, 16e3],
  },
  {
    name: "append/sync/batch",
    action: "append",
    flush: "sync",
    batchSize: 10,
    writers: 64,
    counts: [80e3, 40e3],
  },
  {
    name: "read/checked",
    action: "decode",
    flush: "async",
    batchSize: 1,
    writers: 1,
    counts: [480e3, 200e3],
  },
  {
    name: "read/unchecked",
    action: "read",
    flush: "async",
    batchSize: 100,
    writers: 1,
    counts: [480e3, 200e3],
  },
];

const BODY_SIZES = [
  ["128B", 128],
  ["1KiB", KIB],
] as const;

// RocketMQ's write buffer pool locks several whole segments in memory, which rules out the default 1 GiB.
const SEGMENT_BYTES = 256 * MIB;
const JVM_FLAGS = ["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-XX:MaxDirectMemorySize=2g"];
// The JVM needs this many to reach its steady rate.
const WARM_UP_ROUNDS = 4;
const QUICK_DIVISOR = 10;
const KEELMQ_DRIVER = join(import.meta.dirname, "..", "store-driver.ts");

async function enter(
  command: Command,
  dir: string,
  { action }: Workload,
  count: number,
  warmUps: number,
): Promise<Entrant> {
  const driver = await Driver.start(command);
  const settle = async (): Promise<void> => {
    await driver.ask("verify");
    // Otherwise the next contender would pay for writing back this one's pages.
    run(["sync"]);
  };
  if (action !== "append") {
    await driver.ask("fill", count);
    await driver.ask("verify");
  }
  for (let round = 0; round < warmUps; round++) await driver.ask(action, count);
  await settle();
  return {
    async round(): Promise<number> {
      if (action === "append") recyclePages(dir);
      const rate = await driver.ask(action, count);
      await settle();
      return rate;
    },
    [Symbol.asyncDispose]: () => driver[Symbol.asyncDispose](),
  };
}

function contenders(workload: Workload, bodyBytes: number, count: number): Contender[] {
  const { action, flush, batchSize, writers } = workload;
  const contender = (name: string, peer: boolean, mode: WriteMode, program: () => Command): Contender => ({
    name: action !== "append" ? name : `${name}, ${mode}`,
    peer,
    start(dir: string, quick: boolean): Promise<Entrant> {
      const args = [dir, flush, mode, SEGMENT_BYTES, bodyBytes, batchSize, writers].map(String);
      return enter(
        [...program(), ...args],
        dir,
        workload,
        quick ? count / QUICK_DIVISOR : count,
        quick ? 0 : WARM_UP_ROUNDS,
      );
    },
  });
  const modes: WriteMode[] = action !== "append" ? ["mapped"] : ["mapped", "buffered"];
  // RocketMQ's write buffer pool is made for asynchronous flush alone.
  const peerModes: WriteMode[] = flush === "sync" ? ["mapped"] : modes;
  return [
    ...peerModes.map((mode) =>
      contender(`RocketMQ ${ROCKETMQ_VERSION}`, true, mode, () => rocketmqStore(JVM_FLAGS)),
    ),
    ...RUNTIMES.flatMap((runtime) =>
      modes.map((mode) =>
        contender(`keelmq on ${runtime}`, false, mode, () => scriptCommand(runtime, KEELMQ_DRIVER)),
      ),
    ),
  ];
}

export const STORE_ROWS: readonly Row[] = WORKLOADS.flatMap((workload) =>
  BODY_SIZES.map(([label, bodyBytes], index) => ({
    name: `${workload.name}/${label}`,
    unit: "msg/s",
    better: "higher",
    contenders: contenders(workload, bodyBytes, workload.counts[index] as number),
  })),
);
