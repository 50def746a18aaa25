import type { Clock } from "../../runtime/clock.ts";
import { hasCode } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { MIB } from "../../runtime/units.ts";
import type { Catalog } from "../archive/catalog.ts";
import { removeUnlisted } from "../archive/listing.ts";
import { finishUpdate } from "../backup/update.ts";
import { lockStore, pathsOf, type StorePaths } from "../directory.ts";
import type { Disk, DiskFile } from "../disk/disk.ts";
import { makeDirectories, removeDurably, together } from "../disk/files.ts";
import {
  FIRST_FORMAT,
  NEWEST_FORMAT,
  newerFormat,
  readFormat,
  versionIn,
  writeFormat,
} from "../format/version.ts";
import { type Fault, LogScanner } from "../log/scanner.ts";
import { listSegments, type SegmentRange, segmentPath, surveySegments } from "../mapped/segment-names.ts";
import {
  type Checkpoint,
  CheckpointFile,
  NOTHING_DISPATCHED,
  readCheckpoint,
} from "../recovery/checkpoint-file.ts";
import { foreignTest } from "../recovery/survey.ts";
import { cutTail, rewriteUnflushed } from "../recovery/tail.ts";
import { ArchiveCopy, type ArchiveSources } from "./archive-copy.ts";
import { deriveUpTo } from "./derive.ts";
import {
  divergenceOffset,
  type EpochHistory,
  type History,
  readEpochHistory,
  writeEpochHistory,
} from "./epoch-history.ts";

const log = logger("store", "replica");

const DURABLE_MARK_MS = 1000;
/** More than a leader can hold unacknowledged by default. A longer cut is of data that the leader has too. */
const LARGEST_SALVAGE_BYTES = 256 * MIB;
const BLANK: Checkpoint = { flushed: 0, highWater: 0, dispatched: NOTHING_DISPATCHED };

/** A leader's log, as a follower needs to know it before copying. */
export interface Source extends EpochHistory, History {
  readonly epochs: EpochHistory["epochs"];
  readonly segmentBytes: number;
  readonly start: number;
}

export interface ReplicaOptions {
  readonly disk: Disk;
  readonly clock: Clock;
  /** Read the whole log, and not just what follows the checkpoint. */
  readonly thorough?: boolean;
  readonly signal?: AbortSignal;
}

/**
 * A store that only takes another's log bytes. It maps no segment and keeps no state.
 * Invariant: the log is sound and durable up to `end`, which is never inside a record or a batch.
 */
export class Replica implements AsyncDisposable {
  end = 0;
  /** Why this replica may lack something that it once acknowledged. */
  loss: string | undefined;
  readonly #paths: StorePaths;
  readonly #options: ReplicaOptions;
  readonly #disk: Disk;
  readonly #file: CheckpointFile;
  readonly #opened: AsyncDisposableStack;
  /** Cutting the log and `keepUp` both change the derived files, so they run one at a time. */
  readonly #mutex = new Mutex();
  readonly #archive: ArchiveCopy;
  #segments: SegmentRange;
  #history: EpochHistory = { epochs: [], foreign: [] };
  #checkpoint = BLANK;
  #formatVersion = FIRST_FORMAT;
  #markedAtMs = 0;
  /** It is ahead of `start` while a segment is being deleted. */
  #trimmingTo = 0;
  #segment: { readonly base: number; readonly file: DiskFile } | undefined;

  private constructor(
    paths: StorePaths,
    options: ReplicaOptions,
    file: CheckpointFile,
    opened: AsyncDisposableStack,
  ) {
    this.#paths = paths;
    this.#options = options;
    this.#disk = options.disk;
    this.#file = file;
    this.#opened = opened;
    this.#archive = new ArchiveCopy(options.disk, paths);
    this.#segments = { directory: paths.log, segmentBytes: undefined, start: 0, end: 0 };
  }

