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

const spanOf = ([name]: ArchiveEntry): { from: number; to: number } =>
  stretchOf(name) as { from: number; to: number };
const widthOf = (entry: ArchiveEntry): number => spanOf(entry).to - spanOf(entry).from;
const overlap = (a: ArchiveEntry, b: ArchiveEntry): boolean =>
  spanOf(a).from < spanOf(b).to && spanOf(b).from < spanOf(a).to;

/**
 * The files that make up the archive. Where the log is damaged, the record that named a file may be gone, and a start
 * would delete that file. So one that lies before the log's start is taken in, unless another has its place.
 */
export async function archiveOf(
  { view, paths, survey, snapshotLost }: StoppedStore,
  walk: LogWalk,
): Promise<ArchiveEntry[]> {
  const named = [...walk.catalog.files];
  if (walk.damage.length === 0 && !snapshotLost) return named;
  const present = await filesIn(view, paths.archive, walk.lastStoredAt);
  const isAmong = (entries: readonly ArchiveEntry[], [name]: ArchiveEntry): boolean =>
    entries.some(([each]) => each === name);
  const candidates = [
    ...named.filter((entry) => isAmong(present, entry)),
    ...present.filter((entry) => !isAmong(named, entry) && spanOf(entry).to <= survey.segments.start),
  ];
  const files: ArchiveEntry[] = [];
  // A merged file goes before its parts, of which some may have been deleted already.
  for (const entry of candidates.sort((a, b) => widthOf(b) - widthOf(a)))
    if (!files.some((file) => overlap(file, entry))) files.push(entry);
  const missing = named.filter((entry) => !files.some((file) => overlap(file, entry)));
  return [...files, ...missing].sort(([a], [b]) => (a < b ? -1 : 1));
}

/** Where the log should start. A segment that the archive has records of was retired, even if no record says so. */
export function startOf(
  { survey: { segments } }: StoppedStore,
  walk: LogWalk,
  files: readonly ArchiveEntry[],
): number {
  const [last, segmentBytes] = [files.at(-1), segments.segmentBytes ?? 1];
  return Math.max(walk.start, last ? Math.ceil(spanOf(last).to / segmentBytes) * segmentBytes : 0);
}

/** Writes the sound blocks of a damaged file into a new one. Undefined if it has none. */
export async function salvageBlocks(
  disk: Disk,
  store: StoppedStore,
  entry: ArchiveEntry,
  segmentBytes: number,
): Promise<ArchiveEntry | undefined> {
  const { from, to } = spanOf(entry);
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
