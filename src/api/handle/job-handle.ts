import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { checkList, checkObject, checkOptions, inBatch } from "../arguments.ts";
import { jsonOf } from "../body.ts";
import { copyArgument } from "../copy-argument.ts";
import { GROUP_OPTIONS } from "../group-options.ts";
import { JsonText } from "../json-text.ts";
import { checkBatchCount } from "../limits.ts";
import { FIELD_NAMES, SCHEDULED_FIELDS } from "../message-fields.ts";
import { checkName, checkWritableTopic } from "../names.ts";
import type * as api from "../types.ts";
import { FOR_JOBS, type WorkerOptions } from "../worker-options.ts";
import type { Workers } from "../workers.ts";
import { SentJob } from "./added-job.ts";
import { checkData, checkSchema, handlerWithData } from "./job-data.ts";
import { type ResultSource, resultOf } from "./result.ts";
import { setUpGroup, setUpTopic } from "./setup.ts";

const JOBS_OPTIONS: ReadonlySet<string> = new Set([...GROUP_OPTIONS, "schema", "group", "retention"]);
const BULK_MEMBERS: ReadonlySet<string> = new Set(["data", ...FIELD_NAMES]);
const TIMING_OPTIONS: ReadonlySet<string> = new Set<keyof api.Timing>(["cron", "zone", "every", "missed"]);
const SCHEDULED_OPTIONS: ReadonlySet<string> = new Set(SCHEDULED_FIELDS);

type Check = Promise<unknown> | undefined;

/** What `jobs()` gives. It calls only the broker's public methods, so whatever wraps those, as tracing does, sees it. */
export class JobHandle<Input, Result, Output> implements api.Jobs<Input, Result, Output> {
  readonly topic: string;
  readonly group: string;
  readonly #mq: api.Keelmq;
  readonly #schema: api.StandardSchema | undefined;
  readonly #retention: api.Duration | undefined;
  readonly #settings: api.GroupOptions;
  readonly #results: ResultSource;
  #settingUp: Promise<void> | undefined;
  #isSetUp = false;
  /** Resolves once the last write that had to wait has been made or refused. Undefined if none waits. */
  #lastWaiting: Promise<unknown> | undefined;

