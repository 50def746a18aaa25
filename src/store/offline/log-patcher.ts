/** A repair's writes to the log. Each is durable when it returns. */
import { join } from "node:path";
import { IdSource, randomEpochTag } from "../../api/record/ids.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { createWhole, makeDirectories, withFile } from "../disk/files.ts";
import { type Draft, encodePadding, RecordEncoder } from "../format/encoder.ts";
import { PADDING } from "../format/record.ts";
import { segmentPath } from "../mapped/segment-names.ts";
import { memoryOf } from "../mapped/write-buffers.ts";
import { fillers } from "./filler.ts";

const COPY_BYTES = 65_536;

export class LogPatcher {
  readonly #disk: Disk;
  readonly #paths: StorePaths;
  readonly #segmentBytes: number;

  constructor(disk: Disk, paths: StorePaths, segmentBytes: number) {
    this.#disk = disk;
    this.#paths = paths;
    this.#segmentBytes = segmentBytes;
  }

  /** Makes a segment if it is missing, and gives it its full length. */
  async makeWhole(baseOffset: number): Promise<void> {
    await withFile(this.#disk, segmentPath(this.#paths.log, baseOffset), "create", async (file) => {
      await file.resize(this.#segmentBytes);
      await file.sync();
    });
    await this.#disk.syncDirectory(this.#paths.log);
  }

  /** Copies what a segment has beyond its proper length, and gives the copy's path. */
  async saveExcess(baseOffset: number, bytes: number, label: string): Promise<string> {
    const path = join(this.#paths.salvage, `${label}-after-${baseOffset}`);
    await makeDirectories(this.#disk, this.#paths.salvage);
    await withFile(this.#disk, segmentPath(this.#paths.log, baseOffset), "read", (segment) =>
      createWhole(this.#disk, path, async (copy) => {
        const buffer = new Uint8Array(COPY_BYTES);
        for (let at = this.#segmentBytes; at < bytes; at += COPY_BYTES)
          await copy.write(buffer.subarray(0, await segment.read(buffer, at)), at - this.#segmentBytes);
      }),
    );
    return path;
  }

  /** Covers a range with fillers, or padding where it reaches a segment's end. Padding cannot lie inside a batch. */
  async cover(from: number, to: number, batchEnd: number, storedAt: number): Promise<void> {
    for (let offset = from; offset < to; offset = this.#segmentEnd(offset)) {
      const padded = to >= this.#segmentEnd(offset);
      const fillTo = padded ? Math.max(offset, batchEnd) : to;
      await this.#write(offset, fillers(offset, fillTo, storedAt));
      if (padded) await this.#pad(fillTo);
    }
  }

  /** Writes control records at the log's end, and gives the new end. */
  async append(
    topic: string,
    drafts: readonly Draft[],
    end: number,
    queueOffset: number,
    storedAt: number,
  ): Promise<number> {
    const encoder = new RecordEncoder(new IdSource(0, randomEpochTag()).prefix);
    const queue = { topicBytes: Buffer.from(topic), queueId: 0 };
    let offset = end;
    for (const [index, part] of drafts.entries()) {
      part.size = part.sizeUnder(queue.topicBytes.length);
      if (offset + part.size + PADDING.sizeBytes > this.#segmentEnd(offset)) offset = await this.#pad(offset);
      await this.makeWhole(offset - (offset % this.#segmentBytes));
      part.logOffset = offset;
      part.queueOffset = queueOffset + index;
      const memory = memoryOf(Buffer.alloc(part.size));
      encoder.encode(memory, 0, part, queue, storedAt, 0);
      await this.#write(offset, [[offset, memory.bytes]]);
      offset += part.size;
    }
    return offset;
  }

  async #pad(offset: number): Promise<number> {
    const memory = memoryOf(Buffer.alloc(PADDING.sizeBytes));
    encodePadding(memory, 0, this.#segmentEnd(offset) - offset);
    await this.#write(offset, [[offset, memory.bytes]]);
    return this.#segmentEnd(offset);
  }

  #segmentEnd(offset: number): number {
    return offset - (offset % this.#segmentBytes) + this.#segmentBytes;
  }

  /** All the pieces lie in the segment that holds `from`. */
  #write(from: number, pieces: Iterable<[logOffset: number, bytes: Uint8Array]>): Promise<void> {
    const base = from - (from % this.#segmentBytes);
    return withFile(this.#disk, segmentPath(this.#paths.log, base), "write", async (file) => {
      for (const [logOffset, bytes] of pieces) await file.write(bytes, logOffset - base);
      await file.sync();
    });
  }
}
