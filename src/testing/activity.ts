import type { Broker } from "../broker/broker.ts";
import { isTurnAwaited, systemClock } from "../runtime/clock.ts";
import { stopping } from "../runtime/errors.ts";
import { formatDuration } from "../runtime/units.ts";
import type { JumpingClock } from "./jumping-clock.ts";
import type { WatchedDisk } from "./watched-disk.ts";

/** Says what is still to happen and what to do about it, or nothing once the wait is over. */
export type Obstacle = () => string | undefined;

/** Waits, in real time, for a broker and its workers to do all that they can while the clock stands still. */
export class Activity {
  readonly #broker: Broker;
  readonly #clock: JumpingClock;
  readonly #disk: WatchedDisk;
  readonly #timeoutMs: number;

  constructor(broker: Broker, clock: JumpingClock, disk: WatchedDisk, timeoutMs: number) {
    this.#broker = broker;
    this.#clock = clock;
    this.#disk = disk;
    this.#timeoutMs = timeoutMs;
  }

  /** Invariant: between two turns, work that is under way waits for one of these, or is a handler's own. */
  get #isBusy(): boolean {
    return (
      isTurnAwaited() ||
      this.#disk.isBusy ||
      this.#clock.isPausing ||
      this.#broker.store.tasks.some(({ running }) => running)
    );
  }

  /** Resolves once the broker is at rest and there is no obstacle. `caller` is for the error. */
  async rest(caller: string, obstacle: Obstacle): Promise<void> {
    const deadlineMs = systemClock.elapsed() + this.#timeoutMs;
    for (;;) {
      // Not `nextTurn`, which would count as work for another test's broker.
      await new Promise((resolve) => setImmediate(resolve));
      if (!this.#broker.isOpen) throw stopping();
      const isLate = systemClock.elapsed() > deadlineMs;
      const isBusy = this.#isBusy;
      if (isBusy && !isLate) continue;
      const reason = obstacle() ?? (isBusy ? STILL_BUSY : undefined);
      if (reason === undefined) return;
      if (isLate)
        throw new Error(`${caller} gave up after ${formatDuration(this.#timeoutMs)} of real time: ${reason}`);
      await new Promise((resolve) => setTimeout(resolve, 1));
    }
  }
}

export const STILL_BUSY =
  "work keeps coming while the clock stands still; look for a job that is sent or retried for ever with no delay, or raise idleTimeout";
