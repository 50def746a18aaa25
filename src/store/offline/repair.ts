/**
 * Makes a damaged store sound, with every readable record left at its offset. The order makes it safe to
 * interrupt: the derived files are disowned first, a copy is durable before its original is overwritten, the
 * archive's files are named before the damage is covered, and a stretch that is half covered is just a shorter
 * stretch of damage.
 */
import { type Clock, systemClock } from "../../runtime/clock.ts";
import { KIB, MIB } from "../../runtime/units.ts";
import type { ArchiveEntry } from "../archive/catalog.ts";
import { DEFAULT_SEGMENT_BYTES } from "../defaults.ts";
import type { Disk } from "../disk/disk.ts";
import { removeDurably } from "../disk/files.ts";
import { realDisk } from "../disk/real-disk.ts";
import { controlDraft, type StoreEvent } from "../format/control.ts";
import type { Draft } from "../format/encoder.ts";
import { CONTROL_TOPIC } from "../format/topics.ts";
import { ARCHIVE_FORMAT } from "../format/version.ts";
import { nonZeroPieces } from "../log/scanner.ts";
import { DEFAULT_QUEUE_FILE_BYTES } from "../queues/entries.ts";
import { CheckpointFile, NOTHING_DISPATCHED } from "../recovery/checkpoint-file.ts";
import { queueFileBytesIn } from "../recovery/recover.ts";
import { type Snapshot, snapshotParts } from "../recovery/snapshot.ts";
import { cutTail, salvage } from "../recovery/tail.ts";
import { DEFAULT_RETENTION_MS } from "../retention/policy.ts";
import { salvageBlocks, setAside, startOf } from "./archive-repair.ts";
import type { LostOffsets, StoreFault } from "./findings.ts";
import { LogPatcher } from "./log-patcher.ts";
import { type StoppedStore, withStoppedStore } from "./stopped-store.ts";
import { type Examination, examine, type OfflineOptions } from "./verify.ts";
import type { Damage } from "./walk.ts";

export interface RepairOptions extends OfflineOptions {
  readonly clock?: Clock;
}

/** A range of log offsets that holds no message any more. */
export interface Removal {
  readonly from: number;
  readonly to: number;
  /** Left out if the range held only zeros, or its files were gone. */
  readonly savedIn?: string;
}

export interface Repair {
  /** What was wrong. With none, nothing was changed. */
  readonly faults: StoreFault[];
  readonly removed: Removal[];
  readonly lost: LostOffsets[];
  readonly notes: string[];
}

export function repairStore(directory: string, options: RepairOptions = {}): Promise<Repair> {
  const { disk = realDisk, clock = systemClock } = options;
  return withStoppedStore(disk, directory, "write", async (store) => {
    const examination = await examine(store, options);
    const { faults, lost } = examination.verification;
    const repair: Repair = { faults, removed: [], lost, notes: [...examination.lossNotes] };
    if (faults.length > 0) await new Repairer(disk, store, examination, repair, clock.now()).run();
    return repair;
  });
}

class Repairer {
  readonly #disk: Disk;
  readonly #store: StoppedStore;
  readonly #examination: Examination;
  readonly #report: Repair;
  readonly #nowMs: number;
  readonly #segmentBytes: number;
  readonly #log: LogPatcher;

  constructor(disk: Disk, store: StoppedStore, examination: Examination, report: Repair, nowMs: number) {
    this.#disk = disk;
    this.#store = store;
    this.#examination = examination;
    this.#report = report;
    this.#nowMs = nowMs;
    this.#segmentBytes = store.survey.segments.segmentBytes ?? DEFAULT_SEGMENT_BYTES;
    this.#log = new LogPatcher(disk, store.paths, this.#segmentBytes);
  }

