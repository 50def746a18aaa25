import fs from "node:fs";
import { promisify } from "node:util";
import * as libc from "../../../ffi/libc.ts";
import { assert, hasCode } from "../../runtime/errors.ts";
import type { Bytes, Disk, DiskFile, FileFacts, Lane, Mapping, Space } from "./disk.ts";
import { awaitFlush, callOn, startThread } from "./threads.ts";

const { O_CREAT, O_RDONLY, O_RDWR } = fs.constants;
const OPEN_FLAGS = { read: O_RDONLY, write: O_RDWR, create: O_RDWR | O_CREAT };
const STAT_BLOCK_BYTES = 512;

const open = promisify(fs.open);
const close = promisify(fs.close);
const fstat = promisify(fs.fstat);
const ftruncate = promisify(fs.ftruncate);
const read = promisify(fs.read);
const write = promisify(fs.write);
const fsync = promisify(fs.fsync);
const fdatasync = promisify(fs.fdatasync);

/** A descriptor's number and a mapping's address are reused, so neither may go while a call has it. */
class CallsUnderWay {
  readonly #path: string;
  readonly #calls = new Set<Promise<unknown>>();
  #ended: Promise<void> | undefined;

  constructor(path: string) {
    this.#path = path;
  }

  get ended(): boolean {
    return this.#ended !== undefined;
  }

