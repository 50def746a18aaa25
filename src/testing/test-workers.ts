import { LIMITS } from "../api/limits.ts";
import type { GroupInfo, Keelmq, Worker, WorkQueue } from "../api/types.ts";
import { Workers } from "../api/workers.ts";
import { type Cancel, type Clock, systemClock } from "../runtime/clock.ts";
import { parseDuration } from "../runtime/units.ts";
import type { JumpingClock } from "./jumping-clock.ts";

/** Workers take this lease in place of their group's, or a month would be a million renewals. */
const LEASE_MS = LIMITS.leaseMs;
const RENEWAL_MS = LEASE_MS / 3;

/** One run of a handler. */
export interface Run {
  readonly topic: string;
  readonly group: string;
  readonly signal: AbortSignal;
  /** In real time. */
  readonly startedAtMs: number;
}

/** The real workers, on a clock that jumps, and the handlers that they are running. */
export class TestWorkers {
  readonly runs = new Set<Run>();
  readonly #clock: JumpingClock;
  readonly #handlerWaitMs: number;
  readonly #workers: Workers;
  readonly #started = new Map<Worker, { readonly topic: string; readonly group: string }>();
  readonly #renewals = new Set<() => void>();

  constructor(queue: WorkQueue, clock: JumpingClock, handlerWaitMs: number) {
    this.#clock = clock;
    this.#handlerWaitMs = handlerWaitMs;
    const workerClock: Clock = {
      now: () => clock.now(),
      elapsed: () => clock.elapsed(),
      afterPause: (delayMs, callback) => clock.afterPause(delayMs, callback),
      after: (delayMs, callback, background) => clock.after(delayMs, callback, background),
      beforeRenewal: (callback) => this.#armRenewal(callback),
    };
    this.#workers = new Workers(withLongLeases(queue), workerClock);
  }

  /** Whether a handler may yet end by itself. One that has run for longer is taken to wait for the test. */
  get hasRecentRun(): boolean {
    const sinceMs = systemClock.elapsed() - this.#handlerWaitMs;
    for (const { startedAtMs } of this.runs) if (startedAtMs > sinceMs) return true;
    return false;
  }

  hasWorker(topic: string, group: string): boolean {
    return [...this.#started.values()].some((each) => each.topic === topic && each.group === group);
  }

  readonly consume: Keelmq["consume"] = (topic, group, handler, options) => {
    const watched: typeof handler = async (message, context) => {
      const run = { topic, group, signal: context.signal, startedAtMs: systemClock.elapsed() };
      this.runs.add(run);
      try {
        return await handler(message, context);
      } finally {
        this.runs.delete(run);
      }
    };
    // The worker refuses what is not a function.
    const worker = this.#workers.start(
      topic,
      group,
      typeof handler === "function" ? watched : handler,
      options,
    );
    const stop = worker.stop.bind(worker);
    // Its time runs out by the real clock too, since a test that awaits the stop cannot move its own.
    worker.stop = async (stopOptions) => {
      const timeoutMs = parseDuration(stopOptions?.timeout ?? this.#handlerWaitMs, "timeout");
      const cancel = systemClock.after(timeoutMs, () => stop({ timeout: 0 }));
      await stop(stopOptions).finally(cancel);
      this.#started.delete(worker);
    };
    this.#started.set(worker, { topic, group });
    return worker;
  };

  /** Renews ahead of time, which is how a worker learns that a job was taken from it. False if none had to. */
  renew(): boolean {
    const renewals = [...this.#renewals];
    for (const renew of renewals) renew();
    return renewals.length > 0;
  }

  stopAll(): Promise<void> {
    return this.#workers.stopAll();
  }

  #armRenewal(callback: () => void): Cancel {
    const cancel = (): void => {
      this.#renewals.delete(renew);
      cancelTimer();
    };
    const renew = (): void => {
      cancel();
      callback();
    };
    const cancelTimer = this.#clock.after(RENEWAL_MS, renew);
    this.#renewals.add(renew);
    return cancel;
  }
}

/** A worker asks for the lease that it is told its group has. */
function withLongLeases(queue: WorkQueue): WorkQueue {
  return new Proxy(queue, {
    get(_, name) {
      const member: unknown = Reflect.get(queue, name);
      if (typeof member !== "function") return member;
      if (name !== "group" && name !== "putGroup") return member.bind(queue);
      return async (...args: unknown[]): Promise<GroupInfo> => ({
        ...(await member.apply(queue, args)),
        lease: LEASE_MS,
      });
    },
  });
}
