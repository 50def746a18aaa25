import { checkObject } from "../api/arguments.ts";
import { LIMITS } from "../api/limits.ts";
import type { BatchMessage, BatchOptions, Body, SendOptions, Sent } from "../api/types.ts";
import { Backlog } from "../runtime/backlog.ts";
import { nextTurn, systemClock } from "../runtime/clock.ts";
import { deferred } from "../runtime/deferred.ts";
import { BrokerError } from "../runtime/errors.ts";
import { MIB } from "../runtime/units.ts";
import { FrameWriter } from "./frame.ts";
import { addMessage, batchFrame, topicPath } from "./requests.ts";
import { type Result, sendWithRetries } from "./retried-send.ts";
import type { Transport } from "./transport.ts";

/** A request that has reached this takes no more. With the largest message on top, it is still a valid batch. */
const MERGED_BYTES = 4 * MIB;
/** What a waiting send, and a waiting request, cost beyond their messages. */
const CALLER_BYTES = 256;
const REQUEST_BYTES = 2048;

interface Merged {
  readonly frame: FrameWriter;
  readonly callers: PromiseWithResolvers<Sent>[];
  bytes: number;
  lastAddedAtMs: number;
}

/** The requests for one topic. Its promises never reject. */
interface Line {
  /** The merged request that still takes messages. */
  open: Merged | undefined;
  lastMerged: Promise<unknown> | undefined;
  all: Promise<unknown> | undefined;
  /** The size of the last merged request. The next is likely much the same. */
  usualBytes: number;
}

/**
 * Merges concurrent sends. Requests can overtake each other, so a merged one waits for all before it on its topic,
 * and gathers messages meanwhile. Batches wait only for merged ones, so that they can share the broker's flushes.
 */
export class Outbox {
  readonly #transport: Transport;
  readonly #retryForMs: number;
  readonly #lines = new Map<string, Line>();
  readonly #backlog = new Backlog(LIMITS.unansweredBytes);

  constructor(transport: Transport, retryForMs: number) {
    this.#transport = transport;
    this.#retryForMs = retryForMs;
  }

  /** Throws if the message cannot travel, or too many wait. The body has been copied when this returns. */
  send(topic: string, body: Body, options: SendOptions | undefined): Promise<Sent> {
    this.#checkRoom();
    const open = this.#lines.get(topic)?.open;
    const hasRoom = open && open.bytes < MERGED_BYTES && open.callers.length < LIMITS.batchMessages;
    const merged = hasRoom
      ? open
      : {
          frame: new FrameWriter(this.#lines.get(topic)?.usualBytes),
          callers: [],
          bytes: 0,
          lastAddedAtMs: 0,
        };
    const bytes = addMessage(merged.frame, body, options);
    merged.bytes += bytes;
    merged.lastAddedAtMs = systemClock.elapsed();
    if (!hasRoom) this.#enqueue(topic, merged);
    this.#backlog.add(bytes + CALLER_BYTES + (hasRoom ? 0 : REQUEST_BYTES));
    const caller = deferred<Sent>();
    (merged as Merged).callers.push(caller);
    return caller.promise;
  }

  async sendMany(
    topic: string,
    messages: readonly BatchMessage[],
    atomic: boolean,
    options: BatchOptions = {},
  ): Promise<Result[]> {
    const path = `${topicPath(topic)}/${atomic ? "batch" : "each"}`;
    this.#checkRoom();
    const { frame, refused } = batchFrame(messages, atomic);
    if (frame.count === 0 && refused.size > 0) return [...refused.values()];
    const giveUpAtMs = systemClock.elapsed() + this.#retryForMs;
    const request = { path, frame: frame.finish(), options: checkObject(options), giveUpAtMs };
    const line = this.#lineOf(topic);
    line.open = undefined;
    const sending = Promise.resolve(line.lastMerged).then(() => sendWithRetries(this.#transport, request));
    const earlier = line.all;
    const ended = (): Promise<unknown> | undefined => earlier;
    this.#extend(topic, line, sending.then(ended, ended));
    const bytes = request.frame.length + REQUEST_BYTES;
    this.#backlog.add(bytes);
    const results = await sending.finally(() => this.#backlog.remove(bytes));
    if (refused.size === 0) return results;
    let next = 0;
    return Array.from(messages, (_, index) => refused.get(index) ?? (results[next++] as Result));
  }

  /** Resolves once every send made so far has its answer. */
  async drain(): Promise<void> {
    await Promise.all(Array.from(this.#lines.values(), (line) => line.all));
  }

  #enqueue(topic: string, merged: Merged): void {
    const path = `${topicPath(topic)}/each`;
    const line = this.#lineOf(topic);
    line.open = merged;
    line.lastMerged = this.#deliver(path, line, merged);
    this.#extend(topic, line, line.lastMerged);
  }

  async #deliver(path: string, line: Line, merged: Merged): Promise<void> {
    await line.all;
    // Those whom the last request has just answered may send again in this turn.
    await nextTurn();
    if (line.open === merged) line.open = undefined;
    const { frame, callers, lastAddedAtMs } = merged;
    try {
      const request = { path, frame: frame.finish(), giveUpAtMs: lastAddedAtMs + this.#retryForMs };
      line.usualBytes = request.frame.length;
      const results = await sendWithRetries(this.#transport, request);
      callers.forEach((caller, index) => {
        const result = results[index] as Result;
        if (result instanceof BrokerError) caller.reject(result);
        else caller.resolve(result);
      });
    } catch (error) {
      for (const caller of callers) caller.reject(error);
    } finally {
      this.#backlog.remove(merged.bytes + callers.length * CALLER_BYTES + REQUEST_BYTES);
    }
  }

  #checkRoom(): void {
    const { refusal } = this.#backlog;
    if (refusal) throw refusal;
  }

  #lineOf(topic: string): Line {
    return (
      this.#lines.get(topic) ?? { open: undefined, lastMerged: undefined, all: undefined, usualBytes: 0 }
    );
  }

  #extend(topic: string, line: Line, all: Promise<unknown>): void {
    line.all = all;
    this.#lines.set(topic, line);
    all.then(() => line.all === all && this.#lines.delete(topic));
  }
}
