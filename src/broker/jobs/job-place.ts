/** Finds where the message with an id is. */
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import { isCounted } from "../deferred/timer-records.ts";
import { positionOf, type QueuePosition } from "../groups/events.ts";
import type { Group } from "../groups/group.ts";
import { keptPositionOf } from "../groups/groups.ts";
import type { Core } from "../journal.ts";

export interface QueuedPlace {
  readonly kind: "queued";
  readonly record: StoredRecord;
  readonly position: QueuePosition;
  readonly isVisible: boolean;
}

export type Place =
  | QueuedPlace
  | { readonly kind: "delayed" | "cancelled"; readonly record: StoredRecord }
  | { readonly kind: "gone" };

export async function placeOf(core: Core, topic: string, id: string): Promise<Place> {
  const { store, state, journal } = core;
  // Ours are in upper case, but one that a RocketMQ client chose may not be.
  for (const spelling of new Set([id, id.toUpperCase()])) {
    const { queued, timers } = await search(core, topic, spelling);
    if (queued) return queued;
    const [record] = timers;
    // A search finds only what is acknowledged: first a timer's promotion or cancellation, and then its copy.
    // An archived timer is erased by its promotion, so that holds even if none was found.
    if (record) await store.acknowledge();
    for (const timer of timers)
      if (await isCounted(core, state.timers, timer)) return { kind: "delayed", record: timer };
    await store.acknowledge();
    const arrived = (await search(core, topic, spelling)).queued;
    if (arrived) return arrived;
    if (record && (await journal.outcomeOf(spelling)) === "cancelled") return { kind: "cancelled", record };
  }
  return { kind: "gone" };
}

/** Whether a group will get a delayed message when it falls due. */
export function willTake(group: Group, id: string, tag: string | undefined): boolean {
  return group.takesTag(tag) && !group.removals.delayed.has(id);
}

async function search(
  { store, journal }: Core,
  topic: string,
  id: string,
): Promise<{ queued?: QueuedPlace; timers: StoredRecord[] }> {
  const timers: StoredRecord[] = [];
  for await (const record of store.finder.byId(id, { includesHidden: true })) {
    if (journal.topicOf(record)?.name !== topic) continue;
    if (record.topic === CONTROL_TOPIC.timer) timers.push(record);
    else if (record.topic === CONTROL_TOPIC.kept) {
      const { position } = keptPositionOf(record.properties);
      return { queued: { kind: "queued", record, position, isVisible: false }, timers };
    } else if (record.topic === topic) {
      const position = positionOf(record.queueId, record.queueOffset);
      return {
        queued: { kind: "queued", record, position, isVisible: await store.reader.isVisible(record) },
        timers,
      };
    }
  }
  return { timers };
}
