import type { Clock } from "../../runtime/clock.ts";
import { BrokerError, messageOf, stopping } from "../../runtime/errors.ts";
import { Histogram } from "../../runtime/histogram.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { KIB, MIB } from "../../runtime/units.ts";
import type { Replication } from "../replication/replication.ts";
import type { CommitLog } from "./commit-log.ts";

const log = logger("store", "flush");

// Under `async`: a trickle is flushed once a second, a steady flow every 200 ms, a flood as it comes.
const ASYNC_PERIOD_MS = 200;
const ASYNC_LEAST_PAGES = 4;
const ASYNC_THOROUGH_MS = 1000;
const ASYNC_EAGER_BYTES = 64 * MIB;
/** Under `async` more may be unflushed, because an unflushed record costs only its queue entry in memory. */
const ASYNC_WINDOW_FACTOR = 16;

/** Above this, a flush is bound by bandwidth and not by latency. */
const SMALL_FLUSH_BYTES = 256 * KIB;
const NEWEST_FLUSH_WEIGHT = 1 / 8;

export const FLUSH_BOUNDS_MS = [0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000];

export interface FlusherOptions {
  readonly flush: "sync" | "async";
  readonly maxPendingBytes: number;
  readonly scheduler: Scheduler;
  readonly clock: Clock;
  readonly replication?: Replication | undefined;
  readonly onHighWater: () => void;
  readonly onFlushed: () => void;
}

/** Moves the committed and flushed positions, and answers writers as the high-water mark passes them. */
export class Flusher {
  readonly flushTimes = new Histogram(FLUSH_BOUNDS_MS);
  readonly #log: CommitLog;
  readonly #options: FlusherOptions;
  readonly #sync: boolean;
  readonly #maxUnflushedBytes: number;
  /** Writes buffered appends to the file. Under `sync` it flushes too, and is the same task as `#flush`. */
  readonly #commit: Task;
  readonly #flush: Task;
  /** The writers that the next run of `#commit` will cover. They share one promise. */
  #group: PromiseWithResolvers<void> | undefined;
  /** Groups that are flushed here and wait for the other replicas, oldest first. */
  readonly #unreplicated: { readonly end: number; readonly group: PromiseWithResolvers<void> }[] = [];
  #failure: BrokerError | undefined;
  #usualFlushBytes = 0;
  #flushArmed = false;
  #thoroughAtMs = 0;

  constructor(commitLog: CommitLog, options: FlusherOptions) {
    const { scheduler } = options;
    this.#log = commitLog;
    this.#options = options;
    this.#sync = options.flush === "sync";
    this.#maxUnflushedBytes = options.maxPendingBytes * (this.#sync ? 1 : ASYNC_WINDOW_FACTOR);
    this.#commit = scheduler.schedule(this.#sync ? "flush" : "commit", () => this.#answerGroup());
    this.#flush = this.#sync ? this.#commit : scheduler.schedule("flush", () => this.#flushBehind());
  }

  /** Set for good once a commit or a flush has failed. */
  get failure(): BrokerError | undefined {
    return this.#failure;
  }

  /** Why nothing may be written now. */
  get refusal(): BrokerError | undefined {
    return this.#failure ?? this.#options.replication?.refusal;
  }

