import type { Checked } from "./errors.ts";
import type { NativeFunction } from "./symbols.ts";

/** Byte positions in Linux's `struct statvfs`, which glibc and musl share on x64 and arm64. */
const STATVFS = { frsize: 8, blocks: 16, bavail: 32, sizeBytes: 112 };

export interface VolumeSpace {
  readonly freeBytes: number;
  readonly totalBytes: number;
}

/**
 * Linux counts blocks of `frsize`, and its `bsize` is only the best size for a transfer. `node:fs` will not do:
 * Deno gives `bsize` under both names.
 */
export function linuxVolumeSpace(statvfs: NativeFunction, checked: Checked, path: string): VolumeSpace {
  const answer = Buffer.alloc(STATVFS.sizeBytes);
  checked("statvfs", path, () => statvfs(Buffer.from(`${path}\0`), answer));
  const bytesOf = (count: number): number =>
    Number(answer.readBigUInt64LE(count) * answer.readBigUInt64LE(STATVFS.frsize));
  return { freeBytes: bytesOf(STATVFS.bavail), totalBytes: bytesOf(STATVFS.blocks) };
}
