import { BrokerError } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { formatSize, KIB, MIB } from "../../runtime/units.ts";
import type { Archive } from "../archive/archive.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import type { CommitLog } from "../log/commit-log.ts";
import type { KeyIndex } from "../lookup/key-index.ts";
import { type MappedFile, PAGE_BYTES } from "../mapped/mapped-file.ts";
import type { Queues } from "../queues/queues.ts";
import type { Advice } from "./keeper.ts";
import { defaultMinFree, type RetentionOptions, segmentBudget } from "./policy.ts";
import { Reserve } from "./reserve.ts";

const log = logger("store", "space");

const CHECK_PERIOD_MS = 2000;
/** Linux lets a process have 65,530 mappings unless told otherwise. */
const MOST_SEGMENTS = 50_000;
const MOST_UNWRITTEN_ENTRIES = 20_000_000;
const LARGEST_RESERVE_BYTES = 8 * MIB;
const SMALLEST_RESERVE_BYTES = 16 * KIB;
/** The reserve, and each step that the allocator takes, is at most this much of what the store may use. */
const BUDGET_SHARE = 1 / 64;
/** Room is set aside for retiring a segment once the volume has less free than this many times what that takes. */
const ARCHIVE_RESERVE_MARGIN = 64;
/** An archive file has an index too, and its records may not compress. */
const ARCHIVE_OVERHEAD = 9 / 8;
/** How far past `maxSize`, or into `minFree`, control records may go before their causes are refused too. */
const OVERDRAFT_SHARE = 1 / 8;

export interface SpaceParts {
  readonly disk: Disk;
  readonly paths: StorePaths;
  readonly log: CommitLog;
  readonly queues: Queues;
  readonly index: KeyIndex;
  readonly archive: Archive;
  readonly scheduler: Scheduler;
}

export interface Usage {
  readonly freeBytes: number;
  readonly totalBytes: number;
  /** The blocks that the store takes. */
  readonly usedBytes: number;
  /** The segments' part of that. */
  readonly logBytes: number;
}

/**
 * Knows whether the store is full, and keeps a file of reserved blocks that is drawn on when a control
 * record has no room. Sends are taken only while that file is whole, so they can never use the reserve.
 */
export class SpaceGuard {
  usage: Usage = { freeBytes: 0, totalBytes: 0, usedBytes: 0, logBytes: 0 };
  /** What a send gets while the store is full. */
  refusal: BrokerError | undefined;
  /** Sends may take the log up to here without another look at the disk. */
  clearUntil = 0;
  readonly #parts: SpaceParts;
  readonly #options: RetentionOptions;
  readonly #task: Task;
  readonly #sealedBytes = new WeakMap<MappedFile, number>();
  readonly #reserve: Reserve;
  readonly #archiveReserve: Reserve;
  /** False until then, since an earlier run may have left the file at any size. */
  #hasSizedArchiveReserve = false;
  #isOverdrawn = false;
  #advice: Advice | undefined;

