import { systemClock } from "../runtime/clock.ts";
import { BrokerError } from "../runtime/errors.ts";
import { PeerBudget, Share } from "../runtime/peer-budget.ts";
import { formatSize, KIB } from "../runtime/units.ts";
import { decodeBody, encodingOf } from "./content-encoding.ts";

const SMALL_BODY_BYTES = 64 * KIB;
const PREPAID_FRACTION = 1 / 4;
const STALL_MS = 30_000;

export interface BodyLimit {
  readonly limitBytes: number;
  tooLarge(): BrokerError;
  /** Whether, given the request's query, the body is wanted as it came, whatever its `Content-Encoding`. */
  staysEncoded?(query: unknown): boolean;
}

/** The bytes of all request bodies in memory. */
export class BodyBudget extends PeerBudget {
  /** The part that was charged in advance, by `Content-Length`, for bodies that have yet to arrive. */
  prepaidBytes = 0;
}

/** Reads one request's body, and charges the budget for it until `release`. */
export class BodyReader {
  readonly #budget: BodyBudget;
  readonly #share = new Share();

  constructor(budget: BodyBudget) {
    this.#budget = budget;
  }

  /** The limit holds for the body both as it came and as decoded. */
  async read(request: Request, limit: BodyLimit, query?: unknown): Promise<Uint8Array> {
    const bytes = await this.#receive(request, limit);
    const encoding = encodingOf(request);
    if (encoding === undefined || limit.staysEncoded?.(query)) return bytes;
    return decodeBody(encoding, bytes, (pieceBytes, totalBytes) => {
      if (totalBytes > limit.limitBytes) throw limit.tooLarge();
      if (!this.#charge(pieceBytes, totalBytes)) throw noRoom(this.#budget);
    });
  }

  release(): void {
    this.#budget.release(this.#share);
  }

  async #receive(request: Request, limit: BodyLimit): Promise<Uint8Array> {
    const declaredBytes = Number(request.headers.get("content-length") ?? Number.NaN);
    if (declaredBytes > limit.limitBytes) throw limit.tooLarge();
    // Reading in one call is much faster, but charges for bytes that may never come, and cannot be cut off.
    // So it gets only part of the budget.
    const budget = this.#budget;
    const isPrepaid =
      budget.prepaidBytes + declaredBytes <= budget.limitBytes * PREPAID_FRACTION &&
      this.#charge(declaredBytes, declaredBytes);
    if (!isPrepaid) return this.#readStream(request, limit, declaredBytes);
    budget.prepaidBytes += declaredBytes;
    try {
      return await request.bytes();
    } catch (cause) {
      return cutShort(cause);
    } finally {
      budget.prepaidBytes -= declaredBytes;
    }
  }

  async #readStream(request: Request, limit: BodyLimit, declaredBytes: number): Promise<Uint8Array> {
    const reader = request.body?.getReader();
    if (!reader) return new Uint8Array();
    // Cancelling fails only if the stream has failed, and the read reports that.
    const cancel = (): void => void reader.cancel().catch(() => {});
    let wasCut = false;
    this.#budget.watch(this.#share, () => {
      wasCut = true;
      cancel();
    });
    // One growing buffer: a list of chunks would cost far more than its bytes if each held only a few.
    let buffer = new ArrayBuffer(0);
    let length = 0;
    try {
      for (let chunk = await nextChunk(reader); chunk && !wasCut; chunk = await nextChunk(reader)) {
        const end = length + chunk.length;
        if (end > limit.limitBytes) throw limit.tooLarge();
        this.#budget.noteProgress(this.#share, chunk.length);
        if (!this.#charge(chunk.length, declaredBytes)) throw noRoom(this.#budget);
        if (end > buffer.byteLength)
          buffer = buffer.transfer(
            Math.min(2 * end, end <= declaredBytes ? declaredBytes : limit.limitBytes),
          );
        new Uint8Array(buffer).set(chunk, length);
        length = end;
      }
    } catch (error) {
      cancel();
      if (!wasCut) throw error;
    } finally {
      this.#budget.unwatch(this.#share);
    }
    // A cancelled stream ends just as a complete one does, so only this flag tells them apart.
    if (wasCut) throw tooSlow();
    return new Uint8Array(buffer, 0, length);
  }

  /** A small body, such as an acknowledgement, may take its room from an upload that is still arriving. */
  #charge(bytes: number, declaredBytes: number): boolean {
    return declaredBytes <= SMALL_BODY_BYTES
      ? this.#budget.seize(this.#share, bytes)
      : this.#budget.take(this.#share, bytes);
  }
}

function nextChunk(reader: ReadableStreamDefaultReader<Uint8Array>): Promise<Uint8Array | undefined> {
  return new Promise<Uint8Array | undefined>((resolve, reject) => {
    const cancel = systemClock.after(STALL_MS, reject);
    reader
      .read()
      .then(({ value }) => resolve(value), reject)
      .finally(cancel);
  }).catch(cutShort);
}

function noRoom({ usedBytes }: BodyBudget): BrokerError {
  return new BrokerError("overloaded", {
    problem: `The requests under way already hold ${formatSize(usedBytes)} of bodies`,
    remedy: "try again shortly, or send fewer at a time",
  });
}

function tooSlow(): BrokerError {
  return new BrokerError("overloaded", {
    problem: "This request's body was arriving slowest when others needed its memory",
    remedy: "send it again shortly, without pauses",
  });
}

function cutShort(cause: unknown): never {
  throw new BrokerError("invalid_request", {
    problem: "The request's body stopped before its end",
    remedy: `send it again, with no pause longer than ${STALL_MS / 1000} s`,
    cause,
  });
}
