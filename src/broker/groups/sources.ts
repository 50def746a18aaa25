/** Reads the messages that a group knows by their place. */
import { hasCode } from "../../runtime/errors.ts";
import { PROPERTY } from "../../store/format/properties.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import { offsetOf, type QueuePosition, queueIdOf } from "./events.ts";
import type { Group, TrackedMessage } from "./group.ts";
import { orderedKeyName } from "./ordered-keys.ts";

const ONE = { limit: 1, maxBytes: 0 };

export function queueOf(store: MessageStore, group: Group, place: QueuePosition): ConsumeQueue {
  return store.queues.of(group.id.topic, queueIdOf(place));
}

export function orderedKeyOf(record: StoredRecord): string | undefined {
  const orderKey = record.mayHave(PROPERTY.orderKey) ? record.properties.get(PROPERTY.orderKey) : undefined;
  return orderKey === undefined ? undefined : orderedKeyName(record.queueId, orderKey);
}

/** The first message at or after a place, among those that are kept. */
export async function firstRecordFrom(
  store: MessageStore,
  group: Group,
  place: QueuePosition,
  tags?: readonly string[],
): Promise<StoredRecord | undefined> {
  const queue = queueOf(store, group, place);
  const offset = Math.max(offsetOf(place), queue.minOffset);
  return offset < queue.maxOffset
    ? (await store.reader.read(queue, offset, { ...ONE, tags })).records[0]
    : undefined;
}

/** Undefined if it is gone. */
export async function recordAt(
  store: MessageStore,
  group: Group,
  place: QueuePosition,
): Promise<StoredRecord | undefined> {
  const record = await firstRecordFrom(store, group, place);
  return record?.queueOffset === offsetOf(place) ? record : undefined;
}

export function isGone(store: MessageStore, { group, place, copy }: TrackedMessage): boolean {
  return copy ? copy[0] < store.log.start : offsetOf(place) < queueOf(store, group, place).minOffset;
}

/** The item's message, or its copy. Undefined if it is gone. */
export async function recordOf(store: MessageStore, item: TrackedMessage): Promise<StoredRecord | undefined> {
  while (!isGone(store, item)) {
    const { copy, group, place } = item;
    // A copy is known from its append, and can be read only after its flush.
    if (copy && copy[0] >= store.log.highWater) await store.acknowledge();
    const record = await (copy ? store.finder.at(copy[0]) : recordAt(store, group, place)).catch(
      (error: unknown) => {
        if (!hasCode(error, "offset_expired")) throw error;
      },
    );
    if (record) return record;
    // Otherwise it was copied, and its segment went, while it was being read.
    if (item.copy === copy) break;
  }
  return undefined;
}

export function tagsOf({ settings }: Group): readonly string[] | undefined {
  return settings.tags.length > 0 ? settings.tags : undefined;
}
