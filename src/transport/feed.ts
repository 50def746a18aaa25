import { systemClock } from "../runtime/clock.ts";
import type { PeerBudget, Share } from "../runtime/peer-budget.ts";
import { KIB } from "../runtime/units.ts";
import { chunkOf } from "./listen.ts";

/**
 * An answer this small is not charged to the budget. Charging needs a stream, which makes an ordinary page cost a
 * third more. It is safe, because a connection has one answer at a time, and its socket's buffer holds as much.
 */
export const SMALL_ANSWER_BYTES = 256 * KIB;
/** A slow reader gets small chunks, so that its progress shows. Chunks grow while each is read within `QUICK_MS`. */
const LEAST_CHUNK_BYTES = 128 * KIB;
const QUICK_MS = 50;
/** Text and not an `Error`, since the runtimes print it, and a stack trace would look like a crash. */
const CUT_OFF = "keelmq closed a connection whose client had stopped reading, to free the answer's memory";

type Controller = ReadableStreamDefaultController<Uint8Array>;

/**
 * Feeds a response's stream a chunk at a time. Given a whole body, the runtime would buffer it for as long as the
 * client takes, and the budget could not tell when that memory is free.
 */
export class Feed {
  readonly #budget: PeerBudget;
  readonly #share: Share;
  readonly #controller: Controller;
  readonly #onCut: (() => void) | undefined;
  #rest: Uint8Array | undefined;
  #lastChunkBytes = 0;
  #lastChunkAtMs = 0;

  constructor(budget: PeerBudget, share: Share, controller: Controller, onCut?: () => void) {
    this.#budget = budget;
    this.#share = share;
    this.#controller = controller;
    this.#onCut = onCut;
  }

  get isEmpty(): boolean {
    return !this.#rest?.length;
  }

  /** The share must have been charged for the bytes. */
  load(bytes: Uint8Array): void {
    this.#rest = bytes;
    if (this.#share.bytes > 0) this.#budget.watch(this.#share, this.#cut);
  }

  /** Call it when the runtime asks for more, which means that the last chunk was sent. False if nothing is left. */
  writeChunk(): boolean {
    const rest = this.#rest;
    if (!rest?.length) {
      this.drop();
      return false;
    }
    const nowMs = systemClock.elapsed();
    const quickBytes = nowMs - this.#lastChunkAtMs < QUICK_MS ? 4 * this.#lastChunkBytes : 0;
    const chunk = chunkOf(rest, Math.max(quickBytes, LEAST_CHUNK_BYTES));
    this.#budget.noteProgress(this.#share, this.#lastChunkBytes);
    this.#lastChunkBytes = chunk.length;
    this.#lastChunkAtMs = nowMs;
    this.#rest = rest.subarray(chunk.length);
    this.#controller.enqueue(chunk);
    return true;
  }

  drop(): void {
    this.#rest = undefined;
    this.#budget.release(this.#share);
  }

  readonly #cut = (): void => {
    this.drop();
    this.#controller.error(CUT_OFF);
    this.#onCut?.();
  };
}

/** A stream of one body, for which `share` has been charged. */
export function streamOf(body: Uint8Array, budget: PeerBudget, share: Share): ReadableStream<Uint8Array> {
  let feed!: Feed;
  // No callback may refer to `body`, or it would stay in memory after a stalled client is cut off.
  const stream = new ReadableStream<Uint8Array>(
    {
      start(controller) {
        feed = new Feed(budget, share, controller);
      },
      pull(controller) {
        if (!feed.writeChunk()) controller.close();
      },
      cancel: () => feed.drop(),
    },
    { highWaterMark: 0 },
  );
  feed.load(body);
  return stream;
}
