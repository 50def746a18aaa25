import { assert, BrokerError } from "../../runtime/errors.ts";
import { Mutex } from "../../runtime/mutex.ts";
import type { Disk } from "../disk/disk.ts";
import { makeDirectories, removeDurably } from "../disk/files.ts";
import { realDisk } from "../disk/real-disk.ts";
import { MappedFile, type MappedFileOptions } from "./mapped-file.ts";
import { checkMappable, type SegmentRange, segmentPath, surveySegments } from "./segment-names.ts";

/** Which files `deleteExpired` deletes. */
export interface Expiry {
  /** Asked of the oldest file, again and again, until it says no. */
  readonly isExpired: (file: MappedFile) => boolean;
  readonly maxFiles?: number;
  /** How long a file that readers hold may stay. Until then, neither it nor any later file is deleted. */
  readonly forceAfterMs?: number;
}

/**
 * A directory of equal files that reads as one run of bytes.
 * Invariant: it has no holes, and all but the last file are full, so a division finds any offset.
 */
export class MappedFileQueue {
  readonly directory: string;
  readonly fileSize: number;
  readonly #options: MappedFileOptions;
  readonly #disk: Disk;
  readonly #files: MappedFile[] = [];
  /** Calls that move the queue's end run in the order they were made. */
  readonly #mutex = new Mutex();
  #shutDown = false;
  #committedOffset = 0;
  #flushedOffset = 0;

  private constructor(directory: string, fileSize: number, options: MappedFileOptions) {
    this.directory = directory;
    this.fileSize = fileSize;
    this.#options = options;
    this.#disk = options.disk ?? realDisk;
  }

  /**
   * Maps a directory's files. They give the file size; `fileSize` is for a directory that has none. No file
   * says where its data ends, so all count as full until `truncate` is told.
   */
  static async load(
    directory: string,
    fileSize: number,
    options: MappedFileOptions = {},
  ): Promise<MappedFileQueue> {
    const segments = await surveySegments(options.disk ?? realDisk, directory);
    const queue = new MappedFileQueue(directory, segments.segmentBytes ?? fileSize, options);
    checkMappable(segments.start, queue.fileSize);
    try {
      for (let offset = segments.start; offset < segments.end; offset += queue.fileSize) {
        const file = await MappedFile.open(directory, offset, queue.fileSize, options);
        queue.#files.push(file);
        await file.closeDescriptor();
      }
      await queue.removeUnfinished(segments.end);
    } catch (error) {
      await queue.shutdown();
      throw error;
    }
    queue.#committedOffset = queue.#flushedOffset = queue.maxOffset;
    return queue;
  }

  get files(): readonly MappedFile[] {
    return this.#files;
  }

  get lastFile(): MappedFile | undefined {
    return this.#files[this.#files.length - 1];
  }

  get minOffset(): number {
    return this.#files[0]?.baseOffset ?? 0;
  }

