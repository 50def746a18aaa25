/** What the executable costs before it has work, beside RocketMQ's store alone in a JVM with no flags. */
import { deepStrictEqual } from "node:assert";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { EXECUTABLE, filesUnder, run, scriptCommand } from "../../scripts/project.ts";
import { freePort, untilHealthy } from "../../scripts/serving.ts";
import { connect } from "../../src/client/index.ts";
import { GIB, KIB, MIB } from "../../src/runtime/units.ts";
import { Driver } from "../driver.ts";
import { ROCKETMQ_VERSION, rocketmqStore } from "../rocketmq.ts";
import type { Contender, Role, Row } from "../row.ts";

const MESSAGES = 10;
const BODY_BYTES = 128;
const IDLE_MS = 1000;

interface Started extends AsyncDisposable {
  readonly pid: number;
  readonly readyMs: number;
  /** Stores `MESSAGES` and reads them back. */
  fill(): Promise<void>;
}

type Figure = (started: Started, dir: string) => Promise<number>;

let built = false;

async function startKeelmq(dir: string): Promise<Started> {
  if (!built) run(scriptCommand("bun", "scripts/build.ts"));
  built = true;
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const startMs = performance.now();
  const child = spawn(EXECUTABLE, ["serve", "--dir", dir, "--port", String(port)], { stdio: "ignore" });
  const closed = once(child, "close");
  const stop = async (): Promise<void> => {
    child.kill("SIGKILL");
    await closed;
  };
  await untilHealthy(url, child);
  const readyMs = performance.now() - startMs;
  const fill = async (): Promise<void> => {
    await using mq = await connect(url);
    const bodies = Array.from({ length: MESSAGES }, (_, index) => String(index).repeat(BODY_BYTES));
    for (const body of bodies) await mq.send("bench", body);
    const { messages } = await mq.read("bench");
    deepStrictEqual(
      messages.map((message) => message.text()),
      bodies,
    );
  };
  return { pid: child.pid as number, readyMs, fill, [Symbol.asyncDispose]: stop };
}

async function startRocketmq(dir: string): Promise<Started> {
  const program = rocketmqStore([]);
  const startMs = performance.now();
  const driver = await Driver.start([
    ...program,
    ...[dir, "sync", "mapped", GIB, BODY_BYTES, 1, 1].map(String),
  ]);
  return {
    pid: driver.pid,
    readyMs: performance.now() - startMs,
    async fill(): Promise<void> {
      await driver.ask("fill", MESSAGES);
      await driver.ask("verify");
    },
    [Symbol.asyncDispose]: () => driver[Symbol.asyncDispose](),
  };
}

const timeToReady: Figure = async ({ readyMs }) => readyMs;

const idleMemory: Figure = async ({ pid }) => {
  await sleep(IDLE_MS);
  return (Number(run(["ps", "-o", "rss=", "-p", String(pid)])) * KIB) / MIB;
};

const diskUsed: Figure = async (started, dir) => {
  await started.fill();
  return filesUnder(dir, ".").reduce((sum, file) => sum + statSync(join(dir, file)).blocks * 512, 0) / MIB;
};

function row(name: string, unit: string, figure: Figure, most?: number): Row {
  const contender = (name: string, role: Role, start: (dir: string) => Promise<Started>): Contender => ({
    name,
    role,
    start: async (parent) => ({
      async round(): Promise<number> {
        const dir = mkdtempSync(join(parent, "store-"));
        await using started = await start(dir);
        return await figure(started, dir);
      },
      async [Symbol.asyncDispose](): Promise<void> {},
    }),
  });
  const contenders = [
    contender(`RocketMQ ${ROCKETMQ_VERSION}, store alone`, "peer", startRocketmq),
    contender("dist/keelmq serve", "subject", startKeelmq),
  ];
  const targets = most === undefined ? [] : [{ contender: "dist/keelmq", figure: most }];
  return { name: `executable/${name}`, unit, better: "lower", contenders, targets };
}

export const EXECUTABLE_ROWS: readonly Row[] = [
  row("time-to-ready", "ms", timeToReady, 100),
  row("idle-memory", "MiB", idleMemory, 60),
  row("disk-for-ten-messages", "MiB", diskUsed),
];
