import * as v from "valibot";
import { bodyTooLarge, LIMITS } from "../../api/limits.ts";
import { QUERY_FIELDS } from "../../api/message-fields.ts";
import { isRepeat } from "../../api/repeats.ts";
import type { BatchMessage, Sent } from "../../api/types.ts";
import { markIfResent } from "../../broker/sending/request-keys.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { Answer } from "../answer.ts";
import { atomicBatchBody, separateBatchBody } from "../batch-body.ts";
import { resultsFrame, wantsFrame } from "../frames.ts";
import { problemOf } from "../problem.ts";
import { route } from "../route.ts";
import { fieldEntries, flag, IN_QUERY, textMap, whole } from "../schemas.ts";
import { headerName, idempotencyKeyOf, keptHeaders } from "../webhook.ts";

export const sent = v.object({
  id: v.string(),
  topic: v.string(),
  queue: whole,
  offset: v.optional(whole),
  storedAt: whole,
  dueAt: v.optional(whole),
  expiresAt: v.optional(whole),
});

const stored = v.object({ ...sent.entries, repeat: v.optional(v.literal(true)) });
const refused = v.object({ error: v.looseObject({ code: v.string(), detail: v.string() }) });
const batchQuery = v.strictObject({ requestKey: v.optional(v.string()), retry: v.optional(flag) });

function storedJson(result: Sent): v.InferOutput<typeof stored> {
  return isRepeat(result) ? { ...result, repeat: true } : result;
}

export const SEND_ROUTES = [
  route("send", {
    summary: "Store the request's body as one message",
    query: v.strictObject({
      key: v.optional(v.array(v.string())),
      ...fieldEntries(QUERY_FIELDS, IN_QUERY),
      prop: v.optional(textMap),
      header: v.optional(v.array(headerName)),
      idempotencyHeader: v.optional(headerName),
    }),
    body: {
      mediaType: "*/*",
      schema: v.instance(Uint8Array),
      limitBytes: LIMITS.bodyBytes,
      tooLarge: bodyTooLarge,
      decode: (bytes) => bytes,
    },
    status: 201,
    response: sent,
    headers: { "Idempotency-Key": "A later send to the topic with this key stores nothing." },
    repeats: true,
    async handle({ mq, params, query, body, request }) {
      const { key, prop, header, idempotencyHeader, ...options } = query;
      const result = await mq.send(params.topic, body, {
        keys: key,
        contentType: request.headers.get("content-type") || undefined,
        properties: header ? { ...keptHeaders(request, header), ...prop } : prop,
        idempotencyKey: idempotencyKeyOf(request, idempotencyHeader),
        ...options,
      });
      return isRepeat(result) ? Answer.json(result, 200) : result;
    },
  }),
  route("sendBatch", {
    summary: "Store several messages, all or none",
    query: batchQuery,
    body: atomicBatchBody,
    status: 201,
    response: v.object({ results: v.array(stored) }),
    takesFrame: true,
    givesFrame: true,
    async handle({ mq, params: { topic }, query, body, request }) {
      const results = await mq.sendBatch(topic, body.messages, markIfResent(query));
      return wantsFrame(request) ? resultsFrame(topic, results) : { results: results.map(storedJson) };
    },
  }),
  route("sendEach", {
    summary: "Store several messages, each of which may be refused alone",
    query: batchQuery,
    body: separateBatchBody,
    response: v.object({ results: v.array(v.union([stored, refused])) }),
    takesFrame: true,
    givesFrame: true,
    async handle({ mq, params: { topic }, query, body: { messages }, request }) {
      const wellFormed = messages.filter(
        (member): member is BatchMessage => !(member instanceof BrokerError),
      );
      const answers =
        wellFormed.length === 0 && messages.length > 0
          ? []
          : await mq.sendEach(topic, wellFormed, markIfResent(query));
      let next = 0;
      const results = messages.map((member) =>
        member instanceof BrokerError ? member : (answers[next++] as Sent | BrokerError),
      );
      if (wantsFrame(request)) return resultsFrame(topic, results);
      return {
        results: results.map((each) =>
          each instanceof BrokerError ? { error: problemOf(each) } : storedJson(each),
        ),
      };
    },
  }),
];
