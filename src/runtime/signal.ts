import type { Clock } from "./clock.ts";

/** Lets any number of callers wait for the next time that something happens. */
export class Signal {
  readonly #clock: Clock;
  readonly #waiters = new Set<() => void>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  raise(): void {
    for (const wake of this.#waiters) wake();
  }

  /** Resolves at the next `raise`, or after the delay. */
  next(delayMs: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        cancel();
        this.#waiters.delete(wake);
        resolve();
      };
      const cancel = this.#clock.after(delayMs, wake);
      this.#waiters.add(wake);
    });
  }

  /** Asks after each `raise`. False if the time ran out first. */
  async until(condition: () => unknown, timeoutMs: number): Promise<boolean> {
    const deadlineMs = this.#clock.elapsed() + timeoutMs;
    while (!condition()) {
      const leftMs = deadlineMs - this.#clock.elapsed();
      if (leftMs <= 0) return false;
      await this.next(leftMs);
    }
    return true;
  }
}
