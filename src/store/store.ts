import { IdSource, randomEpochTag } from "../api/record/ids.ts";
import type { Cleaned } from "../api/types.ts";
import type { Backlog } from "../runtime/backlog.ts";
import { type BrokerError, messageOf, stopping } from "../runtime/errors.ts";
import type { Histogram } from "../runtime/histogram.ts";
import { logger } from "../runtime/logging.ts";
import { Scheduler, type TaskStatus } from "../runtime/scheduler.ts";
import { type SteadyClock, WATCH_CLOCK_MS } from "../runtime/steady-clock.ts";
import type { Archive } from "./archive/archive.ts";
import { copyingSnapshots, opaqueState } from "./bare-state.ts";
import { markClosed, pathsOf, type StorePaths } from "./directory.ts";
import type { Disk } from "./disk/disk.ts";
import { explainFailure } from "./disk/files.ts";
import { controlDraft, type StoreEvent } from "./format/control.ts";
import type { Draft } from "./format/encoder.ts";
import { CONTROL_TOPIC } from "./format/topics.ts";
import { writeFormat } from "./format/version.ts";
import { ColdReads } from "./log/cold-reads.ts";
import { CommitLog, type NextRecord } from "./log/commit-log.ts";
import { type Epoch, withEpoch } from "./log/epochs.ts";
import { Flusher } from "./log/flusher.ts";
import { LogReader } from "./log/reader.ts";
import { logStatus } from "./log/status.ts";
import { StoreTimes } from "./log/store-times.ts";
import { type Payload, type WriteKind, Writer } from "./log/writer.ts";
import { Finder } from "./lookup/finder.ts";
import type { KeyIndex } from "./lookup/key-index.ts";
import type { LogFiles, MigratingStore, StoreStatus } from "./message-store.ts";
import { type Settings, type StoreOptions, type StoreUser, settingsOf } from "./options.ts";
import type { ConsumeQueue } from "./queues/consume-queue.ts";
import type { Queues } from "./queues/queues.ts";
import { Compactions } from "./reading/compactions.ts";
import { Reader } from "./reading/reader.ts";
import { Records } from "./reading/records.ts";
import { Sizes } from "./reading/sizes.ts";
import { captureSnapshot } from "./recovery/capture.ts";
import { NOTHING_DISPATCHED } from "./recovery/checkpoint-file.ts";
import { Checkpointer } from "./recovery/checkpointer.ts";
import { claimDirectory } from "./recovery/claim.ts";
import { logRecovery, type Recovered, recover } from "./recovery/recover.ts";
import type { StateMachine } from "./recovery/replay.ts";
import type { ForeignRange, Snapshot } from "./recovery/snapshot.ts";
import { foreignTest, type Survey } from "./recovery/survey.ts";
import { configDirectory, removeRocketmqFiles } from "./recovery/takeover.ts";
import {
  type EpochHistory,
  epochsOfNewLeader,
  readEpochHistory,
  writeEpochHistory,
} from "./replication/epoch-history.ts";
import { Ages } from "./retention/ages.ts";
import { Archiver } from "./retention/archiver.ts";
import { Cleaner } from "./retention/cleaner.ts";
import { DEFAULT_RETENTION_MS } from "./retention/policy.ts";
import { scheduleSelfChecks } from "./retention/self-check.ts";
import { SpaceGuard } from "./retention/space-guard.ts";
import { StoreFormat } from "./store-format.ts";

export type { Importer, StoreOptions, StoreReplication, StoreUser } from "./options.ts";

const log = logger("store");

/** Writing thousands of new queues could outlast a service manager's patience. The log has it all anyway. */
const CLOSING_BUDGET_MS = 5000;

