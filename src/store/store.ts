import type { Cleaned } from "../api/types.ts";
import type { Backlog } from "../runtime/backlog.ts";
import { type Clock, systemClock } from "../runtime/clock.ts";
import { BrokerError, messageOf, stopping } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { Scheduler, type TaskStatus } from "../runtime/scheduler.ts";
import { SteadyClock, WATCH_CLOCK_MS } from "../runtime/steady-clock.ts";
import { MIB } from "../runtime/units.ts";
import { lockStore, markClosed, markOpen, pathsOf, refuseOtherUse, type StorePaths } from "./directory.ts";
import type { Disk } from "./disk/disk.ts";
import { explainFailure, makeDirectories, together } from "./disk/files.ts";
import { realDisk } from "./disk/real-disk.ts";
import { controlDraft, type StoreEvent } from "./format/control.ts";
import type { Draft } from "./format/encoder.ts";
import { IdSource, randomEpochTag } from "./format/ids.ts";
import { CONTROL_TOPIC } from "./format/topics.ts";
import { writeFormat } from "./format/version.ts";
import { CommitLog } from "./log/commit-log.ts";
import { type Epoch, withEpoch } from "./log/epochs.ts";
import { Flusher } from "./log/flusher.ts";
import { Reader } from "./log/reader.ts";
import { logStatus } from "./log/status.ts";
import { StoreTimes } from "./log/store-times.ts";
import { type WriteKind, Writer } from "./log/writer.ts";
import { Finder } from "./lookup/finder.ts";
import type { KeyIndex } from "./lookup/key-index.ts";
import type { SegmentRange } from "./mapped/segment-names.ts";
import type { LogFiles, MigratingStore, ReplicatedStore, StoreStatus } from "./message-store.ts";
import type { ConsumeQueue } from "./queues/consume-queue.ts";
import type { Queues } from "./queues/queues.ts";
import { NOTHING_DISPATCHED } from "./recovery/checkpoint-file.ts";
import { Checkpointer } from "./recovery/checkpointer.ts";
import { type Recovered, recover } from "./recovery/recover.ts";
import type { StateMachine } from "./recovery/replay.ts";
import type { ForeignRange, Snapshot } from "./recovery/snapshot.ts";
import { foreignTest, isNewlyForeign, type Survey, surveyStore } from "./recovery/survey.ts";
import { awaitsImport, configDirectory, refuseDamage, removeRocketmqFiles } from "./recovery/takeover.ts";
import {
  type EpochHistory,
  epochsOfNewLeader,
  readEpochHistory,
  refuseReplica,
  writeEpochHistory,
} from "./replication/epoch-history.ts";
import type { Replication } from "./replication/replication.ts";
import { Cleaner, type Keeper } from "./retention/cleaner.ts";
import {
  DEFAULT_RETENTION_MS,
  queueFileBytesWithin,
  RETENTION_DEFAULTS,
  type RetentionOptions,
} from "./retention/policy.ts";
import { scheduleSelfChecks } from "./retention/self-check.ts";
import { SpaceGuard } from "./retention/space-guard.ts";
import { StoreFormat } from "./store-format.ts";

const log = logger("store");

/** Writing thousands of new queues could outlast a service manager's patience. The log has it all anyway. */
const CLOSING_BUDGET_MS = 5000;

/** Reads RocketMQ's files while nothing has been changed. What it returns runs once the store takes appends. */
export type Importer = (disk: Disk, paths: StorePaths) => Promise<(store: MigratingStore) => Promise<void>>;

export interface StoreReplication extends Replication {
  /** Called before the first append, since opening waits for that to be copied. */
  attach(store: ReplicatedStore): void;
}

export interface StoreOptions extends Partial<RetentionOptions> {
  readonly flush?: "sync" | "async";
  readonly writeMode?: "mapped" | "buffered";
  readonly warm?: boolean;
  /** For a new store. */
  readonly segmentBytes?: number | undefined;
  /** For a new store: a multiple of 20. */
  readonly queueFileBytes?: number | undefined;
  readonly maxPendingBytes?: number;
  readonly disk?: Disk;
  readonly clock?: Clock;
  /** Called if RocketMQ had the store last. */
  readonly importer?: Importer;
  /** For a shard's leader. It needs the `sync` flush. */
  readonly copies?: StoreReplication | undefined;
}

type Settings = Required<Pick<StoreOptions, "flush" | "writeMode" | "warm" | "maxPendingBytes" | "disk">> &
  RetentionOptions &
  StoreOptions & { readonly clock: SteadyClock };

/** Whoever a store is started for. */
export interface StoreUser extends Keeper {
  /** Called whenever readers may have more to see. */
  onHighWater(): void;
}

