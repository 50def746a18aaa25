import type { Cleaned, SegmentInfo } from "../../api/types.ts";
import { sleep } from "../../runtime/clock.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { formatSize } from "../../runtime/units.ts";
import { explainFailure, isOutOfSpace } from "../disk/files.ts";
import { ARCHIVE_FORMAT } from "../format/version.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import { ArchiveCleaner } from "./archive-cleaner.ts";
import type { Archiver, ArchiverParts, Retired } from "./archiver.ts";
import type { ArchiveKeeper, Keeper } from "./keeper.ts";
import {
  isDueForPadding,
  isLowOnSpace,
  type RetentionOptions,
  type Trigger,
  touchesHours,
  type Urgency,
} from "./policy.ts";
import { Scrubber } from "./scrubber.ts";
import { Surveyor } from "./surveyor.ts";

const log = logger("store", "cleaner");

export interface CleanerParts extends ArchiverParts {
  readonly archiver: Archiver;
  readonly scheduler: Scheduler;
}

/** Why the oldest segment goes. Unless it has `expired` or is `dropped`, only what is hidden already goes with it. */
interface Verdict {
  readonly kind: "expired" | "dropped" | "unwanted";
  readonly reason: string;
}

/** Decides when the log's oldest segment goes, deletes it, and has the queues, the index and the archive follow. */
export class Cleaner {
  /** These two ask the keeper. A program that uses the bare store may assign its own. */
  beforeTrim: Keeper["beforeTrim"] = async (start, expired) =>
    (await this.#keeper?.beforeTrim(start, expired)) ?? false;
  afterTrim: Keeper["afterTrim"] = async () => this.#keeper?.afterTrim();
  readonly retentionMs: number;
  readonly #parts: CleanerParts;
  readonly #options: RetentionOptions;
  readonly #task: Task;
  readonly #surveyor: Surveyor;
  readonly #archiveCleaner: ArchiveCleaner;
  readonly #scrubber: Scrubber;
  /** `segmentBytes` is what the deleted segments took, and `keptBytes` what the archive got of them. */
  readonly #total = { deletedSegments: 0, segmentBytes: 0, keptBytes: 0 };
  /** Rises with each thing that a run gets done. */
  #steps = 0;
  #archiveHasMore = false;
  /** What the archive has below this log offset has been offered to `drop-oldest`. */
  #droppedTo = 0;
  #keeper: Keeper | undefined;
  #lookedAtMs: number;
  /** Set when a `deleteWhen` hour comes, and cleared once nothing expired is left. */
  #hourIsDue = false;
  /** The calls of `clean` under way. A signal aborts when its caller has stopped waiting. */
  readonly #requests = new Set<{ readonly signal: AbortSignal | undefined }>();
  #padding: Promise<void> | undefined;
  #pause: AbortController | undefined;
  #deletion: Promise<void> | undefined;
  /** What stopped the last try to delete a segment. */
  readonly #obstacles = new WeakMap<MappedFile, "reader" | "upgrade">();

  constructor(parts: CleanerParts, options: RetentionOptions, retentionMs: number) {
    this.#parts = parts;
    this.#options = options;
    this.retentionMs = retentionMs;
    this.#surveyor = new Surveyor(parts);
    this.#archiveCleaner = new ArchiveCleaner(parts, parts.archiver, this.#surveyor);
    this.#scrubber = new Scrubber(parts, parts.archiver, this.#archiveCleaner);
    // From the last message, so that an hour which went by while the process was down still counts.
    const newest = parts.log.files.files.findLast((file) => file.lastWriteMs > 0);
    this.#lookedAtMs = newest?.lastWriteMs ?? parts.clock.now();
    const schedule = { delayMs: options.cleanDelayMs, periodMs: options.cleanIntervalMs };
    const run = (signal: AbortSignal): Promise<void> =>
      this.#run(signal).catch((error: unknown) =>
        error === signal.reason ? undefined : Promise.reject(explainFailure(error)),
      );
    this.#task = parts.scheduler.schedule("clean", run, schedule);
  }

