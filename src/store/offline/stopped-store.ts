/** How every offline command gets at a store, however damaged. */

import { hasCode } from "../../runtime/errors.ts";
import { finishUpdate } from "../backup/update.ts";
import { lockStore, notAStore, pathsOf, type StorePaths } from "../directory.ts";
import type { Disk, DiskFile } from "../disk/disk.ts";
import { explainFailure } from "../disk/files.ts";
import { LogScanner } from "../log/scanner.ts";
import type { Checkpoint } from "../recovery/checkpoint-file.ts";
import { type ForeignRange, findSnapshot, type Snapshot } from "../recovery/snapshot.ts";
import { type Survey, surveyStore } from "../recovery/survey.ts";
import { type BrokenSegment, surveyBrokenSegments } from "./segments.ts";

export interface StoppedStore {
  readonly paths: StorePaths;
  /** For reading only: missing parts of segments read as zeros. */
  readonly view: Disk;
  readonly survey: Survey;
  readonly broken: readonly BrokenSegment[];
  /** The store once had a snapshot and has none now, so a start refuses it. */
  readonly snapshotLost: boolean;
}

/** Takes no lock. */
export async function readStore(disk: Disk, paths: StorePaths): Promise<StoppedStore> {
  if (!(await disk.stat(paths.log))) throw notAStore(paths);
  const { view, broken } = await surveyBrokenSegments(disk, paths);
  const survey = await surveyStore(view, paths, findSnapshotPastDamage);
  const snapshotLost = !survey.snapshot && survey.format !== "missing" && survey.foreign.length === 0;
  const foreign = snapshotLost ? await guessForeign(view, survey) : survey.foreign;
  return { paths, view, survey: { ...survey, foreign }, broken, snapshotLost };
}

/** Holds the lock during `use`. A reader makes a lock file only to finish a backup's update, and does without the lock on a read-only copy. */
export async function withStoppedStore<T>(
  disk: Disk,
  directory: string,
  access: "read" | "write",
  use: (store: StoppedStore) => Promise<T>,
): Promise<T> {
  const paths = pathsOf(directory);
  let lock: DiskFile | undefined;
  try {
    if (!(await disk.stat(paths.log))) throw notAStore(paths);
    if (access === "write" || (await disk.stat(paths.lock)) || (await disk.stat(paths.update))) {
      lock = await lockStore(disk, paths).catch((error: unknown) => {
        if (access === "write" || !hasCode(error, "EROFS", "EACCES", "EPERM")) throw error;
        return undefined;
      });
    }
    if (lock) await finishUpdate(disk, paths);
    return await use(await readStore(disk, paths));
  } catch (error) {
    throw explainFailure(error);
  } finally {
    await lock?.close();
  }
}

async function findSnapshotPastDamage(
  scanner: LogScanner,
  checkpoint: Checkpoint | undefined,
): Promise<Snapshot | undefined> {
  const flushed = checkpoint?.flushed ?? Number.POSITIVE_INFINITY;
  let newest: Snapshot | undefined;
  do newest = (await findSnapshot(scanner)) ?? newest;
  while (scanner.fault && scanner.fault.offset < flushed && (await scanner.skipFault()));
  return newest;
}

/**
 * Only snapshots say which records are RocketMQ's, and without that they would all look damaged. They lack
 * our checksum, and their store host has a port.
 */
async function guessForeign(disk: Disk, { segments }: Survey): Promise<ForeignRange[]> {
  const ranges: ForeignRange[] = [];
  let open: ForeignRange | undefined;
  const scanner = new LogScanner(disk, segments, segments.start, () => true);
  do {
    for await (const records of scanner.records()) {
      for (const record of records) {
        if (!record.contentFault(false)) open = undefined;
        else if (record.storeHost.port !== 0) {
          if (!open) ranges.push([record.logOffset, null]);
          open = ranges.at(-1) as ForeignRange;
          open[1] = record.logOffset + record.size;
        }
      }
    }
  } while (scanner.fault && (await scanner.skipFault()));
  return ranges;
}
