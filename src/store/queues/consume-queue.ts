import type { Destination } from "../format/encoder.ts";
import { isBookkeepingTopic } from "../format/topics.ts";
import { LARGEST_GROWTH_BYTES, PAGE_BYTES } from "../mapped/mapped-file.ts";
import { ENTRY, Entries, FILLER_SIZE } from "./entries.ts";
import { type QueueFileOptions, QueueFiles } from "./queue-files.ts";

/** More missing offsets in a row than a repair leaves. The queue has started afresh, further on. */
const LONGEST_GAP = 1_000_000;

/** What a snapshot keeps, so that a start opens no queue's files. */
export type QueueState = [
  topic: string,
  queueId: number,
  minOffset: number,
  nextOffset: number,
  firstLogOffset: number,
  lastLogOffset: number,
];

/** What a queue needs from the collection that owns it. */
export interface QueueOwner {
  readonly fileOptions: QueueFileOptions;
  readonly highWater: number;
  directoryOf(queue: ConsumeQueue): string;
  noteUnwritten(queue: ConsumeQueue): void;
  noteOpen(queue: ConsumeQueue): void;
  /** Finds the queue's entries in the log again, a run at a time. */
  derive(queue: ConsumeQueue, fromOffset: number, toOffset: number): AsyncIterable<Uint8Array>;
}

/**
 * The places in the log of one queue's messages. New entries gather in memory, and go to the files once
 * their records are flushed. So an append waits for no file, and no file points at a record that can be lost.
 */
export class ConsumeQueue implements Destination {
  readonly topic: string;
  readonly topicBytes: Uint8Array;
  readonly queueId: number;
  readonly isBookkeeping: boolean;
  readonly #owner: QueueOwner;
  /** The files that lie wholly before this offset have been deleted. */
  #trimmedTo = 0;
  #minOffset = 0;
  /** The files hold the entries before this, and `#tail` the rest. */
  #tailOffset = 0;
  #tail = new Entries();
  #firstLogOffset = -1;
  #lastLogOffset = -1;
  #files: QueueFiles | undefined;
  #turn: Promise<unknown> = Promise.resolve();
  /** Set when what is on disk belongs to another history. */
  #filesAreStale = false;
  #unflushed = false;
  /** While the log is read from its start: the range that the snapshot gave. */
  #expected: { readonly minOffset: number; readonly nextOffset: number } | undefined;

  constructor(topic: string, queueId: number, owner: QueueOwner) {
    this.topic = topic;
    this.topicBytes = new TextEncoder().encode(topic);
    this.queueId = queueId;
    this.isBookkeeping = isBookkeepingTopic(topic);
    this.#owner = owner;
  }

  get minOffset(): number {
    return this.#minOffset;
  }