  /** Whether little enough waits for the disk that more may be written. */
  get hasWindow(): boolean {
    const { end, files } = this.#log;
    return (
      end - files.committedOffset < this.#options.maxPendingBytes &&
      end - Math.min(files.flushedOffset, this.#log.highWater) < this.#maxUnflushedBytes
    );
  }

  async makeWindow(): Promise<void> {
    await this.flushAll();
    // A failure is the refusal that the next write meets.
    if (this.#options.replication) await this.acknowledge(undefined).catch(() => {});
  }

  /** Acknowledges the writes that the other replicas now have. If replication is refused, the rest fail. */
  noteReplication(): void {
    const unreplicated = this.#unreplicated;
    while (unreplicated[0] && unreplicated[0].end <= this.#log.highWater)
      unreplicated.shift()?.group.resolve();
    const { refusal } = this;
    if (refusal) for (const { group } of unreplicated.splice(0)) group.reject(outcomeUnknown(refusal));
    this.#options.onHighWater();
  }

  /** Resolves to `result` once the high-water mark has passed everything appended so far. */
  acknowledge<T>(result: T): Promise<T> {
    const { end, files } = this.#log;
    if (!this.#sync) {
      if (files.committedOffset < end) this.#commit.wake();
      this.#armFlush(end);
    }
    if (end <= this.#log.highWater) {
      this.#options.onHighWater();
      return Promise.resolve(result);
    }
    this.#group ??= Promise.withResolvers();
    this.#commit.wake();
    return this.#group.promise.then(() => result);
  }

  /** Makes everything appended so far durable, in either mode. */
  async flushAll(): Promise<void> {
    const { end, files } = this.#log;
    if (files.flushedOffset >= end) return;
    if (files.committedOffset < end) await this.#commit.run();
    this.#thoroughAtMs = 0;
    if (files.flushedOffset < end) await this.#flush.run();
    if (this.#failure) throw this.#failure;
    if (files.flushedOffset < end) throw stopping();
  }

  /** Turns the store read-only until it is opened again. */
  fail(cause: unknown): void {
    if (this.#failure) return;
    this.#failure = new BrokerError("read_only", {
      problem: `The store is read-only, because writing the log failed: ${messageOf(cause)}`,
      remedy: "check the disk, then restart the broker",
      cause,
    });
    log.error("{reason}", { reason: this.#failure.message });
  }

  #armFlush(end: number): void {
    const unflushed = end - this.#log.files.flushedOffset;
    if (unflushed >= ASYNC_EAGER_BYTES || unflushed * 2 >= this.#maxUnflushedBytes) this.#flush.wake();
    if (this.#flushArmed) return;
    this.#flushArmed = true;
    this.#flush.wakeIn(ASYNC_PERIOD_MS);
  }

  async #answerGroup(): Promise<void> {
    const group = this.#group;
    this.#group = undefined;
    const { files } = this.#log;
    const { replication } = this.#options;
    const end = files.maxOffset;
    if (this.#sync) this.#noteFlushSize(files.maxOffset - files.flushedOffset);
    await this.#unlessFailed(async () => {
      const beganAtMs = this.#options.clock.elapsed();
      // Followers copy what is committed while it is being flushed here, so for them the two stay apart.
      if (files.committedOffset < files.maxOffset) await files.commit(0, this.#sync && !replication);
      replication?.noteCommitted();
      if (this.#sync) await this.#flushTimed(0, beganAtMs);
    });
    if (this.#failure) return group?.reject(outcomeUnknown(this.#failure));
    if (group && replication) this.#unreplicated.push({ end, group });
    else group?.resolve();
    this.noteReplication();
    if (this.#sync) this.#options.onFlushed();
  }

  #noteFlushSize(bytes: number): void {
    this.#usualFlushBytes += (bytes - this.#usualFlushBytes) * NEWEST_FLUSH_WEIGHT;
    this.#log.allocator.prewrites = this.#usualFlushBytes < SMALL_FLUSH_BYTES;
  }

  async #flushBehind(): Promise<void> {
    const nowMs = this.#options.clock.elapsed();
    const thorough = nowMs >= this.#thoroughAtMs;
    if (thorough) this.#thoroughAtMs = nowMs + ASYNC_THOROUGH_MS;
    const { files } = this.#log;
    await this.#unlessFailed(() => this.#flushTimed(thorough ? 0 : ASYNC_LEAST_PAGES));
    if (this.#failure) return;
    this.#flushArmed = files.flushedOffset < files.maxOffset;
    if (this.#flushArmed) this.#flush.wakeIn(ASYNC_PERIOD_MS);
    this.#options.onFlushed();
  }

  async #flushTimed(leastPages: number, beganAtMs = this.#options.clock.elapsed()): Promise<void> {
    const { files } = this.#log;
    const { clock } = this.#options;
    const from = files.flushedOffset;
    if ((await files.flush(leastPages)) > from) this.flushTimes.observe(clock.elapsed() - beganAtMs);
  }

  /** A failure is never tried again: the kernel may have dropped the pages, and would then report success. */
  async #unlessFailed(work: () => Promise<unknown>): Promise<void> {
    if (this.#failure) return;
    try {
      await work();
    } catch (error) {
      this.fail(error);
    }
  }
}

function outcomeUnknown(failure: BrokerError): BrokerError {
  return new BrokerError("outcome_unknown", {
    problem: `This write may or may not be stored. ${failure.message}`,
    cause: failure,
  });
}
