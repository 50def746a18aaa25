/** What RocketMQ's tools ask about groups. */

import type { GroupInfo } from "../../../api/group-types.ts";
import type { GroupName } from "../../../broker/groups/events.ts";
import { quote } from "../../../runtime/errors.ts";
import { ownerOf, RETRY_PREFIX } from "../../../store/format/topics.ts";
import { checkGroup } from "../../adapter/group-topics.ts";
import { DEFAULT_RETRIES } from "../../migration/groups-step.ts";
import { REQUEST, RESPONSE, Refusal } from "../codes.ts";
import { type Context, DONE, type Handlers, integer, offsetTable, text, withJson } from "../request.ts";
import type { QueueName } from "../shards.ts";
import { groupKey } from "../traffic.ts";

const LARGEST_INT = 2 ** 31 - 1;

export const GROUPS: Handlers = {
  async [REQUEST.allGroupSettings](_, context) {
    const { rights, clock } = context;
    const visible = [...(await subscriptionGroups(context))].filter(([group]) => rights.mayUseGroup(group));
    return withJson({
      dataVersion: { counter: 0, timestamp: clock.now() },
      subscriptionGroupTable: Object.fromEntries(
        visible.map(([group, parts]) => [group, settingsOf(group, parts)]),
      ),
    });
  },

  async [REQUEST.groupSettings](request, context) {
    const group = context.rights.checkGroup(text(request, "group"));
    const parts = (await subscriptionGroups(context)).get(group);
    if (!parts)
      throw new Refusal(RESPONSE.noGroup, `There is no group ${quote(group)}; start a consumer of it`);
    return withJson(settingsOf(group, parts));
  },

  async [REQUEST.consumeStats](request, context) {
    const group = context.rights.checkGroup(text(request, "consumerGroup"));
    const rows: [QueueName, object][] = [];
    let perSecond = 0;
    for (const topic of request.fields.topic ? [request.fields.topic] : await topicsOf(context, group)) {
      if (!context.rights.may("SUB", topic)) continue;
      perSecond += context.traffic.pulled.over("minute", groupKey({ topic, group })).perSecond;
      for (const { adapter, queueId, name } of context.shards.queuesOf(topic)) {
        const brokerOffset = adapter.puller.rangeOf(topic, queueId).maxOffset;
        const consumerOffset = adapter.offsets.of({ topic, group }, queueId) ?? 0;
        const lastTimestamp = await adapter.call(({ records }) =>
          records.timeAt(topic, queueId, consumerOffset - 1),
        );
        rows.push([name, { brokerOffset, consumerOffset, lastTimestamp, pullOffset: consumerOffset }]);
      }
    }
    return { ...DONE, body: offsetTable(rows, `"consumeTps":${perSecond.toFixed(2)},`) };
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
    for (const { adapter } of shards.allLed()) {
      for (const { topic, group } of await adapter.call(({ offsets }) => offsets.groups()))
        if (group === doomed) await adapter.broker.deleteGroup(topic, group);
    }
    return DONE;
  },

  async [REQUEST.resetOffsets](request, { shards, members, rights }) {
    rights.checkAdmin();
    const name = { topic: text(request, "topic"), group: checkGroup(text(request, "group")) };
    const { topic } = name;
    const timeMs = integer(request, "timestamp");
    const [onlyQueue, given] = [integer(request, "queueId", -1), integer(request, "offset", -1)];
    const isForce = request.fields.isForce === "true" || given >= 0;
    if (ownerOf(topic) === undefined) await shards.of(topic);
    const queues = shards.queuesOf(topic).filter((each) => onlyQueue < 0 || each.name.queueId === onlyQueue);
    const rows: [QueueName, number][] = [];
    for (const { adapter, queueId, name: queue } of queues) {
      await adapter.call(async ({ puller, records, offsets }) => {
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
    for (const adapter of new Set(queues.map((each) => each.adapter)))
      await adapter.call(({ offsets }) => offsets.save());
    resetConsumers({ shards, members }, name);
    return { ...DONE, body: offsetTable(rows) };
  },
};

/** Tells a group's running consumers to start again from its stored offsets. */
export function resetConsumers(
  { shards, members }: Pick<Context, "shards" | "members">,
  name: GroupName,
): void {
  const rows = shards.queuesOf(name.topic).flatMap(({ adapter, queueId, name: queue }) => {
    const offset = adapter.offsets.of(name, queueId);
    return offset === undefined ? [] : [[queue, offset] as const];
  });
  // Clients require the last two fields, though they only log them.
  const fields = { ...name, timestamp: "-1", isForce: "true" };
  // The C++ client, which Python's wraps, reads only a list. It ignores Java's table, and so would undo the seek.
  const list = rows.map(([queue, offset]) => ({ ...queue, offset }));
  const bodies = { table: offsetTable(rows), list: [Buffer.from(JSON.stringify({ offsetTable: list }))] };
  for (const { connection, language } of members.consumersOf(name.group)) {
    const body = language === "CPP" ? bodies.list : bodies.table;
    connection.notify({ code: REQUEST.resetClientOffsets, fields, body });
  }
}

/** RocketMQ's group spans topics. Its parts are keelmq's groups of that name, and it has none until it stores an offset. */
async function subscriptionGroups({ shards, members }: Context): Promise<Map<string, GroupInfo[]>> {
  const groups = Map.groupBy(await shards.mq.groups(), ({ name }) => name);
  for (const online of members.consumerGroups) groups.set(online, groups.get(online) ?? []);
  return groups;
}

/** Where the parts differ, it shows the most that any of them allows. */
function settingsOf(groupName: string, parts: readonly GroupInfo[]): object {
  const ordinary = parts.filter(({ topic }) => ownerOf(topic) === undefined);
  const retries = ordinary.map(({ maxAttempts }) => Math.min(maxAttempts - 1, LARGEST_INT));
  return {
    groupName,
    consumeEnable: ordinary.length === 0 || ordinary.some(({ paused }) => !paused),
    consumeBroadcastEnable: true,
    retryQueueNums: 1,
    retryMaxTimes: retries.length === 0 ? DEFAULT_RETRIES : retries.reduce((a, b) => Math.max(a, b)),
  };
}

async function storedGroups({ shards }: Context): Promise<GroupName[]> {
  const led = shards.allLed().map(({ adapter }) => adapter.call(({ offsets }) => offsets.groups()));
  return (await Promise.all(led)).flat();
}

/** The topics in which the group has offsets, and its retry topic. */
async function topicsOf(context: Context, group: string): Promise<Set<string>> {
  const topics = (await storedGroups(context))
    .filter((each) => each.group === group)
    .map(({ topic }) => topic);
  return new Set(topics.length > 0 ? [...topics, RETRY_PREFIX + group] : []);
}
