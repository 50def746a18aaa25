/** Heartbeats, the members of groups, and the locks of orderly consumers. */

import * as v from "valibot";
import { quote } from "../../../runtime/errors.ts";
import { MIB } from "../../../runtime/units.ts";
import { ownerOf } from "../../../store/format/topics.ts";
import { checkGroup } from "../../adapter/group-topics.ts";
import type { QueueLocks } from "../../adapter/locks.ts";
import { REQUEST, RESPONSE, Refusal } from "../codes.ts";
import type { Frame } from "../frame.ts";
import type { Client, Member } from "../members.ts";
import { bodyAs, type Context, DONE, type Handlers, text, withJson } from "../request.ts";
import type { QueueName } from "../shards.ts";
import { tagsOf } from "../subscription.ts";

/** These bound the memory that one connection can ask for. */
const MOST_LISTED = 10_000;
const MOST_MEMBERSHIP_BYTES = 16 * MIB;

const name = v.pipe(v.string(), v.maxLength(255));
const list = <T>(item: v.GenericSchema<unknown, T>): v.GenericSchema<unknown, T[]> =>
  v.nullish(v.pipe(v.array(item), v.maxLength(MOST_LISTED)), []);
/** Some clients send an enum's number in place of its name. */
const word = (...words: string[]): v.GenericSchema<unknown, string> =>
  v.pipe(
    v.nullish(v.union([name, v.number()]), 0),
    v.transform((value) => (typeof value === "string" ? value.toUpperCase() : (words[value] ?? ""))),
  );

const SUBSCRIPTION = v.object({
  topic: name,
  subString: v.nullish(v.pipe(v.string(), v.maxLength(32_000)), "*"),
  expressionType: v.nullish(name, "TAG"),
  subVersion: v.pipe(v.nullish(v.union([v.number(), name]), 0), v.transform(Number)),
  classFilterMode: v.nullish(v.boolean(), false),
});

const HEARTBEAT = v.object({
  clientID: name,
  producerDataSet: list(v.object({ groupName: name })),
  consumerDataSet: list(
    v.object({
      groupName: name,
      consumeType: word("CONSUME_ACTIVELY", "CONSUME_PASSIVELY"),
      messageModel: word("BROADCASTING", "CLUSTERING"),
      consumeFromWhere: word("CONSUME_FROM_LAST_OFFSET"),
      subscriptionDataSet: list(SUBSCRIPTION),
    }),
  ),
});

const LOCKS = v.object({
  clientId: name,
  consumerGroup: name,
  mqSet: list(v.object({ brokerName: name, queueId: v.pipe(v.number(), v.integer()), topic: name })),
});

export const MEMBERSHIP: Handlers = {
  [REQUEST.heartbeat](request, { connection, members, rights }) {
    const { clientID: clientId, producerDataSet, consumerDataSet } = bodyAs(request, HEARTBEAT);
    for (const { groupName, subscriptionDataSet } of consumerDataSet) {
      rights.checkGroup(groupName);
      for (const { topic } of subscriptionDataSet) rights.checkTopic("SUB", topic);
    }
    if (members.bytesOn(connection) > MOST_MEMBERSHIP_BYTES)
      throw new Refusal(
        RESPONSE.error,
        "This connection has too many groups and subscriptions; spread them over several clients",
      );
    const { language, version } = request;
    const producerGroups = producerDataSet.map(({ groupName }) => groupName);
    members.join({ clientId, language, version, connection, rights }, producerGroups, consumerDataSet);
    return DONE;
  },

  [REQUEST.unregister]({ fields }, { connection, members }) {
    members.leave(connection, fields.producerGroup, fields.consumerGroup);
    return DONE;
  },

  [REQUEST.consumerIds](request, { members, rights }) {
    const group = checkGroup(rights.checkGroup(text(request, "consumerGroup")));
    const consumerIdList = members.consumersOf(group).map(({ clientId }) => clientId);
    if (consumerIdList.length === 0) throw new Refusal(RESPONSE.error, offline(group));
    return withJson({ consumerIdList });
  },

  [REQUEST.checkClient](request) {
    tagsOf(bodyAs(request, v.object({ subscriptionData: SUBSCRIPTION })).subscriptionData);
    return DONE;
  },

  [REQUEST.lock]: (request, context) =>
    withJson({ lockOKMQSet: eachLock(request, context, (locks, ...lock) => locks.take(...lock)) }),

  [REQUEST.unlock](request, context) {
    eachLock(request, context, (locks, ...lock) => locks.release(...lock));
    return DONE;
  },

  [REQUEST.consumerConnections](request, { members, rights }) {
    const group = rights.checkGroup(text(request, "consumerGroup"));
    const consuming = members.consuming(group);
    if (!consuming) throw new Refusal(RESPONSE.groupOffline, offline(group));
    const { consumeType, messageModel, consumeFromWhere } = consuming;
    const subscriptions = Array.from(members.subscriptionsOf(group) ?? [], ([topic, each]) => {
      const isByTag = each.expressionType === "TAG" && !each.classFilterMode;
      return [topic, { ...each, tagsSet: (isByTag && tagsOf(each)) || [] }];
    });
    return withJson({
      connectionSet: members.consumersOf(group).map(connectionOf),
      subscriptionTable: Object.fromEntries(subscriptions),
      consumeType,
      messageModel,
      consumeFromWhere,
    });
  },

  [REQUEST.producerConnections](request, { members, rights }) {
    rights.checkAdmin();
    const group = text(request, "producerGroup");
    const connectionSet = members.producersOf(group).map(connectionOf);
    if (connectionSet.length === 0) throw new Refusal(RESPONSE.error, offline(group));
    return withJson({ connectionSet });
  },

  [REQUEST.allProducers](_, { members, rights, clock }) {
    rights.checkAdmin();
    const producerOf = ({ clientId, connection, language, version, heardAtMs }: Member): object => {
      const lastUpdateTimestamp = Math.round(clock.now() - (clock.elapsed() - heardAtMs));
      return { clientId, remoteIP: connection.peerAddress, language, version, lastUpdateTimestamp };
    };
    const groups = members.producerGroups.map((group) => [group, members.producersOf(group).map(producerOf)]);
    return withJson({ data: Object.fromEntries(groups) });
  },
};

/** The queues for which `act` gave true. One that is not led here is passed over. */
function eachLock(
  request: Frame,
  { shards, rights }: Context,
  act: (locks: QueueLocks, group: string, queue: string, holder: string) => unknown,
): QueueName[] {
  const { clientId, consumerGroup, mqSet } = bodyAs(request, LOCKS);
  rights.checkGroup(consumerGroup);
  for (const { topic } of mqSet) rights.checkTopic("SUB", topic);
  return mqSet.filter(({ topic, queueId }) => {
    const isOwn = ownerOf(topic) !== undefined;
    const adapter = isOwn ? (shards.led(queueId) ?? shards.anyLed()) : shards.having(topic);
    const count = isOwn ? shards.count : (adapter?.topics.get(topic).queueCount ?? 0);
    if (!adapter || queueId < 0 || queueId >= count) return false;
    return act(adapter.locks, consumerGroup, `${topic} ${queueId}`, clientId);
  });
}

function connectionOf({ clientId, connection, language, version }: Client): object {
  return { clientAddr: connection.peerAddress, clientId, language, version };
}

function offline(group: string): string {
  return `No client of the group ${quote(group)} is online`;
}
