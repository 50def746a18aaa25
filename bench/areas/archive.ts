/** What the archive costs: to senders while a segment is retired, to readers, and to a start. */
import { ok, strictEqual } from "node:assert";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { run, scriptCommand } from "../../scripts/project.ts";
import { open } from "../../src/index.ts";
import { KIB, MIB } from "../../src/runtime/units.ts";
import { Driver } from "../driver.ts";
import type { Bar, Contender, Row } from "../row.ts";
import { serveKeelmq } from "../servers.ts";
import { shared } from "../shared.ts";
import { type Disturbance, disturbed, QUIET, SEGMENT_MIB, scaled } from "./strain.ts";

const BATCH = 1000;
const KEPT_PERCENT = 30;
const READ_MIB = 256;
const FINDS = 200;

/** Random hex digits, which compress to about half. */
function textOf(bytes: number): Buffer {
  return Buffer.from(randomBytes(bytes / 2).toString("hex"));
}

function batchOf(bytes: number, count: number): { body: Buffer }[] {
  const text = textOf(bytes * count);
  return Array.from({ length: count }, (_, n) => ({ body: text.subarray(n * bytes, (n + 1) * bytes) }));
}

const RETIRING: Disturbance = {
  flags: (quick) => [
    ...["--segment-size", String(scaled(SEGMENT_MIB, quick) * MIB)],
    // Otherwise it would retire before the measure begins.
    ...["--clean-delay", "1h", "--clean-interval", "1h"],
  ],
  async around({ mq, quick }, measure) {
    await mq.putTopic("kept", { retention: "forever" });
    await mq.putTopic("brief", { retention: 1 });
    for (const { name } of await mq.topics()) await mq.purge(name);
    await mq.clean();
    for (let done = 0; done < scaled(SEGMENT_MIB, quick); done++)
      await mq.sendBatch(done % 10 < KEPT_PERCENT / 10 ? "kept" : "brief", batchOf(KIB, 900));
    run(["sync"]);
    const { archive } = await mq.status();
    let isCleaning = true;
    const cleaning = mq.clean().finally(() => (isCleaning = false));
    await sleep(quick ? 0 : 100);
    const figure = await measure();
    ok(isCleaning || quick, "The retirement lasted for the whole measure");
    await cleaning;
    ok((await mq.status()).archive.writtenBytes > archive.writtenBytes, "The archive was written");
    return figure;
  },
};

function whileRetiring(name: string, kind: "rate" | "p99", bar: Bar): Row {
  const subject = "while a 1 GiB segment is retired";
  return {
    name: `archive/retiring/${name}/1KiB`,
    ...(kind === "rate" ? { unit: "msg/s", better: "higher" } : { unit: "ms", better: "lower" }),
    contenders: [disturbed("quiet", QUIET, kind), disturbed(subject, RETIRING, kind)],
    targets: [{ contender: subject, ...bar }],
  };
}

/** A closed store with one topic of about `mib`, all in the log or all in the archive. */
async function build(
  dir: string,
  mib: number,
  bodyBytes: number,
  isArchived: boolean,
  hasKeys = false,
): Promise<void> {
  await using mq = await open(dir, { flush: "async", retention: isArchived ? 1 : "1y", cleanDelay: "1d" });
  await mq.putTopic("kept", { retention: "forever" });
  for (let offset = 0; (await mq.topic("kept")).bytes < mib * MIB; ) {
    const batch = batchOf(bodyBytes, BATCH).map(({ body }) => {
      body[0] = offset % 256;
      offset++;
      return { body, ...(hasKeys && { keys: [`key-${offset - 1}`] }) };
    });
    await mq.sendBatch("kept", batch);
  }
  const { written } = (await mq.status()).positions;
  await sleep(10);
  await mq.clean();
  const { start } = (await mq.status()).positions;
  strictEqual(start >= written, isArchived);
}

function driverOf(target: string): Promise<Driver> {
  return Driver.start(scriptCommand("bun", "bench/archive-driver.ts", target));
}

function reading(way: "embedded" | "http", label: string, bodyBytes: number): Row {
  const contender = (name: "the log" | "the archive"): Contender => ({
    name,
    role: name === "the log" ? "peer" : "subject",
    async start(dir, quick) {
      await build(dir, scaled(scaled(READ_MIB, quick), quick), bodyBytes, name === "the archive");
      await using starting = new AsyncDisposableStack();
      const target = way === "http" ? starting.use(await serveKeelmq(dir, "--clean-delay", "1d")).url : dir;
      const driver = starting.use(await driverOf(target));
      await driver.ask("start");
      await driver.ask("read");
      const parts = starting.move();
      return { round: () => driver.ask("read"), [Symbol.asyncDispose]: () => parts.disposeAsync() };
    },
  });
  return {
    name: `archive/read/${way}/${label}`,
    unit: "msg/s",
    better: "higher",
    contenders: [contender("the log"), contender("the archive")],
    targets: [{ contender: "the archive", times: 0.5 }],
  };
}

const SIZES = { "256 MiB": 256, "2.5 GiB": 2560 };

const sizedStores = shared(async (dir, quick) => {
  for (const [name, mib] of Object.entries(SIZES))
    await build(join(dir, name), scaled(scaled(mib, quick), quick), KIB, true, true);
  run(["sync"]);
  return dir;
});

function bySize(
  name: string,
  unit: string,
  bar: Bar | undefined,
  figure: (driver: Driver) => Promise<number>,
): Row {
  const contenders = Object.keys(SIZES).map(
    (size, index): Contender => ({
      name: size,
      role: index === 0 ? "peer" : "subject",
      async start(own, quick) {
        const dir = join(await sizedStores(own, quick), size);
        const round = async (): Promise<number> => {
          await using driver = await driverOf(dir);
          return await figure(driver);
        };
        return { round, async [Symbol.asyncDispose](): Promise<void> {} };
      },
    }),
  );
  return {
    name: `archive/size/${name}`,
    unit,
    better: "lower",
    contenders,
    targets: bar && [{ contender: "2.5 GiB", ...bar }],
  };
}

export const ARCHIVE_ROWS: readonly Row[] = [
  whileRetiring("sends", "rate", { times: 0.8 }),
  whileRetiring("latency-p99", "p99", { times: 2 }),
  ...(["embedded", "http"] as const).flatMap((way) => [reading(way, "128B", 128), reading(way, "1KiB", KIB)]),
  bySize("start", "ms", { times: 1.2 }, (driver) => driver.ask("start")),
  bySize("anonymous-memory", "MiB", { times: 1.2 }, async (driver) => {
    for (const command of ["start", "read", "find"]) await driver.ask(command, FINDS);
    const status = readFileSync(`/proc/${driver.pid}/status`, "utf8");
    return (Number(/RssAnon:\s*(\d+)/.exec(status)?.[1]) * KIB) / MIB;
  }),
  bySize("find-key", "ms", undefined, (driver) => driver.ask("start").then(() => driver.ask("find", FINDS))),
];
