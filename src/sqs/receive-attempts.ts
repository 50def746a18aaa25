/** Remembers what a FIFO receive returned, for a caller that lost the answer and repeats its `ReceiveRequestAttemptId`. */
import { LruCache } from "../runtime/lru-cache.ts";
import { MIB } from "../runtime/units.ts";
import type { Received } from "./received.ts";

const WINDOW_MS = 5 * 60_000;
const CACHE_BYTES = 32 * MIB;
/** More than a message takes beside its body and attributes. */
const MESSAGE_BYTES = 1024;

interface Attempt {
  readonly messages: readonly Received[];
  readonly untilMs: number;
  readonly state: { isIntact: boolean };
}

export class ReceiveAttempts {
  readonly #byId = new LruCache<Attempt>(CACHE_BYTES);
  /** It holds no messages, so that they leave memory with their attempt. */
  readonly #byHandle = new LruCache<Attempt["state"]>(CACHE_BYTES);

  remember(topic: string, id: string, messages: readonly Received[], elapsedMs: number): void {
    const state = { isIntact: true };
    let bytes = 0;
    for (const { ReceiptHandle = "", Body = "", MessageAttributes } of messages) {
      this.#byHandle.set(ReceiptHandle, state, MESSAGE_BYTES);
      bytes += MESSAGE_BYTES + 2 * (Body.length + JSON.stringify(MessageAttributes ?? "").length);
    }
    this.#byId.set(`${topic} ${id}`, { messages, untilMs: elapsedMs + WINDOW_MS, state }, bytes);
  }

  find(topic: string, id: string, elapsedMs: number): readonly Received[] | undefined {
    const attempt = this.#byId.get(`${topic} ${id}`);
    return attempt?.state.isIntact && elapsedMs < attempt.untilMs ? attempt.messages : undefined;
  }

  /** A delete or a change of visibility shows that the answer arrived, so it is not given again. */
  noteUsed(handle: string): void {
    const state = this.#byHandle.get(handle);
    if (state) state.isIntact = false;
  }
}
