/** The job queues that `jobs-driver.ts` measures, behind one interface. */
import { deepStrictEqual, strictEqual } from "node:assert";
import { join } from "node:path";
import { connect, type Keelmq, open } from "../src/index.ts";

export interface Payload {
  readonly n: number;
  readonly padding: string;
}

/** One queue with its worker. */
export interface Jobs {
  send(payload: Payload): Promise<unknown>;
  sendBulk(payloads: readonly Payload[]): Promise<unknown>;
  /** Resolves once every job is acknowledged. */
  readonly finished: Promise<unknown>;
  /** Checks that the broker has nothing left. */
  end(): Promise<void>;
}

export type StartJobs = (
  name: string,
  concurrency: number,
  count: number,
  work: (job: Payload) => void,
) => Promise<Jobs>;

interface Outcome {
  readonly n: number;
}

/** Enforced at every delivery, and never reached. */
const RATE_PER_SECOND = 10_000_000;
const PRIORITIES = [0, 5, 9];
const priorityOf = ({ n }: Payload): number => PRIORITIES[n % PRIORITIES.length] as number;

const BUNQUEUE_MOST_PULLED = 1000;
/** Without a long poll, its worker sleeps for 50 ms whenever it finds the queue empty. */
const BUNQUEUE_POLL_MS = 100;

function countdown(count: number): { readonly zero: Promise<void>; tick(): void } {
  const { promise, resolve } = Promise.withResolvers<void>();
  let left = count;
  return { zero: promise, tick: () => void (--left === 0 && resolve()) };
}

const isUrl = (target: string): boolean => target.includes("://");
const named = (payloads: readonly Payload[]) => payloads.map((data) => ({ name: "job", data }));

function onKeelmq(mq: Keelmq): StartJobs {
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
      sendBulk: (payloads) =>
        mq.sendBatch(
          name,
          payloads.map((body) => ({ body })),
        ),
      finished: zero.then(() => worker.stop()),
      async end(): Promise<void> {
        const { lag, dead } = await mq.group(name, "workers");
        deepStrictEqual({ lag, dead }, { lag: 0, dead: 0 });
      },
    };
  };
}

/** Through `mq.jobs()`, with priorities, limits and results. */
function onKeelmqInFull(mq: Keelmq): StartJobs {
  return async (name, concurrency, count, work) => {
    const { zero, tick } = countdown(count);
    const jobs = mq.jobs<Payload, Outcome>(name, {
      maxLeased: concurrency,
      rate: { max: RATE_PER_SECOND, per: "1s" },
    });
    await jobs.counts();
    let last = { id: "", n: -1 };
    const handler = ({ id, data }: { id: string; data: Payload }): Outcome => {
      work(data);
      tick();
      last = { id, n: data.n };
      return { n: data.n };
    };
    const worker = jobs.work(handler, { concurrency });
    return {
      send: (data) => jobs.add(data, { priority: priorityOf(data) }),
      sendBulk: (payloads) => jobs.addBulk(payloads.map((data) => ({ data, priority: priorityOf(data) }))),
      finished: zero.then(() => worker.stop()),
      async end(): Promise<void> {
        const { lag, dead } = await mq.group(name, jobs.group);
        deepStrictEqual({ lag, dead }, { lag: 0, dead: 0 });
        deepStrictEqual((await jobs.get(last.id)).result, { n: last.n });
      },
    };
  };
}

/** `inFull` turns on its priorities, its rate limit, its global concurrency and its results. */
async function onBullmq(url: string, inFull = false): Promise<StartJobs> {
  const [{ Queue, Worker }, { Redis }] = await Promise.all([import("bullmq"), import("ioredis")]);
  const connection = new Redis(url, { maxRetriesPerRequest: null });
  strictEqual(Object.values((await connection.config("GET", "appendfsync")) as object).at(-1), "always");
  return async (name, concurrency, count, work) => {
    const { zero, tick } = countdown(count);
    const queue = new Queue(name, { connection, defaultJobOptions: { removeOnComplete: !inFull } });
    if (inFull) await queue.setGlobalConcurrency(concurrency);
    const limits = inFull ? { limiter: { max: RATE_PER_SECOND, duration: 1000 } } : {};
    const optionsOf = (payload: Payload) => (inFull ? { priority: priorityOf(payload) + 1 } : {});
    const handler = async ({ data }: { data: Payload }): Promise<Outcome | undefined> => {
      work(data);
      return inFull ? { n: data.n } : undefined;
    };
    const worker = new Worker(name, handler, { connection, concurrency, ...limits });
    worker.on("completed", tick);
    await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);
    return {
      send: (payload) => queue.add("job", payload, optionsOf(payload)),
      sendBulk: (payloads) =>
        queue.addBulk(named(payloads).map((job) => ({ ...job, opts: optionsOf(job.data) }))),
      finished: zero,
      async end(): Promise<void> {
        strictEqual(await queue.getJobCountByTypes("waiting", "prioritized", "active", "failed"), 0);
        await worker.close();
        await queue.obliterate();
        await queue.close();
      },
    };
  };
}

async function onBunqueue(target: string): Promise<StartJobs> {
  const { Queue, Worker } = await import("bunqueue/client");
  const place = isUrl(target)
    ? { connection: { host: new URL(target).hostname, port: Number(new URL(target).port) } }
    : { embedded: true, dataPath: join(target, "jobs.db") };
  return async (name, concurrency, count, work) => {
    const { zero, tick } = countdown(count);
    const queue = new Queue<Payload>(name, { ...place, defaultJobOptions: { removeOnComplete: true } });
    const batchSize = Math.min(concurrency, BUNQUEUE_MOST_PULLED);
    const worker = new Worker<Payload>(name, async (job: { data: Payload }) => work(job.data), {
      ...place,
      concurrency,
      batchSize,
      pollTimeout: BUNQUEUE_POLL_MS,
    });
    worker.on("completed", tick);
    await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);
    return {
      send: (payload) => queue.add("job", payload),
      sendBulk: (payloads) => queue.addBulk(named(payloads)),
      finished: zero,
      async end(): Promise<void> {
        await worker.close();
        const { waiting, active, failed } = await queue.getJobCountsAsync();
        deepStrictEqual({ waiting, active, failed }, { waiting: 0, active: 0, failed: 0 });
        await queue.obliterateAsync();
        queue.close();
      },
    };
  };
}

async function flushedKeelmq(target: string): Promise<Keelmq> {
  return isUrl(target) ? connect(target) : open(target, { flush: "sync" });
}

/** `target` is a server's URL, or a directory for an embedded queue. */
export const JOB_QUEUES = {
  bullmq: onBullmq,
  bunqueue: onBunqueue,
  keelmq: async (target: string) => onKeelmq(await flushedKeelmq(target)),
  "bullmq-in-full": (target: string) => onBullmq(target, true),
  "keelmq-in-full": async (target: string) => onKeelmqInFull(await flushedKeelmq(target)),
  "keelmq-async": async (target: string) => onKeelmq(await open(target, { flush: "async" })),
} satisfies Record<string, (target: string) => Promise<StartJobs>>;

export type JobQueue = keyof typeof JOB_QUEUES;
