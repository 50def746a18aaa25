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

/** Linux's magic numbers of ext4 and XFS. They are the first word of `struct statfs`. */
const IN_PLACE_TYPES: readonly number[] = [0xef53, 0x58465342];
const STATFS_BYTES = 120;

export function overwritesInPlace(
  fstatfs: NativeFunction,
  checked: Checked,
  path: string,
  descriptor: number,
): boolean {
  const facts = Buffer.alloc(STATFS_BYTES);
  checked("fstatfs", path, () => fstatfs(descriptor, facts));
  return IN_PLACE_TYPES.includes(facts.readUInt32LE());
}
