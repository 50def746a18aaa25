/** Jobs from send to acknowledgement, flushed, beside BullMQ on Redis. */
import { scriptCommand } from "../../scripts/project.ts";
import { Driver } from "../driver.ts";
import type { Contender, Row } from "../row.ts";
import { type Server, serveKeelmq, serveRedis } from "../servers.ts";

const CONCURRENCIES = [16, 64, 256, 1024, 4096];
const FIRST_JOBS = 4000;
const SWEEP_SECONDS = 0.5;
const ROUND_SECONDS = 1.5;
const QUICK = { concurrency: 16, count: 200 };

/** Finds the best concurrency, which also warms the contender, and how many jobs then fill a round. */
async function sweep(driver: Driver): Promise<{ concurrency: number; count: number }> {
  const best = { concurrency: 0, rate: 0 };
  for (const concurrency of CONCURRENCIES) {
    const estimate = await driver.ask(String(concurrency), Math.max(FIRST_JOBS, 2 * concurrency));
    const rate = await driver.ask(String(concurrency), Math.ceil(estimate * SWEEP_SECONDS));
    if (rate > best.rate) Object.assign(best, { concurrency, rate });
  }
  return { concurrency: best.concurrency, count: Math.ceil(best.rate * ROUND_SECONDS) };
}

function contender(name: string, serve?: (dir: string) => Promise<Server>): Contender {
  let plan = QUICK;
  return {
    get name(): string {
      return `${name}, concurrency ${plan.concurrency}`;
    },
    peer: serve === serveRedis,
    async start(dir, quick) {
      await using starting = new AsyncDisposableStack();
      const target = serve ? starting.use(await serve(dir)).url : dir;
      const driver = starting.use(await Driver.start(scriptCommand("bun", "bench/jobs-driver.ts", target)));
      if (!quick) plan = await sweep(driver);
      const parts = starting.move();
      return {
        round: () => driver.ask(String(plan.concurrency), plan.count),
        [Symbol.asyncDispose]: () => parts.disposeAsync(),
      };
    },
  };
}

export const JOBS_ROWS: readonly Row[] = [
  {
    name: "jobs/send-to-ack/1KiB",
    unit: "jobs/s",
    better: "higher",
    contenders: [
      contender("BullMQ on Redis", serveRedis),
      contender("keelmq embedded"),
      contender("keelmq over HTTP", serveKeelmq),
    ],
    targets: [
      { contender: "keelmq embedded", anyOf: [{ times: 20, of: "BullMQ" }] },
      { contender: "keelmq over HTTP", anyOf: [{ times: 10, of: "BullMQ" }] },
    ],
  },
];
