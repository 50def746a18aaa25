/** Copies a running store's log and archive files, while its cleaner goes on. */
import { assert, BrokerError, hasCode, messageOf } from "../../runtime/errors.ts";
import { copyFile } from "../archive/copy.ts";
import { removeUnlisted } from "../archive/listing.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { makeDirectories, withFile } from "../disk/files.ts";
import { listSegments, segmentPath } from "../mapped/segment-names.ts";
import { type LogExtent, type LogSource, otherEpoch } from "./source.ts";
import type { Update } from "./update.ts";

/** If the cleaner overtakes a backup this often, the backup is too slow ever to finish. */
const MOST_LAPS = 5;
/** The same, for archive files that are replaced before their turn comes. What was copied is kept each time. */
const MOST_TRIES = 1000;

export interface CopyOptions {
  readonly disk: Disk;
  readonly signal: AbortSignal;
  readonly onProgress: (step: "copy" | "verify", doneBytes: number, totalBytes: number) => void;
}

/** What an earlier backup has already: the log up to an offset, and some archive files. */
export interface Earlier {
  readonly end: number;
  readonly files: ReadonlySet<string>;
}

export class Copier {
  /** All that came from the source. */
  copiedBytes = 0;
  readonly #source: LogSource;
  readonly #draft: StorePaths;
  readonly #earlier: Earlier;
  readonly #options: CopyOptions;
  /** The draft has the log up to here. */
  #offset = 0;

  constructor(source: LogSource, draft: StorePaths, earlier: Earlier, options: CopyOptions) {
    this.#source = source;
    this.#draft = draft;
    this.#earlier = earlier;
    this.#options = options;
  }

  /** Resolves to the extent that was copied: a later one than `first`, if the cleaner overtook the copy. */
  async copy(first: LogExtent): Promise<Update> {
    let lapEnd = first.end;
    for (let extent = first, laps = 0, tries = 0; laps < MOST_LAPS && tries < MOST_TRIES; tries++) {
      const from = Math.max(extent.start, this.#earlier.end);
      try {
        await this.#copyExtent({ ...extent, from });
        return { ...extent, from };
      } catch (error) {
        // A copy asks only for offsets at which a record must start.
        if (hasCode(error, "invalid_offset"))
          throw new BrokerError("store_damaged", { problem: messageOf(error), cause: error });
        if (!hasCode(error, "offset_expired")) throw error;
      }
      extent = await this.#source.extent();
      if (extent.epoch !== first.epoch) throw otherEpoch(first.epoch, extent.epoch);
      if (extent.start >= lapEnd) [laps, lapEnd] = [laps + 1, extent.end];
    }
    throw new BrokerError("overloaded", {
      problem: `The broker replaced its whole log ${MOST_LAPS} times, faster than it could be copied`,
      remedy: "back up over a faster link or at a quieter time",
    });
  }

  /** The archive goes first, since it changes slowly, and what has been copied of it counts for the next try too. */
  async #copyExtent({ epoch, segmentBytes, start, from, end, archive = [] }: Update): Promise<void> {
    const { disk, signal, onProgress } = this.#options;
    const draft = this.#draft;
    await removeUnlisted(disk, draft, { files: archive, scrubbedTo: 0 });
    const copied = new Set(await disk.list(draft.archive));
    const wanted = archive.filter(([name]) => !copied.has(name) && !this.#earlier.files.has(name));
    this.#offset = Math.max(this.#offset, from);
    const totalBytes = wanted.reduce((sum, [, bytes]) => sum + bytes, end - this.#offset);
    let doneBytes = 0;
    const note = (bytes: Uint8Array, coveredBytes: number): Uint8Array => {
      this.copiedBytes += bytes.length;
      doneBytes += coveredBytes;
      onProgress("copy", doneBytes, totalBytes);
      return bytes;
    };
    for (const entry of wanted) {
      await copyFile(disk, draft.archive, entry, async (name, offset) => {
        signal.throwIfAborted();
        const bytes = await this.#source.archiveRange({ epoch, name, offset });
        return note(bytes, bytes.length);
      });
    }
    await makeDirectories(disk, draft.log);
    for (const base of await listSegments(disk, draft.log))
      if (base < start) await disk.remove(segmentPath(draft.log, base));
    while (this.#offset < end) {
      const base = this.#offset - (this.#offset % segmentBytes);
      await withFile(disk, segmentPath(draft.log, base), "create", async (file) => {
        await file.resize(segmentBytes);
        while (this.#offset < Math.min(end, base + segmentBytes)) {
          signal.throwIfAborted();
          const offset = this.#offset;
          const { bytes, next } = await this.#source.range({ epoch, offset, end });
          assert(offset + bytes.length <= base + segmentBytes, "a range lies within one segment");
          await file.write(bytes, offset - base);
          this.#offset = next;
          note(bytes, next - offset);
        }
        await file.sync();
      });
    }
    await disk.syncDirectory(draft.log);
  }
}
