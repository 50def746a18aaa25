/** Reads the messages that a group knows by their position. */

import { PROPERTY, priorityIn } from "../../api/record/properties.ts";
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
  const { orderKey } = record;
  return orderKey === undefined ? undefined : orderedKeyName(record.queueId, orderKey);
}

export function priorityOf(record: StoredRecord): number {
  return priorityIn(record.property(PROPERTY.priority));
}

/** It decodes nothing for a group that takes every message. */
export function passesTags(group: Group, record: StoredRecord): boolean {
  return !tagsOf(group) || group.takesTag(record.properties.get(PROPERTY.tag));
}

/** The first message at or after a position that the store still has. */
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
  const queue = queueOf(store, group, position);
  const offset = offsetOf(position);
  return offset >= queue.minOffset && offset < queue.maxOffset
    ? store.reader.readOne(queue, offset)
    : undefined;
}

/** Whether retention has taken it. One that is held stays. */
export function isGone(store: MessageStore, { group, position, copy }: TrackedMessage): boolean {
  const { minOffset, visibility } = queueOf(store, group, position);
  return !copy && (offsetOf(position) < minOffset || visibility.gaps.has(offsetOf(position)));
}

/** Undefined if it is gone. */
export async function recordOf(
  store: MessageStore,
  message: TrackedMessage,
): Promise<StoredRecord | undefined> {
  for (;;) {
    const { copy, group, position } = message;
    // A copy is known from its append, and can be read only after its flush.
    if (copy && copy[0] >= store.log.highWater) await store.acknowledge();
    const record = await (copy ? store.finder.stored(copy[0]) : recordAt(store, group, position)).catch(
      (error: unknown) => {
        if (!hasCode(error, "offset_expired")) throw error;
        return undefined;
      },
    );
    // If `copy` has changed, the message was held and hidden during the read, so read again.
    if (record || message.copy === copy) return record;
  }
}

export function tagsOf({ settings }: Group): readonly string[] | undefined {
  return settings.tags.length > 0 ? settings.tags : undefined;
}
