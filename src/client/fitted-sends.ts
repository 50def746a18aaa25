import { BrokerError } from "../runtime/errors.ts";
import { KIB } from "../runtime/units.ts";
import { isTooLargeForProxy } from "./foreign-answers.ts";
import { Frame } from "./frame.ts";
import { type Result, type SendRequest, sendWithRetries } from "./retried-send.ts";
import type { Transport } from "./transport.ts";

/** A smaller request is always tried whole, so that one stray 413 cannot end all merging. */
const ALWAYS_TRIED_BYTES = 64 * KIB;

/** Sends a merged request in as many parts as a proxy's limit on its size demands, one after the other. */
export class FittedSends {
  readonly #transport: Transport;
  /** Half of the smallest merged request that a proxy has refused. */
  #fittingBytes = Number.POSITIVE_INFINITY;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  /** Gives a result for each of the frame's `count` messages. */
  async send(request: SendRequest, count: number): Promise<Result[]> {
    const bytes = request.frame.length;
    if (count === 1 || bytes <= this.#fittingBytes) {
      try {
        return await sendWithRetries(this.#transport, request);
      } catch (error) {
        if (!(error instanceof BrokerError)) throw error;
        if (count === 1 || !isTooLargeForProxy(error)) return Array(count).fill(error);
        this.#fittingBytes = Math.max(ALWAYS_TRIED_BYTES, Math.min(this.#fittingBytes, bytes / 2));
      }
    }
    const whole = new Frame(request.frame);
    const half = count >> 1;
    const first = await this.send({ ...request, frame: whole.part(0, half) }, half);
    return first.concat(await this.send({ ...request, frame: whole.part(half, count) }, count - half));
  }
}
