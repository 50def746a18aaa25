export type Cancel = () => void;

/** All time arrives through here, so that a test can skip three days. */
export interface Clock {
  /** Milliseconds since the epoch. It may step back. */
  now(): number;
  /** Milliseconds since some fixed moment. It never steps. */
  elapsed(): number;
  /** Like `elapsed`, but it also counts the time that the machine sleeps. Left out where that is not known. */
  uptime?(): number;
  /** Calls back once. A `background` timer does not keep the process alive. */
  after(delayMs: number, callback: () => void, background?: boolean): Cancel;
  /** What `sleep` uses in place of `after`, so that a clock that stands still need not stall whoever pauses. */
  afterPause?(delayMs: number, callback: () => void): Cancel;
  /** What a worker times its renewals with, if it is set: a clock that jumps cannot stop for each of them. */
  beforeRenewal?(callback: () => void): Cancel;
  /** The share of its jitter that a stored due time gets, from 0 up to 1. Left out, it is random. */
  jitter?(): number;
}

const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => Date.now(),
  elapsed: () => performance.now(),
  after(delayMs: number, callback: () => void, background = false): Cancel {
    let timer: ReturnType<typeof setTimeout>;
    const arm = (remainingMs: number): void => {
      const beyondMs = remainingMs - LONGEST_TIMEOUT_MS;
      timer =
        beyondMs > 0 ? setTimeout(arm, LONGEST_TIMEOUT_MS, beyondMs) : setTimeout(callback, remainingMs);
      // In a browser or an edge runtime, a timer is a number.
      if (background) timer.unref?.();
    };
    arm(Math.max(0, delayMs));
    return () => clearTimeout(timer);
  },
};

/** A pause between tries or steps of work. Resolves after the delay, or as soon as `signal` aborts. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  if (signal?.aborted) return Promise.resolve();
  return new Promise((resolve) => {
    const finish = (): void => {
      cancel();
      signal?.removeEventListener("abort", finish);
      resolve();
    };
    const cancel = clock.afterPause?.(delayMs, finish) ?? clock.after(delayMs, finish);
    signal?.addEventListener("abort", finish);
  });
}

let awaitedTurns = 0;

/** Lets the event loop serve what is ready, between the steps of long work. */
export function nextTurn(): Promise<void> {
  return new Promise((resolve) => {
    const resume = (): void => {
      awaitedTurns--;
      resolve();
    };
    awaitedTurns++;
    try {
      setImmediate(resume);
    } catch {
      // A browser has no setImmediate, and some edge runtimes have one that only throws.
      setTimeout(resume);
    }
  });
}

/** Whether some work in this process will go on at the next turn. */
export function isTurnAwaited(): boolean {
  return awaitedTurns > 0;
}
