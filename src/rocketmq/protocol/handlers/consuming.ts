/** Pulls, the offsets of groups, and send-backs. */

import { LIMITS } from "../../../api/limits.ts";
import { sleep } from "../../../runtime/clock.ts";
import { quote } from "../../../runtime/errors.ts";
import { MIB } from "../../../runtime/units.ts";
import { RETRY_PREFIX } from "../../../store/format/topics.ts";
import { checkGroup } from "../../adapter/group-topics.ts";
import type { Pulled } from "../../adapter/puller.ts";
import { bodyOf, bytesOf, noRecordAt } from "../../adapter/records.ts";
import { failedOn } from "../../adapter/retries.ts";
import { LONGEST_V1_TOPIC } from "../../migration/moves.ts";
import { FIRST_VERSION_5, REQUEST, RESPONSE, Refusal } from "../codes.ts";
import { FLAG, type Frame, type Reply } from "../frame.ts";
import { type Context, DONE, type Handlers, integer, optionalInteger, text, withFields } from "../request.ts";
import { type Filter, tagsOf } from "../subscription.ts";
import { groupKey } from "../traffic.ts";

const PULL_FLAG = { commit: 1, hold: 2, subscription: 4, classFilter: 8 };
const REPLY_BYTES = MIB;
const LONGEST_HOLD_MS = 60_000;

const CODE_OF_STATUS: Record<Pulled["status"], number> = {
  found: RESPONSE.success,
  "nothing-new": RESPONSE.nothingNew,
  skipped: RESPONSE.askAgain,
  "out-of-range": RESPONSE.offsetMoved,
};

export const CONSUMING: Handlers = {
  [REQUEST.pull]: pull,
  [REQUEST.litePull]: pull,

  async [REQUEST.queryOffset](request, context) {
    const name = nameOf(request, context);
    const at = await context.shards.locate(name.topic, integer(request, "queueId"));
    const offset = !at
      ? 0
      : await at.adapter.call(async ({ offsets }) => {
          const known = offsets.of(name, at.queueId);
          if (known !== undefined || request.fields.setZeroIfNotFound === "false") return known;
          return offsets.startIfYoung(name.topic, at.queueId);
        });
    if (offset !== undefined) return withFields({ offset: String(offset) });
    return { code: RESPONSE.notFound, remark: `The group ${name.group} has no offset in this queue` };
  },

  async [REQUEST.updateOffset](request, context) {
    const name = nameOf(request, context);
    const offset = integer(request, "commitOffset");
    const at = await context.shards.locate(name.topic, integer(request, "queueId"));
    await at?.adapter.call(({ offsets }) => {
      offsets.note(name, at.queueId, offset);
      return request.flag & FLAG.oneWay ? undefined : offsets.save();
    });
    return DONE;
  },

  async [REQUEST.sendBack](request, { shards, rights, connection, traffic }) {
    const group = checkGroup(rights.checkGroup(text(request, "group")));
    const logOffset = integer(request, "offset");
    const delayLevel = integer(request, "delayLevel", 0);
    const asked = optionalInteger(request, "maxReconsumeTimes");
    const maxRetries = asked === undefined || asked < 0 ? undefined : asked;
    // Several shards can have a record at one offset. The id tells them apart, or failing that the topic does.
    const { originTopic = "", originMsgId } = request.fields;
    const home = originTopic.startsWith("%") ? undefined : shards.having(originTopic);
    const tries = shards.allLed().map(({ adapter }) => ({ adapter, needsId: shards.count > 1 }));
    if (home && shards.count > 1) tries.push({ adapter: home, needsId: false });
    for (const { adapter, needsId } of tries) {
      const isDone = await connection.pace(() =>
        adapter.call(async ({ records, retries, topics }) => {
          const record = await records.at(logOffset);
          if (!record || !topics.find(record.topic) || (needsId && record.id !== originMsgId)) return false;
          // A message that was forwarded to another topic keeps its id.
          if (home && home !== adapter && !record.topic.startsWith(RETRY_PREFIX)) return false;
          rights.checkTopic("SUB", record.topic);
          await retries.sendBack({ record, group, delayLevel, maxRetries });
          traffic.sentBack.add(groupKey({ topic: failedOn(record), group }), 1);
          return true;
        }),
      );
      if (isDone) return DONE;
    }
    throw noRecordAt(logOffset);
  },
};

