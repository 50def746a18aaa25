import { crc32 } from "node:zlib";
import { invalid } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import { checkName, checkWritableTopic, isSystemTopic } from "../../api/names.ts";
import { PROPERTY } from "../../api/record/properties.ts";
import type { QueueInfo } from "../../api/types.ts";
import { BrokerError, quote } from "../../runtime/errors.ts";
import type { Draft } from "../../store/format/encoder.ts";
import { STORABLE_TOPIC } from "../../store/format/topics.ts";
import type { ConsumeQueue } from "../../store/queues/consume-queue.ts";
import type { Queues } from "../../store/queues/queues.ts";
import { type MetadataChanges, NO_METADATA } from "./metadata.ts";
import { topicNotMade } from "./not-made.ts";
import { NO_POLICY, type Policy } from "./policy.ts";

/** A topic was made, or given more queues, another policy or other metadata. */
export interface TopicEvent {
  readonly type: "topic";
  readonly name: string;
  readonly queues: number;
  /** The whole of it, if it changed. Format 3. */
  readonly policy?: Policy | undefined;
  /** All the priorities above 0 that its messages have had, if there is a new one. Format 3. */
  readonly priorities?: readonly number[] | undefined;
  /** Only what changed. Format 3. */
  readonly metadata?: MetadataChanges | undefined;
}

export interface TopicPurgedEvent {
  readonly type: "topic-purged";
  readonly name: string;
}

export interface TopicDeletedEvent {
  readonly type: "topic-deleted";
  readonly name: string;
}

export type TopicsState = [
  name: string,
  queues: number,
  madeAtOffset: number,
  policy?: Policy,
  purgedAtOffset?: number,
  priorities?: readonly number[],
  metadata?: MetadataChanges,
][];

/** How many deleted topics keep their offsets after their last record has left the log. */
const DELETED_TOPICS_KEPT = 10_000;

export class Topic {
  readonly name: string;
  /** Where its `topic` event is. A message parked for this name at an earlier offset belongs to a deleted topic. */
  readonly madeAtOffset: number;
  /** Where its last `topic-purged` event is, or 0. What was parked for it before that is void too. */
  purgedAtOffset = 0;
  queueCount: number;
  /** Those above 0 that it has had. A group looks in the index for these alone. */
  priorities: readonly number[] = [];
  metadata = NO_METADATA;
  /** What a send gets while it is full and no room can be made. */
  refusal: BrokerError | undefined;
  /** The log offset just past its newest message, while readers have yet to be told of it. */
  unannouncedEnd = 0;
  readonly #all: Queues;
  readonly #queues: ConsumeQueue[] = [];
  #unkeyedSends = 0;
  #policy = NO_POLICY;
  /** It has reached its `maxSize` once `#appendedBytes` has reached this. */
  #fullAtBytes = 0;

  constructor(name: string, queueCount: number, all: Queues, madeAtOffset = 0) {
    this.madeAtOffset = madeAtOffset;
    this.name = name;
    this.queueCount = queueCount;
    this.#all = all;
  }

  /** A new object after each change. */
  get policy(): Policy {
    return this.#policy;
  }

  set policy(policy: Policy) {
    this.#policy = Object.keys(policy).length === 0 ? NO_POLICY : policy;
    this.noteRoom(0, undefined);
  }

  /** Whether room must be made, or looked for, before the next send. */
  get isFull(): boolean {
    return this.#policy.maxSize !== undefined && this.#appendedBytes >= this.#fullAtBytes;
  }

  hasPriority(priority: number): boolean {
    return priority === 0 || this.priorities.includes(priority);
  }

  noteRoom(bytes: number, refusal: BrokerError | undefined): void {
    this.#fullAtBytes = this.#appendedBytes + bytes;
    this.refusal = refusal;
  }

  get #appendedBytes(): number {
    return this.queues.reduce((sum, { appendedBytes }) => sum + appendedBytes, 0);
  }

  queue(queueId: number): ConsumeQueue {
    if (queueId >= this.queueCount) {
      throw new BrokerError("queue_not_found", {
        problem: `The topic ${this.name} has no queue ${queueId}`,
        remedy: `use one from 0 to ${this.queueCount - 1}, or give the topic more queues`,
      });
    }
    this.#queues[queueId] ??= this.#all.of(this.name, queueId);
    return this.#queues[queueId];
  }

  get queues(): ConsumeQueue[] {
    return this.#all.ofTopic(this.name).filter((queue) => queue.queueId < this.queueCount);
  }

  queueFor(draft: Draft, queueId: number | undefined): ConsumeQueue {
    const chosen = queueId === undefined ? undefined : this.queue(queueId);
    if (this.queueCount === 1) return this.queue(0);
    const orderKey = draft.properties?.get(PROPERTY.orderKey);
    if (orderKey === undefined) return chosen ?? this.queue(this.#unkeyedSends++ % this.queueCount);
    const queue = this.queue(crc32(orderKey) % this.queueCount);
    if ((chosen ?? queue) === queue) return queue;
    throw invalid(`The order key ${quote(orderKey)} belongs in queue ${queue.queueId}`, "leave queue out");
  }

  get ranges(): QueueInfo[] {
    return Array.from({ length: this.queueCount }, (_, queue) => {
      const { minOffset = 0, maxOffset = 0 } = this.#all.find(this.name, queue) ?? {};
      return { queue, minOffset, maxOffset };
    });
  }
}

