import type { Clock } from "../../runtime/clock.ts";
import { messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { type MappedFile, PAGE_BYTES } from "../mapped/mapped-file.ts";

const log = logger("store", "warm-up");

const STEP_BYTES = 4096 * PAGE_BYTES;
const UNLOCK_AFTER_MS = 6000;

/** Touches and locks every page of the segments that are about to be written, and unlocks those that were. */
export class Warmer {
  readonly #task: Task;
  readonly #clock: Clock;
  readonly #upcoming: () => MappedFile[];
  readonly #flush: boolean;
  readonly #warmed = new WeakSet<MappedFile>();
  readonly #locked = new Set<MappedFile>();
  #filled: { readonly file: MappedFile; readonly atMs: number } | undefined;
  #warned = false;

  /** `upcoming` gives the active segment and the spares. `flush` is set when writers wait for flushes. */
  constructor(upcoming: () => MappedFile[], flush: boolean, scheduler: Scheduler, clock: Clock) {
    this.#upcoming = upcoming;
    this.#flush = flush;
    this.#clock = clock;
    this.#task = scheduler.schedule("warm-up", (signal) => this.#work(signal));
  }

  wake(): void {
    this.#task.wake();
  }

  noteFilled(file: MappedFile): void {
    this.#filled = { file, atMs: this.#clock.elapsed() };
    this.#task.wake();
  }

  async #work(signal: AbortSignal): Promise<void> {
    while (!signal.aborted) {
      await this.#unlockFilled();
      const cold = this.#upcoming().find((file) => !this.#warmed.has(file));
      if (!cold) return;
      this.#warmed.add(cold);
      await this.#warm(cold, signal);
    }
  }

  /** Only the newest full segment gets its delay, or a fast writer would lock 6 s worth of log. */
  async #unlockFilled(): Promise<void> {
    for (const file of this.#locked) {
      if (!file.isFull) continue;
      const waitMs =
        file === this.#filled?.file ? this.#filled.atMs + UNLOCK_AFTER_MS - this.#clock.elapsed() : 0;
      if (waitMs > 0) this.#task.wakeIn(waitMs);
      else if (this.#locked.delete(file)) await file.unlockInMemory();
    }
  }

  async #warm(file: MappedFile, signal: AbortSignal): Promise<void> {
    for (let from = 0; from < file.size; from += STEP_BYTES) {
      if (signal.aborted || file.isFull) return;
      await file.warm(from, Math.min(file.size, from + STEP_BYTES), this.#flush);
    }
    try {
      await file.lockInMemory();
      this.#locked.add(file);
    } catch (error) {
      if (this.#warned || !file.isAvailable) return;
      this.#warned = true;
      log.warn("Segments are warmed but not locked in memory: {reason}; raise ulimit -l to four segments", {
        reason: messageOf(error),
      });
    }
  }
}
