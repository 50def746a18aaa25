/** Whole-file and directory operations, made of the disk's primitives. */
import { dirname } from "node:path";
import { BrokerError, hasCode, messageOf } from "../../runtime/errors.ts";
import { MIB } from "../../runtime/units.ts";
import type { Disk, DiskFile } from "./disk.ts";

const SHRINK_STEP_BYTES = 4 * MIB;

/** Like `Promise.all`, but a failure waits for the rest, so that no call outlives the lock it was made under. */
export async function together<const T extends readonly unknown[]>(
  calls: T,
): Promise<{ -readonly [K in keyof T]: Awaited<T[K]> }> {
  await Promise.allSettled(calls);
  return Promise.all(calls);
}

export async function withFile<T>(
  disk: Disk,
  path: string,
  mode: "read" | "write" | "create",
  use: (file: DiskFile) => Promise<T>,
): Promise<T> {
  const file = await disk.open(path, mode);
  try {
    return await use(file);
  } finally {
    await file.close();
  }
}

/** Undefined if there is no such file. */
export async function readFile(disk: Disk, path: string): Promise<Buffer | undefined> {
  const facts = await disk.stat(path);
  if (!facts) return undefined;
  const bytes = Buffer.alloc(facts.size);
  await withFile(disk, path, "read", (file) => file.read(bytes, 0));
  return bytes;
}

/** After a crash the path holds the old content or the new, whole. */
export async function replaceFile(disk: Disk, path: string, content: Uint8Array | string): Promise<void> {
  await createWhole(disk, path, (file) => file.write(Buffer.from(content), 0));
}

/** The file appears under its name only once `fill` has ended and its bytes are durable. */
export async function createWhole(
  disk: Disk,
  path: string,
  fill: (file: DiskFile) => Promise<void>,
): Promise<void> {
  const draft = `${path}.tmp`;
  await disk.remove(draft);
  try {
    await withFile(disk, draft, "create", async (file) => {
      await fill(file);
      await file.sync();
    });
  } catch (error) {
    // Half a file would hold on to space when it is scarcest.
    if (isOutOfSpace(error)) await disk.remove(draft);
    throw error;
  }
  await disk.rename(draft, path);
  await disk.syncDirectory(dirname(path));
}

/**
 * Makes a directory and its missing parents, durably. `depth` levels of the path are synced even if they
 * exist, since whoever made them may have been killed, or may be under way, short of syncing.
 */
export async function makeDirectories(disk: Disk, path: string, depth = 1): Promise<void> {
  const missing = !(await disk.stat(path));
  if (!missing && depth <= 0) return;
  await makeDirectories(disk, dirname(path), depth - 1);
  if (missing) await disk.makeDirectory(path);
  await disk.syncDirectory(dirname(path));
}

export async function removeDurably(disk: Disk, path: string): Promise<void> {
  await disk.remove(path);
  await disk.syncDirectory(dirname(path));
}

/**
 * Like `removeDurably`, for a large file. A flush can wait for as long as a file system takes to free blocks, so they
 * are freed a few at a time. The name goes first, durably, so that no crash leaves a short file under it.
 */
export async function removeInSteps(disk: Disk, path: string, size: number): Promise<void> {
  // The steps only spare others a wait. Whatever keeps them from it, closing frees the rest.
  const file = await disk.open(path, "write").catch(() => undefined);
  try {
    await removeDurably(disk, path);
    if (file) await shrink(file, size).catch(() => {});
  } finally {
    await file?.close();
  }
}

async function shrink(file: DiskFile, size: number): Promise<void> {
  if (!(await file.isLastReference?.())) return;
  const stepBytes = Math.min(SHRINK_STEP_BYTES, Math.ceil(size / 2));
  for (let left = size - stepBytes; left > 0; left -= stepBytes) await file.resize(left);
}

/** Whether the volume refused a call, before or after `explainFailure`. */
export function isOutOfSpace(error: unknown): boolean {
  return hasCode(hasCode(error, "store_full") ? (error as Error).cause : error, "ENOSPC", "EDQUOT");
}

/** Gives a failed system call a code and a remedy. Any other error passes through. */
export function explainFailure(error: unknown): unknown {
  if (!(error instanceof Error && "code" in error && /^E[A-Z0-9]+$/.test(String(error.code)))) return error;
  const problem = messageOf(error);
  return isOutOfSpace(error)
    ? new BrokerError("store_full", { problem, remedy: "free some space on that volume", cause: error })
    : new BrokerError("system_call_failed", {
        problem,
        remedy: "check the path, its permissions, the disk and the limits of this process",
        cause: error,
      });
}
