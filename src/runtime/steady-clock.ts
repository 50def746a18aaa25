import { uptime } from "../../ffi/libc.ts";
import { type Cancel, type Clock, systemClock } from "./clock.ts";
import { logger } from "./logging.ts";

const log = logger("clock");

/** When the wall clock and elapsed time disagree by more than this, the wall clock has stepped. */
export const STEP_MS = 1000;
/** A step is followed once it has lasted this long. Short, since a virtual machine that resumes looks the same. */
export const FOLLOW_AFTER_MS = 5000;
/** A step ahead may delete something only once it has lasted this long. */
export const PROVE_AFTER_MS = 300_000;
/** For this long after a step was followed, a return to the time from before it is taken for its correction. */
const CORRECTABLE_MS = 86_400_000;
/** How often an idle broker reads the clock, so that a step starts to last. */
export const WATCH_CLOCK_MS = 1000;
/** For a task that waits for a time on the wall clock, so that a step ahead takes effect within this long. */
export const LONGEST_SLEEP_MS = 1000;

/** An offset is the wall clock's reading less the elapsed time. It changes only when the clock steps. */
interface Step {
  readonly offsetMs: number;
  /** In elapsed time. */
  readonly seenAtMs: number;
  readonly cancel?: Cancel;
}

/** The offset from before a step, which matters until some elapsed time. */
interface FormerOffset {
  readonly offsetMs: number;
  readonly untilMs: number;
}

/**
 * A wall clock that one wrong reading cannot move. Until a step has lasted, it counts on from the last
 * reading that agreed with elapsed time. The first reading is believed, as nothing can tell it from downtime.
 * Two kinds of step need not last: a sleep of the machine, and the correction of a step that was followed.
 */
export class SteadyClock implements Clock {
  readonly #source: Clock;
  readonly #listeners = new Set<(stepMs: number) => void>();
  #readingMs: number;
  #offsetMs: number;
  /** Seen, and not yet followed. */
  #step: Step | undefined;
  /** Set while a step ahead has been followed and is not yet proven: the offset from before it. */
  #unproven: FormerOffset | undefined;
  /** The offsets that a correction would return to, oldest first. */
  #correctable: FormerOffset[] = [];
  /** How long the machine had slept in all when the wall clock last stepped. */
  #asleepMs = 0;

  constructor(source: Clock) {
    this.#source = source;
    this.#readingMs = source.now();
    this.#offsetMs = this.#readingMs - source.elapsed();
    this.#sleptSinceLastStep();
  }

  /** Parts that are given one steady clock share what it has seen. */
  static over(clock: Clock): SteadyClock {
    if (clock instanceof SteadyClock) return clock;
    // Browsers use `systemClock` too, so it cannot ask libc itself.
    return new SteadyClock(clock === systemClock ? { ...clock, uptime } : clock);
  }

  /** What the system clock last said, believed or not. */
  get reading(): number {
    return this.#readingMs;
  }

