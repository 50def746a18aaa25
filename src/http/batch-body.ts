/** The messages of a batch, from JSON or from a frame. */
import * as v from "valibot";
import { checkBatchCount, LIMITS } from "../api/limits.ts";
import { FIELD_NAMES } from "../api/message-fields.ts";
import type { BatchMessage } from "../api/types.ts";
import { SentFrame } from "../broker/sending/sent-frame.ts";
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

type Members<Entries extends v.ObjectEntries> = v.InferOutput<v.StrictObjectSchema<Entries, undefined>>;

/** An object with these members and a message's body, which comes as `body` or as `bodyBase64`. */
export function withBody<Entries extends v.ObjectEntries>(
  entries: Entries,
): v.GenericSchema<unknown, Omit<Members<Entries>, "body" | "bodyBase64"> & { body: string | Uint8Array }> {
  const given = v.strictObject({ body: v.optional(text), bodyBase64: v.optional(base64), ...entries });
  type Given = Members<Entries> & { body?: string; bodyBase64?: Uint8Array };
  return v.pipe(
    given as v.GenericSchema<unknown, Given>,
    v.check(
      ({ body, bodyBase64 }) => (body === undefined) !== (bodyBase64 === undefined),
      "has both or neither of body and bodyBase64; give exactly one",
    ),
    v.transform(({ body, bodyBase64, ...options }) => ({
      ...options,
      body: body ?? (bodyBase64 as Uint8Array),
    })),
  );
}

const batchMessage = withBody(fieldEntries(FIELD_NAMES, IN_JSON));

const batch = v.strictObject({ messages: v.array(batchMessage) });
const looseBatch = v.strictObject({ messages: v.array(v.unknown()) });
const jsonBatchBody = jsonBody(batch, BATCH_JSON_BYTES, "send it as several batches");

export const atomicBatchBody: RequestBody<{ messages: BatchMessage[] } | SentFrame> = {
  ...jsonBatchBody,
  decode: (bytes, request) => (isFrame(request) ? frameIn(bytes) : jsonBatchBody.decode(bytes, request)),
};

export const separateBatchBody: RequestBody<{ messages: Member[] } | SentFrame> = {
  ...jsonBatchBody,
  decode(bytes, request) {
    if (isFrame(request)) return frameIn(bytes);
    const { messages } = validate(looseBatch, parseJson(bytes), "JSON member");
    checkBatchCount(messages.length);
    return { messages: messages.map(memberOf) };
  },
};

function frameIn(bytes: Uint8Array): SentFrame {
  return new SentFrame(new Frame(bytes, parseJson));
}

function memberOf(json: unknown): Member {
  try {
    return validate(batchMessage, json, "JSON member");
  } catch (error) {
    if (error instanceof BrokerError) return error;
    throw error;
  }
}
