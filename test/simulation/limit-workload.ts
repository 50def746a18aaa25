/**
 * One group with priorities, limits and results, and every call that acts on a single job. The model keeps the states
 * that each job may be in. A call maps them, a call in doubt adds to them, and each answer must fit one of them.
 */
import assert from "node:assert/strict";
import { LISTED_STATES } from "../../src/api/job-states.ts";
import type { Delivery, Settled, Settlement } from "../../src/api/types.ts";
import { nextTurn } from "../../src/runtime/clock.ts";
import { hasCode } from "../../src/runtime/errors.ts";
import { ifAlive, newFact } from "./calls.ts";
import { GROUP, GroupCheck, jobOf, type LimitRound, markOf, QUEUES, UNSETTLED } from "./limit-checks.ts";
import { GONE, Job, MAX_ATTEMPTS, type State } from "./limit-model.ts";
import { Limiter, type Limits, mayBeDelivered, NO_LIMITS } from "./limit-rules.ts";
import type { Random } from "./random.ts";
import { instant, type Round, RoundWorkload, type Span } from "./rounds.ts";
import type { Scenario } from "./scenario.ts";
import type { Life, Stop } from "./workload.ts";

const JOBS_IN_A_ROUND = 24;
const LONGEST_WAIT_MS = 8000;
const REFUSALS = [
  "job_ended",
  "message_not_found",
  "quota_exceeded",
  "transaction_ended",
  "transaction_not_found",
];
const POLICIES = [
  { retention: "forever", keepUnconsumed: false },
  { retention: 0, keepUnconsumed: true },
  { retention: 20_000, keepUnconsumed: true },
  { retention: 6000, keepUnconsumed: false },
] as const;
const VERBS = ["ack", "ack", "ack", "retry", "dead", "release", "release", "extend", "extend"] as const;

type Verb = (typeof VERBS)[number];
/** What a call makes of one state. None means that the call cannot have succeeded in it. */
type Effect = (state: State, span: Span, job: Job) => State[];

const after = ({ from, to }: Span, ms: number): Span => ({ from: from + ms, to: to + ms });

/** Answers that share a flush come in any order. A receipt tells where in the log its lease lies. */
const leasedAtOffset = ({ receipt }: Delivery): number => Number(/-(\d+)\./.exec(receipt)?.[1]);

export class LimitWorkload extends RoundWorkload<LimitRound> {
  readonly #random: Random;
  readonly #scenario: Scenario;
  #inHand: [Job, receipt: string][] = [];
  #serial = 0;

  constructor(random: Random, scenario: Scenario) {
    super("limits-", scenario, REFUSALS);
    this.#random = random;
    this.#scenario = scenario;
  }

  override noteStopped(stop: Stop): void {
    super.noteStopped(stop);
    this.round?.limiter.noteStopped();
    for (const job of this.round?.jobs ?? []) {
      job.noteStopped();
      job.offset = undefined;
    }
  }

  protected override leavesUnderWay(): boolean {
    return this.#random.chance(0.5);
  }

  protected async begin(life: Life, round: Round): Promise<LimitRound> {
    const { broker, retention: store } = life;
    const policy = this.#random.pick(POLICIES);
    const { retention, keepUnconsumed } = policy;
    const tags = this.#random.pick([[], [], ["red"]]);
    const limits = this.#drawLimits(this.#drawLimits(NO_LIMITS));
    // The backoff has a jitter that no seed decides.
    const options = { ...limits, tags, maxAttempts: MAX_ATTEMPTS, backoff: { initial: 0, max: 0 } };
    await this.call(life, () => broker.putTopic(round.topic, { ...policy, queues: QUEUES }));
    await this.call(life, () => broker.putGroup(round.topic, GROUP, options));
    const jobs: Job[] = [];
    const lifetime = {
      keepsUnconsumed: keepUnconsumed,
      canHold: this.#scenario.settings.maxSize === undefined,
      cutoffAt: (nowMs: number) =>
        retention === "forever" ? -Infinity : Math.max(nowMs - retention, store.droppableUpToMs),
    };
    this.#inHand = [];
    return { ...round, jobs, tags, lifetime, limiter: new Limiter(limits, jobs) };
  }

