/** Checks a queue's files against their sums with `pread`, which needs no mapping. */
import { hasCode } from "../../runtime/errors.ts";
import type { Disk } from "../disk/disk.ts";
import { withFile } from "../disk/files.ts";
import { segmentPath } from "../mapped/segment-names.ts";
import { BLOCK_ENTRIES, type BlockSums } from "./block-sums.ts";
import { ENTRY } from "./entries.ts";

const WIDTH = ENTRY.sizeBytes;
const ENTRIES_PER_READ = 32 * BLOCK_ENTRIES;

export const MISSING = "it is missing";
export const MISMATCH = "its entries do not match their checksum";

export interface FileFault {
  readonly file: string;
  readonly position: number;
  readonly reason: string;
}

export interface QueueLocation {
  readonly disk: Disk;
  readonly directory: string;
  readonly fileBytes: number;
}

export function faultAt({ directory, fileBytes }: QueueLocation, offset: number, reason: string): FileFault {
  const position = (offset * WIDTH) % fileBytes;
  return { file: segmentPath(directory, offset * WIDTH - position), position, reason };
}

/** The first fault in each file that holds entries from `from` up to `to`. */
export async function* faultsIn(
  location: QueueLocation,
  sums: BlockSums,
  from: number,
  to: number,
): AsyncGenerator<FileFault, undefined> {
  const perFile = location.fileBytes / WIDTH;
  for (let offset = from; offset < to; ) {
    const end = Math.min(to, offset - (offset % perFile) + perFile);
    const fault = await faultInFile(location, sums, offset, end).catch((error: unknown) => {
      if (!hasCode(error, "ENOENT", "EIO")) throw error;
      return faultAt(location, offset, hasCode(error, "EIO") ? "it cannot be read" : MISSING);
    });
    if (fault) yield fault;
    offset = end;
  }
}

function faultInFile(
  location: QueueLocation,
  sums: BlockSums,
  from: number,
  to: number,
): Promise<FileFault | undefined> {
  const { disk, fileBytes } = location;
  return withFile(disk, faultAt(location, from, "").file, "read", async (file) => {
    const size = await file.size();
    if (size !== fileBytes) return faultAt(location, from, `it has ${size} bytes, not ${fileBytes}`);
    if (from < sums.from || to > sums.end) return faultAt(location, from, "its entries have no checksum");
    for (let offset = sums.blockOf(from).from; offset < to; ) {
      const first = offset;
      const end = sums.blockOf(Math.min(to, first + ENTRIES_PER_READ) - 1).to;
      const bytes = new Uint8Array((end - first) * WIDTH);
      await file.read(bytes, (first * WIDTH) % fileBytes);
      while (offset < end) {
        const block = sums.blockOf(offset);
        if (!sums.matches(block, bytes.subarray((offset - first) * WIDTH, (block.to - first) * WIDTH)))
          return faultAt(location, offset, MISMATCH);
        offset = block.to;
      }
    }
    return undefined;
  });
}
