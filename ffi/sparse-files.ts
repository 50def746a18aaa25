/** Filling and finding the holes of sparse files, which is where systems and file systems differ most. */
import { constants } from "node:os";
import { checkedBy } from "./errors.ts";
import type { Platform } from "./platforms.ts";
import type { Binding } from "./symbols.ts";

const { EINVAL, ENOSYS, ENOTSUP, ENOTTY, ENXIO, EOPNOTSUPP } = constants.errno;
/** The ways in which a file system says that it lacks a call. */
const UNSUPPORTED = [EINVAL, ENOSYS, ENOTSUP, ENOTTY, EOPNOTSUPP];

export const SCRATCH_BYTES = 262_144;

export interface Libc {
  readonly platform: Platform;
  readonly symbols: Pick<Binding["symbols"], "fallocate" | "lseek" | "pread" | "pwrite">;
  readonly errno: Int32Array;
  /** The address of `SCRATCH_BYTES` of memory that only this thread uses. */
  readonly scratch: number;
}

export interface SparseFileCalls {
  /** Puts blocks behind a range within a file, and keeps its bytes. Nothing else may write to it meanwhile. */
  reserve(path: string, descriptor: number, position: number, length: number): void;
  /** The first position at or after this one that is not known to be in a hole, or -1. */
  seekData(path: string, descriptor: number, position: number): number;
}

export function sparseFileCalls({ platform, symbols, errno, scratch }: Libc): SparseFileCalls {
  const checked = checkedBy(errno);

  /** Writing back what is read, and not zeros, fills the holes and keeps whatever lies between them. */
  function rewrite(path: string, descriptor: number, from: number, to: number): void {
    for (let at = from; at < to; ) {
      const wanted = Math.min(SCRATCH_BYTES, to - at);
      const length = checked("pread", path, () => symbols.pread(descriptor, scratch, wanted, at));
      if (length === 0) return;
      at += checked("pwrite", path, () => symbols.pwrite(descriptor, scratch, length, at));
    }
  }

  return {
    reserve(path, descriptor, position, length) {
      const allocate = (): number | bigint => symbols.fallocate(descriptor, 0, position, length);
      if (platform.hasFallocate && checked("fallocate", path, allocate, ...UNSUPPORTED) === 0) return;
      rewrite(path, descriptor, position, position + length);
    },

    seekData(path, descriptor, position) {
      const seek = (whence: number): number =>
        checked("lseek", path, () => symbols.lseek(descriptor, position, whence), ENXIO, ...UNSUPPORTED);
      // From inside data, macOS's SEEK_DATA skips to the next stretch of data. So it is asked only from a hole.
      if (seek(platform.SEEK_HOLE) !== position) return position;
      const found = seek(platform.SEEK_DATA);
      return found === -1 && errno[0] !== ENXIO ? position : found;
    },
  };
}
