import { setMaxListeners } from "node:events";
import type { Socket } from "node:net";
import process from "node:process";
import { type Clock, systemClock } from "../../runtime/clock.ts";
import { messageOf, stopping } from "../../runtime/errors.ts";
import { logger } from "../../runtime/logging.ts";
import { Mutex } from "../../runtime/mutex.ts";
import { PeerBudget, Share } from "../../runtime/peer-budget.ts";
import { KIB, MIB } from "../../runtime/units.ts";
import type { Host } from "../adapter/records.ts";
import { hostOf, type OwnAddress } from "./addresses.ts";
import { encodeHead, FLAG, type Frame, FrameReader, type Reply } from "./frame.ts";

const log = logger("remoting");

/** Past either of these the connection is not read, so that its client waits and memory does not grow. */
const MOST_UNSENT_BYTES = 2 * MIB;
const MOST_UNANSWERED_BYTES = 32 * MIB;
/** What a request costs beyond its frame. */
const REQUEST_BYTES = KIB;
/**
 * A socket reports a write only when all of it has gone. Writes are cut to this size, so that a slow client shows
 * progress.
 */
const WRITE_BYTES = 256 * KIB;
const READS_AT_ONCE = 8;
/** Set aside for a read until the size of its reply is known. */
const READ_BYTES = 4 * MIB;

/** Over all connections of the process: replies that clients have yet to read, and frames that have yet to end. */
export const UNREAD_REPLIES: PeerBudget = new PeerBudget(128 * MIB, systemClock);
export const PARTIAL_FRAMES: PeerBudget = new PeerBudget(128 * MIB, systemClock);

/** Undefined leaves the request unanswered. It never rejects. */
export type Answerer = (request: Frame, connection: Connection) => Promise<Reply | undefined>;

/** One client's socket: frames in, replies out in any order, and bounds on what either may hold. */
export class Connection {
  /** The client's address. */
  readonly peer: Host;
  readonly peerAddress: string;
  readonly own: OwnAddress;
  /** Keeps sends in order while one of them waits for its topic to be made. */
  readonly sendMutex = new Mutex();
  /** The topic that this client last found no route for. */
  unrouted: string | undefined;
  heardAtMs: number;
  readonly #socket: Socket;
  readonly #answer: Answerer;
  readonly #clock: Clock;
  readonly #reader = new FrameReader();
  readonly #closed = new AbortController();
  /** Ends the pulls that are waiting for messages. */
  readonly #leaving = new AbortController();
  readonly #replies = new Share();
  readonly #frames = new Share();
  #unread: Iterator<Frame>[] = [];
  #isPaused = false;
  #outgoing: Uint8Array[] = [];
  #isWriting = false;
  #unsentBytes = 0;
  #unansweredBytes = 0;
  #reads = 0;
  #waitingReads: (() => void)[] = [];

