import type { Clock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { Scheduler } from "../../runtime/scheduler.ts";
import { formatSize } from "../../runtime/units.ts";
import { type Draft, encodePadding, RecordEncoder } from "../format/encoder.ts";
import type { IdSource } from "../format/ids.ts";
import { BATCH_TRAILER, PADDING } from "../format/record.ts";
import type { KeyIndex } from "../lookup/key-index.ts";
import type { MappedFile } from "../mapped/mapped-file.ts";
import type { MappedFileQueue } from "../mapped/mapped-file-queue.ts";
import type { Memory } from "../mapped/write-buffers.ts";
import type { ConsumeQueue } from "../queues/consume-queue.ts";
import type { Replication } from "../replication/replication.ts";
import { Allocator, NoRoom } from "./allocator.ts";
import type { StoreTimes } from "./store-times.ts";
import { Warmer } from "./warmer.ts";

export interface CommitLogOptions {
  readonly flush: "sync" | "async";
  readonly warm: boolean;
  readonly ids: IdSource;
  readonly index: KeyIndex;
  readonly start: number;
  readonly times: StoreTimes;
  readonly scheduler: Scheduler;
  readonly clock: Clock;
  readonly replication?: Pick<Replication, "copiedTo"> | undefined;
}

/** Every topic's records, in the order of arrival. Appends are synchronous, and go straight into the segment. */
export class CommitLog {
  readonly files: MappedFileQueue;
  readonly allocator: Allocator;
  readonly times: StoreTimes;
  /** The log's first offset. The cleaner moves it on before it deletes what lies below. */
  start: number;
  /** The start by the newest trim record. It is ahead of `start` until that record is flushed. */
  recordedStart: number;
  readonly #index: KeyIndex;
  readonly #encoder: RecordEncoder;
  readonly #warmer: Warmer | undefined;
  readonly #sync: boolean;
  readonly #replication: CommitLogOptions["replication"];
  #records = 0;
  // The append under way. Fields and not a closure, which would be one more allocation for each message.
  #queue: ConsumeQueue | undefined;
  #queues: readonly ConsumeQueue[] = [];
  #batchBytes = 0;

  constructor(files: MappedFileQueue, options: CommitLogOptions) {
    const { flush, warm, ids, scheduler, clock } = options;
    this.start = this.recordedStart = options.start;
    this.#index = options.index;
    this.times = options.times;
    this.files = files;
    this.#sync = flush === "sync";
    this.#replication = options.replication;
    this.#encoder = new RecordEncoder(ids.prefix);
    this.allocator = new Allocator(files, scheduler, () => this.#warmer?.wake());
    const upcoming = (): MappedFile[] => [files.lastFile as MappedFile, ...this.allocator.spares];
    this.#warmer = warm ? new Warmer(upcoming, this.#sync, scheduler, clock) : undefined;
  }

  get end(): number {
    return this.files.maxOffset;
  }

  /** What lies below this is acknowledged, and visible to readers. */
  get highWater(): number {
    if (!this.#sync) return this.files.maxOffset;
    return this.#replication
      ? Math.min(this.files.flushedOffset, this.#replication.copiedTo)
      : this.files.flushedOffset;
  }

  /** The newest record's store time. */
  get storedAt(): number {
    return this.times.storedAt;
  }

  /** How many records this process has appended. */
  get records(): number {
    return this.#records;
  }

  /** The most that one record or batch can take: every segment must have room left for its padding. */
  get largestAppendBytes(): number {
    return this.files.fileSize - PADDING.sizeBytes;
  }

  checkFits(bytes: number): void {
    if (bytes > this.largestAppendBytes) throw fitsNoSegment(bytes, this.files.fileSize);
  }

  append(queue: ConsumeQueue, draft: Draft): void {
    draft.size = draft.sizeUnder(queue.topicBytes.length);
    const file = this.#makeRoom(draft.size, !queue.isBookkeeping);
    draft.logOffset = file.baseOffset + file.wrotePosition;
    this.#queue = queue;
    file.appendWith(draft.size, this.#encodeOne, draft);
    this.#records++;
  }

  /** Appends `drafts[i]` to `queues[i]`, in one segment. After a crash, all of them are there or none. */
  appendBatch(queues: readonly ConsumeQueue[], drafts: readonly Draft[]): void {
    let bytes = 0;
    drafts.forEach((draft, index) => {
      const marker = index === 0 && drafts.length > 1 ? BATCH_TRAILER.sizeBytes : 0;
      draft.size = draft.sizeUnder((queues[index] as ConsumeQueue).topicBytes.length) + marker;
      bytes += draft.size;
    });
    const file = this.#makeRoom(bytes, true);
    this.#queues = queues;
    this.#batchBytes = drafts.length > 1 ? bytes : 0;
    file.appendWith(bytes, this.#encodeBatch, drafts);
    this.#records += drafts.length;
  }

  /** Ends the active segment before it is full. */
  pad(): void {
    if (!this.allocator.isReady(PADDING.sizeBytes, true)) throw new NoRoom(PADDING.sizeBytes, true);
    this.#roll(this.files.lastFile as MappedFile);
  }

  readonly #encodeOne = (memory: Memory, at: number, draft: Draft): void => {
    this.#encode(memory, at, draft, this.#queue as ConsumeQueue, 0);
  };

  readonly #encodeBatch = (memory: Memory, start: number, drafts: readonly Draft[]): void => {
    const base = this.end;
    for (let index = 0, done = 0; index < drafts.length; index++) {
      const draft = drafts[index] as Draft;
      draft.logOffset = base + done;
      this.#encode(
        memory,
        start + done,
        draft,
        this.#queues[index] as ConsumeQueue,
        done === 0 ? this.#batchBytes : 0,
      );
      done += draft.size;
    }
  };

  #encode(memory: Memory, at: number, draft: Draft, queue: ConsumeQueue, batchBytes: number): void {
    draft.queueOffset = queue.nextOffset;
    this.#encoder.encode(memory, at, draft, queue, this.times.storedAt, batchBytes);
    queue.push(draft.logOffset, draft.size, draft.tagCode);
    if (draft.properties) this.#index.add(queue.topic, draft.properties, draft.logOffset);
  }

  /** Returns the segment that takes `bytes`, or throws with nothing changed. */
  #makeRoom(bytes: number, isData: boolean): MappedFile {
    this.checkFits(bytes);
    const needed = bytes + PADDING.sizeBytes;
    if (!this.allocator.isReady(needed)) throw new NoRoom(needed);
    let file = this.files.lastFile as MappedFile;
    if (file.wrotePosition + needed > file.size) file = this.#roll(file);
    this.times.noteAppend(file, isData);
    this.allocator.noteWrittenTo(file.baseOffset + file.wrotePosition + bytes);
    return file;
  }

  #roll(filled: MappedFile): MappedFile {
    if (!filled.isFull)
      filled.appendWith(PADDING.sizeBytes, encodePadding, filled.size - filled.wrotePosition);
    const next = this.allocator.takeSpare();
    this.files.extend(next);
    this.#warmer?.noteFilled(filled);
    return next;
  }
}

function fitsNoSegment(bytes: number, segmentBytes: number): BrokerError {
  return new BrokerError("too_large", {
    problem: `This write takes ${bytes} bytes in the log, and fits no segment of ${formatSize(segmentBytes)}`,
    remedy: "send less at once, or use a store with a larger segment size",
    details: { limitBytes: segmentBytes - PADDING.sizeBytes },
  });
}