  protected async afterStart(life: Life, round: LimitRound): Promise<void> {
    const check = this.#checkOf(life, round);
    check.scrubbed();
    await check.survey();
    // This is when a limit is most easily forgotten.
    if (this.#random.chance(0.5)) await this.#receive(life, round);
    if (round.jobs.length >= JOBS_IN_A_ROUND && this.#random.chance(0.5)) await this.#audit(life, round);
  }

  protected async step(life: Life, round: LimitRound): Promise<void> {
    const random = this.#random;
    const check = this.#checkOf(life, round);
    for (let steps = 1 + random.below(5); steps > 0; steps--) {
      if (round.limiter.states.length > 1) await check.group();
      const known = round.jobs.filter(({ id }) => id);
      const job = random.pick(random.pick([known, known.slice(-6)]));
      const roll = random.below(100);
      if (this.#scenario.hazards.has("seeks") && random.chance(0.03)) await this.#seek(life, round);
      else if (!job || (roll < 16 && round.jobs.length < 2 * JOBS_IN_A_ROUND))
        for (let count = 1 + random.below(4); count > 0; count--) await this.#send(life, round);
      else if (roll < 42) await this.#receive(life, round);
      else if (roll < 66) for (let count = 2; count > 0; count--) await this.#settleOne(life, round);
      else if (roll < 70) await this.#putLimits(life, round, this.#drawLimits(round.limiter.limits));
      else if (roll < 74) await this.#promote(life, round, job);
      else if (roll < 78) await this.#remove(life, round, job);
      else if (roll < 81) await this.#endDead(life, round, random.pick(["redrive", "redrive", "discard"]));
      else if (roll < 83) await this.#erase(life, round, job);
      else if (roll < 85) await this.#clean(life, round);
      else if (roll < 87) await this.#commit(life, round);
      else if (roll < 91) await ifAlive(life, life.clock.advance(random.pick([1, 99, 100, 300, 500])));
      else if (roll < 95) await check.list(random.pick(LISTED_STATES), random.pick([1, 3, 100]));
      else await check.survey();
    }
  }

  #checkOf(life: Life, round: LimitRound): GroupCheck {
    return new GroupCheck(life, round, this.calls, (make, outcomes) => this.call(life, make, outcomes));
  }

  #drawLimits(before: Limits): Limits {
    const random = this.#random;
    const rate = (most: number): Limits["rate"] =>
      random.chance(0.3) ? null : { max: 1 + random.below(most), per: random.pick([100, 1000, 3000]) };
    return {
      ...before,
      ...random.pick<Partial<Limits>>([
        { timeout: random.pick([null, 300, 2500]) },
        { maxLeased: random.pick([null, 1, 3, 5]) },
        { perKey: random.pick([1, 2, 3]) },
        { rate: rate(6) },
        { keyRate: rate(2) },
      ]),
    };
  }

  /** Padded, so that a power cut can tear it. */
  #report({ traits }: Job): unknown {
    return { of: traits.mark, serial: this.#serial++, pad: "r".repeat(this.#random.pick([0, 600])) };
  }

  /** `tookEffect` tells from the answer whether it did. */
  #change<T>(
    life: Life,
    jobs: readonly Job[],
    make: () => Promise<T>,
    effect: Effect,
    tookEffect = (_: T, __: Span) => true,
  ): Promise<T> {
    const changed = (job: Job, span: Span): State[] =>
      job.during(span).flatMap((state) => effect(state, span, job));
    return this.call(life, make, {
      answered: (answer, span) => {
        if (!tookEffect(answer, span)) return;
        const fact = this.calls.confirm(life, newFact());
        for (const job of jobs) {
          const states = changed(job, span);
          if (states.length === 0) assert.fail(`A call should have been refused at ${span.to} for ${job}`);
          job.set(states, fact);
        }
      },
      inDoubt: (span, error) => {
        for (const job of jobs) {
          if (hasCode(error, "job_ended", "message_not_found") && job.mustBe(span, "parked", ...UNSETTLED))
            assert.fail(`A call was refused with "${error}" for ${job}`);
          job.set([...job.states, ...changed(job, span)]);
        }
      },
    });
  }

