/** The files that a copy of the store must have, and the removal of all others. */
import { join } from "node:path";
import { logger } from "../../runtime/logging.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { removeInSteps } from "../disk/files.ts";
import type { Catalog } from "./catalog.ts";

const log = logger("store", "archive");

/**
 * Every file that the log names, with those that it is about to name, and those whose removal a crash could still take
 * back. So it is enough for the log as it is anywhere from `logEnd` on, until the next revision.
 */
export interface Listing extends Catalog {
  /** Counts the listings of one opening of the store. */
  readonly revision: number;
  readonly logEnd: number;
}

/** Removes the archive files that are not listed, and the salvaged bytes that may hold an erased message. */
export async function removeUnlisted(
  disk: Disk,
  paths: StorePaths,
  { files, scrubbedTo }: Catalog,
): Promise<void> {
  const listed = new Set(files.map(([name]) => name));
  for (const name of await disk.list(paths.archive)) {
    const path = join(paths.archive, name);
    if (!listed.has(name)) await removeInSteps(disk, path, (await disk.stat(path))?.size ?? 0);
  }
  for (const name of scrubbedTo > 0 ? await disk.list(paths.salvage) : []) {
    if (!(Number(/-(?:at|after)-(\d+)(?:\.tmp)?$/.exec(name)?.[1]) < scrubbedTo)) continue;
    const path = join(paths.salvage, name);
    await removeInSteps(disk, path, 0);
    log.warn("Deleted {path}, which is older than an erasure and may have held what was erased", { path });
  }
}
