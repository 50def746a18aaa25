/** Reads the messages that a group knows by their position. */

import { PROPERTY } from "../../api/record/properties.ts";
import { hasCode } from "../../runtime/errors.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { offsetOf, type QueuePosition, queueIdOf } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { orderedKeyName } from "./ordered-keys.ts";

const ONE = { limit: 1, maxBytes: 0 };

export function queueOf(store: MessageStore, group: Group, position: QueuePosition): ConsumeQueue {
  return store.queues.of(group.id.topic, queueIdOf(position));
}

export function keyNameOf(record: StoredRecord): string | undefined {
  const orderKey = record.mayHave(PROPERTY.orderKey) ? record.properties.get(PROPERTY.orderKey) : undefined;
  return orderKey === undefined ? undefined : orderedKeyName(record.queueId, orderKey);
}

/** The first message at or after a position that the log still has. */
export async function firstRecordFrom(
  store: MessageStore,
  group: Group,
  position: QueuePosition,
  tags?: readonly string[],
): Promise<StoredRecord | undefined> {
  const queue = queueOf(store, group, position);
  const offset = Math.max(offsetOf(position), queue.minOffset);
  return offset < queue.maxOffset
    ? (await store.reader.read(queue, offset, { ...ONE, tags })).records[0]
    : undefined;
}

/** Undefined if it is gone. */
export async function recordAt(
  store: MessageStore,
  group: Group,
  position: QueuePosition,
): Promise<StoredRecord | undefined> {
  const record = await firstRecordFrom(store, group, position);
  return record?.queueOffset === offsetOf(position) ? record : undefined;
}

export function isGone(store: MessageStore, { group, position, copy }: TrackedMessage): boolean {
  return copy ? copy[0] < store.log.start : offsetOf(position) < queueOf(store, group, position).minOffset;
}

/** The message's message, or its copy. Undefined if it is gone. */
export async function recordOf(
  store: MessageStore,
  message: TrackedMessage,
): Promise<StoredRecord | undefined> {
  while (!isGone(store, message)) {
    const { copy, group, position } = message;
    // A copy is known from its append, and can be read only after its flush.
    if (copy && copy[0] >= store.log.highWater) await store.acknowledge();
    const record = await (copy ? store.finder.at(copy[0]) : recordAt(store, group, position)).catch(
      (error: unknown) => {
        if (!hasCode(error, "offset_expired")) throw error;
      },
    );
    if (record) return record;
    // If `copy` has changed, the message was copied forward during the read, so read again.
    if (message.copy === copy) break;
  }
  return undefined;
}

export function tagsOf({ settings }: Group): readonly string[] | undefined {
  return settings.tags.length > 0 ? settings.tags : undefined;
}
