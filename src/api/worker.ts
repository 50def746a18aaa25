import { type Cancel, type Clock, nextTurn, sleep } from "../runtime/clock.ts";
import { deferred } from "../runtime/deferred.ts";
import { BrokerError, hasCode, messageOf, quote, stopping } from "../runtime/errors.ts";
import { parseDuration } from "../runtime/units.ts";
import { checkInteger, checkOptions, invalid } from "./arguments.ts";
import { failureText } from "./failure-text.ts";
import { LIMITS } from "./limits.ts";
import { pauseAfter, Settlements } from "./settlements.ts";
import type {
  ConsumeOptions,
  Delivery,
  GroupInfo,
  GroupOptions,
  Handler,
  JobContext,
  Settled,
  Settlement,
  Worker,
  WorkQueue,
} from "./types.ts";
import { isRetryAfter, isUnrecoverable } from "./verdicts.ts";
import { WorkerEnd } from "./worker-end.ts";

const POLL_MS = 20_000;
/** A broker that is stopping answers each poll at once, so empty ones are kept this far apart. */
const POLL_GAP_MS = 250;
const RENEWALS_PER_LEASE = 3;
/** After a stop's time is up, how long its last settlements may still take. */
const LAST_CALL_MS = 2000;
/** How long a token may be refused without a break. One that has never worked is more likely wrong than in rotation. */
const UNAUTHORIZED_MS = { atStart: 5000, later: 5 * 60_000 } as const;
const CONSUME_OPTIONS: ReadonlySet<string> = new Set([
  "concurrency",
  "onError",
  "from",
  "tags",
  "lease",
  "maxAttempts",
  "backoff",
]);

type StopOptions = Parameters<Worker["stop"]>[0];

/** One run of the handler. */
class Job implements JobContext {
  readonly message: Delivery;
  /** When its lease ends, by this process's own clock. */
  leaseEndsAtMs: number;
  renewing = false;
  #controller: AbortController | undefined;

  constructor(message: Delivery, leaseEndsAtMs: number) {
    this.message = message;
    this.leaseEndsAtMs = leaseEndsAtMs;
  }

  /** Made on first use, since many handlers never look. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  get isAborted(): boolean {
    return this.#controller?.signal.aborted ?? false;
  }

  abort(reason: unknown): void {
    this.#controller ??= new AbortController();
    this.#controller.abort(reason);
  }
}

/** The loop behind `consume`. It is the same over an embedded broker and over a client. */
export class GroupWorker implements Worker {
  readonly #queue: WorkQueue;
  readonly #clock: Clock;
  readonly #topic: string;
  readonly #group: string;
  readonly #handler: Handler;
  readonly #concurrency: number;
  readonly #onError: ConsumeOptions["onError"];
  readonly #settlements: Settlements;
  /** By receipt. */
  readonly #jobs = new Map<string, Job>();
  readonly #stopAsked = new AbortController();
  readonly #timeIsUp = new AbortController();
  readonly #stopped = deferred<void>();
  readonly #end = new WorkerEnd();
  readonly #receiving: Promise<void>;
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
    handler: Handler,
    options: ConsumeOptions,
  ) {
    checkArguments(handler, options);
    const { concurrency = 1, onError, ...settings } = options;
    this.#queue = queue;
    this.#clock = clock;
    this.#topic = topic;
    this.#group = group;
    this.#handler = handler;
    this.#concurrency = concurrency;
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
    const { messages } = await this.#queue.receive(this.#topic, this.#group, {
      max: Math.min(LIMITS.pageMessages, this.#concurrency - this.#jobs.size),
      lease: this.#leaseMs,
      wait: isIdle ? POLL_MS : 0,
      signal: (isIdle ? this.#stopAsked : this.#timeIsUp).signal,
    });
    const leaseEndsAtMs = this.#clock.elapsed() + this.#leaseMs;
    for (const message of messages) {
      if (this.#stopAsked.signal.aborted) this.#settlements.add("release", message.receipt);
      else this.#run(new Job(message, leaseEndsAtMs));
    }
    return messages.length;
  }

  /** An aborted handler settles nothing: it may have returned early, with its work undone. */
  async #run(job: Job): Promise<void> {
    const { message } = job;
    this.#jobs.set(message.receipt, job);
    this.#cancelRenewal ??= this.#clock.after(this.#leaseMs / RENEWALS_PER_LEASE, () => this.#renew());
    try {
      await this.#handler(message, job);
      if (!job.isAborted) this.#settlements.add("ack", message.receipt);
    } catch (thrown) {
      if (!job.isAborted) this.#fail(message, thrown);
    }
    this.#jobs.delete(message.receipt);
    this.#onJobEnd?.();
  }

