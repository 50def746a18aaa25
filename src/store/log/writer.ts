import { BoundedQueue } from "../../runtime/bounded-queue.ts";
import type { Clock } from "../../runtime/clock.ts";
import { BrokerError } from "../../runtime/errors.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { explainFailure } from "../disk/files.ts";
import { type CommitLog, NoRoom } from "./commit-log.ts";
import type { Flusher } from "./flusher.ts";

const MAX_HELD_WRITERS = 100_000;
const OFFER_TIMEOUT_MS = 1000;

/** A `send` adds data. A `control` write keeps the store running, and is still taken when sends are not. */
export type WriteKind = "send" | "control";

interface Held {
  readonly operation: () => unknown;
  readonly kind: WriteKind;
  readonly resolve: (result: unknown) => void;
  readonly reject: (error: unknown) => void;
}

export interface WriterOptions {
  readonly maxPendingBytes: number;
  readonly scheduler: Scheduler;
  readonly clock: Clock;
}

/**
 * Lets writes into the log in the order they came. A write runs at once when it can. Otherwise it waits,
 * for a flush or for blocks, in a bounded queue, and when that stays full it is refused as overloaded.
 */
export class Writer {
  readonly #log: CommitLog;
  readonly #flusher: Flusher;
  readonly #queue: BoundedQueue<Held>;
  readonly #task: Task;
  /** Those in the queue, those waiting to enter it, and the one being served. */
  #heldCount = 0;
  #stopped: BrokerError | undefined;
  #closed: BrokerError | undefined;

  constructor(log: CommitLog, flusher: Flusher, { maxPendingBytes, scheduler, clock }: WriterOptions) {
    this.#log = log;
    this.#flusher = flusher;
    this.#queue = new BoundedQueue({ maxCount: MAX_HELD_WRITERS, maxBytes: maxPendingBytes }, clock);
    this.#task = scheduler.schedule("admit-writers", () => this.#serveHeld());
  }

  /** The error that a write of this kind would get now, if any. */
  refusal(kind: WriteKind): BrokerError | undefined {
    return this.#flusher.failure ?? (kind === "send" ? this.#stopped : this.#closed);
  }

  /**
   * Runs `operation`, and resolves to its result when what it appended is acknowledged. It must be
   * synchronous, append at most once, and change nothing before it has appended: an append that finds no
   * room throws, and the operation is run again later. `bytes` is about what it holds in memory.
   */
  write<T>(kind: WriteKind, bytes: number, operation: () => T): Promise<T> {
    const refusal = this.refusal(kind);
    if (refusal) return Promise.reject(refusal);
    if (this.#heldCount === 0 && this.#flusher.hasWindow) {
      try {
        return this.#flusher.acknowledge(operation());
      } catch (error) {
        if (!(error instanceof NoRoom)) return Promise.reject(error);
      }
    }
    return this.#hold(kind, bytes, operation);
  }

  /** Refuses later sends, and resolves when every write that came before has been answered. */
  async stop(reason: BrokerError): Promise<void> {
    this.#stopped = reason;
    while (this.#heldCount > 0) await this.#task.run();
    await this.#flusher.acknowledge(undefined).catch(() => {});
  }

  /** Like `stop`, for control writes too. */
  close(reason: BrokerError): Promise<void> {
    this.#closed = reason;
    return this.stop(reason);
  }

  #hold<T>(kind: WriteKind, bytes: number, operation: () => T): Promise<T> {
    this.#heldCount++;
    this.#task.wake();
    return new Promise((resolve, reject) => {
      const held = { operation, kind, resolve: resolve as Held["resolve"], reject };
      this.#queue.offer(held, bytes, OFFER_TIMEOUT_MS).then((accepted) => {
        if (accepted) return;
        this.#heldCount--;
        reject(overloaded());
      });
    });
  }

  async #serveHeld(): Promise<void> {
    for (let held = await this.#queue.take(0); held; held = await this.#queue.take(0)) {
      try {
        await this.#serve(held);
      } catch (error) {
        held.reject(explainFailure(error));
      }
      this.#heldCount--;
    }
  }

  async #serve({ operation, resolve }: Held): Promise<void> {
    for (;;) {
      if (this.#flusher.failure) throw this.#flusher.failure;
      if (!this.#flusher.hasWindow) {
        await this.#flusher.flushAll();
        continue;
      }
      try {
        return resolve(this.#flusher.acknowledge(operation()));
      } catch (error) {
        if (!(error instanceof NoRoom)) throw error;
        await this.#log.allocator.prepare(error.bytes);
      }
    }
  }
}

function overloaded(): BrokerError {
  return new BrokerError("overloaded", {
    problem: "Writes are arriving faster than the disk takes them, and this one was not written",
    remedy: "try again shortly, with fewer in flight",
  });
}
