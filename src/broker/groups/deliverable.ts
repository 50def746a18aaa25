/** Whether a plan would find anything to do, told from memory alone. */
import { LIMITS } from "../../api/limits.ts";
import type { MessageStore } from "../../store/message-store.ts";
import type { Group } from "./group.ts";

/** With a `perKey` above 1 a key has no order to keep, and its limit holds for every receive. */
export function takesBatches(group: Group, keyBatch: boolean | undefined): boolean {
  return keyBatch === true && (group.settings.perKey ?? 1) === 1;
}

export function hasUnseen(store: MessageStore, group: Group, queueId: number): boolean {
  const maxOffset = store.queues.find(group.id.topic, queueId)?.maxOffset ?? 0;
  return (group.cursors[queueId] as number) < maxOffset && !group.isFull;
}

export function hasWork(store: MessageStore, group: Group, keyBatch?: boolean): boolean {
  const { ready, freed } = group.keys;
  if (group.paused || group.room <= 0) return false;
  if (freed.size > 0 && group.pending.size < LIMITS.unsettled) return true;
  if (group.cursors.some((_, queueId) => hasUnseen(store, group, queueId))) return true;
  if (ready.size > 0) for (const message of ready) if (!group.hasFailed(message)) return true;
  if (!takesBatches(group, keyBatch)) return false;
  for (const { key } of group.keys.turns) {
    const [first] = key.dueInBatch();
    if (first && !group.hasFailed(first)) return true;
  }
  return false;
}
