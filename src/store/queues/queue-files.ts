import { dirname } from "node:path";
import { BrokerError, hasCode, messageOf } from "../../runtime/errors.ts";
import type { Disk } from "../disk/disk.ts";
import type { MappedFileOptions } from "../mapped/mapped-file.ts";
import { MappedFileQueue } from "../mapped/mapped-file-queue.ts";
import { BLOCK_ENTRIES, type BlockSums } from "./block-sums.ts";
import { ENTRY, Entries, filler } from "./entries.ts";
import { type FileFault, faultAt, MISMATCH, MISSING, type QueueLocation } from "./file-check.ts";

const WIDTH = ENTRY.sizeBytes;

export interface QueueFileOptions extends MappedFileOptions {
  readonly disk: Disk;
  readonly fileBytes: number;
}

/** A queue's files are not as they were written. It reaches a caller only if mending them does not last. */
export class QueueDamage extends BrokerError {
  readonly fault: FileFault;

  constructor(fault: FileFault) {
    super("store_damaged", {
      problem: `The queue file ${fault.file} is damaged again after it was mended: ${fault.reason}`,
      remedy: "check the disk, and that no other program changes the store",
      details: { file: fault.file },
    });
    this.fault = fault;
  }
}

/** Shared: a block is copied in and checked within one synchronous step. */
const scratch = new Uint8Array(BLOCK_ENTRIES * WIDTH);

/** One queue's entries on disk, addressed by queue offset, and given out only if they match `sums`. One call at a time. */
export class QueueFiles {
  readonly #files: MappedFileQueue;
  readonly #sums: BlockSums;
  readonly #location: QueueLocation;

  private constructor(files: MappedFileQueue, sums: BlockSums, { disk, fileBytes }: QueueFileOptions) {
    this.#files = files;
    this.#sums = sums;
    this.#location = { disk, directory: files.directory, fileBytes };
  }

  /** Opens files that hold entries up to `end`, and ends them and their sums there. */
  static async open(
    directory: string,
    sums: BlockSums,
    end: number,
    options: QueueFileOptions,
  ): Promise<QueueFiles> {
    const files = await MappedFileQueue.load(directory, options.fileBytes, options).catch(
      (error: unknown) => {
        if (!(error instanceof BrokerError)) throw error;
        throw new QueueDamage({ file: directory, position: 0, reason: messageOf(error) });
      },
    );
    const opened = new QueueFiles(files, sums, options);
    try {
      await opened.#endAt(end);
    } catch (error) {
      await files.shutdown();
      throw error;
    }
    return opened;
  }

  /** Replaces whatever is in the directory with files whose next entry is the first of `sums`. */
  static async create(directory: string, sums: BlockSums, options: QueueFileOptions): Promise<QueueFiles> {
    if (await options.disk.stat(directory)) {
      await options.disk.remove(directory);
      await options.disk.syncDirectory(dirname(directory));
    }
    const files = await MappedFileQueue.load(directory, options.fileBytes, options);
    const created = new QueueFiles(files, sums, options);
    try {
      const first = await files.startAt(sums.from * WIDTH);
      // RocketMQ would take zeros before the first entry for the end of the queue.
      await created.#write(filler(sums.from - first.baseOffset / WIDTH));
    } catch (error) {
      await files.shutdown();
      throw error;
    }
    return created;
  }

  /** The first entry that can be read. */
  get firstOffset(): number {
    return Math.max(this.#sums.from, this.#files.minOffset / WIDTH);
  }

  async append(entries: Uint8Array): Promise<void> {
    const last = this.#files.lastFile;
    // A mapping outlives its file, and writing to it past a cut raises SIGBUS.
    if (last && (await this.#location.disk.stat(last.path))?.size !== last.size)
      throw this.#damage(last.baseOffset / WIDTH, "it is missing or cut");
    await this.#write(entries);
    this.#sums.add(entries);
  }

  /** A copy of up to `count` entries, which stops at the end of their file. */
  async read(offset: number, count: number): Promise<Entries> {
    const sums = this.#sums;
    const file = offset >= this.firstOffset ? this.#files.findByOffset(offset * WIDTH) : undefined;
    if (!file) throw this.#damage(offset, MISSING);
    const end = Math.min(offset + count, sums.end, (file.baseOffset + file.size) / WIDTH);
    const { from } = sums.blockOf(offset);
    const position = from * WIDTH - file.baseOffset;
    const length = (sums.blockOf(end - 1).to - from) * WIDTH;
    if (!file.isResidentNow(position, length)) {
      await file.load(position, length).catch((error: unknown) => {
        throw hasCode(error, "EFAULT", "EIO") ? this.#damage(offset, "it cannot be read") : error;
      });
    }
    const bytes = new Uint8Array((end - offset) * WIDTH);
    for (let next = offset; next < end; ) {
      const block = sums.blockOf(next);
      const whole = scratch.subarray(0, (block.to - block.from) * WIDTH);
      file.read(whole, block.from * WIDTH - file.baseOffset);
      if (!sums.matches(block, whole)) throw this.#damage(block.from, MISMATCH);
      const wanted = whole.subarray((next - block.from) * WIDTH, (end - block.from) * WIDTH);
      bytes.set(wanted, (next - offset) * WIDTH);
      next = block.to;
    }
    return new Entries(bytes);
  }

  async deleteBefore(offset: number): Promise<void> {
    await this.#files.deleteExpired({ isExpired: (file) => file.baseOffset + file.size <= offset * WIDTH });
    this.#sums.dropBefore(this.#files.minOffset / WIDTH);
  }

  checkSelf(): Promise<string[]> {
    return this.#files.checkSelf();
  }

  async flush(): Promise<void> {
    await this.#files.flush();
    this.#sums.noteFlushed();
    await this.#files.lastFile?.closeDescriptor();
  }

  async close(): Promise<void> {
    await this.#files.shutdown();
  }

  async #endAt(end: number): Promise<void> {
    const files = this.#files;
    const sums = this.#sums;
    const covers = files.lastFile && this.firstOffset <= end && files.maxOffset >= end * WIDTH;
    if (!covers || sums.end < end || files.fileSize !== this.#location.fileBytes)
      throw this.#damage(Math.max(0, end - 1), "it is missing or cut, or has no checksums");
    // A checkpoint flushes entries that follow its snapshot, and a start derives those again.
    if (sums.end > end) {
      const block = sums.blockOf(end);
      const kept = block.from < end ? await this.read(block.from, end - block.from) : new Entries();
      sums.endBefore(block);
      sums.add(kept.bytes(0, kept.count));
      sums.noteFlushed();
    }
    await files.truncate(end * WIDTH);
  }

  async #write(entries: Uint8Array): Promise<void> {
    const files = this.#files;
    try {
      for (let done = 0; done < entries.length; ) {
        const part = entries.subarray(done, done + files.fileSize - (files.maxOffset % files.fileSize));
        await files.append(part);
        await files.commit();
        done += part.length;
      }
    } finally {
      // Thousands of queues may be open, and a mapping needs no descriptor.
      await files.lastFile?.closeDescriptor();
    }
  }

  #damage(offset: number, reason: string): QueueDamage {
    return new QueueDamage(faultAt(this.#location, offset, reason));
  }
}
