import type { JobInfo, Keelmq } from "../api/types.ts";
import { checkWait } from "../broker/reading/queue-reader.ts";
import { type Cancel, systemClock } from "../runtime/clock.ts";
import { formatDuration } from "../runtime/units.ts";
import type { JumpingClock } from "./jumping-clock.ts";

/** `mq.job`. A wait runs on the test's clock, so it fails once that has stood still for `timeoutMs` of real time. */
export function watchedJob(job: Keelmq["job"], clock: JumpingClock, timeoutMs: number): Keelmq["job"] {
  return async (topic, group, id, options) => {
    const waitMs = checkWait(options?.wait);
    if (waitMs === 0) return job(topic, group, id, options);
    const stalled = new AbortController();
    const signal = options?.signal ? AbortSignal.any([options.signal, stalled.signal]) : stalled.signal;
    // The clock stops where the wait ends, since a handler may be the one that waits.
    const cancelStop = clock.after(waitMs, () => {});
    const cancelWatch = whenStill(clock, timeoutMs, () => stalled.abort());
    try {
      return await job(topic, group, id, { ...options, signal });
    } catch (error) {
      if (!stalled.signal.aborted) throw error;
      throw gaveUp(await job(topic, group, id), timeoutMs);
    } finally {
      cancelStop();
      cancelWatch();
    }
  };
}

function whenStill(clock: JumpingClock, timeoutMs: number, callback: () => void): Cancel {
  let cancel: Cancel;
  const watch = (): void => {
    const seenAt = clock.now();
    cancel = systemClock.after(timeoutMs, () => (clock.now() === seenAt ? callback() : watch()));
  };
  watch();
  return () => cancel();
}

function gaveUp({ state, lastError }: JobInfo, timeoutMs: number): Error {
  const remedy =
    state === "leased"
      ? "let its handler end, or raise idleTimeout"
      : state === "waiting"
        ? "start a worker, or call mq.clock.advance() if it waits for a rate"
        : "call mq.clock.advance() before you await it";
  const failure = lastError === undefined ? "" : `. Its last error: ${lastError}`;
  return new Error(
    `A wait for a job gave up after ${formatDuration(timeoutMs)} of real time: the job is ${state}, and the clock stands still; ${remedy}${failure}`,
  );
}
