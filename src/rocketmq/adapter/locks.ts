import type { Clock } from "../../runtime/clock.ts";
import type { Scheduler } from "../../runtime/scheduler.ts";

const LOCK_MS = 60_000;
const MOST_LOCKS = 1_000_000;

interface Lock {
  readonly group: string;
  readonly holder: string;
  readonly untilMs: number;
}

/** Which orderly consumer has each queue. As in RocketMQ, locks live in memory, and pulls do not check them. */
export class QueueLocks {
  readonly #clock: Clock;
  readonly #locks = new Map<string, Lock>();

  constructor(clock: Clock, scheduler: Scheduler) {
    this.#clock = clock;
    scheduler.schedule("forget-locks", () => this.#forgetExpired(), { periodMs: LOCK_MS });
  }

  /** Takes a lock or renews it. False if another has it. */
  take(group: string, queue: string, holder: string): boolean {
    const key = `${group} ${queue}`;
    const lock = this.#locks.get(key);
    const nowMs = this.#clock.elapsed();
    if (lock ? lock.holder !== holder && lock.untilMs > nowMs : this.#locks.size >= MOST_LOCKS) return false;
    this.#locks.set(key, { group, holder, untilMs: nowMs + LOCK_MS });
    return true;
  }

  release(group: string, queue: string, holder: string): void {
    const key = `${group} ${queue}`;
    if (this.#locks.get(key)?.holder === holder) this.#locks.delete(key);
  }

  holdsAny(group: string): boolean {
    const nowMs = this.#clock.elapsed();
    return this.#locks.values().some((lock) => lock.group === group && lock.untilMs > nowMs);
  }

  #forgetExpired(): void {
    const nowMs = this.#clock.elapsed();
    for (const [key, { untilMs }] of this.#locks) if (untilMs <= nowMs) this.#locks.delete(key);
  }
}
