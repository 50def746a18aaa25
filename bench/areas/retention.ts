/** Topics with lifetimes of their own: what they take of the disk. The cleaner runs by itself, and bodies do not compress. */
import { ok, strictEqual } from "node:assert";
import { randomBytes } from "node:crypto";
import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type BatchMessage, type Keelmq, open } from "../../src/index.ts";
import { hasCode } from "../../src/runtime/errors.ts";
import { KIB, MIB } from "../../src/runtime/units.ts";
import type { Contender, Entrant, Row } from "../row.ts";
import { shared } from "../shared.ts";

const SEGMENT_BYTES = 16 * MIB;
const CLEANING = { segmentSize: SEGMENT_BYTES, cleanDelay: 0, cleanInterval: "1s" };
const FEW_SEGMENTS = 4;
const TICK_MS = 100;
const KEYS = 10_000;

function batchOf(count: number, bytes: number = KIB): { body: Uint8Array }[] {
  const pool = randomBytes(count * bytes);
  return Array.from({ length: count }, (_, n) => ({ body: pool.subarray(n * bytes, (n + 1) * bytes) }));
}

/** The blocks of every file and folder, as `du` counts them. The cleaner may delete some meanwhile. */
function diskBytes(dir: string): number {
  const blocksOf = (name: string): number =>
    statSync(join(dir, name), { throwIfNoEntry: false })?.blocks ?? 0;
  return (readdirSync(dir, { recursive: true }) as string[]).reduce(
    (sum, name) => sum + blocksOf(name) * 512,
    0,
  );
}

function row(name: string, unit: string, figure: number, start: Contender["start"]): Row {
  const contenders = [{ name: "keelmq", role: "subject", start } as const];
  return {
    name: `retention/${name}`,
    unit,
    better: "lower",
    contenders,
    targets: [{ contender: "keelmq", figure }],
  };
}

function entrant(mq: Keelmq, round: Entrant["round"]): Entrant {
  return { round, [Symbol.asyncDispose]: () => mq.close() };
}

/** 10,000 messages a second. Gives the most that the disk held beyond the messages that had yet to expire. */
const oneInAHundred: Contender["start"] = async (dir, quick) => {
  const mq = await open(dir, CLEANING);
  const retentionMs = quick ? TICK_MS : 10_000;
  await mq.putTopic("audit", { retention: "forever" });
  await mq.putTopic("clicks", { retention: retentionMs });
  const sentAtMs: number[] = [];
  const round = async (): Promise<number> => {
    let mostBytes = 0;
    for (const endMs = performance.now() + retentionMs; performance.now() < endMs; ) {
      await Promise.all([
        mq.sendBatch("audit", batchOf(10)),
        mq.sendBatch("clicks", batchOf(990)),
        sleep(TICK_MS),
      ]);
      sentAtMs.push(performance.now());
      const { bytes, messages } = await mq.topic("audit");
      strictEqual(messages, 10 * sentAtMs.length);
      const unexpired = 990 * sentAtMs.filter((atMs) => atMs > performance.now() - retentionMs).length;
      mostBytes = Math.max(mostBytes, diskBytes(dir) - bytes * (1 + unexpired / messages));
    }
    return mostBytes / SEGMENT_BYTES;
  };
  await round();
  return entrant(mq, round);
};

/** Gives how many sends were refused, and how many jobs expired. */
const workQueue: Contender["start"] = async (dir, quick) => {
  const maxSize = quick ? 4 * MIB : 64 * MIB;
  const mq = await open(dir, { maxSize });
  await mq.putTopic("jobs", { retention: 0, keepUnconsumed: true });
  await mq.putGroup("jobs", "abandoned", { tags: ["rare"] });
  await mq.putGroup("jobs", "workers");
  let waiting = 0;
  return entrant(mq, async () => {
    let refused = 0;
    const lane = async (): Promise<void> => {
      for (let bytes = 0; bytes < (10 * maxSize) / 4; bytes += 100 * KIB) {
        const batch: BatchMessage[] = batchOf(100);
        const isRare = bytes === 0;
        if (isRare) batch.push({ body: "rare", tag: "rare" });
        try {
          await mq.sendBatch("jobs", batch);
          waiting += Number(isRare);
        } catch (error) {
          if (!hasCode(error, "store_full")) throw error;
          refused++;
        }
        const { messages } = await mq.receive("jobs", "workers", { max: 1000 });
        await mq.settle("jobs", "workers", { ack: messages.map(({ receipt }) => receipt) });
      }
    };
    await Promise.all(Array.from({ length: 4 }, lane));
    const [abandoned, workers] = await mq.groups("jobs");
    strictEqual(abandoned?.lag, waiting);
    strictEqual(workers?.lag, 0);
    return refused + abandoned.expired + workers.expired;
  });
};

