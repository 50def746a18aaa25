/**
 * One group at work on plain, delayed and prepared messages. Each delivery is checked as it comes. After some
 * starts an audit drains the group, and every job must then be acknowledged, dead or counted as expired.
 */
import assert from "node:assert/strict";
import type { BrokerSettings } from "../../src/broker/settings.ts";
import type { Delivery, Message } from "../../src/client/types.ts";
import { hasCode } from "../../src/runtime/errors.ts";
import {
  checkDelivery,
  checkSighting,
  type Fact,
  JOBS,
  type Job,
  mayBeAcknowledged,
  mayEnter,
  mayExpire,
  mustBeOpen,
  mustEnter,
  type Verdict,
} from "./job-model.ts";
import type { Random } from "./random.ts";
import type { Life, Stop, Workload } from "./workload.ts";

const GROUP = "workers";
const QUEUES = 2;
const LONGEST_WAIT_MS = 15_000;
const JOBS_IN_AN_AUDIT = 8;
const REFUSALS = [
  "overloaded",
  "store_full",
  "already_delivered",
  "message_not_found",
  "transaction_ended",
  "transaction_not_found",
];

const newFact = (): Fact => ({ refused: false, holds: false });

export class JobWorkload implements Workload {
  readonly #random: Random;
  readonly #isSync: boolean;
  readonly #retentionMs: number;
  /** Since the last audit, by body. */
  readonly #jobs = new Map<string, Job>();
  #audited = { offsets: Array.from({ length: QUEUES }, () => 0), expired: 0 };
  #inHand: Delivery[] = [];
  /** Under `async`: what was answered, and where the log then ended. */
  #unflushed: [Fact, logEnd: number][] = [];
  readonly #errors: unknown[] = [];
  #sent = 0;

  constructor(random: Random, settings: BrokerSettings) {
    this.#random = random;
    this.#isSync = settings.flush === "sync";
    this.#retentionMs = settings.retention as number;
  }

