import { type Clock, sleep } from "./clock.ts";

/** A timer cannot wait for less. */
const SHORTEST_WAIT_MS = 4;

/** Holds all who share it to one rate. */
export class Throttle {
  readonly #bytesPerMs: number;
  readonly #clock: Clock;
  #freeAtMs = 0;

  constructor(bytesPerSecond: number, clock: Clock) {
    this.#bytesPerMs = bytesPerSecond / 1000;
    this.#clock = clock;
  }

  /** To be awaited after each step of work. It throws once the signal has aborted. */
  async pay(bytes: number, signal: AbortSignal): Promise<void> {
    const nowMs = this.#clock.elapsed();
    this.#freeAtMs = Math.max(this.#freeAtMs, nowMs) + bytes / this.#bytesPerMs;
    if (this.#freeAtMs - nowMs >= SHORTEST_WAIT_MS) await sleep(this.#clock, this.#freeAtMs - nowMs, signal);
    signal.throwIfAborted();
  }
}