  /** Locks the directory and finds the log's end. It cuts nothing. */
  static async open(directory: string, options: ReplicaOptions): Promise<Replica> {
    const paths = pathsOf(directory);
    const { disk } = options;
    await using opened = new AsyncDisposableStack();
    await makeDirectories(disk, paths.root, 0);
    const lock = await lockStore(disk, paths);
    opened.defer(() => lock.close());
    await finishUpdate(disk, paths);
    const format = await readFormat(disk, paths);
    await together([paths.own, paths.log, paths.queues].map((path) => makeDirectories(disk, path)));
    const checkpoint = await readCheckpoint(disk, paths.checkpoint);
    const file = await CheckpointFile.open(disk, paths.checkpoint);
    opened.defer(() => file.close());
    const replica = new Replica(paths, options, file, opened.move());
    replica.#formatVersion = versionIn(format);
    await replica.#findEnd(checkpoint).catch(async (error: unknown) => {
      await replica[Symbol.asyncDispose]();
      throw error;
    });
    return replica;
  }

  get start(): number {
    return this.#segments.start;
  }

  get segments(): SegmentRange {
    return { ...this.#segments, start: Math.max(this.start, this.#trimmingTo), end: this.end };
  }

  /** The flushed part of the log that damage has cut it off from, if there is one. */
  get cutOff(): SegmentRange | undefined {
    const { flushed } = this.#checkpoint;
    const isThere = this.loss && this.end < flushed && flushed <= this.#segments.end;
    return isThere ? { ...this.#segments, start: this.end, end: flushed } : undefined;
  }

  get epochs(): EpochHistory["epochs"] {
    return this.#history.epochs;
  }

  /** The derived files are durable up to here. */
  get dispatched(): number {
    return this.#checkpoint.dispatched;
  }

  /** Damage that costs only some blocks. Another replica should lead, if one can, and mend this one. */
  get archiveFault(): string | undefined {
    return this.#archive.fault;
  }

  divergenceFrom(source: Source): number | undefined {
    return divergenceOffset({ epochs: this.#history.epochs, end: this.end }, source);
  }

  /** How much of this log a leader's log continues. Undefined if the replica has to start afresh. */
  sharedWith(source: Source): number | undefined {
    const shared = this.divergenceFrom(source);
    const fits = this.#segments.segmentBytes === source.segmentBytes;
    // A leader knows of every trim, so a replica that starts after it has lost segments.
    return shared !== undefined && fits && shared >= source.start && this.start <= source.start
      ? shared
      : undefined;
  }

  /** Cuts the log back to what it shares with a leader's, and takes on that leader's epoch history. */
  follow(source: Source): Promise<void> {
    return this.#mutex.run(async () => {
      const shared = this.sharedWith(source);
      await this.#closeSegment();
      if (shared === undefined) await this.#startAt(source.start, source.segmentBytes);
      else await this.#cutAt(shared);
      this.#history = source;
      await writeEpochHistory(this.#disk, this.#paths, source);
      this.loss = undefined;
    });
  }

  /** Call it with the leader's version before appending, so that an older release refuses this replica too. */
  async raiseFormat(version: number): Promise<void> {
    if (version <= this.#formatVersion) return;
    if (version > NEWEST_FORMAT) throw newerFormat("The leader's log", version);
    await this.#mutex.run(async () => {
      await writeFormat(this.#disk, this.#paths, version);
      this.#formatVersion = version;
    });
  }

  /**
   * Takes the whole, sound records at the front of `bytes`, which begin at `end`, and flushes them.
   * Gives the fault that stopped it, if one did.
   */
  async append(bytes: Uint8Array): Promise<Fault | undefined> {
    const from = this.end;
    const scanner = new LogScanner(this.#disk, this.#segments, from, foreignTest(this.#history.foreign));
    const sound = scanner.soundPart(bytes, true);
    if (sound.length === 0) return scanner.fault;
    const { base, file } = await this.#segmentAt(from);
    // After a failure the same bytes are written again, so no flush is trusted with pages that one has dropped.
    await file.write(sound, from - base);
    await file.sync();
    this.end = scanner.position;
    const nowMs = this.#options.clock.elapsed();
    const durable = nowMs - this.#markedAtMs >= DURABLE_MARK_MS;
    if (durable) this.#markedAtMs = nowMs;
    // Not awaited: if the checkpoint lags, the next start only has more to read.
    this.#mark({ flushed: this.end }, durable).catch(() => {});
    return scanner.fault;
  }

  /**
   * Brings the queues and the index up to a snapshot, so that taking over has little to read, and deletes
   * what the leader has trimmed. The snapshot and the trim must lie below the high-water mark.
   */
  keepUp(snapshotAt: number, start: number, signal?: AbortSignal): Promise<void> {
    return this.#mutex.run(async () => {
      const disk = this.#disk;
      const paths = this.#paths;
      await this.#mark({ highWater: Math.max(this.#checkpoint.highWater, snapshotAt) }, true);
      try {
        if (snapshotAt < this.start) return;
        const { clock } = this.#options;
        const record = (dispatched: number): Promise<void> => this.#mark({ dispatched }, true);
        await deriveUpTo(snapshotAt, { disk, clock, paths, start, signal, record, history: this.#history });
        // The format file promises a snapshot.
        if ((await readFormat(disk, paths)) !== this.#formatVersion)
          await writeFormat(disk, paths, this.#formatVersion);
      } finally {
        // On a full disk, only this can make room for the derived files.
        if (!signal?.aborted) await this.#removeSegmentsBelow(start);
      }
    });
  }

  /** See `ArchiveCopy.fetch`. */
  fetchArchive(listing: Catalog, sources: ArchiveSources): Promise<boolean> {
    return this.#mutex.run(() => this.#archive.fetch(listing, sources));
  }

  tidyArchive(listing: Catalog): Promise<void> {
    return this.#mutex.run(() => removeUnlisted(this.#disk, this.#paths, listing));
  }

  /** Deletes the replica, for a shard that has moved to other brokers. */
  erase(): Promise<void> {
    return this.#mutex.run(async () => {
      await this.#closeSegment();
      await this.#startAt(0, undefined);
      await removeUnlisted(this.#disk, this.#paths, { files: [], scrubbedTo: 0 });
    });
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await using _ = this.#opened;
    await this.#mutex.run(() => this.#closeSegment());
    if (this.#checkpoint !== BLANK) await this.#mark({}, true).catch(() => {});
  }

  async #findEnd(checkpoint: Checkpoint | undefined): Promise<void> {
    const { thorough, signal } = this.#options;
    const disk = this.#disk;
    if (thorough) await this.#archive.check(signal);
    const history = await readEpochHistory(disk, this.#paths);
    const segments = await surveySegments(disk, this.#paths.log).catch((error: unknown) => {
      if (!hasCode(error, "store_damaged")) throw error;
      this.loss = (error as Error).message;
    });
    if (!segments?.segmentBytes || !history || !checkpoint) {
      this.loss ??= `${this.#paths.root} holds no whole copy`;
      return;
    }
    [this.#segments, this.#history, this.#checkpoint] = [segments, history, checkpoint];
    const { flushed, dispatched } = checkpoint;
    const isWhole = thorough || flushed > segments.end;
    const from = isWhole ? segments.start : Math.max(segments.start, Math.min(flushed, dispatched));
    const scanner = new LogScanner(disk, segments, from, foreignTest(history.foreign));
    for await (const _ of scanner.records(segments.end, true)) signal?.throwIfAborted();
    this.end = scanner.position;
    if (this.end < flushed) {
      const reason = scanner.fault?.reason ?? "the segment is missing";
      this.loss = `its log was flushed up to ${flushed}, but at ${scanner.fault?.offset ?? this.end} ${reason}`;
    } else if (this.end > flushed)
      await rewriteUnflushed(disk, segments, Math.max(segments.start, flushed), this.end);
  }

  async #cutAt(offset: number): Promise<void> {
    const size = this.#segments.segmentBytes as number;
    const keptEnd = Math.min(this.#segments.end, offset - (offset % size) + size);
    const { highWater, flushed } = this.#checkpoint;
    // Derived files cannot be cut back, so any that reach past the cut are made again.
    const derived = offset < highWater ? { highWater: 0, dispatched: NOTHING_DISPATCHED } : {};
    await this.#mark({ flushed: offset, ...derived }, true);
    if (offset < this.end) {
      log.warn("Cutting log offsets {from} to {to} of {root}, which the leader does not have", {
        from: offset,
        to: this.end,
        root: this.#paths.root,
      });
    }
    if (Math.max(flushed, this.end) - offset > LARGEST_SALVAGE_BYTES) await this.#removeSegmentsFrom(keptEnd);
    await cutTail(this.#disk, this.#paths, this.#segments, offset, this.#options.clock.now());
    await this.#removeSegmentsFrom(keptEnd);
    this.end = offset;
  }

  /** The epoch history goes first, so a crash half-way leaves a replica that counts as lost. */
  async #startAt(start: number, segmentBytes: number | undefined): Promise<void> {
    const { format, index, queues, archiveReserve, log: directory } = this.#paths;
    for (const path of [this.#paths.lineage, format, index, queues, archiveReserve])
      await removeDurably(this.#disk, path);
    this.#formatVersion = FIRST_FORMAT;
    await makeDirectories(this.#disk, queues);
    await this.#removeSegmentsFrom(0);
    await this.#mark({ ...BLANK, flushed: start }, true);
    this.#segments = { directory, segmentBytes, start, end: start };
    [this.end, this.#trimmingTo] = [start, start];
  }

  async #removeSegmentsBelow(start: number): Promise<void> {
    const size = this.#segments.segmentBytes as number;
    while (this.start < start && this.start + size < this.#segments.end) {
      const [from, to] = [this.start, this.start + size];
      this.#trimmingTo = to;
      await removeDurably(this.#disk, segmentPath(this.#paths.log, from));
      this.#segments = { ...this.#segments, start: to };
      log.info("Deleted log offsets {from} to {to}: the leader has trimmed them", { from, to });
    }
  }

  /** Newest first, so that a crash leaves no hole. */
  async #removeSegmentsFrom(offset: number): Promise<void> {
    const { directory, end } = this.#segments;
    const bases = (await listSegments(this.#disk, directory)).filter((base) => base >= offset);
    this.#segments = { ...this.#segments, end: Math.min(end, offset) };
    for (const base of bases.reverse()) await removeDurably(this.#disk, segmentPath(directory, base));
  }

  async #segmentAt(offset: number): Promise<{ base: number; file: DiskFile }> {
    const size = this.#segments.segmentBytes as number;
    const base = offset - (offset % size);
    if (this.#segment?.base === base) return this.#segment;
    await this.#closeSegment();
    const file = await this.#disk.open(segmentPath(this.#paths.log, base), "create");
    try {
      await file.resize(size);
      await together([file.sync(), this.#disk.syncDirectory(this.#paths.log)]);
    } catch (error) {
      await file.close();
      throw error;
    }
    this.#segments = { ...this.#segments, end: Math.max(this.#segments.end, base + size) };
    this.#segment = { base, file };
    return this.#segment;
  }

  async #closeSegment(): Promise<void> {
    const file = this.#segment?.file;
    this.#segment = undefined;
    await file?.close();
  }

  #mark(change: Partial<Checkpoint>, durable: boolean): Promise<void> {
    const { flushed, highWater, dispatched } = { ...this.#checkpoint, ...change };
    this.#checkpoint = { flushed, highWater, dispatched };
    return this.#file.write(this.#checkpoint, durable);
  }
}
