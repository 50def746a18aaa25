import type { Cancel, Clock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";

const GAP_MS = 5000;

/**
 * Runs a check after each add, off its path, with one check for all the adds of a few seconds. A send's answer cannot
 * tell that its topic is a new one, since a topic that is made again continues its offsets.
 */
export class Recheck {
  readonly #clock: Clock;
  readonly #closing: AbortSignal;
  readonly #check: (since: number) => Promise<void>;
  #checkedAtMs = 0;
  /** Set while there are adds that no check has begun for. `since` is the store time of the first. */
  #due: { readonly since: number; readonly cancel: Cancel } | undefined;
  #running: Promise<void> | undefined;

  constructor(clock: Clock, closing: AbortSignal, check: (since: number) => Promise<void>) {
    this.#clock = clock;
    this.#closing = closing;
    this.#check = check;
  }

  get isPending(): boolean {
    return this.#due !== undefined || this.#running !== undefined;
  }

  noteChecked(): void {
    this.#checkedAtMs = this.#clock.elapsed();
  }

  noteAdd(storedAt: number): void {
    if (this.#due) return;
    const waitMs = Math.max(0, this.#checkedAtMs + GAP_MS - this.#clock.elapsed());
    this.#due = { since: storedAt, cancel: this.#clock.after(waitMs, () => this.now(), true) };
    if (waitMs === 0) this.now();
  }

  /** Brings forward the check that is due, if any. It never rejects. */
  now(): Promise<void> | undefined {
    if (!this.#due) return this.#running;
    const { since, cancel } = this.#due;
    cancel();
    this.#due = undefined;
    this.noteChecked();
    const running = this.#run(since, this.#running).then(() => {
      if (this.#running === running) this.#running = undefined;
    });
    this.#running = running;
    return running;
  }

  async #run(since: number, before: Promise<void> | undefined): Promise<void> {
    await before;
    try {
      if (!this.#closing.aborted) await this.#check(since);
    } catch (error) {
      if (this.#closing.aborted || !(error instanceof BrokerError && error.retryable)) return;
      this.noteChecked();
      this.noteAdd(since);
      if (this.#due && since < this.#due.since) this.#due = { ...this.#due, since };
    }
  }
}
