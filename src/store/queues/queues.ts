import { join } from "node:path";
import { BrokerError, messageOf, quote } from "../../runtime/errors.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import { logger } from "../../runtime/logging.ts";
import type { StoredRecord } from "../format/record.ts";
import { tagCodeOfRecord } from "../format/tag-code.ts";
import { STORABLE_TOPIC } from "../format/topics.ts";
import { ConsumeQueue, type QueueOwner } from "./consume-queue.ts";
import { Entries, FILLER_SIZE } from "./entries.ts";
import type { QueueFileOptions } from "./queue-files.ts";

const log = logger("store", "queues");

/** Bounds the mappings, however many topics there are. */
const MAX_OPEN_QUEUES = 2048;
/** Files made side by side share the file system's journal commits. */
const QUEUES_AT_ONCE = 16;

/** The commit log, as the queues see it. */
export interface QueueSource {
  readonly highWater: number;
  /** Every flushed record, oldest first. */
  records(): AsyncIterable<StoredRecord[]>;
}

/** Every consume queue of a store. */
export class Queues implements QueueOwner {
  readonly fileOptions: QueueFileOptions;
  /** Recovery sets this, and then the running log. */
  source: QueueSource;
  readonly #directory: string;
  readonly #topics = new KeyedPool(
    (topic: string) => new KeyedPool((queueId: number) => this.#create(topic, queueId)),
  );
  readonly #open = new KeyedPool((queue: ConsumeQueue) => queue);
  readonly #closing = new Set<Promise<void>>();
  readonly #unwritten = new Set<ConsumeQueue>();
  readonly #unflushed = new Set<ConsumeQueue>();
  /** Deleted topics whose directories are still there, each with the log offset of its deletion. */
  readonly #discarded = new Map<string, number>();

  constructor(directory: string, fileOptions: QueueFileOptions, source: QueueSource) {
    this.#directory = directory;
    this.fileOptions = fileOptions;
    this.source = source;
  }

  get highWater(): number {
    return this.source.highWater;
  }

