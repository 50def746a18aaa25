import { type Clock, systemClock } from "../../runtime/clock.ts";
import { assert, BrokerError, messageOf } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { KIB, MIB } from "../../runtime/units.ts";
import type { Disk, DiskFile, Lane, Mapping } from "../disk/disk.ts";
import { removeInSteps, together } from "../disk/files.ts";
import { realDisk } from "../disk/real-disk.ts";
import { ReferenceCount } from "./reference-count.ts";
import { checkMappable, segmentPath } from "./segment-names.ts";
import { type Memory, memoryOf, type WriteBufferPool } from "./write-buffers.ts";

const log = logger("store", "file");

/** The unit of `leastPages`, whatever the machine's own page size. */
export const PAGE_BYTES = 4096;
const RESIDENCY_AHEAD_BYTES = 256 * KIB;
const RESIDENCY_TRUST_MS = 50;
const WINDOW_BYTES = 2 * MIB;
/** The most that `append` reserves beyond what it needs. */
export const LARGEST_GROWTH_BYTES: number = 256 * KIB;

/** How a mapped file reaches the disk. */
export interface MappedFileOptions {
  readonly disk?: Disk;
  readonly clock?: Clock;
  /** With a pool, appends go to its buffers and `commit` writes them to the file. */
  readonly buffers?: WriteBufferPool | undefined;
  /** Set for a file that writers wait on, so that its calls do not queue behind housekeeping. */
  readonly urgent?: boolean;
  /** Set for a file that is flushed in small steps: each then writes back pages, not whole folios. */
  readonly smallFlushes?: boolean;
}

/** A zero-copy view, which holds its file until released. It turns empty then, or if the file is unmapped by force. */
export interface Slice extends Disposable {
  readonly bytes: Uint8Array;
  release(): void;
}

/** Writes bytes at `at` in `memory`, where the file has made room for them. */
export type Encode<T> = (memory: Memory, at: number, value: T) => void;

interface Window {
  readonly memory: Memory;
  readonly position: number;
  readonly end: number;
}

interface Uncommitted {
  readonly memory: Memory;
  /** Where the buffer's first byte belongs in the file. */
  readonly position: number;
  used: number;
}

/**
 * One file of fixed size, mapped whole and named by the offset of its first byte.
 * Invariant: flushed <= committed <= wrote, and only bytes below `reserved` are ever written.
 */
export class MappedFile {
  static #mappedFiles = 0;
  static #mappedBytes = 0;

  readonly path: string;
  readonly baseOffset: number;
  readonly size: number;
  /** The time of the newest thing in the file, as its owner counts it. File times are never used. */
  lastWriteMs = 0;

  readonly #disk: Disk;
  readonly #options: MappedFileOptions;
  readonly #mapping: Mapping;
  readonly #references: ReferenceCount;
  readonly #uncommitted: Uncommitted[] = [];
  /** The part of the mapping that appends are going to. */
  #window: Window | undefined;
  #file: Promise<DiskFile> | undefined;
  #committing: Promise<void> = Promise.resolve();
  readonly #reserving = new Mutex();
  readonly #appending = new Mutex();
  #disposal: Promise<void> | undefined;
  #resident = { from: 0, to: 0, untilMs: 0 };
  #flushFailure: unknown;
  #wrote = 0;
  #committed = 0;
  #flushed = 0;
  #reserved = 0;

  private constructor(file: DiskFile, baseOffset: number, size: number, options: MappedFileOptions) {
    this.path = file.path;
    this.baseOffset = baseOffset;
    this.size = size;
    this.#options = options;
    this.#disk = options.disk ?? realDisk;
    this.#file = Promise.resolve(file);
    this.#mapping = file.map(size);
    this.#references = new ReferenceCount(options.clock ?? systemClock, () => this.#dispose());
    MappedFile.#mappedFiles++;
    MappedFile.#mappedBytes += size;
  }

