/** Append and read in one process: `open()` beside RocketMQ's `DefaultMessageStore`. */
import { join } from "node:path";
import process from "node:process";
import { type Command, run, scriptCommand } from "../../scripts/project.ts";
import { KIB, MIB } from "../../src/runtime/units.ts";
import { defaultWriteMode } from "../../src/store/defaults.ts";
import { BODY_SIZES } from "../bodies.ts";
import { Driver } from "../driver.ts";
import { recyclePages } from "../recycle-pages.ts";
import { ROCKETMQ_VERSION, rocketmqStore } from "../rocketmq.ts";
import type { Contender, Entrant, Role, Row, Target } from "../row.ts";

type WriteMode = "mapped" | "buffered";

interface Workload {
  readonly name: string;
  /** Under `decode`, RocketMQ checks each body's checksum and makes a message of it, as keelmq always does. */
  readonly action: "append" | "read" | "decode";
  readonly flush: "sync" | "async";
  readonly batchSize: number;
  readonly writers: number;
  /** Messages a round, for each body size that is run. An eighth of each must be whole batches, under --quick too. */
  readonly counts: readonly [small: number, medium: number, large?: number];
  /** The target against RocketMQ, at 1 KiB on Bun. */
  readonly times?: number;
}

const WORKLOADS: readonly Workload[] = [
  {
    name: "append/async/single",
    action: "append",
    flush: "async",
    batchSize: 1,
    writers: 1,
    counts: [160e3, 64e3, 1600],
    times: 2,
  },
  {
    name: "append/async/batch",
    action: "append",
    flush: "async",
    batchSize: 100,
    writers: 1,
    counts: [240e3, 64e3, 1600],
    times: 2,
  },
  {
    name: "append/sync/single",
    action: "append",
    flush: "sync",
    batchSize: 1,
    writers: 64,
    counts: [16e3, 16e3, 1600],
    times: 3,
  },
  {
    name: "append/sync/batch",
    action: "append",
    flush: "sync",
    batchSize: 10,
    writers: 64,
    counts: [80e3, 40e3],
    times: 3,
  },
  {
    name: "read/checked",
    action: "decode",
    flush: "async",
    batchSize: 1,
    writers: 1,
    counts: [480e3, 200e3, 3200],
    times: 1.5,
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

// RocketMQ's write buffer pool locks several whole segments in memory, which rules out the default 1 GiB.
const SEGMENT_BYTES = 256 * MIB;
const JVM_FLAGS = ["-Xms1g", "-Xmx1g", "-XX:+UseParallelGC", "-XX:MaxDirectMemorySize=2g"];
// The JVM needs this many to reach its steady rate.
const JVM_WARM_UP_ROUNDS = 4;
const WARM_UP_ROUNDS = 2;
const QUICK_DIVISOR = 10;
const KEELMQ_DRIVER = join(import.meta.dirname, "..", "store-driver.ts");
const BARE_DRIVER = join(import.meta.dirname, "..", "bare", "loop.ts");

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
    // An idle RocketMQ polls every millisecond, which would take processor time from the others.
    process.kill(driver.pid, "SIGSTOP");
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
      process.kill(driver.pid, "SIGCONT");
      const rate = await driver.ask(action, count);
      await settle();
      return rate;
    },
    [Symbol.asyncDispose]: () => driver[Symbol.asyncDispose](),
  };
}

function contenders(workload: Workload, bodyBytes: number, count: number): Contender[] {
  const { action, flush, writers } = workload;
  // RocketMQ takes at most 4 MiB a batch, and 64 writers must not outnumber a slice's batches.
  const batchSize = bodyBytes > KIB ? Math.ceil(workload.batchSize / 5) : workload.batchSize;
  const contender = (name: string, role: Role, mode: WriteMode, program: () => Command): Contender => ({
    name: action !== "append" || role === "ceiling" ? name : `${name}, ${mode}`,
    role,
    start(dir: string, quick: boolean): Promise<Entrant> {
      const args = [dir, flush, mode, SEGMENT_BYTES, bodyBytes, batchSize, writers].map(String);
      return enter(
        [...program(), ...args],
        dir,
        workload,
        quick ? count / QUICK_DIVISOR : count,
        quick ? 0 : role === "peer" ? JVM_WARM_UP_ROUNDS : WARM_UP_ROUNDS,
      );
    },
  });
  const modes: WriteMode[] = action !== "append" ? ["mapped"] : ["mapped", "buffered"];
  // RocketMQ's write buffer pool is made for asynchronous flush alone.
  const peerModes: WriteMode[] = flush === "sync" ? ["mapped"] : modes;
  const ourModes = bodyBytes === KIB ? modes : [defaultWriteMode(flush)];
  return [
    ...peerModes.map((mode) =>
      contender(`RocketMQ ${ROCKETMQ_VERSION}`, "peer", mode, () => rocketmqStore(JVM_FLAGS)),
    ),
    ...ourModes.map((mode) =>
      contender("keelmq on bun", "subject", mode, () => scriptCommand("bun", KEELMQ_DRIVER)),
    ),
    contender("keelmq on deno", "subject", defaultWriteMode(flush), () =>
      scriptCommand("deno", KEELMQ_DRIVER),
    ),
    ...(action === "append" && flush === "async"
      ? [contender("bare loop", "ceiling", "buffered", () => scriptCommand("bun", BARE_DRIVER))]
      : []),
  ];
}

/** They are for the default write mode. */
function targets({ action, flush, times }: Workload): Target[] {
  const onBun = action === "append" ? `keelmq on bun, ${defaultWriteMode(flush)}` : "keelmq on bun";
  return [
    ...(times ? [{ contender: onBun, times }] : []),
    { contender: "keelmq on deno", times: 0.7, of: onBun },
  ];
}

export const STORE_ROWS: readonly Row[] = WORKLOADS.flatMap((workload) =>
  BODY_SIZES.slice(0, workload.counts.length).map(([label, bodyBytes], index) => ({
    name: `${workload.name}/${label}`,
    unit: "msg/s",
    better: "higher",
    contenders: contenders(workload, bodyBytes, workload.counts[index] as number),
    targets: bodyBytes === KIB ? targets(workload) : [],
  })),
);
