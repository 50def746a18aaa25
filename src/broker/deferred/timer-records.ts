/** Reads the records that stand for delayed messages. */
import { PROPERTY } from "../../api/record/properties.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { Core } from "../journal.ts";
import { weightOf } from "./parked.ts";
import type { TimerState } from "./timer-state.ts";

export const TIMERS_AT_ONCE = 1000;

export interface Tally {
  count: number;
  bytes: number;
}

export function dueAtOf(record: StoredRecord): number {
  return Number(record.properties.get(PROPERTY.dueAt));
}

export function tally(records: readonly StoredRecord[]): Tally {
  const bytes = records.reduce((sum, record) => sum + weightOf(record.body.length, record.properties), 0);
  return { count: records.length, bytes };
}

/** The timers' records from one log offset up to another, a page at a time. */
export async function* timerPages(
  { store, journal }: Core,
  from: number,
  to: number,
): AsyncGenerator<StoredRecord[]> {
  const queue = store.queues.of(CONTROL_TOPIC.timer, 0);
  const selection = { limit: TIMERS_AT_ONCE, maxBytes: journal.batchBytes };
  for (let offset = await queue.firstFrom(from); offset < queue.maxOffset; ) {
    const page = await store.reader.read(queue, offset, selection);
    const records = page.records.filter((record) => record.logOffset < to);
    if (records.length > 0) yield records;
    if (records.length < page.records.length) return;
    offset = page.nextOffset;
  }
}

/** Whether the state counts this record as pending. A deleted topic's timers stay counted until they are read. */
export async function isCounted(
  { store, journal }: Core,
  state: TimerState,
  record: StoredRecord,
): Promise<boolean> {
  if (!state.isAhead(dueAtOf(record), record.logOffset)) return false;
  const outcome = await journal.outcomeOf(record.id);
  // A trim during that search can hide a cancellation. A pending timer would have been copied first.
  return outcome !== "cancelled" && record.logOffset >= store.log.start;
}

export async function countedOf(
  core: Core,
  state: TimerState,
  records: readonly StoredRecord[],
): Promise<StoredRecord[]> {
  const counted: StoredRecord[] = [];
  for (const record of records) if (await isCounted(core, state, record)) counted.push(record);
  return counted;
}
