/**
 * `bun --hot` evaluates every module again after an edit, this one included, and stops nothing. The workers of
 * the old code would go on taking jobs from a broker that the new code reuses.
 */
import process from "node:process";
import type { Keelmq, Worker } from "../api/types.ts";

/** A new one for each edit. Two opens with no edit between them share it, and keep each other's workers. */
const EVALUATION = Symbol();
const STARTED = Symbol.for("keelmq.startedWorkers");

type Tracked = Pick<Keelmq, "consume"> & { [STARTED]?: { evaluation: symbol; readonly workers: Worker[] } };

export function trackWorkers(mq: Tracked): void {
  if (!process.execArgv.includes("--hot")) return;
  const workers: Worker[] = [];
  const consume = mq.consume.bind(mq);
  mq[STARTED] = { evaluation: EVALUATION, workers };
  mq.consume = (...args) => {
    const worker = consume(...args);
    workers.push(worker);
    return worker;
  };
}

/** They take no more jobs from now on. Those that they are running finish, without holding up the new code. */
export function stopWorkersOfOldCode(mq: Tracked): void {
  const started = mq[STARTED];
  if (!started || started.evaluation === EVALUATION) return;
  started.evaluation = EVALUATION;
  Promise.allSettled(started.workers.splice(0).map((worker) => worker.stop()));
}
