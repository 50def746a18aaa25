/** The two topics that RocketMQ gives each group, and the groups that its clients make. */

import { isName } from "../../api/names.ts";
import { randomEpochTag } from "../../api/record/ids.ts";
import type { GroupName } from "../../broker/groups/events.ts";
import { DEFAULT_SETTINGS } from "../../broker/groups/options.ts";
import type { Core, Entry } from "../../broker/journal.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { RETRY_PREFIX } from "../../store/format/topics.ts";
import { DEFAULT_RETRIES } from "../migration/groups-step.ts";
import { LONGEST_V1_TOPIC } from "../migration/moves.ts";

const LONGEST_GROUP = LONGEST_V1_TOPIC - RETRY_PREFIX.length;

export function checkGroup(group: string): string {
  if (isName(group) && group.length <= LONGEST_GROUP) return group;
  throw new BrokerError("invalid_name", {
    problem: `${quote(group)} cannot name a group`,
    remedy: `use 1 to ${LONGEST_GROUP} of the characters A-Z a-z 0-9 _ -, and no namespace`,
  });
}

/** The record of a new group that has stored no offset. It reads a topic that exists. */
export function newGroup(core: Core, name: GroupName): Entry {
  const queues = core.state.topics.get(name.topic).ranges;
  const cursors = queues.map(({ minOffset }) => minOffset);
  return groupEntry(core, name, cursors, [...cursors.keys()]);
}

/**
 * The records that must come before a message on a group's retry topic. Whatever that topic held before it had
 * a reader was taken over from RocketMQ as the group's retries, so the reader starts at the end.
 */
export function retryTopicFor(core: Core, group: string): Entry[] {
  const name = { topic: RETRY_PREFIX + group, group };
  const { topics, groups } = core.state;
  if (groups.find(name)) return [];
  const cursors = Array.from(
    { length: topics.find(name.topic)?.queueCount ?? 1 },
    (_, queueId) => core.store.queues.of(name.topic, queueId).nextOffset,
  );
  return [...topicFor(core, name.topic), groupEntry(core, name, cursors, [])];
}

export function topicFor({ state, journal }: Core, name: string): Entry[] {
  return state.topics.find(name) ? [] : [journal.entryOf({ type: "topic", name, queues: 1 })];
}

function groupEntry({ journal }: Core, name: GroupName, cursors: number[], unplaced: number[]): Entry {
  const settings = { ...DEFAULT_SETTINGS, maxAttempts: DEFAULT_RETRIES + 1 };
  return journal.entryOf({
    type: "group",
    ...name,
    settings,
    secret: randomEpochTag(),
    cursors,
    unplaced,
  });
}
