/** Brings the derived state level with the log: the queues, the index, the segments' times and the state machine. */

import { BrokerError } from "../../runtime/errors.ts";
import { type Catalog, changedCatalog, EMPTY_CATALOG } from "../archive/catalog.ts";
import type { StorePaths } from "../directory.ts";
import type { Disk } from "../disk/disk.ts";
import { decodeControl, type StoreEvent } from "../format/control.ts";
import type { StoredRecord } from "../format/record.ts";
import { tagCodeOfRecord } from "../format/tag-code.ts";
import { CONTROL_TOPIC, isControlTopic } from "../format/topics.ts";
import { unknownRecord, versionIn } from "../format/version.ts";
import { type Epoch, withEpoch } from "../log/epochs.ts";
import { damage, type IsForeign, LogScanner } from "../log/scanner.ts";
import { type Backdated, isBackdated, type RecoveredTimes } from "../log/store-times.ts";
import type { KeyIndex } from "../lookup/key-index.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import type { Queues } from "../queues/queues.ts";
import type { ForeignRange } from "./snapshot.ts";
import { foreignTest, type Survey } from "./survey.ts";
import { isDamage, syncFrom } from "./tail.ts";

/** Bounds the entries held in memory while a long log is read. */
const RECORDS_BETWEEN_WRITES = 1_000_000;

/** State that the store's user keeps in the log: as control records, and as its part of each snapshot. */
export interface StateMachine {
  /**
   * Called once, before any `apply`. `state` is undefined if the log holds no snapshot. `isRebuild` says that the
   * derived files are being made again, as they are after a repair, so the log may lack records that it once had.
   */
  restore(state: unknown, queues: Queues, isRebuild: boolean): void;
  /** Gets each of its control records that follows the snapshot. The record is valid only during the call. */
  apply(record: StoredRecord, topic: string): void;
  /** Called once the whole log has been applied. */
  caughtUp?(): void;
  /** The state after every record appended so far, ready for JSON. */
  snapshot(): unknown;
}

export class Replay {
  end: number;
  start: number;
  /** Where the log says that it starts. Segments from here to `start` went with no trim. */
  trimmedTo: number;
  epochs: Epoch[];
  formatVersion: number;
  retentionMs: number | undefined;
  lastStoredAt: number;
  backdated: Backdated | undefined;
  catalog: Catalog;
  /** How many records followed the snapshot, not counting the store's own. */
  recordsSinceSnapshot = 0;
  /** The store time of each segment's newest record, by the segment's first offset. */
  readonly segmentTimes = new Map<number, number>();
  readonly #firstDataTimes = new Map<number, number>();
  readonly #index: KeyIndex;
  readonly #isForeign: IsForeign;
  readonly #disk: Disk;
  readonly #paths: StorePaths;
  readonly #survey: Survey;
  readonly #queues: Queues;
  readonly #machine: StateMachine;
  readonly #snapshotAt: number;
  #lastQueue: ConsumeQueue | undefined;