  /** Sometimes makes a call that ends a job beside a receive, which may come before or after it. */
  async #racing<T>(life: Life, round: LimitRound, job: Job, end: Effect, make: () => Promise<T>): Promise<T> {
    if (!this.#random.chance(0.25)) return make();
    const now = instant(life.clock.trueNow);
    job.set([...job.states, ...job.during(now).flatMap((state) => end(state, now, job))]);
    const afterSomeTurns = async (): Promise<void> => {
      for (let turns = this.#random.below(4); turns > 0; turns--) await ifAlive(life, nextTurn());
    };
    const ending = afterSomeTurns().then(make);
    // Of two receives, the second could take the place that the job had in the first.
    const receiving = afterSomeTurns().then(() => this.#receive(life, round, 1));
    await Promise.allSettled([ending, receiving]);
    await receiving.catch((error: unknown) => this.calls.excuse(life, error));
    life.tally.races++;
    return ending;
  }

  async #send(life: Life, round: LimitRound): Promise<void> {
    const random = this.#random;
    const prepare = random.chance(0.1);
    const delay = !prepare && random.chance(0.2) ? random.pick([5, 700, LONGEST_WAIT_MS]) : undefined;
    const [mark, tag] = [markOf(this.#serial++), random.pick(["red", "red", "red", "blue"])];
    const [priority, orderKey] = [
      random.pick([0, 0, 0, 3, 3, 9]),
      random.pick([undefined, "a", "a", "b", "d"]),
    ];
    const isFiltered = round.tags.length > 0 && !round.tags.includes(tag);
    const job = new Job(
      { mark, priority, orderKey, isFiltered, isDelayed: delay !== undefined },
      life.clock.trueNow + (delay ?? 0),
      round.lifetime,
    );
    round.jobs.push(job);
    const body = mark.padEnd(random.below(this.#scenario.hazards.has("maxSize") ? 12_000 : 300), "z");
    const options = {
      priority,
      orderKey,
      tag,
      delay,
      prepare,
      queue: orderKey ? undefined : random.below(QUEUES),
    };
    const sent: Effect = (_, span) => {
      if (prepare) return [{ phase: "prepared", attempt: 0 }];
      return [delay && !isFiltered ? { phase: "parked", attempt: 0, due: after(span, delay) } : job.entering];
    };
    await this.#change(
      life,
      [job],
      () => life.broker.send(round.topic, body, options),
      sent,
      ({ id, offset }) => {
        Object.assign(job, { id, offset });
        return true;
      },
    );
    if (prepare && random.chance(0.6)) await this.#commit(life, round);
  }

  async #commit(life: Life, { jobs }: LimitRound): Promise<void> {
    const job = jobs.findLast(({ id, states }) => id && states.every(({ phase }) => phase === "prepared"));
    if (!job) return;
    const committed: Effect = (state) => [state.phase === "prepared" ? job.entering : state];
    await this.#change(life, [job], () => life.broker.commit(job.id as string), committed);
  }

  /** Some come at once, and must share what the limits allow. Gives how many jobs came. */
  async #receive(
    life: Life,
    round: LimitRound,
    receivers = this.#random.pick([1, 1, 2, 3]),
  ): Promise<number> {
    const random = this.#random;
    const { topic, jobs, limiter } = round;
    const { timeout } = limiter.limits;
    const [max, lease, worker] = [
      1 + random.below(4),
      random.pick([100, 2000, 5000]),
      random.pick(["w", undefined]),
    ];
    const leaseMs = Math.min(lease, timeout ?? lease);
    const leased = (job: Job, span: Span, receipt?: string): State[] =>
      job
        .during(span)
        .filter((state) => mayBeDelivered(state, span))
        .map((state) => ({
          ...state,
          phase: "leased",
          attempt: state.attempt + 1,
          due: after(span, leaseMs),
          timesOutAt: span.from + (timeout ?? Infinity),
          timesOut: leaseMs === timeout,
          receipt,
          worker,
        }));
    const take = (delivery: Delivery, call: Span): void => {
      const { id, offset, attempt, receipt, leaseUntil } = delivery;
      const [job, atMs] = [jobOf(round, delivery), leaseUntil - leaseMs];
      assert.ok(atMs >= call.from && atMs <= call.to, `A lease has the wrong length: ${job}`);
      const states = leased(job, instant(atMs), receipt).filter((state) => state.attempt === attempt);
      if (states.length === 0)
        assert.fail(`A job was delivered out of turn at ${atMs}, for attempt ${attempt}: ${job}`);
      limiter.checkDelivery(job, offset, atMs, call);
      const fact = this.calls.confirm(life, newFact());
      Object.assign(job, { id, offset }).set(states, fact);
      limiter.count(job, atMs, fact);
      this.#inHand.push([job, receipt]);
      life.tally.limitedDeliveries++;
    };
    const pages: Delivery[][] = [];
    const receive = async (): Promise<void> =>
      void pages.push((await life.broker.receive(topic, GROUP, { max, lease, worker })).messages);
    const receiveAll = async (): Promise<void> => {
      for (const outcome of await Promise.allSettled(Array.from({ length: receivers }, receive)))
        if (outcome.status === "rejected") throw outcome.reason;
    };
    await this.call(life, receiveAll, {
      answered: (_, span) => {
        for (const delivery of pages.flat().sort((a, b) => leasedAtOffset(a) - leasedAtOffset(b)))
          take(delivery, span);
        if (pages.every((page) => page.length > 0)) return;
        limiter.checkNoneWithheld(span);
        if (jobs.some((job) => job.mustBe(span, "fresh"))) life.tally.receivesHeldBack++;
      },
      inDoubt: (span) => {
        for (let count = 0; count < receivers; count++)
          for (const job of jobs) job.set([...job.states, ...leased(job, span)]);
        limiter.countInDoubt(max * receivers, span.to);
      },
    });
    return pages.flat().length;
  }

  async #settleOne(life: Life, round: LimitRound): Promise<void> {
    const [inHand] = this.#inHand.splice(-1 - this.#random.below(Math.min(4, this.#inHand.length)), 1);
    if (!inHand) return;
    const verb = this.#random.pick(VERBS);
    if (verb === "extend") this.#inHand.push(inHand);
    await this.#settle(life, round, ...inHand, verb);
    if (this.#random.chance(0.3)) await this.#checkOf(life, round).job(inHand[0]);
  }

  async #settle(life: Life, round: LimitRound, job: Job, receipt: string, verb: Verb): Promise<void> {
    const [random, { broker, tally }] = [this.#random, life];
    const report = random.chance(0.7) ? this.#report(job) : undefined;
    const [delay, lease] = [random.pick([0, 500, LONGEST_WAIT_MS]), random.pick([100, 3000])];
    const settlement: Settlement = {
      ack: { ack: [{ receipt, result: report }] },
      retry: { retry: [{ receipt, delay }] },
      dead: { dead: [{ receipt }] },
      release: { release: [{ receipt, delay }] },
      extend: { extend: [{ receipt, lease, progress: report }] },
    }[verb];
    const wasFull = broker.store.sendRefusal !== undefined;
    const settled: Effect = (state, span) => {
      const { attempt, progress, timesOutAt = Infinity } = state;
      if (state.receipt !== receipt) return [];
      if (verb === "ack") return [{ phase: "done", attempt, progress, result: report }];
      if (verb === "extend") {
        const { from, to } = after(span, lease);
        const due = { from: Math.min(from, timesOutAt), to: Math.min(to, timesOutAt) };
        // A full store passes over progress.
        const reports = [report ?? progress, ...(wasFull || broker.store.sendRefusal ? [progress] : [])];
        return (span.from < timesOutAt ? [from, to] : []).flatMap((end) =>
          reports.map(
            (each): State => ({
              ...state,
              phase: "leased",
              due,
              timesOut: end >= timesOutAt,
              progress: each,
            }),
          ),
        );
      }
      const isHeld = state.isHeld || ((verb !== "release" || delay > 0) && job.isHeldFrom(span));
      const rest = { progress, isHeld, due: after(span, delay) };
      if (verb === "release") return [{ ...rest, phase: "pending", attempt: attempt - 1 }];
      return [{ ...rest, phase: verb === "dead" || attempt >= MAX_ATTEMPTS ? "dead" : "pending", attempt }];
    };
    const settle = (): Promise<Settled> => broker.settle(round.topic, GROUP, settlement);
    const giveUp = new AbortController();
    const waits = verb === "ack" && job.mustBe(instant(life.clock.trueNow), "leased") && random.chance(0.3);
    const waiting =
      waits && broker.job(round.topic, GROUP, job.id as string, { wait: "2m", signal: giveUp.signal });
    if (waiting) {
      waiting.catch(() => {});
      await this.#checkOf(life, round).job(job);
    }
    try {
      const { failed } = await this.#change(
        life,
        [job],
        () => (verb === "ack" ? this.#racing(life, round, job, settled, settle) : settle()),
        settled,
        (answer, span) => {
          const isLive = job
            .during(span)
            .every((state) => state.phase === "leased" && state.receipt === receipt);
          if (answer.failed.length > 0 && isLive) assert.fail(`A lease was lost before its time: ${job}`);
          if (answer.failed.length === 0 && verb === "extend" && !job.mayBe(span, "leased"))
            round.limiter.checkLeases(job, span);
          return answer.failed.length === 0;
        },
      );
      if (failed.length > 0) return;
      if (verb === "release" && delay > 0) tally.putOff++;
      if (!waiting) return;
      const { state, result } = await ifAlive(life, waiting).catch((error: unknown) => {
        if (hasCode(error, "message_not_found")) assert.fail(`A waiter was not told the end of ${job}`);
        throw error;
      });
      assert.deepEqual([state, result], ["done", report], `A waiter was told the wrong end of ${job}`);
      tally.waiters++;
    } finally {
      giveUp.abort();
    }
  }

  async #putLimits(life: Life, { topic, limiter }: LimitRound, limits: Limits): Promise<void> {
    limiter.noteChanging(limits);
    await this.call(life, () => life.broker.putGroup(topic, GROUP, limits), {
      answered: () => limiter.set([limits], this.calls.confirm(life, newFact())),
      inDoubt: () => limiter.set([...limiter.states, limits]),
    });
  }

  async #promote(life: Life, round: LimitRound, given: Job): Promise<void> {
    const now = instant(life.clock.trueNow);
    const waiting = round.jobs.filter((each) => each.id && each.mustBe(now, "parked", "pending"));
    const job = this.#random.pick([given, ...waiting]);
    job.entersAt = Math.min(job.entersAt, now.from);
    const promoted: Effect = (state, span) => {
      if (state.phase === "parked") return [job.entering];
      return [state.phase === "pending" ? { ...state, due: { from: 0, to: span.to } } : state];
    };
    await this.#change(
      life,
      [job],
      () => life.broker.promote(round.topic, GROUP, job.id as string),
      promoted,
    );
    life.tally.promotions++;
  }

  async #remove(life: Life, round: LimitRound, job: Job): Promise<void> {
    const removed: Effect = (state) => {
      if (["done", "forgotten", "prepared"].includes(state.phase)) return [];
      const { phase, progress } = state;
      return [phase === "gone" ? state : { phase: "skipped", attempt: 0, progress, wasRemoved: true }];
    };
    const remove = (): Promise<void> => life.broker.removeJob(round.topic, GROUP, job.id as string);
    await this.#change(life, [job], () => this.#racing(life, round, job, removed, remove), removed);
    life.tally.removals++;
  }

  async #endDead(life: Life, { topic, jobs }: LimitRound, method: "redrive" | "discard"): Promise<void> {
    const ended: Effect = (state) => {
      if (state.phase !== "dead") return [state];
      return [{ ...state, attempt: 0, due: instant(0), phase: method === "redrive" ? "pending" : "skipped" }];
    };
    await this.#change<unknown>(life, jobs, () => life.broker[method](topic, GROUP), ended);
  }

  async #seek(life: Life, round: LimitRound): Promise<void> {
    const { topic, jobs } = round;
    // A seek leaves dead letters alone, and the model knows each job in one place.
    await this.#endDead(life, round, "redrive");
    if (
      jobs.some(({ states }) =>
        states.some(({ phase, attempt }) => attempt >= MAX_ATTEMPTS && phase !== "done"),
      )
    )
      return;
    const to = this.#random.pick(["earliest", "earliest", "latest"] as const);
    const sought: Effect = (state, span, job) => {
      const { phase, progress } = state;
      if (to === "latest")
        return [UNSETTLED.includes(phase) ? { phase: "skipped", attempt: 0, progress } : state];
      if (phase === "forgotten") return [GONE];
      if (![...UNSETTLED, "done", "skipped"].includes(phase)) return [state];
      // A removal stands until the group has reached the job, and one that was held is no longer in its queue.
      return [
        { ...job.entering, progress },
        ...(state.wasRemoved ? [state] : []),
        ...(job.isPastRetention(span) ? [GONE] : []),
      ];
    };
    await this.#change(life, jobs, () => life.broker.seek(topic, GROUP, { to }), sought);
  }

  async #erase(life: Life, round: LimitRound, given: Job): Promise<void> {
    const job = this.#random.pick([given, ...round.jobs.filter(({ states }) => states[0]?.result)]);
    job.mayBeErased = true;
    const erase = (): Promise<unknown> => life.broker.erase(round.topic, { ids: [job.id as string] });
    await this.call(life, () => this.#racing(life, round, job, () => [GONE], erase), {
      answered: () => {
        job.set([GONE], { refused: false, holds: true });
        job.erasure ??= "erased";
      },
      // Its reports go first.
      inDoubt: () => {
        const bare = job.states.flatMap((state) => [
          state,
          { ...state, attempt: state.phase === "done" ? 1 : state.attempt },
        ]);
        job.set([
          ...job.states,
          GONE,
          ...bare.map((state) => ({ ...state, progress: undefined, result: undefined })),
        ]);
      },
    });
    if (this.#random.chance(0.5)) await this.#clean(life, round);
  }

  async #clean(life: Life, round: LimitRound): Promise<void> {
    await this.call(life, () => life.broker.clean(), {
      answered: () => {
        for (const job of round.jobs) if (job.erasure) job.erasure = "scrubbed";
        this.#checkOf(life, round).scrubbed();
      },
    });
  }

  /** Ends the round. Under the limits that it has, every job must end. */
  async #audit(life: Life, round: LimitRound): Promise<void> {
    const { clock, broker } = life;
    const check = this.#checkOf(life, round);
    const isOpen = (job: Job): boolean => job.mayBe(instant(clock.trueNow), "parked", ...UNSETTLED);
    this.#inHand = [];
    for (let waits = 0; round.jobs.some(isOpen); waits++) {
      // Timers wait while the store is full.
      if (broker.store.sendRefusal) return this.endRound();
      assert.ok(waits < 3 * JOBS_IN_A_ROUND, `A job never ends: ${round.jobs.find(isOpen)}`);
      clock.skip(3000);
      await ifAlive(life, clock.advance(0));
      while ((await this.#receive(life, round)) > 0 || this.#inHand.length > 0)
        for (const each of this.#inHand.splice(0)) await this.#settle(life, round, ...each, "ack");
      for (const job of round.jobs.filter(isOpen)) await check.job(job);
    }
    await this.#clean(life, round);
    await check.survey();
    await this.#receive(life, round);
    const { lag } = await this.call(life, () => broker.group(round.topic, GROUP));
    assert.equal(lag, 0, "Lost track: the group is drained and still lags");
    life.tally.rounds++;
    this.endRound();
  }
}