function nameOf(request: Frame, { rights }: Context): { topic: string; group: string } {
  const topic = rights.checkTopic("SUB", text(request, "topic"));
  return { topic, group: checkGroup(rights.checkGroup(text(request, "consumerGroup"))) };
}

async function pull(request: Frame, context: Context): Promise<Reply> {
  const { connection, members, shards, traffic } = context;
  const name = nameOf(request, context);
  if (name.topic.length > LONGEST_V1_TOPIC && request.version < FIRST_VERSION_5)
    throw new Refusal(
      RESPONSE.error,
      "Only a 5.x client can read the records of a topic with so long a name",
    );
  const flags = integer(request, "sysFlag");
  const offset = integer(request, "queueOffset");
  const at = await shards.locate(name.topic, integer(request, "queueId"));
  const selection = {
    tags: tagsOf(filterOf(request, context, flags)),
    limit: Math.max(1, Math.min(integer(request, "maxMsgNums"), LIMITS.pageMessages)),
    maxBytes: Math.min(Math.max(0, integer(request, "maxMsgBytes", 0)) || REPLY_BYTES, REPLY_BYTES),
  };
  const mayWait = flags & PULL_FLAG.hold;
  if (mayWait && !connection.canWait)
    throw new Refusal(RESPONSE.busy, "Too many pulls wait on this connection");
  const holdMs = mayWait ? Math.min(integer(request, "suspendTimeoutMillis"), LONGEST_HOLD_MS) : 0;
  const signal = connection.leaving;
  if (!at) {
    await sleep(context.clock, holdMs, signal);
    return replyOf(
      { status: "nothing-new", records: [], nextOffset: offset, minOffset: 0, maxOffset: offset },
      context,
    );
  }
  const { adapter, queueId } = at;
  const pulled = await adapter.call(({ offsets, puller, retries }) => {
    const consuming = members.consuming(name.group);
    const isPushed =
      consuming?.consumeType === "CONSUME_PASSIVELY" && consuming.messageModel === "CLUSTERING";
    if (flags & PULL_FLAG.commit) offsets.note(name, queueId, integer(request, "commitOffset"));
    // Store a push consumer's first offset, so that retention knows of its backlog from the first pull.
    else if (isPushed && offsets.of(name, queueId) === undefined) offsets.note(name, queueId, offset);
    const read = (): Promise<Pulled> =>
      puller.pull({ name, queueId, offset, selection, holdMs, signal, pace: connection.pace });
    if (name.topic !== RETRY_PREFIX + name.group) return read();
    const subscribes = (topic: string): boolean =>
      context.rights.may("SUB", topic) &&
      (!isPushed || members.subscriptionsOf(name.group)?.has(topic) === true);
    return retries.whileReading({ group: name.group, subscribes }, read);
  });
  const key = groupKey(name);
  traffic.pulled.add(key, pulled.records.length);
  traffic.pulledBytes.add(
    key,
    pulled.records.reduce((sum, { size }) => sum + size, 0),
  );
  return replyOf(pulled, context);
}

/** A push consumer sends its filter in heartbeats, and not with each pull. */
function filterOf(request: Frame, { members }: Context, flags: number): Filter {
  const { subscription = "", expressionType = "", consumerGroup = "", topic = "" } = request.fields;
  const classFilterMode = (flags & PULL_FLAG.classFilter) !== 0;
  if (flags & PULL_FLAG.subscription) return { subString: subscription, expressionType, classFilterMode };
  const known = members.subscriptionsOf(consumerGroup)?.get(topic);
  if (known && known.subVersion >= integer(request, "subVersion", 0)) return known;
  throw new Refusal(
    known ? RESPONSE.oldSubscription : RESPONSE.noSubscription,
    `No heartbeat has brought this subscription of ${consumerGroup} to ${quote(topic)} yet`,
  );
}

function replyOf(
  { status, records, nextOffset, minOffset, maxOffset }: Pulled,
  { connection }: Context,
): Reply {
  const fields = {
    nextBeginOffset: String(nextOffset),
    minOffset: String(minOffset),
    maxOffset: String(maxOffset),
    suggestWhichBrokerId: "0",
  };
  return { code: CODE_OF_STATUS[status], fields, body: bodyOf(records.map(bytesOf), connection.own.host) };
}
