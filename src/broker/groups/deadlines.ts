import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { LONGEST_SLEEP_MS } from "../../runtime/steady-clock.ts";
import { formatDuration } from "../../runtime/units.ts";
import type { Core } from "../journal.ts";
import type { OnDeath } from "./dead-letter-log.ts";
import { type Group, LEASE_LAPSED, type TrackedMessage, timesOut } from "./group.ts";
import { backoffMs } from "./options.ts";

/** Ends leases and the waits of retries when their time comes, and slides the windows of rates. */
export class Deadlines {
  readonly #core: Core;
  readonly #onDeath: OnDeath;
  readonly #task: Task;
  readonly #pullIn: Task;
  readonly #failed = new Set<TrackedMessage>();
  /**
   * The messages whose last lease has run out, in groups with a `deadLetterTopic`. A move cannot be taken back, so
   * each dies only when a receive asks for more, and until then its holder can still acknowledge it.
   */
  readonly #spent = new WeakMap<Group, Set<TrackedMessage>>();
  /** Deadlines that were set before the clock stepped back, each as it was and as it should be. */
  readonly #late = new Map<TrackedMessage, { readonly was: number; readonly dueAt: number }>();

  constructor(core: Core, onDeath: OnDeath, scheduler: Scheduler, stopping: AbortSignal) {
    this.#core = core;
    this.#onDeath = onDeath;
    this.#pullIn = scheduler.schedule("pull-in-deadlines", () => this.#recordPulledIn());
    stopping.addEventListener(
      "abort",
      core.store.clock.onStep((stepMs) => this.#noteStep(stepMs)),
    );
    this.#pullInWindows();
    this.#task = scheduler.schedule("end-leases", () => this.#run());
    this.#task.wake();
  }

  /** Brings every group up to the present. Call it before looking at one, and after giving one a deadline. */
  catchUp(): void {
    const { state, store, polls } = this.#core;
    const { due, windows } = state.groups;
    const nowMs = store.clock.now();
    for (let message = due.poll(nowMs); message; message = due.poll(nowMs)) {
      message.group.tracked.fallDue(message);
      this.review(message);
      polls.wake(message.group.id.topic);
    }
    for (let window = windows.poll(nowMs); window; window = windows.poll(nowMs)) {
      window.slide(nowMs);
      polls.wake(window.topic);
    }
    const nextMs = Math.min(due.nextDueMs ?? Infinity, windows.nextDueMs ?? Infinity);
    if (nextMs < Infinity) this.#task.wakeIn(Math.min(LONGEST_SLEEP_MS, nextMs - nowMs));
  }

  /** Has a failure recorded for a due message, if its lease timed out or was its last. */
  review(message: TrackedMessage): void {
    const { group } = message;
    if (!group.hasFailed(message)) return;
    if (group.settings.deadLetterTopic !== undefined && !timesOut(message))
      return void this.#spent.getOrInsertComputed(group, () => new Set()).add(message);
    this.#failed.add(message);
    this.#task.wake();
  }

  /** Whether some lease has run out whose failure has yet to be recorded. */
  get hasFailures(): boolean {
    return this.#failed.size > 0;
  }

  hasSpent(group: Group): boolean {
    return this.#spent.has(group);
  }

  /** Makes dead letters of the group's messages whose last lease has run out, oldest first. */
  async failSpent(group: Group): Promise<void> {
    const spent = [...(this.#spent.get(group) ?? [])].sort((a, b) => a.position - b.position);
    this.#spent.delete(group);
    for (const message of spent) this.#failed.add(message);
    await this.settled();
  }

  /** Resolves once each lease that has run out has led to a retry or a dead letter. */
  async settled(): Promise<void> {
    this.catchUp();
    if (this.#failed.size > 0) await this.#task.run();
  }

  async #run(): Promise<void> {
    const { store, journal } = this.#core;
    this.catchUp();
    if (this.#failed.size === 0 || store.failure) return;
    // In case the writes fail.
    this.#task.wakeIn(LONGEST_SLEEP_MS);
    if (store.writeRefusal) return;
    await journal.writeEach([...this.#failed], async (message) => () => this.#recordFailure(message));
  }

  /** A lease or a backoff is a length of time. When the clock steps back, their deadlines move back with it. */
  #noteStep(stepMs: number): void {
    if (stepMs > 0) return;
    for (const group of this.#core.state.groups)
      for (const message of group.pending.values())
        if (message.timer) this.#late.set(message, { was: message.dueAt, dueAt: message.dueAt + stepMs });
    this.#pullIn.wake();
    this.#pullInWindows();
  }

  #pullInWindows(): void {
    const { state, store } = this.#core;
    for (const group of state.groups) group.pullInWindows(store.clock.now());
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

  #recordFailure(message: TrackedMessage): void {
    const { store, polls, journal } = this.#core;
    const { group, position, attempt } = message;
    if (group.isDue(message) && group.hasFailed(message)) {
      const nowMs = store.clock.now();
      const { maxAttempts, backoff, timeout } = group.settings;
      const error = timesOut(message)
        ? `The attempt timed out${timeout ? ` after ${formatDuration(timeout)}` : ""}`
        : LEASE_LAPSED;
      journal.meter.count(group, timesOut(message) ? "timeouts" : "lapses");
      if (attempt < maxAttempts)
        journal.record({
          type: "settle",
          ...group.id,
          retry: [[position, nowMs + backoffMs(backoff, attempt, store.clock.jitter()), error]],
        });
      else {
        journal.record({ type: "settle", ...group.id, dead: [[position, nowMs, error]] });
        this.#onDeath(group, error);
        journal.meter.count(group, "deaths");
      }
      this.#task.wake();
      polls.wake(group.id.topic);
    }
    this.#failed.delete(message);
  }
}
