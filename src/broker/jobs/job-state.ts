/** A job's state is derived from its group, and stored nowhere. Pure. */
import type { JobInfo, JobState, ListedState } from "../../api/types.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import type { QueuePosition } from "../groups/events.ts";
import type { Group, TrackedMessage } from "../groups/group.ts";
import { keyNameOf, passesTags, priorityOf } from "../groups/sources.ts";

export function stateOfTracked(message: TrackedMessage): ListedState {
  if (message.group.dead.get(message.position) === message) return "dead";
  if (message.leased) return "leased";
  if (message.attempt > 0) return "retrying";
  // It was handed back, or redriven, before any attempt counted.
  return message.timer ? "delayed" : "waiting";
}

export function infoOfTracked(id: string, message: TrackedMessage): JobInfo {
  const state = stateOfTracked(message);
  const { attempt, dueAt, worker } = message;
  return {
    id,
    state,
    attempt,
    ...((state === "delayed" || state === "retrying") && dueAt > 0 && { dueAt }),
    ...(state === "leased" && worker !== undefined && { worker }),
  };
}

/** For a message in its queue that the group does not track. */
export function stateOfUntracked(
  group: Group,
  position: QueuePosition,
  record: StoredRecord,
): Extract<JobState, "waiting" | "done" | "skipped" | "expired"> {
  if (!passesTags(group, record)) return "skipped";
  if (isUnreached(group, position, record))
    return group.removals.positions.has(position) ? "skipped" : "waiting";
  return group.unworked.stateOf(position, priorityOf(record), keyNameOf(record)) ?? "done";
}

/** Whether the group's cursors have yet to come to it, or have passed it because its order key was busy. */
export function isUnreached(group: Group, position: QueuePosition, record: StoredRecord): boolean {
  const priority = priorityOf(record);
  return group.isUnseen(position, priority) || group.isBlocked(position, priority, keyNameOf(record));
}
