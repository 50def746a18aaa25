import { messageOf } from "../../runtime/errors.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { BlockSums, type SavedSums } from "./block-sums.ts";
import { ENTRY, Entries, filler } from "./entries.ts";
import { type FileFault, faultsIn } from "./file-check.ts";
import { QueueDamage, type QueueFileOptions, QueueFiles } from "./queue-files.ts";

/** What the files need from the collection that they belong to. */
export interface FilesOwner {
  readonly fileOptions: QueueFileOptions;
  noteOpen(written: WrittenEntries): void;
}

/**
 * The part of a queue that is on disk. Its files are made or opened when first used, and calls run one at a time.
 * Once a call has found damage, every later one throws `QueueDamage`, and a mend replaces this object.
 */
export class WrittenEntries {
  readonly directory: string;
  readonly #owner: FilesOwner;
  readonly #sums: BlockSums;
  #mutex = new Mutex();
  #end: number;
  #files: QueueFiles | undefined;
  #unflushed = false;
  #fault: FileFault | undefined;

  /** With no `saved` sums there are no entries, and the first append replaces whatever is in the directory. */
  constructor(directory: string, owner: FilesOwner, end: number, saved?: SavedSums) {
    this.directory = directory;
    this.#owner = owner;
    this.#end = end;
    this.#sums = new BlockSums(owner.fileOptions.fileBytes, saved ?? { from: end, end, sums: [], sizes: [] });
  }

  get from(): number {
    return this.#sums.from;
  }

  get end(): number {
    return this.#end;
  }

  get isEmpty(): boolean {
    return this.#sums.from === this.#end && this.#sums.end === this.#end;
  }

  get sums(): SavedSums {
    return this.#sums.saved;
  }

  get fault(): FileFault | undefined {
    return this.#fault;
  }

  /** See `BlockSums.sizeOfBlocks`. It opens no file. */
  sizeOfBlocks(from: number, to: number): { bytes: number; end: number } {
    return this.#sums.sizeOfBlocks(from, Math.min(to, this.#end));
  }

  /** An empty replacement that starts at `offset`. Its calls wait until these files have been closed. */
  successor(offset: number): WrittenEntries {
    const next = new WrittenEntries(this.directory, this.#owner, offset);
    next.#mutex = this.#mutex;
    this.condemn("it has been replaced");
    // The successor shares the mutex, so closing the store waits for this. A failed unmapping needs no handling.
    this.close().catch(() => {});
    return next;
  }

  condemn(reason: string): void {
    this.#fault ??= { file: this.directory, position: 0, reason };
  }

  /** The first offset in the files. A snapshot's minimum is lower if they were trimmed after it. */
  firstOffset(): Promise<number> {
    return this.#withFiles((files) => files.firstOffset);
  }

  /** If the entry expires while this call waits for the mutex, a filler is returned in its place. */
  read(offset: number, count: number, hasExpired: () => boolean): Promise<Entries> {
    return this.#withFiles((files) => (hasExpired() ? new Entries(filler(1)) : files.read(offset, count)));
  }

  /** `take` is called under the mutex, and returns the entries that follow `end`. */
  append(take: (end: number) => Uint8Array): Promise<void> {
    return this.#withFiles(async (files) => {
      const entries = take(this.#end);
      this.#unflushed = true;
      try {
        await files.append(entries);
      } catch (error) {
        // The entries are still in memory. Opening again puts the files back where they were.
        await this.#close().catch(() => {});
        throw error;
      }
      this.#end += entries.length / ENTRY.sizeBytes;
    });
  }

  flush(): Promise<void> {
    return this.#mutex.run(async () => {
      if (this.#unflushed && this.#fault) throw new QueueDamage(this.#fault);
      await this.#flush();
    });
  }

  deleteBefore(offset: number): Promise<void> {
    return this.#withFiles(async (files) => {
      await this.#flush();
      await files.deleteBefore(offset);
    });
  }

  /** Reads every entry from an offset on, and sets `fault` if one is damaged. */
  audit(from: number): Promise<void> {
    return this.#mutex.run(async () => {
      const { disk, fileBytes } = this.#owner.fileOptions;
      const faults = faultsIn({ disk, fileBytes, directory: this.directory }, this.#sums, from, this.#end);
      this.#fault = (await faults.next()).value ?? this.#fault;
    });
  }

  /** Sets `fault` if an open file has lost its name or its length. */
  checkSelf(): Promise<void> {
    return this.#mutex.run(async () => {
      const [reason] = (await this.#files?.checkSelf()) ?? [];
      if (reason) this.condemn(reason);
    });
  }

  /** Removes what a predecessor left in the directory, unless entries have taken its place. */
  erase(): Promise<void> {
    return this.#mutex.run(async () => {
      if (this.isEmpty && !this.#files) await this.#owner.fileOptions.disk.remove(this.directory);
    });
  }

  /** Lets go of the mappings. The next use opens them again. */
  close(): Promise<void> {
    return this.#mutex.run(() => this.#close());
  }

  async #close(): Promise<void> {
    try {
      if (!this.#fault) await this.#flush();
    } finally {
      await this.#files?.close();
      this.#files = undefined;
    }
  }

  async #flush(): Promise<void> {
    if (!this.#unflushed) return;
    try {
      await this.#files?.flush();
      this.#unflushed = false;
    } catch (error) {
      // Pages that failed to flush may be gone, so the files must be written afresh before they count.
      this.condemn(`a flush failed: ${messageOf(error)}`);
      throw error;
    }
  }

  #withFiles<T>(use: (files: QueueFiles) => T | Promise<T>): Promise<T> {
    return this.#mutex.run(async () => {
      if (this.#fault) throw new QueueDamage(this.#fault);
      const { fileOptions } = this.#owner;
      this.#owner.noteOpen(this);
      try {
        this.#files ??= await (this.isEmpty
          ? QueueFiles.create(this.directory, this.#sums, fileOptions)
          : QueueFiles.open(this.directory, this.#sums, this.#end, fileOptions));
        return await use(this.#files);
      } catch (error) {
        if (error instanceof QueueDamage) this.#fault ??= error.fault;
        throw error;
      }
    });
  }
}