  get range(): SegmentRange {
    const { directory, fileSize, minOffset: start } = this;
    return { directory, segmentBytes: fileSize, start, end: start + this.#files.length * fileSize };
  }

  /** Where the next append goes, if it fits. */
  get maxOffset(): number {
    const last = this.lastFile;
    return last ? last.baseOffset + last.wrotePosition : 0;
  }

  get committedOffset(): number {
    return this.#options.buffers ? this.#committedOffset : this.maxOffset;
  }

  get flushedOffset(): number {
    return this.#flushedOffset;
  }

  findByOffset(offset: number): MappedFile | undefined {
    return this.#files[Math.floor((offset - this.minOffset) / this.fileSize)];
  }

  /** The first file written to at or after this time, or else the last. */
  findByTime(timeMs: number): MappedFile | undefined {
    return this.#files.find((file) => file.lastWriteMs >= timeMs) ?? this.lastFile;
  }

  /** Deletes what a crash or a failure left of a file being made. Durably, as the one before it may go next. */
  async removeUnfinished(baseOffset: number): Promise<void> {
    const path = segmentPath(this.directory, baseOffset);
    if (await this.#disk.stat(path)) await removeDurably(this.#disk, path);
  }

  /** Makes a file with this queue's size and options. It joins the queue by `extend`. */
  openFile(baseOffset: number): Promise<MappedFile> {
    return MappedFile.open(this.directory, baseOffset, this.fileSize, this.#options, true);
  }

  /** Makes `file` the last. What is left of the one before it is skipped. */
  extend(file: MappedFile): void {
    const last = this.lastFile;
    assert(!last || file.baseOffset === last.baseOffset + this.fileSize, "files follow one another");
    if (last) last.seal();
    else this.#committedOffset = this.#flushedOffset = file.baseOffset;
    this.#files.push(file);
  }

  /** Makes the first file of an empty queue: the one that holds `offset`. */
  async startAt(offset: number): Promise<MappedFile> {
    assert(!this.lastFile, "only an empty queue is started");
    this.#checkOpen();
    await makeDirectories(this.#disk, this.directory, 2);
    return this.#addFile(offset - (offset % this.fileSize));
  }

  /** Appends bytes within one file, moving on to a new file if need be. Resolves to their offset. */
  append(bytes: Uint8Array, timeMs: number = this.lastFile?.lastWriteMs ?? 0): Promise<number> {
    return this.#mutex.run(async () => {
      if (bytes.length > this.fileSize) {
        throw new BrokerError("too_large", {
          problem: `${bytes.length} bytes fit no file of ${this.fileSize}`,
          remedy: "split them, or use larger files",
        });
      }
      let file = this.lastFile ?? (await this.startAt(0));
      while (!(await file.append(bytes))) file = await this.#addFile(file.baseOffset + this.fileSize);
      file.lastWriteMs = timeMs;
      return this.maxOffset - bytes.length;
    });
  }

  /** Commits what has been appended, file by file in order. Resolves to the new offset. */
  async commit(leastPages = 0, flushFollows = false): Promise<number> {
    for (const file of this.#filesFrom(this.committedOffset)) {
      const position = await file.commit(leastPages, flushFollows);
      this.#committedOffset = Math.max(this.#committedOffset, file.baseOffset + position);
      if (position < this.fileSize) break;
    }
    return this.committedOffset;
  }

  /** Flushes what has been committed, file by file in order. Resolves to the new offset. */
  async flush(leastPages = 0): Promise<number> {
    for (const file of this.#filesFrom(this.#flushedOffset)) {
      const position = await file.flush(leastPages);
      this.#flushedOffset = Math.max(this.#flushedOffset, file.baseOffset + position);
      if (position < this.fileSize) break;
      await file.closeDescriptor();
    }
    return this.#flushedOffset;
  }

  /** Ends the queue at `offset`: deletes the files that start after it, and erases nothing in its own. */
  truncate(offset: number): Promise<void> {
    return this.#mutex.run(() => this.#truncate(offset));
  }

  async #truncate(offset: number): Promise<void> {
    if (!(Number.isInteger(offset) && offset >= this.minOffset && offset <= this.maxOffset)) {
      throw new BrokerError("invalid_offset", {
        problem: `Cannot end ${this.directory} at ${offset}`,
        remedy: `give an offset from ${this.minOffset} to ${this.maxOffset}`,
      });
    }
    // What stays is about to count as flushed.
    await this.commit();
    await this.flush();
    // Newest first, so that a crash leaves no hole.
    for (let last = this.lastFile; last && last.baseOffset > offset; last = this.lastFile) {
      await last.destroy();
      this.#files.pop();
    }
    this.lastFile?.setPosition(offset - this.lastFile.baseOffset);
    this.#committedOffset = this.#flushedOffset = offset;
  }

  /** Like `truncate`, but answers false and does nothing if that goes back more than two files' worth. */
  resetOffset(offset: number): Promise<boolean> {
    return this.#mutex.run(async () => {
      if (this.maxOffset - offset > 2 * this.fileSize) return false;
      await this.#truncate(offset);
      return true;
    });
  }

  /** Compares the files with the directory. Resolves to what is wrong, which should be nothing. */
  async checkSelf(): Promise<string[]> {
    const faults: string[] = [];
    let expected = this.minOffset;
    for (const file of [...this.#files]) {
      const size = (await this.#disk.stat(file.path))?.size;
      if (file.baseOffset !== expected) faults.push(`${file.path} does not follow the file before it`);
      else if (size !== this.fileSize && file.isAvailable) {
        faults.push(
          `${file.path} ${size === undefined ? "is missing" : `is ${size} bytes long, not ${this.fileSize}`}`,
        );
      }
      expected = file.baseOffset + this.fileSize;
    }
    return faults;
  }

  /** Deletes from the oldest on, never the last and never one that is not flushed. Gives those deleted. */
  async deleteExpired({
    isExpired,
    maxFiles = Number.POSITIVE_INFINITY,
    forceAfterMs = 0,
  }: Expiry): Promise<MappedFile[]> {
    const deleted: MappedFile[] = [];
    while (deleted.length < maxFiles && this.#files.length > 1) {
      const oldest = this.#files[0] as MappedFile;
      const due = oldest.flushedPosition === this.fileSize && isExpired(oldest);
      if (!due || !(await oldest.destroy(forceAfterMs))) break;
      // A run that overlaps this one may have taken it off already.
      if (this.#files[0] === oldest) deleted.push(this.#files.shift() as MappedFile);
    }
    return deleted;
  }

  /** Shuts every file down, as `MappedFile.shutdown` does. It does not flush. */
  async shutdown(forceAfterMs = 0): Promise<boolean> {
    await this.#mutex.run(() => {});
    this.#shutDown = true;
    const unmapped = await Promise.all(this.#files.map((file) => file.shutdown(forceAfterMs)));
    return unmapped.every(Boolean);
  }

  /** Shuts the queue down and deletes its directory. */
  async destroy(): Promise<void> {
    await this.shutdown();
    if (await this.#disk.stat(this.directory)) await removeDurably(this.#disk, this.directory);
  }

  #checkOpen(): void {
    if (this.#shutDown) {
      throw new BrokerError("stopping", {
        problem: `${this.directory} is shut down`,
        remedy: "load it again",
      });
    }
  }

  async #addFile(baseOffset: number): Promise<MappedFile> {
    this.#checkOpen();
    const file = await this.openFile(baseOffset);
    file.setPosition(0);
    this.extend(file);
    return file;
  }

  #filesFrom(offset: number): MappedFile[] {
    return this.#files.slice(Math.max(0, Math.floor((offset - this.minOffset) / this.fileSize)));
  }
}
