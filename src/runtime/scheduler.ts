import { type Cancel, type Clock, nextTurn } from "./clock.ts";
import { assert, messageOf } from "./errors.ts";
import { logger } from "./logging.ts";

const log = logger("scheduler");

export interface Schedule {
  /** From the scheduler's start to the first run. The default is `periodMs`; with neither, the task runs only when asked. */
  readonly delayMs?: number;
  /** From the end of one run to the start of the next. */
  readonly periodMs?: number;
}

export interface TaskStatus {
  readonly name: string;
  readonly periodMs?: number;
  readonly running: boolean;
  readonly runs: number;
  readonly failures: number;
  readonly lastError?: string;
}

/** The signal aborts at shutdown, which waits for the work to end. */
export type Work = (signal: AbortSignal) => unknown;

/** One named piece of background work. It never overlaps itself, and a throw does not end its schedule. */
export class Task {
  readonly #name: string;
  readonly #work: Work;
  readonly #periodMs: number | undefined;
  readonly #clock: Clock;
  readonly #signal: AbortSignal;
  #timer: { dueMs: number; cancel: Cancel } | undefined;
  #loop: Promise<void> | undefined;
  #isStarted = false;
  #wanted = false;
  #nextRun: PromiseWithResolvers<void> | undefined;
  #running = false;
  #runs = 0;
  #failures = 0;
  #lastError: string | undefined;

  constructor(name: string, work: Work, periodMs: number | undefined, clock: Clock, signal: AbortSignal) {
    this.#name = name;
    this.#work = work;
    this.#periodMs = periodMs;
    this.#clock = clock;
    this.#signal = signal;
  }

  /** Asks for a run at the end of this turn of the event loop, or after the run under way. Requests merge. */
  wake(): void {
    if (this.#wanted || this.#signal.aborted) return;
    this.#wanted = true;
    if (this.#isStarted) this.#loop ??= this.#runWhileWanted();
  }

  /** Asks for a run within `delayMs`. An earlier request stands. */
  wakeIn(delayMs: number): void {
    const dueMs = this.#clock.elapsed() + delayMs;
    if (this.#signal.aborted || (this.#timer && this.#timer.dueMs <= dueMs)) return;
    this.#timer?.cancel();
    const ring = (): void => {
      this.#timer = undefined;
      this.wake();
    };
    this.#timer = { dueMs, cancel: this.#clock.after(delayMs, ring, true) };
  }

  /** Asks for a run, and settles with that run's outcome. After shutdown it resolves without running. */
  run(): Promise<void> {
    if (this.#signal.aborted) return Promise.resolve();
    this.#nextRun ??= Promise.withResolvers();
    this.wake();
    return this.#nextRun.promise;
  }

  status(): TaskStatus {
    return {
      name: this.#name,
      ...(this.#periodMs !== undefined && { periodMs: this.#periodMs }),
      running: this.#running,
      runs: this.#runs,
      failures: this.#failures,
      ...(this.#lastError !== undefined && { lastError: this.#lastError }),
    };
  }

  /** For the scheduler. A run that was asked for before this begins now. */
  start(delayMs: number | undefined): void {
    this.#isStarted = true;
    if (delayMs !== undefined) this.wakeIn(delayMs);
    if (this.#wanted) this.#loop = this.#runWhileWanted();
  }

  /** For the scheduler, once it has aborted the signal. */
  async finish(): Promise<void> {
    this.#timer?.cancel();
    await this.#loop;
    this.#nextRun?.resolve();
  }

  async #runWhileWanted(): Promise<void> {
    while (this.#wanted) {
      await nextTurn();
      if (this.#signal.aborted) break;
      const waiter = this.#nextRun;
      this.#nextRun = undefined;
      this.#wanted = false;
      this.#running = true;
      try {
        await this.#work(this.#signal);
        waiter?.resolve();
      } catch (error) {
        this.#failures++;
        this.#lastError = messageOf(error);
        log.error("Task {task} failed: {reason}", { task: this.#name, reason: this.#lastError, error });
        waiter?.reject(error);
      }
      this.#running = false;
      this.#runs++;
    }
    this.#loop = undefined;
    if (this.#periodMs !== undefined) this.wakeIn(this.#periodMs);
  }
}

/** Runs all background work. Nothing runs before `start`, or after `shutdown` has resolved. */
export class Scheduler {
  readonly #clock: Clock;
  readonly #tasks = new Map<string, Task>();
  readonly #life = new AbortController();
  /** Until the start: the tasks that wait for it, with their first delays. */
  #unstarted: Map<Task, number | undefined> | undefined = new Map();
  #stopped: Promise<unknown> | undefined;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get isStarted(): boolean {
    return !this.#unstarted && !this.#stopped;
  }

  start(): void {
    assert(this.#unstarted && !this.#stopped, "a scheduler is started once");
    for (const [task, delayMs] of this.#unstarted) task.start(delayMs);
    this.#unstarted = undefined;
  }

  schedule(name: string, work: Work, { periodMs, delayMs = periodMs }: Schedule = {}): Task {
    assert(!this.#stopped, `task ${name} needs a scheduler that has not been shut down`);
    assert(!this.#tasks.has(name), `task ${name} has a name of its own`);
    const task = new Task(name, work, periodMs, this.#clock, this.#life.signal);
    this.#tasks.set(name, task);
    if (this.#unstarted) this.#unstarted.set(task, delayMs);
    else task.start(delayMs);
    return task;
  }

  status(): TaskStatus[] {
    return Array.from(this.#tasks.values(), (task) => task.status());
  }

  async shutdown(): Promise<void> {
    this.#life.abort();
    this.#stopped ??= Promise.all(Array.from(this.#tasks.values(), (task) => task.finish()));
    this.#tasks.clear();
    await this.#stopped;
  }
}
