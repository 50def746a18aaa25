import { join } from "node:path";
import { BrokerError, messageOf, quote, stopping } from "../../runtime/errors.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import { logger } from "../../runtime/logging.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { explainFailure } from "../disk/files.ts";
import { isControlTopic, STORABLE_TOPIC } from "../format/topics.ts";
import type { FlushedLog } from "../log/flushed-log.ts";
import { ConsumeQueue, type QueueOwner, type QueueState } from "./consume-queue.ts";
import { forEachQueue } from "./for-each.ts";
import { mendQueues } from "./mend.ts";
import type { QueueFileOptions } from "./queue-files.ts";
import { type QueueSums, writeSums } from "./sums-file.ts";
import type { WrittenEntries } from "./written-entries.ts";

const log = logger("store", "queues");

/** Bounds the mappings, however many topics there are. */
const MAX_OPEN_QUEUES = 2048;

export interface QueuePaths {
  readonly queues: string;
  readonly queueSums: string;
}

/** Every consume queue of a store. */
export class Queues implements QueueOwner {
  readonly fileOptions: QueueFileOptions;
  readonly source: FlushedLog;
  readonly paths: QueuePaths;
  /** The log offset of the newest record that erased messages, or -1. */
  erasedAt = -1;
  /** The sums that an earlier run left, until `restore` hands them out. */
  readonly #savedSums: QueueSums[];
  readonly #topics = new KeyedPool(
    (topic: string) => new KeyedPool((queueId: number) => this.#create(topic, queueId)),
  );
  /** The least recently used first. */
  readonly #open = new Set<WrittenEntries>();
  readonly #closing = new Set<Promise<void>>();
  readonly #unwritten = new Set<ConsumeQueue>();
  readonly #unflushed = new Set<ConsumeQueue>();
  /** Deleted topics whose directories are still there, each with the log offset of its deletion. */
  readonly #discarded = new Map<string, number>();

  /** For each topic that is known to exist, the log offset of the record that made it. */
  readonly #madeAt = new Map<string, number>();
  readonly #mends = new Mutex();
  /** For what touches more than one queue's files. */
  readonly #mutex = new Mutex();
  readonly #closed = new AbortController();

  constructor(paths: QueuePaths, fileOptions: QueueFileOptions, source: FlushedLog, sums: QueueSums[] = []) {
    this.paths = paths;
    this.fileOptions = fileOptions;
    this.source = source;
    this.#savedSums = sums;
  }

  get highWater(): number {
    return this.source.highWater;
  }

  get firstLogOffset(): number {
    return this.source.firstOffset;
  }

