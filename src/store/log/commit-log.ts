import { BATCH_TRAILER } from "../../api/record/fields.ts";
import type { IdSource } from "../../api/record/ids.ts";
import type { Clock } from "../../runtime/clock.ts";
import { assert, BrokerError } from "../../runtime/errors.ts";
import type { Scheduler } from "../../runtime/scheduler.ts";
import { formatSize } from "../../runtime/units.ts";
import { type Draft, encodePadding, RecordEncoder } from "../format/encoder.ts";
import { PADDING } from "../format/record.ts";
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

/** Gives a batch's record at `index` to `append`, which fills in its draft's offsets. It must not throw. */
export type NextRecord = (index: number, append: (queue: ConsumeQueue, draft: Draft) => void) => void;

/** Every topic's records, in the order of arrival. Appends are synchronous, and go straight into the segment. */
export class CommitLog {
  readonly files: MappedFileQueue;
  readonly allocator: Allocator;
  /** Where the records end, in each segment that has been ended since the store was opened. */
  readonly paddedAt: WeakMap<MappedFile, number> = new WeakMap();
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
    for (let index = 0; index < drafts.length; index++)
      bytes += (drafts[index] as Draft).sizeUnder((queues[index] as ConsumeQueue).topicBytes.length);
    this.appendEach(drafts.length, bytes, (index, append) =>
      append(queues[index] as ConsumeQueue, drafts[index] as Draft),
    );
  }

  /** A batch whose records are made one by one. `recordsBytes` is the sum of their `sizeUnder`. */
  appendEach(count: number, recordsBytes: number, next: NextRecord): void {
    const markerBytes = count > 1 ? BATCH_TRAILER.sizeBytes : 0;
    const bytes = recordsBytes + markerBytes;
    const file = this.#makeRoom(bytes, true);
    const base = this.end;
    const encodeAll = (memory: Memory, start: number): void => {
      let done = 0;
      const append = (queue: ConsumeQueue, draft: Draft): void => {
        const isMarked = done === 0 && markerBytes > 0;
        draft.size = draft.sizeUnder(queue.topicBytes.length) + (isMarked ? markerBytes : 0);
        draft.logOffset = base + done;
        assert(done + draft.size <= bytes, "a batch stays within its size");
        this.#encode(memory, start + done, draft, queue, isMarked ? bytes : 0);
        done += draft.size;
      };
      for (let index = 0; index < count; index++) next(index, append);
      assert(done === bytes, "a batch fills its size");
    };
    file.appendWith(bytes, encodeAll, undefined);
    this.#records += count;
  }

  /** Ends the active segment before it is full. */
  pad(): void {
    if (!this.allocator.isReady(PADDING.sizeBytes, true)) throw new NoRoom(PADDING.sizeBytes, true);
    this.#roll(this.files.lastFile as MappedFile);
  }

  readonly #encodeOne = (memory: Memory, at: number, draft: Draft): void => {
    this.#encode(memory, at, draft, this.#queue as ConsumeQueue, 0);
  };

  #encode(memory: Memory, at: number, draft: Draft, queue: ConsumeQueue, batchBytes: number): void {
    draft.queueOffset = queue.nextOffset;
    this.#encoder.encode(memory, at, draft, queue, this.times.storedAt, batchBytes);
    queue.push(draft.logOffset, draft.size, draft.tagCode);
    if (draft.properties) this.#index.add(queue.topic, queue.queueId, draft.properties, draft.logOffset);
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
    this.paddedAt.set(filled, filled.wrotePosition);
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
