import { systemClock } from "../runtime/clock.ts";
import { BrokerError } from "../runtime/errors.ts";
import { formatSize, KIB } from "../runtime/units.ts";

const SMALL_BODY_BYTES = 64 * KIB;
const TRUSTED_SHARE = 1 / 4;
const STALL_MS = 30_000;

export interface BodyLimit {
  readonly limitBytes: number;
  tooLarge(): BrokerError;
}

/** The bytes of all request bodies in memory. */
export interface BodyBudget {
  readonly limitBytes: number;
  usedBytes: number;
}

/** Reads one request's body, and charges the budget for it until `release`. */
export class BodyReader {
  readonly #budget: BodyBudget;
  #chargedBytes = 0;

  constructor(budget: BodyBudget) {
    this.#budget = budget;
  }

  read(request: Request, limit: BodyLimit): Promise<Uint8Array> {
    const declaredBytes = Number(request.headers.get("content-length") ?? Number.NaN);
    if (declaredBytes > limit.limitBytes) throw limit.tooLarge();
    // Reading in one call is much faster, but charges for bytes that may never come. So it gets part of the budget.
    const { usedBytes, limitBytes } = this.#budget;
    const isAffordable =
      declaredBytes <= SMALL_BODY_BYTES || usedBytes + declaredBytes <= limitBytes * TRUSTED_SHARE;
    if (!isAffordable) return this.#readStream(request, limit);
    this.#charge(declaredBytes);
    return request.bytes().catch(cutShort);
  }

  release(): void {
    this.#budget.usedBytes -= this.#chargedBytes;
    this.#chargedBytes = 0;
  }

  async #readStream(request: Request, limit: BodyLimit): Promise<Uint8Array> {
    const reader = request.body?.getReader();
    if (!reader) return new Uint8Array();
    // One growing buffer: a list of chunks would cost far more than its bytes if each held only a few.
    let buffer = new ArrayBuffer(0);
    let length = 0;
    try {
      for (let chunk = await nextChunk(reader); chunk; chunk = await nextChunk(reader)) {
        const end = length + chunk.length;
        if (end > limit.limitBytes) throw limit.tooLarge();
        this.#charge(chunk.length);
        if (end > buffer.byteLength) buffer = buffer.transfer(Math.min(2 * end, limit.limitBytes));
        new Uint8Array(buffer).set(chunk, length);
        length = end;
      }
    } catch (error) {
      reader.cancel().catch(() => {}); // It rejects only with the failure that is thrown here.
      throw error;
    }
    return new Uint8Array(buffer, 0, length);
  }

  #charge(bytes: number): void {
    const budget = this.#budget;
    // A request that is alone always passes, or it could never be sent.
    if (budget.usedBytes + bytes > budget.limitBytes && budget.usedBytes > this.#chargedBytes) {
      throw new BrokerError("overloaded", {
        problem: `The requests under way already hold ${formatSize(budget.usedBytes)} of bodies`,
        remedy: "try again shortly, or send fewer at a time",
      });
    }
    budget.usedBytes += bytes;
    this.#chargedBytes += bytes;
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

function cutShort(cause: unknown): never {
  throw new BrokerError("invalid_request", {
    problem: "The request's body stopped before its end",
    remedy: `send it again, with no pause longer than ${STALL_MS / 1000} s`,
    cause,
  });
}
