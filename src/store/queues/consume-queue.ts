import type { Destination } from "../format/encoder.ts";
import { isBookkeepingTopic } from "../format/topics.ts";
import { LARGEST_GROWTH_BYTES, PAGE_BYTES } from "../mapped/mapped-file.ts";
import { BLOCK_ENTRIES, type SavedSums } from "./block-sums.ts";
import { ENTRY, Entries, FILLER_SIZE, filler } from "./entries.ts";
import { QueueDamage } from "./queue-files.ts";
import { type SavedVisibility, Visibility } from "./visibility.ts";
import { type FilesOwner, WrittenEntries } from "./written-entries.ts";

/** A repair never leaves a gap this long, so a longer one means that the queue began again at a later offset. */
const LONGEST_GAP = 1_000_000;

/** If one call finds damage again after this many mends, the disk is at fault and the call fails. */
const MOST_MENDS = 2;

/** What a snapshot keeps, so that a start opens no queue's files. */
export type QueueState = [
  topic: string,
  queueId: number,
  minOffset: number,
  nextOffset: number,
  firstLogOffset: number,
  lastLogOffset: number,
  visibility?: SavedVisibility,
];

/** What a queue needs from the collection that owns it. */
export interface QueueOwner extends FilesOwner {
  readonly highWater: number;
  /** The first offset of the log's oldest segment. */
  readonly firstLogOffset: number;
  directoryOf(queue: ConsumeQueue): string;
  noteUnwritten(queue: ConsumeQueue): void;
  /** Resolves once the queue's files are sound again. */
  mend(queue: ConsumeQueue): Promise<void>;
}

/** New files for the entries from `from` up to `to`, whose records lie between two log offsets. */
export interface Rewrite {
  readonly from: number;
  readonly to: number;
  readonly firstLogOffset: number;
  readonly lastLogOffset: number;
  append(entries: Uint8Array): Promise<void>;
  /** Flushes the new files, and has the queue use them. */
  finish(): Promise<void>;
}

/**
 * Lists where one queue's messages are in the log. New entries gather in memory, and go to the files once their
 * records are flushed. So an append waits for no file, and no file points at a record that can be lost.
 */
export class ConsumeQueue implements Destination {
  readonly topic: string;
  readonly topicBytes: Uint8Array;
  readonly queueId: number;
  readonly isBookkeeping: boolean;
  visibility: Visibility = Visibility.ALL;
  /** The size of the records that this process has added. */
  appendedBytes = 0;
  readonly #owner: QueueOwner;
  #minOffset = 0;
  /** The files hold the entries before this, and `#tail` the rest. */
  #tailOffset = 0;
  #tail = new Entries();
  #written: WrittenEntries;
  #firstLogOffset = -1;
  #lastLogOffset = -1;
  /** Where the queue began before a deletion that a crash could still take back. */
  #undeleted: { readonly minOffset: number; readonly firstLogOffset: number } | undefined;
  /** While the log is read from its start: the range that the snapshot gave. */
  #expected:
    | { readonly minOffset: number; readonly nextOffset: number; readonly keptFrom: number }
    | undefined;

  constructor(topic: string, queueId: number, owner: QueueOwner) {
    this.topic = topic;
    this.topicBytes = new TextEncoder().encode(topic);
    this.queueId = queueId;
    this.isBookkeeping = isBookkeepingTopic(topic);
    this.#owner = owner;
    this.#written = new WrittenEntries(owner.directoryOf(this), owner, 0);
  }

  /** The first offset that readers may ask for. It can lie in the archive, or beyond records that are hidden. */
  get minOffset(): number {
    return this.visibility.floor ?? this.#minOffset;
  }

  /** The first offset that has an entry, and so a record in the log. */
  get logMinOffset(): number {
    return this.#minOffset;
  }

