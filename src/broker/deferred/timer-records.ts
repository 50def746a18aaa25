/** Reads the records that stand for delayed messages. */
import { PROPERTY } from "../../api/record/properties.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import type { Core } from "../journal.ts";
import { weightOf } from "./parked.ts";
import { ORPHANS, type Tally, type TimerState, type TopicTally } from "./timer-state.ts";

export const TIMERS_AT_ONCE = 1000;

export function dueAtOf(record: StoredRecord): number {
  return Number(record.properties.get(PROPERTY.dueAt));
}

/** For timers that are counted. From format 3 on, those of a deleted or purged topic leave the count all at once. */
export function tally(
  { store, journal }: Pick<Core, "store" | "journal">,
  records: readonly StoredRecord[],
): Required<Tally> {
  const byTopic = Map.groupBy(records, (record) => journal.topicOf(record)?.name ?? ORPHANS);
  if (store.format.hasArchive) byTopic.delete(ORPHANS);
  const weigh = (sum: number, { bodyBytes, properties }: StoredRecord): number =>
    sum + weightOf(bodyBytes, properties);
  return totalled(
    Array.from(byTopic, ([topic, ofTopic]) => [topic, ofTopic.length, ofTopic.reduce(weigh, 0)]),
  );
}

export function totalled(topics: TopicTally[]): Required<Tally> {
  const count = topics.reduce((sum, each) => sum + each[1], 0);
  return { count, bytes: topics.reduce((sum, each) => sum + each[2], 0), topics };
}

/** The timers' records from one log offset up to another, a page at a time. */
export async function* timerPages(
  { store, journal }: Core,
  from: number,
  to: number,
): AsyncGenerator<StoredRecord[]> {
  const queue = store.queues.of(CONTROL_TOPIC.timer, 0);
  const selection = { limit: TIMERS_AT_ONCE, maxBytes: journal.batchBytes, includesHidden: true };
  for (let offset = await store.reader.offsetFrom(queue, from); offset < queue.maxOffset; ) {
    const page = await store.reader.read(queue, offset, selection);
    const records = page.records.filter((record) => record.logOffset < to);
    if (records.length > 0) yield records;
    if (records.length < page.records.length) return;
    offset = page.nextOffset;
  }
}

/** Whether the state counts this record as pending. It may be an orphan, as `tally` knows. */
export async function isCounted(
  { store, journal }: Core,
  state: TimerState,
  record: StoredRecord,
): Promise<boolean> {
  if (!state.isAhead(dueAtOf(record), record.logOffset)) return false;
  const outcome = await journal.outcomeOf(record.id);
  if (outcome === "cancelled" || outcome === "promoted") return false;
  // The cleaner may have taken the cancellation during that search. It has then dropped or erased this record too.
  const isErased = store.queues.of(CONTROL_TOPIC.timer, 0).visibility.erased.has(record.queueOffset);
  return (
    !isErased &&
    (record.logOffset >= store.log.start || (await store.finder.stored(record.logOffset)) !== undefined)
  );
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
