import { checkObject } from "../api/arguments.ts";
import { LIMITS } from "../api/limits.ts";
import type { BatchMessage, BatchOptions, Body, SendOptions, Sent } from "../api/types.ts";
import { Backlog } from "../runtime/backlog.ts";
import { nextTurn, systemClock } from "../runtime/clock.ts";
import { deferred } from "../runtime/deferred.ts";
import { BrokerError } from "../runtime/errors.ts";
import { MIB } from "../runtime/units.ts";
import { pathOf } from "./endpoints.ts";
import { FittedSends } from "./fitted-sends.ts";
import { FrameWriter } from "./frame.ts";
import { addBatch, addMessage, likelyBytesOf } from "./requests.ts";
import { type Result, sendWithRetries } from "./retried-send.ts";
import { canShare, SharedBatch } from "./shared-batch.ts";
import type { Transport } from "./transport.ts";

/** A request that has reached this takes no more. With the largest message on top, it is still a valid batch. */
const MERGED_BYTES = 4 * MIB;
/** Batches share a request up to this size. Past it, the broker had better start on one while the next is written. */
const SHARED_BYTES = MIB / 2;
const HINTS_KEPT = 4;
/** Roughly the memory that a waiting send, and a waiting request, take beyond their messages. */
const CALLER_BYTES = 256;
const REQUEST_BYTES = 2048;

interface MergedRequest {
  readonly frame: FrameWriter;
  readonly callers: PromiseWithResolvers<Sent>[];
  bytes: number;
  lastAddedAtMs: number;
}

/** The unanswered requests for one topic. These promises never reject. */
class TopicRequests {
  /** The merged request that still takes messages. */
  open: MergedRequest | undefined;
  /** The newest request that batches share. */
  shared: SharedBatch | undefined;
  /** Resolves when the newest merged request has ended. */
  lastMerged: Promise<unknown> | undefined;
  allEnded: Promise<unknown> | undefined;
  /** The next frame starts at this size, so that it seldom has to grow. */
  lastMergedBytes = 0;
}

/**
 * Merges concurrent sends. Requests can overtake each other, so a merged one waits for all before it on its topic,
 * and gathers messages meanwhile. Batches wait only for merged ones, so that they can share the broker's flushes.
 */
export class SendMerger {
  readonly #transport: Transport;
  readonly #fitted: FittedSends;
  readonly #retryForMs: number;
  readonly #byTopic = new Map<string, TopicRequests>();
  readonly #backlog = new Backlog(LIMITS.unansweredBytes);
  /** The sizes of recent shared requests. Each is the first size of one new frame, which then seldom has to grow. */
  readonly #sharedBytesHints: number[] = [];

  constructor(transport: Transport, retryForMs: number) {
    this.#transport = transport;
    this.#fitted = new FittedSends(transport);
    this.#retryForMs = retryForMs;
  }

  /** Throws if the message cannot travel, or too many wait. The body has been copied when this returns. */
  send(topic: string, body: Body, options: SendOptions | undefined): Promise<Sent> {
    this.#checkRoom();
    const requests = this.#byTopic.get(topic);
    const open = requests?.open;
    const hasRoom = open && open.bytes < MERGED_BYTES && open.callers.length < LIMITS.batchMessages;
    const merged: MergedRequest = hasRoom
      ? open
      : { frame: new FrameWriter(requests?.lastMergedBytes), callers: [], bytes: 0, lastAddedAtMs: 0 };
    const bytes = addMessage(merged.frame, body, options);
    merged.bytes += bytes;
    merged.lastAddedAtMs = systemClock.elapsed();
    if (!hasRoom) this.#enqueue(topic, merged);
    this.#backlog.add(bytes + CALLER_BYTES + (hasRoom ? 0 : REQUEST_BYTES));
    const caller = deferred<Sent>();
    merged.callers.push(caller);
    return caller.promise;
  }

