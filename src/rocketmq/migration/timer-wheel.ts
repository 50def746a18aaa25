/** The files from which RocketMQ 5 fires timers. They are derived from its timer topic. */
import { join } from "node:path";
import { layout, setInt64 } from "../../api/record/layout.ts";
import type { StorePaths } from "../../store/directory.ts";
import type { Disk } from "../../store/disk/disk.ts";
import { makeDirectories, removeDurably, replaceFile } from "../../store/disk/files.ts";
import { configDirectory } from "../../store/recovery/takeover.ts";

const CHECKPOINT_FILE_BYTES = 4096;
const CHECKPOINT = layout([
  ["readUpToMs", "i64"],
  ["timerLogFlushed", "i64"],
  ["queueOffset", "i64"],
  ["masterQueueOffset", "i64"],
]);

/** Makes RocketMQ forget its timers, and read the timer topic from `queueOffset` on. */
export async function emptyTimerWheel(
  disk: Disk,
  paths: StorePaths,
  queueOffset: number,
  nowMs: number,
): Promise<void> {
  for (const name of ["timerwheel", "timerlog"]) await removeDurably(disk, join(paths.root, name));
  const bytes = new Uint8Array(CHECKPOINT_FILE_BYTES);
  const view = new DataView(bytes.buffer);
  setInt64(view, CHECKPOINT.at.readUpToMs, nowMs - (nowMs % 1000));
  setInt64(view, CHECKPOINT.at.queueOffset, queueOffset);
  setInt64(view, CHECKPOINT.at.masterQueueOffset, queueOffset);
  await makeDirectories(disk, configDirectory(paths));
  await replaceFile(disk, join(configDirectory(paths), "timercheck"), bytes);
}