/** The commit log, and the queues and the index over it, open and recovered. It knows nothing of groups. */
export class Store implements MigratingStore, AsyncDisposable {
  /** Tells the store's user. A program that uses the bare store may assign its own. */
  onHighWater: StoreUser["onHighWater"] = () => this.#user?.onHighWater();
  /** Where its files are. */
  readonly paths: StorePaths;
  /** Its options, with the defaults filled in. */
  readonly settings: Settings;
  /** The most recent epochs, ending with the current one. */
  readonly epochs: readonly Epoch[];
  readonly ids: IdSource;
  /** The commit log, which holds the records of every topic. */
  readonly log: CommitLog;
  /** `queues.of(topic, queueId)` gives a queue to append to or to read. */
  readonly queues: Queues;
  /** Finds records by key. */
  readonly index: KeyIndex;
  /** `reader.read(queue, offset, { limit, maxBytes })` gives a page of records. */
  readonly reader: Reader;
  readonly finder: Finder;
  readonly sizes: Sizes;
  readonly ages: Ages;
  /** Holds the records that are still wanted after their segment is deleted. */
  readonly archive: Archive;
  readonly archiver: Archiver;
  readonly writer: Writer;
  readonly flusher: Flusher;
  readonly checkpointer: Checkpointer;
  readonly space: SpaceGuard;
  readonly cleaner: Cleaner;
  readonly format: StoreFormat;
  readonly #scheduler: Scheduler;
  /** Runs the cleaner and the self-checks. Their tasks wait on those of `#scheduler`, so it stops first. */
  readonly #housekeeping: Scheduler;
  readonly #foreign: ForeignRange[];
  /** While this is set, a snapshot says that the log from here on may be RocketMQ's, and is yet to be imported. */
  #foreignFrom: number | undefined;
  /** In a cluster: every epoch since the log's start. */
  #allEpochs: Epoch[] | undefined;
  #user: StoreUser | undefined;
  #opened = new AsyncDisposableStack();
  #closed: Promise<void> | undefined;