  #fail(message: Delivery, thrown: unknown): void {
    const { receipt } = message;
    const error = failureText(thrown);
    if (isUnrecoverable(thrown)) this.#settlements.add("dead", { receipt, error });
    else {
      const delay = isRetryAfter(thrown) ? Math.min(thrown.delayMs, LIMITS.delayMs) : undefined;
      this.#settlements.add("retry", { receipt, error, delay });
    }
    this.#report(thrown, message);
  }

  #renew(): void {
    const nowMs = this.#clock.elapsed();
    let waitMs = this.#leaseMs / RENEWALS_PER_LEASE;
    for (const [receipt, job] of this.#jobs) {
      if (nowMs >= job.leaseEndsAtMs) this.#abortForLostLease(job);
      if (job.isAborted) continue;
      waitMs = Math.min(waitMs, job.leaseEndsAtMs - nowMs);
      if (!job.renewing) this.#settlements.add("extend", { receipt, lease: this.#leaseMs });
      job.renewing = true;
    }
    this.#cancelRenewal = this.#jobs.size > 0 ? this.#clock.after(waitMs, () => this.#renew()) : undefined;
  }

  #noteSettled({ ack = [], extend = [] }: Settlement, { failed }: Settled, askedAtMs: number): void {
    const lost = new Set(failed.map(({ receipt }) => receipt));
    for (const { receipt, lease } of extend) {
      const job = this.#jobs.get(receipt);
      // An extension fails too when its job was settled first, which is no loss.
      if (lost.delete(receipt)) this.#abortForLostLease(job);
      else if (job) Object.assign(job, { renewing: false, leaseEndsAtMs: askedAtMs + Number(lease) });
    }
    if (lost.size > 0 && ack.some((each) => lost.has(typeof each === "string" ? each : each.receipt)))
      this.#report(acknowledgedLate());
  }

  #abortForLostLease(job: Job | undefined): void {
    if (!job || job.isAborted) return;
    job.abort(leaseLost());
    this.#report(job.signal.reason, job.message);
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
      if (!job.isAborted) this.#settlements.add("release", receipt);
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

/** The values of the group's settings are the broker's to check. */
function checkArguments(handler: Handler, options: ConsumeOptions): void {
  if (typeof handler !== "function")
    throw invalid(`The handler is ${quote(handler)}`, "pass a function, then the options");
  checkOptions(options, CONSUME_OPTIONS);
  const { concurrency = 1, onError } = options;
  checkInteger("concurrency", concurrency, 1, LIMITS.unsettled);
  if (onError !== undefined && typeof onError !== "function")
    throw invalid(`onError is ${quote(onError)}`, "pass a function");
}

/** A refusal of the names, the settings or the token's rights will not pass by waiting. */
function isRefusal(error: unknown): boolean {
  return hasCode(error, "topic_conflict") || (error instanceof BrokerError && error.status < 404);
}

function acknowledgedLate(): BrokerError {
  return new BrokerError("lease_lost", {
    problem: "A handler finished after its lease had ended, so its message may be worked on twice",
    remedy: "give the group a longer lease, or do not block the event loop for so long",
  });
}

function leaseLost(): BrokerError {
  return new BrokerError("lease_lost", {
    problem: "The lease on this message has ended, so another worker may have it",
    remedy: "stop working on it",
  });
}
