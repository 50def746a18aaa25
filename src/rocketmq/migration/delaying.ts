/** How RocketMQ holds a message back: by a delay level, or in 5.x by a timer. */

import { PROPERTY } from "../../api/record/properties.ts";
import type { Destination } from "../../broker/deferred/parked.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { DELAY_LEVELS_MS, SCHEDULE_TOPIC, tagCodeOfRecord } from "../../store/format/tag-code.ts";
import { divertedFrom } from "./moves.ts";
import type { Parts } from "./step.ts";

export const TIMER_TOPIC = "rmq_sys_wheel_timer";

/** RocketMQ's timers fire on whole seconds. */
const TIMER_GRAIN_MS = 1000;

/** What keelmq knew of a message that it handed over, and RocketMQ has no field for. */
interface Note {
  readonly dueAt?: number;
  readonly error?: string | undefined;
}

/** RocketMQ copies properties into each retry, so a note says which attempt it is about. */
export function noting(note: Note, reconsumeTimes: number): Record<string, string> {
  return { [PROPERTY.handedOver]: JSON.stringify([reconsumeTimes, note.dueAt, note.error]) };
}

export function noteOf({ properties, reconsumeTimes }: StoredRecord): Note {
  try {
    const [times, dueAt, error] = JSON.parse(properties.get(PROPERTY.handedOver) ?? "[]");
    if (times !== reconsumeTimes || !Number.isSafeInteger(dueAt)) return {};
    return { dueAt, error: typeof error === "string" ? error : undefined };
  } catch {
    // RocketMQ's clients can set any property.
    return {};
  }
}

/** When one of RocketMQ's records is to be delivered. */
export function dueTimeOf(record: StoredRecord): number {
  const { topic, properties, storedAt } = record;
  const { dueAt } = noteOf(record);
  if (dueAt !== undefined) return dueAt;
  if (topic === SCHEDULE_TOPIC) return Math.max(storedAt, tagCodeOfRecord(record, topic));
  if (topic !== TIMER_TOPIC) return storedAt;
  // RocketMQ has rounded this down.
  const latest = Number(properties.get("TIMER_OUT_MS")) + TIMER_GRAIN_MS;
  const asked = Number(properties.get("TIMER_DELIVER_MS"));
  const due = asked <= latest && asked > latest - TIMER_GRAIN_MS ? asked : latest;
  return Number.isSafeInteger(due) ? due : storedAt;
}

/** Where to put a message, and what to add to it, for RocketMQ to deliver it no earlier than `dueAt`. */
export function delayed(parts: Parts, to: Destination, dueAt: number): [Destination, Record<string, string>] {
  const waitMs = dueAt - parts.store.clock.now();
  const queueId = DELAY_LEVELS_MS.findIndex((delayMs) => delayMs >= waitMs);
  if (queueId >= 0)
    return [
      { topic: SCHEDULE_TOPIC, queueId },
      { ...divertedFrom(to), DELAY: String(queueId + 1) },
    ];
  parts.warn(
    "Some delays end more than 2 hours from now: RocketMQ 5 delivers those messages, and 4.9 never does",
  );
  const outAt = Math.ceil(dueAt / TIMER_GRAIN_MS) * TIMER_GRAIN_MS;
  return [
    { topic: TIMER_TOPIC, queueId: 0 },
    { ...divertedFrom(to), TIMER_OUT_MS: String(outAt) },
  ];
}
