import { type Cancel, nextTurn, systemClock } from "../runtime/clock.ts";
import { DelayQueue } from "../runtime/delay-queue.ts";
import { ManualClock } from "./manual-clock.ts";

/** Up to the pause after a first failure. A worker that keeps failing pauses for longer, and is not waited for. */
const SHORT_PAUSE_MS = 50;

/**
 * The clock that a test broker is given. A jump must stop for each timer that is not in the background. It may pass
 * the others, such as those of periodic tasks, which then fire once where it lands.
 */
export class JumpingClock extends ManualClock {
  readonly #stops = new DelayQueue<undefined>();
  readonly #shortPauses = new Set<() => void>();

  get nextStopAt(): number {
    return this.#stops.nextDueMs ?? Infinity;
  }

  get isPausing(): boolean {
    return this.#shortPauses.size > 0;
  }

  override after(delayMs: number, callback: () => void, background = false): Cancel {
    if (delayMs <= 0) return soon(callback);
    if (background) return super.after(delayMs, callback);
    const stop = this.#stops.add(undefined, this.now() + Math.ceil(delayMs));
    const cancel = super.after(delayMs, () => {
      this.#stops.remove(stop);
      callback();
    });
    return () => {
      this.#stops.remove(stop);
      cancel();
    };
  }

  afterPause(delayMs: number, callback: () => void): Cancel {
    const end = (): void => {
      this.#shortPauses.delete(end);
      callback();
    };
    if (delayMs <= SHORT_PAUSE_MS) this.#shortPauses.add(end);
    const cancel = systemClock.after(delayMs, end);
    return () => {
      this.#shortPauses.delete(end);
      cancel();
    };
  }

  jitter(): number {
    return 0;
  }

  jumpTo(timeMs: number): void {
    this.skip(timeMs - this.now());
    this.fireOverdue();
  }
}

/** A timer that is due already must not wait for the clock to move. */
function soon(callback: () => void): Cancel {
  let isCancelled = false;
  nextTurn().then(() => isCancelled || callback());
  return () => {
    isCancelled = true;
  };
}
