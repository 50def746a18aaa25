import { LIMITS } from "../../api/limits.ts";
import { offsetInId } from "../../api/record/ids.ts";
import { PROPERTY } from "../../api/record/properties.ts";
import type { Sent } from "../../api/types.ts";
import { parkedFor, weightOf, withProperties } from "../../broker/deferred/parked.ts";
import { type GroupName, positionOf } from "../../broker/groups/events.ts";
import type { Adoption, TrackedMessage } from "../../broker/groups/group.ts";
import { recordOf } from "../../broker/groups/sources.ts";
import type { Core } from "../../broker/journal.ts";
import type { Outgoing } from "../../broker/sending/outgoing.ts";
import type { Services } from "../../broker/services.ts";
import type { Scheduler, Task } from "../../runtime/scheduler.ts";
import type { Draft } from "../../store/format/encoder.ts";
import type { StoredRecord } from "../../store/format/record.ts";
import { CONTROL_TOPIC, DEAD_PREFIX, RETRY_PREFIX } from "../../store/format/topics.ts";
import { DEFAULT_RETRIES, isOwnRetries } from "../migration/groups-step.ts";
import { NO_MOVE, redraft } from "../migration/moves.ts";
import { makeUpOffset } from "../migration/retries-step.ts";
import { newGroup, retryTopicFor, topicFor } from "./group-topics.ts";
import type { Intake } from "./intake.ts";
import type { Records } from "./records.ts";

const RELEASE_PERIOD_MS = 100;
/** The delay level of a first retry. */
const FIRST_LEVEL = 3;

type RetryServices = Core & Pick<Services, "deadlines" | "deadLetterLog" | "forwarder" | "quota">;

export interface SendBack {
  readonly record: StoredRecord;
  readonly group: string;
  /** 0 leaves the choice to the broker, and below 0 asks for a dead letter. */
  readonly delayLevel: number;
  readonly maxRetries: number | undefined;
}

/** A consumer that is pulling its group's retry topic. */
export interface RetryReader {
  readonly group: string;
  readonly subscribes: (topic: string) => boolean;
}

/**
 * A message that is sent back becomes a retry or a dead letter of its group, like any other. A retry that has
 * fallen due moves to the group's retry topic only while a RocketMQ consumer is pulling that.
 */
export class Retries {
  readonly #core: RetryServices;
  readonly #intake: Intake;
  readonly #records: Records;
  readonly #task: Task;
  readonly #readers = new Set<RetryReader>();

  constructor(services: RetryServices, intake: Intake, records: Records, scheduler: Scheduler) {
    this.#core = services;
    this.#intake = intake;
    this.#records = records;
    this.#task = scheduler.schedule("release-retries", (signal) => this.#releaseDue(signal));
  }

  /** Moves the reader's retries to their topic as they fall due, until `pull` has ended. */
  async whileReading<T>(reader: RetryReader, pull: () => Promise<T>): Promise<T> {
    this.#readers.add(reader);
    try {
      // The task logs its own failure, and what is on the topic already can still be read.
      await this.#task.run().catch(() => {});
      return await pull();
    } finally {
      this.#readers.delete(reader);
    }
  }

