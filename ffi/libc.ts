import { constants } from "node:os";
import process from "node:process";
import { bindBun } from "./bun.ts";
import { bindDeno } from "./deno.ts";
import { type Checked, checkedBy, SystemCallError } from "./errors.ts";
import { F_FULLFSYNC, type Platform, platformOf } from "./platforms.ts";
import { SCRATCH_BYTES, sparseFileCalls } from "./sparse-files.ts";
import type { Binding } from "./symbols.ts";
import { linuxVolumeSpace, overwritesInPlace, type VolumeSpace } from "./volumes.ts";

function bind(library: string): Binding {
  if (process.versions.bun) return bindBun(library, process.platform);
  if (process.versions.deno) return bindDeno(library, process.platform);
  throw new Error("keelmq's store needs Bun or Deno; on Node, reach a running broker with keelmq/client");
}

const { EACCES, EAGAIN, ECHILD, EINVAL } = constants.errno;
export const isDarwin: boolean = process.platform === "darwin";
const platform: Platform = platformOf(process.platform, process.arch);
const { symbols, memoryAt, addressOf, writeBlocks } = bind(platform.library);
const pageBytes = Number(symbols.getpagesize());
// Each thread loads this module, and so sees its own errno. It must be read straight after the call.
const errno = new Int32Array(memoryAt(Number(isDarwin ? symbols.__error() : symbols.__errno_location()), 4));
const checked: Checked = checkedBy(errno);

/** Calls on a range, which is first widened to start on a page. */
function onPages(
  call: "msync" | "mlock" | "munlock" | "madvise",
  path: string,
  address: number,
  length: number,
  flags: number[] = [],
  ...tolerated: number[]
): void {
  const lead = address % pageBytes;
  checked(call, path, () => symbols[call](address - lead, length + lead, ...flags), ...tolerated);
}

/**
 * Write-back protects each mapped page in turn, and interrupts the appending thread's core for every one.
 * Dropping a range's whole pages from the page table first costs one interrupt. Their data stays in the page
 * cache, still dirty. Locked pages answer EINVAL, and stay.
 */
function dropFromPageTable(path: string, address: number, length: number): void {
  const wholeBytes = length - ((address + length) % pageBytes);
  if (platform.MADV_DONTNEED === undefined || wholeBytes <= 2 * pageBytes) return;
  onPages("madvise", path, address, wholeBytes, [platform.MADV_DONTNEED], EINVAL);
}

const DROP_STEP_BYTES = 8 * 1024 * 1024;

/** Unmapping holds the process's map of its memory until every page is dropped, and other threads' allocations wait. */
function dropInSteps(path: string, address: number, length: number): void {
  for (let done = 0; done + DROP_STEP_BYTES <= length; done += DROP_STEP_BYTES)
    dropFromPageTable(path, address + done, DROP_STEP_BYTES);
}

function fcntl(descriptor: number, command: number, argument: number): number | bigint {
  return symbols.fcntl(descriptor, command, argument, 0, 0, 0, 0, 0, argument);
}

/** Milliseconds since the machine started, sleep included. `os.uptime()` has only seconds, and Deno asks leave for it. */
export function uptime(): number {
  const time = new BigInt64Array(2);
  checked("clock_gettime", "", () =>
    symbols.clock_gettime(platform.CLOCK_BOOTTIME, new Uint8Array(time.buffer)),
  );
  return Number(time[0]) * 1000 + Number(time[1]) / 1e6;
}

/** Maps a whole file, shared, or with no descriptor, fresh private memory. Gives the address. */
export function mmap(path: string, length: number, descriptor?: number): number {
  const { PROT_READ, PROT_WRITE, MAP_SHARED, MAP_PRIVATE, MAP_ANONYMOUS } = platform;
  const flags = descriptor === undefined ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
  const map = (): number | bigint =>
    symbols.mmap(0, length, PROT_READ | PROT_WRITE, flags, descriptor ?? -1, 0);
  return checked("mmap", path, map);
}

export { addressOf, memoryAt, SystemCallError, writeBlocks };

export function copyFrom(address: number, into: Uint8Array): void {
  if (into.length > 0) symbols.memcpy(into, address, into.length);
}

