/** Groups and their offsets. RocketMQ has one group for all its topics, and keelmq one for each. */

import { isName } from "../../api/names.ts";
import { randomEpochTag } from "../../api/record/ids.ts";
import { type GroupName, offsetOf, type QueuePosition, queueIdOf } from "../../broker/groups/events.ts";
import type { Group } from "../../broker/groups/group.ts";
import { DEFAULT_SETTINGS } from "../../broker/groups/options.ts";
import type { Topic } from "../../broker/topics/topics.ts";
import { quote } from "../../runtime/errors.ts";
import type { ConfigFiles } from "./config-files.ts";
import { CONSUMER_OFFSETS, type Offsets, SUBSCRIPTIONS, type Subscription } from "./offset-files.ts";
import type { Parts, Step } from "./step.ts";

export const DEFAULT_RETRIES = 16;
const LARGEST_JAVA_INT = 2 ** 31 - 1;

export interface GroupFiles {
  readonly offsets: ReadonlyMap<string, Offsets>;
  /** Every group that either file names, if keelmq allows its name. */
  readonly subscriptions: ReadonlyMap<string, Subscription>;
}

export async function readGroupFiles(config: ConfigFiles): Promise<GroupFiles> {
  const offsets = await CONSUMER_OFFSETS.read(config);
  const reading = Array.from(offsets.keys(), (key): [string, Subscription] => [nameOf(key).group, {}]);
  const all = [...reading, ...(await SUBSCRIPTIONS.read(config))];
  return { offsets, subscriptions: new Map(all.filter(([group]) => isName(group))) };
}

export const groupsStep: Step = {
  async prepareImport(config) {
    const groupFiles = await readGroupFiles(config);
    return async (parts) => {
      const { state, journal } = parts;
      // RocketMQ may have added queues.
      for (const topic of state.topics) state.groups.widen(topic);
      for (const [key, offsets] of groupFiles.offsets) {
        const name = nameOf(key);
        const topic = state.topics.find(name.topic);
        if (!topic || isOwnRetries(name)) continue;
        const group = state.groups.find(name);
        if (group) await journal.write(() => follow(parts, group, topic, offsets));
        else if (isName(name.group))
          await journal.write(() => makeGroup(parts, groupFiles, topic, name.group));
        else parts.warn(`Did not take over the group ${quote(name.group)}: keelmq allows no such name`);
      }
    };
  },

  async writeConfig(config, parts) {
    const { groups } = parts.state;
    await CONSUMER_OFFSETS.update(config, (table) => {
      for (const key of table.keys()) {
        const name = nameOf(key);
        const wasTaken = parts.state.topics.find(name.topic) && isName(name.group) && !isOwnRetries(name);
        if (wasTaken && !groups.find(name)) table.delete(key);
      }
      for (const group of groups) {
        const key = `${group.id.topic}@${group.id.group}`;
        table.set(key, { ...table.get(key), ...Object.fromEntries(resumeOffsets(parts, group).entries()) });
      }
    });
    await SUBSCRIPTIONS.update(config, (table) => {
      const ordinary = [...groups].filter(({ id }) => !isOwnRetries(id));
      for (const [groupName, sameName] of Map.groupBy(ordinary, ({ id }) => id.group)) {
        const attempts = Math.max(...sameName.map(({ settings }) => settings.maxAttempts));
        const subscription = {
          ...table.get(groupName),
          groupName,
          retryMaxTimes: Math.min(attempts - 1, LARGEST_JAVA_INT),
          consumeEnable: sameName.some(({ paused }) => !paused),
        };
        table.set(groupName, subscription);
      }
    });
  },
};

/**
 * Where RocketMQ is to carry on in each queue. Messages that wait behind an order key can only be given
 * back by going back to them. Whatever is unsettled before these offsets becomes a retry.
 */
export function resumeOffsets({ state }: Parts, group: Group): number[] {
  const topic = state.topics.get(group.id.topic);
  // RocketMQ reads no archive.
  const firstOf = (queueId: number): number =>
    Math.max(topic.queue(queueId).minOffset, topic.queue(queueId).logMinOffset);
  const offsets = group.cursors.map((offset, queueId) => Math.max(offset, firstOf(queueId)));
  const lower = (position: QueuePosition, offset: number): void => {
    offsets[queueIdOf(position)] = Math.min(offset, offsets[queueIdOf(position)] ?? offset);
  };
  for (const { first, keyName } of group.keys.blocked) {
    const [inWork] = group.keys.find(keyName)?.messages ?? [];
    const minOffset = firstOf(queueIdOf(first));
    lower(first, Math.max(minOffset, offsetOf(first)));
    if (inWork && offsetOf(inWork.position) >= minOffset) lower(first, offsetOf(inWork.position));
  }
  return offsets;
}

export function isBefore(position: QueuePosition, offsets: readonly number[]): boolean {
  return offsetOf(position) < (offsets[queueIdOf(position)] ?? 0);
}

/** Within a write. A queue with no offset is read from its start. */
export function makeGroup({ journal }: Parts, groupFiles: GroupFiles, topic: Topic, group: string): void {
  const { retryMaxTimes = DEFAULT_RETRIES, consumeEnable = true } = groupFiles.subscriptions.get(group) ?? {};
  const name = { topic: topic.name, group };
  const made = journal.entryOf({
    type: "group",
    ...name,
    settings: { ...DEFAULT_SETTINGS, maxAttempts: Math.max(0, retryMaxTimes) + 1 },
    secret: randomEpochTag(),
    cursors: cursorsOf(topic, groupFiles.offsets.get(`${topic.name}@${group}`) ?? {}, []),
  });
  journal.append(consumeEnable ? [made] : [made, journal.entryOf({ type: "pause", ...name })]);
}

/** Moves a group to RocketMQ's offsets. If RocketMQ has not moved it, keelmq's more detailed state is kept. */
function follow(parts: Parts, group: Group, topic: Topic, offsets: Offsets): void {
  const ours = resumeOffsets(parts, group);
  const cursors = cursorsOf(topic, offsets, ours);
  if (cursors.every((offset, queueId) => offset === ours[queueId])) return;
  // A seek would drop these, and with no handover RocketMQ never had them.
  if ([...group.pending.keys()].some((position) => isBefore(position, ours)))
    parts.warn(
      `The group ${group.id.group} of ${topic.name} was not handed over, and keeps keelmq's offsets`,
    );
  else parts.journal.record({ type: "seek", ...group.id, cursors });
}

function cursorsOf(topic: Topic, offsets: Offsets, otherwise: readonly number[]): number[] {
  return Array.from({ length: topic.queueCount }, (_, queueId) => {
    const { minOffset, nextOffset } = topic.queue(queueId);
    return Math.min(nextOffset, Math.max(minOffset, offsets[queueId] ?? otherwise[queueId] ?? 0));
  });
}

function nameOf(key: string): GroupName {
  const [topic = "", group = ""] = key.split("@");
  return { topic, group };
}

export function isOwnRetries({ topic, group }: GroupName): boolean {
  return topic === `%RETRY%${group}`;
}
