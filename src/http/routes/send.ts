import * as v from "valibot";
import { bodyTooLarge, LIMITS } from "../../api/limits.ts";
import { QUERY_FIELDS } from "../../api/message-fields.ts";
import { isRepeat } from "../../api/repeats.ts";
import type { BatchMessage, BatchOptions, Sent } from "../../api/types.ts";
import { markIfResent } from "../../broker/sending/request-keys.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { Answer } from "../answer.ts";
import { atomicBatchBody, separateBatchBody } from "../batch-body.ts";
import { encodingOf } from "../content-encoding.ts";
import { resultsFrame, wantsFrame } from "../frames.ts";
import { problemOf } from "../problem.ts";
import { restOfQuery } from "../query.ts";
import { route } from "../route.ts";
import { fieldEntries, flag, IN_QUERY, textMap, whole } from "../schemas.ts";
import { batchFollowingRequest, followingRequest } from "../trace-headers.ts";
import { headerName, headerText, idempotencyKeyOf, keptHeaders, keptQuery, restPolicy } from "../webhook.ts";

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
const sendQuery = v.strictObject({
  key: v.optional(v.array(v.string())),
  ...fieldEntries(QUERY_FIELDS, IN_QUERY),
  prop: v.optional(textMap),
  header: v.optional(v.array(headerName)),
  idempotencyHeader: v.optional(headerName),
  decode: v.optional(flag),
  // Last, since a generated client writes parameters in this order.
  rest: v.optional(restPolicy),
});
const batchQuery = v.strictObject({
  idempotencyKey: v.optional(v.string()),
  requestKey: v.optional(v.string()),
  retry: v.optional(flag),
});
const BATCH_HEADERS = { "Idempotency-Key": "A later batch to the topic with this key stores nothing." };

type SendQuery = v.InferOutput<typeof sendQuery>;

/** What the message keeps of its request, and then what the query sets outright. */
function propertiesOf(request: Request, query: SendQuery): Record<string, string> {
  const { header, decode, rest, prop } = query;
  const kept = header ? keptHeaders(request, header) : {};
  const encoding = encodingOf(request);
  if (decode) delete kept["content-encoding"];
  else if (encoding) kept["content-encoding"] ??= encoding;
  const ownQuery = rest === "keep" && keptQuery(request, restOfQuery(request.url, sendQuery));
  if (ownQuery) kept.query = ownQuery;
  return { ...kept, ...prop };
}

function batchOptionsOf(request: Request, query: BatchOptions): BatchOptions {
  const inHeader = headerText(request, "idempotency-key");
  const { idempotencyKey = inHeader } = query;
  if (inHeader === undefined || idempotencyKey === inHeader)
    return markIfResent({ ...query, idempotencyKey });
  throw new BrokerError("invalid_request", {
    problem: "The header Idempotency-Key and the query parameter idempotencyKey differ",
    remedy: "give one of them",
  });
}

function storedJson(result: Sent): v.InferOutput<typeof stored> {
  return isRepeat(result) ? { ...result, repeat: true } : result;
}

export const SEND_ROUTES = [
  route("send", {
    summary: "Store the request's body as one message",
    query: sendQuery,
    body: {
      mediaType: "*/*",
      schema: v.instance(Uint8Array),
      limitBytes: LIMITS.bodyBytes,
      tooLarge: bodyTooLarge,
      staysEncoded: (query: SendQuery) => !query.decode,
      decode: (bytes) => bytes,
    },
    status: 201,
    response: sent,
    headers: { "Idempotency-Key": "A later send to the topic with this key stores nothing." },
    repeats: true,
    async handle({ mq, params, query, body, request }) {
      const { key, prop, header, idempotencyHeader, decode, rest, ...options } = query;
      const keepsAny = (prop ?? header ?? rest ?? encodingOf(request)) !== undefined;
      const message = {
        keys: key,
        contentType: headerText(request, "content-type") || undefined,
        properties: keepsAny ? propertiesOf(request, query) : undefined,
        idempotencyKey: idempotencyKeyOf(request, idempotencyHeader),
        ...options,
      };
      const result = await mq.send(params.topic, body, followingRequest(request, message));
      return isRepeat(result) ? Answer.json(result, 200) : result;
    },
  }),
  route("sendBatch", {
    summary: "Store several messages, all or none",
    query: batchQuery,
    body: atomicBatchBody,
    status: 201,
    response: v.object({ results: v.array(stored) }),
    repeats: true,
    headers: BATCH_HEADERS,
    takesFrame: true,
    givesFrame: true,
    async handle({ mq, params: { topic }, query, body, request }) {
      const options = batchOptionsOf(request, query);
      const results = await mq.sendBatch(topic, batchFollowingRequest(request, body.messages), options);
      const status = options.idempotencyKey !== undefined && results.every(isRepeat) ? 200 : 201;
      return wantsFrame(request)
        ? resultsFrame(topic, results, status)
        : Answer.json({ results: results.map(storedJson) }, status);
    },
  }),
  route("sendEach", {
    summary: "Store several messages, each of which may be refused alone",
    query: batchQuery,
    body: separateBatchBody,
    response: v.object({ results: v.array(v.union([stored, refused])) }),
    headers: BATCH_HEADERS,
    takesFrame: true,
    givesFrame: true,
    async handle({ mq, params: { topic }, query, body: { messages }, request, counts }) {
      const wellFormed = messages.filter(
        (member): member is BatchMessage => !(member instanceof BrokerError),
      );
      const answers =
        wellFormed.length === 0 && messages.length > 0
          ? []
          : await mq.sendEach(
              topic,
              batchFollowingRequest(request, wellFormed),
              batchOptionsOf(request, query),
            );
      let next = 0;
      const results = messages.map((member) =>
        member instanceof BrokerError ? member : (answers[next++] as Sent | BrokerError),
      );
      counts.of("sendEach").noteRefusals(results);
      if (wantsFrame(request)) return resultsFrame(topic, results);
      return {
        results: results.map((each) =>
          each instanceof BrokerError ? { error: problemOf(each) } : storedJson(each),
        ),
      };
    },
  }),
];
