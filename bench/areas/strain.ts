/** keelmq under strain, beside itself at ease. */
import { ok } from "node:assert";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { filesUnder, run } from "../../scripts/project.ts";
import { connect, type Keelmq, open } from "../../src/index.ts";
import { KIB, MIB } from "../../src/runtime/units.ts";
import { bodiesOf } from "../bodies.ts";
import { Driver } from "../driver.ts";
import { recyclePages } from "../recycle-pages.ts";
import { type Contender, ROUNDS, type Row } from "../row.ts";
import { serveKeelmq } from "../servers.ts";
import {
  keelmqDriver,
  latency,
  latencyRoundMs,
  otherPercentiles,
  roundMs,
  singleSends,
} from "../workloads.ts";

const OLD_TOPIC = "old";
const PAGE = KIB;
const RETENTION_MS = 1000;
const QUICK_DIVISOR = 16;
const bodyAt = bodiesOf(KIB);
const sends = singleSends(KIB);

export const scaled = (mib: number, quick: boolean): number => (quick ? mib / QUICK_DIVISOR : mib);

function deviceBytes(pid: number, direction: "read" | "write"): number {
  const counters = readFileSync(`/proc/${pid}/io`, "utf8");
  return Number(new RegExp(`^${direction}_bytes: (\\d+)`, "m").exec(counters)?.[1]);
}

async function fill(mq: Keelmq, mib: number): Promise<void> {
  const batch = Array.from({ length: PAGE }, (_, n) => ({ body: bodyAt(n) }));
  for (let done = 0; done < mib; done++) await mq.sendBatch(OLD_TOPIC, batch);
}

async function fillStore(dir: string, mib: number): Promise<void> {
  await using mq = await open(dir, { flush: "async" });
  await fill(mq, mib);
}

/** Embedded and flushed, with 64 writers. */
function writing(
  name: string,
  { peer = false, topics = 1, logMib = 0 },
  measure: typeof sends = sends,
): Contender {
  return {
    name,
    role: peer ? "peer" : "subject",
    async start(dir, quick) {
      await fillStore(dir, scaled(logMib, quick));
      const driver = await Driver.start(keelmqDriver(dir, topics));
      await sends(driver, roundMs(quick));
      return {
        round(): Promise<number> {
          run(["sync"]);
          if (!quick) recyclePages(dir);
          return measure(driver, roundMs(quick));
        },
        [Symbol.asyncDispose]: () => driver[Symbol.asyncDispose](),
      };
    },
  };
}

async function writtenOverGrowth(driver: Driver, ms: number): Promise<number> {
  const position = await driver.ask("position");
  const written = deviceBytes(driver.pid, "write");
  await sends(driver, ms);
  return (deviceBytes(driver.pid, "write") - written) / ((await driver.ask("position")) - position);
}

interface Scene {
  readonly mq: Keelmq;
  readonly pid: number;
  readonly dir: string;
  readonly quick: boolean;
}

export interface Disturbance {
  readonly coldMib?: number;
  flags?(quick: boolean): string[];
  /** Takes the measure while the disturbance goes on, and checks that it did. */
  around(scene: Scene, measure: () => Promise<number>): Promise<number>;
}

export const QUIET: Disturbance = { around: (_, measure) => measure() };

const ROLLING: Disturbance = {
  flags: (quick) => ["--segment-size", quick ? "256KiB" : "2MiB"],
  async around({ mq }, measure) {
    const before = (await mq.status()).segments.count;
    const figure = await measure();
    ok((await mq.status()).segments.count > before, "A segment rolled");
    return figure;
  },
};

/** The default. */
export const SEGMENT_MIB = 1024;

const CLEANING: Disturbance = {
  flags: (quick) => [
    ...["--segment-size", String(scaled(SEGMENT_MIB, quick) * MIB), "--retention", String(RETENTION_MS)],
    // Otherwise it would delete before the measure begins.
    ...["--clean-delay", "1h", "--clean-interval", "1h"],
  ],
  async around({ mq, quick }, measure) {
    await fill(mq, scaled(SEGMENT_MIB, quick));
    run(["sync"]);
    await sleep(RETENTION_MS);
    const cleaning = sleep(latencyRoundMs(quick) / 5).then(() => mq.clean());
    const [figure, { deletedSegments }] = await Promise.all([measure(), cleaning]);
    ok(deletedSegments > 0, "The cleaner deleted a segment");
    return figure;
  },
};