const DEFAULTS: Omit<Settings, "clock"> = {
  ...RETENTION_DEFAULTS,
  flush: "sync",
  writeMode: "mapped",
  warm: false,
  maxPendingBytes: 64 * MIB,
  disk: realDisk,
};

/** For a user who keeps no state. It carries along the state of one who does. */
function opaqueState(): StateMachine {
  let kept: unknown;
  return {
    restore: (state) => {
      kept = state;
    },
    apply: () => {
      throw new BrokerError("unsupported_format", {
        problem: "A broker left this store without closing it",
        remedy: "open and close it with open() first",
      });
    },
    snapshot: () => kept,
  };
}

/** A snapshot is written over many turns, and only as plain data. A program's own state may change, or hold dates. */
function copyingSnapshots(machine: StateMachine): StateMachine {
  return {
    restore: (state, queues) => machine.restore(state, queues),
    apply: (record, topic) => machine.apply(record, topic),
    caughtUp: () => machine.caughtUp?.(),
    snapshot: () => JSON.parse(JSON.stringify({ state: machine.snapshot() })).state,
  };
}

/** The commit log, and the queues and the index over it, open and recovered. It knows nothing of groups. */
export class Store implements MigratingStore, AsyncDisposable {
  /** Tells the store's user. A program that uses the bare store may assign its own. */
  onHighWater: StoreUser["onHighWater"] = () => this.#user?.onHighWater();
  readonly paths: StorePaths;
  readonly settings: Settings;
  /** The last few, ending with this one. */
  readonly epochs: readonly Epoch[];
  readonly ids: IdSource;
  readonly log: CommitLog;
  readonly queues: Queues;
  readonly index: KeyIndex;
  readonly reader: Reader;
  readonly finder: Finder;
  readonly writer: Writer;
  readonly flusher: Flusher;
  readonly checkpointer: Checkpointer;
  readonly space: SpaceGuard;
  readonly cleaner: Cleaner;
  readonly format: StoreFormat;
  readonly #scheduler: Scheduler;
  /** Started last, once there is a user to ask, and stopped first, since its tasks wait on the other's. */
  readonly #housekeeping: Scheduler;
  readonly #machine: StateMachine;
  readonly #foreign: ForeignRange[];
  /** While this is set, a snapshot says that the log from here on may be RocketMQ's, and is yet to be imported. */
  #foreignFrom: number | undefined;
  /** In a cluster: every epoch since the log's start. */
  #allEpochs: Epoch[] | undefined;
  #user: StoreUser | undefined;
  #opened = new AsyncDisposableStack();
  #closed: Promise<void> | undefined;

