/** Makes a store directory out of a copy of another store's log and archive. All else is derived at its first start. */
import { randomUUID } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { BrokerError } from "../../runtime/errors.ts";
import { filesIn } from "../archive/copy.ts";
import { FrameFile } from "../archive/frame-file.ts";
import { lockStore, pathsOf, type StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { explainFailure, makeDirectories, removeDurably } from "../disk/files.ts";
import { realDisk } from "../disk/real-disk.ts";
import { LogScanner } from "../log/scanner.ts";
import { surveySegments } from "../mapped/segment-names.ts";
import type { StoreFault } from "../offline/findings.ts";
import { verifyStore } from "../offline/verify.ts";
import { readCheckpoint } from "../recovery/checkpoint-file.ts";
import { foreignTest } from "../recovery/survey.ts";
import { Copier, type CopyOptions } from "./copier.ts";
import type { LogExtent, LogSource } from "./source.ts";
import { commitUpdate, finishUpdate, readMark, type Update, writeOwnFiles } from "./update.ts";

export type BackupOptions = Partial<CopyOptions>;

export interface Backup {
  readonly dir: string;
  /** The records, keelmq's own included, and their bytes. */
  readonly records: number;
  readonly bytes: number;
  /** What came from the broker. Into an earlier backup, that is only what is new. */
  readonly copiedBytes: number;
  /** The log offsets that it holds. */
  readonly start: number;
  readonly end: number;
}

/** The destination, which is new, empty or an earlier backup, gets a store that is durable and verified, or is left as it was. */
export async function backUp(
  source: LogSource,
  directory: string,
  given: BackupOptions = {},
): Promise<Backup> {
  const { disk = realDisk, signal = new AbortController().signal, onProgress = () => {} } = given;
  const options = { disk, signal, onProgress };
  const paths = pathsOf(directory);
  try {
    const isEarlier =
      (await disk.stat(paths.root))?.isDirectory &&
      (await disk.stat(paths.backup)) &&
      (await disk.stat(paths.log));
    return await (isEarlier ? update(source, paths, options) : create(source, paths, options));
  } catch (error) {
    throw explainFailure(error);
  }
}

async function create(source: LogSource, { root }: StorePaths, options: CopyOptions): Promise<Backup> {
  const { disk, signal } = options;
  const exists = await checkDestination(disk, root);
  const first = await source.extent();
  // A directory that exists may be a mount point, which can be neither replaced nor reached by a rename.
  const name = `partial-${randomUUID().slice(0, 8)}`;
  const draft = pathsOf(exists ? join(root, name) : `${root}.${name}`);
  await makeDirectories(disk, draft.root);
  await using cleanUp = new AsyncDisposableStack();
  cleanUp.defer(() => removeDurably(disk, draft.root));

  const copier = new Copier(source, draft, { end: 0, files: new Set() }, options);
  const extent = await copier.copy(first);
  await writeOwnFiles(disk, draft, extent);
  const { records, bytes, faults } = await verify(draft, options);
  if (faults[0]) throw damagedCopy(faults[0]);
  signal.throwIfAborted();
  // A log is a whole store even alone, unless it has an archive.
  const parts = extent.archive?.length ? [draft.own, draft.log] : [draft.log, draft.own];
  if (exists) for (const part of parts) await move(disk, part, join(root, basename(part)));
  else await move(disk, draft.root, root);
  return { dir: root, records, bytes, copiedBytes: copier.copiedBytes, start: extent.start, end: extent.end };
}

async function update(source: LogSource, paths: StorePaths, options: CopyOptions): Promise<Backup> {
  const { disk, signal } = options;
  await using locked = new AsyncDisposableStack();
  const lock = await lockStore(disk, paths);
  locked.defer(() => lock.close());
  await finishUpdate(disk, paths);
  const first = await source.extent();
  const earlier = {
    end: await continuedEnd(disk, paths, first),
    files: new Set(await disk.list(paths.archive)),
  };
  const draft = pathsOf(`${paths.update}.partial`);
  for (const leftOver of [paths.update, draft.root]) await disk.remove(leftOver);
  await makeDirectories(disk, draft.root);
  locked.defer(() => removeDurably(disk, draft.root));

  const copier = new Copier(source, draft, earlier, options);
  const extent = await copier.copy(first);
  await checkUpdate(disk, draft, extent);
  signal.throwIfAborted();
  await commitUpdate(disk, paths, draft, extent);
  await finishUpdate(disk, paths);
  await locked.disposeAsync();
  const { records, bytes, faults } = await verify(paths, {
    ...options,
    signal: new AbortController().signal,
  });
  if (!faults[0])
    return {
      dir: paths.root,
      records,
      bytes,
      copiedBytes: copier.copiedBytes,
      start: extent.start,
      end: extent.end,
    };
  throw new BrokerError("store_damaged", {
    problem: `What the earlier backup had is damaged, in ${faults[0].file} at byte ${faults[0].position}: ${faults[0].reason}`,
    remedy: "back up into a new directory, and check this one's disk",
  });
}

/** Resolves to whether the directory exists. */
async function checkDestination(disk: Disk, root: string): Promise<boolean> {
  const facts = await disk.stat(root);
  if (!facts) return false;
  if (facts.isDirectory && (await disk.list(root)).every((name) => name === "lost+found")) return true;
  throw new BrokerError("invalid_request", {
    problem: `${root} ${facts.isDirectory ? "is not empty" : "is a file"}`,
    remedy: "give the backup a new or empty directory, or one with an earlier backup by this release",
  });
}

/** Where an earlier backup's log ends. Throws unless the broker's log is the same up to there. */
async function continuedEnd(disk: Disk, paths: StorePaths, { epochs, end }: LogExtent): Promise<number> {
  const mark = await readMark(disk, paths);
  const index = epochs?.findIndex(([number, tag]) => `${number}-${tag}` === mark?.epoch) ?? -1;
  let problem: string;
  if (
    !mark ||
    (await disk.stat(paths.queues)) ||
    (await readCheckpoint(disk, paths.checkpoint))?.flushed !== mark.end
  )
    problem = "is not empty, and has been used as a store since it was backed up";
  else if (!epochs) problem = "is an earlier backup, and this broker is too old to continue one";
  else if (index === -1) problem = "is a backup of another store, or of this one before its last 64 starts";
  else if ((epochs[index + 1]?.[2] ?? end) < mark.end)
    problem = "has messages that this broker's store has since lost";
  else return mark.end;
  throw new BrokerError("invalid_request", {
    problem: `${paths.root} ${problem}`,
    remedy: "give the backup a new or empty directory",
  });
}

async function checkUpdate(
  disk: Disk,
  draft: StorePaths,
  { from, end, foreign = [] }: Update,
): Promise<void> {
  const segments = await surveySegments(disk, draft.log);
  const scanner = new LogScanner(disk, segments, from, foreignTest(foreign));
  for await (const _ of scanner.records(end));
  if (scanner.fault)
    throw damagedCopy({ file: draft.log, logOffset: scanner.fault.offset, reason: scanner.fault.reason });
  for (const entry of await filesIn(disk, draft.archive)) {
    const file = new FrameFile(disk, draft.archive, entry);
    if ((await file.damagedStretches()).length > 0)
      throw damagedCopy({ file: file.path, reason: "a block does not match its checksum" });
  }
}

function verify(
  { root }: StorePaths,
  { disk, signal, onProgress }: CopyOptions,
): ReturnType<typeof verifyStore> {
  return verifyStore(root, {
    disk,
    onProgress(doneBytes, totalBytes) {
      signal.throwIfAborted();
      onProgress("verify", doneBytes, totalBytes);
    },
  });
}

function damagedCopy({
  file,
  logOffset,
  reason,
}: Pick<StoreFault, "file" | "logOffset" | "reason">): BrokerError {
  const place = logOffset === undefined ? `in ${basename(file)}` : `at log offset ${logOffset}`;
  return new BrokerError("store_damaged", {
    problem: `The copy is damaged ${place}, and was not kept: ${reason}`,
    remedy: "try again; if it fails at the same offset, stop the broker and run `keelmq verify` on its store",
  });
}

async function move(disk: Disk, from: string, to: string): Promise<void> {
  await disk.rename(from, to);
  await disk.syncDirectory(dirname(to));
}
