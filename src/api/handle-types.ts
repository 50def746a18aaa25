/** The public types of `jobs()`. */
import type { Duration } from "../runtime/units.ts";
import type {
  AttemptContext,
  ConsumeOptions,
  Delivery,
  GroupInfo,
  GroupOptions,
  Worker,
} from "./group-types.ts";
import type {
  JobInfo,
  JobList,
  JobListOptions,
  JobOptions,
  JobState,
  ListedState,
  ScheduledMessage,
  ScheduleInfo,
  Timing,
  WorkerInfo,
} from "./job-types.ts";
import type { BatchOptions, SendOptions, Sent } from "./message-types.ts";

/** Version 1 of Standard Schema, which Zod, Valibot, ArkType and others implement. */
export interface StandardSchema<Input = unknown, Output = Input> {
  readonly "~standard": {
    readonly version: 1;
    readonly vendor: string;
    readonly validate: (value: unknown) => SchemaOutcome<Output> | Promise<SchemaOutcome<Output>>;
    readonly types?: { readonly input: Input; readonly output: Output } | undefined;
  };
}

export type SchemaOutcome<Output> =
  { readonly value: Output; readonly issues?: undefined } | { readonly issues: readonly SchemaIssue[] };

export interface SchemaIssue {
  readonly message: string;
  readonly path?: readonly (PropertyKey | { readonly key: PropertyKey })[] | undefined;
}

export interface JobsOptions<Input = unknown, Output = Input> extends GroupOptions {
  /** Checks a job's data when it is added, and again before it runs. A handler gets the schema's output. */
  readonly schema?: StandardSchema<Input, Output> | undefined;
  /** The default is `"workers"`. */
  readonly group?: string | undefined;
  /**
   * How long a finished job is kept, from when it joined its queue or from a late result. Left out, the topic keeps
   * its own, or gets 24 hours if it has none and holds no message.
   */
  readonly retention?: Duration | undefined;
}

export type AddOptions = Omit<SendOptions, "contentType">;

export interface BulkJob<Input = unknown> extends AddOptions {
  readonly data: Input;
}

/** A delivery, with its body parsed and checked. */
export interface Job<Data = unknown> extends Delivery {
  readonly data: Data;
}

/** What it returns is stored as the job's result. Throwing retries the job. */
export type JobHandler<Data = unknown, Result = unknown> = (
  job: Job<Data>,
  context: AttemptContext,
) => Result | PromiseLike<Result>;

export interface ResultOptions {
  /** The default is 30 s. It may be of any length. */
  readonly wait?: Duration | undefined;
  /** Ends the wait, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal | undefined;
}

export interface AddedJob<Result = unknown> extends Sent {
  /**
   * Waits for the job to end. Fails with `job_ended` if it was not done, with a dead job's error as the message, and with
   * `timed_out` if the wait runs out.
   */
  result(options?: ResultOptions): Promise<Result>;
  state(): Promise<JobState>;
  /** Runs it now, if it is delayed or retrying. */
  promote(): Promise<JobInfo<Result>>;
  /** Takes it from the group, and aborts it if it is running. */
  remove(): Promise<void>;
}

export type JobCounts = Readonly<Record<ListedState | "expired", number>>;

/** A topic that keeps each job until it is settled, and one group that works on it. */
export interface Jobs<Input = unknown, Result = unknown, Output = Input> {
  readonly topic: string;
  readonly group: string;
  /** Stores `data` as JSON. Fails with `invalid_request` if the schema refuses what a worker would read. */
  add(data: Input, options?: AddOptions): Promise<AddedJob<Result>>;
  /** Adds all of the jobs or none. */
  addBulk(jobs: readonly BulkJob<Input>[], options?: BatchOptions): Promise<AddedJob<Result>[]>;
  /** Runs `handler` on each job until the worker is stopped or the broker closed. */
  work(handler: JobHandler<Output, Result>, options?: ConsumeOptions): Worker;
  /** What became of a job. */
  get(id: string, options?: JobOptions): Promise<JobInfo<Result>>;
  /** These three are an added job's own methods, for a caller that has only its id. */
  result(id: string, options?: ResultOptions): Promise<Result>;
  promote(id: string): Promise<JobInfo<Result>>;
  remove(id: string): Promise<void>;
  /** The default `state` is `"waiting"`. */
  list(options?: Partial<JobListOptions>): Promise<JobList>;
  counts(): Promise<JobCounts>;
  workers(): Promise<WorkerInfo[]>;
  /** Adds a job at each due time. The same call again changes nothing, so make it at every start. */
  schedule(
    name: string,
    timing: Timing,
    data: Input,
    options?: Omit<ScheduledMessage, "body" | "contentType">,
  ): Promise<ScheduleInfo>;
  /** Resolves to whether there was such a schedule. */
  unschedule(name: string): Promise<boolean>;
  schedules(): Promise<ScheduleInfo[]>;
  /** Stops deliveries to all workers. Running jobs finish. */
  pause(): Promise<GroupInfo>;
  resume(): Promise<GroupInfo>;
}
