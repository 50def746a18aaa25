import { assert } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import type { SteadyClock } from "../../runtime/steady-clock.ts";
import { formatSize } from "../../runtime/units.ts";
import type { ArchiveFile } from "../archive/archive-file.ts";
import { type ArchiveEntry, type CatalogChange, newFileName } from "../archive/catalog.ts";
import { writeArchiveFile } from "../archive/file-writer.ts";
import { type Listing, removeUnlisted } from "../archive/listing.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { isOutOfSpace } from "../disk/files.ts";
import { controlDraft, type StoreEvent } from "../format/control.ts";
import { CONTROL_TOPIC, isControlTopic } from "../format/topics.ts";
import { ARCHIVE_FORMAT, FIRST_FORMAT } from "../format/version.ts";
import type { CommitLog } from "../log/commit-log.ts";
import type { Flusher } from "../log/flusher.ts";
import type { Writer } from "../log/writer.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import type { Checkpointer } from "../recovery/checkpointer.ts";
import type { Replication } from "../replication/replication.ts";
import type { StoreFormat } from "../store-format.ts";
import type { ArchiveKeeper } from "./keeper.ts";
import { Pacer } from "./pacer.ts";
import { blockBytesFor, largestFileBytes, type RetentionOptions } from "./policy.ts";
import { Sieve, type SieveParts, type Slice, slicesOfFiles, slicesOfLog } from "./sieve.ts";
import type { SpaceGuard } from "./space-guard.ts";

const log = logger("store", "archive");

/** The event that names a segment's files must stay small. */
const MOST_FILES_OF_A_SEGMENT = 64;

export interface ArchiverParts extends SieveParts {
  readonly disk: Disk;
  readonly paths: StorePaths;
  readonly log: CommitLog;
  readonly writer: Writer;
  readonly flusher: Flusher;
  readonly checkpointer: Checkpointer;
  readonly space: SpaceGuard;
  readonly format: StoreFormat;
  readonly clock: SteadyClock;
  readonly replication?: Pick<Replication, "shareArchive"> | undefined;
}

export interface Retired {
  readonly writtenBytes: number;
  /** To be called once the queues have followed the log's start. */
  forgetDropped(): void;
}

/** A stretch of the log, and the date of its newest segment. */
interface Stretch {
  readonly from: number;
  readonly to: number;
  readonly newestAt: number;
}

/**
 * Moves the log's start, and changes the archive's files. One call at a time.
 * Invariant: a file is durable, on every replica in sync, before the record that names it, and that record before
 * anything that the file replaces is deleted.
 */
export class Archiver {
  listing: Listing;
  /** Of archive files, since this store was opened. */
  writtenBytes = 0;
  readonly #parts: ArchiverParts;
  readonly #options: RetentionOptions;
  /** False while files may lie about that the log does not name, as after a crash or a failure. */
  #isSettled = false;

  constructor(parts: ArchiverParts, options: RetentionOptions) {
    this.#parts = parts;
    this.#options = options;
    this.listing = { ...parts.archive.catalog, revision: 0, logEnd: parts.log.end };
    parts.archive.frontier = parts.log.start;
  }

