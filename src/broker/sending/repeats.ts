/** Finds what an earlier send stored: by the sender's idempotency key, or by a client's key for a whole request. */

import { createHash } from "node:crypto";
import { PROPERTY } from "../../api/record/properties.ts";
import { markRepeat } from "../../api/repeats.ts";
import type { Sent } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC, isControlTopic } from "../../store/format/topics.ts";
import { idempotencyTerm, requestTerm } from "../../store/lookup/terms.ts";
import { destinationOf } from "../deferred/parked.ts";
import { placeOf } from "../jobs/job-place.ts";
import { isRemoved } from "../jobs/job-state.ts";
import type { Core } from "../journal.ts";
import { sentBodyOf } from "./attachment.ts";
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

/** Like properties, an attachment may differ between tries. */
export function checkSameBody({ draft, idempotencyKey }: Outgoing, first: Uint8Array): void {
  if (Buffer.compare(sentBodyOf(draft), first) === 0) return;
  throw new BrokerError("idempotency_conflict", {
    problem: `The idempotency key ${quote(idempotencyKey)} was used for a message with another body`,
    remedy: "give each message a key of its own",
  });
}

/** The record that was sent to a topic with this key, unless it is older than the window, cancelled, rolled back or removed. */
export async function findByIdempotencyKey(
  core: Core,
  topic: string,
  key: string,
  windowMs: number,
): Promise<StoredRecord | undefined> {
  const found = await findBySpelling(core, topic, key, windowMs);
  // An older release stored a key that came in a header with one character for each byte.
  const bytewise = Buffer.from(key).toString("latin1");
  return found || bytewise === key ? found : findBySpelling(core, topic, bytewise, windowMs);
}

async function findBySpelling(
  core: Core,
  topic: string,
  key: string,
  windowMs: number,
): Promise<StoredRecord | undefined> {
  const { store, journal } = core;
  const { finder, clock } = store;
  const sinceMs = clock.earliest() - windowMs;
  const from = store.segmentSince(sinceMs);
  // A send is stored only when its key is free, so only the newest record can still be using it.
  for await (const record of finder.byTerm(idempotencyTerm(topic, key), {
    from,
    newestFirst: true,
    includesHidden: true,
  })) {
    if (record.properties.get(PROPERTY.idempotencyKey) !== key || journal.topicOf(record)?.name !== topic)
      continue;
    const stands = record.storedAt > sinceMs && !(await isWithdrawn(core, record));
    return stands && !(await isRemovedByAll(core, topic, record.id)) ? record : undefined;
  }
  return undefined;
}

/** Whether the topic has groups, and each has removed this job. */
async function isRemovedByAll(core: Core, topic: string, id: string): Promise<boolean> {
  const groups = core.state.groups.ofTopic(topic);
  if (groups.length === 0 || !groups.every(({ removals }) => removals.hasBeenUsed)) return false;
  const place = await placeOf(core, topic, id);
  return groups.every((group) => isRemoved(group, place));
}

/** Whether its message was cancelled or rolled back. */
async function isWithdrawn(
  { store, state, journal }: Core,
  { topic, id, logOffset }: StoredRecord,
): Promise<boolean> {
  if (!isControlTopic(topic)) return false;
  const outcome = await journal.outcomeOf(id);
  if (outcome) return outcome !== "committed" && outcome !== "promoted";
  if (topic === CONTROL_TOPIC.timer || logOffset >= store.log.start || state.transactions.open.has(id))
    return false;
  // An archived transaction can outlive the event that says how it ended. One that has only just ended is found
  // once that is acknowledged.
  await store.acknowledge();
  for await (const record of store.finder.byId(id, { includesHidden: true }))
    if (!isControlTopic(record.topic)) return false;
  return true;
}

/** What the writes of a request are marked with, so that a later try finds them. */
export interface RequestName {
  readonly key: string;
  /** Set if the sender gave an idempotency key. A later request under that key must have the same digest. */
  readonly idempotency?: { readonly key: string; readonly digest: string };
}

/** The digest covers the bodies, and all that decides which record belongs to which message. */
export function nameByIdempotencyKey(
  topic: string,
  key: string,
  messages: readonly (Outgoing | BrokerError)[],
  atomic: boolean,
): RequestName {
  const hash = createHash("sha256").update(String(atomic));
  for (const message of messages) {
    if (message instanceof BrokerError) hash.update("[]");
    else {
      const body = sentBodyOf(message.draft);
      hash.update(JSON.stringify([message.idempotencyKey, body.length])).update(body);
    }
  }
  return {
    // A mark's key holds no space, and the colon is in no request key.
    key: `:${createHash("sha256").update(`${topic} ${key}`).digest("base64url")}`,
    idempotency: { key, digest: hash.digest("base64url") },
  };
}

/** A record's property, which says that it and those after it, `count` in all, are the request's messages from `index` on. */
export function requestMark(
  { key, idempotency }: RequestName,
  index: number,
  count: number,
): Record<string, string> {
  return { [PROPERTY.request]: `${key} ${index} ${count}${idempotency ? ` ${idempotency.digest}` : ""}` };
}

/**
 * What earlier tries of a request stored, by each message's index in the request. Messages with an idempotency key
 * are skipped, in the request and in the log: a repeated one has no record here, and their own key finds them.
 * Under an idempotency key, a write no longer counts once it is older than the window, or all of it is withdrawn.
 */
export async function storedForRequest(
  core: Core,
  topic: string,
  { key, idempotency }: RequestName,
  messages: readonly (Outgoing | BrokerError)[],
  windowMs: number,
): Promise<Map<number, Sent>> {
  const { store, journal } = core;
  const { finder, clock } = store;
  const sinceMs = idempotency ? clock.earliest() - windowMs : Number.NEGATIVE_INFINITY;
  const stored = new Map<number, Sent>();
  for await (const first of finder.byTerm(requestTerm(key), {
    from: idempotency && store.segmentSince(sinceMs),
    includesHidden: true,
  })) {
    const [marked, from, count, digest] = first.properties.get(PROPERTY.request)?.split(" ") ?? [];
    if (marked !== key || first.storedAt <= sinceMs || journal.topicOf(first)?.name !== topic) continue;
    const answers: Sent[] = [];
    let counts = !idempotency;
    let left = Number(count);
    for (let logOffset = first.logOffset; left > 0; left--) {
      const record = await finder.stored(logOffset);
      // It has been erased or dropped, and with it the way to the rest. The parked ones have their own marks.
      if (!record) break;
      logOffset += record.size;
      counts ||= !(await isWithdrawn(core, record));
      if (!record.properties.has(PROPERTY.idempotencyKey)) answers.push(sentOfRecord(record));
    }
    if (!counts) continue;
    if (idempotency && digest !== idempotency.digest) {
      throw new BrokerError("idempotency_conflict", {
        problem: `The idempotency key ${quote(idempotency.key)} was used for a batch with other messages`,
        remedy: "give each batch a key of its own",
      });
    }
    if (idempotency && left > 0) {
      throw new BrokerError("idempotency_conflict", {
        problem: `The batch with the idempotency key ${quote(idempotency.key)} was stored, and some of its messages have since been erased or have expired`,
        remedy: "do not send it again, or give it a new key to store it twice",
      });
    }
    let index = Number(from);
    for (const sent of answers) {
      while (index < messages.length && !isKeyless(messages[index] as Outgoing | BrokerError)) index++;
      stored.set(index++, idempotency ? markRepeat(sent) : sent);
    }
  }
  return stored;
}

function isKeyless(message: Outgoing | BrokerError): boolean {
  return !(message instanceof BrokerError) && message.idempotencyKey === undefined;
}
