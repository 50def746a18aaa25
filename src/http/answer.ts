/** Sends answers so that those which clients have yet to read stay within a budget. */
import type { Message } from "../api/types.ts";
import { type PeerBudget, Share } from "../runtime/peer-budget.ts";
import { SMALL_ANSWER_BYTES, streamOf } from "../transport/feed.ts";

const UTF8_BYTES_PER_UNIT = 3;
/** What a message usually adds to an answer beside its body. */
const USUAL_OVERHEAD_BYTES = 160;
const JSON_HEADERS = { "content-type": "application/json" };

const encoder = new TextEncoder();

/** A response whose size is known before it is handed to the runtime. */
export class Answer {
  readonly body: Uint8Array | string;
  readonly headers: Readonly<Record<string, string>>;
  /** The default is the route's. */
  readonly status: number | undefined;

  constructor(body: Uint8Array | string, headers: Answer["headers"], status?: number) {
    const mayBeLarge = typeof body === "string" && body.length * UTF8_BYTES_PER_UNIT > SMALL_ANSWER_BYTES;
    this.body = mayBeLarge ? encoder.encode(body) : body;
    this.headers = headers;
    this.status = status;
  }

  static json(value: unknown, status?: number): Answer {
    return new Answer(JSON.stringify(value), JSON_HEADERS, status);
  }
}

type Undo = () => Promise<unknown>;

/** An answer of messages. Encoding them takes several times their memory, so it is left until there is room. */
export class PageAnswer<Result> {
  readonly likelyBytes: number;
  readonly encode: () => Result | Answer;
  /** Undoes what the request did, so that it can be run again. A GET needs none. */
  readonly undo: Undo | undefined;

  /** `content` is the messages, or the size of their records. */
  constructor(content: readonly Message[] | number, encode: () => Result | Answer, undo?: Undo) {
    this.likelyBytes = typeof content === "number" ? content : likelyBytesOf(content);
    this.encode = encode;
    this.undo = undo;
  }
}

/** An answer that the budget had no room for. Its request waits for `bytes` of room, and then runs again. */
export interface DroppedAnswer {
  readonly bytes: number;
  readonly undo: Undo | undefined;
}

export function likelyBytesOf(messages: readonly Message[]): number {
  return messages.reduce((sum, { body }) => sum + body.length + USUAL_OVERHEAD_BYTES, 0);
}

/** Grows `share` to cover an answer of this size. If the budget has no room, it releases the share and gives false. */
export function takeRoom(budget: PeerBudget, share: Share, bytes: number): boolean {
  if (bytes <= Math.max(share.bytes, SMALL_ANSWER_BYTES) || budget.take(share, bytes - share.bytes))
    return true;
  budget.release(share);
  return false;
}

/** `reserved` is the room that the request has waited for. A large response takes it over, and frees it once read. */
export function respond(
  result: unknown,
  { method, status }: { readonly method: string; readonly status: number },
  budget: PeerBudget,
  reserved: Share,
): Response | DroppedAnswer {
  if (result instanceof Response) return result;
  const page = result instanceof PageAnswer ? result : undefined;
  const undo = page?.undo;
  if (page && !takeRoom(budget, reserved, page.likelyBytes)) return { bytes: page.likelyBytes, undo };
  const value = page ? page.encode() : result;
  const answer = value instanceof Answer ? value : Answer.json(value);
  const { body, headers } = answer;
  const init = { status: answer.status ?? status, headers };
  if (typeof body === "string" || body.length <= SMALL_ANSWER_BYTES || method === "HEAD")
    return new Response(body as BodyInit, init);
  if (!takeRoom(budget, reserved, body.length)) {
    if (method === "GET" || undo) return { bytes: body.length, undo };
    budget.force(reserved, body.length);
  }
  const share = new Share();
  [share.bytes, reserved.bytes] = [reserved.bytes, 0];
  init.headers = { ...headers, "content-length": String(body.length) };
  return new Response(streamOf(body, budget, share), init);
}