export class Topics {
  readonly #queues: Queues;
  readonly #byName = new Map<string, Topic>();
  readonly #byLowerCase = new Map<string, Topic>();
  /** Deleted topics whose offsets are kept, in case they are made again. The longest gone is first. */
  readonly #deleted = new Set<string>();
  #metadataBytes = 0;

  constructor(queues: Queues, state: TopicsState = []) {
    this.#queues = queues;
    for (const [name, count, madeAt, policy, purgedAt = 0, priorities, metadata] of state) {
      const topic = this.apply({ type: "topic", name, queues: count, policy, priorities, metadata }, madeAt);
      topic.purgedAtOffset = purgedAt;
    }
    const orphans = [...queues].filter(({ topic }) => !this.find(topic) && !isSystemTopic(topic));
    for (const { topic } of orphans.sort((a, b) => a.lastLogOffset - b.lastLogOffset))
      this.#deleted.add(topic);
  }

  get size(): number {
    return this.#byName.size;
  }

  /** Of all topics together. */
  get metadataBytes(): number {
    return this.#metadataBytes;
  }

  get state(): TopicsState {
    return Array.from(this, (topic) => {
      const { name, queueCount, madeAtOffset, policy, purgedAtOffset, priorities, metadata } = topic;
      const first = [name, queueCount, madeAtOffset] as const;
      if (metadata.bytes > 0) return [...first, policy, purgedAtOffset, priorities, [...metadata.pairs]];
      if (priorities.length > 0) return [...first, policy, purgedAtOffset, priorities];
      return policy === NO_POLICY && purgedAtOffset === 0 ? [...first] : [...first, policy, purgedAtOffset];
    });
  }

  [Symbol.iterator](): Iterator<Topic> {
    return this.#byName.values();
  }

  find(name: string): Topic | undefined {
    return this.#byName.get(name);
  }

  wasDeleted(name: string): boolean {
    return this.#deleted.has(name);
  }

  get(name: string, remedy = "check the name, or make the topic"): Topic {
    const topic = this.#byName.get(name);
    if (topic) return topic;
    // RocketMQ allows a few more names, and its topics can be read here.
    if (typeof name !== "string" || !(name.startsWith("%") && STORABLE_TOPIC.test(name)))
      checkName("topic", name);
    throw new BrokerError("topic_not_found", {
      problem: `There is no topic ${quote(name)}`,
      remedy,
    });
  }

  /** A topic that does not exist until its event is applied. Throws if the name cannot be had. */
  propose(name: string, queueCount: number): Topic {
    checkWritableTopic(name);
    const twin = this.#byLowerCase.get(name.toLowerCase());
    if (twin && twin.name !== name) {
      throw new BrokerError("topic_conflict", {
        problem: `The name ${name} differs from the topic ${twin.name} only by letter case`,
        remedy: "use that topic, or choose another name",
      });
    }
    return new Topic(name, queueCount, this.#queues);
  }

  /** As `propose`, for a send or a group that is the first to use a name. */
  proposeOnFirstUse(name: string, autoCreatesTopics: boolean): Topic {
    const topic = this.propose(name, 1);
    if (autoCreatesTopics) return topic;
    throw topicNotMade(name, this.#byName.keys());
  }

  applyPurge({ name }: TopicPurgedEvent, logOffset: number): void {
    for (const queue of this.#queues.ofTopic(name)) queue.hideAll();
    const topic = this.find(name);
    if (topic) topic.purgedAtOffset = logOffset;
  }

  applyDeletion({ name }: TopicDeletedEvent, logOffset: number): void {
    this.#metadataBytes -= this.find(name)?.metadata.bytes ?? 0;
    this.#byName.delete(name);
    this.#byLowerCase.delete(name.toLowerCase());
    this.#queues.discard(name, logOffset);
    this.#deleted.add(name);
    for (const oldest of this.#deleted) {
      if (this.#deleted.size <= DELETED_TOPICS_KEPT || !this.#queues.forget(oldest)) break;
      this.#deleted.delete(oldest);
    }
  }

  /** Makes topics for the messages that have none: RocketMQ's, or those whose topic's record a repair removed. */
  adoptQueues(): void {
    for (const { topic: name, queueId, minOffset, logMinOffset, nextOffset } of this.#queues) {
      if (minOffset === nextOffset || isSystemTopic(name) || queueId >= LIMITS.queues) continue;
      const known = this.find(name);
      // It may have had a policy, and the store's retention must not delete what that kept in the archive.
      const policy = !known && minOffset < logMinOffset ? ({ retention: "forever" } as const) : undefined;
      if (queueId >= (known?.queueCount ?? 0))
        this.apply({ type: "topic", name, queues: queueId + 1, policy });
    }
  }

  apply({ name, queues, policy, priorities, metadata }: TopicEvent, logOffset = 0): Topic {
    const topic = this.#byName.get(name) ?? new Topic(name, queues, this.#queues, logOffset);
    topic.queueCount = queues;
    if (policy) topic.policy = policy;
    if (priorities) topic.priorities = priorities;
    if (metadata) {
      const before = topic.metadata;
      topic.metadata = before.with(metadata);
      this.#metadataBytes += topic.metadata.bytes - before.bytes;
    }
    this.#deleted.delete(name);
    // A topic from `adoptQueues` has no event, so its messages cannot be told from those of a deleted one.
    if (topic.madeAtOffset > 0) this.#queues.noteMade(name, topic.madeAtOffset);
    this.#byName.set(name, topic);
    this.#byLowerCase.set(name.toLowerCase(), topic);
    return topic;
  }
}
