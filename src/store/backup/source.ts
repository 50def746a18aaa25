/** What an open store offers to a backup. It keeps nothing between calls, so a backup holds nothing back. */
import { BrokerError, hasCode, quote } from "../../runtime/errors.ts";
import type { ArchiveEntry } from "../archive/catalog.ts";
import { readListed } from "../archive/copy.ts";
import { currentEpochName, type Epoch } from "../log/epochs.ts";
import { type RawRange, readRawRange } from "../log/raw-reader.ts";
import type { ReplicatedStore } from "../message-store.ts";
import type { ForeignRange } from "../recovery/snapshot.ts";

/**
 * A stretch of the log that is a whole store. The start moves only once a later snapshot, and the record that
 * names the deleted segments' archive files, have been flushed. So both lie below `end`.
 */
export interface LogExtent {
  /** Differs after every start, and from one store to another. */
  readonly epoch: string;
  readonly segmentBytes: number;
  readonly start: number;
  readonly end: number;
  /** A broker that knows only the first format leaves it out. */
  readonly format?: number;
  /** An older broker leaves these out too. `archive` may have a few files more than the log needs. */
  readonly archive?: ArchiveEntry[];
  readonly epochs?: Epoch[];
  readonly foreign?: ForeignRange[];
}

export interface RangeRequest {
  readonly epoch: string;
  readonly offset: number;
  readonly end: number;
}

export interface ArchiveRequest {
  readonly epoch: string;
  readonly name: string;
  readonly offset: number;
}

export interface LogSource {
  /** Covers every write that was acknowledged before the call. */
  extent(): Promise<LogExtent>;
  /** Fails with `offset_expired` once the cleaner has deleted the range. */
  range(request: RangeRequest): Promise<RawRange>;
  /** Some bytes of an archive file. Fails with `offset_expired` once the cleaner has replaced it. */
  archiveRange(request: ArchiveRequest): Promise<Uint8Array>;
}

export class StoreLogSource implements LogSource {
  readonly #store: ReplicatedStore;

  constructor(store: ReplicatedStore) {
    this.#store = store;
  }

  async extent(): Promise<LogExtent> {
    const { failure, log, files, format, epochs, archiver, lineage } = this.#store;
    // What a store flushed before its disk failed is the most worth saving.
    if (!failure) await this.#store.flush();
    return {
      epoch: currentEpochName(epochs),
      segmentBytes: files.fileSize,
      start: log.start,
      end: this.#end,
      format: format.version,
      archive: [...archiver.listing.files],
      epochs: [...epochs],
      foreign: lineage.foreign,
    };
  }

  async range({ epoch, offset, end }: RangeRequest): Promise<RawRange> {
    const { log, files, disk, epochs } = this.#store;
    if (epoch !== currentEpochName(epochs)) throw otherEpoch(epoch, currentEpochName(epochs));
    if (!(offset < end && end <= this.#end)) {
      throw new BrokerError("invalid_offset", {
        problem: `The offsets ${offset} to ${end} are not a range of the log, which is flushed up to ${this.#end}`,
        remedy: "give an offset below the end that GET /v1/admin/log answered",
      });
    }
    try {
      return await readRawRange(disk, files, offset, end);
    } catch (error) {
      throw hasCode(error, "ENOENT") && offset < log.start ? deleted(offset, log.start) : error;
    }
  }

  async archiveRange({ epoch, name, offset }: ArchiveRequest): Promise<Uint8Array> {
    const { disk, paths, archiver, epochs } = this.#store;
    if (epoch !== currentEpochName(epochs)) throw otherEpoch(epoch, currentEpochName(epochs));
    return readListed(disk, paths.archive, () => archiver.listing, name, offset);
  }

  get #end(): number {
    const { log, files } = this.#store;
    return Math.min(log.highWater, files.flushedOffset);
  }
}

export function otherEpoch(asked: string, current: string): BrokerError {
  return new BrokerError("epoch_changed", {
    problem: `The broker has restarted or serves another store: its epoch is ${current}, not ${quote(asked)}`,
    remedy: "start the backup again",
  });
}

function deleted(offset: number, start: number): BrokerError {
  return new BrokerError("offset_expired", {
    problem: `The log at offset ${offset} has been deleted`,
    remedy: `start again from ${start}`,
    details: { minOffset: start },
  });
}
