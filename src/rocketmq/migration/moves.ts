/**
 * Moves one waiting message between RocketMQ's form and keelmq's. RocketMQ "diverts" a delayed or prepared
 * message to a system topic, and names the real one in its properties.
 *
 * An import writes one record for each message, which names the log offset of its source. It lies after that
 * source, and so outlives it. So the log always shows whether a record has been taken over.
 */
import { LIMITS } from "../../api/limits.ts";
import { isSystemTopic } from "../../api/names.ts";
import { BATCH_TRAILER } from "../../api/record/fields.ts";
import { PROPERTY } from "../../api/record/properties.ts";
import { copyOf, type Destination } from "../../broker/deferred/parked.ts";
import type { BrokerEvent } from "../../broker/state.ts";
import type { Topic } from "../../broker/topics/topics.ts";
import { quote } from "../../runtime/errors.ts";
import { MIB } from "../../runtime/units.ts";
import { Draft, type Origin } from "../../store/format/encoder.ts";
import { MAX_PROPERTIES_BYTES, type StoredRecord, SYS_FLAG } from "../../store/format/record.ts";
import { isControlTopic, STORABLE_TOPIC } from "../../store/format/topics.ts";
import type { MigratingStore } from "../../store/message-store.ts";
import type { Offsets } from "./offset-files.ts";
import type { Parts } from "./step.ts";

export const LONGEST_V1_TOPIC = 127;

const PAGE = { limit: LIMITS.pageMessages, maxBytes: 8 * MIB };
/** RocketMQ leaves these on a message that it has delivered, where they would divert a copy of it again. */
const DIVERTING =
  /^(DELAY|REAL_TOPIC|REAL_QID|TRAN_MSG|TRANSACTION_CHECK_TIMES|TIMER_(DELAY_(SEC|MS|LEVEL)|(DELIVER|OUT|ENQUEUE|DEQUEUE)_MS|ROLL_TIMES))$/;

export type Move = () => void;

export const NO_MOVE: Move = () => {};

/** A topic's records, queue by queue. `from` gives the offset to start at in each. */
export async function* pagesOf(
  store: MigratingStore,
  topic: string,
  from?: (queueId: number) => number | undefined,
): AsyncGenerator<StoredRecord[]> {
  for (const queue of store.queues.ofTopic(topic)) {
    for (let offset = Math.max(from?.(queue.queueId) ?? 0, queue.minOffset); offset < queue.maxOffset; ) {
      const page = await store.reader.read(queue, offset, PAGE);
      yield page.records;
      offset = page.nextOffset;
    }
  }
}

/** Offers `take` each record of a topic that has not been taken over, with every record that shares its id. */
export async function takeEach(
  { store, journal }: Parts,
  topic: string,
  from: (queueId: number) => number | undefined,
  take: (record: StoredRecord, sameId: RecordSummary[]) => Move | Promise<Move>,
): Promise<void> {
  for await (const records of pagesOf(store, topic, from)) {
    await journal.writeEach(records, async (record) => {
      const sameId: RecordSummary[] = [];
      for await (const other of store.finder.byId(record.id)) {
        const { topic, queueId, queueOffset, logOffset, offsetId, bornAt, storedAt, properties } = other;
        if (isControlTopic(topic) && properties.get(PROPERTY.takenFrom) === String(record.logOffset))
          return NO_MOVE;
        const fingerprint = fingerprintOf(other);
        sameId.push({ topic, queueId, queueOffset, logOffset, offsetId, bornAt, storedAt, fingerprint });
      }
      return take(record, sameId);
    });
  }
}

export type RecordSummary = Pick<
  StoredRecord,
  "topic" | "queueId" | "queueOffset" | "logOffset" | "offsetId" | "bornAt" | "storedAt"
> & {
  readonly fingerprint: string;
};

/**
 * The same for a diverted record and for its delivery. An id is not enough: each group's retries share
 * it, and so do two sends of one message object.
 */
function fingerprintOf({ topic, properties, bornAt, bodyChecksum, reconsumeTimes }: StoredRecord): string {
  const bound = isSystemTopic(topic) ? properties.get("REAL_TOPIC") : topic;
  return [bornAt, bodyChecksum, reconsumeTimes, bound, properties.get("RETRY_TOPIC")].join();
}