  /** Since the store was opened: the disk that cleaning has given back, after what it wrote to the archive. */
  get freedBytes(): number {
    return this.#total.segmentBytes - this.#total.keptBytes + this.#archiveCleaner.freedBytes;
  }

  /** In a store with no archive: set from before the keeper is asked about a segment until it has gone, or is held back. */
  get deletion(): Promise<void> | undefined {
    return this.#deletion;
  }

  /** Why the oldest segment is still there, if it has expired and will not simply go at the next run. */
  get waitsFor(): SegmentInfo["waitsFor"] {
    const { files, times } = this.#parts.log;
    const [oldest, next] = files.files;
    if (!oldest || !next || times.ageOf(oldest) < this.retentionMs) return undefined;
    const isHour = touchesHours(this.#options.deleteHours, this.#lookedAtMs, this.#parts.clock.earliest());
    return this.#obstacles.get(oldest) ?? (this.#trigger || isHour ? undefined : "hour");
  }

  /** Nothing is deleted before this. */
  start(keeper: Keeper): void {
    this.#keeper = keeper;
    this.#parts.scheduler.start();
  }

  /** Runs until nothing more is due, among the segments that there are now. */
  async clean(signal?: AbortSignal): Promise<Cleaned> {
    const before = { deletedSegments: this.#total.deletedSegments, freedBytes: this.freedBytes };
    const request = { signal };
    const endPause = (): void => this.#pause?.abort();
    this.#requests.add(request);
    signal?.addEventListener("abort", endPause);
    try {
      await this.#runWhile(() => !signal?.aborted);
    } finally {
      this.#requests.delete(request);
      signal?.removeEventListener("abort", endPause);
    }
    if (this.#parts.flusher.failure) throw this.#parts.flusher.failure;
    // Its caller would take the erased messages for gone.
    if (this.#parts.queues.erasedAt >= this.#parts.archive.catalog.scrubbedTo) signal?.throwIfAborted();
    return {
      deletedSegments: this.#total.deletedSegments - before.deletedSegments,
      freedBytes: Math.max(0, this.freedBytes - before.freedBytes),
    };
  }

  /**
   * For a send that is waiting: looks at the disk, and deletes what may go if the store is full.
   * `starved` says that the send found too few blocks, which a large one can while the store is not yet full.
   */
  async makeRoom(starved = false): Promise<void> {
    const { space } = this.#parts;
    await space.check();
    // Not through the task: a send that needs only a new segment must not wait for a run of deletions.
    if (space.segmentIsOverBudget) await this.#padIfDue();
    if (!this.#parts.scheduler.isStarted) return;
    if (starved && !space.refusal && (await this.#verdict())) await this.#task.run();
    if (space.refusal) this.#pause?.abort();
    await this.#runWhile(() => space.refusal !== undefined);
  }

  /** Also stops once a run gets nothing done, or the segments that there are now have gone. */
  async #runWhile(isWanted: () => boolean): Promise<void> {
    const { files, end } = this.#parts.log;
    for (let isDue = true; isDue && isWanted(); ) {
      const [steps, hadOldSegments] = [this.#steps, files.minOffset < end];
      await this.#task.run();
      isDue = this.#steps > steps && (hadOldSegments || this.#archiveHasMore);
    }
  }

  async #run(signal: AbortSignal): Promise<void> {
    const { space, archiver, flusher } = this.#parts;
    if (flusher.failure) return;
    await space.check();
    this.#noteHour();
    await this.#padIfDue();
    if (!flusher.refusal) await archiver.settle();
    const keeper = this.#archiveKeeper;
    if (keeper && !flusher.refusal) {
      if (this.#trigger) await keeper.hideExpired();
      const unwanted: Verdict = { kind: "unwanted", reason: "it may have erased messages" };
      await this.#scrubber.scrubIfDue(
        keeper,
        this.#isRequested,
        () => this.#deleteOldest(unwanted, signal),
        signal,
      );
      await this.#cleanArchive(keeper, signal);
    }
    await this.#cleanLog(signal);
    if (this.#keeper?.archiving) await this.#reserveRoom(this.#keeper.archiving);
    if (space.refusal) await space.advise(await this.#keeper?.archiving?.adviseOnFullStore());
  }

  get #archiveKeeper(): ArchiveKeeper | undefined {
    return this.#parts.format.hasArchive ? this.#keeper?.archiving : undefined;
  }

  async #cleanArchive(keeper: ArchiveKeeper, signal: AbortSignal): Promise<void> {
    const { archive, space } = this.#parts;
    for (let done = 0; done < this.#options.cleanBatch && !signal.aborted; done++) {
      this.#archiveHasMore = await this.#archiveCleaner.step(
        keeper,
        this.#urgency,
        this.#total.segmentBytes - this.#total.keptBytes,
        signal,
      );
      // The archive has the oldest messages, so under `drop-oldest` they are hidden first, a file at a time.
      const oldest = archive.files.find(({ to }) => to > this.#droppedTo);
      if (!this.#archiveHasMore && oldest && this.#mayDropUnexpired && !(await this.#isLogWorthRetiring())) {
        await this.beforeTrim(oldest.to, false);
        this.#droppedTo = oldest.to;
        this.#archiveHasMore = true;
      }
      if (!this.#archiveHasMore) return;
      this.#steps++;
      await space.check();
    }
  }

  async #cleanLog(signal: AbortSignal): Promise<void> {
    const { space } = this.#parts;
    for (let deleted = 0; deleted < this.#options.cleanBatch && !signal.aborted; deleted++) {
      let verdict = await this.#verdict();
      if (verdict && deleted > 0 && (await this.#pauseBetweenDeletions(signal)))
        verdict = await this.#verdict();
      if (!verdict || signal.aborted) {
        this.#hourIsDue = false;
        return;
      }
      if (!(await this.#deleteOldest(verdict, signal))) return;
      await space.check();
    }
  }

  /** Also in a store with no archive yet, which gets one for what is held when its oldest segment expires. */
  async #reserveRoom(keeper: ArchiveKeeper): Promise<void> {
    const { space, log: commitLog } = this.#parts;
    const oldest = commitLog.files.files[0] as MappedFile;
    await space.reserveForArchive(
      keeper.hidesEarly
        ? await this.#surveyor.wantedBytesUpTo(oldest, keeper)
        : Math.min(keeper.heldBytes, oldest.wrotePosition),
    );
  }

  #noteHour(): void {
    const nowMs = this.#parts.clock.earliest();
    this.#hourIsDue ||= touchesHours(this.#options.deleteHours, this.#lookedAtMs, nowMs);
    this.#lookedAtMs = nowMs;
  }

  get #isRequested(): boolean {
    return [...this.#requests].some(({ signal }) => !signal?.aborted);
  }

  get #urgency(): Urgency {
    if (this.#parts.space.refusal) return "full";
    return this.#isRequested ? "request" : "routine";
  }

  get #trigger(): Trigger | undefined {
    const { refusal, usage } = this.#parts.space;
    if (refusal) return "a full store";
    if (this.#isRequested) return "a request";
    if (this.#hourIsDue) return "the hour";
    return isLowOnSpace(usage.freeBytes, usage.totalBytes) ? "low space" : undefined;
  }

  get #mayDropUnexpired(): boolean {
    return this.#parts.space.refusal?.code === "store_full" && this.#options.whenFull === "drop-oldest";
  }

  /** Why the oldest segment should go now, if it should. */
  async #verdict(): Promise<Verdict | undefined> {
    const { log: commitLog } = this.#parts;
    const [oldest, next] = commitLog.files.files;
    if (!oldest) return undefined;
    if (next && oldest.baseOffset < commitLog.start)
      return { kind: "expired", reason: "it was trimmed before" };
    const trigger = this.#trigger;
    // One with no date would pass for expired, and take the archive's messages with it.
    if (next && trigger && oldest.lastWriteMs === 0 && this.#archiveKeeper)
      return { kind: "unwanted", reason: "it has no messages" };
    if (next && trigger && commitLog.times.ageOf(oldest) >= this.retentionMs)
      return { kind: "expired", reason: `it has expired, and the trigger was ${trigger}` };
    if (await this.#isLogWorthRetiring())
      return { kind: "unwanted", reason: "much of the log's start is no longer wanted" };
    return next && this.#mayDropUnexpired && !this.#archiveHasMore
      ? { kind: "dropped", reason: "it has not expired, but the store is full" }
      : undefined;
  }

  async #isLogWorthRetiring(): Promise<boolean> {
    const keeper = this.#archiveKeeper;
    return keeper?.hidesEarly === true && this.#surveyor.isLogWorthRetiring(keeper, this.#urgency);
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

  /** Spreads the work for the disk. A full store cannot wait. False if there was no pause. */
  async #pauseBetweenDeletions(signal: AbortSignal): Promise<boolean> {
    if (this.#parts.space.refusal || this.#options.cleanPauseMs === 0) return false;
    const pause = new AbortController();
    const end = (): void => pause.abort();
    this.#pause = pause;
    signal.addEventListener("abort", end);
    await sleep(this.#parts.clock, this.#options.cleanPauseMs, pause.signal);
    signal.removeEventListener("abort", end);
    return true;
  }

  /** False if the segment is held back, by the keeper or by a reader. */
  async #deleteOldest(verdict: Verdict, signal: AbortSignal): Promise<boolean> {
    const { log: commitLog, writer, archiver } = this.#parts;
    const segment = commitLog.files.files[0] as MappedFile;
    const start = segment.baseOffset + segment.size;
    if (segment === commitLog.files.lastFile) await writer.padSegment();
    using deleting = new DisposableStack();
    if (commitLog.start >= start) return await this.#delete(segment, verdict);
    this.#obstacles.delete(segment);
    if (!this.#archiveKeeper) deleting.defer(this.#beginDeletion());
    if (verdict.kind !== "unwanted" && !(await this.beforeTrim(start, verdict.kind === "expired"))) {
      if (!this.#parts.format.canReach(ARCHIVE_FORMAT)) this.#obstacles.set(segment, "upgrade");
      return false;
    }
    // The keeper raises the format if it wants something of this segment.
    const keeper = this.#archiveKeeper;
    if (keeper) {
      deleting.dispose();
      return this.#delete(segment, verdict, await archiver.retire(segment, keeper, signal));
    }
    return (await archiver.trim(start)) && (await this.#delete(segment, verdict));
  }

  #beginDeletion(): () => void {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#deletion = promise;
    return () => {
      this.#deletion = undefined;
      resolve();
    };
  }

  async #delete(segment: MappedFile, { kind, reason }: Verdict, retired?: Retired): Promise<boolean> {
    const { log: commitLog, space, checkpointer } = this.#parts;
    const keptBytes = retired?.writtenBytes ?? 0;
    this.#total.keptBytes += keptBytes;
    // Trimming the queues may need blocks. If there are none, delete the segment first and trim them afterwards.
    const followed = await this.#follow().then(
      () => true,
      (error: unknown) => {
        if (!isOutOfSpace(error)) throw error;
        return false;
      },
    );
    const segmentBytes = await space.allocatedBytes(segment);
    const expiry = {
      isExpired: (file: MappedFile) => file === segment,
      forceAfterMs: this.#options.forceAfterMs,
    };
    if ((await commitLog.files.deleteExpired(expiry)).length === 0) {
      this.#obstacles.set(segment, "reader");
      log.warn("{path} is held by a reader; it will be deleted when released, or by force", {
        path: segment.path,
      });
      return false;
    }
    this.#steps++;
    this.#total.deletedSegments++;
    this.#total.segmentBytes += segmentBytes;
    checkpointer.compactIndex();
    const facts = {
      from: segment.baseOffset,
      to: segment.baseOffset + segment.size,
      newest: new Date(commitLog.times.lastWriteOf(segment)).toISOString(),
      reason: keptBytes > 0 ? `${reason}. The archive keeps ${formatSize(keptBytes)} of it` : reason,
    };
    log[kind === "dropped" ? "warn" : "info"](
      "Deleted log offsets {from} to {to}, stored up to {newest}: {reason}",
      facts,
    );
    if (!followed) await this.#follow();
    retired?.forgetDropped();
    return true;
  }

  async #follow(): Promise<void> {
    await this.#parts.queues.follow(this.#parts.log.start);
    await this.afterTrim();
  }
}
