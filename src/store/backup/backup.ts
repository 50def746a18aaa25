/** Makes a store directory out of a copy of another store's log. All else is derived at its first start. */
import { randomUUID } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { assert, BrokerError, hasCode, messageOf } from "../../runtime/errors.ts";
import { pathsOf, type StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { explainFailure, makeDirectories, removeDurably, withFile } from "../disk/files.ts";
import { realDisk } from "../disk/real-disk.ts";
import { FIRST_FORMAT, writeFormat } from "../format/version.ts";
import { segmentPath } from "../mapped/segment-names.ts";
import { verifyStore } from "../offline/verify.ts";
import { CheckpointFile, NOTHING_DISPATCHED } from "../recovery/checkpoint-file.ts";
import type { LogExtent, LogSource } from "./source.ts";

/** If the cleaner overtakes a backup this often, the backup is too slow ever to finish. */
const MOST_LAPS = 5;

export interface BackupOptions {
  readonly disk?: Disk;
  readonly signal?: AbortSignal;
  readonly onProgress?: (step: "copy" | "verify", doneBytes: number, totalBytes: number) => void;
}

export interface Backup {
  readonly dir: string;
  /** The records, keelmq's own included, and their bytes. */
  readonly records: number;
  readonly bytes: number;
  /** The log offsets that it holds. */
  readonly start: number;
  readonly end: number;
}

/** The destination gets a store that is durable and verified, or is left as it was. */
export async function backUp(
  source: LogSource,
  directory: string,
  given: BackupOptions = {},
): Promise<Backup> {
  const { disk = realDisk, signal = new AbortController().signal, onProgress = () => {} } = given;
  const options = { disk, signal, onProgress };
  const { root } = pathsOf(directory);
  try {
    const exists = await checkDestination(disk, root);
    const first = await source.extent();
    // A directory that exists may be a mount point, which can be neither replaced nor reached by a rename.
    const name = `partial-${randomUUID().slice(0, 8)}`;
    const draft = pathsOf(exists ? join(root, name) : `${root}.${name}`);
    await makeDirectories(disk, draft.root);
    await using cleanUp = new AsyncDisposableStack();
    cleanUp.defer(() => removeDurably(disk, draft.root));

    const extent = await copyLog(source, first, draft, options);
    await writeOwnFiles(disk, draft, extent);
    const { records, bytes } = await verify(draft, extent, options);
    signal.throwIfAborted();
    // The log goes first, since it is a whole store even alone.
    if (exists) for (const part of [draft.log, draft.own]) await move(disk, part, join(root, basename(part)));
    else await move(disk, draft.root, root);
    return { dir: root, records, bytes, start: extent.start, end: extent.end };
  } catch (error) {
    throw explainFailure(error);
  }
}

/** Resolves to whether the directory exists. */
async function checkDestination(disk: Disk, root: string): Promise<boolean> {
  const facts = await disk.stat(root);
  if (!facts) return false;
  if (facts.isDirectory && (await disk.list(root)).every((name) => name === "lost+found")) return true;
  throw new BrokerError("invalid_request", {
    problem: `${root} ${facts.isDirectory ? "is not empty" : "is a file"}`,
    remedy: "give the backup a new or empty directory",
  });
}

/** Resolves to the extent that was copied: a later one than `first`, if the cleaner overtook the copy. */
async function copyLog(
  source: LogSource,
  first: LogExtent,
  draft: StorePaths,
  options: Required<BackupOptions>,
): Promise<LogExtent> {
  let lapEnd = first.end;
  for (let extent = first, laps = 0; laps < MOST_LAPS; ) {
    try {
      await copyExtent(source, extent, draft, options);
      return extent;
    } catch (error) {
      // A copy asks only for offsets at which a record must start.
      if (hasCode(error, "invalid_offset"))
        throw new BrokerError("store_damaged", { problem: messageOf(error), cause: error });
      if (!hasCode(error, "offset_expired")) throw error;
    }
    // Segments go oldest first, so all that was copied lies below the new start.
    await options.disk.remove(draft.log);
    extent = await source.extent();
    if (extent.start >= lapEnd) [laps, lapEnd] = [laps + 1, extent.end];
  }
  throw new BrokerError("overloaded", {
    problem: `The broker replaced its whole log ${MOST_LAPS} times, faster than it could be copied`,
    remedy: "back up over a faster link or at a quieter time",
  });
}

async function copyExtent(
  source: LogSource,
  { epoch, segmentBytes, start, end }: LogExtent,
  draft: StorePaths,
  { disk, signal, onProgress }: Required<BackupOptions>,
): Promise<void> {
  await makeDirectories(disk, draft.log);
  for (let offset = start; offset < end; ) {
    const base = offset - (offset % segmentBytes);
    await withFile(disk, segmentPath(draft.log, base), "create", async (file) => {
      await file.resize(segmentBytes);
      while (offset < Math.min(end, base + segmentBytes)) {
        signal.throwIfAborted();
        const { bytes, next } = await source.range({ epoch, offset, end });
        assert(offset + bytes.length <= base + segmentBytes, "a range lies within one segment");
        await file.write(bytes, offset - base);
        offset = next;
        onProgress("copy", offset - start, end - start);
      }
      await file.sync();
    });
  }
  await disk.syncDirectory(draft.log);
}

/** The checkpoint makes any later fault below `end` count as damage, and never as a tail to be cut. */
async function writeOwnFiles(
  disk: Disk,
  draft: StorePaths,
  { end, format = FIRST_FORMAT }: LogExtent,
): Promise<void> {
  await makeDirectories(disk, draft.own);
  await writeFormat(disk, draft, format);
  const file = await CheckpointFile.open(disk, draft.checkpoint);
  await file
    .write({ flushed: end, highWater: end, dispatched: NOTHING_DISPATCHED }, true)
    .finally(() => file.close());
}

async function verify(
  draft: StorePaths,
  { end }: LogExtent,
  { disk, signal, onProgress }: Required<BackupOptions>,
): Promise<{ records: number; bytes: number }> {
  const verification = await verifyStore(draft.root, {
    disk,
    onProgress(doneBytes, totalBytes) {
      signal.throwIfAborted();
      onProgress("verify", doneBytes, totalBytes);
    },
  });
  const [fault] = verification.faults;
  if (!fault) return verification;
  throw new BrokerError("store_damaged", {
    problem: `The copy is damaged at log offset ${fault.logOffset ?? end}, and was not kept: ${fault.reason}`,
    remedy: "try again; if it fails at the same offset, stop the broker and run `keelmq verify` on its store",
  });
}

async function move(disk: Disk, from: string, to: string): Promise<void> {
  await disk.rename(from, to);
  await disk.syncDirectory(dirname(to));
}