  /** A retry is a control write, as it is over HTTP, so that it works on a full store. */
  async sendBack({ record, group, delayLevel, maxRetries }: SendBack): Promise<void> {
    const { store, state, journal } = this.#core;
    const name = { topic: failedOn(record), group };
    const retries = Math.max(0, record.reconsumeTimes);
    const attempt = Math.min(retries + 1, 2 ** 31 - 1);
    const copy = (): Draft => redraft(record, originOf(record, name.topic), attempt);
    if (delayLevel < 0 || retries >= this.retriesAllowed(name, maxRetries)) {
      await this.bury(group, copy());
      return;
    }
    const delayMs = this.#intake.delayOfLevel(delayLevel || FIRST_LEVEL + retries);
    const first = record.topic === name.topic ? record : await this.#firstOf(copy(), name.topic);
    const dueAt = store.clock.now() + delayMs;
    const isKept = await journal.write(() => {
      const known = state.groups.find(name);
      const isReadable = first && state.topics.find(name.topic) && !isOwnRetries(name);
      if (!isReadable || (known?.pending.size ?? 0) >= LIMITS.unsettled) return false;
      const position = positionOf(first.queueId, first.queueOffset);
      const sentBack = journal.entryOf({ type: "sent-back", ...name, place: position, attempt, dueAt });
      if (!known?.pending.has(position))
        journal.append(known ? [sentBack] : [newGroup(this.#core, name), sentBack]);
      return true;
    });
    if (isKept) this.#core.deadlines.catchUp();
    else {
      const message = { draft: copy(), queueId: 0, idempotencyKey: undefined, priority: 0, atMs: undefined };
      await this.send(group, { ...message, delayMs, prepare: false });
    }
    journal.meter.count(state.groups.find(name), "failures");
  }

  /** A client's own limit overrides the group's. */
  retriesAllowed(name: GroupName, asked: number | undefined): number {
    return asked ?? (this.#core.state.groups.find(name)?.settings.maxAttempts ?? DEFAULT_RETRIES + 1) - 1;
  }

  /** Straight to the retry topic, where a delay makes it an ordinary delayed message. */
  async send(group: string, message: Outgoing): Promise<Sent> {
    const { journal } = this.#core;
    await journal.write(() => journal.append(retryTopicFor(this.#core, group)));
    return this.#intake.send(RETRY_PREFIX + group, { ...message, queueId: 0 });
  }

  /** A dead letter is both on RocketMQ's topic for them and in its group, just as after a take-over. */
  async bury(group: string, draft: Draft): Promise<Sent> {
    const { store, state, journal } = this.#core;
    const home = DEAD_PREFIX + group;
    const name = { topic: draft.properties?.get("RETRY_TOPIC") ?? "", group };
    const first = await this.#firstOf(draft, name.topic);
    const sent = await store.write("send", (): Sent => {
      const made =
        state.topics.find(name.topic) && !state.groups.find(name) ? [newGroup(this.#core, name)] : [];
      journal.append([...made, ...topicFor(this.#core, home), { queue: store.queues.of(home, 0), draft }]);
      journal.meter.count(state.groups.find(name), "failures");
      journal.meter.count(state.groups.find(name), "deaths");
      const { logOffset, queueOffset: offset } = draft;
      return { id: store.idAt(logOffset), topic: home, queue: 0, offset, storedAt: store.log.storedAt };
    });
    // The client names the topic, so it is shown only if it is one.
    this.#core.deadLetterLog.note(state.topics.find(name.topic) ? name : { topic: home, group }, undefined);
    await journal.write(() => {
      const known = state.groups.find(name);
      const weight = weightOf(draft.bodyBytes, draft.properties ?? new Map());
      // Past the quota it is on the topic alone, and expires with that.
      if (!known || this.#core.quota.usedBytes + weight > this.#core.quota.limitBytes) return;
      const attempt = draft.origin?.reconsumeTimes ?? 0;
      const adoption: Adoption = { isDead: true, attempt, dueAt: sent.storedAt, error: undefined };
      const kept = withProperties(draft, {
        ...parkedFor({ topic: name.topic, queueId: first?.queueId ?? 0 }),
        [PROPERTY.id]: draft.givenId ?? sent.id,
        [PROPERTY.keptFor]: group,
        [PROPERTY.place]: `${first?.queueOffset ?? makeUpOffset(known)} ${(first ?? sent).storedAt}`,
        [PROPERTY.adopts]: JSON.stringify(adoption),
        [PROPERTY.takenFrom]: String(draft.logOffset),
      });
      journal.append([{ queue: store.queues.of(CONTROL_TOPIC.kept, 0), draft: kept }]);
      this.#core.forwarder.wake(known);
    });
    return sent;
  }

  /** The record that failed first, if the log still has it. */
  async #firstOf({ properties, givenId }: Draft, topic: string): Promise<StoredRecord | undefined> {
    const logOffset = offsetInId(properties?.get("ORIGIN_MESSAGE_ID") ?? "");
    const record = logOffset === undefined ? undefined : await this.#records.at(logOffset);
    return record?.topic === topic && record.id === givenId ? record : undefined;
  }

  async #releaseDue(signal: AbortSignal): Promise<void> {
    const { store, state, journal } = this.#core;
    if (this.#readers.size === 0) return;
    this.#task.wakeIn(RELEASE_PERIOD_MS);
    // Moving adds data, so it waits while the store is full, as a send would.
    if (store.sendRefusal) return;
    this.#core.deadlines.catchUp();
    for (const group of [...state.groups].filter(({ keys, paused }) => keys.ready.size > 0 && !paused)) {
      const isRead = [...this.#readers].some(
        (reader) => reader.group === group.id.group && reader.subscribes(group.id.topic),
      );
      if (isRead && !signal.aborted)
        await journal.writeEach([...group.keys.ready], (message) => this.#release(message));
    }
  }

  async #release(message: TrackedMessage): Promise<() => void> {
    const { store, journal } = this.#core;
    const { group, position, attempt } = message;
    const record = await recordOf(store, message);
    if (!record) return NO_MOVE;
    const draft = redraft(record, originOf(record, group.id.topic), attempt);
    return () => {
      if (!group.isDue(message) || group.hasFailed(message)) return;
      journal.append([
        ...retryTopicFor(this.#core, group.id.group),
        { queue: store.queues.of(RETRY_PREFIX + group.id.group, 0), draft },
        journal.entryOf({ type: "settle", ...group.id, ack: [position] }),
      ]);
    };
  }
}

export function failedOn({ topic, properties }: StoredRecord): string {
  return topic.startsWith(RETRY_PREFIX) ? (properties.get("RETRY_TOPIC") ?? topic) : topic;
}

/**
 * The properties that say where a message first failed. A forwarded message can carry those of another failure, so
 * they are trusted only on a retry.
 */
function originOf(record: StoredRecord, topic: string): Record<string, string> {
  const earlier = record.topic === topic ? undefined : record.properties.get("ORIGIN_MESSAGE_ID");
  return { RETRY_TOPIC: topic, ORIGIN_MESSAGE_ID: earlier ?? record.offsetId };
}
