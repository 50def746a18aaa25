/** Makes a stopped store's archive sound. */
import { join } from "node:path";
import { type ArchiveEntry, archivePath, newFileName, stretchOf } from "../archive/catalog.ts";
import { filesIn } from "../archive/copy.ts";
import { writeArchiveFile } from "../archive/file-writer.ts";
import type { Disk } from "../disk/disk.ts";
import { makeDirectories } from "../disk/files.ts";
import { blockBytesFor } from "../retention/policy.ts";
import { ArchiveWalk } from "./archive-walk.ts";
import type { StoppedStore } from "./stopped-store.ts";
import type { LogWalk } from "./walk.ts";

/**
 * The files that make up the archive. Where the log is damaged, the record that named a file may be gone, and a start
 * would delete that file. So one that lies before the log's start is taken in, unless a named file has its place.
 */
export async function archiveOf(
  { view, paths, survey, snapshotLost }: StoppedStore,
  walk: LogWalk,
): Promise<ArchiveEntry[]> {
  const named = [...walk.catalog.files];
  if (walk.damage.length === 0 && !snapshotLost) return named;
  const present = await filesIn(view, paths.archive, walk.lastStoredAt);
  const overlap = ([a]: ArchiveEntry, [b]: ArchiveEntry): boolean => {
    const [first, second] = [stretchOf(a), stretchOf(b)];
    return first !== undefined && second !== undefined && first.from < second.to && second.from < first.to;
  };
  const isPresent = ([name]: ArchiveEntry): boolean => present.some(([each]) => each === name);
  const files = named.filter(isPresent);
  for (const entry of present) {
    const isBeforeLog = (stretchOf(entry[0])?.to ?? Number.POSITIVE_INFINITY) <= survey.segments.start;
    if (isBeforeLog && !files.some((file) => overlap(file, entry))) files.push(entry);
  }
  const missing = named.filter((entry) => !files.some((file) => overlap(file, entry)));
  return [...files, ...missing].sort(([a], [b]) => (a < b ? -1 : 1));
}

/** Writes the sound blocks of a damaged file into a new one. Undefined if it has none. */
export async function salvageBlocks(
  disk: Disk,
  store: StoppedStore,
  entry: ArchiveEntry,
  segmentBytes: number,
): Promise<ArchiveEntry | undefined> {
  const { from, to } = stretchOf(entry[0]) as { from: number; to: number };
  const name = newFileName(from, to);
  const bytes = await writeArchiveFile(name, new ArchiveWalk(store).records([entry]), {
    disk,
    directory: store.paths.archive,
    blockBytes: blockBytesFor(segmentBytes),
    pause: async () => {},
    withRoom: (step) => step(),
  });
  return bytes === undefined ? undefined : [name, bytes, entry[2]];
}

/** Once the log no longer names it. `logEnd` dates it, so that an erasure after this deletes it. Undefined if it is missing. */
export async function setAside(
  disk: Disk,
  { paths }: StoppedStore,
  [name]: ArchiveEntry,
  logEnd: number,
): Promise<string | undefined> {
  const [from, to] = [archivePath(paths.archive, name), join(paths.salvage, `${name}-at-${logEnd}`)];
  if (!(await disk.stat(from))) return undefined;
  await makeDirectories(disk, paths.salvage);
  await disk.rename(from, to);
  await disk.syncDirectory(paths.salvage);
  return to;
}
