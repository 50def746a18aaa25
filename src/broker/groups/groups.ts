import { checkName } from "../../api/names.ts";
import { PROPERTY, type Properties, priorityIn } from "../../api/record/properties.ts";
import { DelayQueue } from "../../runtime/delay-queue.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import { KeyedPool } from "../../runtime/keyed-pool.ts";
import { destinationOf } from "../deferred/parked.ts";
import type { Topic } from "../topics/topics.ts";
import { ErrorTally } from "./error-tally.ts";
import {
  type ForgetEvent,
  type GroupEvent,
  type GroupName,
  type PutEvent,
  positionOf,
  type QueuePosition,
} from "./events.ts";
import { Group, type SharedGroupState, type TrackedMessage } from "./group.ts";
import { orderedKeyName } from "./ordered-keys.ts";
import type { RateWindow } from "./rate-window.ts";
import type { SavedGroup } from "./saved-group.ts";
import type { Stretch } from "./unworked.ts";

const KEEPS_PLANS_VALID: ReadonlySet<GroupEvent["type"]> = new Set(["lease", "settle", "errors", "held"]);

/** For a retry or dead letter that RocketMQ or an older release left as a copy: the position and store time of its original. */
export function keptPositionOf(properties: Properties): { position: QueuePosition; storedAt: number } {
  const [offset = 0, storedAt = 0] = properties.get(PROPERTY.place)?.split(" ").map(Number) ?? [];
  return { position: positionOf(destinationOf(properties).queueId, offset), storedAt };
}

/** Every group of every topic. */
export class Groups implements SharedGroupState {
  readonly due = new DelayQueue<TrackedMessage>();
  readonly windows = new DelayQueue<RateWindow>();
  readonly errors = new ErrorTally<TrackedMessage>();
  keptBytes = 0;
  readonly #byTopic = new KeyedPool((_topic: string) => new Map<string, Group>());

  constructor(saved: readonly SavedGroup[] = []) {
    for (const group of saved) this.#add(group);
  }

  get saved(): SavedGroup[] {
    return Array.from(this, savedGroupOf);
  }

