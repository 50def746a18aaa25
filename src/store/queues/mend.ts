/** Writes the files of any number of queues again, in one pass over the log. */
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import type { StoredRecord } from "../format/record.ts";
import { tagCodeOfRecord } from "../format/tag-code.ts";
import type { FlushedLog } from "../log/flushed-log.ts";
import type { ConsumeQueue, Rewrite } from "./consume-queue.ts";
import { Entries, FILLER_SIZE, LOST_SIZE } from "./entries.ts";
import { forEachQueue } from "./for-each.ts";

/** Bounds the entries held in memory. */
const ENTRIES_BETWEEN_WRITES = 500_000;

/** One queue's entries, as the pass finds them. */
class Mend {
  readonly queue: ConsumeQueue;
  readonly rewrite: Rewrite;
  #found = new Entries();
  #next: number;
  #lastLogOffset = 0;
  /** The first damage in the log since the queue's last record. */
  #damagedAt: number | undefined;

  constructor(queue: ConsumeQueue) {
    this.queue = queue;
    this.rewrite = queue.beginRewrite();
    this.#next = this.rewrite.from;
  }

  get isWanting(): boolean {
    return this.#next < this.rewrite.to;
  }

  add(record: StoredRecord): void {
    const { queueOffset, logOffset } = record;
    if (queueOffset < this.#next || queueOffset >= this.rewrite.to) return;
    this.#fillTo(queueOffset);
    this.#found.push(logOffset, record.size, tagCodeOfRecord(record, this.queue.topic));
    this.#next++;
    this.#lastLogOffset = logOffset;
    this.#damagedAt = undefined;
  }

  noteDamage(logOffset: number): void {
    this.#damagedAt ??= logOffset;
  }

  async write(): Promise<void> {
    const found = this.#found;
    this.#found = new Entries();
    if (found.count > 0) await this.rewrite.append(found.bytes(0, found.count));
  }

  async finish(): Promise<void> {
    this.#fillTo(this.rewrite.to);
    await this.write();
    await this.rewrite.finish();
  }

  #fillTo(offset: number): void {
    for (; this.#next < offset; this.#next++) {
      // A filler gets the log offset of the record before it, so fillers for expired messages count as expired.
      if (this.#damagedAt === undefined) this.#found.push(this.#lastLogOffset, FILLER_SIZE, 0);
      else this.#found.push(Math.max(this.#damagedAt, this.rewrite.firstLogOffset), LOST_SIZE, 0);
    }
  }
}

/** A queue whose files cannot be written stays damaged, and holds back no other. The first failure is thrown. */
export async function mendQueues(
  queues: readonly ConsumeQueue[],
  log: FlushedLog,
  signal: AbortSignal,
): Promise<void> {
  const mends = new Set(queues.map((queue) => new Mend(queue)));
  const failures: unknown[] = [];
  const forEach = (step: (mend: Mend) => Promise<void>): Promise<void> =>
    forEachQueue([...mends], signal, (mend) =>
      step(mend).catch((error: unknown) => {
        mends.delete(mend);
        failures.push(error);
      }),
    );
  // Files are made first, so that a disk which takes none costs no reading.
  await forEach(async (mend) => (mend.isWanting ? mend.rewrite.append(new Uint8Array(0)) : undefined));

  const byTopic = new KeyedPool((_: string) => new Map<number, Mend>());
  let [from, to] = [Number.POSITIVE_INFINITY, 0];
  for (const mend of mends) {
    if (!mend.isWanting) continue;
    byTopic.getOrCreate(mend.queue.topic).set(mend.queue.queueId, mend);
    from = Math.min(from, mend.rewrite.firstLogOffset);
    to = Math.max(to, mend.rewrite.lastLogOffset + 1);
  }
  let unwritten = 0;
  const scan = log.records(from, to, ({ offset }) => {
    for (const mend of mends) mend.noteDamage(offset);
  });
  for await (const records of scan) {
    signal.throwIfAborted();
    for (const record of records) {
      const mend = record.isQueued ? byTopic.get(record.topic)?.get(record.queueId) : undefined;
      // RocketMQ numbers a topic that is made again from 0, so an earlier record may have the same offset.
      if (!mend || !mends.has(mend) || record.logOffset < mend.rewrite.firstLogOffset) continue;
      mend.add(record);
      unwritten++;
    }
    if (unwritten < ENTRIES_BETWEEN_WRITES) continue;
    await forEach((mend) => mend.write());
    unwritten = 0;
  }
  await forEach((mend) => mend.finish());
  if (failures.length > 0) throw failures[0];
}
