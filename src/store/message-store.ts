/** What a store offers to the layers above it. The flusher, the cleaner and the other parts stay inside. */

import type { IdSource } from "../api/record/ids.ts";
import type { Cleaned, Status } from "../api/types.ts";
import type { Backlog } from "../runtime/backlog.ts";
import type { BrokerError } from "../runtime/errors.ts";
import type { Histogram } from "../runtime/histogram.ts";
import type { TaskStatus } from "../runtime/scheduler.ts";
import type { SteadyClock } from "../runtime/steady-clock.ts";
import type { Archive } from "./archive/archive.ts";
import type { StorePaths } from "./directory.ts";
import type { Disk } from "./disk/disk.ts";
import type { Draft } from "./format/encoder.ts";
import type { CommitLog } from "./log/commit-log.ts";
import type { Epoch } from "./log/epochs.ts";
import type { Writer } from "./log/writer.ts";
import type { Finder } from "./lookup/finder.ts";
import type { MappedFileQueue } from "./mapped/mapped-file-queue.ts";
import type { ConsumeQueue } from "./queues/consume-queue.ts";
import type { Queues } from "./queues/queues.ts";
import type { Reader } from "./reading/reader.ts";
import type { Sizes } from "./reading/sizes.ts";
import type { EpochHistory } from "./replication/epoch-history.ts";
import type { Ages } from "./retention/ages.ts";
import type { Archiver } from "./retention/archiver.ts";
import type { StoreFormat } from "./store-format.ts";

export type StoreStatus = Pick<
  Status,
  "epoch" | "flush" | "writeMode" | "positions" | "segments" | "mapped" | "disk" | "archive" | "retentionMs"
> & { readonly tasks: TaskStatus[] };

/** The log's segment files, for those who copy them as bytes. */
export type LogFiles = Readonly<
  Pick<MappedFileQueue, "directory" | "fileSize" | "minOffset" | "committedOffset" | "flushedOffset">
>;

export interface MessageStore {
  readonly clock: SteadyClock;
  readonly log: Readonly<
    Pick<CommitLog, "start" | "end" | "highWater" | "largestAppendBytes" | "storedAt" | "checkFits">
  >;
  readonly queues: Pick<Queues, "of" | "find" | "ofTopic" | "erasedRanges"> & Iterable<ConsumeQueue>;
  readonly ids: Pick<IdSource, "prefix">;
  readonly reader: Reader;
  readonly finder: Finder;
  readonly sizes: Sizes;
  readonly ages: Ages;
  readonly archive: Readonly<Pick<Archive, "frontier" | "catalog">>;
  readonly format: StoreFormat;
  /** The most recent epochs, ending with the current one. */
  readonly epochs: readonly Epoch[];
  readonly epoch: number;
  readonly segmentBytes: number;
  readonly retentionMs: number;
  /** How large the store may grow. */
  readonly budgetBytes: number;
  /** Counts the senders' bytes that wait in memory. */
  readonly backlog: Backlog;
  readonly isReplicated: boolean;
  readonly tasks: TaskStatus[];
  readonly flushTimes: Histogram;
  /** Set for good once a commit or a flush has failed. */
  readonly failure: BrokerError | undefined;
  /** Set while a shard has too few replicas in sync to acknowledge a write. */
  readonly replicationRefusal: BrokerError | undefined;
  /** Why nothing may be written now: `failure` or `replicationRefusal`. */
  readonly writeRefusal: BrokerError | undefined;
  /** Why a send would be refused now: as any write, or because the store is full or closing. */
  readonly sendRefusal: BrokerError | undefined;
  /** Set while the oldest segment may go although the queues still offer it. Resolves once they tell the truth. */
  readonly deletion: Promise<void> | undefined;

  readonly write: Writer["write"];
  /** Within an operation given to `write`. */
  append(queue: ConsumeQueue, draft: Draft): void;
  /** Within an operation given to `write`: `drafts[i]` to `queues[i]`, all or nothing. */
  appendBatch(queues: readonly ConsumeQueue[], drafts: readonly Draft[]): void;
  /** Like `appendBatch`, for records that are made one by one. */
  readonly appendEach: CommitLog["appendEach"];
  /** Resolves to `result` once everything appended so far is acknowledged. */
  acknowledge<T = void>(result?: T): Promise<T>;
  /** Throws `store_full` if records that are never refused have taken the store well past its limits. */
  checkOverdraft(): Promise<void> | undefined;
  /** Makes everything appended so far durable, under either flush mode. */
  flush(): Promise<void>;
  /** The id of the record that this epoch appended at an offset. */
  idAt(logOffset: number): string;
  /** Where the first segment or archive file starts that may hold a record stored at or after this time. */
  segmentSince(timeMs: number): number | undefined;
  clean(signal?: AbortSignal): Promise<Cleaned>;
  status(): Promise<StoreStatus>;
}

/** A store as a backup or a shard's leader needs it, to hand out its log. */
export interface ReplicatedStore extends MessageStore {
  readonly disk: Disk;
  readonly paths: StorePaths;
  readonly files: LogFiles;
  readonly archiver: Pick<Archiver, "listing" | "clear">;
  readonly lineage: EpochHistory;
  /** The log offset up to which the queues and the index are durable. */
  readonly dispatched: number;
  checkpoint(): Promise<void>;
  /** To be called whenever a figure of its `Replication` changes. */
  noteReplication(): void;
}

/** A store with no users, on its way from RocketMQ or back. Migration works on its files too. */
export interface MigratingStore extends ReplicatedStore {
  readonly queues: Queues;
  /** Stops the cleaner, and makes the next start import whatever happens from here on. */
  beginHandover(): Promise<void>;
  /** Closes, and leaves the rest of the log to RocketMQ. `finish` runs under the lock, and may change derived files. */
  closeForRocketmq(finish: () => Promise<void>): Promise<void>;
}
