/** What RocketMQ's name server would answer: routes, and lists of topics and brokers. */

import { isName, isSystemTopic } from "../../../api/names.ts";
import { hasCode } from "../../../runtime/errors.ts";
import { DEAD_PREFIX, ownerOf, RETRY_PREFIX } from "../../../store/format/topics.ts";
import { REQUEST } from "../codes.ts";
import type { Reply } from "../frame.ts";
import { type Context, type Handlers, text, withJson } from "../request.ts";
import { noTopic, notLedHere, TRACE } from "../shards.ts";

/** A producer that finds no route for its topic sends by the route of this one. */
export const TEMPLATE = { topic: "TBW102", queues: 8, perm: 7 } as const;
export const READ_AND_WRITE = 6;

type Leader = { readonly id: number; readonly address: string };

export const ROUTES: Handlers = {
  async [REQUEST.route](request, context) {
    const { shards, connection } = context;
    const topic = text(request, "topic");
    const leaders = shards.reachable(connection);
    if (topic === TEMPLATE.topic && shards.map.autoCreatesTopics)
      return route(context, await templateLeaders(context, leaders), TEMPLATE.queues, TEMPLATE.perm);
    const queues = await queueCountOf(context, topic);
    // mqadmin finds the brokers of a cluster by a topic of its name.
    if (queues === undefined && topic === shards.clusterName) return route(context, leaders, 1, 0);
    if (queues === undefined) {
      connection.unrouted = topic;
      throw noTopic(topic);
    }
    if (ownerOf(topic) !== undefined) {
      const onePerAddress = leaders.filter(
        (leader) => leader === leaders.find(({ address }) => address === leader.address),
      );
      return route(context, onePerAddress, queues, READ_AND_WRITE);
    }
    const shard = await shards.shardOf(topic);
    return route(
      context,
      leaders.filter(({ id }) => id === shard),
      queues,
      READ_AND_WRITE,
    );
  },

  [REQUEST.clusterInfo](_, context) {
    const brokers = context.shards.reachable(context.connection).map((leader) => brokerOf(context, leader));
    return withJson({
      brokerAddrTable: Object.fromEntries(brokers.map((broker) => [broker.brokerName, broker])),
      clusterAddrTable: { [context.shards.clusterName]: brokers.map(({ brokerName }) => brokerName) },
    });
  },

  /** Tools find the groups by their retry topics, which keelmq makes only for a first retry. */
  async [REQUEST.allTopics](_, { shards, members, rights }) {
    const groups = [...(await shards.mq.groups()).map(({ name }) => name), ...members.consumerGroups];
    const topics = (await shards.mq.topics()).map(({ name }) => name);
    const all = new Set([...topics, ...groups.map((group) => RETRY_PREFIX + group)]);
    return withJson({
      topicList: [...all].filter((topic) => rights.may("PUB", topic) || rights.may("SUB", topic)),
    });
  },

  /** With no `brokerAddr` in the answer, the client does not go on to ask a broker for more. */
  [REQUEST.systemTopics]: () => withJson({ topicList: [TRACE.topic] }),
};

/** A topic's route as clients see it. Undefined if there is no such topic. */
export async function queueCountOf(
  { shards, connection }: Context,
  topic: string,
): Promise<number | undefined> {
  const owner = ownerOf(topic);
  if (owner !== undefined) {
    // Only a lone broker can tell that no shard has a dead letter.
    const isMissing =
      topic.startsWith(DEAD_PREFIX) && shards.count === 1 && shards.led(0) && !shards.having(topic);
    return isName(owner) && !isMissing ? shards.count : undefined;
  }
  // Go's client drops its traces if their topic has no route.
  if (topic === TRACE.topic) return TRACE.queues;
  const local = shards.having(topic)?.topics.find(topic);
  if (local) return local.queueCount;
  const shard = isName(topic) ? await shards.map.shardOf(topic, false) : undefined;
  if (shard === undefined) return undefined;
  // A Java client asks for one route at a time, so waiting for a leader would hold up its other topics.
  if (!shards.reachable(connection).some(({ id }) => id === shard)) throw noLeader();
  try {
    return (await shards.mq.topic(topic)).queues.length;
  } catch (error) {
    if (hasCode(error, "topic_not_found")) return undefined;
    throw error;
  }
}

/**
 * A producer whose topic has no route asks for the template's next. It is given the shard where its topic will
 * live.
 */
async function templateLeaders(
  { shards, connection, rights }: Context,
  leaders: Leader[],
): Promise<Leader[]> {
  const topic = connection.unrouted ?? "";
  connection.unrouted = undefined;
  if (!isName(topic) || isSystemTopic(topic) || !rights.may("PUB", topic)) return leaders;
  const shard = await shards.map.shardOf(topic, true);
  return leaders.filter(({ id }) => id === shard);
}

/** After this error a client keeps its old route. An empty route would make it drop its queues. */
function noLeader(): Error {
  return notLedHere("the topic's shard, and no other does yet");
}

function route(context: Context, leaders: readonly Leader[], queues: number, perm: number): Reply {
  if (leaders.length === 0) throw noLeader();
  const brokerDatas = leaders.map((leader) => brokerOf(context, leader));
  const counts = { perm, readQueueNums: queues, topicSysFlag: 0, writeQueueNums: queues };
  const queueDatas = brokerDatas.map(({ brokerName }) => ({ brokerName, ...counts }));
  return withJson({ brokerDatas, filterServerTable: {}, queueDatas });
}

function brokerOf(
  { shards }: Context,
  { id, address }: Leader,
): { brokerName: string } & Record<string, unknown> {
  return { brokerAddrs: { 0: address }, brokerName: shards.nameOf(id), cluster: shards.clusterName };
}
