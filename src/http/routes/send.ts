import * as v from "valibot";
import { bodyTooLarge, LIMITS } from "../../api/limits.ts";
import { QUERY_FIELDS } from "../../api/message-fields.ts";
import { isRepeat } from "../../api/repeats.ts";
import type { BatchMessage, BatchOptions, Sent } from "../../api/types.ts";
import { sendFrame } from "../../broker/capabilities.ts";
import { markIfResent } from "../../broker/sending/request-keys.ts";
import { type FrameResults, SentFrame } from "../../broker/sending/sent-frame.ts";
import { FRAME_TYPE } from "../../client/frame.ts";
import { SENT_TABLE_TYPE, SentTable } from "../../client/sent-table.ts";
import { BrokerError } from "../../runtime/errors.ts";
import { encodingOf } from "../../transport/content-encoding.ts";
import { Answer } from "../answer.ts";
import { atomicBatchBody, type Member, separateBatchBody } from "../batch-body.ts";
import { accepts, resultsFrame, wantsFrame } from "../frames.ts";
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
  mustExist: v.optional(flag),
});
const BATCH_HEADERS = { "Idempotency-Key": "A later batch to the topic with this key stores nothing." };
const TABLE_HEADERS = { "content-type": SENT_TABLE_TYPE };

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

/** Sends the members that are well formed, and gives a result for every member. */
async function sendMembers(
  members: readonly Member[],
  send: (messages: BatchMessage[]) => Promise<(Sent | BrokerError)[]>,
): Promise<(Sent | BrokerError)[]> {
  const wellFormed = members.filter((member): member is BatchMessage => !(member instanceof BrokerError));
  const answers = wellFormed.length === 0 && members.length > 0 ? [] : await send(wellFormed);
  let next = 0;
  return members.map((member) =>
    member instanceof BrokerError ? member : (answers[next++] as Sent | BrokerError),
  );
}

function answerOf(request: Request, topic: string, outcome: FrameResults, status: number): Answer {
  const isTable = outcome instanceof SentTable;
  if (isTable && accepts(request, SENT_TABLE_TYPE)) return new Answer(outcome.bytes, TABLE_HEADERS, status);
  const results = isTable ? outcome.results() : outcome;
  return wantsFrame(request)
    ? resultsFrame(topic, results, status)
    : Answer.json({ results: results.map(jsonOf) }, status);
}

function jsonOf(result: Sent | BrokerError): object {
  if (result instanceof BrokerError) return { error: problemOf(result) };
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
    alsoGives: [FRAME_TYPE, SENT_TABLE_TYPE],
    async handle({ mq, params: { topic }, query, body, request }) {
      const options = batchOptionsOf(request, query);
      const results = await (body instanceof SentFrame
        ? sendFrame(mq, topic, body, true, options)
        : mq.sendBatch(topic, batchFollowingRequest(request, body.messages), options));
      const isRepeated = options.idempotencyKey !== undefined && (results as Sent[]).every(isRepeat);
      return answerOf(request, topic, results, isRepeated ? 200 : 201);
    },
  }),
  route("sendEach", {
    summary: "Store several messages, each of which may be refused alone",
    query: batchQuery,
    body: separateBatchBody,
    response: v.object({ results: v.array(v.union([stored, refused])) }),
    headers: BATCH_HEADERS,
    takesFrame: true,
    alsoGives: [FRAME_TYPE, SENT_TABLE_TYPE],
    async handle({ mq, params: { topic }, query, body, request, counts }) {
      const results = await (body instanceof SentFrame
        ? sendFrame(mq, topic, body, false, batchOptionsOf(request, query))
        : sendMembers(body.messages, (messages) =>
            mq.sendEach(topic, batchFollowingRequest(request, messages), batchOptionsOf(request, query)),
          ));
      if (Array.isArray(results)) counts.of("sendEach").noteRefusals(results);
      return answerOf(request, topic, results, 200);
    },
  }),
];
