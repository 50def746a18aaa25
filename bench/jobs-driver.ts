/**
 * Sends jobs and works on them, both at once. Each line of input is a concurrency and a count, and its
 * answer is jobs a second, from the first send to the last acknowledgement.
 */
import { deepStrictEqual, strictEqual } from "node:assert";
import process from "node:process";
import { createInterface } from "node:readline";
import { Queue, Worker } from "bullmq";
import { Redis } from "ioredis";
import { connect, type Keelmq, open } from "../src/index.ts";

interface Payload {
  readonly n: number;
  readonly padding: string;
}

/** One queue with its worker. */
interface Jobs {
  send(payload: Payload): Promise<unknown>;
  /** Resolves once every job is acknowledged. */
  readonly finished: Promise<unknown>;
  /** Checks that the broker has nothing left. */
  end(): Promise<void>;
}

type Start = (
  name: string,
  concurrency: number,
  count: number,
  work: (job: Payload) => void,
) => Promise<Jobs>;

/** As JSON, a payload takes about 1 KiB. */
const PADDING = "x".repeat(1000);

function countdown(count: number): { readonly zero: Promise<void>; tick(): void } {
  const { promise, resolve } = Promise.withResolvers<void>();
  let left = count;
  return { zero: promise, tick: () => void (--left === 0 && resolve()) };
}

function onKeelmq(mq: Keelmq): Start {
  return async (name, concurrency, count, work) => {
    const { zero, tick } = countdown(count);
    await mq.putGroup(name, "workers");
    const handler = (message: { json(): Payload }): void => {
      work(message.json());
      tick();
    };
    const worker = mq.consume(name, "workers", handler, { concurrency });
    return {
      send: (payload) => mq.send(name, payload),
      finished: zero.then(() => worker.stop()),
      async end(): Promise<void> {
        const { lag, dead } = await mq.group(name, "workers");
        deepStrictEqual({ lag, dead }, { lag: 0, dead: 0 });
      },
    };
  };
}

function onBullmq(url: string): Start {
  const connection = new Redis(url, { maxRetriesPerRequest: null });
  return async (name, concurrency, count, work) => {
    deepStrictEqual(
      await connection
        .config("GET", "appendfsync")
        .then((got) => String(Object.values(got as object).at(-1))),
      "always",
    );
    const { zero, tick } = countdown(count);
    const queue = new Queue(name, { connection, defaultJobOptions: { removeOnComplete: true } });
    const worker = new Worker(name, async (job) => work(job.data), { connection, concurrency });
    worker.on("completed", tick);
    await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);
    return {
      send: (payload) => queue.add("job", payload),
      finished: zero,
      async end(): Promise<void> {
        strictEqual(await queue.getJobCountByTypes("waiting", "active", "failed"), 0);
        await worker.close();
        await queue.obliterate();
        await queue.close();
      },
    };
  };
}

async function measure(start: Start, name: string, concurrency: number, count: number): Promise<number> {
  const runs = new Uint8Array(count);
  const jobs = await start(name, concurrency, count, ({ n, padding }) => {
    if (padding === PADDING) runs[n] = (runs[n] as number) + 1;
  });
  let sent = 0;
  const produce = async (): Promise<void> => {
    while (sent < count) await jobs.send({ n: sent++, padding: PADDING });
  };
  const startMs = performance.now();
  await Promise.all([jobs.finished, ...Array.from({ length: concurrency }, produce)]);
  const seconds = (performance.now() - startMs) / 1000;
  await jobs.end();
  strictEqual(
    runs.findIndex((times) => times !== 1),
    -1,
    "A job did not run exactly once",
  );
  return count / seconds;
}

const [target = ""] = process.argv.slice(2);
const start = target.startsWith("redis:")
  ? onBullmq(target)
  : onKeelmq(target.startsWith("http:") ? connect(target) : await open(target, { flush: "sync" }));
let round = 0;
console.log("0");
for await (const line of createInterface({ input: process.stdin })) {
  const [concurrency, count] = line.split(" ");
  console.log(String(await measure(start, `jobs-${round++}`, Number(concurrency), Number(count))));
}
process.exit(0);
