import { checkOptions, checkText } from "../../api/arguments.ts";
import { hasEnded } from "../../api/job-states.ts";
import { offsetInId } from "../../api/record/ids.ts";
import { PROPERTY } from "../../api/record/properties.ts";
import type { JobInfo, JobOptions } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { dueAtOf } from "../deferred/timer-records.ts";
import type { Timers } from "../deferred/timers.ts";
import type { GroupAdmin } from "../groups/admin.ts";
import type { Deadlines } from "../groups/deadlines.ts";
import { ErrorReader } from "../groups/error-texts.ts";
import type { GroupName } from "../groups/events.ts";
import { type Group, LEASE_LAPSED, type TrackedMessage } from "../groups/group.ts";
import { newestReport } from "../groups/reports.ts";
import type { Core } from "../journal.ts";
import { checkWait } from "../reading/queue-reader.ts";
import { type Place, placeOf, type QueuedPlace, willTake } from "./job-place.ts";
import { infoOfTracked, standingOf, trackedAt } from "./job-state.ts";

const JOB_OPTIONS: ReadonlySet<string> = new Set(["wait", "signal"]);

export interface JobParts extends Core {
  readonly admin: GroupAdmin;
  readonly deadlines: Deadlines;
  readonly timers: Timers;
  readonly stopping: AbortSignal;
}

/** Says what became of a job, and waits for its end if asked. */
export async function findJob(
  parts: JobParts,
  name: GroupName,
  id: string,
  options: JobOptions = {},
): Promise<JobInfo> {
  checkOptions(options, JOB_OPTIONS);
  const { store, polls, journal, admin, deadlines, stopping } = parts;
  const { signal } = options;
  const waitMs = checkWait(options.wait);
  const deadlineMs = store.clock.elapsed() + waitMs;
  admin.get(name);
  using watch = journal.jobWatch.watch(name, checkText("The id", id));
  for (let wasWaiting = false; ; ) {
    signal?.throwIfAborted();
    const changed = watch.nextChange();
    const place = await placeOf(parts, name.topic, id);
    await deadlines.settled();
    const group = admin.get(name);
    if (place.kind === "queued") watch.follow(place.position);
    const known = infoOf(parts, group, id, place);
    if (known && !hasEnded(known.state) && store.clock.elapsed() < deadlineMs) {
      stopping.throwIfAborted();
      wasWaiting = place.kind === "queued";
      const woken = signal ? AbortSignal.any([signal, changed]) : changed;
      if (!woken.aborted) await polls.sleep(deadlineMs, woken);
      continue;
    }
    if (place.kind !== "queued")
      return known ? store.acknowledge(known) : Promise.reject(jobNotFound(name, id));
    // A job that has ended is forgotten with its message. Whoever waits for it is still told its end.
    const isTold =
      place.isVisible || waitMs > 0 || known?.state === "expired" || trackedAt(group, place.position);
    if (!isTold) throw jobNotFound(name, id);
    const info = await withReports(
      parts,
      group,
      place,
      known ?? { id: place.record.id, state: "done", attempt: 1 },
    );
    if (known || watch.isAcknowledged || "result" in info) return info;
    if (wasWaiting) return { id: info.id, state: "expired", attempt: 0 };
    throw jobNotFound(name, id);
  }
}

/** From memory alone. Undefined if the group cannot tell. */
export function infoOf({ store }: Core, group: Group, given: string, place: Place): JobInfo | undefined {
  if (place.kind === "gone") {
    const { minOffset } = store.queues.of(group.id.topic, 0);
    const hasExpired = group.unworked.hadRecordAt(offsetInId(given.toUpperCase()) ?? -1, minOffset);
    return hasExpired ? { id: given, state: "expired", attempt: 0 } : undefined;
  }
  const { record } = place;
  const { id } = record;
  if (place.kind !== "queued") {
    const willRun = place.kind === "delayed" && willTake(group, id, record.properties.get(PROPERTY.tag));
    return willRun
      ? { id, state: "delayed", attempt: 0, dueAt: dueAtOf(record) }
      : { id, state: "skipped", attempt: 0 };
  }
  const tracked = trackedAt(group, place.position);
  if (tracked) return infoOfTracked(id, tracked);
  const standing = standingOf(group, place);
  if (standing === "passed") return undefined;
  const ending = standing === "waiting" ? undefined : group.tracked.endings.get(place.position);
  return {
    id,
    state: standing === "removed" ? "skipped" : standing,
    attempt: ending?.attempt ?? Number(standing === "done"),
  };
}

/** Adds what must be read from the log. It answers only once all that the state rests on is acknowledged. */
async function withReports(
  { store }: Core,
  group: Group,
  { position, record }: QueuedPlace,
  info: JobInfo,
): Promise<JobInfo> {
  const tracked = trackedAt(group, position);
  const lastError = tracked && (await lastErrorOf(tracked, new ErrorReader(store)));
  if (store.log.highWater < store.log.end) await store.acknowledge();
  if (info.state === "waiting" && !tracked) return info;
  const progress = await newestReport(store, "progress", group, position, record.logOffset);
  const result =
    info.state === "done"
      ? await newestReport(store, "result", group, position, record.logOffset)
      : undefined;
  return {
    ...info,
    ...(result && { attempt: result.attempt }),
    ...(lastError !== undefined && { lastError }),
    ...(progress && { progress: progress.value }),
    ...(result?.value !== undefined && { result: result.value }),
  };
}

/** A lease that has run out is recorded as an error only with the next delivery. */
export async function lastErrorOf(message: TrackedMessage, errors: ErrorReader): Promise<string | undefined> {
  return message.lease !== undefined && !message.leased ? LEASE_LAPSED : errors.textOf(message);
}

export function jobNotFound({ topic }: GroupName, id: string): BrokerError {
  return new BrokerError("message_not_found", {
    problem: `The topic ${topic} has no job with the id ${quote(id)}`,
    remedy:
      "check that the id is of this topic; a job that has ended is forgotten when its message's retention ends",
  });
}
