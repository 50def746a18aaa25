import { type Clock, nextTurn, sleep } from "../../runtime/clock.ts";

/** Work takes a sixth of the time at most. */
const REST_PER_WORK = 5;
/** A timer cannot wait for less. */
const SHORTEST_REST_MS = 2;
const LONGEST_REST_MS = 100;
/** Steps can be much shorter than a turn of the event loop. */
const TURN_AFTER_MS = 0.2;

/** Spreads long work out, so that it slows no writer down by much. */
export class Pacer {
  readonly #clock: Clock;
  readonly #log: { readonly end: number };
  readonly #signal: AbortSignal;
  readonly #mayRest: () => boolean;
  #resumedAtMs: number;
  #logEnd: number;
  #owedMs = 0;

  constructor(clock: Clock, log: { readonly end: number }, signal: AbortSignal, mayRest: () => boolean) {
    this.#clock = clock;
    this.#log = log;
    this.#signal = signal;
    this.#mayRest = mayRest;
    this.#resumedAtMs = clock.elapsed();
    this.#logEnd = log.end;
  }

  /** To be awaited between two steps. It rests only while the log is being written, and throws once aborted. */
  readonly pause = async (): Promise<void> => {
    const clock = this.#clock;
    this.#signal.throwIfAborted();
    const workedMs = clock.elapsed() - this.#resumedAtMs;
    if (workedMs < TURN_AFTER_MS) return;
    this.#owedMs += workedMs * REST_PER_WORK;
    if (this.#owedMs < SHORTEST_REST_MS) await nextTurn();
    else {
      const isWritten = this.#log.end > this.#logEnd;
      this.#logEnd = this.#log.end;
      await (isWritten && this.#mayRest()
        ? sleep(clock, Math.min(this.#owedMs, LONGEST_REST_MS), this.#signal)
        : nextTurn());
      this.#owedMs = 0;
    }
    this.#resumedAtMs = clock.elapsed();
  };
}
