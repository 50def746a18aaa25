import { hasCode } from "../../runtime/errors.ts";
import type { Disk } from "../disk/disk.ts";
import type { StoredRecord } from "../format/record.ts";
import type { SegmentRange } from "../mapped/segment-names.ts";
import { type Fault, type IsForeign, LogScanner } from "./scanner.ts";

/** How far the log reaches. It moves once the store takes appends. */
export interface Extent {
  readonly segments: SegmentRange;
  /** The cleaner may be deleting the segments below this. */
  readonly start: number;
  readonly flushed: number;
  readonly highWater: number;
  readonly isForeign: IsForeign;
}

/** The log as the queues and the index see it: what they are derived from, and mended from. */
export class FlushedLog {
  readonly #disk: Disk;
  #extent: Extent;
  #isLive = false;

  /** It begins as the log that recovery found, in which every record is visible. */
  constructor(disk: Disk, segments: SegmentRange, isForeign: IsForeign) {
    this.#disk = disk;
    this.#extent = {
      segments,
      start: segments.start,
      flushed: segments.end,
      highWater: Number.POSITIVE_INFINITY,
      isForeign,
    };
  }

  /** Recovery is over, and the log may grow. */
  start(extent: Extent): void {
    this.#extent = extent;
    this.#isLive = true;
  }

  get isLive(): boolean {
    return this.#isLive;
  }

  get highWater(): number {
    return this.#extent.highWater;
  }

  /** The first offset of the oldest segment on disk. */
  get firstOffset(): number {
    return this.#extent.segments.start;
  }

  /**
   * Runs of the flushed records that start from `from` up to `to`, leaving out segments that the cleaner takes
   * meanwhile. Damage throws, unless there is an `onFault` to hear of it, and then the scan goes on beyond it.
   */
  async *records(from: number, to: number, onFault?: (fault: Fault) => void): AsyncGenerator<StoredRecord[]> {
    const { segments, flushed, isForeign } = this.#extent;
    const limit = Math.min(to, flushed);
    const scanner = new LogScanner(this.#disk, segments, Math.max(from, segments.start), isForeign);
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