  /** How many files this process has mapped, and their total size. */
  static get mapped(): { files: number; bytes: number } {
    return { files: MappedFile.#mappedFiles, bytes: MappedFile.#mappedBytes };
  }

  /**
   * Maps the file for `baseOffset` in an existing directory. A missing one is made, sparse and durable, and
   * starts empty. An existing one counts as full until `setPosition` says where its data ends. One that
   * `isNew` is made durable even if it is there, since a try that failed may have left it.
   */
  static async open(
    directory: string,
    baseOffset: number,
    size: number,
    options: MappedFileOptions = {},
    isNew = false,
  ): Promise<MappedFile> {
    checkMappable(baseOffset, size);
    const disk = options.disk ?? realDisk;
    const file = await disk.open(segmentPath(directory, baseOffset), "create");
    let mapped: MappedFile | undefined;
    try {
      const found = await file.size();
      if (found === 0 || (isNew && found === size)) {
        await file.resize(size);
        await together([file.sync(), disk.syncDirectory(directory)]);
      } else if (found !== size) {
        throw new BrokerError("store_damaged", {
          problem: `${file.path} is ${found} bytes long, not ${size}`,
          remedy: "open it with its own size, or restore it from a backup",
        });
      }
      mapped = new MappedFile(file, baseOffset, size, options);
      if (options.smallFlushes) mapped.#mapping.adviseRandom();
      if (found > 0) mapped.setPosition(size);
      return mapped;
    } catch (error) {
      await (mapped ? mapped.shutdown() : file.close());
      throw error;
    }
  }

  get wrotePosition(): number {
    return this.#wrote;
  }

  /** Bytes below this are in the file, and can be read. */
  get committedPosition(): number {
    return this.#options.buffers ? this.#committed : this.#wrote;
  }

  get flushedPosition(): number {
    return this.#flushed;
  }

  /** Bytes below this have blocks behind them. */
  get reservedPosition(): number {
    return this.#reserved;
  }

  get isFull(): boolean {
    return this.#wrote === this.size;
  }

  /** False once shut down. */
  get isAvailable(): boolean {
    return this.#references.isAvailable;
  }

  /** Moves all three positions, and erases nothing. Not while a commit or a flush is under way. */
  setPosition(position: number): void {
    if (!(Number.isInteger(position) && position >= 0 && position <= this.size))
      throw this.#outside(position, 0);
    this.#dropUncommitted();
    this.#closeWindow();
    this.#wrote = this.#committed = this.#flushed = this.#reserved = position;
  }

  /**
   * Puts blocks behind the file up to `position`, and pages ready for writing behind the mapping. To
   * `prewrite` their zeros doubles what goes to the disk, and halves the time of a small flush, which then
   * has no extent to convert.
   */
  reserve(position: number, lane: Lane = this.#lane("prepare"), prewrite = false): Promise<void> {
    const to = Math.min(this.size, Math.ceil(position / PAGE_BYTES) * PAGE_BYTES);
    return this.#whileHeld(async () => {
      if (to <= this.#reserved) return;
      // One at a time: reserving may write its range, so another must not open that range to appends meanwhile.
      await this.#reserving.run(() => this.#reserveUpTo(to, lane, prewrite));
    });
  }