  constructor(
    disk: Disk,
    paths: StorePaths,
    survey: Survey,
    queues: Queues,
    index: KeyIndex,
    machine: StateMachine,
  ) {
    const { snapshot, segments } = survey;
    this.#disk = disk;
    this.#paths = paths;
    this.#survey = survey;
    this.#queues = queues;
    this.#machine = machine;
    this.#snapshotAt = snapshot?.at ?? segments.start;
    this.end = segments.start;
    this.#index = index;
    this.#isForeign = foreignTest(survey.foreign);
    this.start = Math.max(segments.start, snapshot?.start ?? 0);
    this.trimmedTo = snapshot?.start ?? segments.start;
    this.epochs = snapshot?.epochs ?? [];
    this.formatVersion = Math.max(versionIn(survey.format), snapshot?.v ?? 0);
    this.retentionMs = snapshot?.retentionMs;
    if (snapshot?.firstDataAt) {
      const { start, lastStoredAt } = snapshot.segments;
      this.#firstDataTimes.set(
        start + (lastStoredAt.length - 1) * (segments.segmentBytes ?? 0),
        snapshot.firstDataAt,
      );
    }
    this.lastStoredAt = snapshot?.lastStoredAt ?? 0;
    this.backdated = snapshot?.backdated;
    this.catalog = changedCatalog(snapshot?.archive ?? EMPTY_CATALOG, {});
    snapshot?.segments.lastStoredAt.forEach((timeMs, index) => {
      this.segmentTimes.set(snapshot.segments.start + index * (segments.segmentBytes ?? 0), timeMs);
    });
  }

  get firstDataAt(): number | undefined {
    return this.#firstDataTimes.get(this.end - (this.end % (this.#survey.segments.segmentBytes ?? 1)));
  }

  /** The snapshot's ages, for the segments that can have had no message since. */
  get ages(): RecoveredTimes["ages"] {
    const { start = 0, ages } = this.#survey.snapshot?.segments ?? {};
    const size = this.#survey.segments.segmentBytes ?? 0;
    const unwritten = this.recordsSinceSnapshot === 0 ? ages?.ms : ages?.ms.slice(0, -1);
    return ages && { at: ages.at, ms: new Map(unwritten?.map((ms, index) => [start + index * size, ms])) };
  }

  /** The stretches that RocketMQ wrote, now that the log's end is known. */
  get foreign(): ForeignRange[] {
    const closed = this.#survey.foreign.map(([from, to]): ForeignRange => [from, to ?? this.end]);
    return closed.filter(([from, to]) => (to as number) > Math.max(from, this.#survey.segments.start));
  }

  /** Reads from the snapshot or, to `rebuild` the derived files, from the log's start. Throws if it meets damage. */
  async run(rebuild: boolean): Promise<void> {
    const { segments, snapshot, foreign } = this.#survey;
    // A killed process leaves its last writes in the page cache. They must be durable before anything is derived.
    await syncFrom(this.#disk, segments, Math.max(segments.start, this.#survey.checkpoint?.flushed ?? 0));
    const scanner = await this.#readToSnapshot(rebuild);
    await this.#read(scanner, segments.end);
    this.end = scanner.position;

    const fault = scanner.fault ?? { offset: this.end, reason: "the segment is missing" };
    if (await isDamage(this.#disk, this.#survey, fault, this.lastStoredAt)) throw damage(segments, fault);
    if (!snapshot && this.#survey.format !== "missing" && foreign.length === 0) throw this.#snapshotLost();
  }

  /** Like `run`, up to an offset below which the log is known to be whole and flushed. */
  async runTo(limit: number, rebuild: boolean, signal: AbortSignal): Promise<void> {
    const scanner = await this.#readToSnapshot(rebuild, signal);
    await this.#read(scanner, limit, signal);
    if (scanner.fault) throw damage(this.#survey.segments, scanner.fault);
  }

  async #readToSnapshot(rebuild: boolean, signal?: AbortSignal): Promise<LogScanner> {
    const { segments, snapshot } = this.#survey;
    this.#queues.restore(snapshot?.queues ?? []);
    this.#queues.erasedAt = snapshot?.archive?.erasedAt ?? -1;
    this.#machine.restore(snapshot?.state, this.#queues, rebuild);
    if (rebuild) this.#queues.beginRebuild(this.start);

    const scanner = new LogScanner(
      this.#disk,
      segments,
      rebuild ? segments.start : this.#snapshotAt,
      this.#isForeign,
    );
    await this.#read(scanner, this.#snapshotAt, signal);
    if (rebuild) this.#queues.endRebuild();
    if (scanner.fault) throw damage(segments, scanner.fault);
    return scanner;
  }

  async #read(scanner: LogScanner, limit: number, signal?: AbortSignal): Promise<void> {
    const size = this.#survey.segments.segmentBytes ?? 1;
    let unwritten = 0;
    for await (const records of scanner.records(limit, true)) {
      signal?.throwIfAborted();
      const first = records[0] as StoredRecord;
      const base = first.logOffset - (first.logOffset % size);
      // No segment is dated before an earlier one, or its expiry would take that one's archived messages.
      const earliest = first.logOffset >= this.#snapshotAt ? this.lastStoredAt : 0;
      let newest = this.segmentTimes.get(base) || Math.max(earliest, first.storedAt);
      let firstData = this.#firstDataTimes.get(base);
      for (const record of records) {
        const { storedAt } = record;
        // Records before the snapshot may have wrong times, so the snapshot's own time is used for them.
        const isNew = record.logOffset >= this.#snapshotAt;
        if (isNew && isBackdated(storedAt, this.lastStoredAt))
          this.backdated = [this.backdated?.[0] ?? record.logOffset, base + size];
        if (isNew) this.lastStoredAt = Math.max(this.lastStoredAt, storedAt);
        if (!record.isQueued || this.#derive(record).isBookkeeping) continue;
        newest = Math.max(newest, isNew ? this.lastStoredAt : storedAt);
        firstData ??= storedAt;
      }
      this.segmentTimes.set(base, newest);
      if (firstData !== undefined) this.#firstDataTimes.set(base, firstData);
      unwritten += records.length;
      if (Math.max(unwritten, this.#index.unwrittenCount) < RECORDS_BETWEEN_WRITES) continue;
      await this.#queues.write(scanner.position, 1);
      await this.#index.write(scanner.position);
      unwritten = 0;
    }
  }

  #derive(record: StoredRecord): ConsumeQueue {
    let queue = this.#lastQueue;
    if (queue?.queueId !== record.queueId || !record.hasTopic(queue.topicBytes)) {
      queue = this.#lastQueue = this.#queues.of(record.topic, record.queueId);
    }
    const { topic } = queue;
    const { logOffset } = record;
    queue.replay(record.queueOffset, logOffset, record.size, tagCodeOfRecord(record, topic));
    // Our records with no properties need no index entry, because their id contains their log offset.
    if (!record.isBare || this.#isForeign(logOffset))
      this.#index.add(topic, queue.queueId, record.properties, logOffset);
    if (logOffset < this.#snapshotAt) return queue;
    if (topic === CONTROL_TOPIC.store)
      this.#apply(decodeControl<StoreEvent>(record.body, logOffset), logOffset);
    if (queue.isBookkeeping) return queue;
    this.recordsSinceSnapshot++;
    if (isControlTopic(topic)) this.#machine.apply(record, topic);
    return queue;
  }

  #apply(event: StoreEvent & { readonly v: number }, logOffset: number): void {
    switch (event.type) {
      case "trim":
        this.start = Math.max(this.start, event.start);
        this.trimmedTo = Math.max(this.trimmedTo, event.start);
        this.catalog = changedCatalog(this.catalog, event);
        break;
      case "archive":
        this.catalog = changedCatalog(this.catalog, event);
        break;
      case "epoch":
        this.epochs = withEpoch(this.epochs, [event.epoch, event.tag, logOffset]);
        this.retentionMs = event.retentionMs;
        break;
      case "format":
        this.formatVersion = Math.max(this.formatVersion, event.v);
        break;
      default:
        throw unknownRecord((event satisfies never as StoreEvent).type, logOffset);
    }
  }

  #snapshotLost(): BrokerError {
    return new BrokerError("store_damaged", {
      problem: `The log in ${this.#paths.log} holds no snapshot, so part of it is gone`,
      remedy: "restore a backup, or run `keelmq repair` to carry on from the records that are left",
      details: { file: this.#paths.log },
    });
  }
}
