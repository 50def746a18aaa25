/** Copies a send's arguments when it is called, since it may wait for its shard or be retried on another leader. */
import { Buffer } from "node:buffer";
import { type FixedBody, fixBody } from "../api/body.ts";
import { copyArgument } from "../api/copy-argument.ts";
import { batchTooLarge, LIMITS } from "../api/limits.ts";
import type { BatchMessage, BatchOptions, Body, Keelmq, SendOptions, Sent } from "../api/types.ts";
import { sendFrame } from "../broker/capabilities.ts";
import type { FrameResults, SentFrame } from "../broker/sending/sent-frame.ts";

/** What a waiting call, and each message of a batch, costs beyond its text and bytes. */
const CALL_BYTES = 512;
const MESSAGE_BYTES = 64;

export interface TakenSend<T = unknown> {
  readonly isBatch: boolean;
  /** If so, its topic must not be given a shard. */
  readonly mustExist: boolean;
  /** About the memory that it holds. */
  readonly bytes: number;
  readonly call: (leader: Keelmq) => Promise<T>;
}

export function takeSend(topic: string, body: Body, options: SendOptions | undefined): TakenSend<Sent> {
  const [fixed, copied] = [fixBody(body), copyArgument(options)];
  return {
    isBatch: false,
    mustExist: false,
    bytes: CALL_BYTES + bytesOf(fixed) + mostBytesOf(copied),
    call: (leader) => leader.send(topic, fixed, copied),
  };
}

export function takeBatch<Method extends "sendBatch" | "sendEach">(
  method: Method,
  topic: string,
  messages: readonly BatchMessage[],
  options: BatchOptions | undefined,
): TakenSend<Awaited<ReturnType<Keelmq[Method]>>> {
  let bodyBytes = 0;
  const take = (message: BatchMessage): BatchMessage => {
    if (typeof message !== "object" || message === null) return message;
    const body = fixBody(message.body);
    const { attachment } = message;
    bodyBytes += bytesOf(body) + (typeof attachment === "string" ? bytesOf(attachment) : 0);
    // Checked as the copying goes, since an array can name one large buffer any number of times.
    if (bodyBytes > LIMITS.batchBytes) throw batchTooLarge();
    const copy: BatchMessage & Record<string, unknown> = { ...message, body };
    for (const name in message)
      if (name !== "body") copy[name] = copyArgument(message[name as keyof BatchMessage]);
    return copy;
  };
  const taken = Array.isArray(messages) ? messages.map(take) : undefined;
  const copied = copyArgument(options);
  return {
    isBatch: true,
    mustExist: copied?.mustExist === true,
    bytes: CALL_BYTES + bodyBytes + (taken?.length ?? 0) * MESSAGE_BYTES,
    call: (leader) => leader[method](topic, taken ?? messages, copied) as Promise<never>,
  };
}

/** A frame is its request's own, and so needs no copy. */
export function takeFrame(
  topic: string,
  frame: SentFrame,
  atomic: boolean,
  options: BatchOptions,
): TakenSend<FrameResults> {
  return {
    isBatch: true,
    mustExist: options.mustExist === true,
    bytes: CALL_BYTES + frame.bodyBytes + frame.fieldsLength + frame.count * MESSAGE_BYTES,
    call: (leader) => sendFrame(leader, topic, frame, atomic, options),
  };
}

function bytesOf(body: FixedBody): number {
  const bytes = typeof body === "string" ? Buffer.byteLength(body) : (body?.byteLength ?? 0);
  // One that is too large is refused alone, and does not count against its batch.
  return bytes > LIMITS.bodyBytes ? 0 : bytes;
}

/** An upper bound on its size as JSON in UTF-8: three bytes for each character, punctuation included. */
function mostBytesOf(value: unknown, depth = 2): number {
  if (typeof value === "string") return 3 * value.length;
  if (typeof value !== "object" || value === null || depth === 0) return 0;
  let bytes = 0;
  for (const [name, each] of Object.entries(value))
    bytes += 3 * (name.length + 6) + mostBytesOf(each, depth - 1);
  return bytes;
}
