import { dirname } from "node:path";
import { hasCode } from "../../runtime/errors.ts";
import type { Disk } from "../disk/disk.ts";
import type { MappedFileOptions } from "../mapped/mapped-file.ts";
import { MappedFileQueue } from "../mapped/mapped-file-queue.ts";
import { ENTRY, Entries, filler } from "./entries.ts";

const WIDTH = ENTRY.sizeBytes;

export interface QueueFileOptions extends MappedFileOptions {
  readonly disk: Disk;
  readonly fileBytes: number;
}

/** One queue's entries on disk, addressed by queue offset. One call at a time. */
export class QueueFiles {
  readonly #files: MappedFileQueue;

  private constructor(files: MappedFileQueue) {
    this.#files = files;
  }

  /** Opens files that hold the entries from `from` up to `to`, and ends them there. Undefined if they do not. */
  static async open(
    directory: string,
    from: number,
    to: number,
    options: QueueFileOptions,
  ): Promise<QueueFiles | undefined> {
    const files = await MappedFileQueue.load(directory, options.fileBytes, options).catch(
      (error: unknown) => {
        if (!hasCode(error, "store_damaged")) throw error;
      },
    );
    if (!files) return undefined;
    try {
      const covers = files.lastFile && files.minOffset <= from * WIDTH && files.maxOffset >= to * WIDTH;
      if (covers && files.fileSize === options.fileBytes) {
        await files.truncate(to * WIDTH);
        return new QueueFiles(files);
      }
    } catch (error) {
      await files.shutdown();
      throw error;
    }
    await files.shutdown();
    return undefined;
  }

  /** Replaces whatever is in the directory with files whose next entry is `offset`. */
  static async create(directory: string, offset: number, options: QueueFileOptions): Promise<QueueFiles> {
    if (await options.disk.stat(directory)) {
      await options.disk.remove(directory);
      await options.disk.syncDirectory(dirname(directory));
    }
    const files = await MappedFileQueue.load(directory, options.fileBytes, options);
    const created = new QueueFiles(files);
    try {
      const first = await files.startAt(offset * WIDTH);
      // RocketMQ would take zeros before the first entry for the end of the queue.
      await created.append(filler(offset - first.baseOffset / WIDTH));
    } catch (error) {
      await files.shutdown();
      throw error;
    }
    return created;
  }

  async append(entries: Uint8Array): Promise<void> {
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

  /** A copy of up to `count` entries, which stops at the end of their file. */
  async read(offset: number, count: number): Promise<Entries> {
    const file = this.#files.findByOffset(offset * WIDTH);
    // It expired while the reader waited its turn.
    if (!file) return new Entries(filler(1));
    const position = offset * WIDTH - file.baseOffset;
    const length = Math.min(count * WIDTH, file.committedPosition - position);
    if (!file.isResident(position, length)) await file.load(position, length);
    const bytes = new Uint8Array(length);
    file.read(bytes, position);
    return new Entries(bytes);
  }

  async deleteBefore(offset: number): Promise<void> {
    await this.#files.deleteExpired({ isExpired: (file) => file.baseOffset + file.size <= offset * WIDTH });
  }

  checkSelf(): Promise<string[]> {
    return this.#files.checkSelf();
  }

  async flush(): Promise<void> {
    await this.#files.flush();
    await this.#files.lastFile?.closeDescriptor();
  }

  async close(): Promise<void> {
    await this.#files.shutdown();
  }
}
