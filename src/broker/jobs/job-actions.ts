import { checkText } from "../../api/arguments.ts";
import { hasEnded } from "../../api/job-states.ts";
import { LIMITS } from "../../api/limits.ts";
import type { JobInfo } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { JOBS_FORMAT } from "../../store/format/version.ts";
import { dueAtOf } from "../deferred/timer-records.ts";
import type { GroupName, RemoveEvent } from "../groups/events.ts";
import type { Group } from "../groups/group.ts";
import type { JobFinder, JobParts, Place } from "./job-finder.ts";
import { isUnreached } from "./job-state.ts";

/** Promotes and removes single jobs. */
export class JobActions {
  readonly #parts: JobParts;
  readonly #finder: JobFinder;

  constructor(parts: JobParts, finder: JobFinder) {
    this.#parts = parts;
    this.#finder = finder;
  }

  /** A job that is already waiting or running stays as it is. */
  async promote(name: GroupName, id: string): Promise<JobInfo> {
    const { store, journal, admin, deadlines, timers } = this.#parts;
    const { state } = await this.#finder.job(name, id);
    if (hasEnded(state)) throw jobEnded(id, state, state === "dead" ? "redrive it" : "add it again");
    const place = await this.#finder.locate(name.topic, id);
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
    return this.#finder.job(name, id);
  }

  /** Removing twice succeeds. */
  async remove(name: GroupName, id: string): Promise<void> {
    const { store, journal, admin, polls, timers } = this.#parts;
    checkText("The id", id);
    admin.get(name);
    await store.format.require(JOBS_FORMAT, "Removing a job");
    const remove = async (): Promise<void> => {
      const place = await this.#finder.locate(name.topic, id);
      await journal.write(() => {
        const event = this.#removalOf(admin.get(name), id, place);
        if (event) journal.record(event);
      });
    };
    // A timer that fired between the search and the write could be delivered before it was removed.
    await timers.whileNoneFires(remove);
    polls.wake(name.topic);
  }

  #removalOf(group: Group, id: string, place: Place): RemoveEvent | undefined {
    const { state } = this.#finder.stateOf(group, id, place);
    if (state === "skipped") return undefined;
    if (state === "done" || state === "expired" || place.kind === "gone")
      throw jobEnded(id, state, "to delete its message, erase it");
    const event = { type: "remove", ...group.id } as const;
    // After a seek, a dead letter can also be on its way again.
    if (
      place.kind === "queued" &&
      (group.pending.has(place.position) || !isUnreached(group, place.position, place.record))
    )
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
}

function jobEnded(id: string, state: JobInfo["state"], remedy: string): BrokerError {
  return new BrokerError("job_ended", {
    problem: `The job ${quote(id)} is already ${state}`,
    remedy,
    details: { state },
  });
}
