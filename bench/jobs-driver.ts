/** Sends jobs and works on them, both at once. Takes the name of a queue of `job-queues.ts`, and its target. */
import { strictEqual } from "node:assert";
import process from "node:process";
import { answerLines } from "./answer.ts";
import { JOB_QUEUES, type JobQueue, type Payload } from "./job-queues.ts";

/** As JSON, a payload takes about 1 KiB. */
const PADDING = "x".repeat(1000);

const [queue, target = ""] = process.argv.slice(2);
const start = await JOB_QUEUES[queue as JobQueue](target);
let round = 0;

/** Gives jobs a second, from the first send to the last acknowledgement. */
async function work(concurrency: number, senders: number, perCall: number, count: number): Promise<number> {
  const runs = new Uint8Array(count);
  const jobs = await start(`jobs-${round++}`, concurrency, count, ({ n, padding }) => {
    if (padding === PADDING) runs[n] = (runs[n] as number) + 1;
  });
  let sent = 0;
  const next = (): Payload => ({ n: sent++, padding: PADDING });
  const produce = async (): Promise<void> => {
    while (sent < count) {
      if (perCall === 1) await jobs.send(next());
      else await jobs.sendBulk(Array.from({ length: Math.min(perCall, count - sent) }, next));
    }
  };
  const startMs = performance.now();
  await Promise.all([jobs.finished, ...Array.from({ length: senders }, produce)]);
  const seconds = (performance.now() - startMs) / 1000;
  await jobs.end();
  strictEqual(
    runs.findIndex((times) => times !== 1),
    -1,
    "A job did not run exactly once",
  );
  return count / seconds;
}

await answerLines({ work });
process.exit(0);