/** Whether RocketMQ has since delivered this diverted message, or diverted it again. */
export function hasMovedOn(record: StoredRecord, sameId: readonly RecordSummary[]): boolean {
  const own = fingerprintOf(record);
  return sameId.some(({ logOffset, fingerprint }) => logOffset > record.logOffset && fingerprint === own);
}

export function endsOf(store: MigratingStore, topic: string): Offsets {
  return Object.fromEntries(store.queues.ofTopic(topic).map((queue) => [queue.queueId, queue.nextOffset]));
}

/** Makes the topic or the queue if it is missing. Undefined if keelmq can have no such thing. */
export async function topicWith(
  { store, state }: Parts,
  { topic: name, queueId }: Destination,
): Promise<Topic | undefined> {
  const fits = Number.isInteger(queueId) && queueId >= 0 && queueId < LIMITS.queues;
  if (!fits || !STORABLE_TOPIC.test(name) || name.length > LONGEST_V1_TOPIC || isSystemTopic(name))
    return undefined;
  if (queueId >= (state.topics.find(name)?.queueCount ?? 0)) {
    state.groups.widen(state.topics.apply({ type: "topic", name, queues: queueId + 1 }));
    // An import that is repeated passes over what it has parked, and would not make the topic again.
    await store.checkpoint();
  }
  return state.topics.find(name);
}

/** Where a diverted message belongs. Undefined, with a warning, if keelmq cannot deliver it there. */
export async function realDestination(parts: Parts, record: StoredRecord): Promise<Destination | undefined> {
  const { properties } = record;
  const destination = {
    topic: properties.get("REAL_TOPIC") ?? "",
    queueId: Number(properties.get("REAL_QID")),
  };
  if (await topicWith(parts, destination)) return destination;
  parts.warn(`Did not take over ${quote(record.id)}: keelmq cannot deliver to ${quote(destination.topic)}`);
  return undefined;
}

export function divertedFrom({ topic, queueId }: Destination): Record<string, string> {
  return { REAL_TOPIC: topic, REAL_QID: String(queueId) };
}

export function redraft(
  record: StoredRecord,
  added: Record<string, string>,
  reconsumeTimes: number = record.reconsumeTimes,
): Draft {
  const { properties = [], origin } = copyOf(record, {});
  const kept = [...properties].filter(([name]) => !DIVERTING.test(name) && name !== PROPERTY.handedOver);
  return new Draft(record.body, new Map([...kept, ...Object.entries(added)]), {
    ...(origin as Origin),
    sysFlag: record.sysFlag & ~SYS_FLAG.transactionMask,
    preparedOffset: 0,
    reconsumeTimes,
  });
}

export function fits(store: MigratingStore, draft: Draft, besideBytes = 0): boolean {
  return (
    draft.storedPropertiesBytes + BATCH_TRAILER.sizeBytes <= MAX_PROPERTIES_BYTES &&
    draft.sizeUnder(LONGEST_V1_TOPIC) + besideBytes <= store.log.largestAppendBytes
  );
}

/** Within a write: parks a copy of one of RocketMQ's records on a control topic. */
export function moveIn(
  parts: Parts,
  record: StoredRecord,
  topic: string,
  added: Record<string, string>,
): void {
  const { store, journal } = parts;
  const draft = redraft(record, { ...added, [PROPERTY.takenFrom]: String(record.logOffset) });
  if (fits(store, draft)) journal.append([{ queue: store.queues.of(topic, 0), draft }]);
  else parts.warn(`Did not take over ${quote(record.id)}: a copy of it would be too large`);
}

/** Within a write: appends a record for RocketMQ and, in the same batch, the event that ends keelmq's own. */
export function moveOut(parts: Parts, to: Destination, draft: Draft, event: BrokerEvent): void {
  const { store, state, journal } = parts;
  const ending = journal.entryOf(event);
  store.appendBatch([store.queues.of(to.topic, to.queueId), ending.queue], [draft, ending.draft]);
  state.applyEvent(event, ending.draft.logOffset);
}