  *[Symbol.iterator](): Iterator<Group> {
    for (const [, groups] of this.#byTopic) yield* groups.values();
  }

  ofTopic(topic: string): Group[] {
    return [...(this.#byTopic.get(topic)?.values() ?? [])];
  }

  find({ topic, group }: GroupName): Group | undefined {
    return this.#byTopic.get(topic)?.get(group);
  }

  get(name: GroupName): Group {
    const found = this.find(name);
    if (found) return found;
    checkName("group", name.group);
    throw new BrokerError("group_not_found", {
      problem: `The topic ${quote(name.topic)} has no group ${quote(name.group)}`,
      remedy: "check the name, or make the group by receiving with it",
    });
  }

  /** A queue that is added to a topic is read from its first message. */
  widen(topic: Topic): void {
    for (const { cursors } of this.ofTopic(topic.name)) {
      while (cursors.length < topic.queueCount) cursors.push(topic.queue(cursors.length).minOffset);
    }
  }

  deleteTopic(topic: string): void {
    for (const group of this.ofTopic(topic)) this.#delete(group);
    this.#byTopic.remove(topic);
  }

  purgeTopic(topic: Topic, logOffset: number): void {
    const ends = Array.from({ length: topic.queueCount }, (_, queueId) => topic.queue(queueId).nextOffset);
    for (const group of this.ofTopic(topic.name)) this.#empty(group, ends, logOffset);
  }

  forget({ topic, messages }: ForgetEvent): void {
    for (const group of this.ofTopic(topic)) {
      group.version++;
      for (const message of messages) group.forget(message);
    }
  }

  applyCopy(properties: Properties, logOffset: number, weight: number): void {
    const group = this.find({
      topic: destinationOf(properties).topic,
      group: properties.get(PROPERTY.keptFor) ?? "",
    });
    const adoption = properties.get(PROPERTY.adopts);
    if (adoption !== undefined) {
      const orderKey = properties.get(PROPERTY.orderKey);
      const keyName = orderKey && orderedKeyName(destinationOf(properties).queueId, orderKey);
      const { position } = keptPositionOf(properties);
      group?.applyAdoption(
        position,
        keyName,
        JSON.parse(adoption),
        priorityIn(properties.get(PROPERTY.priority)),
      );
    }
    group?.applyCopy(keptPositionOf(properties).position, logOffset, weight);
  }

  apply(event: GroupEvent, logOffset: number): void {
    const group = this.find(event);
    if (!group) {
      if (event.type === "group" && event.secret) this.#make(event, event.secret);
      return;
    }
    if (!KEEPS_PLANS_VALID.has(event.type)) group.version++;
    switch (event.type) {
      case "lease":
        group.applyLease(event);
        break;
      case "settle":
        group.applySettle(event);
        break;
      case "errors":
        group.applyErrors(event, logOffset);
        break;
      case "held":
        for (const held of event.places) group.applyCopy(...held);
        break;
      case "expire":
        group.applyExpire(event);
        break;
      case "group":
        group.settings = event.settings;
        break;
      case "redrive":
      case "discard":
        group.applyDeadLetters(event.places, event.type === "redrive");
        break;
      case "remove":
        group.applyRemove(event);
        break;
      case "seek":
        group.applySeek(event.cursors, logOffset);
        break;
      case "offsets":
        group.applyOffsets(event.cursors);
        break;
      case "sent-back":
        group.applyAdoption(event.place, undefined, { ...event, isDead: false, error: undefined });
        break;
      case "pause":
      case "resume":
        group.paused = event.type === "pause";
        break;
      case "group-deleted":
        this.#delete(group);
    }
  }

  /** What lies before a new group's start is skipped. */
  #make({ topic, group, settings, cursors = [], unplaced = [] }: PutEvent, secret: string): void {
    const stretches = cursors.flatMap((offset, queueId): Stretch[] =>
      offset > 0
        ? [{ how: "skipped", first: positionOf(queueId, 0), last: positionOf(queueId, offset - 1) }]
        : [],
    );
    this.#add({ topic, group, settings, secret, cursors, unplaced, unworked: { stretches } });
  }

  #add(saved: SavedGroup): void {
    this.#byTopic.getOrCreate(saved.topic).set(saved.group, new Group(saved, this));
  }

  #empty(group: Group, cursors: readonly number[], logOffset: number): void {
    group.version++;
    group.empty(cursors, logOffset);
  }

  #delete(group: Group): void {
    this.#empty(group, [], 0);
    // This takes its rates out of `windows`.
    group.settings = { ...group.settings, rate: undefined, keyRate: undefined };
    this.#byTopic.get(group.id.topic)?.delete(group.id.group);
  }
}

function savedGroupOf(group: Group): SavedGroup {
  const { id, secret, settings, paused, expired, soughtAtOffset, tracked } = group;
  const [unworked, keyWindows, late] = [
    group.unworked.saved,
    group.keys.savedWindows,
    group.lateResults.saved,
  ];
  return {
    ...id,
    secret,
    settings,
    paused,
    expired,
    soughtAtOffset,
    cursors: [...group.cursors],
    ...(group.filtered > 0 && { filtered: group.filtered }),
    ...(group.unplaced.length > 0 && { unplaced: group.unplaced }),
    pending: tracked.snapshotOf(group.pending),
    dead: tracked.snapshotOf(group.dead),
    chains: Array.from(group.keys.blocked, (range) => range.saved),
    endings: Array.from(tracked.endings, ([position, { lease = null, attempt }]) => [
      position,
      lease,
      attempt,
    ]),
    ...(unworked && { unworked }),
    ...(group.replayEnds.some(Boolean) && { replayEnds: group.replayEnds }),
    ...(!group.ahead.isEmpty && { ahead: group.ahead.saved }),
    ...(group.removals.hasBeenUsed && { removals: group.removals.saved }),
    ...(group.window.count > 0 && { window: group.window.saved }),
    ...(late.length > 0 && { late }),
    ...(keyWindows.length > 0 && { keyWindows }),
  };
}
