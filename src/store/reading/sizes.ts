import type { Archive } from "../archive/archive.ts";
import { type Size, sizeBetween } from "../archive/archived-queue.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import { OffsetRanges } from "../queues/offset-ranges.ts";
import type { Visibility } from "../queues/visibility.ts";
import type { Records } from "./records.ts";

export type { Size };

export interface StoredSize extends Size {
  /** The part of `bytes` that is in the archive. */
  readonly archivedBytes: number;
}

/** A queue's size when it was last measured, and all that the size depends on. */
interface Measured extends StoredSize {
  readonly visibility: Visibility;
  readonly logMinOffset: number;
  readonly archiveVersion: number;
  readonly nextOffset: number;
  readonly appendedBytes: number;
}

/** Measures queues, from sums where it can. A record that compaction hides counts until it is dropped. */
export class Sizes {
  readonly #archive: Archive;
  readonly #records: Records;
  readonly #measured = new WeakMap<ConsumeQueue, Measured>();

  constructor(archive: Archive, records: Records) {
    this.#archive = archive;
    this.#records = records;
  }

  /** What readers can see of a queue, and what they are about to. */
  async of(queue: ConsumeQueue): Promise<StoredSize> {
    const { visibility, logMinOffset, nextOffset, appendedBytes } = queue;
    const archiveVersion = visibility.floor === undefined ? 0 : this.#archive.version;
    let last = this.#measured.get(queue);
    if (
      last?.visibility !== visibility ||
      last.logMinOffset !== logMinOffset ||
      last.archiveVersion !== archiveVersion
    ) {
      const size = await this.within(queue, visibleOffsets(queue, nextOffset));
      last = { ...size, visibility, logMinOffset, archiveVersion, nextOffset, appendedBytes };
      this.#measured.set(queue, last);
    }
    return {
      count: last.count + queue.nextOffset - last.nextOffset,
      bytes: last.bytes + queue.appendedBytes - last.appendedBytes,
      archivedBytes: last.archivedBytes,
    };
  }

  /** What is stored at these offsets. */
  within(queue: ConsumeQueue, offsets: OffsetRanges): Promise<StoredSize> {
    return this.#records.whileStable(async () => {
      const size = { count: 0, bytes: 0, archivedBytes: 0 };
      for (const [from, to] of offsets) {
        const logFrom = Math.min(to, Math.max(from, queue.logMinOffset));
        const archived = await sizeBetween(this.#archive.partsOf(queue, from, logFrom), from, logFrom);
        size.count += archived.count + to - logFrom;
        size.bytes += archived.bytes + (await queue.bytesBetween(logFrom, to));
        size.archivedBytes += archived.bytes;
      }
      return size;
    }, queue);
  }

  /** How many messages readers can see from an offset on, at most. From memory alone. */
  countFrom(queue: ConsumeQueue, offset: number): number {
    const { maxOffset, logMinOffset } = queue;
    let count = 0;
    for (const [from, to] of visibleOffsets(queue, maxOffset).within(offset, maxOffset)) {
      const logFrom = Math.min(to, Math.max(from, logMinOffset));
      count += to - logFrom;
      for (const part of this.#archive.partsOf(queue, from, logFrom))
        count += Math.min(
          part.count,
          Math.min(logFrom, part.lastOffset + 1) - Math.max(from, part.firstOffset),
        );
    }
    return count;
  }
}

/** The offsets below `end` at which readers see a record, if one is stored there and compaction has kept it. */
export function visibleOffsets(
  queue: Pick<ConsumeQueue, "minOffset" | "visibility">,
  end: number,
): OffsetRanges {
  return OffsetRanges.between(queue.minOffset, end).minus(queue.visibility.skipped);
}
