/** Decides what the fault that ended a scan means, and cuts a torn tail. */
import { join } from "node:path";
import { logger } from "../../runtime/logging.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { createWhole, isOutOfSpace, makeDirectories, withFile } from "../disk/files.ts";
import { type Fault, LogScanner, nonZeroPieces } from "../log/scanner.ts";
import { PAGE_BYTES } from "../mapped/mapped-file.ts";
import { locate, type SegmentRange, segmentPath } from "../mapped/segment-names.ts";
import { readCheckpoint } from "./checkpoint-file.ts";
import { foreignTest, type Survey } from "./survey.ts";

const ZERO_PAGE = Buffer.alloc(PAGE_BYTES);

const log = logger("store", "recovery");

/**
 * Whether the scan stopped at damage, which is never cut, rather than at the log's end.
 *
 * | What is known of the flushed position | Damage if                                                  |
 * |---|---|
 * | keelmq's checkpoint                   | the fault lies before it                                   |
 * | RocketMQ's checkpoint, a store time   | a sound record follows that is in order and no newer       |
 * | nothing                               | any sound record follows                                   |
 */
export async function isDamage(
  disk: Disk,
  survey: Survey,
  fault: Fault,
  lastStoredAt: number,
): Promise<boolean> {
  const { checkpoint, rocketmqFlushedAt } = survey;
  if (checkpoint && fault.offset < checkpoint.flushed) return true;
  if (checkpoint && rocketmqFlushedAt === undefined) return false;
  const scanner = new LogScanner(disk, survey.segments, fault.offset, foreignTest(survey.foreign));
  if (!(await scanner.skipFault())) return false;
  if (rocketmqFlushedAt === undefined) return true;
  // RocketMQ erases nothing when it cuts its log, so older records can lie beyond the end.
  const { value: following } = await scanner.records(scanner.position + 1).next();
  const storedAt: number = following[0].storedAt;
  return storedAt >= lastStoredAt && storedAt <= rocketmqFlushedAt;
}

/**
 * Saves whatever lies beyond the log's end, then zeroes it durably. Left there, a record could come back
 * once later appends happened to end where it starts.
 */
export async function cutTail(
  disk: Disk,
  paths: StorePaths,
  segments: SegmentRange,
  end: number,
  nowMs: number,
): Promise<void> {
  const checkpoint = await readCheckpoint(disk, paths.checkpoint);
  // Where a flush may have reached, as in a repair, every byte is read.
  const limit = checkpoint && checkpoint.flushed <= end ? undefined : segments.end;
  const pieces: { offset: number; length: number }[] = [];
  for await (const { offset, bytes } of nonZeroPieces(disk, segments, end, limit)) {
    pieces.push({ offset, length: bytes.findLastIndex((byte) => byte !== 0) + 1 });
  }
  const last = pieces.at(-1);
  if (!last) return;
  const to = last.offset + last.length;
  const savedIn = await salvage(disk, paths, segments, end, to, `${nowMs}-torn`).catch((error: unknown) => {
    // None of it was flushed, so a full disk is no reason to stay down.
    if (!isOutOfSpace(error)) throw error;
    return "nothing, as the disk is full";
  });
  for (const { offset, length } of pieces)
    await rewrite(disk, segments, offset, length, (bytes) => bytes.fill(0));
  log.warn(
    "Cut a torn tail from the log, offsets {from} to {to}, which no flush had covered; saved in {savedIn}",
    {
      from: end,
      to,
      savedIn,
    },
  );
}

/** Copies a range of the log to a file of its own, and gives the file's path. */
export async function salvage(
  disk: Disk,
  paths: StorePaths,
  segments: SegmentRange,
  from: number,
  to: number,
  label: string,
): Promise<string> {
  const path = join(paths.salvage, `${label}-at-${from}`);
  await makeDirectories(disk, paths.salvage);
  await createWhole(disk, path, async (file) => {
    for await (const { offset, bytes } of nonZeroPieces(disk, segments, from, to)) {
      await file.write(bytes, offset - from);
    }
  });
  return path;
}

/**
 * After a failed flush the kernel keeps the pages but counts them as clean, and a later flush would skip
 * them. So what a stopped process left beyond the known flushed position is written again before it counts.
 */
export async function rewriteUnflushed(
  disk: Disk,
  segments: SegmentRange,
  from: number,
  end: number,
): Promise<void> {
  for await (const { offset, bytes } of nonZeroPieces(disk, segments, from, end)) {
    await rewrite(disk, segments, offset, bytes.length, (same) => same, false);
  }
  await syncFrom(disk, segments, from);
}

export async function syncFrom(disk: Disk, segments: SegmentRange, from: number): Promise<void> {
  const size = segments.segmentBytes ?? 1;
  for (let base = from - (from % size); base < segments.end; base += size) {
    await withFile(disk, segmentPath(segments.directory, base), "read", (file) => file.sync());
  }
}

/** Writes a range of one segment back, changed, and leaves out each page of zeros: it may have no block. */
async function rewrite(
  disk: Disk,
  segments: SegmentRange,
  offset: number,
  length: number,
  change: (bytes: Uint8Array) => Uint8Array,
  sync = true,
): Promise<void> {
  const { file: path, position } = locate(segments, offset);
  await withFile(disk, path, "write", async (file) => {
    const bytes = Buffer.alloc(length);
    await file.read(bytes, position);
    for (let from = 0, at = 0; from < length; ) {
      const next = Math.min(length, at + PAGE_BYTES - ((position + at) % PAGE_BYTES));
      if (ZERO_PAGE.subarray(0, next - at).equals(bytes.subarray(at, next))) {
        if (at > from) await file.write(change(bytes.subarray(from, at)), position + from);
        from = next;
      }
      at = next;
    }
    if (sync) await file.sync();
  });
}
