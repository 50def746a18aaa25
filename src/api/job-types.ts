/** The public types of one job's state, of a group's workers, and of schedules. */

import type { Duration } from "../runtime/units.ts";
import type { OneTimeField } from "./message-fields.ts";
import type { BatchMessage } from "./message-types.ts";
import type { ListOptions } from "./topic-types.ts";

/** The states that a group can list. A dead job has ended too, until it is redriven. */
export type ListedState = "delayed" | "waiting" | "leased" | "retrying" | "dead";

/** `skipped`: the group will not run it, because of its tags, a seek, a removal or a discard. */
export type JobState = ListedState | "done" | "skipped" | "expired";

/** What became of one message in one group. */
export interface JobInfo<Result = unknown> {
  readonly id: string;
  readonly state: JobState;
  /** How many attempts have begun. */
  readonly attempt: number;
  /** When it may next be delivered, if it is delayed or retrying. */
  readonly dueAt?: number;
  /** The name of the worker that has it, if it is leased and that gave one. */
  readonly worker?: string;
  readonly lastError?: string;
  /** The last that a worker reported. A list leaves it out. */
  readonly progress?: unknown;
  /** Set if it is done, and was acknowledged with one. */
  readonly result?: Result;
}

export interface JobOptions {
  /** How long to wait for the job to end; at most 5 minutes. The answer is then its state, ended or not. */
  readonly wait?: Duration | undefined;
  /** Ends the wait, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal | undefined;
}

export interface JobListOptions {
  readonly state: ListedState;
  /** The default is 100, the most 1,000. */
  readonly limit?: number | undefined;
  /** From the page before, with the same `state`. */
  readonly cursor?: string | undefined;
}

export interface JobList {
  readonly jobs: JobInfo[];
  /** Set if there may be more. A page can be short, or empty, and still have one. */
  readonly cursor?: string;
}

export interface WorkerInfo {
  readonly name: string;
  readonly lastSeenAt: number;
  /** How many of the group's jobs it has now. */
  readonly leased: number;
}

/** When a schedule fires. Give `cron` or `every`. */
export interface Timing {
  /** Five fields from the minute to the weekday, or six with the second first, or a word such as `@daily`. */
  readonly cron?: string | undefined;
  /** An IANA time zone for `cron`, such as `Europe/Berlin`. The default is UTC. */
  readonly zone?: string | undefined;
  /** Counted from when the schedule was put. */
  readonly every?: Duration | undefined;
  /** After an outage: fire `"once"` (the default) for all the times that were missed, or `"skip"` them. */
  readonly missed?: "once" | "skip" | undefined;
}

/** A message without the options that suit only one send: `delay`, `at`, `idempotencyKey` and `prepare`. */
export type ScheduledMessage = Omit<BatchMessage, OneTimeField>;

export interface ScheduleOptions extends Timing, ScheduledMessage {}

export interface ScheduleInfo extends Omit<ScheduledMessage, "body"> {
  readonly topic: string;
  readonly name: string;
  readonly cron?: string;
  readonly zone?: string;
  /** In milliseconds. */
  readonly every?: number;
  readonly missed: "once" | "skip";
  /** The body, if it is valid UTF-8. */
  readonly body?: string;
  readonly bodyBase64?: string;
  /** When it next fires, or `null` if it never will again. */
  readonly nextAt: number | null;
}

/** The part of a broker that answers for single jobs, and runs schedules. */
export interface JobBoard {
  /** Fails with `message_not_found` for a message of another topic, or one that was done and has since expired. */
  job(topic: string, group: string, id: string, options?: JobOptions): Promise<JobInfo>;
  listJobs(topic: string, group: string, options: JobListOptions): Promise<JobList>;
  /** Runs a delayed or retrying job now. A delayed message joins its queue, and so falls due for every group. */
  promote(topic: string, group: string, id: string): Promise<JobInfo>;
  /** Takes a job from this group alone. If it is running, its worker is told at its next renewal. */
  removeJob(topic: string, group: string, id: string): Promise<void>;
  /** Those that gave a name, and have been seen in the last minute or hold a lease. Sorted by name. */
  workers(topic: string, group: string): Promise<WorkerInfo[]>;
  /** Makes a schedule, and its topic if need be, or replaces one. The same call again changes nothing. */
  putSchedule(topic: string, name: string, options: ScheduleOptions): Promise<ScheduleInfo>;
  schedule(topic: string, name: string): Promise<ScheduleInfo>;
  /** Of all topics, sorted by topic and then by name. In `options`, a name is `topic/name`. */
  schedules(options?: ListOptions): Promise<ScheduleInfo[]>;
  deleteSchedule(topic: string, name: string): Promise<void>;
}
