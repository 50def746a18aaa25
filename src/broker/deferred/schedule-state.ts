import type { ScheduleInfo } from "../../api/types.ts";
import { type Delayed, DelayQueue } from "../../runtime/delay-queue.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import type { StoredTiming } from "./timing.ts";

export type MessageTemplate = Omit<
  ScheduleInfo,
  "topic" | "name" | "nextAt" | "cron" | "zone" | "every" | "missed"
>;

export interface ScheduleName {
  readonly topic: string;
  readonly name: string;
}

export interface Schedule extends ScheduleName {
  readonly timing: StoredTiming;
  readonly message: MessageTemplate;
  readonly nextAt: number | null;
}

/** All of them need format 3. A firing shares its batch with the message that it sends. */
export type ScheduleEvent =
  | ({ readonly type: "schedule" } & Schedule)
  | ({ readonly type: "schedule-fired"; readonly nextAt: number | null } & ScheduleName)
  | ({ readonly type: "schedule-deleted" } & ScheduleName);

interface Slot {
  /** Replaced and never changed, so a snapshot can share it. */
  readonly schedule: Schedule;
  readonly bytes: number;
  readonly timer: Delayed<Schedule> | undefined;
}

/** What a schedule takes in a snapshot. */
export function bytesOfSchedule({ topic, name, timing, message }: Omit<Schedule, "nextAt">): number {
  return Buffer.byteLength(JSON.stringify({ topic, name, timing, message, nextAt: Number.MAX_SAFE_INTEGER }));
}

/** Every schedule of every topic. Pure. */
export class ScheduleState implements Iterable<Schedule> {
  /** By their next due time. Whoever takes one out and does not fire it must `requeue` it. */
  readonly due = new DelayQueue<Schedule>();
  bytes = 0;
  size = 0;
  readonly #byTopic = new KeyedPool((_topic: string) => new Map<string, Slot>());

  constructor(saved: readonly Schedule[] = []) {
    for (const schedule of saved) this.#put(schedule);
  }

  *[Symbol.iterator](): Iterator<Schedule> {
    for (const [, slots] of this.#byTopic) for (const { schedule } of slots.values()) yield schedule;
  }

  find(name: ScheduleName): Schedule | undefined {
    return this.#slotOf(name)?.schedule;
  }

  apply(event: ScheduleEvent): void {
    const slot = this.#slotOf(event);
    if (event.type === "schedule") {
      const { topic, name, timing, message, nextAt } = event;
      this.#put({ topic, name, timing, message, nextAt });
    } else if (event.type === "schedule-deleted") this.#delete(event);
    else if (slot) this.#put({ ...slot.schedule, nextAt: event.nextAt }, slot.bytes);
  }

  /** Does nothing if it has since fired, changed or gone. */
  requeue(schedule: Schedule, dueMs: number): void {
    const slot = this.#slotOf(schedule);
    if (slot?.schedule === schedule) this.#put(schedule, slot.bytes, dueMs);
  }

  deleteTopic(topic: string): void {
    for (const name of [...(this.#byTopic.get(topic)?.keys() ?? [])]) this.#delete({ topic, name });
  }

  #slotOf({ topic, name }: ScheduleName): Slot | undefined {
    return this.#byTopic.get(topic)?.get(name);
  }

  #put(schedule: Schedule, bytes = bytesOfSchedule(schedule), dueMs = schedule.nextAt): void {
    this.#delete(schedule);
    const timer = dueMs === null ? undefined : this.due.add(schedule, dueMs);
    this.#byTopic.getOrCreate(schedule.topic).set(schedule.name, { schedule, bytes, timer });
    this.bytes += bytes;
    this.size++;
  }

  #delete({ topic, name }: ScheduleName): void {
    const slots = this.#byTopic.get(topic);
    const slot = slots?.get(name);
    if (!slots || !slot) return;
    if (slot.timer) this.due.remove(slot.timer);
    slots.delete(name);
    if (slots.size === 0) this.#byTopic.remove(topic);
    this.bytes -= slot.bytes;
    this.size--;
  }
}
