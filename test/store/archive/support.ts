import { createHash } from "node:crypto";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { ArchiveContext, ArchiveFile } from "../../../src/store/archive/archive-file.ts";
import { FrameFile } from "../../../src/store/archive/frame-file.ts";
import { kindOf } from "../../../src/store/archive/frames.ts";
import { makeDirectories, replaceFile } from "../../../src/store/disk/files.ts";
import { realDisk } from "../../../src/store/disk/real-disk.ts";
import { retireAll, visible } from "../../broker/retention/support.ts";
import { SimulatedDisk } from "../../simulation/simulated-disk.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { NOON, rig } from "../../support/rig.ts";
import { openBroker } from "../../support/store.ts";

export const archiveDir = (store) => join(store, "keelmq/archive");

export const archiveEntries = (store) =>
  readdirSync(archiveDir(store))
    .sort()
    .map((name) => [name, statSync(join(archiveDir(store), name)).size, 0]);

/** Sends messages to `t` that compress little, and retires them. Gives their texts. */
export async function archiveSome(r, count, from = 0) {
  const texts = [];
  await r.mq.putTopic("t", { retention: "forever" });
  for (let n = from; n < from + count; n++) {
    texts.push(`${n} ${createHash("sha512").update(`${n}`).digest("base64")}`);
    await r.mq.send("t", texts.at(-1), { keys: [`k${n}`] });
  }
  await retireAll(r);
  return texts;
}

/** A closed store whose topic `t` has most of its messages in the archive, and its last in the log. */
export async function archivedStore(count = 120) {
  const r = await rig();
  const texts = [...(await archiveSome(r, count)), "in the log"];
  await r.mq.send("t", texts.at(-1));
  await r.mq.close();
  return { path: r.path, texts, [Symbol.asyncDispose]: () => r[Symbol.asyncDispose]() };
}

export const reopen = (path, more = {}) =>
  openBroker(path, { cleanPause: 0 }, { clock: new ManualClock(NOON + 1000), ...more });

export async function textsIn(path, more = {}) {
  await using mq = await reopen(path, more);
  return (await visible(mq)).map((message) => message.text());
}

/** The frames and the blocks of one of a store's sound archive files. */
export async function anatomyOf(store, index = 0) {
  const entry = archiveEntries(store).at(index);
  const file = await ArchiveFile.open(new ArchiveContext(realDisk, archiveDir(store)), entry);
  const pieces = await Array.fromAsync(new FrameFile(realDisk, archiveDir(store), entry).pieces());
  return {
    entry,
    path: file.frames.path,
    blocks: await file.blocksOf(file.queues.find(({ topic }) => topic === "t") ?? file.queues[0]),
    frames: pieces.map(({ position, length, frame }) => ({ position, length, kind: kindOf(frame) })),
  };
}

/** A simulated disk that durably has a store under `/store`, without its queues' large files. */
export async function simulatedCopyOf(path, seed) {
  const disk = new SimulatedDisk(seed);
  await makeDirectories(disk, "/store");
  for (const name of readdirSync(path, { recursive: true }).sort()) {
    if (name.startsWith("consumequeue/")) continue;
    if (statSync(join(path, name)).isDirectory()) await makeDirectories(disk, join("/store", name));
    else await replaceFile(disk, join("/store", name), readFileSync(join(path, name)));
  }
  return disk;
}

const CHANGES = new Set(["create", "write", "resize", "sync", "syncDirectory", "rename", "remove"]);

/** Runs `work` until the power fails before a change to the disk. False if it ended first. */
export function losePowerAt(disk, step, work) {
  const { promise, resolve, reject } = Promise.withResolvers();
  const moves = [];
  const rename = disk.rename.bind(disk);
  disk.rename = (from, to) => {
    if (dirname(from) !== dirname(to))
      moves.push({ from, to, node: disk.find(from), parent: disk.find(dirname(from)) });
    return rename(from, to);
  };
  // The disk gives each directory its own fate, but a file system moves a file from one to another atomically.
  const undoHalfMoves = () => {
    for (const { from, to, node, parent } of moves) {
      if (disk.find(to) || parent.entries.has(basename(from))) continue;
      parent.entries.set(basename(from), node);
      parent.flush();
    }
  };
  let changes = 0;
  disk.onCall = (call) => {
    if (!CHANGES.has(call) || changes++ < step) return;
    disk.cutPower();
    undoHalfMoves();
    resolve(true);
  };
  work().then(() => {
    disk.cutPower("lose");
    resolve(false);
  }, reject);
  return promise;
}
