import { type Cancel, type Clock, nextTurn, sleep } from "../runtime/clock.ts";
import { deferred } from "../runtime/deferred.ts";
import { BrokerError, hasCode, messageOf, quote, stopping } from "../runtime/errors.ts";
import { parseDuration } from "../runtime/units.ts";
import { Attempt, acknowledgedLate, type Extend, leaseLost, timedOut } from "./attempt.ts";
import { failureText } from "./failure-text.ts";
import { fixReturned, type JobJson } from "./job-json.ts";
import { LIMITS } from "./limits.ts";
import { pauseAfter, type SettlementEntry, Settlements, type Verb } from "./settlements.ts";
import type {
  ConsumeHandler,
  ConsumeOptions,
  Delivery,
  GroupInfo,
  GroupOptions,
  Settled,
  Settlement,
  Worker,
  WorkQueue,
} from "./types.ts";
import { isPostpone, isRetryAfter, isUnrecoverable, resultRefused } from "./verdicts.ts";
import { WorkerEnd } from "./worker-end.ts";
import { nextWorkerName } from "./worker-name.ts";
import { checkWorker, FOR_JOBS, type WorkerOptions } from "./worker-options.ts";

const POLL_MS = 20_000;
/** A broker that is stopping answers each poll at once, so empty ones are kept this far apart. */
const POLL_GAP_MS = 250;
const RENEWALS_PER_LEASE = 3;
/** A worker learns that a job was removed only when a renewal is refused. */
const LONGEST_RENEWAL_MS = 2000;
/** The broker's deadline comes before the worker's by the time that the delivery took. This bounds that time. */
const DELIVERY_MS = { least: 10, most: 1000 } as const;
/** After a stop's time is up, how long its last settlements may still take. */
const LAST_CALL_MS = 2000;
/** How long a token may be refused without a break. One that has never worked is more likely wrong than in rotation. */
const UNAUTHORIZED_MS = { atStart: 5000, later: 5 * 60_000 } as const;

type StopOptions = Parameters<Worker["stop"]>[0];

