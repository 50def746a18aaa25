import { PROPERTY, tagCodeOf } from "../../api/record/properties.ts";
import type { StoredRecord } from "./record.ts";

export const SCHEDULE_TOPIC = "SCHEDULE_TOPIC_XXXX";

/** RocketMQ's default delay levels, from level 1. */
export const DELAY_LEVELS_MS: readonly number[] = [
  1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200,
].map((seconds) => seconds * 1000);

/** What a record's queue entry holds as its tag code. In RocketMQ's schedule topic that is the due time. */
export function tagCodeOfRecord(record: StoredRecord, topic: string): number {
  if (topic !== SCHEDULE_TOPIC && !record.mayHave(PROPERTY.tag)) return 0;
  const level = topic === SCHEDULE_TOPIC ? Number(record.properties.get("DELAY")) : 0;
  const delayMs = DELAY_LEVELS_MS[Math.min(level, DELAY_LEVELS_MS.length) - 1];
  return delayMs === undefined ? tagCodeOf(record.properties.get(PROPERTY.tag)) : record.storedAt + delayMs;
}