  async act(life: Life): Promise<void> {
    const random = this.#random;
    const roll = random.below(100);
    let answer: Promise<unknown>;
    if (roll < 36) answer = this.#send(life);
    else if (roll < 60) answer = this.#receive(life, 1 + random.below(4));
    else if (roll < 86) {
      const some = this.#inHand.splice(random.below(this.#inHand.length), 3);
      answer = Promise.all(
        some.map((each) => this.#settle(life, each, random.pick(["ack", "retry", "dead"]))),
      );
    } else if (roll < 97) answer = this.#end(life);
    else {
      for (const { verdicts } of this.#jobs.values())
        for (const verdict of verdicts) if (verdict.kind === "dead") verdict.notBefore = 0;
      await life.until(this.#call(life, newFact(), life.broker.redrive(JOBS, GROUP)));
      return;
    }
    if (random.chance(0.5)) await life.until(answer);
  }

  noteClosed(): void {
    this.#unflushed = [];
  }

  noteStopped({ flushedOffset }: Stop): void {
    for (const [fact, logEnd] of this.#unflushed) fact.holds = logEnd <= flushedOffset;
    this.#unflushed = [];
  }

  async check(life: Life): Promise<void> {
    const { broker, clock } = life;
    if (this.#errors.length > 0) throw this.#errors[0];
    if ((await broker.groups()).length === 0) {
      assert.equal(this.#sent, 0, "Lost the group");
      await broker.putTopic(JOBS, { queues: QUEUES });
      await broker.putGroup(JOBS, GROUP, { maxAttempts: 1000 });
    }
    await broker.store.flusher.flushAll();
    const open = new Set((await broker.transactions()).map(({ id }) => id));
    for (const job of this.#jobs.values())
      assert.ok(
        open.has(job.id as string) || !mustBeOpen(job, clock.now()),
        `Lost a transaction: ${job.body}`,
      );
    await this.#readQueues(life);
    if (this.#jobs.size >= JOBS_IN_AN_AUDIT) await this.#audit(life);
  }

  /** Resolves whatever the answer. A broken rule is kept for the next check. */
  #call<T>(life: Life, fact: Fact, call: Promise<T>, then?: (answer: T) => void): Promise<void> {
    const answered = (answer: T): void => {
      if (!life.isAlive()) return;
      then?.(answer);
      if (!fact.refused) this.#confirm(life, fact);
    };
    const failed = (error: unknown): void => {
      if (!life.isAlive()) return;
      fact.refused = !hasCode(error, "outcome_unknown");
      if (!hasCode(error, ...REFUSALS)) life.excuse(error);
    };
    return call.then(answered, failed).catch((error: unknown) => void this.#errors.push(error));
  }

  #confirm(life: Life, fact: Fact): Fact {
    fact.holds = true;
    if (!this.#isSync) this.#unflushed.push([fact, life.broker.store.log.end]);
    return fact;
  }

  #send(life: Life): Promise<void> {
    const random = this.#random;
    const prepare = random.chance(0.2);
    const delay = !prepare && random.chance(0.35) ? random.pick([5, 300, 4000, LONGEST_WAIT_MS]) : undefined;
    const job: Job = {
      body: `job ${this.#sent++}`,
      orderKey: random.chance(0.6) ? random.pick(["a", "b", "d"]) : undefined,
      prepared: prepare,
      dueAt: life.clock.now() + (delay ?? 0),
      delayed: delay !== undefined,
      send: newFact(),
      commits: [],
      withdrawals: [],
      verdicts: [],
      keeps: [],
      mayHaveDied: false,
      discarded: false,
    };
    this.#jobs.set(job.body, job);
    const sending = life.broker.send(JOBS, job.body, { orderKey: job.orderKey, delay, prepare });
    return this.#call(life, job.send, sending, ({ id, queue, offset, expiresAt }) => {
      Object.assign(job, { id, expiresAt });
      if (offset !== undefined) job.place = { fact: job.send, queue, offset };
    });
  }

  /** Commits, rolls back or cancels, whether or not it is too late. */
  async #end(life: Life): Promise<void> {
    const job = this.#random.pick(
      [...this.#jobs.values()].filter((each) => each.id && (each.prepared || each.delayed)),
    );
    if (!job?.id) return;
    await this.#endBy(
      life,
      job,
      job.delayed ? "cancel" : this.#random.pick(["commit", "commit", "rollback"]),
    );
  }

  #endBy(life: Life, job: Job, method: "commit" | "rollback" | "cancel"): Promise<void> {
    const fact = newFact();
    (method === "commit" ? job.commits : job.withdrawals).push(fact);
    return this.#call<unknown>(life, fact, life.broker[method](job.id as string));
  }

  #see(life: Life, message: Message): Job {
    const job = this.#jobs.get(message.text());
    checkSighting(job, message);
    if (!job.place?.fact.holds)
      job.place = { fact: this.#confirm(life, newFact()), queue: message.queue, offset: message.offset };
    return job;
  }

  #receive(life: Life, max: number): Promise<void> {
    const fact = newFact();
    const receiving = life.broker.receive(JOBS, GROUP, { max, lease: this.#random.pick([100, 2000]) });
    return this.#call(life, fact, receiving, ({ messages }) => {
      const nowMs = life.clock.now();
      for (const delivery of messages) {
        const job = this.#see(life, delivery);
        checkDelivery(job, delivery, this.#jobs.values(), nowMs, nowMs - this.#retentionMs);
        job.lease = { fact, attempt: delivery.attempt, until: delivery.leaseUntil };
        job.verdicts = [];
        this.#inHand.push(delivery);
        life.tally.deliveries++;
        if (delivery.offset < life.broker.store.queues.of(JOBS, delivery.queue).minOffset)
          life.tally.deliveredFromCopies++;
      }
    });
  }

  #settle(life: Life, delivery: Delivery, kind: Verdict["kind"]): Promise<void> {
    const { receipt, storedAt } = delivery;
    const job = this.#jobs.get(delivery.text()) as Job;
    const delay = this.#random.pick([0, 500, LONGEST_WAIT_MS]);
    const fact = newFact();
    const notBefore = kind === "retry" ? life.clock.now() + delay : Number.POSITIVE_INFINITY;
    job.verdicts.push({ kind, fact, notBefore });
    job.mayHaveDied ||= kind === "dead";
    const settlement = {
      ack: { ack: [receipt] },
      retry: { retry: [{ receipt, delay }] },
      dead: { dead: [{ receipt }] },
    }[kind];
    return this.#call(life, fact, life.broker.settle(JOBS, GROUP, settlement), ({ failed }) => {
      fact.refused = failed.length > 0;
      if (kind !== "ack" && life.clock.now() < storedAt + this.#retentionMs) job.keeps.push(fact);
    });
  }