  private constructor(paths: StorePaths, settings: Settings, machine: StateMachine, recovered: Recovered) {
    const { files, queues, index, archive, replay, checkpointFile: file, dispatched } = recovered;
    const { disk, clock } = settings;
    const tag = randomEpochTag();
    this.paths = paths;
    this.settings = settings;
    this.queues = queues;
    this.index = index;
    this.archive = archive;
    this.epochs = withEpoch(replay.epochs, [(replay.epochs.at(-1)?.[0] ?? 0) + 1, tag, replay.end]);
    this.ids = new IdSource(settings.copies?.shard ?? 0, tag);
    this.#foreign = replay.foreign;
    this.#scheduler = new Scheduler(clock);
    this.#housekeeping = new Scheduler(clock);
    this.#scheduler.start();

    const given = {
      ...settings,
      replication: settings.copies,
      paths,
      queues,
      index,
      archive,
      scheduler: this.#scheduler,
    };
    // A checkpoint that fails is logged, and tried again.
    const times = new StoreTimes(
      files,
      replay,
      clock,
      () => void this.checkpointer.checkpoint().catch(() => {}),
    );
    this.#scheduler.schedule("watch-clock", () => times.review(), { periodMs: WATCH_CLOCK_MS });
    const isForeign = foreignTest(this.#foreign);
    const log = new CommitLog(files, { ...given, ids: this.ids, start: replay.start, times });
    const onHighWater = (): void => this.onHighWater();
    const flusher = new Flusher(log, {
      ...given,
      onHighWater,
      onFlushed: () => this.checkpointer.noteFlushed(),
    });
    const space = new SpaceGuard({ ...given, log }, settings);
    const writer = new Writer(log, flusher, {
      ...given,
      room: space,
      makeRoom: (starved) => this.cleaner.makeRoom(starved),
    });
    const parts = { ...given, log, flusher, space, writer };
    this.format = new StoreFormat(parts, replay.formatVersion);
    const capture = (): Snapshot =>
      captureSnapshot(this, this.#foreign, this.#foreignFrom, machine.snapshot());
    // Less one, so that the record which begins this epoch does not by itself cause a snapshot.
    const checkpointer = new Checkpointer(
      { ...parts, file, capture },
      dispatched,
      replay.recordsSinceSnapshot - 1,
    );
    const retentionMs = settings.retentionMs ?? replay.retentionMs ?? DEFAULT_RETENTION_MS;
    const logReader = new LogReader(files, isForeign, new ColdReads(files, clock, settings.flush === "sync"));
    const sources = { log, logReader, archive, queues, index };
    const records = new Records(sources);
    const compactions = new Compactions(records);
    const reader = new Reader(sources, records, compactions);
    const sizes = new Sizes(archive, records);
    const cleaning = { ...parts, records, compactions, reader, sizes, checkpointer, format: this.format };
    const archiver = new Archiver(cleaning, settings);
    this.cleaner = new Cleaner(
      { ...cleaning, archiver, scheduler: this.#housekeeping },
      settings,
      retentionMs,
    );
    scheduleSelfChecks(this.#housekeeping, disk, files, queues, flusher);
    this.log = log;
    this.flusher = flusher;
    this.space = space;
    this.writer = writer;
    this.checkpointer = checkpointer;
    this.reader = reader;
    this.sizes = sizes;
    this.archiver = archiver;
    this.ages = new Ages(cleaning);
    this.finder = new Finder(sources, records, reader, compactions);
    recovered.source.start(log, isForeign, archive);
  }

  /** Builds a store and starts it, for a user who needs no record past its retention. */
  static async open(directory: string, options: StoreOptions = {}, machine?: StateMachine): Promise<Store> {
    const carrier = opaqueState();
    const store = await Store.build(directory, options, machine ? copyingSnapshots(machine) : carrier);
    // Only a broker knows which of its records are timers, transactions or protected jobs.
    const isBrokers = carrier.snapshot() !== undefined;
    if (isBrokers)
      log.warn("{root} is a broker's store, so nothing expires until open() has it", {
        root: store.paths.root,
      });
    store.start({ beforeTrim: async () => !isBrokers, afterTrim: async () => {}, onHighWater() {} });
    return store;
  }

  /**
   * Locks the directory, making it if need be, and recovers. If that fails half-way, nothing is left open.
   * The store then takes writes, and deletes nothing until it is started.
   */
  static async build(directory: string, options: StoreOptions, machine: StateMachine): Promise<Store> {
    const paths = pathsOf(directory);
    const settings = settingsOf(options);
    try {
      await using opened = new AsyncDisposableStack();
      const { survey, wasLeftOpen, importing, applyImport } = await claimDirectory(paths, settings, opened);
      const recovery = (): Promise<Recovered> => recover(paths, survey, settings, machine, opened);
      const recovered = await (wasLeftOpen ? logRecovery(paths, settings.clock, recovery) : recovery());
      const store = new Store(paths, settings, machine, recovered);
      opened.defer(() => store.#stopTasks());
      if (importing) store.#foreignFrom = store.log.end;
      await store.#beginEpoch(survey, applyImport);
      store.#opened = opened.move();
      return store;
    } catch (error) {
      throw explainFailure(error);
    }
  }

  /** The current epoch. Each opening of the store begins a new one. */
  get epoch(): number {
    return (this.epochs.at(-1) as Epoch)[0];
  }

  get lineage(): EpochHistory {
    return { epochs: this.#allEpochs ?? [...this.epochs], foreign: this.#foreign };
  }

  get clock(): SteadyClock {
    return this.settings.clock;
  }

  get disk(): Disk {
    return this.settings.disk;
  }

  get files(): LogFiles {
    return this.log.files;
  }

  /** The size of each file of the log. */
  get segmentBytes(): number {
    return this.log.files.fileSize;
  }

  get retentionMs(): number {
    return this.cleaner.retentionMs;
  }

  get budgetBytes(): number {
    return this.space.budgetBytes;
  }

  checkOverdraft(): Promise<void> | undefined {
    return this.space.checkOverdraft();
  }

  get backlog(): Backlog {
    return this.writer.backlog;
  }

  get dispatched(): number {
    return this.checkpointer.dispatched;
  }

  get isReplicated(): boolean {
    return this.settings.copies !== undefined;
  }

  get flushTimes(): Histogram {
    return this.flusher.flushTimes;
  }

  get failure(): BrokerError | undefined {
    return this.flusher.failure;
  }

  get replicationRefusal(): BrokerError | undefined {
    return this.settings.copies?.refusal;
  }

  get writeRefusal(): BrokerError | undefined {
    return this.flusher.refusal;
  }

  get sendRefusal(): BrokerError | undefined {
    return this.writer.refusal;
  }

  get tasks(): TaskStatus[] {
    return [...this.#scheduler.status(), ...this.#housekeeping.status()];
  }

  /** Starts the cleaner. `Store.open` does this itself. */
  start(user: StoreUser): void {
    this.#user = user;
    this.cleaner.start(user);
  }

  /**
   * Runs `operation`, and resolves to its result once what it appended is acknowledged. The operation must be
   * synchronous, append at most once, and change nothing before that, since it runs again if there was no room.
   */
  write<T>(
    kind: WriteKind,
    operation: () => T,
    payload?: Payload | readonly Payload[],
    isInBacklog?: boolean,
  ): Promise<T> {
    return this.writer.write(kind, operation, payload, isInBacklog);
  }

  acknowledge<T = void>(result?: T): Promise<T> {
    return this.flusher.acknowledge(result as T);
  }

  flush(): Promise<void> {
    return this.flusher.flushAll();
  }

  /** Makes the queues and the index durable, so that the next start has less of the log to replay. */
  checkpoint(): Promise<void> {
    return this.checkpointer.checkpoint();
  }

  noteReplication(): void {
    this.flusher.noteReplication();
  }

  idAt(logOffset: number): string {
    return this.ids.idAt(logOffset);
  }

  segmentSince(timeMs: number): number | undefined {
    return this.reader.logOffsetSince(timeMs);
  }

  get deletion(): Promise<void> | undefined {
    return this.cleaner.deletion;
  }

  /** Deletes what has expired, whatever the hour. */
  clean(signal?: AbortSignal): Promise<Cleaned> {
    return this.cleaner.clean(signal);
  }

  /** Its positions, segments, disk use and background tasks. */
  async status(): Promise<StoreStatus> {
    const { log, space, settings, retentionMs, archive } = this;
    await space.check();
    return {
      epoch: this.epoch,
      flush: settings.flush,
      writeMode: settings.writeMode,
      ...logStatus(log, this.dispatched, retentionMs, space.recordBytes, this.cleaner.waitsFor),
      disk: space.usage,
      archive: {
        files: archive.files.length,
        bytes: archive.diskBytes,
        writtenBytes: this.archiver.writtenBytes,
        freedBytes: this.cleaner.freedBytes,
      },
      retentionMs,
      tasks: this.tasks,
    };
  }

  append(queue: ConsumeQueue, draft: Draft): void {
    this.log.append(queue, draft);
  }

  appendEach(count: number, bytes: number, next: NextRecord): void {
    this.log.appendEach(count, bytes, next);
  }

  appendBatch(queues: readonly ConsumeQueue[], drafts: readonly Draft[]): void {
    this.log.appendBatch(queues, drafts);
  }

  /** Finishes the writes under way, flushes, and lets go of everything in the reverse of the order it was taken. */
  close(): Promise<void> {
    this.#closed ??= this.#close();
    return this.#closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Stops the cleaner, and makes the next start import whatever happens from here on. */
  async beginHandover(): Promise<void> {
    await this.#housekeeping.shutdown();
    await this.flusher.flushAll();
    this.#foreignFrom = this.log.end;
    await this.checkpointer.checkpoint();
  }

  /**
   * Closes with a snapshot that leaves the rest of the log to RocketMQ, and keeps `abort`. No start trusts
   * the derived files after that, so `finish` may change them. It runs under the lock.
   */
  closeForRocketmq(finish: () => Promise<void>): Promise<void> {
    if (this.#closed) return Promise.reject(stopping());
    const closing = (async (): Promise<void> => {
      await using _ = this.#opened;
      await this.writer.stop("send", stopping());
      await this.beginHandover();
      await this.queues.close();
      await finish();
    })();
    this.#closed = closing.catch(() => {});
    return closing;
  }

  async #beginEpoch(survey: Survey, applyImport?: (store: Store) => Promise<void>): Promise<void> {
    const { disk } = this.settings;
    const [epoch, tag] = this.epochs.at(-1) as Epoch;
    const event: StoreEvent = { type: "epoch", epoch, tag, retentionMs: this.cleaner.retentionMs };
    await this.space.check();
    if (this.settings.copies) {
      const known = (await readEpochHistory(disk, this.paths))?.epochs ?? this.epochs;
      this.#allEpochs = epochsOfNewLeader(known, this.epochs.at(-1) as Epoch, this.log.start);
      await writeEpochHistory(disk, this.paths, this.lineage);
      this.settings.copies.attach(this);
    }
    const queue = this.queues.of(CONTROL_TOPIC.store, 0);
    await this.writer.write("control", () => this.append(queue, controlDraft(event)));
    await this.flusher.flushAll();
    await this.queues.follow(this.log.start);
    const importing = this.#foreignFrom !== undefined;
    await applyImport?.(this);
    // With no importer, RocketMQ's settings wait for a start that has one.
    if (importing && (applyImport || !(await disk.stat(configDirectory(this.paths)))))
      this.#foreignFrom = undefined;
    if (importing || this.checkpointer.dispatched === NOTHING_DISPATCHED)
      await this.checkpointer.snapshotFrom(this.log.end);
    // Both wait for the first snapshot. The format file promises that the log has one, and until there is one,
    // only RocketMQ's files show that RocketMQ wrote the log.
    if (survey.format !== this.format.version) await writeFormat(disk, this.paths, this.format.version);
    if (importing) await removeRocketmqFiles(disk, this.paths);
  }

  async #close(): Promise<void> {
    await using _ = this.#opened;
    await this.writer.stop("send", stopping());
    await this.#housekeeping.shutdown();
    const cancelBudget = this.settings.clock.after(CLOSING_BUDGET_MS, () => {
      this.checkpointer.giveUp(new Error("the queues took too long to write"));
    });
    try {
      await this.flusher.flushAll();
      // A leader that has been replaced can write no snapshot, and is about to have its log compared.
      if (this.settings.copies?.refusal) return;
      await this.checkpointer.settle();
      await markClosed(this.settings.disk, this.paths);
    } catch (error) {
      // A checkpoint that failed can leave its own snapshot unflushed.
      await this.flusher.flushAll().catch(() => {});
      // Under `async`, what was acknowledged may not have reached the disk, and the caller must hear of it.
      // A store that never started is closed because of some other failure, which this one must not hide.
      if (this.#user && this.log.files.flushedOffset < this.log.highWater) throw explainFailure(error);
      log.warn("Stopped without a last checkpoint, so the next start will recover: {reason}", {
        reason: messageOf(error),
      });
    } finally {
      cancelBudget();
    }
  }

  async #stopTasks(): Promise<void> {
    await this.writer.stop("send", stopping());
    await this.#housekeeping.shutdown();
    await this.writer.stop("control", stopping());
    await this.#scheduler.shutdown();
    await this.log.allocator.deleteSpares().catch((error: unknown) => {
      log.warn("Left a spare segment behind: {reason}", { reason: messageOf(error) });
    });
  }
}