  async #reserveUpTo(to: number, lane: Lane, prewrite: boolean): Promise<void> {
    const from = this.#reserved;
    if (to <= from) return;
    // A shutdown by force may have come during the wait, and nothing would close a new descriptor.
    if (this.#references.isDisposed) throw this.#closed();
    const file = await this.#descriptor();
    // A lane keeps its order, so both go out at once. Populating fails with an errno, never a signal.
    await together([
      file.reserve(from, to - from, lane),
      this.#options.buffers ? undefined : this.#mapping.populate(from, to - from, "write", lane),
    ]);
    // Populating has dirtied a mapping's pages already.
    if (prewrite && (!this.#options.buffers || (await file.prewrite?.(from, to - from, lane)))) {
      await this.#mapping.writeBack(from, to - from, lane);
      if (!this.#options.buffers) await this.#mapping.populate(from, to - from, "write", lane);
    }
    this.#reserved = Math.max(this.#reserved, to);
  }

  /** Appends a record, a batch or anything else in place, within blocks that are already reserved. */
  appendWith<T>(length: number, encode: Encode<T>, value: T): void {
    assert(this.#wrote + length <= this.#reserved && this.isAvailable, "appends go to reserved blocks");
    const buffers = this.#options.buffers;
    if (buffers) {
      let last = this.#uncommitted.at(-1);
      if (!last || last.used + length > last.memory.bytes.length) {
        last = { memory: buffers.borrow(length), position: this.#wrote, used: 0 };
        this.#uncommitted.push(last);
      }
      encode(last.memory, last.used, value);
      last.used += length;
    } else {
      let window = this.#window;
      if (!window || this.#wrote + length > window.end) window = this.#openWindow(length);
      encode(window.memory, this.#wrote - window.position, value);
    }
    this.#wrote += length;
  }

  /** Appends raw bytes, reserving blocks as needed. False, with nothing written, if they do not fit. */
  append(bytes: Uint8Array): Promise<boolean> {
    return this.#appending.run(() =>
      this.#whileHeld(async () => {
        const end = this.#wrote + bytes.length;
        if (end > this.size) return false;
        if (end > this.#reserved) await this.reserve(end + Math.min(this.#wrote, LARGEST_GROWTH_BYTES));
        if (!this.isAvailable) throw this.#closed();
        if (this.#options.buffers)
          this.appendWith(bytes.length, (memory, at) => memory.bytes.set(bytes, at), undefined);
        else {
          this.#mapping.write(bytes, this.#wrote);
          this.#wrote += bytes.length;
        }
        return true;
      }),
    );
  }

  /** Counts the rest of the file as written, without touching it. */
  seal(): void {
    this.#closeWindow();
    this.#wrote = this.size;
  }

  /**
   * Writes buffered appends to the file, if they have crossed `leastPages` pages. Gives the new position. If
   * `flushFollows`, it may do the work of that flush too, which saves a trip to the disk's thread.
   */
  async commit(leastPages = 0, flushFollows = false): Promise<number> {
    if (this.#options.buffers && this.#isDue(this.#committed, this.#wrote, leastPages)) {
      // A failure is kept for every later commit: later bytes must not be counted as committed beyond a gap.
      this.#committing = this.#committing.then(() => this.#whileHeld(() => this.#writeBuffers(flushFollows)));
      await this.#committing;
    }
    return this.committedPosition;
  }

  /** Makes committed bytes durable, if they have crossed `leastPages` pages. Gives the new position. */
  async flush(leastPages = 0): Promise<number> {
    // The kernel drops the pages of a failed flush, so a second try would succeed without writing them.
    if (this.#flushFailure) throw this.#flushFailure;
    const from = this.#flushed;
    const to = this.committedPosition;
    if (!this.#isDue(from, to, leastPages)) return from;
    await this.#whileHeld(async () => {
      const file = this.#options.buffers && (await this.#descriptor());
      await (file ? file.sync() : this.#mapping.sync(from, to - from, this.#lane("flush"))).catch((error) =>
        this.#failFlush(error),
      );
    });
    this.#flushed = Math.max(this.#flushed, to);
    return this.#flushed;
  }

  /** A view of committed bytes. Touching a cold range waits for the disk, unless it is `load`ed first. */
  slice(position: number, length: number = this.committedPosition - position): Slice {
    this.#checkReadable(position, length);
    if (!this.hold()) throw this.#closed();
    const bytes = this.#mapping.view(position, length, true);
    let held = true;
    const release = (): void => {
      this.#mapping.closeView(bytes);
      if (held) this.release();
      held = false;
    };
    return { bytes, release, [Symbol.dispose]: release };
  }

  /** Fills `into` with committed bytes. Like a slice, it waits for the disk if the range is cold. */
  read(into: Uint8Array, position: number): void {
    this.#checkReadable(position, into.length);
    if (!this.isAvailable) throw this.#closed();
    this.#mapping.read(into, position);
  }

  /**
   * Whether a range is in memory. To save calls, it asks the kernel about the bytes ahead too, and briefly reuses
   * the answer.
   */
  isResident(position: number, length: number): boolean {
    const end = position + length;
    const nowMs = (this.#options.clock ?? systemClock).elapsed();
    const known = this.#resident;
    const follows = position >= known.from && position <= known.to && nowMs < known.untilMs;
    if (follows && end <= known.to) return true;
    const ahead = follows ? Math.min(this.committedPosition, end + RESIDENCY_AHEAD_BYTES) : end;
    const to = ahead > end && this.#mapping.isResident(position, ahead - position) ? ahead : end;
    if (to === end && !this.#mapping.isResident(position, length)) return false;
    this.#resident = { from: position, to, untilMs: nowMs + RESIDENCY_TRUST_MS };
    return true;
  }

  /** Asks the kernel every time, for a file that another program may cut. */
  isResidentNow(position: number, length: number): boolean {
    return this.#mapping.isResident(position, length);
  }

  /** Brings a range into memory on another thread. */
  async load(position: number, length: number): Promise<void> {
    this.#checkReadable(position, length);
    await this.#whileHeld(() => this.#mapping.populate(position, length, "read", "background"));
  }

  /** One step of warm-up: reserves and touches the pages up to `to`, and flushes them if asked. */
  async warm(from: number, to: number, flush: boolean): Promise<void> {
    // Without a mapping to dirty, the flush below would have nothing to write.
    await this.reserve(to, "background", flush && this.#options.buffers !== undefined);
    // An error that this flush collects is one that the next real flush would miss.
    const synced = flush && this.#whileHeld(() => this.#mapping.sync(from, to - from, "background"));
    await Promise.resolve(synced).catch((error: unknown) => this.#failFlush(error));
  }

  lockInMemory(): Promise<void> {
    return this.#whileHeld(() => this.#mapping.lock());
  }

  async unlockInMemory(): Promise<void> {
    if (this.isAvailable) await this.#whileHeld(() => this.#mapping.unlock());
  }

  /** Keeps the mapping until `release`. False once the file is shut down. */
  hold(): boolean {
    return this.#references.hold();
  }

  release(): void {
    this.#references.release();
  }

  /** Gives up the descriptor and keeps the mapping. A later write opens another. */
  async closeDescriptor(): Promise<void> {
    const opening = this.#file;
    this.#file = undefined;
    await (await opening?.catch(() => undefined))?.close();
  }

  /**
   * Refuses new holds, and unmaps when the last is released. A call at least `forceAfterMs` after the first
   * unmaps regardless. Resolves to whether the file is unmapped. It does not flush.
   */
  async shutdown(forceAfterMs = 0): Promise<boolean> {
    if (!this.#references.shutdown(forceAfterMs)) return false;
    await this.#disposal;
    return true;
  }

  /** Shuts the file down and, if that unmapped it, deletes it. */
  async destroy(forceAfterMs = 0): Promise<boolean> {
    if (!(await this.shutdown(forceAfterMs))) return false;
    await removeInSteps(this.#disk, this.path, this.size);
    return true;
  }

  #openWindow(leastBytes: number): Window {
    this.#closeWindow();
    const position = this.#wrote;
    const end = Math.min(this.size, position + Math.max(leastBytes, WINDOW_BYTES));
    this.#window = { memory: memoryOf(this.#mapping.view(position, end - position)), position, end };
    return this.#window;
  }

  #closeWindow(): void {
    if (this.#window) this.#mapping.closeView(this.#window.memory.bytes);
    this.#window = undefined;
  }

  async #writeBuffers(flushFollows: boolean): Promise<void> {
    const file = await this.#descriptor();
    const to = this.#wrote;
    const taken = this.#uncommitted.splice(0);
    const bytesOf = ({ memory, used }: Uncommitted): Uint8Array =>
      new Uint8Array(memory.buffer, memory.byteOffset, used);
    const [first] = taken;
    if (first && flushFollows && file.writeAndSync && !this.#flushFailure) {
      await file
        .writeAndSync(taken.map(bytesOf), first.position)
        .catch((error: unknown) => this.#failFlush(error));
      this.#flushed = to;
    } else {
      // All at once: a busy appender lets the event loop turn only every few buffers.
      await together(taken.map((each) => file.write(bytesOf(each), each.position)));
    }
    for (const { memory } of taken) this.#options.buffers?.giveBack(memory);
    this.#committed = to;
  }

  #failFlush(error: unknown): never {
    this.#flushFailure = error;
    throw error;
  }

  #dropUncommitted(): void {
    for (const { memory } of this.#uncommitted.splice(0)) this.#options.buffers?.giveBack(memory);
  }

  #isDue(from: number, to: number, leastPages: number): boolean {
    const pages = Math.floor(to / PAGE_BYTES) - Math.floor(from / PAGE_BYTES);
    return to > from && (to === this.size || pages >= leastPages);
  }

  #lane(urgentLane: Lane): Lane {
    return this.#options.urgent ? urgentLane : "background";
  }

  #descriptor(): Promise<DiskFile> {
    this.#file ??= this.#disk.open(this.path, "write").catch((error: unknown) => {
      this.#file = undefined;
      throw error;
    });
    return this.#file;
  }

  async #whileHeld<T>(work: () => Promise<T>): Promise<T> {
    if (!this.hold()) throw this.#closed();
    try {
      return await work();
    } finally {
      this.release();
    }
  }

  #dispose(): void {
    this.#dropUncommitted();
    MappedFile.#mappedFiles--;
    MappedFile.#mappedBytes -= this.size;
    this.#disposal = Promise.all([this.#mapping.unmap(), this.closeDescriptor()]).then(
      () => {},
      (error: unknown) =>
        log.error("Cannot let go of {path}: {reason}", { path: this.path, reason: messageOf(error) }),
    );
  }

  #checkReadable(position: number, length: number): void {
    const whole = Number.isInteger(position) && Number.isInteger(length) && position >= 0 && length >= 0;
    if (!whole || position + length > this.committedPosition) throw this.#outside(position, length);
  }

  #outside(position: number, length: number): BrokerError {
    return new BrokerError("invalid_offset", {
      problem: `${length} bytes at ${position} are outside ${this.path}`,
      remedy: `stay within the ${this.committedPosition} bytes committed, of ${this.size}`,
    });
  }

  #closed(): BrokerError {
    return new BrokerError("stopping", { problem: `${this.path} is shut down`, remedy: "open it again" });
  }
}