const COLD_MIB_PER_ROUND = 1024;
/** Each round takes a part that the broker has not touched: the kernel keeps pages that are mapped. */
const coldOffsets = new Map<string, number>();

const COLD_READING: Disturbance = {
  coldMib: ROUNDS * COLD_MIB_PER_ROUND,
  async around({ mq, pid, dir, quick }, measure) {
    for (const file of filesUnder(dir, "commitlog")) {
      run(["dd", `if=${join(dir, file)}`, "iflag=nocache", "count=0", "status=none"]);
    }
    let offset = coldOffsets.get(dir) ?? 0;
    const end = offset + scaled(COLD_MIB_PER_ROUND, quick) * PAGE;
    coldOffsets.set(dir, end);
    const before = deviceBytes(pid, "read");
    let measuring = true;
    const read = async (): Promise<void> => {
      while (measuring && offset < end) {
        const { messages } = await mq.read(OLD_TOPIC, { offset, limit: 100 });
        ok(messages.length > 0, `Nothing at ${offset}`);
        for (const { body } of messages) ok(body[0] === bodyAt(offset++ % PAGE)[0], "Wrong body");
      }
    };
    const [figure] = await Promise.all([measure().finally(() => (measuring = false)), read()]);
    ok(deviceBytes(pid, "read") > before, "The reader reached the disk");
    return figure;
  },
};

/** Over HTTP and flushed: the latency at a steady pace, or the rate of 64 writers. */
export function disturbed(name: string, disturbance: Disturbance, kind: "p99" | "rate" = "p99"): Contender {
  return {
    name,
    role: disturbance === QUIET ? "peer" : "subject",
    async start(dir, quick) {
      if (disturbance.coldMib) await fillStore(dir, scaled(disturbance.coldMib, quick));
      await using starting = new AsyncDisposableStack();
      const { url, pid } = starting.use(await serveKeelmq(dir, ...(disturbance.flags?.(quick) ?? [])));
      const driver = starting.use(await Driver.start(keelmqDriver(url)));
      const scene = { mq: starting.use(connect(url)), pid, dir, quick };
      const measure = (): Promise<number> =>
        kind === "p99" ? latency(driver, latencyRoundMs(quick)) : sends(driver, 2 * roundMs(quick));
      if (!quick) await (kind === "p99" ? latency : sends)(driver, 2 * roundMs(quick));
      const parts = starting.move();
      return {
        round(): Promise<number> {
          run(["sync"]);
          return disturbance.around(scene, measure);
        },
        ...(kind === "p99" && { details: () => otherPercentiles(driver) }),
        [Symbol.asyncDispose]: () => parts.disposeAsync(),
      };
    },
  };
}

/** The first contender is the plain case, and each other has a target against it. */
function row(name: string, better: Row["better"], times: number, contenders: Contender[]): Row {
  const targets = contenders.slice(1).map(({ name }) => ({ contender: name, times }));
  return {
    name: `strain/${name}/1KiB`,
    unit: better === "lower" ? "ms" : "msg/s",
    better,
    contenders,
    targets,
  };
}

export const STRAIN_ROWS: readonly Row[] = [
  row("topics", "higher", 0.8, [
    writing("one topic", { peer: true }),
    writing("1,000 topics", { topics: 1000 }),
  ]),
  row("log-size", "higher", 0.8, [
    writing("after 256 MiB", { peer: true, logMib: 256 }),
    writing("after 2.5 GiB", { logMib: 2560 }),
  ]),
  row("latency-p99", "lower", 2, [
    disturbed("quiet", QUIET),
    disturbed("while segments roll", ROLLING),
    disturbed("while a 1 GiB segment is deleted", CLEANING),
    disturbed("while a reader goes through cold data", COLD_READING),
  ]),
  {
    name: "strain/device-writes/1KiB",
    unit: "bytes a byte of log",
    better: "lower",
    contenders: [writing("keelmq", {}, writtenOverGrowth)],
    targets: [{ contender: "keelmq", figure: 2.5 }],
  },
];