  async run(): Promise<void> {
    const { paths, survey, snapshotLost } = this.#store;
    const { walk } = this.#examination;
    const { notes } = this.#report;
    // A backup that has been repaired is no longer a copy of its broker's log.
    if (await this.#disk.stat(paths.backup)) await removeDurably(this.#disk, paths.backup);
    await this.#limitCheckpoint(Number.POSITIVE_INFINITY);
    await this.#restoreSegments();
    for (const { offset, to } of walk.damage) await this.#remove(offset, to);
    const lostEnd = walk.damage.find(({ endsLog }) => endsLog);
    if (lostEnd) await this.#cover(lostEnd);
    const events = await this.#mendArchive();
    const changesEnd = lostEnd || snapshotLost || events.length > 0;
    if (changesEnd) await cutTail(this.#disk, paths, survey.segments, walk.end, this.#nowMs);
    if (lostEnd) notes.push("The log's end was lost, so new messages may take the offsets of lost ones.");
    // The events go in while the damage still shows: with a sound log and without them, a start would delete their files.
    const drafts = events.map((event) => controlDraft(event, ARCHIVE_FORMAT));
    const end = await this.#append(CONTROL_TOPIC.store, drafts, walk.end);
    if (changesEnd) await this.#limitCheckpoint(end);
    for (const damage of walk.damage) if (damage !== lostEnd) await this.#cover(damage);
    if (snapshotLost) await this.#replaceSnapshot(end);
    for (const entry of this.#examination.archive.damaged) {
      const savedIn = await setAside(this.#disk, this.#store, entry, end);
      if (savedIn) notes.push(`The damaged archive file is saved in ${savedIn}.`);
    }
    notes.push("The next start builds the queues and the key index from the log.");
  }

  #cover({ offset, to, endsLog, batchEnd, storedAt }: Damage): Promise<void> {
    const { lastStoredAt } = this.#examination.walk;
    return this.#log.cover(offset, endsLog ? batchEnd : to, batchEnd, storedAt || lastStoredAt);
  }

  /** Writes the damaged files again, and gives what the log must be told. */
  async #mendArchive(): Promise<StoreEvent[]> {
    const { archive, walk } = this.#examination;
    const named = walk.catalog.files;
    const changes: { readonly gone: string; readonly sound: ArchiveEntry | undefined }[] = [];
    for (const entry of archive.files) {
      if (archive.damaged.includes(entry))
        changes.push({
          gone: entry[0],
          sound: await salvageBlocks(this.#disk, this.#store, entry, this.#segmentBytes),
        });
      else if (!named.includes(entry)) changes.push({ gone: entry[0], sound: entry });
    }
    for (const entry of named)
      if (!archive.files.includes(entry)) changes.push({ gone: entry[0], sound: undefined });
    const start = startOf(this.#store, walk, archive.files);
    const events: StoreEvent[] = [];
    // In as few events as will do: where the log's end was lost, the first of them may cover all sign of that.
    while (changes.length > 0) {
      const some = changes.splice(0, Math.ceil(Math.min(MIB, this.#segmentBytes) / KIB));
      const change = {
        added: some.flatMap(({ sound }) => (sound ? [sound] : [])),
        removed: some.map(({ gone }) => gone),
      };
      events.push(start > walk.start ? { type: "trim", start, ...change } : { type: "archive", ...change });
    }
    return events;
  }

  #append(topic: string, drafts: readonly Draft[], end: number): Promise<number> {
    const { walk, nextOffsetOf } = this.#examination;
    return this.#log.append(topic, drafts, end, nextOffsetOf(topic), walk.lastStoredAt || this.#nowMs);
  }

  /** The checkpoint then vouches for no derived file, and for no flush beyond `end`. */
  async #limitCheckpoint(end: number): Promise<void> {
    const { checkpoint } = this.#store.survey;
    if (!checkpoint) return;
    const file = await CheckpointFile.open(this.#disk, this.#store.paths.checkpoint);
    try {
      const [flushed, highWater] = [Math.min(end, checkpoint.flushed), Math.min(end, checkpoint.highWater)];
      await file.write({ flushed, highWater, dispatched: NOTHING_DISPATCHED }, true);
    } finally {
      await file.close();
    }
  }

  async #restoreSegments(): Promise<void> {
    const { broken, survey } = this.#store;
    for (const { baseOffset, bytes = 0 } of broken) {
      if (bytes > this.#segmentBytes) {
        const savedIn = await this.#log.saveExcess(baseOffset, bytes, `${this.#nowMs}-excess`);
        this.#report.notes.push(`The bytes beyond the end of a segment are saved in ${savedIn}.`);
      }
      await this.#log.makeWhole(baseOffset);
    }
    const [from, to] = [this.#examination.firstSegment, survey.segments.start];
    if (from === to) return;
    for (let base = to - this.#segmentBytes; base >= from; base -= this.#segmentBytes)
      await this.#log.makeWhole(base);
    await this.#log.cover(from, to, from, 0);
    this.#report.removed.push({ from, to });
  }

  async #remove(from: number, to: number): Promise<void> {
    const { paths, survey } = this.#store;
    const limit = Math.min(to, survey.segments.end);
    let blank = true;
    for await (const { offset, bytes } of nonZeroPieces(this.#disk, survey.segments, from, limit)) {
      blank = bytes.subarray(0, to - offset).every((byte) => byte === 0);
      if (!blank) break;
    }
    const label = `${this.#nowMs}-damaged`;
    const saved = blank
      ? {}
      : { savedIn: await salvage(this.#disk, paths, survey.segments, from, to, label) };
    this.#report.removed.push({ from, to, ...saved });
  }

  /** A snapshot of nothing at the log's start, from which a start replays all that is left. */
  async #replaceSnapshot(end: number): Promise<void> {
    const { segments, foreign } = this.#store.survey;
    const { walk, verification } = this.#examination;
    const snapshot: Snapshot = {
      at: segments.start,
      epochs: [],
      retentionMs: walk.retentionMs ?? DEFAULT_RETENTION_MS,
      start: verification.start,
      lastIndexed: -1,
      lastStoredAt: 0,
      queueFileBytes: (await queueFileBytesIn(this.#disk, this.#store.paths)) ?? DEFAULT_QUEUE_FILE_BYTES,
      queues: [],
      segments: { start: segments.start, lastStoredAt: [] },
      foreign,
      state: undefined,
    };
    await this.#append(CONTROL_TOPIC.snapshot, await snapshotParts(snapshot, this.#segmentBytes), end);
  }
}
