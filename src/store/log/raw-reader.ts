/** Reads the log as plain bytes, to be copied elsewhere. It uses `pread`, and holds no segment. */

import { BrokerError } from "../../runtime/errors.ts";
import { MIB } from "../../runtime/units.ts";
import type { Disk, DiskFile } from "../disk/disk.ts";
import { withFile } from "../disk/files.ts";
import { LONGEST_HEADER_BYTES, PADDING, StoredRecord } from "../format/record.ts";
import { segmentPath } from "../mapped/segment-names.ts";
import { memoryOf } from "../mapped/write-buffers.ts";
import type { LogFiles } from "../message-store.ts";
import { isPadding } from "./scanner.ts";

const RANGE_BYTES = 2 * MIB;

/** Whole records of one segment, perhaps followed by its padding record. */
export interface RawRange {
  readonly bytes: Uint8Array;
  /** Where the next range starts. After padding that is the next segment, however far off. */
  readonly next: number;
}

/**
 * Gives about 2 MiB from `offset`, or one record if that is larger. `offset` must start a record, and the
 * log must be in its files up to `limit`. Only headers are checked: the receiver checks the rest.
 */
export function readRawRange(disk: Disk, files: LogFiles, offset: number, limit: number): Promise<RawRange> {
  const { directory, fileSize: segmentBytes } = files;
  const base = offset - (offset % segmentBytes);
  const segmentEnd = base + segmentBytes;
  return withFile(disk, segmentPath(directory, base), "read", async (file) => {
    const available = Math.min(limit, segmentEnd) - offset;
    const wanted = Math.min(RANGE_BYTES, available);
    const bytes = await read(file, offset - base, wanted + LONGEST_HEADER_BYTES);
    const memory = memoryOf(bytes);
    let at = 0;
    while (at < wanted) {
      const room = segmentEnd - offset - at;
      if (isPadding(memory.view, at, room))
        return { bytes: bytes.subarray(0, at + PADDING.sizeBytes), next: segmentEnd };
      const record = new StoredRecord(memory, at);
      const fault = record.headerFault(offset + at, Math.min(room - PADDING.sizeBytes, available - at));
      if (at > 0 && (fault || at + record.size > wanted)) break;
      if (fault) throw noRecordAt(offset, fault);
      if (record.size > wanted)
        return { bytes: await read(file, offset - base, record.size), next: offset + record.size };
      at += record.size;
    }
    return { bytes: bytes.subarray(0, at), next: offset + at };
  });
}

/** The bytes from `offset` up to `limit`, or to the end of their segment. They may end inside a record. */
export async function readRawBytes(
  disk: Disk,
  files: Pick<LogFiles, "directory" | "fileSize">,
  offset: number,
  limit: number,
): Promise<Uint8Array> {
  const position = offset % files.fileSize;
  const bytes = Buffer.allocUnsafeSlow(Math.min(limit - offset, files.fileSize - position));
  const path = segmentPath(files.directory, offset - position);
  return bytes.subarray(0, await withFile(disk, path, "read", (file) => file.read(bytes, position)));
}

async function read(file: DiskFile, position: number, length: number): Promise<Buffer> {
  const bytes = Buffer.allocUnsafeSlow(length);
  return bytes.fill(0, await file.read(bytes, position));
}

function noRecordAt(offset: number, fault: string): BrokerError {
  return new BrokerError("invalid_offset", {
    problem: `The log has no whole record at offset ${offset}: ${fault}`,
    remedy: "if a range ended there, the log is damaged, so stop the broker and run `keelmq verify`",
    details: { logOffset: offset },
  });
}
