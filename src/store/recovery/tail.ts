/** Decides what the fault that ended a scan means, and cuts a torn tail. */
import { join } from "node:path";
import { logger } from "../../runtime/logging.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { createWhole, isOutOfSpace, makeDirectories, withFile } from "../disk/files.ts";
import { type Fault, LogScanner } from "../log/scanner.ts";
import { PAGE_BYTES } from "../mapped/mapped-file.ts";
import { type SegmentChain, segmentPath } from "../mapped/segment-names.ts";
import { foreignTest, type Survey } from "./survey.ts";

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
  const scanner = new LogScanner(disk, survey.chain, fault.offset, foreignTest(survey.foreign));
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
  chain: SegmentChain,
  end: number,
  nowMs: number,
): Promise<void> {
  const scanner = new LogScanner(disk, chain, end, () => false);
  const pieces: { offset: number; length: number }[] = [];
  for await (const { offset, bytes } of scanner.data(end)) {
    pieces.push({ offset, length: bytes.findLastIndex((byte) => byte !== 0) + 1 });
  }
  const last = pieces.at(-1);
  if (!last) return;
  const to = last.offset + last.length;
  const savedIn = await salvage(disk, paths, chain, end, to, `${nowMs}-torn`).catch((error: unknown) => {
    // None of it was flushed, so a full disk is no reason to stay down.
    if (!isOutOfSpace(error)) throw error;
    return "nothing, as the disk is full";
  });
  for (const { offset, length } of pieces) await overwrite(disk, chain, offset, length);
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
  chain: SegmentChain,
  from: number,
  to: number,
  label: string,
): Promise<string> {
  const path = join(paths.salvage, `${label}-at-${from}`);
  await makeDirectories(disk, paths.salvage);
  await createWhole(disk, path, async (file) => {
    for await (const { offset, bytes } of new LogScanner(disk, chain, from, () => false).data(from)) {
      if (offset >= to) break;
      await file.write(bytes.subarray(0, to - offset), offset - from);
    }
  });
  return path;
}

/** Zeroes a range within one segment, and writes to no page that is zeros already: it may have no block. */
async function overwrite(disk: Disk, chain: SegmentChain, offset: number, length: number): Promise<void> {
  const position = offset % (chain.segmentBytes as number);
  await withFile(disk, segmentPath(chain.directory, offset - position), "write", async (file) => {
    const bytes = Buffer.alloc(length);
    await file.read(bytes, position);
    for (let from = 0; from < length; ) {
      const to = Math.min(length, from + PAGE_BYTES - ((position + from) % PAGE_BYTES));
      const page = bytes.subarray(from, to);
      if (page.some((byte) => byte !== 0)) await file.write(page.fill(0), position + from);
      from = to;
    }
    await file.sync();
  });
}
