import { PROPERTY } from "../../api/record/properties.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { LONGEST_SLEEP_MS } from "../../runtime/steady-clock.ts";
import { SummedLog } from "../../runtime/summed-log.ts";
import type { Core, Entry } from "../journal.ts";
import { BATCH_MEMBERS, outgoingOf } from "../sending/outgoing.ts";
import { withProperties } from "./parked.ts";
import type { Schedule } from "./schedule-state.ts";
import { firingOf } from "./timing.ts";

const RETRY_MS = 1000;
/** They share a flush. The event loop serves nothing else while their next due times are worked out. */
const FIRINGS_AT_ONCE = 64;

/** Sends each schedule's message when it falls due, in one batch with the event that moves its time on. */
export class Schedules {
  readonly #core: Core;
  readonly #makeRoom: (topic: string) => Promise<void>;
  readonly #task: Task;
  readonly #warnings: SummedLog;
  readonly #startedAtMs: number;

  constructor(
    core: Core,
    scheduler: Scheduler,
    makeRoom: (topic: string) => Promise<void>,
    stopping: AbortSignal,
  ) {
    this.#core = core;
    this.#makeRoom = makeRoom;
    this.#startedAtMs = core.store.clock.now();
    this.#warnings = new SummedLog(logger("broker", "schedules"), core.store.clock);
    stopping.addEventListener("abort", () => this.#warnings.flush());
    this.#task = scheduler.schedule("fire-schedules", () => this.#run());
    this.#task.wake();
  }

  wake(): void {
    this.#task.wake();
  }

  async #run(): Promise<void> {
    const { store, state } = this.#core;
    const { due } = state.schedules;
    if (store.failure) return;
    const taken: Schedule[] = [];
    while (taken.length < FIRINGS_AT_ONCE && (due.nextDueMs ?? Infinity) <= store.clock.now())
      taken.push(due.poll(Infinity) as Schedule);
    const outcomes = await Promise.allSettled(taken.map((schedule) => this.#fire(schedule)));
    const waitMs = (due.nextDueMs ?? Infinity) - store.clock.now();
    if (waitMs <= 0) this.#task.wake();
    else if (waitMs < Infinity) this.#task.wakeIn(Math.min(LONGEST_SLEEP_MS, waitMs));
    for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;
  }

  /** Firing adds data, so it waits while the store or the topic is full, as a send would. */
  async #fire(schedule: Schedule): Promise<void> {
    const { store, state } = this.#core;
    try {
      await this.#makeRoom(schedule.topic);
      await store.write("send", () => state.schedules.find(schedule) === schedule && this.#record(schedule));
    } catch (error) {
      state.schedules.requeue(schedule, store.clock.now() + RETRY_MS);
      if (!(error instanceof BrokerError)) throw error;
      if (error.code !== "stopping") this.#warn(schedule, "cannot fire yet: {reason}", error.message);
    }
  }

  #record(schedule: Schedule): void {
    const { store, state, journal } = this.#core;
    const { topic: topicName, name, timing, message } = schedule;
    const dueAt = schedule.nextAt as number;
    const { sends, isMissed, nextAt } = firingOf(timing, dueAt, store.clock.now(), this.#startedAtMs);
    const entries: Entry[] = [];
    if (sends) {
      const topic = state.topics.get(topicName);
      if (topic.refusal) throw topic.refusal;
      const { body, bodyBase64, ...options } = message;
      const content = body ?? Uint8Array.fromBase64(bodyBase64 as string);
      const { draft, queueId, priority } = outgoingOf(content, options, BATCH_MEMBERS, store.clock);
      // A topic's added queues can move an order key away from the queue that was named with it.
      const queue = topic.queueFor(draft, options.orderKey === undefined ? queueId : undefined);
      entries.push(...journal.entriesForSending(topic, [priority]));
      entries.push({ queue, draft: withProperties(draft, { [PROPERTY.dueAt]: String(dueAt) }) });
    }
    journal.append([...entries, journal.entryOf({ type: "schedule-fired", topic: topicName, name, nextAt })]);
    journal.totals.sent += Number(sends);
    journal.totals.sentBytes += entries.at(-1)?.draft.bodyBytes ?? 0;
    journal.firings.fired += Number(sends);
    journal.firings.missed += Number(isMissed);
    if (isMissed)
      this.#warn(
        schedule,
        `missed its times since {reason}, and ${sends ? "fired once for them" : "skipped them"}`,
        new Date(dueAt).toISOString(),
      );
  }

  #warn({ topic, name }: Schedule, trouble: string, reason: string): void {
    this.#warnings.note({
      level: "warn",
      template: `The schedule {name} of {topic} ${trouble}`,
      properties: { name, topic, reason },
      kind: trouble,
      subject: `${topic}/${name}`,
    });
  }
}
