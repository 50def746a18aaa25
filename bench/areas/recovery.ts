/** What must not grow with the log. Each row sets a store of 10 GiB against one of 1 GiB. */
import { strictEqual } from "node:assert";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, statfsSync } from "node:fs";
import { dirname, join } from "node:path";
import { EXECUTABLE, run, scriptCommand } from "../../scripts/project.ts";
import { freePort, untilHealthy } from "../../scripts/serving.ts";
import { connect } from "../../src/client/index.ts";
import { formatSize, GIB, KIB, MIB } from "../../src/runtime/units.ts";
import { Driver } from "../driver.ts";
import type { Bar, Contender, Row } from "../row.ts";

/** With its key, a record takes a little over 1,074 bytes, so that a million make 1 GiB. */
const BODY_BYTES = 900;
const MESSAGES_PER_GIB = 1_000_000;
/** 123 MiB, just short of the 128 MiB that brings on a checkpoint: the most that a restart has to read. */
const MESSAGES_BEFORE_KILL = 120_000;
const FINDS = 20_000;
const QUICK_DIVISOR = 1000;

/** `scaled` shrinks a count for a quick run. */
type Figure = (dir: string, scaled: (count: number) => number) => Promise<number>;

const built = new Set<string>();

function startDriver(dir: string): Promise<Driver> {
  return Driver.start([...scriptCommand("bun", "bench/recovery-driver.ts"), dir, String(BODY_BYTES)]);
}

/** The stores lie beside the rows' own folders, so that they last until the run ends. */
async function sharedStore(parent: string, messages: number): Promise<string> {
  const dir = join(parent, `keyed-${messages}`);
  if (built.has(dir)) return dir;
  if (built.size === 0) run(scriptCommand("bun", "scripts/build.ts"));
  const { bavail, bsize } = statfsSync(parent);
  const neededBytes = (messages / MESSAGES_PER_GIB + 4) * GIB;
  if (bavail * bsize < neededBytes)
    throw new Error(`This row needs ${formatSize(neededBytes)} free in ${parent}`);
  await using driver = await startDriver(dir);
  await driver.ask("fill", messages);
  await driver.ask("reopen");
  built.add(dir);
  return dir;
}

const verifyRate: Figure = async (dir) => {
  // The target is for a warm cache, and the machine may have dropped idle pages.
  run(["sh", "-c", 'cat "$0"/commitlog/* > /dev/null', dir]);
  const startMs = performance.now();
  const { sound, bytes } = JSON.parse(run([EXECUTABLE, "verify", "--dir", dir, "--json"]));
  strictEqual(sound, true);
  return bytes / MIB / ((performance.now() - startMs) / 1000);
};

const findKey: Figure = async (dir, scaled) => {
  await using driver = await startDriver(dir);
  return await driver.ask("find", scaled(FINDS));
};

const anonymousMemory: Figure = async (dir, scaled) => {
  await using driver = await startDriver(dir);
  await driver.ask("fill", scaled(FINDS));
  await driver.ask("find", scaled(FINDS));
  const status = readFileSync(`/proc/${driver.pid}/status`, "utf8");
  return (Number(/RssAnon:\s*(\d+)/.exec(status)?.[1]) * KIB) / MIB;
};

async function fillAndKill(dir: string, messages: number): Promise<number> {
  await using driver = await startDriver(dir);
  await driver.ask("reopen");
  return await driver.ask("fill", messages);
}

const restartAfterKill: Figure = async (dir, scaled) => {
  const acknowledged = await fillAndKill(dir, scaled(MESSAGES_BEFORE_KILL));
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const startMs = performance.now();
  const child = spawn(EXECUTABLE, ["serve", "--dir", dir, "--port", String(port)], { stdio: "ignore" });
  const closed = once(child, "close");
  try {
    await untilHealthy(url, child);
    const readyMs = performance.now() - startMs;
    await using mq = connect(url);
    const { messages } = await mq.read("bench", { offset: acknowledged - 1 });
    strictEqual(messages.length, 1);
    return readyMs;
  } finally {
    child.kill("SIGKILL");
    await closed;
  }
};

function row(name: string, unit: string, better: Row["better"], figure: Figure, bar: Bar): Row {
  const contender = (gib: number): Contender => ({
    name: `${gib} GiB, ${gib} million keys`,
    role: gib === 1 ? "peer" : "subject",
    async start(own, quick) {
      const scaled = (count: number): number => (quick ? count / QUICK_DIVISOR : count);
      const dir = await sharedStore(dirname(own), scaled(gib * MESSAGES_PER_GIB));
      return { round: () => figure(dir, scaled), async [Symbol.asyncDispose](): Promise<void> {} };
    },
  });
  const contenders = [contender(1), contender(10)];
  const targets = contenders
    .filter(({ role }) => role === "subject" || "figure" in bar)
    .map(({ name }) => ({ contender: name, ...bar }));
  return { name: `recovery/${name}`, unit, better, contenders, targets };
}

/** The restarts come last, since each of their rounds adds to the log. */
export const RECOVERY_ROWS: readonly Row[] = [
  row("verify", "MiB/s", "higher", verifyRate, { figure: 500 }),
  row("find-key", "ms", "lower", findKey, { figure: 1 }),
  row("anonymous-memory", "MiB", "lower", anonymousMemory, { times: 1.2 }),
  row("restart-after-kill", "ms", "lower", restartAfterKill, { figure: 1000 }),
];