  /** One past the last message that readers can see. */
  get maxOffset(): number {
    return Math.max(this.#minOffset, this.minOffset, this.offsetBelow(this.#owner.highWater));
  }

  /** The offset that the next append gets. */
  get nextOffset(): number {
    return this.#tailOffset + this.#tail.count;
  }

  get lastLogOffset(): number {
    return this.#lastLogOffset;
  }

  get unwrittenCount(): number {
    return this.#tail.count;
  }

  get written(): WrittenEntries {
    return this.#written;
  }

  /** About how much disk its files take, and rather more than less. */
  get diskBytes(): number {
    const { fileBytes } = this.#owner.fileOptions;
    const willWrite = this.nextOffset > Math.max(this.#minOffset, this.#tailOffset);
    if (this.#written.isEmpty && !willWrite) return 0;
    const from = this.#written.from * ENTRY.sizeBytes;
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
    const { saved } = this.visibility;
    const range = [this.#minOffset, this.nextOffset, this.#firstLogOffset, this.#lastLogOffset] as const;
    return saved ? [this.topic, this.queueId, ...range, saved] : [this.topic, this.queueId, ...range];
  }

  /** With no `sums`, the entries in its files count as damaged. */
  restore(
    [, , savedMin, nextOffset, firstLogOffset, lastLogOffset, visibility]: QueueState,
    sums?: SavedSums,
  ): void {
    if (visibility) this.visibility = Visibility.restore(visibility);
    // The log may have been trimmed after this snapshot. Files written since then begin at the first entry left.
    const hasExpired = (logOffset: number): boolean => logOffset < this.#owner.firstLogOffset;
    const keptFrom = sums?.from ?? (hasExpired(lastLogOffset) ? nextOffset : 0);
    const minOffset = Math.max(savedMin, hasExpired(firstLogOffset) ? Math.min(keptFrom, nextOffset) : 0);
    this.#minOffset = minOffset;
    this.#tailOffset = nextOffset;
    this.#firstLogOffset = firstLogOffset;
    this.#lastLogOffset = lastLogOffset;
    const saved = minOffset < nextOffset ? sums : undefined;
    this.#written = new WrittenEntries(this.#written.directory, this.#owner, nextOffset, saved);
    if (minOffset < nextOffset && (!sums || sums.from >= nextOffset))
      this.#written.condemn("its entries have no checksum");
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
    if (recordBytes !== FILLER_SIZE) this.appendedBytes += recordBytes;
  }

  /** For a queue of which only the archive knows, after a repair: makes its offsets go on from there. */
  resumeAt(offset: number): void {
    if (this.nextOffset < offset) this.#restartAt(offset);
  }

  /**
   * Empties the queue, which keeps its next offset unless `replay` then finds records for it. Those from the
   * log offset `keptFrom` on are known to be neither deleted nor expired, whatever its minimum was.
   */
  beginRebuild(keptFrom: number): void {
    this.#expected = { minOffset: this.#minOffset, nextOffset: this.nextOffset, keptFrom };
    this.#restartAt(this.nextOffset);
  }

  /** Returns how many messages the rebuild brought back from below the queue's former minimum offset. */
  endRebuild(): number {
    const { minOffset = 0, nextOffset = 0 } = this.#expected ?? {};
    this.#fillTo(nextOffset, this.#lastLogOffset);
    this.#expected = undefined;
    return Math.max(0, minOffset - this.#minOffset);
  }

  /** Adds the entry for a record that was found in the log. */
  replay(queueOffset: number, logOffset: number, recordBytes: number, tagCode: number): void {
    const next = this.nextOffset;
    if (queueOffset !== next) {
      const expected = this.#expected;
      if (expected && queueOffset < expected.minOffset && logOffset < expected.keptFrom) return;
      // RocketMQ numbers a topic that was deleted and made again from 0.
      const afresh = this.#minOffset === next || queueOffset === 0 || queueOffset - next > LONGEST_GAP;
      if (afresh) this.#restartAt(queueOffset);
      else if (queueOffset < next) return;
      this.#fillTo(queueOffset, logOffset);
    }
    this.push(logOffset, recordBytes, tagCode);
  }

  /** From 1 to `count` entries, starting at an offset that the queue holds. Those from files are checked. */
  entries(offset: number, count: number): Entries | Promise<Entries> {
    const index = offset - this.#tailOffset;
    if (index >= 0) return new Entries(this.#tail.bytes(index, index + count));
    const hasExpired = (): boolean => offset < this.#minOffset;
    return this.#mending((written) =>
      hasExpired() ? new Entries(filler(1)) : written.read(offset, Math.min(count, -index), hasExpired),
    );
  }

  /** The size of the records from one offset that the queue holds up to another. */
  async bytesBetween(from: number, to: number): Promise<number> {
    let total = 0;
    for (let offset = from; Math.max(offset, this.#minOffset) < to; ) {
      const { bytes, end } = this.#written.sizeOfBlocks(Math.max(offset, this.#minOffset), to);
      total += bytes;
      if (end === to) break;
      const block = Math.min(to - end, BLOCK_ENTRIES - ((end % this.#entriesPerFile) % BLOCK_ENTRIES));
      const entries = await this.entries(end, end < this.#tailOffset ? block : to - end);
      total += entries.totalRecordBytes;
      offset = end + entries.count;
    }
    return total;
  }

  /** The offset of the first entry that points at or after a log offset, or the next offset. */
  async firstFrom(logOffset: number): Promise<number> {
    if (!this.reachesBelow(logOffset)) return this.#minOffset;
    let [low, high] = [this.#minOffset, this.nextOffset];
    if (this.#lastLogOffset < logOffset) return high;
    if (low < this.#tailOffset) {
      // After a restart, the minimum may date from before a trim. Files that the trim deleted are not damage.
      const first = await this.#mending((written) => (written.isEmpty ? low : written.firstOffset()));
      if (first > low && first < high && (await this.#logOffsetOf(first)) < logOffset) low = first + 1;
    }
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
    const firstLogOffset = first < this.nextOffset ? await this.#logOffsetOf(first) : this.#firstLogOffset;
    if (first >= this.#minOffset) [this.#minOffset, this.#firstLogOffset] = [first, firstLogOffset];
    const perFile = this.#entriesPerFile;
    await this.#mending(async (written) => {
      // One expired entry stays, to show `firstFrom` that all before it have expired too.
      const to = Math.min(this.#minOffset, this.#tailOffset) - 1;
      if (!this.#undeleted && Math.floor(to / perFile) > Math.floor(written.from / perFile))
        await written.deleteBefore(to);
    });
  }

  hideAll(): void {
    this.visibility = this.visibility.with({ floor: this.nextOffset, compaction: undefined });
  }

  /** Drops every message, and keeps the next offset. */
  discard(): void {
    if (this.visibility.floor !== undefined) this.hideAll();
    if (this.#minOffset === this.nextOffset) return;
    this.#undeleted ??= { minOffset: this.#minOffset, firstLogOffset: this.#firstLogOffset };
    this.#minOffset = this.nextOffset;
  }

  /** Once no crash can take `discard` back: lets go of the dropped entries, and of files that hold no other. */
  async abandonFiles(): Promise<void> {
    this.#undeleted = undefined;
    if (this.#minOffset < this.#tailOffset) return;
    this.#written = this.#written.successor(this.#minOffset);
    this.#dropTailBefore(this.#minOffset);
    await this.#written.erase();
  }

  /** Moves the entries that point below a log offset from memory to the files. */
  write(belowLogOffset: number): Promise<void> {
    return this.#mending(async (written) => {
      if (this.#tail.countBelow(belowLogOffset) === 0) return;
      await written.append((end) => {
        if (written !== this.#written) return new Uint8Array(0);
        return this.#tail.bytes(end - this.#tailOffset, this.#tail.countBelow(belowLogOffset));
      });
      if (written === this.#written) this.#dropTailBefore(written.end);
    });
  }

  flush(): Promise<void> {
    return this.#mending((written) => written.flush());
  }

  /** Writes the files again from the log. */
  mend(): Promise<void> {
    this.#written.condemn("a mend was asked for");
    return this.#owner.mend(this);
  }

  /** Looks for damage in every entry that a reader could ask the files for. */
  audit(): Promise<void> {
    return this.#written.audit(this.#minOffset);
  }

  /** Starts new files for a queue whose files are damaged. New entries stay in memory until that finishes. */
  beginRewrite(): Rewrite {
    const damaged = this.#written;
    const start = this.#undeleted ?? { minOffset: this.#minOffset, firstLogOffset: this.#firstLogOffset };
    const from = Math.min(start.minOffset, this.#tailOffset);
    const fresh = damaged.successor(from);
    // Its topic may be deleted meanwhile, and the directory is then no longer this rewrite's.
    const isWanted = (): boolean => this.#written === damaged;
    return {
      from,
      to: this.#tailOffset,
      firstLogOffset: start.firstLogOffset,
      lastLogOffset: this.#tail.count > 0 ? this.#tail.logOffset(0) : this.#lastLogOffset,
      append: async (entries) => (isWanted() ? fresh.append(() => entries) : undefined),
      finish: async () => {
        await fresh.close();
        if (isWanted()) this.#written = fresh;
      },
    };
  }

  get #entriesPerFile(): number {
    return this.#owner.fileOptions.fileBytes / ENTRY.sizeBytes;
  }

  /** Runs a step on the files, and again after a mend if it finds them damaged. */
  async #mending<T>(step: (written: WrittenEntries) => T | Promise<T>): Promise<T> {
    for (let mends = 0; ; ) {
      const written = this.#written;
      try {
        return await step(written);
      } catch (error) {
        if (!(error instanceof QueueDamage)) throw error;
        if (written !== this.#written) continue;
        if (mends++ === MOST_MENDS) throw error;
        await this.#owner.mend(this);
      }
    }
  }

  async #logOffsetOf(offset: number): Promise<number> {
    return (await this.entries(offset, 1)).logOffset(0);
  }

  #dropTailBefore(offset: number): void {
    this.#tail = new Entries(this.#tail.bytes(offset - this.#tailOffset, this.#tail.count).slice());
    this.#tailOffset = offset;
  }

  #restartAt(offset: number): void {
    this.#minOffset = this.#tailOffset = offset;
    this.#tail = new Entries();
    this.#undeleted = undefined;
    this.#written = this.#written.successor(offset);
  }

  #fillTo(offset: number, logOffset: number): void {
    while (this.nextOffset < offset) this.push(logOffset, FILLER_SIZE, 0);
  }
}
