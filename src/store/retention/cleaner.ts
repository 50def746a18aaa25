import type { Cleaned } from "../../api/types.ts";
import { sleep } from "../../runtime/clock.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import type { SteadyClock } from "../../runtime/steady-clock.ts";
import { isOutOfSpace } from "../disk/files.ts";
import { controlDraft, type StoreEvent } from "../format/control.ts";
import { CONTROL_TOPIC } from "../format/topics.ts";
import type { CommitLog } from "../log/commit-log.ts";
import type { Flusher } from "../log/flusher.ts";
import type { Writer } from "../log/writer.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import type { Queues } from "../queues/queues.ts";
import type { Checkpointer } from "../recovery/checkpointer.ts";
import {
  isDueForPadding,
  isLowOnSpace,
  type RetentionOptions,
  type Trigger,
  touchesHours,
} from "./policy.ts";
import type { SpaceGuard } from "./space-guard.ts";

const log = logger("store", "cleaner");

export interface CleanerParts {
  readonly log: CommitLog;
  readonly writer: Writer;
  readonly flusher: Flusher;
  readonly queues: Queues;
  readonly checkpointer: Checkpointer;
  readonly space: SpaceGuard;
  readonly scheduler: Scheduler;
  readonly clock: SteadyClock;
}

/** Knows which of the log's records are still wanted. */
export interface Keeper {
  /**
   * Asked before the log below an offset goes, to save what must outlive it. False holds the segment back.
   * `expired` is false when it goes only to make room.
   */
  beforeTrim(start: number, expired: boolean): Promise<boolean>;
  /** Told once the queues have followed the log's start. */
  afterTrim(): Promise<void>;
}

