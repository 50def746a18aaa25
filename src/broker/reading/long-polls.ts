import type { Clock } from "../../runtime/clock.ts";
import { DelayQueue } from "../../runtime/delay-queue.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import type { Topic } from "../topics/topics.ts";

type Wake = () => void;

const NO_TOPIC = "";

/** Readers that wait for a topic to have more. While nothing happens they cost one timer between them. */
export class LongPolls {
  readonly #clock: Clock;
  readonly #task: Task;
  readonly #waiters = new KeyedPool((_topic: string) => new Set<Wake>());
  readonly #deadlines = new DelayQueue<Wake>();
  readonly #unannounced: Topic[] = [];
  #letProcessEnd: (() => void) | undefined;

  constructor(scheduler: Scheduler, clock: Clock) {
    this.#clock = clock;
    this.#task = scheduler.schedule("end-long-polls", () => this.#wakeDue(clock.elapsed()));
  }

  /** Resolves when the topic may have more, at the deadline (by `clock.elapsed`), or when `signal` aborts. */
  wait(topic: string, deadlineMs: number, signal?: AbortSignal): Promise<void> {
    return new Promise((resolve) => {
      const waiters = this.#waiters.getOrCreate(topic);
      const wake = (): void => {
        this.#deadlines.remove(deadline);
        signal?.removeEventListener("abort", wake);
        waiters.delete(wake);
        if (waiters.size === 0) this.#waiters.remove(topic);
        if (this.#deadlines.size === 0) this.#holdProcess(false);
        resolve();
      };
      const deadline = this.#deadlines.add(wake, deadlineMs);
      waiters.add(wake);
      signal?.addEventListener("abort", wake);
      this.#task.wakeIn(deadlineMs - this.#clock.elapsed());
      this.#holdProcess(true);
    });
  }

  /** Resolves at the deadline, when `signal` aborts, or when the broker stops. */
  sleep(deadlineMs: number, signal: AbortSignal): Promise<void> {
    return this.wait(NO_TOPIC, deadlineMs, signal);
  }

  /** The topic has messages up to this log offset, which readers will see once the high-water mark is there. */
  noteWritten(topic: Topic, end: number): void {
    if (topic.unannouncedEnd === 0) this.#unannounced.push(topic);
    topic.unannouncedEnd = end;
  }

  announce(highWater: number): void {
    const topics = this.#unannounced;
    let kept = 0;
    for (const topic of topics) {
      this.wake(topic.name);
      if (topic.unannouncedEnd <= highWater) topic.unannouncedEnd = 0;
      else topics[kept++] = topic;
    }
    while (topics.length > kept) topics.pop();
  }

  wake(topic: string): void {
    const waiters = this.#waiters.size > 0 ? this.#waiters.get(topic) : undefined;
    if (waiters) for (const wake of waiters) wake();
  }

  wakeAll(): void {
    this.#wakeDue(Number.POSITIVE_INFINITY);
  }

  #wakeDue(nowMs: number): void {
    for (let wake = this.#deadlines.poll(nowMs); wake; wake = this.#deadlines.poll(nowMs)) wake();
    const { nextDueMs } = this.#deadlines;
    if (nextDueMs !== undefined) this.#task.wakeIn(nextDueMs - nowMs);
  }

  /** The scheduler's timers let a program end, but one that awaits a read is not finished. */
  #holdProcess(hold: boolean): void {
    if (hold) this.#letProcessEnd ??= this.#clock.after(Number.MAX_SAFE_INTEGER, () => {});
    else {
      this.#letProcessEnd?.();
      this.#letProcessEnd = undefined;
    }
  }
}
