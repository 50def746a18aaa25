import { type Clock, nextTurn } from "../../runtime/clock.ts";
import { stopping } from "../../runtime/errors.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { MIB } from "../../runtime/units.ts";
import { CONTROL_TOPIC } from "../format/topics.ts";
import type { CommitLog } from "../log/commit-log.ts";
import type { Flusher } from "../log/flusher.ts";
import type { Writer } from "../log/writer.ts";
import type { KeyIndex } from "../lookup/key-index.ts";
import type { Queues } from "../queues/queues.ts";
import type { CheckpointFile } from "./checkpoint-file.ts";
import { type Snapshot, snapshotParts } from "./snapshot.ts";

const MARK_DELAY_MS = 10;
const DURABLE_MARK_MS = 1000;
const DISPATCH_DELAY_MS = 1000;
const RETRY_MS = 5000;
// What a restart reads is bounded by these, unless the state or the number of busy queues is so large that
// checkpoints would cost more than the work between them.
const BYTES_BETWEEN_SNAPSHOTS = 128 * MIB;
const RECORDS_BETWEEN_SNAPSHOTS = 200_000;
const RECORDS_PER_DIRTY_QUEUE = 1000;
const MOST_RECORDS_BETWEEN_SNAPSHOTS = 1_000_000;
const LOG_BYTES_PER_SNAPSHOT_BYTE = 10;
const SNAPSHOT_PARTS_AT_ONCE = 16;

export interface CheckpointerParts {
  readonly log: CommitLog;
  readonly flusher: Flusher;
  readonly writer: Writer;
  readonly queues: Queues;
  readonly index: KeyIndex;
  readonly file: CheckpointFile;
  readonly scheduler: Scheduler;
  readonly clock: Clock;
  /** The state at this instant. It is written bit by bit, so later changes must not show in it. */
  readonly capture: () => Snapshot;
}

/** Keeps the checkpoint file and the derived files following the log, so that a restart has little to read. */
export class Checkpointer {
  readonly #parts: CheckpointerParts;
  readonly #mark: Task;
  readonly #dispatch: Task;
  readonly #checkpoint: Task;
  readonly #compact: Task;
  readonly #giveUp = new AbortController();
  /** Recovery may have derived queues and index entries from the log up to here, replicated or not. */
  readonly #openedAtOffset: number;
  #dispatched: number;
  #snapshot: { at: number; records: number; bytes: number };
  #markArmed = false;
  #markedDurablyAtMs = 0;
  #snapshotWanted = false;
  #busy = false;
  #retryAtMs = 0;

  /** `recordsBehind` is how many records recovery found after the snapshot at `dispatched`. */
  constructor(parts: CheckpointerParts, dispatched: number, recordsBehind: number) {
    this.#parts = parts;
    this.#openedAtOffset = parts.log.end;
    this.#dispatched = dispatched;
    this.#snapshot = { at: dispatched, records: -recordsBehind, bytes: 0 };
    const { scheduler, queues, index, log } = parts;
    this.#compact = scheduler.schedule("compact-index", (signal) => index.compact(log.start, signal));
    this.#mark = scheduler.schedule("mark-flushed", () => this.#markFlushed());
    this.#dispatch = scheduler.schedule("write-queues", () =>
      queues.write(this.#settled, 1, this.#giveUp.signal),
    );
    this.#checkpoint = scheduler.schedule("checkpoint", () => this.#takeCheckpoint());
  }

  get dispatched(): number {
    return this.#dispatched;
  }

