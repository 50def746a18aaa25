/** Finds what an earlier send stored: by the sender's idempotency key, or by a client's key for a whole request. */
import type { Sent } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { PROPERTY } from "../../store/format/properties.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC, isControlTopic } from "../../store/format/topics.ts";
import { idempotencyTerm, requestTerm } from "../../store/lookup/terms.ts";
import { destinationOf } from "../deferred/parked.ts";
import type { Core } from "../journal.ts";
import type { Outgoing } from "./outgoing.ts";

/** What the send that stored this record answered. */
export function sentOfRecord(record: StoredRecord): Sent {
  const { id, topic, storedAt, properties } = record;
  if (!isControlTopic(topic))
    return { id, topic, queue: record.queueId, offset: record.queueOffset, storedAt };
  const { topic: destination, queueId } = destinationOf(properties);
  return { id, topic: destination, queue: queueId, storedAt, ...deferralOf(topic, properties) };
}

export function deferralOf(
  controlTopic: string,
  properties: ReadonlyMap<string, string>,
): Pick<Sent, "dueAt" | "expiresAt"> {
  return controlTopic === CONTROL_TOPIC.timer
    ? { dueAt: Number(properties.get(PROPERTY.dueAt)) }
    : { expiresAt: Number(properties.get(PROPERTY.expiresAt)) };
}

export function checkSameBody({ draft, idempotencyKey }: Outgoing, first: Uint8Array | string): void {
  if (Buffer.from(draft.body).equals(Buffer.from(first))) return;
  throw new BrokerError("idempotency_conflict", {
    problem: `The idempotency key ${quote(idempotencyKey)} was used for a message with another body`,
    remedy: "give each message a key of its own",
  });
}

/** The record that was sent to a topic with this key, unless it is older than the window, cancelled or rolled back. */
export async function findByIdempotencyKey(
  { store, journal }: Core,
  topic: string,
  key: string,
  windowMs: number,
): Promise<StoredRecord | undefined> {
  const { finder, clock } = store;
  const sinceMs = clock.earliest() - windowMs;
  const from = store.segmentSince(sinceMs);
  // A send is stored only when its key is free, so only the newest record can still be using it.
  for await (const record of finder.newestFirst(idempotencyTerm(topic, key), from)) {
    if (record.properties.get(PROPERTY.idempotencyKey) !== key || journal.topicOf(record)?.name !== topic)
      continue;
    const outcome = isControlTopic(record.topic) ? await journal.outcomeOf(record.id) : undefined;
    return record.storedAt > sinceMs && (outcome === undefined || outcome === "committed")
      ? record
      : undefined;
  }
  return undefined;
}

/** The property for the first record of a write: the next `count` records are the request's messages from `index` on. */
export function requestMark(key: string, index: number, count: number): Record<string, string> {
  return { [PROPERTY.request]: `${key} ${index} ${count}` };
}

/**
 * What earlier tries of a request stored, by each message's index in the request. Messages with an idempotency key
 * are skipped, in the request and in the log: a repeated one has no record here, and their own key finds them.
 */
export async function storedForRequest(
  { store, journal }: Core,
  topic: string,
  key: string,
  messages: readonly (Outgoing | BrokerError)[],
): Promise<Map<number, Sent>> {
  const { finder, reader } = store;
  const stored = new Map<number, Sent>();
  for await (const first of finder.byTerm(requestTerm(key))) {
    const [marked, from, count] = first.properties.get(PROPERTY.request)?.split(" ") ?? [];
    if (marked !== key || journal.topicOf(first)?.name !== topic) continue;
    let index = Number(from);
    for (let left = Number(count), logOffset = first.logOffset; left > 0; left--) {
      const record = await reader.recordAt(logOffset);
      logOffset += record.size;
      if (record.properties.has(PROPERTY.idempotencyKey)) continue;
      while (index < messages.length && !isKeyless(messages[index] as Outgoing | BrokerError)) index++;
      stored.set(index++, sentOfRecord(record));
    }
  }
  return stored;
}

function isKeyless(message: Outgoing | BrokerError): boolean {
  return !(message instanceof BrokerError) && message.idempotencyKey === undefined;
}
