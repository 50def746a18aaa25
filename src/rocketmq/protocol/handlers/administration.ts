/** What mqadmin asks about topics. */

import { hasCode, quote } from "../../../runtime/errors.ts";
import { ownerOf } from "../../../store/format/topics.ts";
import { REQUEST, RESPONSE, Refusal } from "../codes.ts";
import { DONE, type Handlers, integer, offsetTable, text, withJson } from "../request.ts";
import type { QueueName } from "../shards.ts";
import { isMadeOnUse, noTopic } from "../shards.ts";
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
    if (!isMadeOnUse(topic)) await context.shards.mq.putTopic(topic, { queues });
    return DONE;
  },

  async [REQUEST.deleteTopic](request, { shards, rights }) {
    rights.checkAdmin();
    const topic = text(request, "topic");
    const holders = shards.allLed().filter(({ adapter }) => adapter.topics.find(topic));
    for (const mq of isMadeOnUse(topic) ? holders.map(({ adapter }) => adapter.broker) : [shards.mq]) {
      // Tools send this to every broker, and only the first still finds the topic.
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
    const topics = shards.allLed().flatMap(({ adapter }) => [...adapter.topics]);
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
    for (const { adapter, queueId, name } of shards.queuesOf(topic)) {
      const { minOffset, maxOffset } = adapter.puller.rangeOf(topic, queueId);
      const lastUpdateTimestamp = await adapter.call(({ records }) =>
        records.timeAt(topic, queueId, maxOffset - 1),
      );
      rows.push([name, { lastUpdateTimestamp, maxOffset, minOffset }]);
    }
    return { ...DONE, body: offsetTable(rows) };
  },
};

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