  /** Waits until the last change is durable, and then deletes the files that it left over. */
  async settle(): Promise<void> {
    const { disk, paths, log: commitLog, flusher, archive } = this.#parts;
    if (this.#isSettled) return;
    await flusher.acknowledge(undefined);
    await flusher.flushAll();
    commitLog.start = commitLog.recordedStart;
    archive.version++;
    this.#list([]);
    await removeUnlisted(disk, paths, archive.catalog);
    this.#isSettled = true;
  }

  /** Moves the log's start, and keeps nothing. False if the store has gained an archive since its keeper was asked. */
  async trim(start: number): Promise<boolean> {
    await this.#parts.checkpointer.snapshotFrom(start);
    return this.#record({ type: "trim", start }, [], () => !this.#parts.format.hasArchive);
  }

  /** Archives what is wanted of the oldest segment, and moves the log's start past it. */
  async retire(segment: MappedFile, keeper: ArchiveKeeper, signal: AbortSignal): Promise<Retired> {
    const { archive, checkpointer, flusher, queues, space } = this.#parts;
    const [from, to] = [segment.baseOffset, segment.baseOffset + segment.size];
    archive.frontier = Math.max(archive.frontier, to);
    await keeper.beforeRetire(to);
    // What the older records said must be durable in a snapshot before they go.
    await checkpointer.snapshotFrom(to);
    await flusher.acknowledge(undefined);
    const { pause } = this.#pacer(signal);
    const slices = await slicesOfLog(queues, to);
    assert(slices.every(outlivesItsLog), "a queue has a floor before it is archived");
    const sieve = await this.#sieveOf({ from, to }, slices, keeper, pause);
    const count = Math.ceil((await sieve.mostWantedBytes()) / largestFileBytes(space.budgetBytes));
    const stepBytes = Math.ceil(segment.size / Math.max(1, Math.min(count, MOST_FILES_OF_A_SEGMENT)));
    const stretches: Stretch[] = [];
    for (let at = from; at < to; at += stepBytes)
      stretches.push({ from: at, to: Math.min(to, at + stepBytes), newestAt: segment.lastWriteMs });
    const added = await this.#write(sieve, stretches, pause, signal);
    await this.#record({ type: "trim", start: to, ...changeOf(added, []) }, added);
    return { writtenBytes: sizeOf(added), forgetDropped: () => this.#forgetDropped(sieve) };
  }

  /** Replaces neighbouring files by one that has what is wanted of them. Gives the bytes that this frees. */
  async rewrite(
    files: readonly ArchiveFile[],
    keeper: ArchiveKeeper,
    reason: string,
    signal: AbortSignal,
  ): Promise<number> {
    const [first, last] = [files[0], files.at(-1)] as [ArchiveFile, ArchiveFile];
    const stretch = {
      from: first.from,
      to: last.to,
      newestAt: Math.max(...files.map(({ newestAt }) => newestAt)),
    };
    const { pause } = this.#pacer(signal);
    const sieve = await this.#sieveOf(stretch, slicesOfFiles(this.#parts.queues, files), keeper, pause);
    const added = await this.#write(sieve, [stretch], pause, signal);
    await this.#record({ type: "archive", ...changeOf(added, files) }, added);
    this.#forgetDropped(sieve);
    const [before, after] = [files, added].map((each) => formatSize(sizeOf(each)));
    log.info("The archive of log offsets {from} to {to} went from {before} to {after}: {reason}", {
      ...stretch,
      before,
      after,
      reason,
    });
    return sizeOf(files) - sizeOf(added);
  }

  /** Records that nothing which was erased below a log offset is left, and waits until that holds for every replica. */
  async noteScrubbed(scrubbedTo: number): Promise<void> {
    await this.#record({ type: "archive", scrubbedTo }, []);
  }

  /** Deletes every file, wanted or not. */
  async clear(): Promise<void> {
    for (const file of this.#parts.archive.files)
      await this.#record({ type: "archive", ...changeOf([], [file]) }, []);
  }

  async #sieveOf(
    { from, to }: Pick<Stretch, "from" | "to">,
    slices: Slice[],
    keeper: ArchiveKeeper,
    pause: () => Promise<void>,
  ): Promise<Sieve> {
    const sieve = new Sieve(this.#parts, keeper, from, slices);
    const held = keeper.heldLogOffsets().filter((logOffset) => logOffset >= from && logOffset < to);
    await sieve.hold(held, pause);
    return sieve;
  }

  async #write(
    sieve: Sieve,
    stretches: readonly Stretch[],
    pause: () => Promise<void>,
    signal: AbortSignal,
  ): Promise<ArchiveFile[]> {
    const { disk, paths, archive, log: commitLog, replication } = this.#parts;
    const blockBytes = blockBytesFor(commitLog.files.fileSize);
    const options = { disk, directory: paths.archive, blockBytes, pause, withRoom: this.#withRoom };
    const entries: ArchiveEntry[] = [];
    this.#isSettled = false;
    for (const { from, to, newestAt } of stretches) {
      const name = newFileName(from, to);
      const bytes = await writeArchiveFile(name, sieve.wanted(from, to, pause), options);
      if (bytes !== undefined) entries.push([name, bytes, newestAt]);
    }
    if (entries.length === 0) return [];
    const files = await archive.openFiles(entries);
    this.writtenBytes += sizeOf(files);
    this.#list(entries);
    await replication?.shareArchive?.(sizeOf(files), signal);
    return files;
  }

  readonly #withRoom = async (step: () => Promise<void>): Promise<void> => {
    for (;;) {
      try {
        return await step();
      } catch (error) {
        if (!isOutOfSpace(error) || !(await this.#parts.space.releaseForArchive())) throw error;
      }
    }
  };

  async #record(
    event: StoreEvent & CatalogChange,
    added: readonly ArchiveFile[],
    isAllowed = (): boolean => true,
  ): Promise<boolean> {
    const { log: commitLog, writer, queues, archive, format } = this.#parts;
    const isRecorded = await writer.write("control", () => {
      if (!isAllowed()) return false;
      const draft = controlDraft(event, format.hasArchive ? ARCHIVE_FORMAT : FIRST_FORMAT);
      commitLog.append(queues.of(CONTROL_TOPIC.store, 0), draft);
      this.#isSettled = false;
      if (event.type === "trim") commitLog.recordedStart = event.start;
      archive.apply(event, added);
      return true;
    });
    await this.settle();
    return isRecorded;
  }

  #list(coming: readonly ArchiveEntry[]): void {
    const { archive, log: commitLog } = this.#parts;
    const { files, scrubbedTo } = archive.catalog;
    this.listing = {
      files: [...files, ...coming],
      scrubbedTo,
      revision: this.listing.revision + 1,
      logEnd: commitLog.end,
    };
  }

  #forgetDropped(sieve: Sieve): void {
    sieve.forgetDropped();
    this.#parts.archive.version++;
  }

  /** It rests no more once the store is full, or once the log has grown by as much as one step frees. */
  #pacer(signal: AbortSignal): Pacer {
    const { clock, log: commitLog, space } = this.#parts;
    const limit = commitLog.end + commitLog.files.fileSize;
    const mayRest = (): boolean => this.#options.cleanPauseMs > 0 && !space.refusal && commitLog.end < limit;
    return new Pacer(clock, commitLog, signal, mayRest);
  }
}

function outlivesItsLog({ queue, to }: Slice): boolean {
  return isControlTopic(queue.topic) || queue.visibility.floor !== undefined || queue.minOffset >= to;
}

function changeOf(added: readonly ArchiveFile[], removed: readonly ArchiveFile[]): CatalogChange {
  return {
    ...(added.length > 0 && { added: added.map(({ entry }) => entry) }),
    ...(removed.length > 0 && { removed: removed.map(({ name }) => name) }),
  };
}

function sizeOf(files: readonly ArchiveFile[]): number {
  return files.reduce((sum, { bytes }) => sum + bytes, 0);
}
