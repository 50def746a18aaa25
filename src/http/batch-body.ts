/** The messages of a batch, from JSON or from a frame. */
import * as v from "valibot";
import { batchTooLarge, LIMITS } from "../api/limits.ts";
import type { BatchMessage } from "../api/types.ts";
import { Frame } from "../client/frame.ts";
import { inBatch } from "../client/requests.ts";
import { BrokerError } from "../runtime/errors.ts";
import { isFrame } from "./frames.ts";
import { jsonBody, parseJson } from "./json-body.ts";
import type { RequestBody } from "./route.ts";
import { base64, text, textMap, textOrNumber } from "./schemas.ts";
import { validate } from "./validate.ts";

/** Base64 adds a third to a full batch; the rest is room for member names and escapes. */
const BATCH_JSON_BYTES = 2 * LIMITS.batchBytes;

/** A message of the wrong shape is here as its error. */
export type Member = BatchMessage | BrokerError;

const sendOptions = v.strictObject({
  keys: v.optional(v.array(text)),
  tag: v.optional(text),
  orderKey: v.optional(text),
  queue: v.optional(v.number()),
  contentType: v.optional(text),
  properties: v.optional(textMap),
  delay: v.optional(textOrNumber),
  at: v.optional(textOrNumber),
  idempotencyKey: v.optional(text),
  prepare: v.optional(v.boolean()),
});

const batchMessage = v.pipe(
  v.strictObject({ body: v.optional(text), bodyBase64: v.optional(base64), ...sendOptions.entries }),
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
const described = jsonBody(batch, BATCH_JSON_BYTES, "send it as several batches");

export const atomicBatchBody: RequestBody<{ messages: BatchMessage[] }> = {
  ...described,
  decode(bytes, request) {
    if (!isFrame(request)) return described.decode(bytes, request);
    const messages = membersOfFrame(bytes);
    const index = messages.findIndex((member) => member instanceof BrokerError);
    if (index !== -1) throw inBatch(messages[index] as BrokerError, index);
    return { messages: messages as BatchMessage[] };
  },
};

export const separateBatchBody: RequestBody<{ messages: Member[] }> = {
  ...described,
  decode(bytes, request) {
    if (isFrame(request)) return { messages: membersOfFrame(bytes) };
    const { messages } = validate(looseBatch, parseJson(bytes), "JSON member");
    checkCount(messages.length);
    return { messages: messages.map((message) => checked(batchMessage, message)) };
  },
};

function membersOfFrame(bytes: Uint8Array): Member[] {
  const frame = new Frame(bytes, parseJson);
  checkCount(Math.max(frame.count, frame.head.fields.length));
  const options = frame.head.fields.map((fields) => checked(sendOptions, fields));
  const lengths = frame.head.fields.map((fields) => JSON.stringify(fields).length);
  const members: Member[] = [];
  // Messages can share fields, so a small frame could otherwise ask for a great deal of work.
  for (let index = 0, spelledOut = 0; index < frame.count; index++) {
    const which = frame.fieldsIndex(index);
    spelledOut += lengths[which] as number;
    if (spelledOut > BATCH_JSON_BYTES) throw batchTooLarge();
    const fields = options[which];
    members.push(fields instanceof BrokerError ? fields : { body: frame.body(index), ...fields });
  }
  return members;
}

function checked<T>(schema: v.GenericSchema<unknown, T>, input: unknown): T | BrokerError {
  try {
    return validate(schema, input, "JSON member");
  } catch (error) {
    if (error instanceof BrokerError) return error;
    throw error;
  }
}

function checkCount(count: number): void {
  if (count <= LIMITS.batchMessages) return;
  throw new BrokerError("too_large", {
    problem: `The batch has ${count} messages, and the limit is ${LIMITS.batchMessages}`,
    remedy: "send it as several batches",
  });
}
