/** A job's state is derived from its group, and stored nowhere. Pure. */
import { PROPERTY } from "../../api/record/properties.ts";
import type { JobInfo, ListedState } from "../../api/types.ts";
import type { QueuePosition } from "../groups/events.ts";
import type { Group, TrackedMessage } from "../groups/group.ts";
import { keyNameOf, passesTags, priorityOf } from "../groups/sources.ts";
import type { Stretch } from "../groups/unworked.ts";
import type { Place, QueuedPlace } from "./job-place.ts";

/** After a seek a message can be both pending and dead. Its new run is the one that counts. */
export function trackedAt({ pending, dead }: Group, position: QueuePosition): TrackedMessage | undefined {
  return pending.get(position) ?? dead.get(position);
}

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

/** Whether the group's cursors have yet to come to it, or have passed it because its order key was busy. */
export function isUnreached(
  group: Group,
  { position, record }: Pick<QueuedPlace, "position" | "record">,
): boolean {
  const priority = priorityOf(record);
  return group.isUnseen(position, priority) || group.isBlocked(position, priority, keyNameOf(record));
}

/** For a message that the group does not track. `passed` means that the group cannot tell how it left. */
export function standingOf(group: Group, place: QueuedPlace): "waiting" | "done" | "passed" | Stretch["how"] {
  const { position, record, isVisible } = place;
  const { unworked, removals, tracked } = group;
  if (isUnreached(group, place)) {
    if (removals.positions.has(position)) return "removed";
    if (!passesTags(group, record)) return "skipped";
    return isVisible ? "waiting" : "expired";
  }
  if (tracked.endings.get(position)?.lease !== undefined) return "done";
  const tags = unworked.tagsAt(position) ?? group.settings.tags;
  if (tags.length > 0 && !tags.includes(record.properties.get(PROPERTY.tag) ?? ""))
    return unworked.isForgotten(position) ? "passed" : "skipped";
  // A blocked message that expires, or is superseded, leaves no note.
  const isSure = isVisible && !unworked.isForgotten(position);
  return unworked.howItLeft(position, priorityOf(record), keyNameOf(record)) ?? (isSure ? "done" : "passed");
}

export function isRemoved(group: Group, place: Place): boolean {
  if (place.kind === "queued")
    return !trackedAt(group, place.position) && standingOf(group, place) === "removed";
  return place.kind === "delayed" && group.removals.delayed.has(place.record.id);
}
