/**
 * A message that waits outside its queue (a deferred one, or the copy of a retry or dead letter) is "parked": its
 * record is on a control topic, with properties that name its real topic and queue.
 */

import { PROPERTY, type Properties } from "../../api/record/properties.ts";
import { Draft, type Origin } from "../../store/format/encoder.ts";
import type { StoredRecord } from "../../store/format/record.ts";

/** The most that parking a message, and the record that goes with its release, add to its size. */
export const PARKING_BYTES = 1024;

/** These describe one record and not its message, so a copy leaves them out. */
const RECORD_PROPERTIES: readonly string[] = [
  PROPERTY.checksum,
  PROPERTY.batchBytes,
  PROPERTY.idempotencyKey,
  PROPERTY.request,
  PROPERTY.topic,
  PROPERTY.queue,
  PROPERTY.replaces,
  PROPERTY.keptFor,
  PROPERTY.place,
  PROPERTY.adopts,
];

/** These differ between a message's copies, so they do not count in its weight. */
const WEIGHTLESS: ReadonlySet<string> = new Set([
  ...RECORD_PROPERTIES,
  PROPERTY.id,
  PROPERTY.dueAt,
  PROPERTY.expiresAt,
]);

export interface Destination {
  readonly topic: string;
  readonly queueId: number;
}

export function destinationOf(properties: Properties): Destination {
  return { topic: properties.get(PROPERTY.topic) ?? "", queueId: Number(properties.get(PROPERTY.queue)) };
}

export function parkedFor({ topic, queueId }: Destination): Record<string, string> {
  return { [PROPERTY.topic]: topic, [PROPERTY.queue]: String(queueId) };
}

export function withProperties(draft: Draft, added: Record<string, string>): Draft {
  return new Draft(
    draft.body,
    new Map([...(draft.properties ?? []), ...Object.entries(added)]),
    draft.origin,
  );
}

/**
 * A draft of the same message, with the same id. `added` must not be empty: a record with no properties is taken
 * for an original.
 */
export function copyOf(record: StoredRecord, added: Record<string, string>): Draft {
  // An attachment's property must be the first, and RocketMQ keeps no order.
  const first = record.attachmentBytes === undefined ? [] : [[PROPERTY.attachment, ""] as const];
  const properties = new Map([...first, ...record.properties]).set(PROPERTY.id, record.id);
  for (const name of RECORD_PROPERTIES) properties.delete(name);
  for (const [name, value] of Object.entries(added)) properties.set(name, value);
  const { flag, sysFlag, bornAt, bornHost, storeHost, reconsumeTimes, preparedOffset } = record;
  const origin: Origin = { flag, sysFlag, bornAt, bornHost, storeHost, reconsumeTimes, preparedOffset };
  return new Draft(record.body, properties, origin);
}

/** What a parked message counts against the quota. It is the same for every copy. */
export function weightOf(bodyBytes: number, properties: Properties): number {
  let bytes = bodyBytes + 256;
  for (const [name, value] of properties) if (!WEIGHTLESS.has(name)) bytes += name.length + value.length;
  return bytes;
}
