import { type Cancel, type Clock, nextTurn } from "../runtime/clock.ts";
import { DelayQueue } from "../runtime/delay-queue.ts";

/** A clock that moves only when a test moves it. */
export class ManualClock implements Clock {
  readonly #timers = new DelayQueue<() => void>();
  #elapsedMs = 0;
  #wallAtZeroMs: number;

  constructor(startMs: number = Date.UTC(2030, 0, 1)) {
    this.#wallAtZeroMs = startMs;
  }

  /** Timers that have neither fired nor been cancelled. */
  get pendingTimers(): number {
    return this.#timers.size;
  }

  /** How long it is until the next timer, if there is one. */
  get untilNextTimerMs(): number | undefined {
    const dueMs = this.#timers.nextDueMs;
    return dueMs === undefined ? undefined : Math.max(0, dueMs - this.#elapsedMs);
  }

  now(): number {
    return this.#wallAtZeroMs + this.#elapsedMs;
  }

  elapsed(): number {
    return this.#elapsedMs;
  }

  after(delayMs: number, callback: () => void): Cancel {
    const timer = this.#timers.add(callback, this.#elapsedMs + Math.max(0, delayMs));
    return () => this.#timers.remove(timer);
  }

  /** Steps the wall clock, as an operator or NTP would. Timers do not notice. */
  set(nowMs: number): void {
    this.#wallAtZeroMs = nowMs - this.#elapsedMs;
  }

  /** Lets time pass in no steps: timers that fall due on the way fire at the next `advance`. */
  skip(byMs: number): void {
    this.#elapsedMs += byMs;
  }

  /** Fires the timers that `skip` has passed, in the order of their times. */
  fireOverdue(): void {
    for (let fire = this.#timers.poll(this.#elapsedMs); fire; fire = this.#timers.poll(this.#elapsedMs))
      fire();
  }

  /** Fires each timer at its own time, those set on the way too. It does not wait for the disk. */
  async advance(byMs: number): Promise<void> {
    const targetMs = this.#elapsedMs + byMs;
    for (;;) {
      // A timer wakes a task, which starts a turn later: so one turn would not see the timers that it sets.
      await nextTurn();
      await nextTurn();
      const dueMs = this.#timers.nextDueMs;
      if (dueMs === undefined || dueMs > targetMs) break;
      this.#elapsedMs = Math.max(this.#elapsedMs, dueMs);
      this.#timers.poll(dueMs)?.();
    }
    this.#elapsedMs = Math.max(this.#elapsedMs, targetMs);
  }
}
