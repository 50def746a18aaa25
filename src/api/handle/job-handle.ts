import { BrokerError, hasCode } from "../../runtime/errors.ts";
import { checkList, checkObject, inBatch, invalid, messageNotFound, refuseTimestamp } from "../arguments.ts";
import { jsonOf } from "../body.ts";
import { copyArgument } from "../copy-argument.ts";
import { JsonText } from "../json-text.ts";
import { checkBatchCount } from "../limits.ts";
import { FIELD_NAMES, SCHEDULED_FIELDS } from "../message-fields.ts";
import { checkName, checkWritableTopic } from "../names.ts";
import type * as api from "../types.ts";
import { CONSUME_OPTIONS, FOR_JOBS, type WorkerOptions } from "../worker-options.ts";
import type { Workers } from "../workers.ts";
import { SentJob } from "./added-job.ts";
import { checkData, checkSchema, handlerWithData } from "./job-data.ts";
import { checkBackoff, checkJobId, checkNames, JOBS_OPTIONS, nameBeforeData } from "./option-names.ts";
import { Recheck } from "./recheck.ts";
import { type ResultSource, resultOf } from "./result.ts";
import { isEmpty, isMissing, setUpGroup, setUpTopic, unlessMissing } from "./setup.ts";

const ADD_OPTIONS: ReadonlySet<string> = new Set(FIELD_NAMES);
const BULK_MEMBERS: ReadonlySet<string> = new Set(["data", ...FIELD_NAMES]);
const TIMING_OPTIONS: ReadonlySet<string> = new Set<keyof api.Timing>(["cron", "zone", "every", "missed"]);
const SCHEDULED_OPTIONS: ReadonlySet<string> = new Set(SCHEDULED_FIELDS);
const TIME_REMEDY = "give a duration such as 5m, or give the time as at";
const NO_JOBS: api.JobCounts = { delayed: 0, waiting: 0, leased: 0, retrying: 0, dead: 0, expired: 0 };

