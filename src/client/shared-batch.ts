import type { BatchMessage, BatchOptions } from "../api/types.ts";
import { nextTurn } from "../runtime/clock.ts";
import { deferred } from "../runtime/deferred.ts";
import { Frame, FrameWriter } from "./frame.ts";
import { addBatch, isContentRefusal } from "./requests.ts";
import type { Result } from "./retried-send.ts";

interface Member extends PromiseWithResolvers<Result[]> {
  /** Its messages' indexes in the frame. */
  readonly start: number;
  readonly end: number;
}

/** Whether a batch is stored just the same as a part of a larger one: none of it is looked up, deferred or for a queue that may be missing. */
export function canShare(messages: readonly BatchMessage[], options: BatchOptions | undefined): boolean {
  if (options !== undefined || messages.length === 0) return false;
  return messages.every(
    (each) => (each?.idempotencyKey ?? each?.delay ?? each?.at ?? each?.prepare ?? each?.queue) === undefined,
  );
}

/** Batches that go as one. Since all of them are stored or none is, each is still all or nothing. */
export class SharedBatch {
  readonly frame: FrameWriter;
  readonly #members: Member[] = [];

  /** Undefined once it is closed. */
  #closing: PromiseWithResolvers<void> | undefined = deferred();

  constructor(expectedBytes: number) {
    this.frame = new FrameWriter(expectedBytes);
    void nextTurn().then(() => this.close());
  }

  get isOpen(): boolean {
    return this.#closing !== undefined;
  }

  /** It takes no more, and may leave. That happens at the end of the turn, or sooner to stay ahead of a later call. */
  close(): void {
    this.#closing?.resolve();
    this.#closing = undefined;
  }

  /** Copies the bodies. If a message cannot travel, it throws and adds none. */
  add(messages: readonly BatchMessage[]): Promise<Result[]> {
    const { frame } = this;
    const start = frame.count;
    frame.allOrNone(() => addBatch(frame, messages, true));
    const member = { ...deferred<Result[]>(), start, end: frame.count };
    this.#members.push(member);
    return member.promise;
  }

  /** Once it is closed, answers every member. It never rejects. */
  async deliver(send: (frame: Uint8Array) => Promise<Result[]>): Promise<void> {
    if (this.#closing) await this.#closing.promise;
    const bytes = this.frame.finish();
    try {
      const results = await send(bytes);
      for (const { start, end, resolve } of this.#members) resolve(results.slice(start, end));
    } catch (error) {
      const whole = isContentRefusal(error) && this.#members.length > 1 && new Frame(bytes);
      for (const { start, end, resolve, reject } of this.#members) {
        if (whole) await send(whole.part(start, end)).then(resolve, reject);
        else reject(error);
      }
    }
  }
}
