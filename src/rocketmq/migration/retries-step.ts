/** Retries and dead letters: in RocketMQ, copies on two topics of each group; in keelmq, the group's state. */

import { PROPERTY } from "../../api/record/properties.ts";
import { PARKING_BYTES, parkedFor } from "../../broker/deferred/parked.ts";
import { ErrorReader } from "../../broker/groups/error-texts.ts";
import { offsetOf, positionOf } from "../../broker/groups/events.ts";
import type { Adoption, Group, TrackedMessage } from "../../broker/groups/group.ts";
import { recordOf } from "../../broker/groups/sources.ts";
import { quote } from "../../runtime/errors.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC, DEAD_PREFIX, RETRY_PREFIX } from "../../store/format/topics.ts";
import { delayed, dueTimeOf, noteOf, noting } from "./delaying.ts";
import { type GroupFiles, isBefore, makeGroup, readGroupFiles, resumeOffsets } from "./groups-step.ts";
import {
  endsOf,
  fits,
  LONGEST_V1_TOPIC,
  type Move,
  moveIn,
  moveOut,
  NO_MOVE,
  type RecordSummary,
  redraft,
  takeEach,
  topicWith,
} from "./moves.ts";
import { CONSUMER_OFFSETS } from "./offset-files.ts";
import type { Parts, Step } from "./step.ts";

interface Failure {
  readonly record: StoredRecord;
  readonly sameId: readonly RecordSummary[];
  readonly group: string;
  readonly isDead: boolean;
}

/** A message whose first record is gone is given an offset below 0. This is the last that each group gave. */
const lastMadeUp = new WeakMap<Group, number>();

export const retriesStep: Step = {
  async prepareImport(config) {
    const groupFiles = await readGroupFiles(config);
    return async (parts) => {
      for (const group of groupFiles.subscriptions.keys()) {
        const offsets = groupFiles.offsets.get(`${RETRY_PREFIX}${group}@${group}`);
        // This group exists if RocketMQ's clients have read their retries from keelmq.
        const reader = parts.state.groups.find({ topic: topicFor(group, false), group });
        for (const isDead of [false, true]) {
          await takeEach(
            parts,
            topicFor(group, isDead),
            (queueId) => (isDead ? 0 : Math.max(offsets?.[queueId] ?? 0, reader?.cursors[queueId] ?? 0)),
            (record, sameId) => takeFailure(parts, groupFiles, { record, sameId, group, isDead }),
          );
        }
        if (reader) await parts.journal.write(() => passTaken(parts, reader));
      }
      for (const { name, queues } of parts.state.topics) {
        const isStray =
          name.startsWith(RETRY_PREFIX) && !groupFiles.subscriptions.has(name.slice(RETRY_PREFIX.length));
        if (isStray && queues.some((queue) => queue.minOffset < queue.nextOffset))
          parts.warn(
            `${name} belongs to no group that keelmq has taken over: it can be read, but is not retried`,
          );
      }
    };
  },

  async writeConfig(config, parts) {
    const { store, state, journal } = parts;
    const groups = [...state.groups].filter(hasTopics);
    for (const { id, pending, dead } of groups) {
      for (const [isDead, { size }] of [
        [false, pending],
        [true, dead],
      ] as const) {
        const name = topicFor(id.group, isDead);
        if (size > 0 && !state.topics.find(name))
          await journal.write(() => journal.record({ type: "topic", name, queues: 1 }));
      }
    }
    // Every retry on these topics has been taken over, unless a group reads it: that step gives its offset.
    const { subscriptions } = await readGroupFiles(config);
    await CONSUMER_OFFSETS.update(config, (table) => {
      for (const group of new Set([...subscriptions.keys(), ...groups.map(({ id }) => id.group)])) {
        const topic = topicFor(group, false);
        if (state.topics.find(topic)) table.set(`${topic}@${group}`, { 0: 0, ...endsOf(store, topic) });
      }
    });
  },

  async giveBack(parts) {
    const errors = new ErrorReader(parts.store);
    for (const group of parts.state.groups) {
      const offsets = resumeOffsets(parts, group);
      // One that no cursor has reached was sent back by a RocketMQ consumer, which will not pull it again.
      // One that a priority's cursor took early stays here, and RocketMQ finds it in its queue.
      const retries = [...group.pending.values()].filter(
        ({ position, priority }) => isBefore(position, offsets) || group.isUnseen(position, priority),
      );
      if (hasTopics(group)) {
        await parts.journal.writeEach(retries, (message) => giveFailure(parts, errors, message, false));
        await parts.journal.writeEach([...group.dead.values()], (message) =>
          giveFailure(parts, errors, message, true),
        );
      } else if (retries.length + group.dead.size > 0)
        parts.warn(
          `The retries and dead letters of ${group.id.group} stay with keelmq: its name is too long for RocketMQ`,
        );
    }
  },
};

