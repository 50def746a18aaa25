import { ManualClock } from "../support/manual-clock.ts";

export const DAY_MS = 86_400_000;
/** The store ignores a step until it has seen it last this long. */
export const FOLLOW_AFTER_MS = 5000;

/** A stretch of true time in which the store may rightly have believed a time that was off by `errorMs`. */
interface Doubt {
  readonly errorMs: number;
  untilMs: number;
}

/**
 * One process's clock, which knows the true time. `now` is for the store alone, and may be wrong. The models
 * go by `trueNow`, and ask here whether a step has lasted long enough to excuse the store.
 */
export class SimulatedClock extends ManualClock {
  readonly #doubts: Doubt[];
  #step: { readonly errorMs: number; readonly endsAtMs: number; seenAtMs?: number } | undefined;
  /** Ends when the store next reads the true time or, after a pause, once that reading has lasted. */
  #openDoubt: Doubt | undefined;
  #asleepMs = 0;

  constructor(startMs?: number, doubts: Doubt[] = []) {
    super(startMs);
    this.#doubts = doubts;
  }

  get trueNow(): number {
    return super.now();
  }

  /** Whether the store has got over the last step. */
  get isSettled(): boolean {
    return !this.#step && this.isTrustedSince(this.trueNow);
  }

  /** The latest time that the store may have believed. */
  get latestBelieved(): number {
    return Math.max(this.trueNow, ...this.#peaks);
  }

  /** Store times hold still while the log is at most a day ahead. */
  get latestStamp(): number {
    return Math.max(this.trueNow, ...this.#peaks.filter((peakMs) => peakMs <= this.trueNow + DAY_MS));
  }

  get #peaks(): number[] {
    return this.#doubts.map(({ errorMs, untilMs }) => Math.min(untilMs, this.trueNow) + errorMs);
  }

  override now(): number {
    const [step, trueMs] = [this.#step, this.trueNow];
    if (step && trueMs < step.endsAtMs) {
      step.seenAtMs ??= trueMs;
      if (!this.#openDoubt && trueMs - step.seenAtMs >= FOLLOW_AFTER_MS) this.#doubt(step.errorMs);
      return trueMs + step.errorMs;
    }
    const doubt = this.#openDoubt;
    if (doubt && step) doubt.untilMs = trueMs;
    else if (doubt) this.after(FOLLOW_AFTER_MS, () => Object.assign(doubt, { untilMs: this.trueNow }));
    this.#step = this.#openDoubt = undefined;
    return trueMs;
  }

  /** Makes the clock wrong for a while. */
  step(errorMs: number, forMs: number): void {
    this.#step = { errorMs, endsAtMs: this.trueNow + forMs };
  }

  uptime(): number {
    return this.elapsed() + this.#asleepMs;
  }

  /** As a laptop does: true time and uptime pass, and elapsed time does not. The store has no excuse. */
  suspend(forMs: number): void {
    this.set(this.trueNow + forMs);
    this.#asleepMs += forMs;
  }

  /** As a virtual machine does: only true time passes, which looks like a step. */
  pause(forMs: number): void {
    this.set(this.trueNow + forMs);
    this.#doubt(-forMs);
  }

  /** Whether the store has had no excuse for a wrong time from then until now. */
  isTrustedSince(trueMs: number): boolean {
    return (this.#doubts.at(-1)?.untilMs ?? Number.NEGATIVE_INFINITY) <= trueMs;
  }

  /** The earliest time that the store may have believed from then until now. */
  earliestSince(trueMs: number): number {
    const errors = this.#doubts.filter(({ untilMs }) => untilMs > trueMs).map(({ errorMs }) => errorMs);
    return trueMs + Math.min(0, ...errors);
  }

  /** The next process's clock. It is right, since a start cannot tell a step from downtime. */
  restart(downtimeMs: number): SimulatedClock {
    const doubts = this.#doubts.map((doubt) => ({
      ...doubt,
      untilMs: Math.min(doubt.untilMs, this.trueNow + 1),
    }));
    return new SimulatedClock(this.trueNow + downtimeMs, doubts);
  }

  #doubt(errorMs: number): void {
    this.#openDoubt = { errorMs, untilMs: Number.POSITIVE_INFINITY };
    this.#doubts.push(this.#openDoubt);
  }
}