interface State {
  readonly mq: Keelmq;
  readonly dir: string;
  /** Updates keys that are drawn evenly, as fast as the store takes them. Gives the most that the disk held meanwhile. */
  update(count: number): Promise<number>;
  /** Each key's newest offset. */
  readonly newest: Map<string, number>;
}

const currentState = shared(async (dir, quick, stack): Promise<State> => {
  const mq = stack.use(await open(dir, CLEANING));
  await mq.putTopic("state", { compact: true, retention: 0 });
  const newest = new Map<string, number>();
  const update = async (count: number): Promise<number> => {
    let mostBytes = 0;
    for (let done = 0; done < count; done += 1000) {
      const batch = batchOf(1000, 100).map(({ body }) => ({
        body,
        orderKey: `key-${Math.floor(Math.random() * KEYS)}`,
      }));
      for (const [at, { offset }] of (await mq.sendBatch("state", batch)).entries())
        newest.set(batch[at]?.orderKey as string, offset as number);
      if (done % 50_000 === 0) mostBytes = Math.max(mostBytes, diskBytes(dir));
    }
    return mostBytes;
  };
  await update(quick ? 10_000 : 10_000_000);
  return { mq, dir, update, newest };
});

/** Gives the disk beyond three times the live records, once the cleaner has deleted nothing for two of its runs. */
const compactedDisk: Contender["start"] = async (beside, quick) => {
  const { mq, dir, update, newest } = await currentState(beside, quick);
  let peak = 0;
  return {
    async round() {
      const mostBytes = await update(quick ? 1000 : 1_000_000);
      for (let start = -1; !quick && start < (await mq.status()).positions.start; await sleep(2500))
        start = (await mq.status()).positions.start;
      const { bytes, messages } = await mq.topic("state");
      const beyondLive = (used: number): number =>
        Math.max(0, used - (3 * newest.size * bytes) / messages) / SEGMENT_BYTES;
      peak = beyondLive(mostBytes);
      return beyondLive(diskBytes(dir));
    },
    details: async () => ({ "at most, while writing": peak }),
    async [Symbol.asyncDispose](): Promise<void> {},
  };
};

/** Gives the 99th percentile. */
const newestOfKey: Contender["start"] = async (beside, quick) => {
  const { mq, newest } = await currentState(beside, quick);
  const timesMs: number[] = [];
  const percentile = (share: number): number => timesMs[Math.floor(timesMs.length * share)] as number;
  return {
    async round() {
      timesMs.length = 0;
      for (const [orderKey, offset] of newest) {
        const startMs = performance.now();
        const { messages } = await mq.find("state", { orderKey, order: "newest", limit: 1 });
        timesMs.push(performance.now() - startMs);
        strictEqual(messages[0]?.offset, offset);
      }
      timesMs.sort((a, b) => a - b);
      return percentile(0.99);
    },
    details: async () => ({ p50: percentile(0.5) }),
    async [Symbol.asyncDispose](): Promise<void> {},
  };
};

/**
 * A hard mix: nearly half of each small segment is kept, for ever or for some seconds, so files are both merged and
 * rewritten. Gives the bytes written to the archive over the bytes that the disk got back, since the start.
 */
const archiveWrites: Contender["start"] = async (dir, quick) => {
  const mq = await open(dir, {
    ...CLEANING,
    segmentSize: quick ? 256 * KIB : 2 * MIB,
    cleanBatch: 100,
    cleanPause: 0,
  });
  const topics = [
    ["for-ever", "forever", 20],
    ["a-while", "4s", 25],
    ["brief", 1, 55],
  ] as const;
  for (const [name, retention] of topics) await mq.putTopic(name, { retention });
  return entrant(mq, async () => {
    for (let ticks = quick ? 20 : 2000; ticks > 0; ticks--)
      await Promise.all([...topics.map(([name, , count]) => mq.sendBatch(name, batchOf(count))), sleep(3)]);
    await mq.clean();
    const { writtenBytes, freedBytes } = (await mq.status()).archive;
    ok(writtenBytes > 0, "The archive was written");
    return writtenBytes / freedBytes;
  });
};

export const RETENTION_ROWS: readonly Row[] = [
  row("one-in-100/disk", "segments beyond what is kept", FEW_SEGMENTS, oneInAHundred),
  row("work-queue/losses", "refused or expired", 0, workQueue),
  row("compaction/disk", "segments beyond 3× the live data", FEW_SEGMENTS, compactedDisk),
  row("compaction/newest-p99", "ms", 1, newestOfKey),
  row("archive-writes", "bytes a byte freed", 2, archiveWrites),
];