  now(): number {
    const readingMs = this.#source.now();
    if (readingMs === this.#readingMs && !this.#step) return readingMs;
    const elapsedMs = this.#source.elapsed();
    this.#readingMs = readingMs;
    this.#compare(readingMs - elapsedMs, elapsedMs);
    return this.#step ? Math.round(this.#offsetMs + elapsedMs) : readingMs;
  }

  /** `now`, without any step ahead that is not yet proven. */
  proven(): number {
    const nowMs = this.now();
    if (!this.#unproven) return nowMs;
    const elapsedMs = this.#source.elapsed();
    if (elapsedMs < this.#unproven.untilMs || this.#step)
      return Math.min(nowMs, Math.round(this.#unproven.offsetMs + elapsedMs));
    this.#unproven = undefined;
    return nowMs;
  }

  /** The earliest that it may be. Whatever is deleted or forgotten for its age goes by this. */
  earliest(): number {
    return Math.min(this.proven(), this.#readingMs);
  }

  /** The latest that it may be. */
  latest(): number {
    return Math.max(this.now(), this.#readingMs);
  }

  elapsed(): number {
    return this.#source.elapsed();
  }

  after(delayMs: number, callback: () => void, background?: boolean): Cancel {
    return this.#source.after(delayMs, callback, background);
  }

  afterPause(delayMs: number, callback: () => void): Cancel {
    return this.#source.afterPause?.(delayMs, callback) ?? this.after(delayMs, callback);
  }

  jitter(): number {
    return this.#source.jitter?.() ?? Math.random();
  }

  /** Calls back at the instant that `now` follows a step. A step back is negative. */
  onStep(listener: (stepMs: number) => void): Cancel {
    this.#listeners.add(listener);
    return () => void this.#listeners.delete(listener);
  }

  #compare(offsetMs: number, elapsedMs: number): void {
    const step = this.#step;
    if (step && agree(offsetMs, step.offsetMs)) return;
    step?.cancel?.();
    if (agree(offsetMs, this.#offsetMs)) {
      if (step) log.warn("The system clock agrees with elapsed time again, and its step was ignored");
      this.#step = undefined;
      this.#offsetMs = offsetMs;
      return;
    }
    const sleptMs = this.#sleptSinceLastStep();
    this.#correctable = this.#correctable
      .filter(({ untilMs }) => elapsedMs < untilMs)
      .map((former) => ({ ...former, offsetMs: former.offsetMs + sleptMs }));
    const corrected = this.#correctable.findIndex((former) => agree(offsetMs, former.offsetMs));
    const isSleep = agree(offsetMs, this.#offsetMs + sleptMs);
    if (isSleep) log.info("The machine slept for {seconds} s", { seconds: Math.round(sleptMs / 1000) });
    else if (corrected >= 0) {
      log.warn("The system clock has been put right, and timers follow it at once");
      this.#correctable.length = corrected;
    } else {
      this.#beginStep(offsetMs, elapsedMs);
      return;
    }
    this.#follow({ offsetMs, seenAtMs: elapsedMs });
  }

  #sleptSinceLastStep(): number {
    const before = this.#asleepMs;
    if (this.#source.uptime) this.#asleepMs = this.#source.uptime() - this.#source.elapsed();
    return this.#asleepMs - before;
  }

  #beginStep(offsetMs: number, elapsedMs: number): void {
    const cancel = this.#source.after(FOLLOW_AFTER_MS, () => this.#followIfLasting(), true);
    this.#step = { offsetMs, seenAtMs: elapsedMs, cancel };
    log.warn(
      "The system clock stepped {direction} by {seconds} s, to {time}. Timers follow it if it lasts {followSeconds} s, and retention after {proveSeconds} s",
      {
        direction: offsetMs > this.#offsetMs ? "ahead" : "back",
        seconds: Math.round(Math.abs(offsetMs - this.#offsetMs) / 1000),
        time: new Date(offsetMs + elapsedMs).toISOString(),
        followSeconds: FOLLOW_AFTER_MS / 1000,
        proveSeconds: PROVE_AFTER_MS / 1000,
      },
    );
  }

  #followIfLasting(): void {
    const step = this.#step;
    this.now();
    if (!step || step !== this.#step) return;
    this.#correctable.push({ offsetMs: this.#offsetMs, untilMs: step.seenAtMs + CORRECTABLE_MS });
    this.#follow(step);
  }

  #follow(step: Step): void {
    // A step that had lasted before this one came is proven, whether or not anyone asked.
    const wasUnproven = this.#unproven && step.seenAtMs < this.#unproven.untilMs ? this.#unproven : undefined;
    const offsetMs = wasUnproven?.offsetMs ?? this.#offsetMs;
    const stepMs = Math.round(step.offsetMs - this.#offsetMs);
    const isAhead = step.offsetMs > offsetMs + STEP_MS;
    this.#unproven = isAhead ? { offsetMs, untilMs: step.seenAtMs + PROVE_AFTER_MS } : undefined;
    this.#offsetMs = step.offsetMs;
    this.#step = undefined;
    for (const listener of this.#listeners) listener(stepMs);
  }
}

function agree(offsetMs: number, otherMs: number): boolean {
  return Math.abs(offsetMs - otherMs) <= STEP_MS;
}
