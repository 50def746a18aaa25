import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import type { Core } from "../journal.ts";
import type { DeadLetterLog } from "./dead-letter-log.ts";
import { LEASE_LAPSED, type TrackedMessage } from "./group.ts";

/** Due times are by the wall clock, so a step ahead takes effect within this long. */
const LONGEST_SLEEP_MS = 1000;

/** Ends leases and the waits of retries when their time comes. */
export class Deadlines {
  readonly #core: Core;
  readonly #deadLetterLog: DeadLetterLog;
  readonly #task: Task;
  readonly #pullIn: Task;
  readonly #outOfAttempts = new Set<TrackedMessage>();
  /** Deadlines that were set before the clock stepped back, each as it was and as it should be. */
  readonly #late = new Map<TrackedMessage, { readonly was: number; readonly dueAt: number }>();

  constructor(core: Core, deadLetterLog: DeadLetterLog, scheduler: Scheduler, stopping: AbortSignal) {
    this.#core = core;
    this.#deadLetterLog = deadLetterLog;
    this.#pullIn = scheduler.schedule("pull-in-deadlines", () => this.#recordPulledIn());
    stopping.addEventListener(
      "abort",
      core.store.clock.onStep((stepMs) => this.#noteStep(stepMs)),
    );
    this.#task = scheduler.schedule("end-leases", () => this.#run());
    this.#task.wake();
  }

  /** Brings every group up to the present. Call it before looking at one, and after giving one a deadline. */
  catchUp(): void {
    const { state, store, polls } = this.#core;
    const { due } = state.groups;
    const nowMs = store.clock.now();
    for (let message = due.poll(nowMs); message; message = due.poll(nowMs)) {
      message.group.fallDue(message);
      this.review(message);
      polls.wake(message.group.id.topic);
    }
    if (due.nextDueMs !== undefined) this.#task.wakeIn(Math.min(LONGEST_SLEEP_MS, due.nextDueMs - nowMs));
  }

  /** Has a ready message dead-lettered, if it has had its last attempt. */
  review(message: TrackedMessage): void {
    if (!message.group.isOutOfAttempts(message)) return;
    this.#outOfAttempts.add(message);
    this.#task.wake();
  }

  /** Resolves once each lease that has run out has led to a retry or a dead letter. */
  async settled(): Promise<void> {
    this.catchUp();
    if (this.#outOfAttempts.size > 0) await this.#task.run();
  }

  async #run(): Promise<void> {
    const { store, journal } = this.#core;
    this.catchUp();
    if (this.#outOfAttempts.size === 0 || store.failure) return;
    // In case the writes fail.
    this.#task.wakeIn(LONGEST_SLEEP_MS);
    if (store.writeRefusal) return;
    await journal.writeEach([...this.#outOfAttempts], async (message) => () => this.#giveUpOn(message));
  }

  /** A lease or a backoff is a length of time. When the clock steps back, their deadlines move back with it. */
  #noteStep(stepMs: number): void {
    if (stepMs > 0) return;
    for (const group of this.#core.state.groups)
      for (const message of group.pending.values())
        if (message.timer) this.#late.set(message, { was: message.dueAt, dueAt: message.dueAt + stepMs });
    this.#pullIn.wake();
  }

  async #recordPulledIn(): Promise<void> {
    const { store, journal } = this.#core;
    if (this.#late.size === 0 || store.failure) return;
    // In case the writes fail.
    this.#pullIn.wakeIn(LONGEST_SLEEP_MS);
    if (store.writeRefusal) return;
    await journal.writeEach([...this.#late], async ([message, { was, dueAt }]) => () => {
      if (message.timer && message.dueAt === was)
        journal.record({
          type: "settle",
          ...message.group.id,
          extend: [[message.position, dueAt]],
        });
      this.#late.delete(message);
    });
    this.catchUp();
  }

  #giveUpOn(message: TrackedMessage): void {
    const { store, polls, journal } = this.#core;
    const { group, position } = message;
    if (group.ready.has(message) && group.isOutOfAttempts(message)) {
      const deadAt = store.clock.now();
      journal.record({ type: "settle", ...group.id, dead: [[position, deadAt, LEASE_LAPSED]] });
      this.#deadLetterLog.note(group.id, LEASE_LAPSED);
      journal.meter.count(group, "lapses");
      journal.meter.count(group, "deaths");
      polls.wake(group.id.topic);
    }
    this.#outOfAttempts.delete(message);
  }
}