export async function takeFailure(parts: Parts, groupFiles: GroupFiles, failure: Failure): Promise<Move> {
  const { record, isDead } = failure;
  const name = { topic: record.properties.get("RETRY_TOPIC") ?? "", group: failure.group };
  const topic = await topicWith(parts, { topic: name.topic, queueId: 0 });
  if (!topic) {
    parts.warn(`Did not take over ${quote(record.id)}: it names no topic that it failed on`);
    return NO_MOVE;
  }
  const first = firstOf(failure, topic.name);
  return () => {
    if (!parts.state.groups.find(name)) makeGroup(parts, groupFiles, topic, name.group);
    const group = parts.state.groups.get(name);
    const position = first && positionOf(first.queueId, first.queueOffset);
    // A second dead letter replaces the first: one that was passed over would be taken by a later import.
    if (position !== undefined && !isDead && group.pending.has(position)) return;
    const own = position !== undefined && (isDead || isBefore(position, group.cursors)) ? first : undefined;
    const adoption: Adoption = {
      isDead,
      attempt: Math.max(0, record.reconsumeTimes),
      dueAt: dueTimeOf(record),
      error: noteOf(record).error,
    };
    moveIn(parts, record, CONTROL_TOPIC.kept, {
      ...parkedFor({ topic: topic.name, queueId: own?.queueId ?? 0 }),
      [PROPERTY.keptFor]: name.group,
      [PROPERTY.place]: `${own?.queueOffset ?? makeUpOffset(group)} ${(first ?? record).storedAt}`,
      [PROPERTY.adopts]: JSON.stringify(adoption),
    });
  };
}

function passTaken({ state, journal }: Parts, { id, cursors }: Group): void {
  const topic = state.topics.get(id.topic);
  const ends = cursors.map((_, queueId) => topic.queue(queueId).nextOffset);
  journal.record({ type: "seek", ...id, cursors: ends });
}

/** The record that failed. Every send of one message object has the same id, whatever its body. */
function firstOf({ record, sameId }: Failure, topic: string): RecordSummary | undefined {
  const origin = record.properties.get("ORIGIN_MESSAGE_ID");
  const sends = sameId.filter((each) => each.topic === topic);
  return (
    sends.find((each) => each.offsetId === origin) ?? sends.find((each) => each.bornAt === record.bornAt)
  );
}

export function makeUpOffset(group: Group): number {
  let position = lastMadeUp.get(group) ?? 0;
  do position = positionOf(0, offsetOf(position) - 1);
  while (group.pending.has(position) || group.dead.has(position));
  lastMadeUp.set(group, position);
  return offsetOf(position);
}

async function giveFailure(
  parts: Parts,
  errors: ErrorReader,
  message: TrackedMessage,
  isDead: boolean,
): Promise<Move> {
  const { store } = parts;
  const { group, position, attempt } = message;
  const error = await errors.textOf(message);
  const record = await recordOf(store, message);
  if (!record) return NO_MOVE;
  const home = { topic: topicFor(group.id.group, isDead), queueId: 0 };
  // RocketMQ never removes a dead letter, so it may still have this one. Then keelmq's stays too.
  const source = isDead && message.copy ? record.properties.get(PROPERTY.takenFrom) : undefined;
  const isInLog = source !== undefined && Number(source) >= store.log.start;
  if (isInLog && (await store.finder.at(Number(source)))?.topic === home.topic) return NO_MOVE;
  // No worker holds a lease any more.
  const dueAt = message.lease === undefined ? message.dueAt : 0;
  const waits = !isDead && dueAt > store.clock.now();
  const [to, diverting] = waits ? delayed(parts, home, dueAt) : [home, {}];
  const added = {
    ...diverting,
    RETRY_TOPIC: group.id.topic,
    ORIGIN_MESSAGE_ID: record.properties.get("ORIGIN_MESSAGE_ID") ?? record.offsetId,
  };
  const whole = redraft(record, { ...added, ...noting({ dueAt, error }, attempt) }, attempt);
  const draft = fits(store, whole, PARKING_BYTES) ? whole : redraft(record, added, attempt);
  return () =>
    moveOut(
      parts,
      to,
      draft,
      isDead
        ? { type: "discard", ...group.id, places: [position] }
        : { type: "settle", ...group.id, ack: [position] },
    );
}

function topicFor(group: string, isDead: boolean): string {
  return (isDead ? DEAD_PREFIX : RETRY_PREFIX) + group;
}

export function hasTopics({ id }: Group): boolean {
  return topicFor(id.group, false).length <= LONGEST_V1_TOPIC;
}