type Check = Promise<unknown> | undefined;
type GroupCall<T> = (topic: string, group: string) => Promise<T>;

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
  /** What the token's rights let the last setup see to, and so what is worth checking again. */
  #reach = { topic: false, group: false };
  readonly #recheck: Recheck;
  /** Resolves once the last write that had to wait has been made or refused. Undefined if none waits. */
  #lastWaiting: Promise<unknown> | undefined;

  constructor(mq: api.Keelmq, workers: Workers, topic: string, options: api.JobsOptions<Input, Output> = {}) {
    checkWritableTopic(topic);
    checkNames(options, JOBS_OPTIONS);
    checkBackoff(options);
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
      group,
      ask: (id, asked) => this.get(id, asked),
      workers: () => this.workers(),
      clock: workers.clock,
      closing: workers.closing,
    };
    this.#recheck = new Recheck(workers.clock, workers.closing, (since) => this.#setUpIfDeleted(since));
  }

  async add(data: Input, options?: api.AddOptions, third?: unknown): Promise<api.AddedJob<Result>> {
    if (third !== undefined) throw nameBeforeData();
    if (options !== undefined) {
      checkNames(options, ADD_OPTIONS);
      refuseTimestamp(options.delay, "delay", TIME_REMEDY);
    }
    const body = bodyOf(data);
    const check = checkData(this.#schema, body);
    const wasSetUp = this.#isSetUp;
    const sent = await this.#write(check, options, (given) => this.#mq.send(this.topic, body, given));
    if (wasSetUp) this.#recheck.noteAdd(sent.storedAt);
    return new SentJob(this, sent);
  }

  async addBulk(
    jobs: readonly api.BulkJob<Input>[],
    options?: api.BatchOptions,
  ): Promise<api.AddedJob<Result>[]> {
    if (checkList("The list of jobs", jobs, Number.POSITIVE_INFINITY).length === 0) return [];
    checkBatchCount(jobs.length);
    const wasSetUp = this.#isSetUp;
    const checks: Promise<void>[] = [];
    const batch = Array.from(jobs, (job, index): api.BatchMessage => {
      try {
        checkNames(checkObject(job, "The job is"), BULK_MEMBERS);
        refuseTimestamp(job.delay, "delay", TIME_REMEDY);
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
    if (wasSetUp) this.#recheck.noteAdd((sent[0] as api.Sent).storedAt);
    return sent.map((each) => new SentJob(this, each));
  }

  work(handler: api.JobHandler<Output, Result>, options: api.ConsumeOptions = {}): api.Worker {
    checkNames(options, CONSUME_OPTIONS);
    checkBackoff(options);
    const given = Object.entries(options).filter(([, value]) => value !== undefined);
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
    return this.#onJob(id, (...name) => this.#mq.job(...name, id, options) as Promise<api.JobInfo<Result>>);
  }

  result(id: string, options?: api.ResultOptions): Promise<Result> {
    return resultOf(this.#results, id, options) as Promise<Result>;
  }

  promote(id: string): Promise<api.JobInfo<Result>> {
    return this.#onJob(id, (...name) => this.#mq.promote(...name, id) as Promise<api.JobInfo<Result>>);
  }

  remove(id: string): Promise<void> {
    return this.#onJob(id, (...name) => this.#mq.removeJob(...name, id));
  }

  async list(options: Partial<api.JobListOptions> = {}): Promise<api.JobList> {
    const asked = { ...checkObject(options), state: options.state ?? "waiting" };
    return this.#look<api.JobList>(
      (...name) => this.#mq.listJobs(...name, asked),
      () => ({ jobs: [] }),
    );
  }

  counts(): Promise<api.JobCounts> {
    return this.#look(
      async (topic, group) => {
        const { lag, leased, retrying, dead, expired } = await this.#mq.group(topic, group);
        const { delayed } = await this.#mq.topic(topic);
        return { delayed, waiting: Math.max(0, lag - leased - retrying), leased, retrying, dead, expired };
      },
      () => ({ ...NO_JOBS }),
    );
  }

  async workers(): Promise<api.WorkerInfo[]> {
    return (await unlessMissing(this.#mq.workers(this.topic, this.group))) ?? [];
  }

  async schedule(name: string, timing: api.Timing, data: Input, options = {}): Promise<api.ScheduleInfo> {
    checkName("schedule", name);
    checkNames(checkObject(timing, "The timing is"), TIMING_OPTIONS);
    checkNames(options, SCHEDULED_OPTIONS);
    const body = bodyOf(data);
    // No add will notice a deletion for its jobs, and this call is rare enough to look first.
    const checks = Promise.all([checkData(this.#schema, body), this.#isSetUp && this.#setUpIfDeleted()]);
    return this.#write(checks, { ...options, ...timing, body }, (given) =>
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

  #onJob<T>(id: string, call: GroupCall<T>): Promise<T> {
    return this.#look(
      (...name) => {
        checkJobId(id);
        return call(...name);
      },
      () => {
        throw messageNotFound(id);
      },
    );
  }

  /** Never sets up. `whenUnused` answers if there is neither a group nor a message, since it would be false of any. */
  async #look<T>(call: GroupCall<T>, whenUnused: () => T, mayRetry = true): Promise<T> {
    const settingUp = this.#settingUp;
    const mayAppear = mayRetry && (settingUp !== undefined || this.#recheck.isPending);
    try {
      return await call(this.topic, this.group);
    } catch (error) {
      if (!isMissing(error)) throw error;
      if (mayAppear) {
        // An earlier call is making the group, or an add has made the topic again and its check will.
        await Promise.allSettled([settingUp, this.#recheck.now()]);
        return this.#look(call, whenUnused, false);
      }
      if (this.#reach.group) this.#isSetUp = false;
      const topic = await unlessMissing(this.#mq.topic(this.topic));
      if (topic && !isEmpty(topic)) throw error;
      return whenUnused();
    }
  }

  /** Leaves the settings of a group that exists alone. */
  async #onGroup<T>(call: GroupCall<T>): Promise<T> {
    try {
      return await call(this.topic, this.group);
    } catch (error) {
      if (!isMissing(error)) throw error;
    }
    await this.#setUpAnew();
    return call(this.topic, this.group);
  }

  /** `addedAt` is when the first job was stored that may have come after a deletion. */
  async #setUpIfDeleted(addedAt?: number): Promise<void> {
    if (!this.#reach.topic) return;
    const topic = await unlessMissing(this.#mq.topic(this.topic));
    const isIntact =
      topic &&
      topic.keepUnconsumed !== null &&
      (!this.#reach.group || (await unlessMissing(this.#mq.group(this.topic, this.group))));
    if (isIntact) return;
    this.#isSetUp = false;
    // A topic that was deleted after the add stays deleted.
    if (!topic && addedAt !== undefined) return;
    const { from } = this.#settings;
    await this.#setUpAnew(String(from).toLowerCase() === "latest" ? addedAt : undefined);
  }

  /** Calls at the same time share one try. `from` takes the place of the handle's own. */
  #setUpAnew(from?: number): Promise<void> {
    this.#settingUp ??= this.#setUp(from).finally(() => {
      this.#settingUp = undefined;
    });
    return this.#settingUp;
  }

  async #setUp(from: number | undefined): Promise<void> {
    const settings = from === undefined ? this.#settings : { ...this.#settings, from };
    this.#reach = {
      topic: await setUpTopic(this.#mq, this.topic, this.#retention),
      group: await setUpGroup(this.#mq, this.topic, this.group, settings),
    };
    this.#isSetUp = true;
    this.#recheck.noteChecked();
  }
}

function bodyOf(data: unknown): JsonText {
  if (data === undefined)
    throw invalid("The data cannot be stored as JSON: it is undefined", "pass null for a job with no data");
  return new JsonText(jsonOf(data, "data"));
}

function failAt(index: number, error: unknown): never {
  throw error instanceof BrokerError ? inBatch(error, index) : error;
}

function ignore(): void {}
