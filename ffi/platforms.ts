/** The byte positions of the members of `struct flock`, and its size. */
interface FlockLayout {
  readonly type: number;
  readonly start: number;
  readonly length: number;
  readonly sizeBytes: number;
}

export interface Platform {
  readonly library: string;
  readonly PROT_READ: number;
  readonly PROT_WRITE: number;
  readonly MAP_SHARED: number;
  readonly MAP_PRIVATE: number;
  readonly MAP_FIXED: number;
  readonly MAP_NORESERVE: number;
  readonly RLIMIT_FSIZE: number;
  readonly MAP_ANONYMOUS: number;
  readonly MS_SYNC: number;
  readonly MADV_RANDOM: number;
  readonly MADV_WILLNEED: number;
  /** Only where it is known to keep a shared mapping's data. */
  readonly MADV_DONTNEED?: number;
  readonly MADV_POPULATE_READ?: number;
  readonly MADV_POPULATE_WRITE?: number;
  /** `SYNC_FILE_RANGE_WAIT_BEFORE`, `_WRITE` and `_WAIT_AFTER` together. */
  readonly SYNC_FILE_RANGE_ALL?: number;
  readonly SEEK_DATA: number;
  readonly SEEK_HOLE: number;
  /** macOS has only `F_PREALLOCATE`, which takes blocks past a file's end and frees them when it is closed. */
  readonly hasFallocate: boolean;
  /** The clock that never steps and runs on while the machine sleeps. macOS calls it `CLOCK_MONOTONIC_RAW`. */
  readonly CLOCK_BOOTTIME: number;
  readonly F_OFD_SETLK: number;
  readonly F_WRLCK: number;
  readonly flock: FlockLayout;
}

/** From the kernel's asm-generic headers, which x64 and arm64 share, as do glibc and musl. */
export const LINUX: Platform = {
  // musl's loader answers to this name with itself.
  library: "libc.so.6",
  PROT_READ: 1,
  PROT_WRITE: 2,
  MAP_SHARED: 1,
  MAP_PRIVATE: 2,
  MAP_FIXED: 0x10,
  MAP_NORESERVE: 0x4000,
  RLIMIT_FSIZE: 1,
  MAP_ANONYMOUS: 0x20,
  MS_SYNC: 4,
  MADV_RANDOM: 1,
  MADV_WILLNEED: 3,
  MADV_DONTNEED: 4,
  MADV_POPULATE_READ: 22,
  MADV_POPULATE_WRITE: 23,
  SYNC_FILE_RANGE_ALL: 7,
  SEEK_DATA: 3,
  SEEK_HOLE: 4,
  hasFallocate: true,
  CLOCK_BOOTTIME: 7,
  F_OFD_SETLK: 37,
  F_WRLCK: 1,
  flock: { type: 0, start: 8, length: 16, sizeBytes: 32 },
};

/** From XNU's sys/mman.h, sys/fcntl.h, sys/resource.h and sys/_types/_seek_set.h, and Libc's time.h. */
export const DARWIN: Platform = {
  library: "/usr/lib/libSystem.B.dylib",
  PROT_READ: 1,
  PROT_WRITE: 2,
  MAP_SHARED: 1,
  MAP_PRIVATE: 2,
  MAP_FIXED: 0x10,
  MAP_NORESERVE: 0x40,
  RLIMIT_FSIZE: 1,
  MAP_ANONYMOUS: 0x1000,
  MS_SYNC: 0x10,
  MADV_RANDOM: 1,
  MADV_WILLNEED: 3,
  SEEK_DATA: 4,
  SEEK_HOLE: 3,
  hasFallocate: false,
  CLOCK_BOOTTIME: 4,
  F_OFD_SETLK: 90,
  F_WRLCK: 3,
  flock: { type: 20, start: 0, length: 8, sizeBytes: 24 },
};

/** An `fcntl` command that only macOS has. */
export const F_FULLFSYNC = 51;

export function platformOf(system: string, architecture: string): Platform {
  const platform = system === "linux" ? LINUX : system === "darwin" ? DARWIN : undefined;
  if (platform && (architecture === "x64" || architecture === "arm64")) return platform;
  throw new Error(
    `keelmq's store cannot run on ${system} ${architecture}; use Linux or macOS on x64 or arm64, ` +
      "or reach a broker there with keelmq/client",
  );
}