  async run<T>(start: () => Promise<T>): Promise<T> {
    if (this.#ended) throw Object.assign(new Error(`${this.#path} is closed`), { code: "EBADF" });
    const call = start();
    this.#calls.add(call);
    try {
      return await call;
    } catch (error) {
      // The errors of calls on a descriptor do not say which file it was.
      if (error instanceof Error && !error.message.includes(this.#path)) error.message += ` '${this.#path}'`;
      throw error;
    } finally {
      this.#calls.delete(call);
    }
  }

  end(release: () => Promise<void>): Promise<void> {
    this.#ended ??= Promise.allSettled(this.#calls).then(release);
    return this.#ended;
  }
}

async function syncPath(path: string): Promise<void> {
  const descriptor = await open(path, O_RDONLY);
  try {
    await (libc.isDarwin ? callOn("flush", "fullSync", path, descriptor) : fsync(descriptor));
  } finally {
    await close(descriptor);
  }
}

class RealMapping implements Mapping {
  readonly #path: string;
  readonly #address: number;
  readonly #views = new Set<Bytes>();
  readonly #length: number;
  readonly #calls: CallsUnderWay;
  #hasLent = false;

  constructor(path: string, length: number, descriptor?: number) {
    this.#path = path;
    this.#length = length;
    this.#calls = new CallsUnderWay(path);
    this.#address = libc.mmap(path, length, descriptor);
  }

  view(position: number, length: number, lent = false): Bytes {
    this.#hasLent ||= lent;
    const address = this.#addressOf(position, length);
    const view = length === 0 ? Buffer.from(new ArrayBuffer(0)) : Buffer.from(libc.memoryAt(address, length));
    this.#views.add(view);
    return view;
  }

  closeView(view: Bytes): void {
    // Detaching empties a view that someone kept. Otherwise using it after munmap would crash the process.
    const memory = view.buffer as ArrayBuffer;
    if (this.#views.delete(view) && !memory.detached) memory.transfer(0);
  }

  read(into: Uint8Array, position: number): void {
    libc.copyFrom(this.#addressOf(position, into.length), into);
  }

  write(bytes: Uint8Array, position: number): void {
    libc.copyTo(this.#addressOf(position, bytes.length), bytes);
  }

  #addressOf(position: number, length: number): number {
    assert(
      !this.#calls.ended && position >= 0 && position + length <= this.#length,
      "only mapped bytes are touched",
    );
    return this.#address + position;
  }

  sync(position: number, length: number, lane: Lane): Promise<void> {
    return this.#calls.run(async () => {
      await callOn(lane, "msync", this.#path, this.#address + position, length);
      if (libc.isDarwin) await syncPath(this.#path);
    });
  }

  populate(position: number, length: number, access: "read" | "write", lane: Lane): Promise<void> {
    const address = this.#address + position;
    return this.#calls.run(async () => {
      // Without the advice, a mapping that has read-ahead turned off would be read a page at a time.
      const advice = access === "read" && callOn(lane, "willNeed", this.#path, address, length);
      await Promise.all([advice, callOn(lane, "populate", this.#path, address, length, access)]);
    });
  }

  writeBack(position: number, length: number, lane: Lane): Promise<void> {
    return this.#calls.run(async () => {
      // Linux reports a failed write once to each open file, so this needs one of its own.
      const descriptor = await open(this.#path, O_RDONLY);
      try {
        await callOn(lane, "writeBack", this.#path, descriptor, this.#address, position, length);
      } finally {
        await close(descriptor);
      }
    });
  }

  isResident(position: number, length: number): boolean {
    return !this.#calls.ended && libc.isResident(this.#path, this.#address + position, length);
  }

  adviseRandom(): void {
    libc.adviseRandom(this.#path, this.#address, this.#length);
  }

  lock(): Promise<void> {
    return this.#calls.run(async () => {
      await callOn("background", "willNeed", this.#path, this.#address, this.#length);
      await callOn("background", "mlock", this.#path, this.#address, this.#length);
    });
  }

  unlock(): Promise<void> {
    return this.#calls.run(() => callOn("background", "munlock", this.#path, this.#address, this.#length));
  }

  unmap(): Promise<void> {
    for (const view of this.#views) this.closeView(view);
    // A view that native code is using, or whose buffer was transferred, cannot be emptied.
    const call = this.#hasLent ? "blank" : "munmap";
    return this.#calls.end(() => callOn("background", call, this.#path, this.#address, this.#length));
  }
}

class RealFile implements DiskFile {
  readonly path: string;
  readonly #descriptor: number;
  readonly #calls: CallsUnderWay;

  constructor(path: string, descriptor: number) {
    this.path = path;
    this.#descriptor = descriptor;
    this.#calls = new CallsUnderWay(path);
  }

  isLastReference(): Promise<boolean> {
    return this.#calls.run(
      async () => (await fstat(this.#descriptor)).nlink === 0 && libc.isOnlyOpenHere(this.#descriptor),
    );
  }

  size(): Promise<number> {
    return this.#calls.run(async () => (await fstat(this.#descriptor)).size);
  }

  resize(size: number): Promise<void> {
    return this.#calls.run(() => {
      libc.checkFileSizeLimit(this.path, size);
      return ftruncate(this.#descriptor, size);
    });
  }

  read(into: Uint8Array, position: number): Promise<number> {
    return this.#calls.run(async () => {
      let done = 0;
      while (done < into.length) {
        const { bytesRead } = await read(this.#descriptor, into, done, into.length - done, position + done);
        if (bytesRead === 0) break;
        done += bytesRead;
      }
      return done;
    });
  }

  write(bytes: Uint8Array, position: number): Promise<void> {
    return this.#calls.run(async () => {
      for (let done = 0; done < bytes.length; ) {
        const [left, at] = [bytes.length - done, position + done];
        // This loop's next test keeps `bytes` alive for as long as the thread has their address.
        done += libc.writeBlocks
          ? await callOn(
              "flush",
              "pwrite",
              this.path,
              this.#descriptor,
              libc.addressOf(bytes) + done,
              left,
              at,
            )
          : (await write(this.#descriptor, bytes, done, left, at)).bytesWritten;
      }
    });
  }

  sync(): Promise<void> {
    return this.#calls.run(() =>
      libc.isDarwin ? callOn("flush", "fullSync", this.path, this.#descriptor) : fdatasync(this.#descriptor),
    );
  }

  writeAndSync(pieces: readonly Uint8Array[], position: number): Promise<void> {
    const ranges = pieces.flatMap((bytes) => [libc.addressOf(bytes), bytes.length]);
    const bytes = pieces.reduce((sum, { length }) => sum + length, 0);
    return this.#calls.run(() =>
      awaitFlush(bytes, callOn("flush", "writeAndSync", this.path, this.#descriptor, position, ...ranges)),
    );
  }

  prewrite(position: number, length: number, lane: Lane): Promise<boolean> {
    return this.#calls.run(() => callOn(lane, "prewrite", this.path, this.#descriptor, position, length));
  }

  reserve(position: number, length: number, lane: Lane): Promise<void> {
    return this.#calls.run(() => callOn(lane, "reserve", this.path, this.#descriptor, position, length));
  }

  nextData(position: number): Promise<number | undefined> {
    return this.#calls.run(async () => {
      const found = await callOn("prepare", "seekData", this.path, this.#descriptor, position);
      return found === -1 ? undefined : found;
    });
  }

  tryLock(): boolean {
    const locked = libc.tryLock(this.path, this.#descriptor);
    // Whoever locks a store is about to write to it.
    if (locked) for (const lane of ["prepare", "flush"] as const) startThread(lane);
    return locked;
  }

  map(length: number): Mapping {
    return new RealMapping(this.path, length, this.#descriptor);
  }

  close(): Promise<void> {
    return this.#calls.end(() => close(this.#descriptor));
  }
}

async function unless<T, Otherwise>(
  code: string,
  call: Promise<T>,
  otherwise: Otherwise,
): Promise<T | Otherwise> {
  try {
    return await call;
  } catch (error) {
    if (hasCode(error, code)) return otherwise;
    throw error;
  }
}

export const realDisk: Disk = {
  open: async (path, mode) => new RealFile(path, await open(path, OPEN_FLAGS[mode], 0o666)),

  async stat(path: string): Promise<FileFacts | undefined> {
    const stats = await unless("ENOENT", fs.promises.stat(path), undefined);
    if (!stats) return undefined;
    return {
      size: stats.size,
      allocatedBytes: stats.blocks * STAT_BLOCK_BYTES,
      isDirectory: stats.isDirectory(),
    };
  },

  list: (directory) => unless("ENOENT", fs.promises.readdir(directory), []),
  makeDirectory: (path) => unless("EEXIST", fs.promises.mkdir(path), undefined),
  remove: (path) => fs.promises.rm(path, { recursive: true, force: true }),
  rename: (from, to) => fs.promises.rename(from, to),
  syncDirectory: syncPath,

  async space(path: string): Promise<Space> {
    if (!libc.isDarwin) return callOn("prepare", "space", path);
    // macOS does count in `bsize`, and its `statvfs` has only 32 bits for a count.
    const { bavail, blocks, bsize } = await fs.promises.statfs(path);
    return { freeBytes: bavail * bsize, totalBytes: blocks * bsize };
  },

  memory: (length) => new RealMapping("a write buffer", length),
};