/** The loop behind `consume`. It is the same over an embedded broker and over a client. */
export class GroupWorker implements Worker {
  readonly #queue: WorkQueue;
  readonly #clock: Clock;
  readonly #topic: string;
  readonly #group: string;
  readonly #handler: ConsumeHandler;
  readonly #name: string;
  readonly #concurrency: number;
  readonly #forJobs: WorkerOptions[typeof FOR_JOBS];
  readonly #onError: ConsumeOptions["onError"];
  readonly #settlements: Settlements;
  /** By receipt. */
  readonly #jobs = new Map<string, Attempt>();
  readonly #stopAsked = new AbortController();
  readonly #timeIsUp = new AbortController();
  readonly #stopped = deferred<void>();
  readonly #end = new WorkerEnd();
  readonly #receiving: Promise<void>;
  readonly #extend: Extend = (job, progress) => {
    const { receipt } = job.message;
    job.extension = this.#settlements.add("extend", { receipt, lease: this.#leaseMs, progress });
    return job.extension;
  };
  /** Zero until the broker has first accepted the worker. */
  #leaseMs = 0;
  #unauthorizedSinceMs: number | undefined;
  /** What ended the worker, unless its program did. */
  #refusal: unknown;
  #onJobEnd: (() => void) | undefined;
  #cancelRenewal: Cancel | undefined;
  #lastPrintedError: string | undefined;

  constructor(
    queue: WorkQueue,
    clock: Clock,
    topic: string,
    group: string,
    handler: ConsumeHandler,
    options: WorkerOptions,
  ) {
    checkWorker(handler, options);
    const { concurrency = 1, onError, name = nextWorkerName(), [FOR_JOBS]: forJobs, ...settings } = options;
    this.#queue = queue;
    this.#clock = clock;
    this.#topic = topic;
    this.#group = group;
    this.#handler = handler;
    this.#name = name;
    this.#concurrency = concurrency;
    this.#forJobs = forJobs;
    this.#onError = onError;
    this.#settlements = new Settlements({
      settle: (settlement) => queue.settle(topic, group, settlement),
      clock,
      giveUp: this.#timeIsUp.signal,
      onSettled: (settlement, settled, askedAtMs) => this.#noteSettled(settlement, settled, askedAtMs),
      onError: (error) => this.#report(error),
    });
    this.#receiving = this.#receive(settings);
  }

  /** Unlike `ended`, it never rejects, and does not count as the program's asking. */
  get stopped(): Promise<void> {
    return this.#stopped.promise;
  }

  get ended(): Promise<void> {
    return this.#end.ask();
  }

  stop(options?: StopOptions): Promise<void> {
    this.#end.notice();
    return this.#stop(options);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  /** A second call can only shorten the time that the first gave. */
  async #stop({ timeout = "30s" }: StopOptions = {}): Promise<void> {
    const cancel = this.#clock.after(parseDuration(timeout, "timeout"), () => this.#timeIsUp.abort());
    if (!this.#stopAsked.signal.aborted) this.#windDown().finally(() => this.#announceEnd());
    await this.#stopped.promise;
    cancel();
  }

  #announceEnd(): void {
    this.#stopped.resolve();
    if (this.#refusal === undefined) this.#end.succeed();
    else this.#end.fail(this.#refusal);
  }

  async #receive(settings: GroupOptions): Promise<void> {
    const { signal } = this.#stopAsked;
    let hasGroup = false;
    let isIdle = false;
    for (let failures = 0; !signal.aborted; ) {
      try {
        if (!hasGroup) this.#leaseMs = (await this.#join(settings)).lease;
        hasGroup = true;
        if (this.#jobs.size >= this.#concurrency) await this.#nextJobEnd();
        // Handlers that end in the same turn are replaced by one call.
        await nextTurn();
        if (signal.aborted) return;
        const nextPollAtMs = isIdle ? this.#clock.elapsed() + POLL_GAP_MS : 0;
        isIdle = (await this.#startJobs(isIdle)) === 0;
        if (isIdle && this.#clock.elapsed() < nextPollAtMs) await sleep(this.#clock, POLL_GAP_MS, signal);
        failures = 0;
        this.#unauthorizedSinceMs = undefined;
        this.#lastPrintedError = undefined;
      } catch (error) {
        if (signal.aborted) return;
        if (this.#isFinal(error)) return this.#endFor(error);
        this.#report(error);
        isIdle = false;
        // The group may have gone, and a receive would make it again without these settings.
        hasGroup = false;
        await sleep(this.#clock, pauseAfter(failures++), signal);
      }
    }
  }

  /** Puts the settings at the start, and later only if the group has gone, so that an operator's change stays. */
  async #join(settings: GroupOptions): Promise<GroupInfo> {
    try {
      if (this.#leaseMs > 0) return await this.#queue.group(this.#topic, this.#group);
    } catch (error) {
      if (!hasCode(error, "group_not_found", "topic_not_found")) throw error;
    }
    if (this.#forJobs) await this.#forJobs.setUp();
    return this.#queue.putGroup(this.#topic, this.#group, settings);
  }

  #isFinal(error: unknown): boolean {
    if (!hasCode(error, "unauthorized")) {
      this.#unauthorizedSinceMs = undefined;
      return isRefusal(error);
    }
    const nowMs = this.#clock.elapsed();
    this.#unauthorizedSinceMs ??= nowMs;
    return nowMs - this.#unauthorizedSinceMs >= UNAUTHORIZED_MS[this.#leaseMs > 0 ? "later" : "atStart"];
  }

  #endFor(refusal: unknown): void {
    this.#refusal = refusal;
    if (this.#onError) this.#report(refusal);
    if (!this.#end.isNoticed) this.#print(`it has ended, and takes no more jobs: ${messageOf(refusal)}`);
    this.#stop();
  }

  /**
   * Starts as many jobs as there is room for. A stop cuts short only an idle worker's wait: a busy one's
   * answer is likely on its way, and its messages would stay leased to nobody.
   */
  async #startJobs(isIdle: boolean): Promise<number> {
    const askedAtMs = this.#clock.elapsed();
    const { messages } = await this.#queue.receive(this.#topic, this.#group, {
      max: Math.min(LIMITS.pageMessages, this.#concurrency - this.#jobs.size),
      lease: this.#leaseMs,
      wait: isIdle ? POLL_MS : 0,
      worker: this.#name,
      signal: (isIdle ? this.#stopAsked : this.#timeIsUp).signal,
    });
    const leaseEndsAtMs = this.#clock.elapsed() + this.#leaseMs;
    for (const message of messages) {
      if (this.#stopAsked.signal.aborted) this.#settlements.add("release", message.receipt);
      else this.#run(new Attempt(message, leaseEndsAtMs, this.#extend), askedAtMs);
    }
    return messages.length;
  }

  /** An aborted handler settles nothing: it may have returned early, with its work undone. */
  async #run(job: Attempt, askedAtMs: number): Promise<void> {
    const { message } = job;
    this.#jobs.set(message.receipt, job);
    this.#cancelRenewal ??= this.#armRenewal(this.#renewalMs);
    if (message.timeout !== undefined) this.#setDeadline(job, message.timeout, askedAtMs);
    try {
      const returned = await this.#handler(message, job);
      if (!job.isAborted)
        this.#settle(job, "ack", this.#forJobs ? ackWith(message, returned) : message.receipt);
    } catch (thrown) {
      if (!job.isAborted) this.#fail(job, thrown);
    }
    this.#free(job);
  }

  #free(job: Attempt): void {
    if (job.hasEnded) return;
    job.hasEnded = true;
    job.deadline?.cancel();
    this.#jobs.delete(job.message.receipt);
    this.#onJobEnd?.();
  }

  /** The broker takes no progress for a job that has ended, so the last one goes first. */
  #settle<V extends Verb>(job: Attempt, verb: V, entry: SettlementEntry<V>): void {
    if (job.reporting) this.#settlements.addAfter(job.reporting, verb, entry);
    else this.#settlements.add(verb, entry);
  }

  #fail(job: Attempt, thrown: unknown): void {
    const { receipt } = job.message;
    if (isPostpone(thrown)) {
      this.#settle(job, "release", { receipt, delay: Math.min(thrown.delayMs, LIMITS.delayMs) });
      return;
    }
    const error = failureText(thrown);
    if (isUnrecoverable(thrown)) this.#settle(job, "dead", { receipt, error });
    else {
      const delay = isRetryAfter(thrown) ? Math.min(thrown.delayMs, LIMITS.delayMs) : undefined;
      this.#settle(job, "retry", { receipt, error, delay });
    }
    this.#report(thrown, job.message);
  }

  #setDeadline(job: Attempt, timeoutMs: number, askedAtMs: number): void {
    const nowMs = this.#clock.elapsed();
    const deliveryMs = Math.min(DELIVERY_MS.most, DELIVERY_MS.least + nowMs - askedAtMs);
    job.deadline = {
      earliestAtMs: nowMs + timeoutMs - deliveryMs,
      cancel: this.#clock.after(timeoutMs, () => this.#timeOut(job)),
    };
  }

  /** The broker records the failure itself. The handler may never return, so its slot does not wait for that. */
  #timeOut(job: Attempt): void {
    this.#abort(job, timedOut(job.message));
    this.#free(job);
  }

  get #renewalMs(): number {
    return Math.min(LONGEST_RENEWAL_MS, this.#leaseMs / RENEWALS_PER_LEASE);
  }

  #armRenewal(waitMs: number): Cancel {
    const renew = (): void => this.#renew();
    return this.#clock.beforeRenewal?.(renew) ?? this.#clock.after(waitMs, renew);
  }

  #renew(): void {
    const nowMs = this.#clock.elapsed();
    let waitMs = this.#renewalMs;
    for (const [receipt, job] of this.#jobs) {
      if (nowMs >= job.leaseEndsAtMs) this.#noteLostLease(job);
      if (job.isAborted) continue;
      waitMs = Math.min(waitMs, job.leaseEndsAtMs - nowMs);
      job.extension ??= this.#settlements.add("extend", { receipt, lease: this.#leaseMs });
    }
    this.#cancelRenewal = this.#jobs.size > 0 ? this.#armRenewal(waitMs) : undefined;
  }

  #noteSettled({ ack = [], extend = [] }: Settlement, { failed }: Settled, askedAtMs: number): void {
    const lost = new Set(failed.map(({ receipt }) => receipt));
    for (const { receipt, lease } of extend) {
      const job = this.#jobs.get(receipt);
      // An extension fails too when its job was settled first, which is no loss.
      if (lost.delete(receipt)) this.#noteLostLease(job);
      else if (job) Object.assign(job, { extension: undefined, leaseEndsAtMs: askedAtMs + Number(lease) });
    }
    if (lost.size > 0 && ack.some((each) => lost.has(typeof each === "string" ? each : each.receipt)))
      this.#report(acknowledgedLate());
  }

  #noteLostLease(job: Attempt | undefined): void {
    if (!job || job.isAborted) return;
    if (job.deadline && this.#clock.elapsed() >= job.deadline.earliestAtMs) this.#timeOut(job);
    else this.#abort(job, leaseLost());
  }

  #abort(job: Attempt, reason: BrokerError): void {
    if (job.isAborted) return;
    job.abort(reason);
    this.#report(reason, job.message);
  }

  #nextJobEnd(): Promise<void> {
    return new Promise((resolve) => {
      this.#onJobEnd = resolve;
    });
  }

  async #windDown(): Promise<void> {
    const timeIsUp = this.#timeIsUp.signal;
    const deadline = new Promise((resolve) => timeIsUp.addEventListener("abort", resolve));
    this.#stopAsked.abort(stopping());
    this.#onJobEnd?.();
    await Promise.race([this.#receiving, deadline]);
    while (this.#jobs.size > 0 && !timeIsUp.aborted) await Promise.race([this.#nextJobEnd(), deadline]);
    this.#cancelRenewal?.();
    for (const [receipt, job] of this.#jobs) {
      if (!job.isAborted) this.#settle(job, "release", receipt);
      job.deadline?.cancel();
      job.abort(stopping());
    }
    const drained = new AbortController();
    const lastCall = deadline.then(() => sleep(this.#clock, LAST_CALL_MS, drained.signal));
    await Promise.race([this.#settlements.drain(), lastCall]);
    drained.abort();
  }

  /** With no `onError`, a handler's failure shows only as the message's `lastError`. Others are printed once. */
  #report(error: unknown, message?: Delivery): void {
    const onError = this.#onError;
    if (onError) {
      new Promise((resolve) => resolve(onError(error, message))).catch((failure: unknown) =>
        console.error("keelmq: onError threw", failure),
      );
    } else if (!message && this.#lastPrintedError !== messageOf(error)) {
      this.#lastPrintedError = messageOf(error);
      this.#print(this.#lastPrintedError);
    }
  }

  #print(trouble: string): void {
    console.error("keelmq worker %s of %s: %s", quote(this.#group), quote(this.#topic), trouble);
  }
}

function ackWith({ receipt }: Delivery, returned: unknown): SettlementEntry<"ack"> {
  let result: JobJson | undefined;
  try {
    result = fixReturned(returned);
  } catch (error) {
    throw resultRefused(error);
  }
  return result ? { receipt, result } : receipt;
}

/** A refusal of the names, the settings or the token's rights will not pass by waiting. */
function isRefusal(error: unknown): boolean {
  return hasCode(error, "topic_conflict") || (error instanceof BrokerError && error.status < 404);
}
