/** What the store itself takes over from RocketMQ, beside the log. */
import { join } from "node:path";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { readFile, removeDurably } from "../disk/files.ts";
import { damage, LogScanner } from "../log/scanner.ts";
import { listSegments, segmentPath } from "../mapped/segment-names.ts";
import { ENTRY, Entries } from "../queues/entries.ts";
import type { Queues } from "../queues/queues.ts";
import { foreignTest, isNewlyForeign, type Survey } from "./survey.ts";
import { isDamage } from "./tail.ts";

const INDEX_FILE_NAME = /^\d{17}$/;

/** Whether the store is RocketMQ's, or was handed over, and no import has finished since. */
export async function awaitsImport(disk: Disk, survey: Survey): Promise<boolean> {
  if (survey.foreign.at(-1)?.[1] !== null) return false;
  // A new store also has a foreign range with no end, so that alone proves nothing.
  return survey.rocketmqFlushedAt !== undefined || !!survey.snapshot || isNewlyForeign(disk, survey);
}

/** A rebuild replaces RocketMQ's queue files as it goes, so damage must be found before one starts. */
export async function refuseDamage(disk: Disk, survey: Survey): Promise<void> {
  const { segments } = survey;
  const scanner = new LogScanner(disk, segments, segments.start, foreignTest(survey.foreign));
  let lastStoredAt = 0;
  for await (const records of scanner.records(segments.end, true))
    for (const { storedAt } of records) lastStoredAt = Math.max(lastStoredAt, storedAt);
  const { fault } = scanner;
  if (fault && (await isDamage(disk, survey, fault, lastStoredAt))) throw damage(segments, fault);
}

/**
 * Only RocketMQ's files record how far a queue had come when all its messages have expired. A rebuild
 * leaves the files of such a queue alone, so they are still there if this has to be repeated.
 */
export async function resumeEmptiedQueues(
  disk: Disk,
  directories: AsyncIterable<{ topic: string; queueId: number; directory: string }>,
  queues: Queues,
  logStart: number,
): Promise<void> {
  for await (const { topic, queueId, directory } of directories) {
    const { logMinOffset = 0, nextOffset = 0 } = queues.find(topic, queueId) ?? {};
    if (logMinOffset < nextOffset) continue;
    const end = await endOfExpired(disk, directory, logStart);
    if (end > nextOffset) queues.of(topic, queueId).restore([topic, queueId, end, end, -1, -1]);
  }
}

/** One past the last entry that points before the log's start. Any after it lost its record in a crash. */
async function endOfExpired(disk: Disk, directory: string, logStart: number): Promise<number> {
  for (const base of (await listSegments(disk, directory)).reverse()) {
    const entries = new Entries(await readFile(disk, segmentPath(directory, base)));
    let count = 0;
    while (
      count + 1 <= entries.count &&
      entries.recordBytes(count) > 0 &&
      entries.logOffset(count) < logStart
    )
      count++;
    if (count > 0 && base % ENTRY.sizeBytes === 0) return base / ENTRY.sizeBytes + count;
  }
  return 0;
}

/** Removes RocketMQ's key index, which keelmq does not keep up, and then the sign that RocketMQ was here. */
export async function removeRocketmqFiles(disk: Disk, paths: StorePaths): Promise<void> {
  const index = join(paths.root, "index");
  if ((await disk.stat(index))?.isDirectory) {
    const names = await disk.list(index);
    const theirs = names.filter((name) => INDEX_FILE_NAME.test(name));
    if (theirs.length === names.length) await removeDurably(disk, index);
    else for (const name of theirs) await removeDurably(disk, join(index, name));
  }
  await removeDurably(disk, paths.rocketmqCheckpoint);
}

export function configDirectory(paths: StorePaths): string {
  return join(paths.root, "config");
}
