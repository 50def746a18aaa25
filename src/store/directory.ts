/** The store's directory: where things are in it, its lock and the `abort` marker. */
import { join, resolve } from "node:path";
import process from "node:process";
import { BrokerError } from "../runtime/errors.ts";
import type { Disk, DiskFile } from "./disk/disk.ts";
import { isOutOfSpace, readFile, removeDurably, withFile } from "./disk/files.ts";

export interface StorePaths {
  readonly root: string;
  readonly log: string;
  readonly queues: string;
  readonly lock: string;
  readonly abort: string;
  /** RocketMQ makes this whenever it opens a store, so it shows that RocketMQ has been here since keelmq. */
  readonly rocketmqCheckpoint: string;
  readonly own: string;
  readonly format: string;
  readonly checkpoint: string;
  readonly lineage: string;
  /** Names the cluster and the broker that the directory belongs to. */
  readonly member: string;
  readonly index: string;
  readonly queueSums: string;
  readonly reserve: string;
  readonly salvage: string;
  readonly archive: string;
  readonly archiveReserve: string;
  /** Marks a backup, and says what it is a copy of. */
  readonly backup: string;
  /** What a backup into an earlier one has copied and checked, until it has been moved into place. */
  readonly update: string;
}

export function pathsOf(directory: string): StorePaths {
  if (typeof directory !== "string" || directory === "" || directory.includes("\0")) {
    throw new BrokerError("invalid_setting", {
      problem: "The store's directory is not a path",
      remedy: 'give one such as "./data"',
    });
  }
  const root = resolve(directory);
  const own = join(root, "keelmq");
  return {
    root,
    log: join(root, "commitlog"),
    queues: join(root, "consumequeue"),
    lock: join(root, "lock"),
    abort: join(root, "abort"),
    rocketmqCheckpoint: join(root, "checkpoint"),
    own,
    format: join(own, "format"),
    checkpoint: join(own, "checkpoint"),
    lineage: join(own, "lineage"),
    member: join(own, "member"),
    index: join(own, "index"),
    queueSums: join(own, "queue-sums"),
    reserve: join(own, "reserve"),
    salvage: join(own, "salvage"),
    archive: join(own, "archive"),
    archiveReserve: join(own, "archive-reserve"),
    backup: join(own, "backup"),
    update: join(own, "update"),
  };
}

/** A store overwrites and deletes files of these names, so a folder that has someone else's is left alone. */
export async function refuseOtherUse(disk: Disk, paths: StorePaths): Promise<void> {
  if ((await disk.stat(paths.log)) || (await disk.stat(paths.own))) return;
  for (const path of [paths.abort, paths.rocketmqCheckpoint]) {
    if (!(await disk.stat(path))) continue;
    throw new BrokerError("invalid_setting", {
      problem: `${paths.root} is not a store, and a store there would replace ${path}`,
      remedy: "give the store a directory of its own",
    });
  }
}

/** Closing the file that this returns releases the lock, as does the end of the process. */
export async function lockStore(disk: Disk, paths: StorePaths): Promise<DiskFile> {
  const file = await disk.open(paths.lock, "create");
  try {
    if (file.tryLock()) return file;
    const pid = Number((await readFile(disk, paths.abort))?.toString("latin1", 0, 20));
    const owner = pid === process.pid ? "this process" : pid > 0 ? `process ${pid}` : "another process";
    throw new BrokerError("store_locked", {
      problem: `The store in ${paths.root} is open in ${owner}`,
      remedy: "close it there first, or reach that broker at its URL, with --url or connect(url)",
      details: pid > 0 ? { pid } : {},
    });
  } catch (error) {
    await file.close();
    throw error;
  }
}

/** `abort` is there from a start until a clean stop, and names the process that has the store. */
export async function markOpen(disk: Disk, paths: StorePaths, lock: DiskFile): Promise<void> {
  await withFile(disk, paths.abort, "create", async (file) => {
    const pid = Buffer.from(String(process.pid));
    try {
      await file.write(pid, 0);
      await file.resize(pid.length);
      if ((await lock.size()) === 0) await lock.write(Buffer.from("lock"), 0);
    } catch (error) {
      // Only the files' existence matters, and a store must be able to start on a full disk.
      if (!isOutOfSpace(error)) throw error;
    }
  });
  await disk.syncDirectory(paths.root);
}

export function markClosed(disk: Disk, paths: StorePaths): Promise<void> {
  return removeDurably(disk, paths.abort);
}

export function notAStore(paths: StorePaths): BrokerError {
  return new BrokerError("not_found", {
    problem: `There is no store in ${paths.root}`,
    remedy: "name the directory that holds commitlog/",
  });
}
