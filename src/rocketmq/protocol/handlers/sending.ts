/** Sends, and the ends of transactions. */

import { LIMITS } from "../../../api/limits.ts";
import { checkName, isSystemTopic } from "../../../api/names.ts";
import type { Sent } from "../../../api/types.ts";
import type { Outgoing } from "../../../broker/sending/outgoing.ts";
import { hasCode, quote } from "../../../runtime/errors.ts";
import { DEAD_PREFIX, ownerOf } from "../../../store/format/topics.ts";
import { checkGroup } from "../../adapter/group-topics.ts";
import { type Incoming, illegal, type Origin } from "../../adapter/intake.ts";
import type { ShardAdapter } from "../../adapter/shard-adapter.ts";
import { FIRST_VERSION_5, REQUEST, RESPONSE, Refusal } from "../codes.ts";
import type { Frame, Reply } from "../frame.ts";
import { type Context, DONE, type Handlers, integer, optionalInteger, text } from "../request.ts";
import { notLedHere, TRACE } from "../shards.ts";
import { TEMPLATE } from "./routes.ts";

const LONG_NAMES = {
  topic: "topic",
  template: "defaultTopic",
  queues: "defaultTopicQueueNums",
  queueId: "queueId",
  sysFlag: "sysFlag",
  bornAt: "bornTimestamp",
  flag: "flag",
  properties: "properties",
  retries: "reconsumeTimes",
  maxRetries: "maxReconsumeTimes",
  batch: "batch",
};
type Names = typeof LONG_NAMES;
const LETTERS: Names = {
  topic: "b",
  template: "c",
  queues: "d",
  queueId: "e",
  sysFlag: "f",
  bornAt: "g",
  flag: "h",
  properties: "i",
  retries: "j",
  maxRetries: "l",
  batch: "m",
};

/** Compression, and the multi-tag mark. The rest of a record's flags are the broker's to set. */
const PRODUCERS_FLAGS = 0x703;
const BATCH_ITEM = { flagAt: 12, bodyBytesAt: 16, bodyAt: 20, emptyBytes: 22 };
const OUTCOME = { commit: 8, rollback: 12 };
const ID_OFFSET_DIGITS = 16;

export const SENDING: Handlers = {
  [REQUEST.send]: (request, context) => send(request, LONG_NAMES, context),
  [REQUEST.sendShort]: (request, context) => send(request, LETTERS, context),
  [REQUEST.sendBatch]: (request, context) => send(request, LETTERS, context),

  async [REQUEST.endTransaction](request, { shards, rights }) {
    const outcome = integer(request, "commitOrRollback");
    if (outcome !== OUTCOME.commit && outcome !== OUTCOME.rollback) return DONE;
    const [logOffset, group] = [integer(request, "commitLogOffset"), text(request, "producerGroup")];
    const { msgId, transactionId } = request.fields;
    for (const { adapter } of shards.allLed()) {
      const open = await adapter.call(({ checkBack }) => checkBack.find(logOffset, group));
      // Another shard can have a half record at the same offset.
      if (!open || (shards.count > 1 && open.id !== msgId && open.id !== transactionId)) continue;
      rights.checkTopic("PUB", open.topic);
      await adapter.call(({ checkBack }) => checkBack.end(open, outcome === OUTCOME.commit));
      return DONE;
    }
    throw new Refusal(RESPONSE.error, `${quote(group)} has no open transaction at log offset ${logOffset}`);
  },
};

function send(request: Frame, names: Names, context: Context): Promise<Reply> {
  const { shards, rights, connection } = context;
  const topic = rights.checkTopic("PUB", text(request, names.topic));
  const owner = ownerOf(topic);
  if (owner !== undefined) return sendRetry(request, names, context, checkGroup(owner));
  const adapter = connection.sendMutex.isIdle && shards.having(topic);
  if (adapter) return store(adapter, topic, request, names, context);
  // The mutex is released once the send has reached the writer. The promise is wrapped so that it is not awaited.
  return connection.sendMutex
    .run(async () => {
      const home = shards.having(topic) ?? (await makeTopic(topic, request, names, context));
      return { stored: store(home, topic, request, names, context) };
    })
    .then(({ stored }) => stored);
}

function store(
  { intake }: ShardAdapter,
  topic: string,
  request: Frame,
  names: Names,
  context: Context,
): Promise<Reply> {
  const incoming = incomingOf(request, names, context);
  if (request.code !== REQUEST.sendBatch && request.fields[names.batch] !== "true") {
    const message = intake.check(incoming);
    // Request-reply is not offered. Its request looks like an ordinary send, and the producer would wait in vain.
    if (message.draft.properties?.has("REPLY_TO_CLIENT"))
      throw new Refusal(RESPONSE.notSupported, "Request and reply is not supported by keelmq");
    return intake.send(topic, message).then((sent) => {
      countSent(context, topic, 1, request.body.length);
      return stored(sent, idOf(sent, context), message);
    });
  }
  const messages = Array.from(itemsOf(request.body, incoming), (item) => intake.check(item));
  return intake.sendBatch(topic, messages).then((sent) => {
    const bytes = messages.reduce((sum, { draft }) => sum + draft.bodyBytes, 0);
    countSent(context, topic, sent.length, bytes);
    return stored(sent[0] as Sent, sent.map((each) => idOf(each, context)).join(","));
  });
}