  /** How many queues the next checkpoint has to write or flush. */
  get dirtyCount(): number {
    return Math.max(this.#unwritten.size, this.#unflushed.size);
  }

  get diskBytes(): number {
    let bytes = 0;
    for (const queue of this) if (queue.nextOffset > 0) bytes += queue.diskBytes;
    return bytes;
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

  /** Empties a topic's queues, by the record at `logOffset`. Their offsets go on from where they were. */
  discard(topic: string, logOffset: number): void {
    for (const queue of this.ofTopic(topic)) queue.discard();
    this.#discarded.set(topic, logOffset);
  }

  /** Deletes the directories of topics discarded before a checkpoint, which no start will then look for. */
  async sweep(dispatched: number): Promise<void> {
    for (const [topic, logOffset] of this.#discarded) {
      if (logOffset >= dispatched) continue;
      this.#discarded.delete(topic);
      const queues = this.ofTopic(topic);
      await Promise.all(queues.map((queue) => queue.abandonFiles()));
      const unused = queues.every((queue) => queue.minOffset === queue.nextOffset);
      if (unused) await this.fileOptions.disk.remove(join(this.#directory, topic));
    }
  }

  follow(logStart: number): Promise<void> {
    const behind = [...this].filter((queue) => queue.reachesBelow(logStart));
    return this.#forEach(behind, undefined, (queue) => queue.follow(logStart));
  }

  /** What is wrong with the files of the open queues. */
  async checkSelf(): Promise<string[]> {
    const faults: string[] = [];
    for (const [queue] of [...this.#open]) faults.push(...(await queue.checkSelf()));
    return faults;
  }

  directoryOf(queue: ConsumeQueue): string {
    return join(this.#directory, queue.topic, String(queue.queueId));
  }

  noteUnwritten(queue: ConsumeQueue): void {
    this.#unwritten.add(queue);
  }

  noteOpen(queue: ConsumeQueue): void {
    this.#open.touch(queue);
    for (const [coldest] of this.#open) {
      if (this.#open.size <= MAX_OPEN_QUEUES) break;
      this.#open.remove(coldest);
      const closing = coldest.close().catch((error: unknown) => {
        log.error("Cannot close a queue of {topic}: {reason}", {
          topic: coldest.topic,
          reason: messageOf(error),
        });
      });
      this.#closing.add(closing);
      closing.then(() => this.#closing.delete(closing));
    }
  }

  /** Writes out the entries that point below a flushed log offset, in queues that have `leastEntries`. */
  write(belowLogOffset: number, leastEntries: number, signal?: AbortSignal): Promise<void> {
    const due = [...this.#unwritten].filter((queue) => queue.unwrittenCount >= leastEntries);
    return this.#forEach(due, signal, async (queue) => {
      this.#unflushed.add(queue);
      await queue.write(belowLogOffset);
      if (queue.unwrittenCount === 0) this.#unwritten.delete(queue);
    });
  }

  flush(signal?: AbortSignal): Promise<void> {
    return this.#forEach([...this.#unflushed], signal, async (queue) => {
      this.#unflushed.delete(queue);
      await queue.flush().catch((error: unknown) => {
        this.#unflushed.add(queue);
        throw error;
      });
    });
  }

  async *derive(queue: ConsumeQueue, fromOffset: number, toOffset: number): AsyncIterable<Uint8Array> {
    log.warn("The files of queue {queue} of {topic} are missing or wrong; writing them again from the log", {
      queue: queue.queueId,
      topic: queue.topic,
    });
    this.#unflushed.add(queue);
    let next = fromOffset;
    let logOffset = 0;
    let found = new Entries();
    const fillTo = (offset: number): void => {
      for (; next < offset; next++) found.push(logOffset, FILLER_SIZE, 0);
    };
    for await (const records of this.source.records()) {
      for (const record of records) {
        const belongs =
          record.queueId === queue.queueId && record.isQueued && record.hasTopic(queue.topicBytes);
        if (!belongs || record.queueOffset < next || record.queueOffset >= toOffset) continue;
        // A filler points no further than the record before it, so those for expired messages count as expired.
        fillTo(record.queueOffset);
        logOffset = record.logOffset;
        found.push(logOffset, record.size, tagCodeOfRecord(record, queue.topic));
        next++;
      }
      yield found.bytes(0, found.count);
      found = new Entries();
      if (next === toOffset) return;
    }
    fillTo(toOffset);
    yield found.bytes(0, found.count);
  }

  async close(): Promise<void> {
    const open = Array.from(this.#open, ([queue]) => queue);
    await Promise.allSettled([...this.#closing, ...open.map((queue) => queue.close())]);
  }

  #create(topic: string, queueId: number): ConsumeQueue {
    if (STORABLE_TOPIC.test(topic) && queueId >= 0 && queueId === (queueId | 0))
      return new ConsumeQueue(topic, queueId, this);
    throw new BrokerError("invalid_name", {
      problem: `Queue ${quote(queueId)} of ${quote(topic)} cannot be stored`,
      remedy: "name the topic with A-Z a-z 0-9 _ - % |, and number its queues from 0",
    });
  }

  /** Goes on past a failure, so that one bad queue holds back no other, and then throws it. */
  async #forEach(
    queues: ConsumeQueue[],
    signal: AbortSignal | undefined,
    work: (queue: ConsumeQueue) => Promise<void>,
  ): Promise<void> {
    const failures: unknown[] = [];
    const workThrough = async (): Promise<void> => {
      for (let queue = queues.pop(); queue && !signal?.aborted; queue = queues.pop()) {
        await work(queue).catch((error: unknown) => failures.push(error));
        await Promise.all(this.#closing);
      }
    };
    await Promise.all(Array.from({ length: Math.min(QUEUES_AT_ONCE, queues.length) }, workThrough));
    if (failures.length > 0) throw failures[0];
    signal?.throwIfAborted();
  }
}