  constructor(socket: Socket, own: OwnAddress, answer: Answerer, clock: Clock) {
    this.#socket = socket;
    this.#answer = answer;
    this.#clock = clock;
    this.own = own;
    this.peer = hostOf(socket.remoteAddress, socket.remotePort);
    this.peerAddress = `${socket.remoteAddress?.replace(/^::ffff:/, "")}:${socket.remotePort}`;
    this.heardAtMs = clock.elapsed();
    setMaxListeners(0, this.#leaving.signal);
    socket.setNoDelay(true);
    socket.on("data", (chunk: Buffer) => this.#receive(chunk));
    socket.on("error", () => this.close());
    socket.on("close", () => this.close());
  }

  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  get leaving(): AbortSignal {
    return this.#leaving.signal;
  }

  get isCongested(): boolean {
    return this.#unsentBytes >= MOST_UNSENT_BYTES;
  }

  /** A waiting pull must not use up the room that the requests behind it need. */
  get canWait(): boolean {
    return this.#unansweredBytes < MOST_UNANSWERED_BYTES / 2;
  }

  /** Sends the client a one-way request. It may be dropped, since each kind is either repeated or optional. */
  notify(request: Reply): void {
    if (!this.isCongested) this.#write(request, 0, FLAG.oneWay, false);
  }

  /** Runs work that reads records: a few at a time, and none while earlier ones wait to be sent. */
  readonly pace = async <T>(read: () => Promise<T>): Promise<T> => {
    if (this.#waitingReads.length > 0 || !this.#hasRoomToRead)
      await new Promise<void>((start) => this.#waitingReads.push(start));
    else this.#reads++;
    const reserved = new Share();
    try {
      this.leaving.throwIfAborted();
      if (!UNREAD_REPLIES.take(reserved, READ_BYTES))
        await UNREAD_REPLIES.wait(reserved, READ_BYTES, this.leaving);
      return await read();
    } finally {
      // By the next tick, its reply is counted as unsent.
      process.nextTick(this.#endRead, reserved);
    }
  };

  /** Takes no more requests, and closes once those under way are answered. */
  finish(): void {
    this.#leaving.abort(stopping());
    this.#unread = [];
    this.#carryOn();
  }

  close(): void {
    if (this.closed.aborted) return;
    this.#socket.destroy();
    this.#outgoing = [];
    this.#closed.abort();
    this.finish();
    UNREAD_REPLIES.release(this.#replies);
    PARTIAL_FRAMES.release(this.#frames);
  }

  readonly #cutOff = (): void => {
    log.warn("Closed the connection of {peer}: it had stalled, and others needed its memory", {
      peer: this.peerAddress,
    });
    this.close();
  };

  get #hasRoomToRead(): boolean {
    return this.leaving.aborted || (this.#reads < READS_AT_ONCE && !this.isCongested);
  }

  readonly #endRead = (reserved: Share): void => {
    UNREAD_REPLIES.release(reserved);
    this.#reads--;
    this.#carryOn();
  };

  #receive(chunk: Buffer): void {
    if (this.leaving.aborted) return;
    this.heardAtMs = this.#clock.elapsed();
    this.#unread.push(this.#reader.read(chunk));
    PARTIAL_FRAMES.force(this.#frames, chunk.length);
    PARTIAL_FRAMES.noteProgress(this.#frames, chunk.length);
    this.#carryOn();
  }

  #carryOn(): void {
    while (this.#waitingReads.length > 0 && this.#hasRoomToRead) {
      this.#reads++;
      this.#waitingReads.shift()?.();
    }
    if (this.leaving.aborted) {
      if (this.#unansweredBytes + this.#unsentBytes === 0) this.close();
      return;
    }
    try {
      while (this.#unread[0] && !this.isCongested && this.#unansweredBytes < MOST_UNANSWERED_BYTES) {
        const next = this.#unread[0].next();
        if (next.done) this.#unread.shift();
        else this.#serve(next.value);
      }
    } catch (error) {
      log.warn("Closed the connection of {peer}: {reason}", {
        peer: this.peerAddress,
        reason: messageOf(error),
      });
      this.close();
      return;
    }
    // A frame that is slow to end is not the client's fault while the broker has paused reading.
    if (this.#frames.bytes === 0 || this.#unread.length > 0) PARTIAL_FRAMES.unwatch(this.#frames);
    else PARTIAL_FRAMES.watch(this.#frames, this.#cutOff);
    if (this.#isPaused === this.#unread.length > 0) return;
    this.#isPaused = !this.#isPaused;
    if (this.#isPaused) this.#socket.pause();
    else this.#socket.resume();
  }

  #serve(request: Frame): void {
    PARTIAL_FRAMES.release(this.#frames, this.#frames.bytes - request.sizeBytes);
    if (request.flag & FLAG.reply) return;
    const bytes = request.sizeBytes + REQUEST_BYTES;
    this.#unansweredBytes += bytes;
    this.#answer(request, this).then((reply) => {
      this.#unansweredBytes -= bytes;
      if (reply && !(request.flag & FLAG.oneWay))
        this.#write(reply, request.opaque, FLAG.reply, request.isBinary);
      if (this.#isPaused || this.leaving.aborted) this.#carryOn();
    });
  }

  #write(reply: Reply, opaque: number, flag: number, isBinary: boolean): void {
    if (this.closed.aborted) return;
    // The answers to all who shared a flush go out in one write.
    if (this.#outgoing.length === 0) process.nextTick(this.#flush);
    const head = encodeHead(reply, opaque, flag, isBinary);
    this.#outgoing.push(head);
    if (reply.body) this.#outgoing.push(...reply.body);
    const bytes = head.readInt32BE(0) + 4;
    this.#unsentBytes += bytes;
    UNREAD_REPLIES.watch(this.#replies, this.#cutOff);
    UNREAD_REPLIES.force(this.#replies, bytes);
  }

  readonly #flush = (): void => {
    const pieces = this.#outgoing;
    if (pieces.length === 0 || this.#isWriting) return;
    this.#outgoing = [];
    this.#send(pieces.length === 1 ? (pieces[0] as Uint8Array) : Buffer.concat(pieces));
  };

  #send(bytes: Uint8Array, from = 0): void {
    const step = bytes.subarray(from, from + WRITE_BYTES);
    this.#isWriting = true;
    this.#socket.write(step, () => {
      if (this.closed.aborted) return;
      UNREAD_REPLIES.noteProgress(this.#replies, step.length);
      if (from + step.length < bytes.length) return this.#send(bytes, from + step.length);
      this.#isWriting = false;
      this.#unsentBytes -= bytes.length;
      UNREAD_REPLIES.release(this.#replies, this.#unsentBytes);
      this.#flush();
      this.#carryOn();
    });
  }
}