  constructor(mq: api.Keelmq, workers: Workers, topic: string, options: api.JobsOptions<Input, Output> = {}) {
    checkWritableTopic(topic);
    checkOptions(options, JOBS_OPTIONS);
    const { schema, group = "workers", retention, ...settings } = options;
    checkName("group", group);
    checkSchema(schema);
    this.topic = topic;
    this.group = group;
    this.#mq = mq;
    this.#schema = schema;
    this.#retention = retention;
    this.#settings = copyArgument(settings);
    this.#results = {
      ask: (id, asked) => mq.job(topic, group, id, asked),
      clock: workers.clock,
      closing: workers.closing,
    };
  }

  async add(data: Input, options?: api.AddOptions): Promise<api.AddedJob<Result>> {
    const body = bodyOf(data);
    const check = checkData(this.#schema, body);
    return new SentJob(
      this,
      await this.#write(check, options, (given) => this.#mq.send(this.topic, body, given)),
    );
  }

  async addBulk(
    jobs: readonly api.BulkJob<Input>[],
    options?: api.BatchOptions,
  ): Promise<api.AddedJob<Result>[]> {
    checkBatchCount(checkList("The list of jobs", jobs, Number.POSITIVE_INFINITY).length);
    const checks: Promise<void>[] = [];
    const batch = Array.from(jobs, (job, index): api.BatchMessage => {
      try {
        checkOptions(checkObject(job, "The job is"), BULK_MEMBERS);
        const { data, ...others } = job;
        const body = bodyOf(data);
        const check = checkData(this.#schema, body)?.catch((error: unknown) => failAt(index, error));
        // A later job may be refused before anything waits for this one.
        check?.catch(ignore);
        if (check) checks.push(check);
        return { ...others, body };
      } catch (error) {
        return failAt(index, error);
      }
    });
    const sent = await this.#write(
      checks.length > 0 ? Promise.all(checks) : undefined,
      { batch, options },
      (given) => this.#mq.sendBatch(this.topic, given.batch, given.options),
    );
    return sent.map((each) => new SentJob(this, each));
  }

  work(handler: api.JobHandler<Output, Result>, options: api.ConsumeOptions = {}): api.Worker {
    const given = Object.entries(checkObject(options)).filter(([, value]) => value !== undefined);
    const all: WorkerOptions = {
      ...this.#settings,
      ...Object.fromEntries(given),
      [FOR_JOBS]: { setUp: () => this.#setUpAnew() },
    };
    return this.#mq.consume(
      this.topic,
      this.group,
      handlerWithData(this.#schema, handler as api.JobHandler),
      all,
    );
  }

  get(id: string, options?: api.JobOptions): Promise<api.JobInfo<Result>> {
    return this.#onGroup((...name) => this.#mq.job(...name, id, options) as Promise<api.JobInfo<Result>>);
  }

  result(id: string, options?: api.ResultOptions): Promise<Result> {
    return resultOf(this.#results, id, options) as Promise<Result>;
  }

  promote(id: string): Promise<api.JobInfo<Result>> {
    return this.#onGroup((...name) => this.#mq.promote(...name, id) as Promise<api.JobInfo<Result>>);
  }

  remove(id: string): Promise<void> {
    return this.#onGroup((...name) => this.#mq.removeJob(...name, id));
  }

  list(options: api.JobListOptions): Promise<api.JobList> {
    return this.#onGroup((...name) => this.#mq.listJobs(...name, options));
  }

  async counts(): Promise<api.JobCounts> {
    const { lag, leased, retrying, dead, expired } = await this.#onGroup((...name) =>
      this.#mq.group(...name),
    );
    const { delayed } = await this.#mq.topic(this.topic);
    return { delayed, waiting: Math.max(0, lag - leased - retrying), leased, retrying, dead, expired };
  }

  workers(): Promise<api.WorkerInfo[]> {
    return this.#onGroup((...name) => this.#mq.workers(...name));
  }

  async schedule(name: string, timing: api.Timing, data: Input, options = {}): Promise<api.ScheduleInfo> {
    checkName("schedule", name);
    checkOptions(checkObject(timing, "The timing is"), TIMING_OPTIONS);
    checkOptions(options, SCHEDULED_OPTIONS);
    const body = bodyOf(data);
    return this.#write(checkData(this.#schema, body), { ...options, ...timing, body }, (given) =>
      this.#mq.putSchedule(this.topic, name, given),
    );
  }

  async unschedule(name: string): Promise<boolean> {
    try {
      await this.#mq.deleteSchedule(this.topic, name);
      return true;
    } catch (error) {
      if (hasCode(error, "schedule_not_found", "topic_not_found")) return false;
      throw error;
    }
  }

  schedules(): Promise<api.ScheduleInfo[]> {
    return this.#mq.schedules({ prefix: `${this.topic}/` });
  }

  pause(): Promise<api.GroupInfo> {
    return this.#onGroup((...name) => this.#mq.pause(...name));
  }

  resume(): Promise<api.GroupInfo> {
    return this.#onGroup((...name) => this.#mq.resume(...name));
  }

  /** Writes are made in the order of their calls, whichever has to wait for the setup or for its schema. */
  #write<Given, Answer>(
    check: Check,
    given: Given,
    write: (given: Given) => Promise<Answer>,
  ): Promise<Answer> {
    if (this.#isSetUp && !check && !this.#lastWaiting) return write(given);
    const copy = copyArgument(given, 4);
    const before = this.#lastWaiting;
    // The answer is wrapped, so that the next write need not wait for it.
    const made = Promise.all([check, this.#isSetUp || this.#setUpAnew(), before]).then(() => ({
      answer: write(copy),
    }));
    const waiting = Promise.allSettled([before, made]).then(() => {
      if (this.#lastWaiting === waiting) this.#lastWaiting = undefined;
    });
    this.#lastWaiting = waiting;
    return made.then(({ answer }) => answer);
  }

  /** A handle that only looks at a group leaves its settings alone, and makes it only if it is missing. */
  async #onGroup<T>(call: (topic: string, group: string) => Promise<T>): Promise<T> {
    try {
      return await call(this.topic, this.group);
    } catch (error) {
      if (!hasCode(error, "topic_not_found", "group_not_found")) throw error;
    }
    await this.#setUpAnew();
    return call(this.topic, this.group);
  }

  /** Calls at the same time share one try. */
  #setUpAnew(): Promise<void> {
    this.#settingUp ??= this.#setUp().finally(() => {
      this.#settingUp = undefined;
    });
    return this.#settingUp;
  }

  async #setUp(): Promise<void> {
    await setUpTopic(this.#mq, this.topic, this.#retention);
    await setUpGroup(this.#mq, this.topic, this.group, this.#settings);
    this.#isSetUp = true;
  }
}

function bodyOf(data: unknown): JsonText {
  return new JsonText(jsonOf(data, "data"));
}

function failAt(index: number, error: unknown): never {
  throw error instanceof BrokerError ? inBatch(error, index) : error;
}

function ignore(): void {}
