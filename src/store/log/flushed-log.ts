import { hasCode } from "../../runtime/errors.ts";
import type { Disk } from "../disk/disk.ts";
import type { StoredRecord } from "../format/record.ts";
import type { SegmentRange } from "../mapped/segment-names.ts";
import { type Fault, type IsForeign, LogScanner } from "./scanner.ts";

/** How far the log reaches. A `CommitLog` is one, whose figures move as it is written and trimmed. */
interface Extent {
  readonly files: { readonly range: SegmentRange; readonly flushedOffset: number };
  /** The cleaner may be deleting the segments below this. */
  readonly start: number;
  readonly highWater: number;
}

/** The log as the queues and the index see it: what they are derived from, and mended from. */
export class FlushedLog {
  readonly #disk: Disk;
  #extent: Extent;
  #isForeign: IsForeign;
  #archive: { hasTopic(topic: string): boolean } | undefined;

  /** It begins as the log that recovery found, in which every record is visible. */
  constructor(disk: Disk, segments: SegmentRange, isForeign: IsForeign) {
    this.#disk = disk;
    this.#isForeign = isForeign;
    this.#extent = {
      files: { range: segments, flushedOffset: segments.end },
      start: segments.start,
      highWater: Infinity,
    };
  }

  /** Recovery is over, and the log may grow. */
  start(extent: Extent, isForeign: IsForeign, archive: { hasTopic(topic: string): boolean }): void {
    this.#isForeign = isForeign;
    this.#extent = extent;
    this.#archive = archive;
  }

  get isLive(): boolean {
    return this.#archive !== undefined;
  }

  isArchived(topic: string): boolean {
    return this.#archive?.hasTopic(topic) ?? false;
  }

  get highWater(): number {
    return this.#extent.highWater;
  }

  /** The first offset of the oldest segment on disk. */
  get firstOffset(): number {
    return this.#extent.files.range.start;
  }

  /**
   * Runs of the flushed records that start from `from` up to `to`, leaving out segments that the cleaner takes
   * meanwhile. Damage throws, unless there is an `onFault` to hear of it, and then the scan goes on beyond it.
   */
  async *records(from: number, to: number, onFault?: (fault: Fault) => void): AsyncGenerator<StoredRecord[]> {
    const { range, flushedOffset } = this.#extent.files;
    const limit = Math.min(to, flushedOffset);
    const scanner = new LogScanner(this.#disk, range, Math.max(from, range.start), this.#isForeign);
    while (scanner.position < limit) {
      try {
        yield* onFault ? scanner.records(limit) : scanner.soundRecords(limit);
        if (!scanner.fault) return;
        onFault?.(scanner.fault);
        if (!(await scanner.skipFault())) return;
      } catch (error) {
        if (!hasCode(error, "ENOENT") || scanner.position >= this.#extent.start) throw error;
        scanner.position = this.#extent.start;
      }
    }
  }
}