  /** Gives each queue's next offset. */
  async #readQueues(life: Life): Promise<number[]> {
    const offsets: number[] = [];
    for (const [queue, audited] of this.#audited.offsets.entries()) {
      const { messages, maxOffset } = await life.broker.read(JOBS, { queue, limit: 1000 });
      for (const message of life.isAlive() ? messages : [])
        if (message.offset >= audited) this.#see(life, message);
      offsets.push(maxOffset);
    }
    return offsets;
  }

  async #drain(life: Life): Promise<void> {
    do {
      this.#inHand = [];
      await this.#receive(life, 20);
      await Promise.all(this.#inHand.map((delivery) => this.#settle(life, delivery, "ack")));
    } while (this.#inHand.length > 0 && life.isAlive());
    if (this.#errors.length > 0) throw this.#errors[0];
  }

  /** Lets every lease, delay, retry and transaction run out, while the cleaner works on what holds them. */
  async #runOut(life: Life): Promise<void> {
    const { broker, clock } = life;
    const { timers, transactions } = broker.services.journal.state;
    await this.#drain(life);
    clock.set(clock.now() + this.#retentionMs);
    await broker.clean();
    for (const job of this.#jobs.values())
      if (mustBeOpen(job, clock.now()) && this.#random.chance(0.7)) await this.#endBy(life, job, "commit");
    await this.#drain(life);
    clock.set(clock.now() + LONGEST_WAIT_MS + 1);
    await Promise.all([broker.clean(), clock.advance(1000)]);
    for (let waits = 0; timers.count + transactions.open.size > 0 && life.isAlive(); waits++) {
      assert.ok(waits < 200, "Lost a timer, or left a transaction open");
      await clock.advance(10);
    }
    await broker.store.flusher.flushAll();
    await this.#drain(life);
  }

  async #audit(life: Life): Promise<void> {
    const { broker, clock, tally } = life;
    await this.#runOut(life);
    await broker.clean();
    const dead = (await broker.dead(JOBS, GROUP, { limit: 1000 })).messages;
    const { lag, expired } = await broker.group(JOBS, GROUP);
    const offsets = await this.#readQueues(life);
    const { tasks } = await broker.status();
    if (!life.isAlive()) return;
    assert.deepEqual(
      tasks.flatMap(({ lastError }) => lastError ?? []),
      [],
    );
    assert.equal(lag, 0, "Lost track: the group is drained and still lags");
    for (const message of dead) this.#see(life, message).discarded = true;
    const entered = offsets.reduce(
      (sum, offset, queue) => sum + offset - (this.#audited.offsets[queue] as number),
      0,
    );
    const jobs = [...this.#jobs.values()];
    this.#balance(jobs, entered, expired - this.#audited.expired, clock.now());

    await broker.discard(JOBS, GROUP);
    await broker.store.flusher.flushAll();
    assert.equal(broker.services.quota.usedBytes, 0, "The quota counts what is gone");
    if (!life.isAlive()) return;
    tally.audits++;
    tally.jobsAudited += jobs.length;
    tally.timersFired += jobs.filter((job) => job.delayed && job.place).length;
    tally.commits += jobs.filter((job) => job.prepared && job.place).length;
    tally.deadLetters += dead.length;
    tally.jobsExpired += expired - this.#audited.expired;
    this.#audited = { offsets, expired };
    this.#jobs.clear();
  }

  #balance(jobs: Job[], entered: number, expired: number, nowMs: number): void {
    assert.ok(entered >= jobs.filter(mustEnter).length, "Lost a job: too few entered the queues");
    assert.ok(entered <= jobs.filter(mayEnter).length, "A message entered its queue twice");
    const missing = jobs.filter((job) => mustEnter(job) && !mayBeAcknowledged(job) && !job.discarded);
    for (const job of missing)
      assert.ok(mayExpire(job, nowMs - this.#retentionMs), `Lost a job that could not expire: ${job.body}`);
    assert.ok(missing.length <= expired, `Lost in silence: ${missing.length} jobs, with ${expired} counted`);
    const settled = jobs.filter(
      (job) => job.discarded || job.verdicts.some(({ kind, fact }) => kind === "ack" && fact.holds),
    );
    assert.ok(settled.length + expired <= entered, "A settled message was counted as expired");
  }
}
