import * as v from "valibot";
import { bodyTooLarge, LIMITS } from "../../client/limits.ts";
import { jsonBody } from "../json-body.ts";
import { type Route, route } from "../route.ts";
import { base64, digits, text, textMap, topicParams } from "../schemas.ts";

/** Base64 adds a third to a full batch; the rest is room for member names and escapes. */
const BATCH_JSON_BYTES = 2 * LIMITS.batchBytes;

const sent = v.object({
  id: v.string(),
  topic: v.string(),
  queue: v.number(),
  offset: v.optional(v.number()),
  storedAt: v.number(),
  dueAt: v.optional(v.number()),
  expiresAt: v.optional(v.number()),
});

const batchMessage = v.pipe(
  v.strictObject({
    body: v.optional(text),
    bodyBase64: v.optional(base64),
    keys: v.optional(v.array(text)),
    tag: v.optional(text),
    orderKey: v.optional(text),
    queue: v.optional(v.number()),
    contentType: v.optional(text),
    properties: v.optional(textMap),
  }),
  v.check(
    ({ body, bodyBase64 }) => (body === undefined) !== (bodyBase64 === undefined),
    "has both or neither of body and bodyBase64; give exactly one",
  ),
);

export const SEND_ROUTES: readonly Route[] = [
  route({
    method: "POST",
    path: "/v1/topics/{topic}/messages",
    summary: "Store the request's body as one message",
    right: "send",
    params: topicParams,
    query: v.strictObject({
      key: v.optional(v.array(v.string())),
      tag: v.optional(v.string()),
      orderKey: v.optional(v.string()),
      queue: v.optional(digits),
      prop: v.optional(textMap),
    }),
    body: {
      mediaType: "*/*",
      schema: v.instance(Uint8Array),
      limitBytes: LIMITS.bodyBytes,
      tooLarge: bodyTooLarge,
    },
    status: 201,
    response: sent,
    handle: ({ mq, params, query, body, request }) =>
      mq.send(params.topic, body, {
        keys: query.key,
        tag: query.tag,
        orderKey: query.orderKey,
        queue: query.queue,
        contentType: request.headers.get("content-type") || undefined,
        properties: query.prop,
      }),
  }),
  route({
    method: "POST",
    path: "/v1/topics/{topic}/batch",
    summary: "Store several messages, all or none",
    right: "send",
    params: topicParams,
    body: jsonBody(
      v.strictObject({ messages: v.array(batchMessage) }),
      BATCH_JSON_BYTES,
      "send it as several batches",
    ),
    status: 201,
    response: v.object({ results: v.array(sent) }),
    async handle({ mq, params, body: batch }) {
      const messages = batch.messages.map(({ body, bodyBase64, ...options }) => ({
        ...options,
        body: body ?? (bodyBase64 as Uint8Array),
      }));
      return { results: await mq.sendBatch(params.topic, messages) };
    },
  }),
];