  /** How many queues the next checkpoint has to write or flush. */
  get dirtyCount(): number {
    return Math.max(this.#unwritten.size, this.#unflushed.size);
  }

  get diskBytes(): number {
    let bytes = 0;
    for (const queue of this) bytes += queue.diskBytes;
    return bytes;
  }

  get erasedRanges(): number {
    let count = 0;
    for (const queue of this) count += queue.visibility.erased.rangeCount;
    return count;
  }

  /** How many entries wait in memory. */
  get unwrittenCount(): number {
    let count = 0;
    for (const queue of this.#unwritten) count += queue.unwrittenCount;
    return count;
  }

  /** A queue costs no disk until it has an entry. */
  of(topic: string, queueId: number): ConsumeQueue {
    return this.#topics.getOrCreate(topic).getOrCreate(queueId);
  }

  find(topic: string, queueId: number): ConsumeQueue | undefined {
    return this.#topics.get(topic)?.get(queueId);
  }

  *[Symbol.iterator](): Iterator<ConsumeQueue> {
    for (const [, queues] of this.#topics) for (const [, queue] of queues) yield queue;
  }

  ofTopic(topic: string): ConsumeQueue[] {
    return Array.from(this.#topics.get(topic) ?? [], ([, queue]) => queue);
  }

  /** Puts the queues where a snapshot has them. */
  restore(states: readonly QueueState[]): void {
    const sums = new Map(this.#savedSums.splice(0).map((each) => [`${each.topic}/${each.queueId}`, each]));
    for (const state of states)
      this.of(state[0], state[1]).restore(state, sums.get(`${state[0]}/${state[1]}`));
    // Delete the files of queues that are now empty. A follower applies no events, so it learns of a deletion
    // here.
    for (const { topic, queueId, from, end } of sums.values())
      if (from < end && this.find(topic, queueId)?.written.isEmpty !== false) this.#discarded.set(topic, -1);
  }

  /** Empties every queue, for a replay from the first segment. The log starts at `logStart`. */
  beginRebuild(logStart: number): void {
    for (const queue of this) {
      const madeAt = isControlTopic(queue.topic) ? 0 : this.#madeAt.get(queue.topic);
      queue.beginRebuild(Math.max(logStart, madeAt ?? Number.POSITIVE_INFINITY));
    }
  }

  endRebuild(): void {
    for (const queue of this) {
      const count = queue.endRebuild();
      if (count === 0) continue;
      log.warn(
        "Queue {queue} of {topic} had dropped {count} messages that are still in the log; they are back, from offset {offset}",
        { queue: queue.queueId, topic: queue.topic, count, offset: queue.logMinOffset },
      );
    }
  }

  /** After a rebuild, which writes no files for an empty queue: has the next `write` delete any that it had. */
  abandonEmpty(): void {
    for (const { topic, logMinOffset, nextOffset } of this)
      if (logMinOffset === nextOffset && !this.#discarded.has(topic)) this.#discarded.set(topic, -1);
  }

  /** No record of the topic that follows this log offset has been deleted. */
  noteMade(topic: string, logOffset: number): void {
    this.#madeAt.set(topic, logOffset);
  }

  /** Empties a topic's queues, by the record at `logOffset`. Their offsets go on from where they were. */
  discard(topic: string, logOffset: number): void {
    for (const queue of this.ofTopic(topic)) queue.discard();
    this.#madeAt.delete(topic);
    this.#discarded.set(topic, logOffset);
  }

  /**
   * Drops a deleted topic's offsets. Returns false while the store has its records, which a rebuild must hide by
   * them.
   */
  forget(topic: string): boolean {
    const isGone = ({ logMinOffset, nextOffset, lastLogOffset }: ConsumeQueue): boolean =>
      logMinOffset === nextOffset && lastLogOffset < this.firstLogOffset;
    // Not during a replay: the log has been trimmed since, so it would drop offsets that were still in use then.
    if (!this.source.isLive || this.source.isArchived(topic)) return false;
    if (!this.#hasNoFiles(topic) || !this.ofTopic(topic).every(isGone)) return false;
    this.#topics.remove(topic);
    return true;
  }

  follow(logStart: number): Promise<void> {
    const behind = [...this].filter((queue) => queue.reachesBelow(logStart));
    return this.#forEach(behind, undefined, (queue) => queue.follow(logStart));
  }

  /** Mends the open queues whose files another program has deleted or cut. */
  async checkSelf(): Promise<void> {
    for (const written of [...this.#open]) await written.checkSelf();
    const damaged = [...this].find((queue) => queue.written.fault);
    if (damaged) await this.mend(damaged);
  }

  /** Damage seldom comes alone, so this checks every queue, and mends all that need it in one pass over the log. */
  mend(queue: ConsumeQueue): Promise<void> {
    return this.#mends.run(async () => {
      if (!queue.written.fault) return;
      const { signal } = this.#closed;
      await forEachQueue([...this], signal, (each) => each.audit());
      const damaged = [...this].filter((each) => each.written.fault);
      for (const { written } of damaged)
        log.warn("The queue file {file} is damaged: {reason}; writing it again from the log", {
          ...written.fault,
        });
      await mendQueues(damaged, this.source, signal).catch((error: unknown) => {
        if (queue.written.fault) throw explainFailure(error);
      });
      // Unsaved sums cost only another mend, after a crash.
      await this.#saveSums().catch((error: unknown) => {
        log.warn("Cannot save the queues' checksums: {reason}", { reason: messageOf(error) });
      });
    });
  }

  directoryOf(queue: ConsumeQueue): string {
    return join(this.paths.queues, queue.topic, String(queue.queueId));
  }

  noteUnwritten(queue: ConsumeQueue): void {
    this.#unwritten.add(queue);
  }

  noteOpen(written: WrittenEntries): void {
    this.#open.delete(written);
    this.#open.add(written);
    for (const coldest of this.#open) {
      if (this.#open.size <= MAX_OPEN_QUEUES) break;
      this.#open.delete(coldest);
      const closing = coldest.close().catch((error: unknown) => {
        log.error("Cannot close the queue in {directory}: {reason}", {
          directory: coldest.directory,
          reason: messageOf(error),
        });
      });
      this.#closing.add(closing);
      closing.then(() => this.#closing.delete(closing));
    }
  }

  /** Writes out the entries that point below a flushed log offset, in queues that have `leastEntries`. */
  async write(belowLogOffset: number, leastEntries: number, signal?: AbortSignal): Promise<void> {
    await this.#mutex.run(() => this.#sweep(belowLogOffset, signal));
    const due = [...this.#unwritten].filter((queue) => queue.unwrittenCount >= leastEntries);
    await this.#forEach(due, signal, async (queue) => {
      await queue.write(belowLogOffset).finally(() => this.#unflushed.add(queue));
      if (queue.unwrittenCount === 0) this.#unwritten.delete(queue);
    });
  }

  /** Makes what has been written durable, and then its checksums. */
  async flush(signal?: AbortSignal): Promise<void> {
    await this.#forEach([...this.#unflushed], signal, async (queue) => {
      this.#unflushed.delete(queue);
      await queue.flush().catch((error: unknown) => {
        this.#unflushed.add(queue);
        throw error;
      });
    });
    await this.#saveSums();
  }

  async close(): Promise<void> {
    this.#closed.abort(stopping());
    await this.#mends.run(() => {});
    const closing = Array.from(this.#open, (written) => written.close());
    await Promise.allSettled([...this.#closing, ...closing]);
  }

  #saveSums(): Promise<void> {
    return this.#mutex.run(() => {
      const kept = [...this].filter((queue) => queue.isBookkeeping || !queue.written.isEmpty);
      const sums = kept.map(({ topic, queueId, written }) => ({ topic, queueId, ...written.sums }));
      return writeSums(this.fileOptions.disk, this.paths.queueSums, sums);
    });
  }

  #hasNoFiles(topic: string): boolean {
    return this.ofTopic(topic).every((queue) => queue.written.isEmpty);
  }

  /** Deletes the files of the topics whose deletion lies below a flushed log offset. */
  async #sweep(belowLogOffset: number, signal: AbortSignal | undefined): Promise<void> {
    const { disk } = this.fileOptions;
    const due = [...this.#discarded].filter(([, logOffset]) => logOffset < belowLogOffset);
    if (due.length === 0) return;
    await forEachQueue(due, signal, async ([topic, logOffset]) => {
      // It may have been made and deleted again while it waited.
      if (this.#discarded.get(topic) !== logOffset) return;
      await Promise.all(this.ofTopic(topic).map((queue) => queue.abandonFiles()));
      for (const queue of this.ofTopic(topic)) if (queue.unwrittenCount === 0) this.#unwritten.delete(queue);
      // Another write may be making the files of a topic that has been made again.
      const isUnused = this.ofTopic(topic).every((queue) => queue.unwrittenCount === 0);
      if (isUnused && this.#hasNoFiles(topic)) await disk.remove(join(this.paths.queues, topic));
      if (this.#discarded.get(topic) === logOffset) this.#discarded.delete(topic);
    });
    await disk.syncDirectory(this.paths.queues);
  }

  #create(topic: string, queueId: number): ConsumeQueue {
    if (STORABLE_TOPIC.test(topic) && queueId >= 0 && queueId === (queueId | 0))
      return new ConsumeQueue(topic, queueId, this);
    throw new BrokerError("invalid_name", {
      problem: `Queue ${quote(queueId)} of ${quote(topic)} cannot be stored`,
      remedy: "name the topic with A-Z a-z 0-9 _ - % |, and number its queues from 0",
    });
  }

  #forEach(
    queues: ConsumeQueue[],
    signal: AbortSignal | undefined,
    work: (queue: ConsumeQueue) => Promise<void>,
  ): Promise<void> {
    return forEachQueue(queues, signal, (queue) => work(queue).finally(() => Promise.all(this.#closing)));
  }
}