  /** One past the last message that readers can see. */
  get maxOffset(): number {
    return Math.max(this.#minOffset, this.offsetBelow(this.#owner.highWater));
  }

  /** The offset that the next append gets. */
  get nextOffset(): number {
    return this.#tailOffset + this.#tail.count;
  }

  get unwrittenCount(): number {
    return this.#tail.count;
  }

  /** About how much disk its files take, and rather more than less. */
  get diskBytes(): number {
    const { fileBytes } = this.#owner.fileOptions;
    const from = this.#trimmedTo * ENTRY.sizeBytes;
    const to = this.nextOffset * ENTRY.sizeBytes;
    const files = Math.floor(to / fileBytes) - Math.floor(from / fileBytes) + 1;
    const ahead = Math.min(to % fileBytes, LARGEST_GROWTH_BYTES);
    // A page of rounding for each file, and one each for the queue's directory and its topic's.
    return to - from + (from % fileBytes) + ahead + (files + 2) * PAGE_BYTES;
  }

  /** Whether it has entries that point before a log offset. */
  reachesBelow(logOffset: number): boolean {
    return this.#minOffset < this.nextOffset && this.#firstLogOffset < logOffset;
  }

  get state(): QueueState {
    return [
      this.topic,
      this.queueId,
      this.#minOffset,
      this.nextOffset,
      this.#firstLogOffset,
      this.#lastLogOffset,
    ];
  }

  restore([, , minOffset, nextOffset, firstLogOffset, lastLogOffset]: QueueState): void {
    this.#minOffset = this.#trimmedTo = minOffset;
    this.#tailOffset = nextOffset;
    this.#firstLogOffset = firstLogOffset;
    this.#lastLogOffset = lastLogOffset;
  }

  /** One past the last entry that points below a log offset, for an offset no lower than the flushed one. */
  offsetBelow(logOffset: number): number {
    return this.#lastLogOffset < logOffset
      ? this.nextOffset
      : this.#tailOffset + this.#tail.countBelow(logOffset);
  }

  push(logOffset: number, recordBytes: number, tagCode: number): void {
    if (this.#tail.count === 0) this.#owner.noteUnwritten(this);
    if (this.#minOffset === this.nextOffset) this.#firstLogOffset = logOffset;
    this.#lastLogOffset = logOffset;
    this.#tail.push(logOffset, recordBytes, tagCode);
  }

  /** Empties the queue, which keeps its next offset unless `replay` then finds records for it. */
  beginRebuild(): void {
    this.#expected = { minOffset: this.#minOffset, nextOffset: this.nextOffset };
    this.#restartAt(this.nextOffset);
  }

  endRebuild(): void {
    this.#fillTo(this.#expected?.nextOffset ?? 0, this.#lastLogOffset);
    this.#expected = undefined;
  }

  /** Adds the entry for a record that was found in the log. */
  replay(queueOffset: number, logOffset: number, recordBytes: number, tagCode: number): void {
    const next = this.nextOffset;
    if (queueOffset !== next) {
      if (queueOffset < (this.#expected?.minOffset ?? 0)) return;
      // RocketMQ numbers a topic that was deleted and made again from 0.
      const afresh = this.#minOffset === next || queueOffset === 0 || queueOffset - next > LONGEST_GAP;
      if (afresh) this.#restartAt(queueOffset);
      else if (queueOffset < next) return;
      this.#fillTo(queueOffset, logOffset);
    }
    this.push(logOffset, recordBytes, tagCode);
  }

  /** From 1 to `count` entries, starting at an offset that the queue holds. */
  entries(offset: number, count: number): Entries | Promise<Entries> {
    const index = offset - this.#tailOffset;
    if (index >= 0) return new Entries(this.#tail.bytes(index, index + count));
    return this.#inTurn(async () => (await this.#open()).read(offset, count));
  }

  /** The offset of the first entry that points at or after a log offset, or the next offset. */
  async firstFrom(logOffset: number): Promise<number> {
    if (!this.reachesBelow(logOffset)) return this.#minOffset;
    let [low, high] = [this.#minOffset, this.nextOffset];
    if (this.#lastLogOffset < logOffset) return high;
    while (Math.max(low, this.#minOffset) < high) {
      const middle = Math.floor((Math.max(low, this.#minOffset) + high) / 2);
      if ((await this.#logOffsetOf(middle)) < logOffset) low = middle + 1;
      else high = middle;
    }
    return Math.max(low, this.#minOffset);
  }

  /** Drops the entries that point before the log's start. The next offset stays, even if none is left. */
  async follow(logStart: number): Promise<void> {
    const first = await this.firstFrom(logStart);
    if (first >= this.#minOffset) {
      this.#minOffset = first;
      if (first < this.nextOffset) this.#firstLogOffset = await this.#logOffsetOf(first);
    }
    const perFile = this.#owner.fileOptions.fileBytes / ENTRY.sizeBytes;
    await this.#inTurn(async () => {
      const to = Math.min(this.#minOffset, this.#tailOffset);
      if (Math.floor(to / perFile) <= Math.floor(this.#trimmedTo / perFile)) return;
      const files = await this.#open();
      await this.#flushFiles();
      await files.deleteBefore(to);
      this.#trimmedTo = to;
    });
  }

  /** Drops every message, and keeps the next offset. */
  discard(): void {
    this.#minOffset = this.nextOffset;
  }

  /** Lets go of the files of a queue that is empty. Says whether it was. */
  abandonFiles(): Promise<boolean> {
    return this.#inTurn(async () => {
      if (this.#minOffset < this.nextOffset) return false;
      this.#restartAt(this.nextOffset);
      this.#unflushed = false;
      await this.#dropFiles();
      return true;
    });
  }

  checkSelf(): Promise<string[]> {
    return this.#inTurn(async () => (await this.#files?.checkSelf()) ?? []);
  }

  /** Moves the entries that point below a log offset from memory to the files. */
  write(belowLogOffset: number): Promise<void> {
    return this.#inTurn(async () => {
      if (this.#tail.countBelow(belowLogOffset) > 0)
        await this.#writeTail(await this.#open(), belowLogOffset);
    });
  }

  flush(): Promise<void> {
    return this.#inTurn(() => this.#flushFiles());
  }

  /** Writes the files again from the log, when they are found missing or wrong. */
  mend(): Promise<void> {
    return this.#inTurn(async () => {
      await this.#dropFiles();
      await this.#open();
    });
  }

  /** Lets go of the mappings. The next use opens them again. */
  close(): Promise<void> {
    return this.#inTurn(async () => {
      try {
        await this.#flushFiles();
      } finally {
        await this.#files?.close();
        this.#files = undefined;
      }
    });
  }

  async #logOffsetOf(offset: number): Promise<number> {
    let entry = await this.entries(offset, 1);
    // Zeros would read as an entry from before the log's start, and the messages up to it would be dropped.
    if (entry.recordBytes(0) <= 0) entry = await this.mend().then(() => this.entries(offset, 1));
    return entry.logOffset(0);
  }

  async #writeTail(files: QueueFiles, belowLogOffset: number): Promise<void> {
    const count = this.#tail.countBelow(belowLogOffset);
    this.#unflushed = true;
    try {
      await files.append(this.#tail.bytes(0, count));
    } catch (error) {
      // The entries are still in memory. Opening again puts the files back where they were.
      await this.#flushFiles().catch(() => {});
      await this.#files?.close();
      this.#files = undefined;
      throw error;
    }
    this.#tail = new Entries(this.#tail.bytes(count, this.#tail.count).slice());
    this.#tailOffset += count;
  }

  async #flushFiles(): Promise<void> {
    if (!this.#unflushed) return;
    try {
      await (await this.#open()).flush();
      this.#unflushed = false;
    } catch (error) {
      // Pages that failed to flush may be gone, so the files must be written afresh before they count.
      await this.#dropFiles();
      throw error;
    }
  }

  async #dropFiles(): Promise<void> {
    await this.#files?.close();
    this.#files = undefined;
    this.#filesAreStale = true;
  }

  async #open(): Promise<QueueFiles> {
    this.#owner.noteOpen(this);
    if (this.#files && this.#filesAreStale) await this.#dropFiles();
    if (this.#files) return this.#files;
    const directory = this.#owner.directoryOf(this);
    const from = Math.min(this.#minOffset, this.#tailOffset);
    const trusted = !this.#filesAreStale && this.#tailOffset > 0;
    this.#files = trusted
      ? await QueueFiles.open(directory, from, this.#tailOffset, this.#owner.fileOptions)
      : undefined;
    // Not from the minimum: a crash can take back the deletion that moved it, and fillers would hide messages.
    this.#files ??= await this.#createFiles(directory, Math.min(from, this.#trimmedTo));
    return this.#files;
  }

  async #createFiles(directory: string, from: number): Promise<QueueFiles> {
    this.#filesAreStale = true;
    const files = await QueueFiles.create(directory, from, this.#owner.fileOptions);
    try {
      if (from < this.#tailOffset) {
        for await (const entries of this.#owner.derive(this, from, this.#tailOffset))
          await files.append(entries);
      }
    } catch (error) {
      await files.close();
      throw error;
    }
    this.#filesAreStale = false;
    this.#trimmedTo = from;
    this.#unflushed = true;
    return files;
  }

  #restartAt(offset: number): void {
    this.#minOffset = this.#tailOffset = this.#trimmedTo = offset;
    this.#tail = new Entries();
    this.#filesAreStale = true;
  }

  #fillTo(offset: number, logOffset: number): void {
    while (this.nextOffset < offset) this.push(logOffset, FILLER_SIZE, 0);
  }

  #inTurn<T>(work: () => Promise<T>): Promise<T> {
    const done = this.#turn.then(work);
    this.#turn = done.catch(() => {});
    return done;
  }
}
