/** Whether a broker levels off under steady load with a short retention: what it holds late, over early. */
import { ok, strictEqual } from "node:assert";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { EXECUTABLE, run, scriptCommand } from "../../scripts/project.ts";
import { freePort, untilHealthy } from "../../scripts/serving.ts";
import { connect } from "../../src/client/index.ts";
import { KIB, MIB } from "../../src/runtime/units.ts";
import { type Contender, type Entrant, ROUNDS, type Row } from "../row.ts";

const SEGMENT_BYTES = MIB;
const TOPICS = 1;
const TICK_MS = 10;
const TICKS_PER_SAMPLE = 10;
const BATCH_MESSAGES = 150;
const BODY = "x".repeat(KIB);
const CLEANING = [
  // Never reached. It makes the queue's files 2 MiB, so that they too roll and go within the run.
  "--max-size",
  "128MiB",
  "--delete-when",
  "any",
  "--clean-delay",
  "0",
  "--clean-interval",
  "100ms",
  "--clean-pause",
  "0",
];

type Gauge = (pid: number, dir: string) => number;

const GAUGES: Readonly<Record<string, Gauge>> = {
  "disk, MiB": (_, dir) => {
    const blocks = (name: string): number =>
      statSync(join(dir, name), { throwIfNoEntry: false })?.blocks ?? 0;
    const names = readdirSync(dir, { recursive: true, encoding: "utf8" });
    return names.reduce((sum, name) => sum + blocks(name) * 512, 0) / MIB;
  },
  mappings: (pid) => readFileSync(`/proc/${pid}/maps`, "utf8").trimEnd().split("\n").length,
  descriptors: (pid) => readdirSync(`/proc/${pid}/fd`).length,
  "anonymous memory, MiB": (pid) =>
    Number(/RssAnon:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1]) / KIB,
};

type Sample = Readonly<Record<string, number>>;

/** The load is paced, so that what the retention keeps does not follow the machine's speed. */
async function load(url: string, ticks: number, sample: () => Sample): Promise<Sample[]> {
  await using mq = connect(url);
  const samples: Sample[] = [];
  const startMs = performance.now();
  for (let tick = 0; tick < ticks; tick++) {
    const batch = Array.from({ length: BATCH_MESSAGES }, (_, n) => ({ body: BODY, keys: [`${tick}-${n}`] }));
    const topic = `steady-${tick % TOPICS}`;
    const [sent] = await mq.sendBatch(topic, batch);
    if (tick % TICKS_PER_SAMPLE === 0) {
      strictEqual((await mq.find(topic, { key: `${tick}-0` })).messages[0]?.id, sent?.id);
      samples.push(sample());
    }
    const aheadMs = startMs + (tick + 1) * TICK_MS - performance.now();
    if (aheadMs > 0) await sleep(aheadMs);
  }
  const deleted = (await mq.status()).positions.start / SEGMENT_BYTES;
  ok(deleted > 0, "segments were deleted");
  console.error(`Steady load: ${ticks * BATCH_MESSAGES} messages, ${deleted} segments deleted.`);
  return samples;
}

async function observe(dir: string, quick: boolean): Promise<Sample[]> {
  run(scriptCommand("bun", "scripts/build.ts"));
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const sizes = ["--segment-size", String(SEGMENT_BYTES), "--retention", quick ? "500ms" : "2s"];
  const child = spawn(EXECUTABLE, ["serve", "--dir", dir, "--port", String(port), ...sizes, ...CLEANING], {
    stdio: "ignore",
  });
  const closed = once(child, "close");
  const sample = (): Sample =>
    Object.fromEntries(
      Object.entries(GAUGES).map(([name, gauge]) => [name, gauge(child.pid as number, dir)]),
    );
  try {
    await untilHealthy(url, child);
    return await load(url, quick ? 200 : 3000, sample);
  } finally {
    child.kill("SIGKILL");
    await closed;
  }
}

/** One run serves every gauge. */
let observed: Promise<Sample[]> | undefined;

/** Each round is the mean of its share of one quarter of the run. In the first quarter the store is still filling. */
function quarterOf(gauge: string, name: string, quarter: number): Contender {
  const start = async (dir: string, quick: boolean): Promise<Entrant> => {
    observed ??= observe(dir, quick);
    const samples = await observed;
    const length = Math.floor(samples.length / (4 * ROUNDS));
    let rounds = 0;
    return {
      async round(): Promise<number> {
        const from = (ROUNDS * quarter + rounds++) * length;
        const part = samples.slice(from, from + length);
        return part.reduce((sum, sample) => sum + (sample[gauge] as number), 0) / part.length;
      },
      async [Symbol.asyncDispose](): Promise<void> {},
    };
  };
  return { name, role: quarter === 1 ? "peer" : "subject", start };
}

export const STEADY_ROWS: readonly Row[] = Object.keys(GAUGES).map((gauge) => {
  const [name = "", unit = ""] = gauge.split(", ");
  return {
    name: `steady/${name.replace(" ", "-")}`,
    unit,
    better: "lower",
    contenders: [
      quarterOf(gauge, "early: the second quarter", 1),
      quarterOf(gauge, "late: the last quarter", 3),
    ],
  };
});
