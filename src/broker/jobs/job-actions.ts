/** Promotes and removes single jobs. */
import { checkText } from "../../api/arguments.ts";
import { hasEnded } from "../../api/job-states.ts";
import { LIMITS } from "../../api/limits.ts";
import type { JobInfo } from "../../api/types.ts";
import { BrokerError, hasCode, quote } from "../../runtime/errors.ts";
import { JOBS_FORMAT } from "../../store/format/version.ts";
import { dueAtOf } from "../deferred/timer-records.ts";
import type { GroupName, RemoveEvent } from "../groups/events.ts";
import type { Group } from "../groups/group.ts";
import { findJob, infoOf, type JobParts, jobNotFound } from "./job-finder.ts";
import { type Place, placeOf } from "./job-place.ts";
import { isUnreached } from "./job-state.ts";

/** A job that is already waiting or running stays as it is. */
export async function promoteJob(parts: JobParts, name: GroupName, id: string): Promise<JobInfo> {
  const { store, journal, admin, deadlines, timers } = parts;
  const { state } = await findJob(parts, name, id);
  if (hasEnded(state)) throw jobEnded(id, state, state === "dead" ? "redrive it" : "add it again");
  const place = await placeOf(parts, name.topic, id);
  if (place.kind === "delayed") {
    await store.format.require(JOBS_FORMAT, "Promoting a delayed message");
    await timers.promote(place.record);
  } else if (place.kind === "queued") {
    await journal.write(() => {
      const message = admin.get(name).pending.get(place.position);
      // For a message with no lease, this moves the time at which it is next due.
      if (message?.timer && !message.leased)
        journal.record({ type: "settle", ...name, extend: [[place.position, store.clock.now()]] });
      deadlines.catchUp();
    });
  }
  return findJob(parts, name, id);
}

/** Removing twice succeeds. */
export async function removeJob(parts: JobParts, name: GroupName, id: string): Promise<void> {
  const { store, state, journal, admin, polls, timers } = parts;
  checkText("The id", id);
  admin.get(name);
  await store.format.require(JOBS_FORMAT, "Removing a job");
  const remove = (place: Place): Promise<void> =>
    journal.write(() => {
      const event = removalOf(parts, admin.get(name), id, place);
      if (event) journal.record(event);
    });
  const place = await placeOf(parts, name.topic, id);
  // Nobody else would get it, so it need not keep its quota until it is due.
  const isOnlyGroup =
    journal.rulesOf(name.topic).waitsForGroup && state.groups.ofTopic(name.topic).length === 1;
  if (place.kind === "delayed" && isOnlyGroup)
    await timers
      .cancel(place.record.id)
      .catch((error: unknown) => hasCode(error, "already_delivered") || Promise.reject(error));
  else await remove(place);
  if (place.kind === "delayed") {
    // It may have joined its queue meanwhile.
    const later = await placeOf(parts, name.topic, id);
    if (later.kind === "queued") await remove(later);
  }
  polls.wake(name.topic);
}

function removalOf(parts: JobParts, group: Group, id: string, place: Place): RemoveEvent | undefined {
  const state = infoOf(parts, group, id, place)?.state;
  if (state === undefined) throw jobNotFound(group.id, id);
  if (state === "skipped") return undefined;
  if (state === "done" || state === "expired" || place.kind === "gone")
    throw jobEnded(id, state, "to delete its message, erase it");
  const event = { type: "remove", ...group.id } as const;
  // After a seek, a dead letter can also be on its way again.
  if (place.kind === "queued" && (group.pending.has(place.position) || !isUnreached(group, place)))
    return { ...event, place: place.position };
  if (group.removals.size >= LIMITS.unsettled) {
    throw new BrokerError("quota_exceeded", {
      problem: `The group ${group.id.group} has ${LIMITS.unsettled} removed jobs that it has yet to reach, which is the limit`,
      remedy: "let it catch up, or cancel, erase or seek instead",
    });
  }
  return place.kind === "queued"
    ? { ...event, place: place.position, isUnreached: true }
    : { ...event, id: place.record.id, dueAt: dueAtOf(place.record) };
}

function jobEnded(id: string, state: JobInfo["state"], remedy: string): BrokerError {
  return new BrokerError("job_ended", {
    problem: `The job ${quote(id)} is already ${state}`,
    remedy,
    details: { state },
  });
}
