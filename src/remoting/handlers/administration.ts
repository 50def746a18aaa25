/** What mqadmin asks about topics, groups and the broker. */
import { checkGroup, ownerOf, RETRY_PREFIX } from "../../broker/stand-in/group-topics.ts";
import { hasCode, quote } from "../../runtime/errors.ts";
import { VERSION } from "../../runtime/version.ts";
import { REQUEST, RESPONSE, Refusal } from "../codes.ts";
import {
  type Context,
  DONE,
  type Handlers,
  integer,
  offsetTable,
  type QueueName,
  text,
  withJson,
} from "../request.ts";
import { noTopic } from "../shards.ts";
import { queueCountOf, READ_AND_WRITE } from "./routes.ts";

/** The attributes that ask for nothing but an ordinary topic. keelmq takes each type of message on any topic. */
const PLAIN_ATTRIBUTE = /^(\+message\.type=\w+|\+queue\.type=SimpleCQ|\+cleanup\.policy=DELETE|)$/i;

export const ADMINISTRATION: Handlers = {
  async [REQUEST.putTopic](request, context) {
    context.rights.checkAdmin();
    const topic = text(request, "topic");
    const queues = Math.max(integer(request, "readQueueNums"), integer(request, "writeQueueNums"));
    const attribute = request.fields.attributes?.split(",").find((each) => !PLAIN_ATTRIBUTE.test(each));
    if (attribute !== undefined) throw unsupported(`The topic attribute ${quote(attribute)}`);
    if ((integer(request, "perm") & READ_AND_WRITE) !== READ_AND_WRITE)
      throw unsupported("A topic that cannot be both read and written");
    // A group's own topics need no making.
    if (ownerOf(topic) === undefined) await context.shards.mq.putTopic(topic, { queues });
    return DONE;
  },

  async [REQUEST.deleteTopic](request, { shards, rights }) {
    rights.checkAdmin();
    const topic = text(request, "topic");
    const holders = shards.allLed().filter(({ standIn }) => standIn.topics.find(topic));
    for (const mq of ownerOf(topic) === undefined
      ? [shards.mq]
      : holders.map(({ standIn }) => standIn.broker)) {
      // Tools ask every broker, and only the first finds it.
      await mq.deleteTopic(topic).catch((error: unknown) => {
        if (!hasCode(error, "topic_not_found")) throw error;
      });
    }
    return DONE;
  },

  /** A route is worked out from its topic, and goes with it. */
  [REQUEST.deleteRoute](_, { rights }) {
    rights.checkAdmin();
    return DONE;
  },

  async [REQUEST.topicSettings](request, context) {
    const topic = context.rights.checkEither(text(request, "topic"));
    const queues = await queueCountOf(context, topic);
    if (queues === undefined) throw noTopic(topic);
    return withJson(settingsOf(topic, queues));
  },

  [REQUEST.allTopicSettings](_, { shards, rights, clock }) {
    rights.checkAdmin();
    const topics = shards.allLed().flatMap(({ standIn }) => [...standIn.topics]);
    return withJson({
      dataVersion: { counter: 0, timestamp: clock.now() },
      topicConfigTable: Object.fromEntries(
        topics.map(({ name, queueCount }) => [name, settingsOf(name, queueCount)]),
      ),
    });
  },

  async [REQUEST.topicStats](request, { shards, rights }) {
    const topic = rights.checkEither(text(request, "topic"));
    if (ownerOf(topic) === undefined) await shards.of(topic);
    const rows: [QueueName, object][] = [];
    for (const { standIn, queueId, name } of shards.queuesOf(topic)) {
      const { minOffset, maxOffset } = standIn.puller.rangeOf(topic, queueId);
      const lastUpdateTimestamp = await standIn.call(({ records }) =>
        records.timeAt(topic, queueId, maxOffset - 1),
      );
      rows.push([name, { lastUpdateTimestamp, maxOffset, minOffset }]);
    }
    return { ...DONE, body: offsetTable(rows) };
  },

  async [REQUEST.consumeStats](request, context) {
    const group = context.rights.checkGroup(text(request, "consumerGroup"));
    const rows: [QueueName, object][] = [];
    for (const topic of request.fields.topic ? [request.fields.topic] : await topicsOf(context, group)) {
      for (const { standIn, queueId, name } of context.rights.may("SUB", topic)
        ? context.shards.queuesOf(topic)
        : []) {
        const brokerOffset = standIn.puller.rangeOf(topic, queueId).maxOffset;
        const consumerOffset = standIn.offsets.of({ topic, group }, queueId) ?? 0;
        const lastTimestamp = await standIn.call(({ records }) =>
          records.timeAt(topic, queueId, consumerOffset - 1),
        );
        rows.push([name, { brokerOffset, consumerOffset, lastTimestamp, pullOffset: consumerOffset }]);
      }
    }
    return { ...DONE, body: offsetTable(rows, '"consumeTps":0.0,') };
  },

  async [REQUEST.groupsOfTopic](request, context) {
    const topic = context.rights.checkEither(text(request, "topic"));
    const { members } = context;
    const online = members.consumerGroups.filter((group) => members.subscriptionsOf(group)?.has(topic));
    const stored = (await storedGroups(context)).filter((each) => each.topic === topic);
    return withJson({ groupList: [...new Set([...online, ...stored.map(({ group }) => group)])] });
  },

  /** In keelmq a group is nothing but its progress, so that goes whatever `cleanOffset` says. */
  async [REQUEST.deleteGroup](request, { shards, rights }) {
    rights.checkAdmin();
    const doomed = text(request, "groupName");
    for (const { standIn } of shards.allLed()) {
      for (const { topic, group } of await standIn.call(({ offsets }) => offsets.groups()))
        if (group === doomed) await standIn.broker.deleteGroup(topic, group);
    }
    return DONE;
  },

  async [REQUEST.resetOffsets](request, { shards, members, rights }) {
    rights.checkAdmin();
    const name = { topic: text(request, "topic"), group: checkGroup(text(request, "group")) };
    const { topic, group } = name;
    const timeMs = integer(request, "timestamp");
    const [onlyQueue, given] = [integer(request, "queueId", -1), integer(request, "offset", -1)];
    const isForce = request.fields.isForce === "true" || given >= 0;
    if (ownerOf(topic) === undefined) await shards.of(topic);
    const queues = shards.queuesOf(topic).filter((each) => onlyQueue < 0 || each.name.queueId === onlyQueue);
    const rows: [QueueName, number][] = [];
    for (const { standIn, queueId, name: queue } of queues) {
      await standIn.call(async ({ puller, records, offsets }) => {
        const { minOffset, maxOffset } = puller.rangeOf(topic, queueId);
        if (given >= 0 && (given < minOffset || given > maxOffset))
          throw new Refusal(RESPONSE.error, `Offset ${given} is not from ${minOffset} to ${maxOffset}`);
        const found =
          given >= 0 ? given : timeMs < 0 ? maxOffset : await records.offsetAt(topic, queueId, timeMs);
        const offset = isForce ? found : Math.min(found, offsets.of(name, queueId) ?? found);
        offsets.move(name, queueId, offset);
        rows.push([queue, offset]);
      });
    }
    for (const standIn of new Set(queues.map((each) => each.standIn)))
      await standIn.call(({ offsets }) => offsets.save());
    const body = offsetTable(rows);
    const fields = { topic, group, timestamp: String(timeMs), isForce: String(isForce) };
    members.tell(group, { code: REQUEST.resetClientOffsets, fields, body });
    return { ...DONE, body };
  },

  async [REQUEST.runtimeInfo](_, { shards, clock }) {
    const { totals, disk, startedAt } = await shards.anyLed().broker.status();
    const rate = (count: number): string =>
      (count / Math.max(1, (clock.now() - startedAt) / 1000)).toFixed(2);
    const table = {
      brokerVersionDesc: `keelmq-${VERSION}`,
      brokerActive: "true",
      bootTimestamp: startedAt,
      putTps: rate(totals.sent),
      getTransferedTps: rate(totals.delivered),
      getTransferredTps: rate(totals.delivered),
      msgPutTotalTodayNow: totals.sent,
      msgGetTotalTodayNow: totals.delivered,
      earliestMessageTimeStamp: await shards.anyLed().call(({ records }) => records.earliestTime()),
      commitLogDiskRatio: 1 - disk.freeBytes / disk.totalBytes,
      // What mqadmin must find, and keelmq has no counterpart of.
      ...Object.fromEntries(UNMEASURED.map((name) => [name, 0])),
    };
    return withJson({
      table: Object.fromEntries(Object.entries(table).map(([name, value]) => [name, String(value)])),
    });
  },
};

