/** Retention's decisions. Pure: the cleaner reads the clock and the disk, and deletes. */
import { GIB, KIB, MIB, parseDuration } from "../../runtime/units.ts";
import { STORE_DEFAULTS } from "../defaults.ts";
import { DEFAULT_QUEUE_FILE_BYTES, ENTRY } from "../queues/entries.ts";

const HOUR_MS = 3_600_000;
export const DEFAULT_RETENTION_MS: number = parseDuration(STORE_DEFAULTS.retention, "retention");
const LOW_SPACE_FRACTION = 0.1;
const MIN_FREE_FRACTION = 0.05;
/** With little room, a segment is ended early, or one deletion would take most of the store. */
const LEAST_SEGMENTS_IN_BUDGET = 8;
const LEAST_QUEUE_FILES_IN_BUDGET = 64;
/** Of records. It bounds the memory and the room that writing one archive file takes. */
const LARGEST_ARCHIVE_FILE_BYTES = 64 * MIB;
const LARGEST_BLOCK_BYTES = 64 * KIB;
const LEAST_BLOCKS_IN_A_SEGMENT = 8;
const FILES_IN_A_MERGE = 8;
const MOST_FILES_IN_A_MERGE = 16;
/** Merges wait while they would take the bytes written to the archive past this multiple of the bytes freed. */
export const MOST_WRITTEN_PER_FREED = 2;
/** Erased offsets are kept in memory and in snapshots. Past this many ranges, their records are removed unasked. */
export const MOST_ERASED_RANGES = 100_000;

export interface RetentionOptions {
  /** Left out, it is what the store was last given, or else 72 hours. */
  readonly retentionMs?: number | undefined;
  /** The local hours in which expired segments are deleted. */
  readonly deleteHours: readonly number[];
  /** The store is full when it takes more disk than this. */
  readonly maxSizeBytes?: number | undefined;
  /** The store is full when its volume has less free than this. */
  readonly minFreeBytes?: number | undefined;
  /** What to do when deleting what has expired is not enough. */
  readonly whenFull: "refuse" | "drop-oldest";
  /** From the start to the cleaner's first run. */
  readonly cleanDelayMs: number;
  /** Between the cleaner's runs. */
  readonly cleanIntervalMs: number;
  /** The most segments that one run deletes. */
  readonly cleanBatch: number;
  /** Between two deletions. */
  readonly cleanPauseMs: number;
  /** How long a reader may hold on to a segment that is due for deletion. */
  readonly forceAfterMs: number;
}

export type Trigger = "the hour" | "low space" | "a full store" | "a request";

export function isExpired(newestStoredAt: number, retentionMs: number, nowMs: number): boolean {
  return nowMs - newestStoredAt >= retentionMs;
}

/** Whether any moment from `fromMs` to `toMs` lies in one of these local hours. */
export function touchesHours(hours: readonly number[], fromMs: number, toMs: number): boolean {
  // Two days, as a change of the clocks can leave one of them without the hour.
  const earliestMs = Math.min(toMs, Math.max(fromMs, toMs - 48 * HOUR_MS));
  for (let atMs = earliestMs; atMs < toMs; atMs += HOUR_MS)
    if (hours.includes(new Date(atMs).getHours())) return true;
  return hours.includes(new Date(toMs).getHours());
}

export function isLowOnSpace(freeBytes: number, totalBytes: number): boolean {
  return freeBytes < totalBytes * LOW_SPACE_FRACTION;
}

export function defaultMinFree(totalBytes: number): number {
  return Math.min(GIB, totalBytes * MIN_FREE_FRACTION);
}

/** How much a segment may hold before it is ended early, when the store may take `budgetBytes`. */
export function segmentBudget(budgetBytes: number): number {
  return budgetBytes / LEAST_SEGMENTS_IN_BUDGET;
}

/** A queue's last file is never deleted, so under a small `maxSize` one of the usual size would fill the store for good. */
export function queueFileBytesWithin(maxSizeBytes: number = Number.POSITIVE_INFINITY): number {
  const entries = Math.ceil(maxSizeBytes / LEAST_QUEUE_FILES_IN_BUDGET / ENTRY.sizeBytes);
  return Math.min(DEFAULT_QUEUE_FILE_BYTES, entries * ENTRY.sizeBytes);
}

/** The active segment cannot be deleted, so it is ended once its oldest message has used half its time. */
export function isDueForPadding(firstStoredAt: number, retentionMs: number, nowMs: number): boolean {
  return nowMs - firstStoredAt >= retentionMs / 2;
}

export type Urgency = "routine" | "request" | "full";

/** What is wanted must be written again. At half, that costs no more than it frees. A full store takes less. */
export function isWorthFreeing(usedBytes: number, wantedBytes: number, urgency: Urgency): boolean {
  return usedBytes > 0 && wantedBytes <= usedBytes * (urgency === "full" ? 7 / 8 : 1 / 2);
}

/**
 * Which prefixes of the sealed segments are weighed, by their lengths. A wanted segment can lie before many unwanted
 * ones, so they double. They end at round segment numbers, and so stay the same as the log moves on.
 */
export function prefixLengths(firstSegment: number, sealedCount: number): number[] {
  const lengths = new Set<number>();
  for (let step = 1; step < 2 * sealedCount; step *= 2)
    lengths.add(Math.min(sealedCount, step - (firstSegment % step)));
  return [...lengths.add(sealedCount)].filter((length) => length > 0);
}

export function largestFileBytes(budgetBytes: number): number {
  return Math.min(LARGEST_ARCHIVE_FILE_BYTES, segmentBudget(budgetBytes));
}

export function blockBytesFor(segmentBytes: number): number {
  return Math.min(LARGEST_BLOCK_BYTES, segmentBytes / LEAST_BLOCKS_IN_A_SEGMENT);
}

/**
 * The oldest run of neighbours that should become one file, or none. No file may be over a quarter of the result, so
 * a record is merged only a few times in its life. `allowanceBytes` is the most that the merge may write.
 */
export function filesToMerge<File extends { readonly bytes: number; readonly recordBytes: number }>(
  files: readonly File[],
  isSound: (file: File) => boolean,
  largestBytes: number,
  allowanceBytes: number,
): File[] {
  for (let first = 0; first < files.length; first++) {
    const run: File[] = [];
    let [recordBytes, bytes, largest] = [0, 0, 0];
    for (const file of files.slice(first, first + MOST_FILES_IN_A_MERGE)) {
      recordBytes += file.recordBytes;
      bytes += file.bytes;
      largest = Math.max(largest, file.recordBytes);
      if (!isSound(file) || recordBytes > largestBytes || bytes > allowanceBytes) break;
      run.push(file);
      const isLongEnough = run.length >= FILES_IN_A_MERGE || recordBytes > largestBytes / 2;
      if (isLongEnough && largest <= recordBytes / 4) return run;
    }
  }
  return [];
}