  constructor(parts: SpaceParts, options: RetentionOptions) {
    this.#parts = parts;
    this.#options = options;
    this.#reserve = new Reserve(parts.disk, parts.paths.reserve);
    this.#archiveReserve = new Reserve(parts.disk, parts.paths.archiveReserve);
    this.#task = parts.scheduler.schedule("check-space", () => this.#measure(), {
      periodMs: CHECK_PERIOD_MS,
    });
  }

  /** The most that the store could ever take. */
  get budgetBytes(): number {
    return Math.min(this.#options.maxSizeBytes ?? Number.POSITIVE_INFINITY, this.usage.totalBytes);
  }

  /** Whether the active segment holds so large a share of the budget that it should be ended. */
  get segmentIsOverBudget(): boolean {
    return this.#roomInSegment <= 0;
  }

  check(): Promise<void> {
    return this.#task.run();
  }

  checkOverdraft(): Promise<void> | undefined {
    if (this.#parts.log.end < this.clearUntil) return undefined;
    return this.check().then(() => (this.#isOverdrawn ? Promise.reject(this.refusal) : undefined));
  }

  /** The cleaner could not make room. What the store's user knows of the cause goes into the refusal. */
  async advise(advice: Advice | undefined): Promise<void> {
    if (advice?.problem === this.#advice?.problem) return;
    const isNews = advice?.remedy !== this.#advice?.remedy;
    this.#advice = advice;
    await this.check();
    if (this.refusal && isNews) log.warn("{reason}", { reason: this.refusal.message });
  }

  /** Gives a slice of the reserve back to the volume, or says false if no more than `keptBytes` is left. */
  async releaseReserve(keptBytes = 0): Promise<boolean> {
    if (!(await this.#reserve.release(keptBytes))) return false;
    this.clearUntil = this.#parts.log.allocator.aheadLimitBytes = 0;
    log.warn("The volume is full, so the reserve for control records is in use; {left} of it is left", {
      left: formatSize(this.#reserve.bytes),
    });
    return true;
  }

  /** For an archive file that finds no block. Part of the control records' reserve stays, for the record that names it. */
  async releaseForArchive(): Promise<boolean> {
    return (await this.#archiveReserve.release()) || this.releaseReserve(this.#wholeReserveBytes / 4);
  }

  /** Holds blocks for the wanted part of the next segment to be retired, if the volume is within reach of full. */
  async reserveForArchive(wantedBytes: number): Promise<void> {
    const reserve = this.#archiveReserve;
    const neededBytes = Math.ceil((wantedBytes * ARCHIVE_OVERHEAD) / PAGE_BYTES) * PAGE_BYTES;
    const freeBytes = this.usage.freeBytes + reserve.bytes;
    const bytes = freeBytes < neededBytes * ARCHIVE_RESERVE_MARGIN ? neededBytes : 0;
    if (bytes === reserve.bytes && this.#hasSizedArchiveReserve) return;
    if (bytes > reserve.bytes && bytes > freeBytes) return;
    this.#hasSizedArchiveReserve = await reserve.resize(bytes);
    await this.check();
  }

  /** The blocks that deleting a segment frees. */
  async allocatedBytes(file: MappedFile): Promise<number> {
    const sealed = file.flushedPosition === file.size;
    const bytes =
      this.#sealedBytes.get(file) ?? (await this.#parts.disk.stat(file.path))?.allocatedBytes ?? 0;
    if (sealed) this.#sealedBytes.set(file, bytes);
    return bytes;
  }

  /** The size of the log's records. A segment from before the store was opened counts with all its blocks. */
  get recordBytes(): number {
    const { files, paddedAt } = this.#parts.log;
    return files.files.reduce(
      (sum, file) =>
        sum + Math.min(paddedAt.get(file) ?? file.wrotePosition, this.#sealedBytes.get(file) ?? file.size),
      0,
    );
  }

  get #wholeReserveBytes(): number {
    return Math.ceil(
      Math.min(LARGEST_RESERVE_BYTES, Math.max(SMALLEST_RESERVE_BYTES, this.budgetBytes * BUDGET_SHARE)),
    );
  }

  get #roomInSegment(): number {
    const { fileSize, lastFile } = this.#parts.log.files;
    const budget = segmentBudget(this.budgetBytes);
    return budget >= fileSize ? Number.POSITIVE_INFINITY : budget - (lastFile as MappedFile).wrotePosition;
  }

  async #measure(): Promise<void> {
    const { disk, paths, log: commitLog } = this.#parts;
    const { end } = commitLog;
    const { freeBytes, totalBytes } = await disk.space(paths.root);
    this.usage = { freeBytes, totalBytes, ...(await this.#measureFiles()) };
    const { maxSizeBytes = Number.POSITIVE_INFINITY, minFreeBytes = defaultMinFree(totalBytes) } =
      this.#options;
    const share = this.budgetBytes * BUDGET_SHARE;
    const reserveBytes = this.#wholeReserveBytes;
    const missingBytes = Math.max(0, reserveBytes - this.#reserve.bytes);
    // With no minimum at all, a send could be let in and then find no block.
    const spareBytes = freeBytes - missingBytes - Math.max(minFreeBytes, PAGE_BYTES);
    const reserved =
      missingBytes === 0 || (freeBytes >= 2 * missingBytes && (await this.#reserve.resize(reserveBytes)));
    const allowedBytes = maxSizeBytes - this.usage.usedBytes - missingBytes;

    let refusal = this.#otherLimit();
    if (allowedBytes < 0) {
      const cause = `maxSize is ${formatSize(maxSizeBytes)}, and its files need more`;
      refusal = this.#full(cause, "raise maxSize");
    } else if (spareBytes < 0 || !reserved) {
      const reserve = reserved ? "" : `, its reserve needs ${formatSize(missingBytes)} more`;
      const cause = `its volume has ${formatSize(freeBytes)} free${reserve}, and minFree is ${formatSize(minFreeBytes)}`;
      refusal = this.#full(cause, "free some space");
    }
    if (refusal && !this.refusal && this.#options.whenFull === "refuse")
      log.warn("{reason}", { reason: refusal.message });
    if (!refusal && this.refusal && this.#options.whenFull === "refuse") log.info("The store has room again");
    this.refusal = refusal;
    this.#isOverdrawn =
      allowedBytes < -maxSizeBytes * OVERDRAFT_SHARE || spareBytes < -minFreeBytes * OVERDRAFT_SHARE;
    if (!refusal) this.#advice = undefined;
    commitLog.allocator.aheadLimitBytes = refusal ? 0 : share;
    commitLog.allocator.segmentBudgetBytes = segmentBudget(this.budgetBytes);
    // Sends may use half of the room before the next check, since queues, the index and other programs need some
    // too.
    const segmentsLeft = MOST_SEGMENTS - commitLog.files.files.length + 1;
    const stride = Math.min(
      spareBytes / 2,
      allowedBytes / 2,
      this.#roomInSegment,
      segmentsLeft * commitLog.files.fileSize,
    );
    // A send must also stop to end a segment that is over its budget, or one deletion would empty the store.
    this.clearUntil = refusal || this.segmentIsOverBudget ? 0 : end + Math.max(PAGE_BYTES, stride);
  }

  #otherLimit(): BrokerError | undefined {
    const { log: commitLog, queues, index } = this.#parts;
    if (commitLog.files.files.length > MOST_SEGMENTS) {
      return this.#full(
        `it has over ${MOST_SEGMENTS} segments, near the most that a process can map`,
        "use larger segments",
      );
    }
    if (queues.unwrittenCount + index.unwrittenCount <= MOST_UNWRITTEN_ENTRIES) return undefined;
    return new BrokerError("read_only", {
      problem: "The queue or index files cannot be written, and their entries are piling up in memory",
      remedy: "see the failing task in the status, and check the disk",
    });
  }

  async #measureFiles(): Promise<Pick<Usage, "usedBytes" | "logBytes">> {
    const { log: commitLog, queues, index, archive } = this.#parts;
    const otherBytes =
      this.#reserve.bytes +
      this.#archiveReserve.bytes +
      queues.diskBytes +
      index.sizeBytes +
      archive.diskBytes;
    let logBytes = 0;
    for (const file of [...commitLog.files.files, ...commitLog.allocator.spares])
      logBytes += this.#sealedBytes.get(file) ?? (await this.allocatedBytes(file));
    return { usedBytes: otherBytes + logBytes, logBytes };
  }

  /** Advises only what would help. */
  #full(cause: string, remedy: string): BrokerError {
    const problem = `The store is full: ${cause}`;
    const advice = this.#advice;
    if (advice)
      return new BrokerError("store_full", {
        problem: `${problem}. ${advice.problem}`,
        remedy: `${remedy}, or ${advice.remedy}`,
      });
    const others = ", shorten the retention, or set whenFull to drop-oldest";
    return new BrokerError("store_full", {
      problem,
      remedy: this.#options.whenFull === "refuse" ? remedy + others : remedy,
    });
  }
}
