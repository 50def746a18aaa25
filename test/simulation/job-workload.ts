/**
 * One group at work on plain, delayed and prepared messages. Each delivery is checked as it comes. After some
 * starts an audit drains the group, and every job must then be acknowledged, dead or counted as expired.
 */
import assert from "node:assert/strict";
import type { Delivery, Message, Sent } from "../../src/api/types.ts";
import { hasCode } from "../../src/runtime/errors.ts";
import type { Store } from "../../src/store/store.ts";
import { Calls, type Fact, newFact } from "./calls.ts";
import {
  agesFrom,
  checkDelivery,
  checkSighting,
  isParked,
  JOBS,
  type Job,
  type Lease,
  mayBeDone,
  mayEnter,
  mayExpire,
  mayHoldKey,
  mustBeOpen,
  mustEnter,
  mustHoldKey,
  type Verdict,
} from "./job-model.ts";
import type { Random } from "./random.ts";
import type { Scenario } from "./scenario.ts";
import { checkTimes } from "./time-rules.ts";
import type { Life, Stop, Workload } from "./workload.ts";

const GROUP = "workers";
const QUEUES = 2;
const LONGEST_WAIT_MS = 15_000;
const JOBS_IN_AN_AUDIT = 8;
const REFUSALS = [
  "overloaded",
  // A commit or a cancellation that waits for the check of losses when the broker closes.
  "stopping",
  "store_full",
  "idempotency_conflict",
  "already_delivered",
  "message_not_found",
  "transaction_ended",
  "transaction_not_found",
];

function isVisible({ broker: { store } }: Life, queue: number, offset: number): Promise<boolean> {
  return store.reader.readOne(store.queues.of(JOBS, queue), offset).then(Boolean, () => false);
}

interface InHand {
  readonly delivery: Delivery;
  readonly job: Job;
  readonly lease: Lease;
}

export class JobWorkload implements Workload {
  readonly #random: Random;
  readonly #hazards: Scenario["hazards"];
  readonly #calls: Calls;
  readonly #retentionMs: number;
  readonly #transactionMs: number;
  /** Since the last audit, by body. */
  readonly #jobs = new Map<string, Job>();
  #audited = { offsets: Array.from({ length: QUEUES }, () => 0), expired: 0 };
  #inHand: InHand[] = [];
  #sent = 0;

  constructor(random: Random, { settings, hazards }: Scenario) {
    this.#random = random;
    this.#hazards = hazards;
    this.#calls = new Calls(settings.flush === "sync", REFUSALS);
    this.#retentionMs = settings.retention as number;
    this.#transactionMs = settings.transactionTimeout;
  }

