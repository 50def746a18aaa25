/** Copies archive files from one store to another: to a follower, or into a backup. */
import { assert, BrokerError, messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { MIB } from "../../runtime/units.ts";
import type { Disk, DiskFile } from "../disk/disk.ts";
import { createWhole, makeDirectories, withFile } from "../disk/files.ts";
import { type ArchiveEntry, archivePath, type Catalog, stretchOf } from "./catalog.ts";
import type { FrameAt } from "./contents.ts";
import { FrameFile } from "./frame-file.ts";

const log = logger("store", "replica");

const RANGE_BYTES = 2 * MIB;

/** Gives some of a file's bytes from a position on. It fails with `offset_expired` once the file has been replaced. */
export type ArchiveSource = (name: string, position: number) => Promise<Uint8Array>;

/** The serving end of an `ArchiveSource`. `listed` is asked again after a failure, since the file may just have gone. */
export async function readListed(
  disk: Disk,
  directory: string,
  listed: () => Catalog,
  name: string,
  position: number,
): Promise<Uint8Array> {
  const entryOf = (): ArchiveEntry => {
    const entry = listed().files.find(([each]) => each === name);
    if (entry) return entry;
    throw new BrokerError("offset_expired", {
      problem: "The archive has no such file any more",
      remedy: "ask for the list of its files again",
    });
  };
  const file = new FrameFile(disk, directory, entryOf());
  if (position >= file.bytes)
    throw new BrokerError("invalid_offset", {
      problem: `The file has only ${file.bytes} bytes`,
      remedy: "give a lower offset",
    });
  return file.read({ position, length: Math.min(RANGE_BYTES, file.bytes - position) }).finally(entryOf);
}

/** The file appears only once it is whole and durable. It is not checked. */
export async function copyFile(
  disk: Disk,
  directory: string,
  [name, bytes]: ArchiveEntry,
  source: ArchiveSource,
): Promise<void> {
  await makeDirectories(disk, directory);
  await createWhole(disk, archivePath(directory, name), (file) =>
    copyStretch(file, name, { position: 0, length: bytes }, source),
  );
}

/** Copies only the damaged stretches, so two files that are damaged in different places make a sound one. False if some are left. */
export async function mendFile(
  disk: Disk,
  directory: string,
  entry: ArchiveEntry,
  source: ArchiveSource,
): Promise<boolean> {
  const frames = new FrameFile(disk, directory, entry);
  const damaged = await frames.damagedStretches();
  if (damaged.length === 0 && (await disk.stat(frames.path))?.size === frames.bytes) return true;
  await withFile(disk, frames.path, "write", async (file) => {
    await file.resize(frames.bytes);
    for (const stretch of damaged) await copyStretch(file, frames.name, stretch, source);
    await file.sync();
  });
  return (await frames.damagedStretches()).length === 0;
}

/** Tries each source until the file is sound. */
export async function mendFromAny(
  disk: Disk,
  directory: string,
  entry: ArchiveEntry,
  sources: readonly ArchiveSource[],
): Promise<boolean> {
  const path = archivePath(directory, entry[0]);
  for (const source of sources) {
    const isMended = await mendFile(disk, directory, entry, source).catch((error: unknown) =>
      log.warn("Could not mend {path} from another copy: {reason}", { path, reason: messageOf(error) }),
    );
    if (!isMended) continue;
    log.info("Mended {path} from another copy", { path });
    return true;
  }
  return false;
}

/** The archive files in a directory, each with the length that it has there. */
export async function filesIn(disk: Disk, directory: string, newestAt = 0): Promise<ArchiveEntry[]> {
  const entries: ArchiveEntry[] = [];
  for (const name of (await disk.list(directory)).filter(stretchOf).sort())
    entries.push([name, (await disk.stat(archivePath(directory, name)))?.size ?? 0, newestAt]);
  return entries;
}

async function copyStretch(
  file: DiskFile,
  name: string,
  { position, length }: FrameAt,
  source: ArchiveSource,
): Promise<void> {
  for (let at = position; at < position + length; ) {
    const bytes = (await source(name, at)).subarray(0, position + length - at);
    assert(bytes.length > 0, "a source gives some bytes, or fails");
    await file.write(bytes, at);
    at += bytes.length;
  }
}