export function copyTo(address: number, bytes: Uint8Array): void {
  if (bytes.length > 0) symbols.memmove(address, bytes, bytes.length);
}

/** Whether every page of the range is in memory, so that touching it waits for no disk. */
export function isResident(path: string, address: number, length: number): boolean {
  const lead = address % pageBytes;
  const pages = new Uint8Array(Math.ceil((length + lead) / pageBytes));
  checked("mincore", path, () => symbols.mincore(address - lead, length + lead, pages));
  for (const state of pages) if ((state & 1) === 0) return false;
  return true;
}

/** Throws EFBIG for a length past `ulimit -f`, where making the file would raise SIGXFSZ. */
export function checkFileSizeLimit(path: string, length: number): void {
  const limits = Buffer.alloc(16);
  checked("getrlimit", path, () => symbols.getrlimit(platform.RLIMIT_FSIZE, limits));
  if (limits.readBigUInt64LE() < length) throw new SystemCallError("ftruncate", path, constants.errno.EFBIG);
}

export function adviseRandom(path: string, address: number, length: number): void {
  onPages("madvise", path, address, length, [platform.MADV_RANDOM]);
}

/**
 * Locks byte 0 for writing, or returns false if someone holds it. The lock belongs to the open file and
 * not to the process: it excludes a second open in this process, and RocketMQ's F_SETLK in another.
 */
export function tryLock(path: string, descriptor: number): boolean {
  const request = Buffer.alloc(platform.flock.sizeBytes);
  request.writeInt16LE(platform.F_WRLCK, platform.flock.type);
  request.writeBigInt64LE(0n, platform.flock.start);
  request.writeBigInt64LE(1n, platform.flock.length);
  return (
    checked(
      "fcntl",
      path,
      () => fcntl(descriptor, platform.F_OFD_SETLK, addressOf(request)),
      EAGAIN,
      EACCES,
    ) !== -1
  );
}

const LEASE = { F_SETLEASE: 1024, F_WRLCK: 1, F_UNLCK: 2 };

/**
 * Whether no other descriptor or mapping, in any process, has the file. Linux grants a write lease only then. The file
 * must have no name, since opening a leased file signals the holder. False wherever leases cannot be had.
 */
export function isOnlyOpenHere(descriptor: number): boolean {
  if (isDarwin || fcntl(descriptor, LEASE.F_SETLEASE, LEASE.F_WRLCK) !== 0) return false;
  fcntl(descriptor, LEASE.F_SETLEASE, LEASE.F_UNLCK);
  return true;
}

/** Whether this process was started with the signal ignored, as `nohup` does, and has not listened for it since. */
export function isSignalIgnored(signal: number): boolean {
  const SIG_IGN = 1n;
  const action = Buffer.alloc(256); // Every platform's struct starts with the handler.
  checked("sigaction", `signal ${signal}`, () => symbols.sigaction(signal, 0, action));
  return action.readBigUInt64LE() === SIG_IGN;
}

/** Linux's values, and where its `siginfo_t` has the process id. */
const WAIT = { P_ALL: 0, P_PID: 1, WNOHANG: 1, WEXITED: 4, WNOWAIT: 0x1000000, infoBytes: 128, pidAt: 16 };

function waitid(kind: number, id: number, flags: number): number | undefined {
  const info = Buffer.alloc(WAIT.infoBytes);
  checked(
    "waitid",
    "a child",
    () => symbols.waitid(kind, id, info, WAIT.WEXITED | WAIT.WNOHANG | flags),
    ECHILD,
  );
  return info.readInt32LE(WAIT.pidAt) || undefined;
}

/** Linux only. The id of a child that has ended, which is left for its owner to wait for. */
export function endedChild(): number | undefined {
  return waitid(WAIT.P_ALL, 0, WAIT.WNOWAIT);
}

/** Linux only. Removes a child that has ended from the table of processes. */
export function reap(pid: number): void {
  waitid(WAIT.P_PID, pid, 0);
}

/** The page cache keeps what one write made as one folio, and counts all of a folio as written if any of it is. */
const ZEROS_BYTES = 16_384;
const zeros: number = mmap("a buffer of zeros", ZEROS_BYTES);

