import { type Cancel, type Clock, nextTurn, sleep } from "../runtime/clock.ts";
import { BrokerError, hasCode, messageOf, quote, stopping } from "../runtime/errors.ts";
import { type Duration, parseDuration } from "../runtime/units.ts";
import { LIMITS } from "./limits.ts";
import { mayPass, pauseAfter, Settlements } from "./settlements.ts";
import type {
  ConsumeOptions,
  Delivery,
  GroupOptions,
  Handler,
  JobContext,
  Settled,
  Settlement,
  Worker,
  WorkQueue,
} from "./types.ts";
import { RetryAfter, Unrecoverable } from "./verdicts.ts";

const POLL_MS = 20_000;
const RENEWALS_PER_LEASE = 3;
/** After a stop's time is up, how long its last settlements may still take. */
const LAST_CALL_MS = 2000;

/** One run of the handler. */
class Job implements JobContext {
  readonly message: Delivery;
  /** When its lease ends, by this process's own clock. */
  heldUntilMs: number;
  renewing = false;
  #controller: AbortController | undefined;

  constructor(message: Delivery, heldUntilMs: number) {
    this.message = message;
    this.heldUntilMs = heldUntilMs;
  }

  /** Made on first use, since many handlers never look. */
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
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
  readonly #ended = Promise.withResolvers<void>();
  readonly #receiving: Promise<void>;
  #leaseMs = 0;
  #onJobEnd: (() => void) | undefined;
  #cancelRenewal: Cancel | undefined;
  #lastTrouble: string | undefined;

