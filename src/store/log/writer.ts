import { Backlog } from "../../runtime/backlog.ts";
import { BoundedQueue } from "../../runtime/bounded-queue.ts";
import type { Clock } from "../../runtime/clock.ts";
import { BrokerError, messageOf } from "../../runtime/errors.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import { MIB } from "../../runtime/units.ts";
import { explainFailure, isOutOfSpace } from "../disk/files.ts";
import type { Draft } from "../format/encoder.ts";
import { NoRoom } from "./allocator.ts";
import type { CommitLog } from "./commit-log.ts";
import type { Flusher } from "./flusher.ts";

const MAX_WAITING_WRITES = 1_000_000;
/** What a waiting writer costs beyond its message. */
const WRITER_BYTES = 128;
const OFFER_TIMEOUT_MS = 1000;
/** How much may wait to enter the queue. A burst of sends made in one turn must fit, whatever `maxPending` is. */
const BURST_BYTES = 192 * MIB;
/** What a waiting message's draft, promises and timer take, roughly. */
const MESSAGE_BYTES = 512;

/** Senders' data on its way into the log: a draft, or a whole request's. */
export type Payload = Pick<Draft, "bodyBytes" | "propertiesBytes" | "copyBody">;

/** The memory that a message holds while it waits. */
export function waitingBytesOf(draft: Payload): number {
  return draft.bodyBytes + draft.propertiesBytes + MESSAGE_BYTES;
}

/** A `send` adds data. A `control` write keeps the store running, and is still taken when sends are not. */
export type WriteKind = "send" | "control";

/** What the writer needs to know about free space. */
export interface Room {
  readonly refusal: BrokerError | undefined;
  readonly clearUntil: number;
  releaseReserve(): Promise<boolean>;
}

export interface WriterOptions {
  readonly maxPendingBytes: number;
  readonly scheduler: Scheduler;
  readonly clock: Clock;
  readonly room: Room;
  /** Brings `room` up to date, after deleting what may go. */
  readonly makeRoom: (starved?: boolean) => Promise<void>;
}

interface WaitingWrite {
  readonly operation: () => unknown;
  readonly backlogBytes: number;
  readonly resolve: (result: unknown) => void;
  readonly reject: (error: unknown) => void;
}

/** Each kind waits in a queue of its own, because making room for a send takes control writes. */
interface WriteQueue {
  readonly waiting: BoundedQueue<WaitingWrite>;
  readonly task: Task;
  /** The writes in `waiting`, those waiting to enter it, and the one being served. */
  count: number;
  closed: BrokerError | undefined;
}

/**
 * Lets writes into the log in the order they came. A write runs at once when it can. Otherwise it waits,
 * for a flush or for blocks, in a bounded queue, and when that stays full it is refused as overloaded.
 */
export class Writer {
  /** All the messages that wait: in the queue, to enter it, or with a caller that has yet to write them. */
  readonly backlog: Backlog;
  readonly #log: CommitLog;
  readonly #flusher: Flusher;
  readonly #room: Room;
  readonly #makeRoom: WriterOptions["makeRoom"];
  readonly #sends: WriteQueue;
  readonly #controls: WriteQueue;
  #padding: Promise<unknown> | undefined;

