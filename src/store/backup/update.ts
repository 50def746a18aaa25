/**
 * Brings an earlier backup up to date. What is new is copied and checked in a folder of its own, and one rename of that
 * folder commits it. So a backup that is cut short is the earlier one, or else becomes the new one when next it is used.
 */
import { join } from "node:path";
import * as v from "valibot";
import { MIB } from "../../runtime/units.ts";
import { removeUnlisted } from "../archive/listing.ts";
import { pathsOf, type StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { makeDirectories, readFile, removeDurably, replaceFile, withFile } from "../disk/files.ts";
import { FIRST_FORMAT, writeFormat } from "../format/version.ts";
import { listSegments, segmentPath } from "../mapped/segment-names.ts";
import { CheckpointFile, NOTHING_DISPATCHED } from "../recovery/checkpoint-file.ts";
import type { LogExtent } from "./source.ts";

const COPY_BYTES = 2 * MIB;
const MARK = v.pipe(v.string(), v.parseJson(), v.object({ epoch: v.string(), end: v.number() }));

/** The extent that an update brings the backup to, and the log offset from which it has the log. */
export interface Update extends LogExtent {
  readonly from: number;
}

/** Undefined unless this is a backup. It says which log it is a copy of, and up to where. */
export async function readMark(
  disk: Disk,
  paths: StorePaths,
): Promise<v.InferOutput<typeof MARK> | undefined> {
  const result = v.safeParse(MARK, (await readFile(disk, paths.backup))?.toString());
  return result.success ? result.output : undefined;
}

/** The checkpoint makes any later fault below `end` count as damage, and never as a tail to be cut. */
export async function writeOwnFiles(
  disk: Disk,
  paths: StorePaths,
  { epoch, end, format = FIRST_FORMAT }: LogExtent,
): Promise<void> {
  await makeDirectories(disk, paths.own);
  await writeFormat(disk, paths, format);
  const file = await CheckpointFile.open(disk, paths.checkpoint);
  await file
    .write({ flushed: end, highWater: end, dispatched: NOTHING_DISPATCHED }, true)
    .finally(() => file.close());
  await replaceFile(disk, paths.backup, JSON.stringify({ epoch, end }));
}

/** `draft` has what is new, laid out like a store, and durable. */
export async function commitUpdate(
  disk: Disk,
  paths: StorePaths,
  draft: StorePaths,
  update: Update,
): Promise<void> {
  await replaceFile(disk, join(draft.root, "plan"), JSON.stringify(update));
  await disk.rename(draft.root, paths.update);
  await disk.syncDirectory(paths.own);
}

/** Moves a committed update into place, if there is one. Every step can be repeated. The caller has the lock. */
export async function finishUpdate(disk: Disk, paths: StorePaths): Promise<void> {
  const planPath = join(paths.update, "plan");
  const plan = await readFile(disk, planPath);
  if (!plan) return;
  const update = JSON.parse(plan.toString()) as Update;
  const draft = pathsOf(paths.update);
  await writeFormat(disk, paths, update.format ?? FIRST_FORMAT);
  for (const name of await disk.list(draft.archive)) {
    await makeDirectories(disk, paths.archive);
    await disk.rename(join(draft.archive, name), join(paths.archive, name));
    await disk.syncDirectory(paths.archive);
  }
  for (const base of await listSegments(disk, draft.log)) {
    const [from, to] = [segmentPath(draft.log, base), segmentPath(paths.log, base)];
    if (base >= update.from) await disk.rename(from, to);
    else await copyTail(disk, from, to, update.from - base, Math.min(update.segmentBytes, update.end - base));
  }
  for (const base of await listSegments(disk, paths.log))
    if (base < update.start) await disk.remove(segmentPath(paths.log, base));
  await disk.syncDirectory(paths.log);
  await writeOwnFiles(disk, paths, update);
  await removeUnlisted(disk, paths, { files: update.archive ?? [], scrubbedTo: 0 });
  await removeDurably(disk, planPath);
  await removeDurably(disk, paths.update);
}

/** The earlier backup's last segment goes on in the update. Zeros are left out, so that its unused end stays a hole. */
function copyTail(disk: Disk, fromPath: string, toPath: string, start: number, end: number): Promise<void> {
  return withFile(disk, fromPath, "read", (from) =>
    withFile(disk, toPath, "write", async (to) => {
      const [buffer, zeros] = [Buffer.alloc(COPY_BYTES), Buffer.alloc(COPY_BYTES)];
      for (let at = start; at < end; at += COPY_BYTES) {
        const bytes = buffer.subarray(0, await from.read(buffer.subarray(0, end - at), at));
        if (!bytes.equals(zeros.subarray(0, bytes.length))) await to.write(bytes, at);
      }
      await to.sync();
    }),
  );
}