  private constructor(paths: StorePaths, settings: Settings, machine: StateMachine, recovered: Recovered) {
    const { files, queues, index, replay, checkpointFile: file, dispatched } = recovered;
    const { disk, clock } = settings;
    const tag = randomEpochTag();
    this.paths = paths;
    this.settings = settings;
    this.queues = queues;
    this.index = index;
    this.epochs = withEpoch(replay.epochs, [(replay.epochs.at(-1)?.[0] ?? 0) + 1, tag, replay.end]);
    this.ids = new IdSource(settings.copies?.shard ?? 0, tag);
    this.#machine = machine;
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
    const capture = (): Snapshot => this.#capture();
    // The epoch's own record is no reason for a snapshot.
    const checkpointer = new Checkpointer(
      { ...parts, file, capture },
      dispatched,
      replay.recordsSinceSnapshot - 1,
    );
    const retentionMs = settings.retentionMs ?? replay.retentionMs ?? DEFAULT_RETENTION_MS;
    this.cleaner = new Cleaner(
      { ...parts, checkpointer, scheduler: this.#housekeeping },
      settings,
      retentionMs,
    );
    scheduleSelfChecks(this.#housekeeping, disk, files, queues, flusher);
    this.log = log;
    this.flusher = flusher;
    this.space = space;
    this.writer = writer;
    this.checkpointer = checkpointer;
    this.reader = new Reader(files, isForeign);
    this.finder = new Finder(log, this.reader, queues, index);
    const { reader } = this;
    recovered.source.start({
      isForeign,
      get segments(): SegmentRange {
        return reader.segments;
      },
      get start(): number {
        return log.start;
      },
      get flushed(): number {
        return files.flushedOffset;
      },
      get highWater(): number {
        return log.highWater;
      },
    });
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
    const queueFileBytes = options.queueFileBytes ?? queueFileBytesWithin(options.maxSizeBytes);
    const given = Object.entries(options).filter(([, value]) => value !== undefined);
    const clock = SteadyClock.over(options.clock ?? systemClock);
    const settings: Settings = { ...DEFAULTS, ...Object.fromEntries(given), queueFileBytes, clock };
    const { disk } = settings;
    try {
      await using opened = new AsyncDisposableStack();
      await makeDirectories(disk, paths.root, 0);
      await refuseOtherUse(disk, paths);
      const lock = await lockStore(disk, paths);
      opened.defer(() => lock.close());
      if (!settings.copies) await refuseReplica(disk, paths);
      const survey = await surveyStore(disk, paths);
      if (settings.retentionMs === undefined && (await isNewlyForeign(disk, survey)))
        throw retentionNeeded(paths);
      const importing = await awaitsImport(disk, survey);
      const applyImport = importing ? await settings.importer?.(disk, paths) : undefined;
      if (importing) await refuseDamage(disk, survey);
      await together([paths.own, paths.log, paths.queues].map((path) => makeDirectories(disk, path)));
      await markOpen(disk, paths, lock);
      const store = new Store(
        paths,
        settings,
        machine,
        await recover(paths, survey, settings, machine, opened),
      );
      opened.defer(() => store.#stopTasks());
      if (importing) store.#foreignFrom = store.log.end;
      await store.#beginEpoch(survey, applyImport);
      store.#opened = opened.move();
      return store;
    } catch (error) {
      throw explainFailure(error);
    }
  }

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

  get segmentBytes(): number {
    return this.log.files.fileSize;
  }

  get retentionMs(): number {
    return this.cleaner.retentionMs;
  }

  get budgetBytes(): number {
    return this.space.budgetBytes;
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

  start(user: StoreUser): void {
    this.#user = user;
    this.cleaner.start(user);
  }

  write<T>(
    kind: WriteKind,
    operation: () => T,
    payload?: Draft | readonly Draft[],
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

  checkpoint(): Promise<void> {
    return this.checkpointer.checkpoint();
  }

  noteReplication(): void {
    this.flusher.noteCopies();
  }

  idAt(logOffset: number): string {
    return this.ids.idAt(logOffset);
  }

  segmentSince(timeMs: number): number | undefined {
    return this.log.files.findByTime(timeMs)?.baseOffset;
  }

  clean(signal?: AbortSignal): Promise<Cleaned> {
    return this.cleaner.clean(signal);
  }

  async status(): Promise<StoreStatus> {
    const { log, space, settings, retentionMs } = this;
    await space.check();
    return {
      epoch: this.epoch,
      flush: settings.flush,
      writeMode: settings.writeMode,
      ...logStatus(log, this.dispatched, retentionMs),
      disk: space.usage,
      retentionMs,
      tasks: this.tasks,
    };
  }

  append(queue: ConsumeQueue, draft: Draft): void {
    this.log.append(queue, draft);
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
      await this.#housekeeping.shutdown();
      await this.flusher.flushAll();
      this.#foreignFrom = this.log.end;
      await this.checkpointer.checkpoint();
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
    // Both come after the first snapshot: one promises that there is one, the other stands in for it.
    if (survey.format !== this.format.version) await writeFormat(disk, this.paths, this.format.version);
    if (importing) await removeRocketmqFiles(disk, this.paths);
  }

  #capture(): Snapshot {
    const { files, times } = this.log;
    const open: ForeignRange[] = this.#foreignFrom === undefined ? [] : [[this.#foreignFrom, null]];
    return {
      v: this.format.version,
      at: this.log.end,
      epochs: [...this.epochs],
      retentionMs: this.cleaner.retentionMs,
      start: this.log.recordedStart,
      lastIndexed: this.index.newestOffset,
      firstDataAt: times.firstDataAt,
      lastStoredAt: times.peakMs,
      queueFileBytes: this.queues.fileOptions.fileBytes,
      queues: Array.from(this.queues, (queue) => queue.state).filter(([, , , nextOffset]) => nextOffset > 0),
      segments: {
        start: files.minOffset,
        lastStoredAt: files.files.map((file) => file.lastWriteMs),
        ages: times.savedAges,
      },
      foreign: [...this.#foreign, ...open].filter(([, to]) => to === null || to > files.minOffset),
      state: this.#machine.snapshot(),
    };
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
      // Under `async`, what was acknowledged may not have reached the disk, and the caller must hear of it.
      // A store that never started is closed because of some other failure, which this one must not hide.
      if (this.#user && this.log.files.flushedOffset < this.log.highWater) throw error;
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

function retentionNeeded(paths: StorePaths): BrokerError {
  return new BrokerError("invalid_setting", {
    problem: `${paths.root} is RocketMQ's store, and a default retention could delete its messages`,
    remedy: "say how long to keep them, as in --retention 72h; `keelmq inspect` shows what that would delete",
  });
}
