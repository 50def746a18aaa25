import { type Clock, systemClock } from "../runtime/clock.ts";
import { BrokerError, messageOf } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";
import { Scheduler } from "../runtime/scheduler.ts";
import { MIB } from "../runtime/units.ts";
import { lockStore, markClosed, markOpen, pathsOf, refuseOtherUse, type StorePaths, writeFormat } from "./directory.ts";
import type { Disk } from "./disk/disk.ts";
import { explainFailure, makeDirectories, removeDurably, together } from "./disk/files.ts";
import { realDisk } from "./disk/real-disk.ts";
import { controlDraft, type StoreEvent } from "./format/control.ts";
import type { Draft } from "./format/encoder.ts";
import { IdSource, randomEpochTag } from "./format/ids.ts";
import { CONTROL_TOPIC } from "./format/topics.ts";
import { CommitLog } from "./log/commit-log.ts";
import { Flusher } from "./log/flusher.ts";
import { Reader } from "./log/reader.ts";
import { LogScanner } from "./log/scanner.ts";
import { Writer } from "./log/writer.ts";
import type { ConsumeQueue } from "./queues/consume-queue.ts";
import type { Queues } from "./queues/queues.ts";
import { NOTHING_DISPATCHED } from "./recovery/checkpoint-file.ts";
import { Checkpointer } from "./recovery/checkpointer.ts";
import { type Recovered, recover } from "./recovery/recover.ts";
import type { StateMachine } from "./recovery/replay.ts";
import type { ForeignRange, Snapshot } from "./recovery/snapshot.ts";
import { foreignTest, type Survey, surveyStore } from "./recovery/survey.ts";

const log = logger("store");

/** Writing thousands of new queues could outlast a service manager's patience. The log has it all anyway. */
const CLOSING_BUDGET_MS = 5000;

export interface StoreOptions {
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
}

type Settings = Required<Omit<StoreOptions, "segmentBytes" | "queueFileBytes">> & StoreOptions;

const DEFAULTS: Settings = {
  flush: "sync",
  writeMode: "mapped",
  warm: false,
  maxPendingBytes: 64 * MIB,
  disk: realDisk,
  clock: systemClock,
};