  constructor(
    log: CommitLog,
    flusher: Flusher,
    { maxPendingBytes, scheduler, clock, room, makeRoom }: WriterOptions,
  ) {
    this.backlog = new Backlog(maxPendingBytes + BURST_BYTES);
    this.#log = log;
    this.#flusher = flusher;
    this.#room = room;
    this.#makeRoom = makeRoom;
    const queueOf = (kind: WriteKind): WriteQueue => {
      const waiting = new BoundedQueue<WaitingWrite>(
        { maxCount: MAX_WAITING_WRITES, maxBytes: maxPendingBytes },
        clock,
      );
      const task = scheduler.schedule(`admit-${kind}s`, () => this.#serveQueue(queue));
      const queue: WriteQueue = { waiting, task, count: 0, closed: undefined };
      return queue;
    };
    this.#sends = queueOf("send");
    this.#controls = queueOf("control");
  }

  /** The error that a send would get now, if any. */
  get refusal(): BrokerError | undefined {
    return this.#flusher.refusal ?? this.#sends.closed ?? this.#room.refusal;
  }

  /**
   * Runs `operation`, and resolves to its result when what it appended is acknowledged. It must be
   * synchronous, append at most once, and change nothing before it has appended: an append that finds no
   * room throws, and the operation is run again later. `payload` is the senders' data that it appends.
   * With `isInBacklog`, the caller has copied and counted it already.
   */
  write<T>(
    kind: WriteKind,
    operation: () => T,
    payload?: Payload | readonly Payload[],
    isInBacklog = false,
  ): Promise<T> {
    const queue = kind === "send" ? this.#sends : this.#controls;
    const refusal = this.#flusher.refusal ?? queue.closed;
    if (refusal) return Promise.reject(refusal);
    if (queue.count === 0 && !this.#padding && this.#flusher.hasWindow && this.#hasRoom(queue)) {
      try {
        return this.#flusher.acknowledge(operation());
      } catch (error) {
        if (!(error instanceof NoRoom)) return Promise.reject(error);
      }
    }
    const drafts = [payload ?? []].flat();
    if (isInBacklog) return this.#enqueue(queue, operation, drafts, 0);
    const backlogBytes = kind === "send" ? drafts.reduce((sum, draft) => sum + waitingBytesOf(draft), 0) : 0;
    const full = backlogBytes > 0 && this.backlog.refusal;
    if (full) return Promise.reject(full);
    for (const draft of drafts) draft.copyBody();
    return this.#enqueue(queue, operation, drafts, backlogBytes);
  }

  /** Ends the active segment early. Its padding is durable before the next segment holds anything. */
  async padSegment(): Promise<void> {
    await this.write("control", () => {
      this.#log.pad();
      const flushed = this.#flusher.flushAll();
      // A failure reaches every writer as the flusher's own.
      this.#padding = flushed.catch(() => {}).finally(() => (this.#padding = undefined));
    });
    await this.#padding;
  }

  /** Refuses later writes of a kind, and resolves when every one that came before has been answered. */
  async stop(kind: WriteKind, reason: BrokerError): Promise<void> {
    const queue = kind === "send" ? this.#sends : this.#controls;
    queue.closed = reason;
    while (queue.count > 0) await queue.task.run();
    await this.#flusher.acknowledge(undefined).catch(() => {});
  }

  #hasRoom(queue: WriteQueue): boolean {
    return queue === this.#controls || this.#log.end < this.#room.clearUntil;
  }

  #enqueue<T>(
    queue: WriteQueue,
    operation: () => T,
    drafts: readonly Payload[],
    backlogBytes: number,
  ): Promise<T> {
    const bytes = drafts.reduce((sum, draft) => sum + draft.bodyBytes + draft.propertiesBytes, WRITER_BYTES);
    this.backlog.add(backlogBytes);
    queue.count++;
    queue.task.wake();
    return new Promise((resolve, reject) => {
      const write = { operation, backlogBytes, resolve: resolve as WaitingWrite["resolve"], reject };
      queue.waiting
        .offer(write, bytes, queue === this.#sends ? OFFER_TIMEOUT_MS : undefined)
        .then((accepted) => {
          if (accepted) return;
          queue.count--;
          this.backlog.remove(backlogBytes);
          reject(overloaded());
        });
    });
  }

  async #serveQueue(queue: WriteQueue): Promise<void> {
    // If no room can be made, every write that is waiting then is refused at once. Later ones try again.
    let full: BrokerError | undefined;
    let toRefuse = 0;
    for (let write = queue.waiting.poll(); write; write = queue.waiting.poll()) {
      try {
        if (--toRefuse <= 0) full = undefined;
        if (!full && !this.#hasRoom(queue)) {
          await this.#makeRoom();
          full = this.#room.refusal;
          toRefuse = queue.count;
        }
        if (full) throw full;
        await this.#serve(queue, write);
      } catch (error) {
        write.reject(this.#flusher.failure ?? refusalFor(error));
      }
      queue.count--;
      this.backlog.remove(write.backlogBytes);
    }
  }

  async #serve(queue: WriteQueue, { operation, resolve }: WaitingWrite): Promise<void> {
    for (let firstTry = true; ; ) {
      if (this.#flusher.refusal) throw this.#flusher.refusal;
      if (this.#padding || !this.#flusher.hasWindow) {
        await (this.#padding ?? this.#flusher.makeWindow());
        continue;
      }
      try {
        return resolve(this.#flusher.acknowledge(operation()));
      } catch (error) {
        if (!(error instanceof NoRoom)) throw error;
        await this.#log.allocator.prepare(error).catch(async (failure: unknown) => {
          if (!isOutOfSpace(failure) || !firstTry) throw failure;
          if (queue === this.#controls && (await this.#room.releaseReserve())) return;
          firstTry = false;
          if (queue === this.#sends) await this.#makeRoom(true);
          if (queue === this.#sends && this.#room.refusal) throw this.#room.refusal;
        });
      }
    }
  }
}

/** Nothing was written, so unlike a failed flush this need not last: the next write tries again. */
function refusalFor(error: unknown): unknown {
  const explained = explainFailure(error);
  if (!(explained instanceof BrokerError && explained.code === "system_call_failed")) return explained;
  return new BrokerError("read_only", {
    problem: `The log cannot grow: ${messageOf(error)}`,
    remedy: "check the disk, and the limits of this process",
    cause: error,
  });
}

function overloaded(): BrokerError {
  return new BrokerError("overloaded", {
    problem: "Writes are arriving faster than the disk takes them, and this one was not written",
    remedy: "try again shortly, with fewer in flight",
  });
}