  get #recordsSinceSnapshot(): number {
    return this.#parts.log.records - this.#snapshot.records;
  }

  noteFlushed(): void {
    if (this.#markArmed) return;
    this.#markArmed = true;
    this.#mark.wakeIn(MARK_DELAY_MS);
    this.#dispatch.wakeIn(DISPATCH_DELAY_MS);
    if (this.#busy || !this.#isDue()) return;
    this.#snapshotWanted = true;
    this.#checkpoint.wake();
  }

  /** Writes a snapshot, makes the derived files durable up to it, and records that. */
  checkpoint(): Promise<void> {
    this.#snapshotWanted = true;
    return this.#checkpoint.run();
  }

  /** Makes sure of a durable snapshot at or after an offset. The derived files may stay behind, as on a full disk. */
  async snapshotFrom(logOffset: number): Promise<void> {
    if (this.#snapshot.at >= logOffset) return;
    const failure = await this.checkpoint().catch((error: unknown) => error);
    if (this.#snapshot.at < logOffset) throw failure ?? stopping();
  }

  compactIndex(): void {
    this.#compact.wake();
  }

  /** Before a clean stop: leaves every queue complete on disk, and the next start next to nothing to read. */
  async settle(): Promise<void> {
    if (this.#recordsSinceSnapshot > 0 || this.#dispatched < this.#snapshot.at) return this.checkpoint();
    await this.#dispatch.run();
    await this.#parts.queues.flush(this.#giveUp.signal);
    await this.#record(true);
  }

  /** Ends the writing of queues early. The next start derives them again. */
  giveUp(reason: unknown): void {
    this.#giveUp.abort(reason);
  }

  #record(durable: boolean): Promise<void> {
    const { log, file } = this.#parts;
    const highWater = Math.max(this.#openedAtOffset, this.#settled);
    return file.write({ flushed: log.files.flushedOffset, highWater, dispatched: this.#dispatched }, durable);
  }

  /** The log below this is flushed and acknowledged, so no crash or change of leader can remove it. */
  get #settled(): number {
    return Math.min(this.#parts.log.files.flushedOffset, this.#parts.log.highWater);
  }

  #isDue(): boolean {
    const { log, queues, index, clock } = this.#parts;
    const bytes = log.end - this.#snapshot.at;
    if (bytes < this.#snapshot.bytes * LOG_BYTES_PER_SNAPSHOT_BYTE || clock.elapsed() < this.#retryAtMs)
      return false;
    if (index.unwrittenCount >= MOST_RECORDS_BETWEEN_SNAPSHOTS) return true;
    const spread = Math.min(MOST_RECORDS_BETWEEN_SNAPSHOTS, queues.dirtyCount * RECORDS_PER_DIRTY_QUEUE);
    const slack = Math.max(1, spread / RECORDS_BETWEEN_SNAPSHOTS);
    return (
      bytes >= BYTES_BETWEEN_SNAPSHOTS * slack ||
      this.#recordsSinceSnapshot >= RECORDS_BETWEEN_SNAPSHOTS * slack
    );
  }

  /** The later the flushed position that recovery knows, the less damage it can mistake for a torn tail. */
  async #markFlushed(): Promise<void> {
    const nowMs = this.#parts.clock.elapsed();
    const durable = nowMs - this.#markedDurablyAtMs >= DURABLE_MARK_MS;
    this.#markArmed = false;
    if (durable) this.#markedDurablyAtMs = nowMs;
    else this.#mark.wakeIn(DURABLE_MARK_MS);
    await this.#record(durable);
  }

  async #takeCheckpoint(): Promise<void> {
    const { queues, index, clock } = this.#parts;
    const wanted = this.#snapshotWanted;
    this.#snapshotWanted = false;
    this.#busy = true;
    try {
      if (wanted) await this.#writeSnapshot();
      const { at } = this.#snapshot;
      if (at === this.#dispatched) return;
      await queues.write(this.#settled, 1, this.#giveUp.signal);
      await queues.flush(this.#giveUp.signal);
      await index.write(at);
      this.#dispatched = at;
      await this.#record(true);
      this.compactIndex();
    } catch (error) {
      // Only the derived files are tried again: more snapshots would eat what room there is.
      this.#retryAtMs = clock.elapsed() + RETRY_MS;
      this.#checkpoint.wakeIn(RETRY_MS);
      throw error;
    } finally {
      this.#busy = false;
    }
  }

  async #writeSnapshot(): Promise<void> {
    const { log, writer, flusher, queues, capture } = this.#parts;
    const snapshot = capture();
    const recordsBefore = log.records;
    const parts = await snapshotParts(snapshot, log.files.fileSize);
    const records = recordsBefore + parts.length;
    const queue = queues.of(CONTROL_TOPIC.snapshot, 0);
    for (let from = 0; from < parts.length; from += SNAPSHOT_PARTS_AT_ONCE) {
      if (from > 0) await nextTurn();
      const some = parts.slice(from, from + SNAPSHOT_PARTS_AT_ONCE);
      await Promise.all(some.map((part) => writer.write("control", () => log.append(queue, part))));
    }
    await flusher.flushAll();
    this.#snapshot = { at: snapshot.at, records, bytes: parts.reduce((sum, part) => sum + part.size, 0) };
  }
}