/** The calls that can wait for a disk, and so belong on another thread. Each takes its file's path first. */
export const blocking = {
  ...sparseFileCalls({ platform, symbols, errno, scratch: mmap("a scratch buffer", SCRATCH_BYTES) }),

  munmap(path: string, address: number, length: number): void {
    dropInSteps(path, address, length);
    checked("munmap", path, () => symbols.munmap(address, length));
  },

  /** Lets go of a file as `munmap` does, but leaves zeros at its addresses for whoever may still touch them. */
  blank(path: string, address: number, length: number): void {
    const { PROT_READ, PROT_WRITE, MAP_PRIVATE, MAP_ANONYMOUS, MAP_FIXED, MAP_NORESERVE } = platform;
    const flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    dropInSteps(path, address, length);
    checked("mmap", path, () => symbols.mmap(address, length, PROT_READ | PROT_WRITE, flags, -1, 0));
  },

  msync(path: string, address: number, length: number): void {
    dropFromPageTable(path, address, length);
    onPages("msync", path, address, length, [platform.MS_SYNC]);
  },

  /** Gives the number of bytes written, which can be fewer. */
  pwrite(path: string, descriptor: number, address: number, length: number, position: number): number {
    return checked("pwrite", path, () => symbols.pwrite(descriptor, address, length, position));
  },

  /** Writes pieces of memory end to end, and makes the file durable. `pieces` is addresses and lengths by turns. */
  writeAndSync(path: string, descriptor: number, position: number, ...pieces: number[]): void {
    for (let index = 0, at = position; index < pieces.length; index += 2) {
      const [address, length] = [pieces[index] as number, pieces[index + 1] as number];
      for (let done = 0; done < length; )
        done += blocking.pwrite(path, descriptor, address + done, length - done, at + done);
      at += length;
    }
    if (isDarwin) blocking.fullSync(path, descriptor);
    else checked("fdatasync", path, () => symbols.fdatasync(descriptor));
  },

  /**
   * Writes zeros over a range and gives true, where the file system overwrites blocks in place. On one that copies
   * on write, it would use up the range's reservation and gain nothing.
   */
  prewrite(path: string, descriptor: number, position: number, length: number): boolean {
    if (isDarwin || !overwritesInPlace(symbols.fstatfs, checked, path, descriptor)) return false;
    for (let at = position, end = position + length; at < end; )
      at += blocking.pwrite(
        path,
        descriptor,
        zeros,
        Math.min(ZEROS_BYTES - (at % ZEROS_BYTES), end - at),
        at,
      );
    return true;
  },

  mlock(path: string, address: number, length: number): void {
    onPages("mlock", path, address, length);
  },

  munlock(path: string, address: number, length: number): void {
    onPages("munlock", path, address, length);
  },

  willNeed(path: string, address: number, length: number): void {
    onPages("madvise", path, address, length, [platform.MADV_WILLNEED]);
  },

  /**
   * Faults pages in without changing them, and fails with an errno where a touch would raise SIGBUS.
   * macOS has no such advice, and Linux before 5.14 answers EINVAL: there the first touch faults instead.
   */
  populate(path: string, address: number, length: number, access: "read" | "write"): void {
    const advice = access === "read" ? platform.MADV_POPULATE_READ : platform.MADV_POPULATE_WRITE;
    if (advice !== undefined) onPages("madvise", path, address, length, [advice], EINVAL);
  },

  /** Writes a mapped range's dirty pages to their blocks, with no promise of durability. Nothing on macOS. */
  writeBack(path: string, descriptor: number, address: number, position: number, length: number): void {
    const flags = platform.SYNC_FILE_RANGE_ALL;
    if (flags === undefined) return;
    dropFromPageTable(path, address + position, length);
    checked("sync_file_range", path, () => symbols.sync_file_range(descriptor, position, length, flags));
  },

  /** Linux only. */
  space(path: string): VolumeSpace {
    return linuxVolumeSpace(symbols.statvfs, checked, path);
  },

  /** macOS only. There, fsync and msync stop at the drive's cache. */
  fullSync(path: string, descriptor: number): void {
    checked("fcntl(F_FULLFSYNC)", path, () => fcntl(descriptor, F_FULLFSYNC, 0));
  },
};
