/** The messages of a batch, from JSON or from a frame. */
import * as v from "valibot";
import { invalid, isPlainObject } from "../api/arguments.ts";
import { batchTooLarge, checkBatchCount, LIMITS } from "../api/limits.ts";
import { FIELD_NAMES } from "../api/message-fields.ts";
import type { BatchMessage } from "../api/types.ts";
import { Frame } from "../client/frame.ts";
import { BrokerError } from "../runtime/errors.ts";
import { isFrame } from "./frames.ts";
import { jsonBody, parseJson } from "./json-body.ts";
import type { RequestBody } from "./route.ts";
import { base64, fieldEntries, IN_JSON, text } from "./schemas.ts";
import { validate } from "./validate.ts";

/** Base64 adds a third to a full batch; the rest is room for member names and escapes. */
const BATCH_JSON_BYTES = 2 * LIMITS.batchBytes;

/** A message of the wrong shape is here as its error. */
export type Member = BatchMessage | BrokerError;

const batchMessage = v.pipe(
  v.strictObject({
    body: v.optional(text),
    bodyBase64: v.optional(base64),
    ...fieldEntries(FIELD_NAMES, IN_JSON),
  }),
  v.check(
    ({ body, bodyBase64 }) => (body === undefined) !== (bodyBase64 === undefined),
    "has both or neither of body and bodyBase64; give exactly one",
  ),
  v.transform(({ body, bodyBase64, ...options }) => ({
    ...options,
    body: body ?? (bodyBase64 as Uint8Array),
  })),
);

const batch = v.strictObject({ messages: v.array(batchMessage) });
const looseBatch = v.strictObject({ messages: v.array(v.unknown()) });
const jsonBatchBody = jsonBody(batch, BATCH_JSON_BYTES, "send it as several batches");

export const atomicBatchBody: RequestBody<{ messages: BatchMessage[] }> = {
  ...jsonBatchBody,
  decode: (bytes, request) =>
    isFrame(request) ? { messages: messagesOfFrame(bytes) } : jsonBatchBody.decode(bytes, request),
};

export const separateBatchBody: RequestBody<{ messages: Member[] }> = {
  ...jsonBatchBody,
  decode(bytes, request) {
    if (isFrame(request)) return { messages: messagesOfFrame(bytes) };
    const { messages } = validate(looseBatch, parseJson(bytes), "JSON member");
    checkBatchCount(messages.length);
    return { messages: messages.map(memberOf) };
  },
};

/** The options go to the broker as they are, so a client's send is checked just as an embedded one is. */
function messagesOfFrame(bytes: Uint8Array): BatchMessage[] {
  const frame = new Frame<unknown, object>(bytes, parseJson);
  checkBatchCount(Math.max(frame.count, frame.head.fields.length));
  const lengths = frame.head.fields.map((fields) => {
    if (isPlainObject(fields) && !("body" in fields)) return JSON.stringify(fields).length;
    throw invalid("An entry of the frame's fields is not an object of send options", "give {} for none");
  });
  const messages: BatchMessage[] = [];
  // Messages can share fields, so a small frame could otherwise ask for a great deal of work.
  for (let index = 0, expandedLength = 0; index < frame.count; index++) {
    expandedLength += lengths[frame.fieldsIndex(index)] as number;
    if (expandedLength > BATCH_JSON_BYTES) throw batchTooLarge();
    messages.push({ body: frame.body(index), ...frame.fields(index) });
  }
  return messages;
}

function memberOf(json: unknown): Member {
  try {
    return validate(batchMessage, json, "JSON member");
  } catch (error) {
    if (error instanceof BrokerError) return error;
    throw error;
  }
}
