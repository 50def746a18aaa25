/** Retention's decisions. Pure: the cleaner reads the clock and the disk, and deletes. */
import { GIB, parseDuration } from "../../runtime/units.ts";
import { STORE_DEFAULTS } from "../defaults.ts";
import { DEFAULT_QUEUE_FILE_BYTES, ENTRY } from "../queues/entries.ts";

const HOUR_MS = 3_600_000;
export const DEFAULT_RETENTION_MS: number = parseDuration(STORE_DEFAULTS.retention, "retention");
const LOW_SPACE_FRACTION = 0.1;
const MIN_FREE_FRACTION = 0.05;
/** With little room, a segment is ended early, or one deletion would take most of the store. */
const LEAST_SEGMENTS_IN_BUDGET = 8;
const LEAST_QUEUE_FILES_IN_BUDGET = 64;

export interface RetentionOptions {
  /** Left out, it is what the store was last given, or else 72 hours. */
  readonly retentionMs?: number | undefined;
  /** The local hours in which expired segments are deleted. */
  readonly deleteHours: readonly number[];
  readonly maxSizeBytes?: number | undefined;
  readonly minFreeBytes?: number | undefined;
  readonly whenFull: "refuse" | "drop-oldest";
  readonly cleanDelayMs: number;
  readonly cleanIntervalMs: number;
  readonly cleanBatch: number;
  readonly cleanPauseMs: number;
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