  async act(life: Life): Promise<void> {
    const random = this.#random;
    const roll = random.below(100);
    let answer: Promise<unknown>;
    if (this.#hazards.has("seeks") && random.chance(0.05)) return this.#seek(life);
    if (roll < 36) answer = this.#send(life);
    else if (roll < 60) answer = this.#receive(life, 1 + random.below(4));
    else if (roll < 86) {
      const some = this.#inHand.splice(random.below(this.#inHand.length), 3);
      answer = Promise.all(
        some.map((each) => {
          const kind = random.pick([
            "ack",
            "ack",
            "retry",
            "retry",
            "dead",
            "dead",
            "release",
            "extend",
          ] as const);
          return kind === "extend" ? this.#extend(life, each) : this.#settle(life, each, kind);
        }),
      );
    } else if (roll < 97) answer = this.#end(life);
    else return void (await this.#redrive(life));
    if (random.chance(0.5)) await life.until(answer);
  }

  noteClosed(): void {
    this.#calls.noteClosed();
  }

  noteStopped(stop: Stop): void {
    this.#calls.noteStopped(stop);
  }

  async check(life: Life): Promise<void> {
    const { broker, clock } = life;
    this.#calls.throwIfBroken();
    if (!(await broker.groups()).some(({ topic }) => topic === JOBS)) {
      assert.equal(this.#sent, 0, "Lost the group");
      await broker.putTopic(JOBS, { queues: QUEUES });
      await broker.putGroup(JOBS, GROUP, { maxAttempts: 1000 });
    }
    await broker.store.flush();
    const open = new Set((await broker.transactions()).map(({ id }) => id));
    for (const job of this.#jobs.values())
      assert.ok(
        open.has(job.id as string) || !mustBeOpen(job, clock.trueNow),
        `Lost a transaction: ${job.body}`,
      );
    await this.#readQueues(life);
    if (this.#jobs.size >= JOBS_IN_AN_AUDIT) await this.#audit(life);
  }

  #send(life: Life): Promise<void> {
    const random = this.#random;
    const prepare = random.chance(0.2);
    const delay = !prepare && random.chance(0.35) ? random.pick([5, 300, 4000, LONGEST_WAIT_MS]) : undefined;
    const sentAt = life.clock.trueNow;
    const job: Job = {
      body: `job ${this.#sent++}`,
      orderKey: random.chance(0.6) ? random.pick(["a", "b", "d"]) : undefined,
      idempotencyKey: this.#chooseKey(),
      prepared: prepare,
      sentAt,
      dueAt: sentAt + (delay ?? 0),
      delayed: delay !== undefined,
      send: newFact(),
      commits: [],
      withdrawals: [],
      verdicts: [],
      keeps: [],
      mayHaveDied: false,
      discarded: false,
    };
    const { orderKey, idempotencyKey } = job;
    const earlier = [...this.#jobs.values()].filter(
      (each) => idempotencyKey && each.idempotencyKey === idempotencyKey,
    );
    const holders = earlier.filter(mayHoldKey);
    this.#jobs.set(job.body, job);
    // Each job has a body of its own, so a key that is taken shows as a conflict.
    const message = { orderKey, delay, prepare };
    const sending = (
      idempotencyKey?.startsWith("batch")
        ? life.broker
            .sendBatch(JOBS, [{ body: job.body, ...message }], { idempotencyKey })
            .then(([sent]) => sent as Sent)
        : life.broker.send(JOBS, job.body, { ...message, idempotencyKey })
    ).catch((error: unknown) => {
      if (!hasCode(error, "idempotency_conflict")) throw error;
      assert.ok(holders.length > 0, `An idempotency key outlived its message: ${idempotencyKey}`);
      life.tally.keysRefused++;
      throw error;
    });
    return this.#calls.make(life, job.send, sending, (sent) => {
      const { id, queue, offset, expiresAt } = sent;
      checkTimes(life.clock, sentAt, sent, delay);
      assert.ok(
        !holders.some((each) => mustHoldKey(each, life)),
        `An idempotency key was forgotten: ${idempotencyKey}`,
      );
      if (earlier.some((each) => each.withdrawals.some(({ holds }) => holds))) life.tally.keysFreed++;
      Object.assign(job, { id, expiresAt: expiresAt && Math.min(expiresAt, sentAt + this.#transactionMs) });
      if (offset !== undefined) job.place = { fact: job.send, queue, offset };
    });
  }

  /** A new key, or that of a job since the last audit, above all one that was withdrawn. Half are a batch's. */
  #chooseKey(): string | undefined {
    const random = this.#random;
    if (!this.#hazards.has("idempotencyKeys") || random.chance(0.3)) return undefined;
    const keyed = [...this.#jobs.values()].filter(({ idempotencyKey }) => idempotencyKey);
    const withdrawn = keyed.filter(({ withdrawals }) => withdrawals.length > 0);
    return (
      random.pick(random.pick([[], [], keyed, withdrawn, withdrawn]))?.idempotencyKey ??
      `${this.#sent % 2 ? "batch" : "key"}-${this.#sent}`
    );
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
    return this.#calls.make<unknown>(life, fact, life.broker[method](job.id as string));
  }

  #see(life: Life, message: Message): Job {
    const job = this.#jobs.get(message.text());
    checkSighting(job, message, life);
    if (!job.place?.fact.holds)
      job.place = {
        fact: this.#calls.confirm(life, newFact()),
        queue: message.queue,
        offset: message.offset,
      };
    return job;
  }

  #receive(life: Life, max: number): Promise<void> {
    const fact = newFact();
    const askedAt = life.clock.trueNow;
    const receiving = life.broker.receive(JOBS, GROUP, { max, lease: this.#random.pick([100, 2000]) });
    return this.#calls.make(life, fact, receiving, ({ messages }) => {
      for (const delivery of messages) {
        const job = this.#see(life, delivery);
        checkDelivery(job, delivery, this.#jobs.values(), life);
        job.lease = {
          fact,
          attempt: delivery.attempt,
          askedAt,
          ends: [{ fact, until: delivery.leaseUntil }],
        };
        job.verdicts = [];
        this.#inHand.push({ delivery, job, lease: job.lease });
        life.tally.deliveries++;
        if (delivery.offset < life.broker.store.queues.of(JOBS, delivery.queue).minOffset)
          life.tally.deliveredFromHeld++;
      }
    });
  }

  #settle(life: Life, { delivery, job }: InHand, kind: Exclude<Verdict["kind"], "skip">): Promise<void> {
    const { clock, retention } = life;
    const { receipt, storedAt } = delivery;
    const delay = this.#random.pick([0, 500, LONGEST_WAIT_MS]);
    const fact = newFact();
    const waitMs = kind === "retry" ? delay : kind === "release" ? 0 : Number.POSITIVE_INFINITY;
    job.verdicts.push({ kind, fact, givenAt: clock.trueNow, notBefore: clock.trueNow + waitMs });
    job.mayHaveDied ||= kind === "dead";
    const settlement = {
      ack: { ack: [receipt] },
      release: { release: [receipt] },
      retry: { retry: [{ receipt, delay }] },
      dead: { dead: [{ receipt }] },
    }[kind];
    // A cleaner at work may have found the job still leased, and so have chosen not to hold it.
    const isCleaning = (): boolean =>
      (life.broker.store as Store).tasks.some(({ name, running }) => name === "clean" && running);
    const wasCleaning = isCleaning();
    return this.#calls.make(life, fact, life.broker.settle(JOBS, GROUP, settlement), ({ failed }) => {
      fact.refused = failed.length > 0;
      if (kind === "release" && !fact.refused) life.tally.releases++;
      const enteredAt = clock.isTrustedSince(0) ? storedAt : agesFrom(job, life);
      const isInTime = enteredAt > retention.unconsumedCutoffMs && !wasCleaning && !isCleaning();
      if ((kind === "retry" || kind === "dead") && isInTime) job.keeps.push(fact);
    });
  }

  #extend(life: Life, inHand: InHand): Promise<void> {
    const fact = newFact();
    const lease = this.#random.pick([100, 5000]);
    inHand.lease.ends.push({ fact, until: life.clock.trueNow + lease });
    this.#inHand.push(inHand);
    const extending = life.broker.settle(JOBS, GROUP, {
      extend: [{ receipt: inHand.delivery.receipt, lease }],
    });
    return this.#calls.make(life, fact, extending, ({ failed }) => {
      fact.refused = failed.length > 0;
      if (!fact.refused) life.tally.extensions++;
    });
  }

  async #redrive(life: Life): Promise<Fact> {
    const fact = newFact();
    for (const { verdicts } of this.#jobs.values())
      for (const verdict of verdicts) if (verdict.kind === "dead") verdict.notBefore = 0;
    await life.until(this.#calls.make(life, fact, life.broker.redrive(JOBS, GROUP)));
    return fact;
  }

  /** Until the seek is durable, any job may have been skipped or may come again. After that, each must. */
  async #seek(life: Life): Promise<void> {
    const { broker, clock } = life;
    await life.until(this.#calls.answered);
    // A seek leaves dead letters alone, and the model knows each job in one place.
    if (!(await this.#redrive(life)).holds) return;
    const to = this.#random.pick(["earliest", "earliest", "latest"] as const);
    const jobs = [...this.#jobs.values()];
    const placed = new Set(jobs.filter(({ place }) => place?.fact.holds));
    const skip = (fact: Fact): Verdict[] => [
      { kind: "skip", fact, givenAt: clock.trueNow, notBefore: Number.POSITIVE_INFINITY },
    ];
    for (const job of jobs) Object.assign(job, { verdicts: skip(newFact()), lease: undefined, keeps: [] });
    const seeking = broker.seek(JOBS, GROUP, { to }).then(() => broker.store.flush());
    const fact = newFact();
    await life.until(this.#calls.make(life, fact, seeking));
    if (!fact.holds) return;
    life.tally.seeks++;
    for (const job of jobs) {
      const { queue = 0, offset = -1 } = placed.has(job) && job.place ? job.place : {};
      // A settled job may have left a gap, above one that is still wanted.
      const isReplayed =
        to === "earliest" && offset >= 0 && (await life.until(isVisible(life, queue, offset)));
      if (isReplayed || isParked(job, life)) job.verdicts = [];
      else if (placed.has(job) && to === "latest") job.verdicts = skip(fact);
    }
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
      await Promise.all(this.#inHand.map((each) => this.#settle(life, each, "ack")));
    } while (this.#inHand.length > 0 && life.isAlive());
    this.#calls.throwIfBroken();
  }

  /** Lets every lease, delay, retry and transaction run out, while the cleaner works on what holds them. */
  async #runOut(life: Life): Promise<void> {
    const { broker, clock } = life;
    const { timers, transactions } = broker.services.state;
    await this.#drain(life);
    clock.skip(this.#retentionMs);
    await broker.clean();
    for (const job of this.#jobs.values())
      if (mustBeOpen(job, clock.trueNow) && this.#random.chance(0.7)) await this.#endBy(life, job, "commit");
    await this.#drain(life);
    // What was given a due time while the store was misled keeps it.
    clock.skip(clock.latestBelieved - clock.trueNow + LONGEST_WAIT_MS + 1);
    await Promise.all([broker.clean(), clock.advance(1000)]);
    for (let waits = 0; timers.count + transactions.open.size > 0 && life.isAlive(); waits++) {
      assert.ok(waits < 200, "Lost a timer, or left a transaction open");
      await clock.advance(10);
    }
    await broker.store.flush();
    await this.#drain(life);
  }

  async #audit(life: Life): Promise<void> {
    const { broker, tally } = life;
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
    this.#balance(jobs, entered, expired - this.#audited.expired, life);

    await broker.discard(JOBS, GROUP);
    if (this.#hazards.has("seeks")) await this.#expireAll(life);
    await broker.store.flush();
    const { quota, state } = broker.services;
    const othersHold = [...state.groups].some(
      ({ id, pending, dead }) => id.topic !== JOBS && pending.size + dead.size > 0,
    );
    assert.ok(othersHold || quota.usedBytes === 0, "The quota counts what is gone");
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

  /** So that no seek can bring back a job that the model has forgotten. */
  async #expireAll({ broker, clock, isAlive }: Life): Promise<void> {
    for (let retentions = 0; isAlive(); retentions++) {
      const { queues } = await broker.topic(JOBS);
      if (queues.every(({ minOffset, maxOffset }) => minOffset === maxOffset)) return;
      assert.ok(retentions < 4, "Settled messages outlive their retention");
      clock.skip(this.#retentionMs);
      await broker.clean();
    }
  }

  #balance(jobs: Job[], entered: number, expired: number, life: Life): void {
    assert.ok(entered >= jobs.filter(mustEnter).length, "Lost a job: too few entered the queues");
    assert.ok(entered <= jobs.filter(mayEnter).length, "A message entered its queue twice");
    const missing = jobs.filter((job) => mustEnter(job) && !mayBeDone(job) && !job.discarded);
    for (const job of missing)
      assert.ok(mayExpire(job, life), `Lost a job that could not expire: ${job.body}`);
    assert.ok(missing.length <= expired, `Lost in silence: ${missing.length} jobs, with ${expired} counted`);
    const settled = jobs.filter(
      (job) => job.discarded || job.verdicts.some(({ kind, fact }) => kind === "ack" && fact.holds),
    );
    assert.ok(settled.length + expired <= entered, "A settled message was counted as expired");
  }
}
