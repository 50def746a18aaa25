import { hasCode } from "../../runtime/errors.ts";
import type { ArchiveFile } from "../archive/archive-file.ts";
import type { Archiver, ArchiverParts } from "./archiver.ts";
import type { ArchiveKeeper } from "./keeper.ts";
import { filesToMerge, largestFileBytes, MOST_WRITTEN_PER_FREED, type Urgency } from "./policy.ts";
import type { Surveyor } from "./surveyor.ts";

/** Keeps the archive small: rewrites the files that are largely unwanted, and merges the small ones. */
export class ArchiveCleaner {
  /** By rewriting and merging. */
  freedBytes = 0;
  readonly #parts: ArchiverParts;
  readonly #archiver: Archiver;
  readonly #surveyor: Surveyor;

  constructor(parts: ArchiverParts, archiver: Archiver, surveyor: Surveyor) {
    this.#parts = parts;
    this.#archiver = archiver;
    this.#surveyor = surveyor;
  }

  /** False if nothing was due. `freedFromLog` is what retiring segments has given back, which pays for merges. */
  async step(
    keeper: ArchiveKeeper,
    urgency: Urgency,
    freedFromLog: number,
    signal: AbortSignal,
  ): Promise<boolean> {
    const { archive, space } = this.#parts;
    const unwanted = await this.#surveyor.fileWorthRewriting(archive.files, keeper, urgency);
    // A merge frees next to nothing, and so waits while the store has no room for it.
    const allowance =
      urgency === "full"
        ? 0
        : MOST_WRITTEN_PER_FREED * (freedFromLog + this.freedBytes) - this.#archiver.writtenBytes;
    const files = unwanted
      ? [unwanted]
      : filesToMerge(
          archive.files,
          (file) => !archive.isDamaged(file),
          largestFileBytes(space.budgetBytes),
          allowance,
        );
    if (files.length === 0) return false;
    await this.rewrite(
      files,
      keeper,
      unwanted ? "much of it was no longer wanted" : "its files were merged",
      signal,
    ).catch((error: unknown) => {
      if (!hasCode(error, "store_damaged") || !files.some((file) => archive.isDamaged(file))) throw error;
    });
    return true;
  }

  async rewrite(
    files: readonly ArchiveFile[],
    keeper: ArchiveKeeper,
    reason: string,
    signal: AbortSignal,
  ): Promise<void> {
    await this.#archiver.settle();
    this.freedBytes += await this.#archiver.rewrite(files, keeper, reason, signal);
  }
}
