import type { SegmentInfo, Status } from "../../api/types.ts";
import { MappedFile } from "../mapped/mapped-file.ts";
import type { CommitLog } from "./commit-log.ts";

const SEGMENTS_AT_EACH_END = 100;

export function logStatus(
  log: CommitLog,
  dispatched: number,
  retentionMs: number,
  bytes: number,
  waitsFor: SegmentInfo["waitsFor"],
): Pick<Status, "positions" | "segments" | "mapped"> {
  const { files, fileSize, committedOffset, flushedOffset } = log.files;
  const between = Math.max(0, files.length - 2 * SEGMENTS_AT_EACH_END);
  const list = files.toSpliced(SEGMENTS_AT_EACH_END, between).map((file) => ({
    offset: file.baseOffset,
    newestAt: log.times.lastWriteOf(file) || null,
    expiresAt: file === files.at(-1) ? null : log.times.lastWriteOf(file) + retentionMs,
    ...(file === files[0] && waitsFor && { waitsFor }),
  }));
  return {
    positions: {
      start: log.start,
      written: log.end,
      committed: committedOffset,
      flushed: flushedOffset,
      highWater: log.highWater,
      dispatched,
    },
    segments: { count: files.length, size: fileSize, bytes, list },
    mapped: MappedFile.mapped,
  };
}
