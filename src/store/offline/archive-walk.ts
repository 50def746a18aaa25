/** Reads a stopped store's archive, past any damage. */
import { ArchiveContext, ArchiveFile } from "../archive/archive-file.ts";
import { holdsRecords, recordsIn } from "../archive/blocks.ts";
import type { ArchiveEntry } from "../archive/catalog.ts";
import type { FrameAt } from "../archive/contents.ts";
import { FrameFile, MISMATCH } from "../archive/frame-file.ts";
import { ArchiveDamage, decodeFrame, kindOf } from "../archive/frames.ts";
import type { StoredRecord } from "../format/record.ts";
import type { LostOffsets, StoreFault } from "./findings.ts";
import type { StoppedStore } from "./stopped-store.ts";

/** One pass over some archive files. The fields fill in as it goes. */
export class ArchiveWalk {
  readonly faults: StoreFault[] = [];
  /** Offsets of which some or all had a record in a damaged block. */
  readonly lost: LostOffsets[] = [];
  readonly damaged: ArchiveEntry[] = [];
  /** The damaged files that cannot tell what they have lost. */
  readonly unaccounted: string[] = [];
  readonly #store: Pick<StoppedStore, "view" | "paths">;

  constructor(store: Pick<StoppedStore, "view" | "paths">) {
    this.#store = store;
  }

  /** The records of each sound block, a file at a time. */
  async *records(entries: readonly ArchiveEntry[]): AsyncGenerator<StoredRecord[]> {
    const { view, paths } = this.#store;
    for (const entry of entries) {
      const file = new FrameFile(view, paths.archive, entry);
      const stretches: FrameAt[] = [];
      for await (const { frame, ...at } of file.pieces()) {
        if (frame && !holdsRecords(kindOf(frame))) continue;
        const decoded = frame && decodeFrame(frame);
        const records = decoded && recordsIn(decoded);
        if (records) yield records;
        else stretches.push(at);
      }
      if (stretches.length > 0) await this.#note(entry, file, stretches);
    }
  }

  async #note(entry: ArchiveEntry, frames: FrameFile, stretches: readonly FrameAt[]): Promise<void> {
    const { view, paths } = this.#store;
    const { path } = frames;
    const size = (await view.stat(path))?.size;
    this.damaged.push(entry);
    for (const { position, length } of stretches) {
      const cut = size !== undefined && size < entry[1] && position + length > size;
      const reason =
        size === undefined
          ? "the file is missing"
          : cut
            ? `the file has ${size} bytes, not ${entry[1]}`
            : frames.damage(position, MISMATCH).reason;
      this.faults.push({ kind: "archive", file: path, position, reason });
    }
    try {
      const file = await ArchiveFile.open(new ArchiveContext(view, paths.archive), entry);
      for (const part of file.queues) {
        for (const { position, firstOffset: from, lastOffset } of await file.blocksOf(part))
          if (stretches.some((each) => position >= each.position && position < each.position + each.length))
            this.lost.push({ topic: part.topic, queue: part.queueId, from, to: lastOffset + 1 });
      }
    } catch (error) {
      if (!(error instanceof ArchiveDamage)) throw error;
      this.unaccounted.push(path);
    }
  }
}