/** For a user who keeps no state. It carries along the state of one who does. */
function bystander(): StateMachine {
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

/** The commit log and the queues over it, open and recovered. It knows nothing of groups or the network. */
export class Store implements AsyncDisposable {
  readonly paths: StorePaths;
  readonly settings: Settings;
  readonly epoch: number;
  readonly ids: IdSource;
  readonly scheduler: Scheduler;
  readonly log: CommitLog;
  readonly queues: Queues;
  readonly reader: Reader;
  readonly writer: Writer;
  readonly flusher: Flusher;
  readonly checkpointer: Checkpointer;
  /** Called whenever readers may have more to see. */
  onHighWater: () => void = () => {};
  readonly #epochTag = randomEpochTag();
  readonly #machine: StateMachine;
  readonly #foreign: ForeignRange[];
  #opened = new AsyncDisposableStack();
  #closed: Promise<void> | undefined;

  private constructor(paths: StorePaths, settings: Settings, machine: StateMachine, recovered: Recovered) {
    const { files, queues, replay, checkpointFile, dispatched } = recovered;
    const { disk, clock } = settings;
    this.paths = paths;
    this.settings = settings;
    this.queues = queues;
    this.epoch = replay.epoch + 1;
    this.ids = new IdSource(0, this.#epochTag);
    this.#machine = machine;
    this.#foreign = replay.foreign;
    this.scheduler = new Scheduler(clock);
    this.scheduler.start();

    const shared = { ...settings, scheduler: this.scheduler };
    const isForeign = foreignTest(this.#foreign);
    const commitLog = new CommitLog(files, { ...shared, ids: this.ids, lastStoredAt: replay.lastStoredAt });
    this.log = commitLog;
    this.reader = new Reader(files, isForeign);
    this.flusher = new Flusher(commitLog, {
      ...shared,
      onHighWater: () => this.onHighWater(),
      onFlushed: () => this.checkpointer.noteFlushed(),
    });
    this.writer = new Writer(commitLog, this.flusher, shared);
    const { flusher, writer } = this;
    this.checkpointer = new Checkpointer(
      {
        ...shared,
        log: commitLog,
        flusher,
        writer,
        queues,
        file: checkpointFile,
        capture: () => this.#capture(),
      },
      dispatched,
      replay.recordsSinceSnapshot - 1,
    );
    queues.source = {
      get highWater(): number {
        return commitLog.highWater;
      },
      records: () =>
        new LogScanner(disk, this.reader.chain, files.minOffset, isForeign).soundRecords(files.flushedOffset),
    };
  }

  /** Locks the directory, making it if need be, and recovers. If that fails half-way, nothing is left open. */
  static async open(
    directory: string,
    options: StoreOptions = {},
    machine: StateMachine = bystander(),
  ): Promise<Store> {
    const paths = pathsOf(directory);
    const settings = { ...DEFAULTS, ...options };
    const { disk } = settings;
    try {
      await using opened = new AsyncDisposableStack();
      await makeDirectories(disk, paths.root, 0);
      await refuseOtherUse(disk, paths);
 const lock = await lockStore(disk, paths);
      opened.defer(() => lock.close());
      const survey = await surveyStore(disk, paths);
      await together([paths.own, paths.log, paths.queues].map((path) => makeDirectories(disk, path)));
 await markOpen(disk, paths, lock);
      const store = new Store(
        paths,
        settings,
        machine,
        await recover(paths, survey, settings, machine, opened),
      );
      opened.defer(() => store.#stopTasks());
      await store.#beginEpoch(survey);
      store.#opened = opened.move();
      return store;
    } catch (error) {
      throw explainFailure(error);
    }
  }

  /** Within an operation given to `writer.write`. */
  append(queue: ConsumeQueue, draft: Draft): void {
    this.log.append(queue, draft);
  }

  /** Within an operation given to `writer.write`: `drafts[i]` to `queues[i]`, all or nothing. */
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

  async #beginEpoch(survey: Survey): Promise<void> {
    const { disk } = this.settings;
    const event: StoreEvent = { type: "epoch", epoch: this.epoch, tag: this.#epochTag };
    const queue = this.queues.of(CONTROL_TOPIC.store, 0);
    await this.writer.write("control", 0, () => this.append(queue, controlDraft(event)));
    await this.flusher.flushAll();
    if (this.checkpointer.dispatched === NOTHING_DISPATCHED) await this.checkpointer.checkpoint();
    // Both come after the first snapshot: one promises that there is one, the other stands in for it.
    if (survey.format !== "current") await writeFormat(disk, this.paths);
    if (survey.rocketmqFlushedAt !== undefined) await removeDurably(disk, this.paths.rocketmqCheckpoint);
  }

  #capture(): Snapshot {
    const { files } = this.log;
    return {
      at: this.log.end,
      epoch: this.epoch,
      lastStoredAt: this.log.storedAt,
      queueFileBytes: this.queues.fileOptions.fileBytes,
      queues: Array.from(this.queues, (queue) => queue.state).filter(([, , , nextOffset]) => nextOffset > 0),
      segments: { start: files.minOffset, lastStoredAt: files.files.map((file) => file.lastWriteMs) },
      foreign: this.#foreign,
      state: this.#machine.snapshot(),
    };
  }

  async #close(): Promise<void> {
    await using _ = this.#opened;
    await this.writer.stop(stopping());
    const cancelBudget = this.settings.clock.after(CLOSING_BUDGET_MS, () => {
      this.checkpointer.giveUp(new Error("the queues took too long to write"));
    });
    try {
      await this.flusher.flushAll();
      await this.checkpointer.settle();
      await markClosed(this.settings.disk, this.paths);
    } catch (error) {
      log.warn("Stopped without a last checkpoint, so the next start will recover: {reason}", {
        reason: messageOf(error),
      });
    } finally {
      cancelBudget();
    }
  }

  async #stopTasks(): Promise<void> {
    await this.writer.close(stopping());
    await this.scheduler.shutdown();
    await this.log.allocator.deleteSpares().catch((error: unknown) => {
      log.warn("Left a spare segment behind: {reason}", { reason: messageOf(error) });
    });
  }
}

export function stopping(): BrokerError {
  return new BrokerError("stopping", {
    problem: "The broker is stopping, or has stopped",
    remedy: "try again once it is back",
  });
}