  async sendMany(
    topic: string,
    messages: readonly BatchMessage[],
    atomic: boolean,
    options?: BatchOptions,
  ): Promise<Result[]> {
    const path = pathOf(atomic ? "sendBatch" : "sendEach", [topic]);
    this.#checkRoom();
    const likelyBytes = likelyBytesOf(messages);
    if (atomic && likelyBytes < SHARED_BYTES && canShare(messages, options))
      return this.#share(topic, path, messages, likelyBytes);
    const frame = new FrameWriter(likelyBytes);
    const refused = addBatch(frame, messages, atomic);
    if (frame.count === 0 && refused.size > 0) return [...refused.values()];
    const giveUpAtMs = systemClock.elapsed() + this.#retryForMs;
    const request = {
      path,
      frame: frame.finish(),
      options: checkObject(options === undefined ? {} : options),
      giveUpAtMs,
    };
    const requests = this.#byTopic.get(topic) ?? new TopicRequests();
    const sending = this.#startBatch(topic, requests, () => sendWithRetries(this.#transport, request));
    const results = await this.#counted(request.frame.length, sending);
    if (refused.size === 0) return results;
    let next = 0;
    return Array.from(messages, (_, index) => refused.get(index) ?? (results[next++] as Result));
  }

  /** Resolves once every send made so far has its answer. */
  async drain(): Promise<void> {
    await Promise.all(Array.from(this.#byTopic.values(), (requests) => requests.allEnded));
  }

  /** Adds a batch to the request that this turn's other batches are in, if that has room. */
  #share(
    topic: string,
    path: string,
    messages: readonly BatchMessage[],
    likelyBytes: number,
  ): Promise<Result[]> {
    const requests = this.#byTopic.get(topic) ?? new TopicRequests();
    const open = requests.shared;
    const hasRoom =
      open?.isOpen &&
      open.frame.sizeBytes + likelyBytes <= SHARED_BYTES &&
      open.frame.count + messages.length <= LIMITS.batchMessages;
    const shared = hasRoom ? open : new SharedBatch(Math.max(likelyBytes, this.#sharedBytesHints.pop() ?? 0));
    const bytesBefore = shared.frame.sizeBytes;
    const answer = shared.add(messages);
    if (!hasRoom) {
      const giveUpAtMs = systemClock.elapsed() + this.#retryForMs;
      const send = (frame: Uint8Array): Promise<Result[]> => {
        if (this.#sharedBytesHints.length < HINTS_KEPT)
          this.#sharedBytesHints.push(Math.min(SHARED_BYTES, frame.length));
        return sendWithRetries(this.#transport, { path, frame, giveUpAtMs });
      };
      void this.#startBatch(topic, requests, () => shared.deliver(send));
      requests.shared = shared;
    }
    return this.#counted(shared.frame.sizeBytes - bytesBefore, answer);
  }

  #startBatch<T>(topic: string, requests: TopicRequests, send: () => Promise<T>): Promise<T> {
    requests.open = undefined;
    requests.shared?.close();
    const sending = Promise.resolve(requests.lastMerged).then(send);
    const earlier = requests.allEnded;
    const ended = (): Promise<unknown> | undefined => earlier;
    this.#setLast(topic, requests, sending.then(ended, ended));
    return sending;
  }

  #counted<T>(frameBytes: number, answer: Promise<T>): Promise<T> {
    const bytes = frameBytes + REQUEST_BYTES;
    this.#backlog.add(bytes);
    return answer.finally(() => this.#backlog.remove(bytes));
  }

  #enqueue(topic: string, merged: MergedRequest): void {
    const path = pathOf("sendEach", [topic]);
    const requests = this.#byTopic.get(topic) ?? new TopicRequests();
    requests.open = merged;
    requests.shared?.close();
    requests.lastMerged = this.#deliver(path, requests, merged);
    this.#setLast(topic, requests, requests.lastMerged);
  }

  async #deliver(path: string, requests: TopicRequests, merged: MergedRequest): Promise<void> {
    await requests.allEnded;
    // Callers whose sends were just answered often send again at once. Waiting a turn lets them join this request.
    await nextTurn();
    if (requests.open === merged) requests.open = undefined;
    const { frame, callers, lastAddedAtMs } = merged;
    try {
      const request = { path, frame: frame.finish(), giveUpAtMs: lastAddedAtMs + this.#retryForMs };
      requests.lastMergedBytes = request.frame.length;
      const results = await this.#fitted.send(request, callers.length);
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

  #setLast(topic: string, requests: TopicRequests, allEnded: Promise<unknown>): void {
    requests.allEnded = allEnded;
    this.#byTopic.set(topic, requests);
    allEnded.then(() => requests.allEnded === allEnded && this.#byTopic.delete(topic));
  }
}
