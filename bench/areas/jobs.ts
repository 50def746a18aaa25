/** Jobs from send to acknowledgement: flushed beside BullMQ on Redis, and unflushed beside bunqueue. */
import { scriptCommand } from "../../scripts/project.ts";
import { Driver } from "../driver.ts";
import type { JobQueue } from "../job-queues.ts";
import type { Contender, Row, Target } from "../row.ts";
import { type Server, serveBunqueue, serveKeelmq, serveRedis } from "../servers.ts";

interface Side {
  readonly name: string;
  readonly queue: JobQueue;
  /** Without it, the queue is embedded. */
  serve?(dir: string): Promise<Server>;
}

interface Way {
  readonly concurrency: number;
  readonly bulk: boolean;
}

const ANY_WAY: readonly Way[] = [64, 256, 1024, 4096].flatMap((concurrency) =>
  [false, true].map((bulk) => ({ concurrency, bulk })),
);
const BULK = { senders: 2, jobs: 500 };
const FIRST_JOBS = 500;
const QUICK_JOBS = 200;
const TRIAL_SECONDS = 0.5;
const ROUND_SECONDS = 1.5;

const BULLMQ: Side = { name: "BullMQ on Redis", queue: "bullmq", serve: serveRedis };
const EMBEDDED: Side = { name: "keelmq embedded", queue: "keelmq" };
const OVER_HTTP: Side = { name: "keelmq over HTTP", queue: "keelmq", serve: serveKeelmq };
const FLUSHED = [BULLMQ, EMBEDDED, OVER_HTTP];
const IN_FULL = FLUSHED.map(
  (side): Side => ({ ...side, queue: side === BULLMQ ? "bullmq-in-full" : "keelmq-in-full" }),
);
const UNFLUSHED: readonly Side[] = [
  { name: "bunqueue embedded", queue: "bunqueue" },
  { name: "bunqueue over TCP", queue: "bunqueue", serve: serveBunqueue },
  { ...EMBEDDED, queue: "keelmq-async" },
  { ...OVER_HTTP, serve: (dir) => serveKeelmq(dir, "--flush", "async") },
];

/** Without `bulk` there are as many senders as the worker has slots, and each job is a call. */
function work(driver: Driver, { concurrency, bulk }: Way, count: number): Promise<number> {
  const [senders, perCall] = bulk ? [BULK.senders, BULK.jobs] : [concurrency, 1];
  return driver.ask(`work ${concurrency} ${senders} ${perCall}`, Math.ceil(count));
}

/** Finds the best way, which also warms the contender, and how many jobs then fill a round. */
async function sweep(driver: Driver, ways: readonly Way[]): Promise<{ way: Way; count: number }> {
  const best = { way: ways[0] as Way, rate: 0 };
  for (const way of ways) {
    const estimate = await work(driver, way, Math.max(FIRST_JOBS, 4 * way.concurrency));
    const rate = await work(driver, way, estimate * TRIAL_SECONDS);
    if (rate > best.rate) Object.assign(best, { way, rate });
  }
  // The first trials were cold, and would make the rounds too short.
  const warmRate = await work(driver, best.way, best.rate * TRIAL_SECONDS);
  return { way: best.way, count: warmRate * ROUND_SECONDS };
}

function contender({ name, queue, serve }: Side, ways: readonly Way[]): Contender {
  let plan = { way: ways.at(-1) as Way, count: QUICK_JOBS };
  return {
    get name(): string {
      return `${name}, concurrency ${plan.way.concurrency}${plan.way.bulk ? ", in bulk" : ""}`;
    },
    role: name.startsWith("keelmq") ? "subject" : "peer",
    async start(dir, quick) {
      await using starting = new AsyncDisposableStack();
      const target = serve ? starting.use(await serve(dir)).url : dir;
      const driver = starting.use(
        await Driver.start(scriptCommand("bun", "bench/jobs-driver.ts", queue, target)),
      );
      if (!quick) plan = await sweep(driver, ways);
      const parts = starting.move();
      return {
        round: () => work(driver, plan.way, plan.count),
        [Symbol.asyncDispose]: () => parts.disposeAsync(),
      };
    },
  };
}

function row(name: string, sides: readonly Side[], ways: readonly Way[], targets: Target[]): Row {
  const contenders = sides.map((side) => contender(side, ways));
  return { name: `jobs/${name}/1KiB`, unit: "jobs/s", better: "higher", contenders, targets };
}

export const JOBS_ROWS: readonly Row[] = [
  row("send-to-ack", FLUSHED, ANY_WAY, [
    { contender: EMBEDDED.name, times: 30 },
    { contender: OVER_HTTP.name, times: 20 },
  ]),
  row("all-features", IN_FULL, ANY_WAY, [{ contender: "keelmq", times: 10 }]),
  row("concurrency-1", FLUSHED, [{ concurrency: 1, bulk: false }], [{ contender: "keelmq", times: 2 }]),
  row("concurrency-16", FLUSHED, [{ concurrency: 16, bulk: false }], []),
  row("unflushed", UNFLUSHED, ANY_WAY, [
    { contender: EMBEDDED.name, times: 1, of: "bunqueue embedded" },
    { contender: OVER_HTTP.name, times: 1, of: "bunqueue over TCP" },
  ]),
];