function countSent({ traffic }: Context, topic: string, messages: number, bodyBytes: number): void {
  traffic.sent.add(topic, messages);
  traffic.sentBytes.add(topic, bodyBytes);
}

function incomingOf(request: Frame, names: Names, { connection }: Context): Incoming {
  const queueId = integer(request, names.queueId);
  const origin: Origin = {
    flag: integer(request, names.flag, 0) | 0,
    sysFlag: integer(request, names.sysFlag, 0) & PRODUCERS_FLAGS,
    bornAt: integer(request, names.bornAt, 0),
    bornHost: connection.peer,
    storeHost: connection.own.host,
    reconsumeTimes: integer(request, names.retries, 0) | 0,
    preparedOffset: 0,
  };
  const properties = request.fields[names.properties] ?? "";
  return { body: request.body, properties, origin, queueId: queueId < 0 ? undefined : queueId };
}

/** The header's properties describe the batch, and are not given to its messages: its id would replace theirs. */
function* itemsOf(bytes: Buffer, batch: Incoming): Generator<Incoming> {
  let at = 0;
  let count = 0;
  do {
    const bodyBytes =
      at + BATCH_ITEM.emptyBytes <= bytes.length ? bytes.readInt32BE(at + BATCH_ITEM.bodyBytesAt) : -1;
    const bodyEnd = at + BATCH_ITEM.bodyAt + bodyBytes;
    const end =
      bodyBytes >= 0 && bodyEnd + 2 <= bytes.length ? bodyEnd + 2 + bytes.readUInt16BE(bodyEnd) : undefined;
    if (end === undefined || end > bytes.length) throw illegal("The batch is cut short", "check the client");
    if (++count > LIMITS.batchMessages) throw batchTooLong();
    yield {
      body: bytes.subarray(at + BATCH_ITEM.bodyAt, bodyEnd),
      properties: bytes.toString("utf8", bodyEnd + 2, end),
      origin: { ...batch.origin, flag: bytes.readInt32BE(at + BATCH_ITEM.flagAt) },
      queueId: batch.queueId,
    };
    at = end;
  } while (at < bytes.length);
}

function batchTooLong(): Error {
  return illegal(`The batch has more than ${LIMITS.batchMessages} messages`, "send it as several batches");
}

function idOf({ id }: Sent, { connection }: Context): string {
  return connection.own.idPrefix + id.slice(-ID_OFFSET_DIGITS);
}

function stored({ queue, offset = 0 }: Sent, msgId: string, message?: Outgoing): Reply {
  const fields = { msgId, queueId: String(queue), queueOffset: String(offset) };
  const transactionId = message?.prepare && message.draft.givenId;
  return { code: RESPONSE.success, fields: transactionId ? { ...fields, transactionId } : fields };
}

async function makeTopic(
  topic: string,
  request: Frame,
  names: Names,
  { shards }: Context,
): Promise<ShardAdapter> {
  if (topic === TRACE.topic) return shards.of(topic);
  if (isSystemTopic(topic))
    throw new Refusal(RESPONSE.noPermission, `The topic ${quote(topic)} is the broker's own; choose another`);
  if (request.fields[names.template] !== TEMPLATE.topic || !shards.map.autoCreatesTopics)
    return shards.of(topic);
  checkName("topic", topic);
  const adapter = shards.led((await shards.map.shardOf(topic, true)) ?? -1);
  if (!adapter) throw notLedHere(quote(topic));
  const queues = Math.max(1, Math.min(integer(request, names.queues), TEMPLATE.queues));
  if (adapter.topics.find(topic)) return adapter;
  await adapter.broker.putTopic(topic, { queues }).catch((error: unknown) => {
    // Another producer may have made the topic first.
    if (!hasCode(error, "topic_conflict") || !adapter.topics.find(topic)) throw error;
  });
  return adapter;
}

/** Java sends these when a send-back has failed, and when an orderly consumer gives up. */
async function sendRetry(request: Frame, names: Names, context: Context, group: string): Promise<Reply> {
  const { shards, rights } = context;
  const incoming = incomingOf(request, names, context);
  const message = shards.anyLed().intake.check(incoming);
  if (message.prepare || request.code === REQUEST.sendBatch)
    throw illegal("A retry cannot be a batch or a transaction", "send it as a plain message");
  const topic = message.draft.properties?.get("RETRY_TOPIC");
  if (topic !== undefined) {
    // It can become a dead letter of the group on that topic.
    rights.checkGroup(group);
    rights.checkTopic("SUB", topic);
  }
  const adapter = shards.having(topic ?? "") ?? shards.anyLed();
  const sent = await adapter.call(({ retries, locks }) => {
    const allowed = retries.retriesAllowed(
      { topic: topic ?? "", group },
      optionalInteger(request, names.maxRetries),
    );
    const { reconsumeTimes } = incoming.origin;
    // The two releases count differently, and each client is answered as its own broker would.
    const isSpent =
      request.version < FIRST_VERSION_5
        ? reconsumeTimes >= allowed
        : reconsumeTimes > allowed || locks.holdsAny(group);
    const isDead = isSpent || text(request, names.topic).startsWith(DEAD_PREFIX);
    return isDead ? retries.bury(group, message.draft) : retries.send(group, message);
  });
  return stored(sent, idOf(sent, context));
}