/** Deletes the log's oldest segments, and has the queues and the index follow. */
export class Cleaner {
  /** These two ask the keeper. A program that uses the bare store may assign its own. */
  beforeTrim: Keeper["beforeTrim"] = async (start, expired) =>
    (await this.#keeper?.beforeTrim(start, expired)) ?? false;
  afterTrim: Keeper["afterTrim"] = async () => this.#keeper?.afterTrim();
  readonly retentionMs: number;
  readonly #parts: CleanerParts;
  readonly #options: RetentionOptions;
  readonly #task: Task;
  readonly #total = { deletedSegments: 0, freedBytes: 0 };
  #keeper: Keeper | undefined;
  #lookedAtMs: number;
  /** Set when a `deleteWhen` hour comes, and cleared once nothing expired is left. */
  #hourIsDue = false;
  /** The calls of `clean` under way. A signal aborts when its caller has stopped waiting. */
  readonly #requests = new Set<{ readonly signal: AbortSignal | undefined }>();
  #padding: Promise<void> | undefined;
  #pause: AbortController | undefined;
  #deletion: Promise<void> | undefined;

  constructor(parts: CleanerParts, options: RetentionOptions, retentionMs: number) {
    this.#parts = parts;
    this.#options = options;
    this.retentionMs = retentionMs;
    // From the last message, so that an hour which went by while the process was down still counts.
    const newest = parts.log.files.files.findLast((file) => file.lastWriteMs > 0);
    this.#lookedAtMs = newest?.lastWriteMs ?? parts.clock.now();
    const schedule = { delayMs: options.cleanDelayMs, periodMs: options.cleanIntervalMs };
    this.#task = parts.scheduler.schedule("clean", (signal) => this.#run(signal), schedule);
  }

  /** Set from before the keeper is asked about a segment until the segment has gone, or has been held back. */
  get deletion(): Promise<void> | undefined {
    return this.#deletion;
  }

  /** Nothing is deleted before this. */
  start(keeper: Keeper): void {
    this.#keeper = keeper;
    this.#parts.scheduler.start();
  }

  /** Runs until nothing more is due, among the segments that there are now. */
  async clean(signal?: AbortSignal): Promise<Cleaned> {
    const { files, end } = this.#parts.log;
    const before = { ...this.#total };
    const request = { signal };
    const endPause = (): void => this.#pause?.abort();
    this.#requests.add(request);
    signal?.addEventListener("abort", endPause);
    try {
      for (let start = -1; start < files.minOffset && files.minOffset < end && !signal?.aborted; ) {
        start = files.minOffset;
        await this.#task.run();
      }
    } finally {
      this.#requests.delete(request);
      signal?.removeEventListener("abort", endPause);
    }
    if (this.#parts.flusher.failure) throw this.#parts.flusher.failure;
    const { deletedSegments, freedBytes } = this.#total;
    return {
      deletedSegments: deletedSegments - before.deletedSegments,
      freedBytes: freedBytes - before.freedBytes,
    };
  }

  /**
   * For a send that is waiting: looks at the disk, and deletes what may go if the store is full.
   * `starved` says that the send found too few blocks, which a large one can while the store is not yet full.
   */
  async makeRoom(starved = false): Promise<void> {
    const { space, log: commitLog } = this.#parts;
    const { files, end } = commitLog;
    await space.check();
    // Not through the task: a send that needs only a new segment must not wait for a run of deletions.
    if (space.segmentIsOverBudget) await this.#padIfDue();
    if (!this.#parts.scheduler.isStarted) return;
    if (starved && !space.refusal && this.#verdict()) await this.#task.run();
    for (let start = -1; space.refusal && start < files.minOffset && files.minOffset < end; ) {
      start = files.minOffset;
      this.#pause?.abort();
      await this.#task.run();
    }
  }

  async #run(signal: AbortSignal): Promise<void> {
    const { space, log: commitLog } = this.#parts;
    if (this.#parts.flusher.failure) return;
    await space.check();
    this.#noteHour();
    await this.#padIfDue();
    for (let deleted = 0; deleted < this.#options.cleanBatch && !signal.aborted; deleted++) {
      if (deleted > 0 && this.#verdict()) await this.#pauseBetweenDeletions(signal);
      const verdict = signal.aborted ? undefined : this.#verdict();
      if (!verdict) {
        this.#hourIsDue = false;
        return;
      }
      const { promise, resolve } = Promise.withResolvers<void>();
      this.#deletion = promise;
      try {
        if (!(await this.#delete(commitLog.files.files[0] as MappedFile, verdict))) return;
      } finally {
        this.#deletion = undefined;
        resolve();
      }
      await space.check();
    }
  }

  #noteHour(): void {
    const nowMs = this.#parts.clock.earliest();
    this.#hourIsDue ||= touchesHours(this.#options.deleteHours, this.#lookedAtMs, nowMs);
    this.#lookedAtMs = nowMs;
  }

  get #trigger(): Trigger | undefined {
    const { refusal, usage } = this.#parts.space;
    if (refusal) return "a full store";
    if ([...this.#requests].some(({ signal }) => !signal?.aborted)) return "a request";
    if (this.#hourIsDue) return "the hour";
    return isLowOnSpace(usage.freeBytes, usage.totalBytes) ? "low space" : undefined;
  }

  get #mayDropUnexpired(): boolean {
    return this.#parts.space.refusal?.code === "store_full" && this.#options.whenFull === "drop-oldest";
  }

  /** Why the oldest segment should go now, if it should. */
  #verdict(): { readonly expired: boolean; readonly reason: string } | undefined {
    const { log: commitLog } = this.#parts;
    const [oldest, next] = commitLog.files.files;
    if (!oldest || !next) return undefined;
    if (oldest.baseOffset < commitLog.start) return { expired: true, reason: "it was trimmed before" };
    const trigger = this.#trigger;
    if (trigger && commitLog.times.ageOf(oldest) >= this.retentionMs) {
      return { expired: true, reason: `it has expired, and the trigger was ${trigger}` };
    }
    return this.#mayDropUnexpired
      ? { expired: false, reason: "it has not expired, but the store is full" }
      : undefined;
  }

  #padIfDue(): Promise<void> {
    this.#padding ??= this.#pad().finally(() => {
      this.#padding = undefined;
    });
    return this.#padding;
  }

  async #pad(): Promise<void> {
    const { log: commitLog, writer, space, clock } = this.#parts;
    const { files } = commitLog;
    const { firstDataAt } = commitLog.times;
    if (firstDataAt === undefined) return;
    const onlyWayOut = this.#mayDropUnexpired && files.files.length === 1;
    if (
      onlyWayOut ||
      space.segmentIsOverBudget ||
      isDueForPadding(firstDataAt, this.retentionMs, clock.now())
    ) {
      await writer.padSegment();
      await space.check();
    }
  }

  /** Spreads the work for the disk. A full store cannot wait. */
  async #pauseBetweenDeletions(signal: AbortSignal): Promise<void> {
    if (this.#parts.space.refusal || this.#options.cleanPauseMs === 0) return;
    const pause = new AbortController();
    const end = (): void => pause.abort();
    this.#pause = pause;
    signal.addEventListener("abort", end);
    await sleep(this.#parts.clock, this.#options.cleanPauseMs, pause.signal);
    signal.removeEventListener("abort", end);
  }

  async #delete(
    segment: MappedFile,
    { expired, reason }: { expired: boolean; reason: string },
  ): Promise<boolean> {
    const { log: commitLog, space, checkpointer } = this.#parts;
    const start = segment.baseOffset + segment.size;
    if (commitLog.start < start && !(await this.#trim(start, expired))) return false;
    // Trimming the queues may need blocks. If there are none, delete the segment first and trim them afterwards.
    const followed = await this.#follow().then(
      () => true,
      (error: unknown) => {
        if (!isOutOfSpace(error)) throw error;
        return false;
      },
    );
    const freedBytes = await space.allocatedBytes(segment);
    const expiry = {
      isExpired: (file: MappedFile) => file === segment,
      forceAfterMs: this.#options.forceAfterMs,
    };
    if ((await commitLog.files.deleteExpired(expiry)).length === 0) {
      log.warn("{path} is held by a reader; it will be deleted when released, or by force", {
        path: segment.path,
      });
      return false;
    }
    this.#total.deletedSegments++;
    this.#total.freedBytes += freedBytes;
    checkpointer.compactIndex();
    const facts = {
      from: segment.baseOffset,
      to: start,
      newest: new Date(commitLog.times.lastWriteOf(segment)).toISOString(),
      reason,
    };
    log[expired ? "info" : "warn"](
      "Deleted log offsets {from} to {to}, stored up to {newest}: {reason}",
      facts,
    );
    if (!followed) await this.#follow();
    return true;
  }

  async #follow(): Promise<void> {
    await this.#parts.queues.follow(this.#parts.log.start);
    await this.afterTrim();
  }

  /** Moves the log's start. What the older records said is durable in a snapshot before that is recorded. */
  async #trim(start: number, expired: boolean): Promise<boolean> {
    const { log: commitLog, writer, flusher, queues, checkpointer, space } = this.#parts;
    if (!(await this.beforeTrim(start, expired))) {
      await space.noteHeldBack();
      return false;
    }
    await checkpointer.snapshotFrom(start);
    const draft = controlDraft({ type: "trim", start } satisfies StoreEvent);
    await writer.write("control", () => {
      commitLog.append(queues.of(CONTROL_TOPIC.store, 0), draft);
      commitLog.recordedStart = start;
    });
    await flusher.flushAll();
    commitLog.start = start;
    return true;
  }
}