  constructor(
    queue: WorkQueue,
    clock: Clock,
    topic: string,
    group: string,
    handler: Handler,
    options: ConsumeOptions,
  ) {
    const { concurrency = 1, onError, ...settings } = options;
    if (typeof handler !== "function")
      throw misuse(`The handler is ${quote(handler)}`, "pass a function, then the options");
    if (!(Number.isInteger(concurrency) && concurrency >= 1 && concurrency <= LIMITS.unsettled)) {
      throw misuse(
        `concurrency is ${quote(concurrency)}`,
        `give a whole number from 1 to ${LIMITS.unsettled}`,
      );
    }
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
      onSettled: (settlement, settled) => this.#noteSettled(settlement, settled),
      onError: (error) => this.#report(error),
    });
    this.#receiving = this.#receive(settings);
  }

  get stopped(): Promise<void> {
    return this.#ended.promise;
  }

  /** A second call can only shorten the time that the first gave. */
  async stop({ timeout = "30s" }: { readonly timeout?: Duration | undefined } = {}): Promise<void> {
    const cancel = this.#clock.after(parseDuration(timeout, "timeout"), () => this.#timeIsUp.abort());
    if (!this.#stopAsked.signal.aborted) this.#windDown().finally(this.#ended.resolve);
    await this.#ended.promise;
    cancel();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  async #receive(settings: GroupOptions): Promise<void> {
    const { signal } = this.#stopAsked;
    for (let failures = 0; !signal.aborted; ) {
      try {
        this.#leaseMs ||= (await this.#queue.putGroup(this.#topic, this.#group, settings)).lease;
        if (this.#jobs.size >= this.#concurrency) await this.#nextJobEnd();
        // Handlers that end in the same turn are replaced by one call.
        await nextTurn();
        if (signal.aborted) return;
        const max = Math.min(LIMITS.pageMessages, this.#concurrency - this.#jobs.size);
        const options = { max, wait: POLL_MS, lease: this.#leaseMs, signal };
        const { messages } = await this.#queue.receive(this.#topic, this.#group, options);
        const heldUntilMs = this.#clock.elapsed() + this.#leaseMs;
        for (const message of messages) {
          if (signal.aborted) this.#settlements.add("release", message.receipt);
          else this.#run(new Job(message, heldUntilMs));
        }
        failures = 0;
        this.#lastTrouble = undefined;
      } catch (error) {
        if (signal.aborted) return;
        this.#report(error);
        // A refusal of the settings or of the token will not pass by waiting.
        if (!mayPass(error) && error instanceof BrokerError && error.status < 404) return void this.stop();
        // The group may have been deleted, and must then be made again with these settings.
        if (hasCode(error, "group_not_found", "topic_not_found")) this.#leaseMs = 0;
        await sleep(this.#clock, pauseAfter(failures++), signal);
      }
    }
  }

  async #run(job: Job): Promise<void> {
    const { message } = job;
    const { receipt } = message;
    this.#jobs.set(receipt, job);
    this.#cancelRenewal ??= this.#clock.after(
      this.#leaseMs / RENEWALS_PER_LEASE,
      () => this.#renew(this.#leaseMs),
      true,
    );
    try {
      await this.#handler(message, job);
      if (this.#jobs.delete(receipt)) this.#settlements.add("ack", receipt);
    } catch (thrown) {
      // One that a stop has handed back is no longer this worker's to judge.
      if (!this.#jobs.delete(receipt)) return;
      const error = messageOf(thrown).slice(0, LIMITS.errorLength).toWellFormed();
      if (thrown instanceof Unrecoverable) this.#settlements.add("dead", { receipt, error });
      else {
        const delay = thrown instanceof RetryAfter ? Math.min(thrown.delayMs, LIMITS.delayMs) : undefined;
        this.#settlements.add("retry", { receipt, error, delay });
      }
      this.#report(thrown, message);
    }
    this.#onJobEnd?.();
  }

  #renew(lease: number): void {
    const nowMs = this.#clock.elapsed();
    for (const [receipt, job] of this.#jobs) {
      if (nowMs >= job.heldUntilMs) job.abort(leaseLost());
      else if (!job.renewing) {
        job.renewing = true;
        this.#settlements.add("extend", { receipt, lease });
      }
    }
    const again = (): void => this.#renew(lease);
    this.#cancelRenewal =
      this.#jobs.size > 0 ? this.#clock.after(lease / RENEWALS_PER_LEASE, again, true) : undefined;
  }

  #noteSettled({ extend = [] }: Settlement, { failed }: Settled): void {
    for (const { receipt, lease } of extend) {
      const job = this.#jobs.get(receipt);
      if (job) Object.assign(job, { renewing: false, heldUntilMs: this.#clock.elapsed() + Number(lease) });
    }
    for (const { receipt } of failed) {
      const job = this.#jobs.get(receipt);
      if (job) job.heldUntilMs = 0;
      job?.abort(leaseLost());
    }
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
    for (const [receipt, job] of [...this.#jobs]) {
      this.#jobs.delete(receipt);
      this.#settlements.add("release", receipt);
      job.abort(stopping());
    }
    const drained = new AbortController();
    const lastCall = deadline.then(() => sleep(this.#clock, LAST_CALL_MS, drained.signal));
    await Promise.race([this.#settlements.drain(), lastCall]);
    drained.abort();
  }

  /** With no `onError`, a handler's failure is left to the message's `lastError`, and any other is printed once. */
  #report(error: unknown, message?: Delivery): void {
    try {
      this.#onError?.(error, message);
      if (this.#onError || message || this.#lastTrouble === messageOf(error)) return;
      this.#lastTrouble = messageOf(error);
      console.error("keelmq worker %s of %s: %s", quote(this.#group), quote(this.#topic), this.#lastTrouble);
    } catch (failure) {
      console.error("keelmq: onError threw", failure);
    }
  }
}

function misuse(problem: string, remedy: string): BrokerError {
  return new BrokerError("invalid_request", { problem, remedy });
}

function leaseLost(): BrokerError {
  return new BrokerError("lease_lost", {
    problem: "The lease on this message has ended, so another worker may have it",
    remedy: "stop working on it",
  });
}