const UNMEASURED = `sendThreadPoolQueueSize pullThreadPoolQueueSize sendThreadPoolQueueHeadWaitTimeMills
  pullThreadPoolQueueHeadWaitTimeMills pageCacheLockTimeMills msgPutTotalYesterdayMorning msgPutTotalTodayMorning
  msgGetTotalYesterdayMorning msgGetTotalTodayMorning`.split(/\s+/);

async function storedGroups({ shards }: Context): Promise<{ topic: string; group: string }[]> {
  const led = shards.allLed().map(({ standIn }) => standIn.call(({ offsets }) => offsets.groups()));
  return (await Promise.all(led)).flat();
}

/** Those in which the group has offsets, and its retry topic. */
async function topicsOf(context: Context, group: string): Promise<Set<string>> {
  const topics = (await storedGroups(context))
    .filter((each) => each.group === group)
    .map(({ topic }) => topic);
  return new Set(topics.length > 0 ? [...topics, RETRY_PREFIX + group] : []);
}

function settingsOf(topicName: string, queues: number): object {
  const counts = { readQueueNums: queues, writeQueueNums: queues };
  return {
    topicName,
    ...counts,
    perm: READ_AND_WRITE,
    order: false,
    topicFilterType: "SINGLE_TAG",
    topicSysFlag: 0,
  };
}

function unsupported(what: string): Refusal {
  return new Refusal(RESPONSE.error, `${what} is not supported by keelmq`);
}
