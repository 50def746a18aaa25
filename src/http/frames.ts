/** Answers in the binary encoding, for a caller whose `Accept` asks for it. */

import { copyPlainFields } from "../api/message.ts";
import { isRepeat } from "../api/repeats.ts";
import type { Delivery, Message, Sent } from "../api/types.ts";
import { StoredMessage } from "../broker/reading/stored-message.ts";
import { type Columns, type LeaseColumns, type PageFields, stepsOf } from "../client/answer-frames.ts";
import { FRAME_TYPE, FrameWriter, NO_FIELDS } from "../client/frame.ts";
import { BrokerError } from "../runtime/errors.ts";
import { Answer, likelyBytesOf } from "./answer.ts";
import { problemOf } from "./problem.ts";

const NO_BODY = new Uint8Array();
/** What a result usually takes in a frame. */
const RESULT_BYTES = 160;
const HEADERS = { "content-type": FRAME_TYPE, vary: "accept" };

export function accepts(request: Request, type: string): boolean {
  return request.headers.get("accept")?.toLowerCase().includes(type) ?? false;
}

export function wantsFrame(request: Request): boolean {
  return accepts(request, FRAME_TYPE);
}

export function isFrame(request: Request): boolean {
  return request.headers.get("content-type")?.toLowerCase().startsWith(FRAME_TYPE) ?? false;
}

export function pageFrame(topic: string, messages: readonly Message[], more: object): Answer {
  const frame = new FrameWriter(likelyBytesOf(messages));
  let last: (Message & PageFields) | undefined;
  let fields = NO_FIELDS;
  for (const message of messages as readonly (Message & PageFields)[]) {
    // Neighbours mostly have the same fields, and decoding them would cost more than all else here.
    if (!last || message.lastError !== last.lastError || !StoredMessage.areAlike(message, last))
      fields = fieldsOf(message);
    frame.add(message.body, fields);
    last = message;
  }
  return new Answer(frame.finish({ ...columnsOf(topic, messages), ...more }), HEADERS);
}

export function leasesOf(messages: readonly Delivery[]): LeaseColumns {
  return {
    receipt: messages.map((each) => each.receipt),
    attempt: messages.map((each) => each.attempt),
    leaseUntil: messages.map((each) => each.leaseUntil),
    timeout: messages[0]?.timeout,
    firstLeasedAt: messages.some((each) => each.attempt > 1)
      ? messages.map((each) => each.firstLeasedAt ?? null)
      : undefined,
  };
}

export function resultsFrame(
  topic: string,
  results: readonly (Sent | BrokerError)[],
  status?: number,
): Answer {
  const frame = new FrameWriter(results.length * RESULT_BYTES);
  const rows = results.map((result) => {
    frame.add(NO_BODY, outcomeOf(result));
    return result instanceof BrokerError ? { id: "", topic, queue: -1, storedAt: 0 } : result;
  });
  return new Answer(frame.finish(columnsOf(topic, rows)), HEADERS, status);
}

function outcomeOf(result: Sent | BrokerError): string {
  if (result instanceof BrokerError) return JSON.stringify({ error: problemOf(result) });
  const { dueAt, expiresAt } = result;
  const repeat = isRepeat(result) || undefined;
  return (dueAt ?? expiresAt ?? repeat) === undefined
    ? NO_FIELDS
    : JSON.stringify({ dueAt, expiresAt, repeat });
}

function columnsOf(topic: string, rows: readonly (Sent | Message)[]): Columns {
  const ids = rows.map((row) => row.id);
  return {
    topic,
    ids: ids.join(""),
    idEnd: ids.map((id) => id.length),
    queue: stepsOf(rows, (row) => row.queue),
    offset: stepsOf(rows, (row) => row.offset ?? -1),
    storedAt: stepsOf(rows, (row) => row.storedAt),
  };
}

function fieldsOf(message: Message & PageFields): string {
  const { dueAt, keys, properties, lastError } = message;
  const fields: Record<string, unknown> = { dueAt, keys: keys.length > 0 ? keys : undefined };
  copyPlainFields(message, fields);
  if (Object.keys(properties).length > 0) fields.properties = properties;
  if (lastError !== undefined) fields.lastError = lastError;
  return JSON.stringify(fields);
}
