/** Compares what a broker says of a group's jobs with the model, which keeps only the states that fit. */
import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import type { JobInfo, ListedState, Message } from "../../src/api/types.ts";
import { hasCode } from "../../src/runtime/errors.ts";
import { matchesIn } from "./archive-files.ts";
import type { Calls } from "./calls.ts";
import { fits, fitsReports, type Job, namesOf, type Phase } from "./limit-model.ts";
import type { Limiter } from "./limit-rules.ts";
import type { Outcomes, Round, Span } from "./rounds.ts";
import type { Life } from "./workload.ts";

export const GROUP = "workers";
export const QUEUES = 2;
export const UNSETTLED: readonly Phase[] = ["fresh", "leased", "failing", "pending"];

const MARKS = /<j\d+>/g;

export const markOf = (serial: number): string => `<j${serial}>`;

export interface LimitRound extends Round {
  readonly jobs: Job[];
  readonly limiter: Limiter;
  readonly tags: readonly string[];
  readonly lifetime: ConstructorParameters<typeof Job>[2];
}

export type Ask = <T>(make: () => Promise<T>, outcomes?: Outcomes<T>) => Promise<T>;

export function jobOf({ jobs }: LimitRound, message: Message): Job {
  const job = jobs.find(({ traits }) => message.text().startsWith(traits.mark));
  assert.ok(job, `Invented: ${message.text()}`);
  assert.deepEqual(
    [message.id, message.priority ?? 0],
    [job.id ?? message.id, job.traits.priority],
    `A message changed: ${job}`,
  );
  return job;
}

export class GroupCheck {
  readonly #life: Life;
  readonly #round: LimitRound;
  readonly #calls: Calls;
  readonly #ask: Ask;

  constructor(life: Life, round: LimitRound, calls: Calls, ask: Ask) {
    this.#life = life;
    this.#round = round;
    this.#calls = calls;
    this.#ask = ask;
  }

  async survey(): Promise<void> {
    await this.#findMessages();
    for (const job of this.#round.jobs) await this.job(job);
    await this.group();
  }

  async job(job: Job): Promise<void> {
    const { broker } = this.#life;
    const { id } = job;
    if (id === undefined) return;
    const wasRefusing = broker.store.writeRefusal !== undefined;
    const asking = (): Promise<JobInfo | undefined> =>
      broker.job(this.#round.topic, GROUP, id).catch((error: unknown) => {
        if (!hasCode(error, "message_not_found")) throw error;
        return undefined;
      });
    await this.#ask(asking, { answered: (info, span) => this.#see(job, info, span, wasRefusing) });
  }

  async group(): Promise<void> {
    const { topic, jobs, limiter, lifetime } = this.#round;
    await this.#ask(() => this.#life.broker.group(topic, GROUP), {
      answered: (info, span) => {
        const limits = limiter.states.filter((each) => isDeepStrictEqual({ ...info, ...each }, info));
        assert.ok(limits.length > 0, `Lost the limits ${JSON.stringify(limiter.states)}`);
        if (limiter.states.length > 1) limiter.set(limits, this.#calls.observe(this.#life));
        // The lag may still count one that was erased, or that expired behind its order key.
        const mayExpire = (job: Job): boolean => !lifetime.keepsUnconsumed && job.isPastRetention(span);
        const mayLag = (job: Job): boolean => job.mayBeErased || mayExpire(job);
        for (const [name, phases] of [
          ["lag", UNSETTLED],
          ["leased", ["leased"]],
          ["dead", ["dead"]],
        ] as const) {
          const least = jobs.filter((job) => job.mustBe(span, ...phases)).length;
          const most = jobs.filter(
            (job) => job.mayBe(span, ...phases) || (name === "lag" && mayLag(job)),
          ).length;
          if (info[name] < least || info[name] > most)
            assert.fail(`The group's ${name} is ${info[name]}, and should be from ${least} to ${most}`);
        }
      },
    });
  }

  async list(state: ListedState, limit: number): Promise<void> {
    const [{ broker, clock }, { topic, jobs }] = [this.#life, this.#round];
    const from = clock.trueNow;
    const listed: JobInfo[] = [];
    let cursor: string | undefined;
    do {
      const page = await this.#ask(() => broker.listJobs(topic, GROUP, { state, limit, cursor }));
      assert.ok(page.jobs.length <= limit, `A page of ${state} jobs is too long`);
      listed.push(...page.jobs);
      ({ cursor } = page);
    } while (cursor);
    const span = { from, to: clock.trueNow };
    for (const job of jobs.filter(({ id }) => id)) {
      const [info, twice] = listed.filter(({ id }) => id === job.id);
      const states = job.during(span);
      const isSure = states.every((each) => namesOf(each, span).every((name) => name === state));
      if (info ? twice || !states.some((each) => fits(each, info, span)) : isSure)
        assert.fail(`The list of ${state} jobs has ${JSON.stringify([info, twice])} for ${job}`);
    }
    this.#life.tally.jobLists++;
  }

  scrubbed(): void {
    const scrubbed = this.#round.jobs.filter(({ erasure }) => erasure === "scrubbed");
    if (scrubbed.length === 0) return;
    for (const [mark, path] of matchesIn(this.#life.disk.find("/data"), "/data", MARKS))
      if (scrubbed.some(({ traits }) => traits.mark === mark))
        assert.fail(`An erased job or its result is left after a clean: ${mark} in ${path}`);
  }

  #see(job: Job, info: JobInfo | undefined, span: Span, wasRefusing: boolean): void {
    const { broker, tally } = this.#life;
    const mayBeFailing = wasRefusing || broker.store.writeRefusal !== undefined;
    const named = job
      .during(span)
      .filter((state) => (state.phase !== "failing" || mayBeFailing) && fits(state, info, span));
    const states = named.filter((state) => fitsReports(state, info));
    if (states.length === 0) {
      const what = named.length === 0 ? "state" : "result or progress";
      assert.fail(`A wrong ${what} at ${span.to}: ${JSON.stringify(info)} for ${job}`);
    }
    if (!isDeepStrictEqual(states, job.states)) job.set(states, this.#calls.observe(this.#life));
    tally.jobStates++;
    if (info?.result === undefined) return;
    tally.results++;
    const { queues } = broker.store;
    const inLog = Array.from({ length: QUEUES }, (_, id) => queues.of(this.#round.topic, id).logMinOffset);
    if ((job.offset ?? Infinity) < Math.min(...inLog)) tally.resultsOfArchived++;
  }

  /** Learns offsets, and the ids of messages whose send had no answer. */
  async #findMessages(): Promise<void> {
    const [{ broker }, { topic, jobs }] = [this.#life, this.#round];
    const limit = 1000;
    for (const message of (await this.#ask(() => broker.delayed(topic, { limit }))).messages)
      jobOf(this.#round, message).id = message.id;
    // A timer that has just fired shows in its queue once that is acknowledged.
    await this.#ask(() => broker.store.acknowledge());
    for (let queue = 0; queue < QUEUES; queue++)
      for (const message of (await this.#ask(() => broker.read(topic, { queue, limit }))).messages)
        Object.assign(jobOf(this.#round, message), { id: message.id, offset: message.offset });
    for (const job of jobs)
      if (!job.id && job.states.length > 1)
        job.set(
          job.states.filter(({ phase }) => phase === "gone"),
          this.#calls.observe(this.#life),
        );
  }
}
