import { checkOptions, checkText } from "../../api/arguments.ts";
import { hasEnded } from "../../api/job-states.ts";
import { offsetInId } from "../../api/record/ids.ts";
import type { JobInfo, JobOptions } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC } from "../../store/format/topics.ts";
import { dueAtOf } from "../deferred/timer-records.ts";
import type { Timers } from "../deferred/timers.ts";
import type { GroupAdmin } from "../groups/admin.ts";
import type { Deadlines } from "../groups/deadlines.ts";
import { ErrorReader } from "../groups/error-texts.ts";
import { type GroupName, positionOf, type QueuePosition } from "../groups/events.ts";
import { type Group, LEASE_LAPSED, type TrackedMessage } from "../groups/group.ts";
import { keptPositionOf } from "../groups/groups.ts";
import { newestReport } from "../groups/reports.ts";
import { passesTags } from "../groups/sources.ts";
import type { Core } from "../journal.ts";
import { checkWait } from "../reading/queue-reader.ts";
import { infoOfTracked, stateOfUntracked } from "./job-state.ts";

const JOB_OPTIONS: ReadonlySet<string> = new Set(["wait", "signal"]);

export interface JobParts extends Core {
  readonly admin: GroupAdmin;
  readonly deadlines: Deadlines;
  readonly timers: Timers;
  readonly stopping: AbortSignal;
}

/** Where the message with an id is. */
export type Place =
  | {
      readonly kind: "queued";
      readonly record: StoredRecord;
      readonly position: QueuePosition;
      readonly isVisible: boolean;
    }
  | { readonly kind: "delayed" | "cancelled"; readonly record: StoredRecord }
  | { readonly kind: "gone" };

/** Finds a job by its id, and says what became of it. */
export class JobFinder {
  readonly #parts: JobParts;

  constructor(parts: JobParts) {
    this.#parts = parts;
  }

  async job(name: GroupName, id: string, options: JobOptions = {}): Promise<JobInfo> {
    checkOptions(options, JOB_OPTIONS);
    const { store, polls, journal, admin, deadlines, stopping } = this.#parts;
    const { signal } = options;
    const deadlineMs = store.clock.elapsed() + checkWait(options.wait);
    checkText("The id", id);
    // Whoever waits for a job is told its end, even if that lets its message expire at once.
    for (let hasWaited = false; ; hasWaited = true) {
      signal?.throwIfAborted();
      admin.get(name);
      using watch = journal.jobWatch.watch(name.topic, id);
      const place = await this.locate(name.topic, id);
      await deadlines.settled();
      const group = admin.get(name);
      const info = this.stateOf(group, id, place, hasWaited);
      if (hasEnded(info.state) || store.clock.elapsed() >= deadlineMs)
        return this.detailed(group, place, info);
      stopping.throwIfAborted();
      if (place.kind === "queued") watch.follow(place.position);
      const woken = signal ? AbortSignal.any([signal, watch.changed]) : watch.changed;
      if (!woken.aborted) await polls.sleep(deadlineMs, woken);
    }
  }

  async locate(topic: string, id: string): Promise<Place> {
    // Ours are in upper case, but one that a RocketMQ client chose may not be.
    for (const spelling of new Set([id, id.toUpperCase()])) {
      let place = await this.#search(topic, spelling);
      // A timer that has only just fired, been promoted or been cancelled is found as such once that is acknowledged.
      if (place.kind === "delayed" || place.kind === "cancelled")
        place = await this.#parts.store.acknowledge().then(() => this.#search(topic, spelling));
      if (place.kind === "cancelled" && (await this.#parts.journal.outcomeOf(spelling)) !== "cancelled")
        continue;
      if (place.kind !== "gone") return place;
    }
    return { kind: "gone" };
  }

  /** From memory alone. Throws if nothing is known of it. */
  stateOf(group: Group, given: string, place: Place, takesHidden = false): JobInfo {
    if (place.kind === "gone") {
      const { minOffset } = this.#parts.store.queues.of(group.id.topic, 0);
      if (group.unworked.hadRecordAt(offsetInId(given.toUpperCase()) ?? -1, minOffset))
        return { id: given, state: "expired", attempt: 0 };
      throw jobNotFound(group, given);
    }
    const { record } = place;
    const { id } = record;
    if (place.kind !== "queued") {
      const willRun =
        place.kind === "delayed" && passesTags(group, record) && !group.removals.delayed.has(id);
      return willRun
        ? { id, state: "delayed", attempt: 0, dueAt: dueAtOf(record) }
        : { id, state: "skipped", attempt: 0 };
    }
    const { position, isVisible } = place;
    const tracked = trackedAt(group, position);
    if (tracked) return infoOfTracked(id, tracked);
    const state = stateOfUntracked(group, position, record);
    if (state === "waiting") return { id, state: isVisible ? state : "expired", attempt: 0 };
    if (!isVisible && state !== "expired" && !takesHidden) throw jobNotFound(group, id);
    return { id, state, attempt: group.tracked.endings.get(position)?.attempt ?? Number(state === "done") };
  }

  /** Adds what must be read from the log. It answers only once all that the state rests on is acknowledged. */
  async detailed(group: Group, place: Place, info: JobInfo): Promise<JobInfo> {
    const { store } = this.#parts;
    const tracked = place.kind === "queued" ? trackedAt(group, place.position) : undefined;
    const lastError = tracked && (await lastErrorOf(tracked, new ErrorReader(store)));
    if (store.log.highWater < store.log.end) await store.acknowledge();
    if (place.kind !== "queued" || (info.state === "waiting" && !tracked)) return info;
    const { position, record } = place;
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

  /** `cancelled` here means only that a timer is no longer pending, and that no copy of it was found. */
  async #search(topic: string, id: string): Promise<Place> {
    const { store, journal, timers } = this.#parts;
    let place: Place = { kind: "gone" };
    for await (const record of store.finder.byId(id, { includesHidden: true })) {
      if (journal.topicOf(record)?.name !== topic) continue;
      if (record.topic === topic) {
        const position = positionOf(record.queueId, record.queueOffset);
        return { kind: "queued", record, position, isVisible: await store.reader.isVisible(record) };
      }
      if (record.topic === CONTROL_TOPIC.kept)
        return {
          kind: "queued",
          record,
          position: keptPositionOf(record.properties).position,
          isVisible: false,
        };
      if (record.topic === CONTROL_TOPIC.timer && place.kind !== "delayed")
        place = { kind: (await timers.isPending(record)) ? "delayed" : "cancelled", record };
    }
    return place;
  }
}

/** After a seek a message can be both pending and dead. Its new run is the one that counts. */
export function trackedAt({ pending, dead }: Group, position: QueuePosition): TrackedMessage | undefined {
  return pending.get(position) ?? dead.get(position);
}

/** A lease that has run out is recorded as an error only with the next delivery. */
export async function lastErrorOf(message: TrackedMessage, errors: ErrorReader): Promise<string | undefined> {
  return message.lease !== undefined && !message.leased ? LEASE_LAPSED : errors.textOf(message);
}

function jobNotFound({ id: { topic } }: Group, id: string): BrokerError {
  return new BrokerError("message_not_found", {
    problem: `The topic ${topic} has no job with the id ${quote(id)}`,
    remedy: "check the id and the topic; a job that has ended is forgotten when its message's retention ends",
  });
}
