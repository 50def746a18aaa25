import { type Clock, systemClock } from "../../runtime/clock.ts";
import type { Disk } from "../disk/disk.ts";
import { realDisk } from "../disk/real-disk.ts";
import type { StoredRecord } from "../format/record.ts";
import { isBookkeepingTopic, isControlTopic } from "../format/topics.ts";
import { DEFAULT_RETENTION_MS, isExpired } from "../retention/policy.ts";
import { type StoppedStore, withStoppedStore } from "./stopped-store.ts";
import { LogWalk } from "./walk.ts";

export interface InspectOptions {
  /** Left out, it is the one that the store remembers, or else the default. */
  readonly retentionMs?: number | undefined;
  readonly disk?: Disk;
  readonly clock?: Clock;
}

export interface TopicCount {
  readonly name: string;
  /** One more than the highest queue that has a message. */
  queues: number;
  messages: number;
  /** How many of them the retention would delete now. */
  expired: number;
}

export interface Inspection {
  readonly lastWriter: "keelmq" | "RocketMQ";
  /** Null if keelmq has not written one that can be read. */
  readonly format: number | null;
  readonly closedCleanly: boolean;
  readonly segmentBytes: number | null;
  /** Those in use, without the empty ones made ahead. */
  readonly segments: number;
  readonly start: number;
  readonly end: number;
  readonly messages: number;
  readonly oldestStoredAt: number | null;
  readonly newestStoredAt: number | null;
  readonly damagedStretches: number;
  readonly topics: TopicCount[];
  readonly retention: {
    readonly ms: number;
    readonly source: "given" | "remembered" | "default";
    readonly expiredSegments: number;
    readonly expiredMessages: number;
  };
}

interface SegmentCount {
  newestStoredAt: number;
  readonly messages: Map<TopicCount, number>;
}

/** Counts messages by topic and by segment, since the retention is known only at the log's end. */
class Census {
  readonly topics = new Map<string, TopicCount>();
  readonly segments = new Map<number, SegmentCount>();
  oldestStoredAt: number | null = null;
  newestStoredAt: number | null = null;
  readonly #segmentBytes: number;
  /** A queue's records below this belong to a topic that was deleted. */
  readonly #minOffsets = new Map<string, number>();

  constructor({ survey }: StoppedStore) {
    this.#segmentBytes = survey.segments.segmentBytes ?? 1;
    for (const [topic, queueId, minOffset] of survey.snapshot?.queues ?? [])
      this.#minOffsets.set(`${topic}/${queueId}`, minOffset);
  }

  add(record: StoredRecord): void {
    const { topic: name, queueId, storedAt, logOffset } = record;
    if (!record.isQueued || isBookkeepingTopic(name)) return;
    const base = logOffset - (logOffset % this.#segmentBytes);
    const segment = this.segments.get(base) ?? { newestStoredAt: 0, messages: new Map() };
    this.segments.set(base, segment);
    segment.newestStoredAt = Math.max(segment.newestStoredAt, storedAt);
    if (isControlTopic(name) || record.queueOffset < (this.#minOffsets.get(`${name}/${queueId}`) ?? 0))
      return;
    const topic = this.topics.get(name) ?? { name, queues: 0, messages: 0, expired: 0 };
    this.topics.set(name, topic);
    topic.queues = Math.max(topic.queues, queueId + 1);
    topic.messages++;
    segment.messages.set(topic, (segment.messages.get(topic) ?? 0) + 1);
    this.oldestStoredAt = Math.min(this.oldestStoredAt ?? storedAt, storedAt);
    this.newestStoredAt = Math.max(this.newestStoredAt ?? storedAt, storedAt);
  }

  /** Gives the offset up to which the log would go. The active segment counts too: the cleaner ends it first. */
  expire(retentionMs: number, nowMs: number): number {
    let end = 0;
    for (const [base, { newestStoredAt, messages }] of this.segments) {
      if (!isExpired(newestStoredAt, retentionMs, nowMs)) break;
      for (const [topic, count] of messages) topic.expired += count;
      end = base + this.#segmentBytes;
    }
    return end;
  }
}

/** Says what a stopped store holds, and changes nothing. */
export function inspectStore(directory: string, options: InspectOptions = {}): Promise<Inspection> {
  const { disk = realDisk, clock = systemClock } = options;
  return withStoppedStore(disk, directory, "read", async (store) => {
    const { segments, format, snapshot, rocketmqFlushedAt } = store.survey;
    const walk = new LogWalk(store);
    const census = new Census(store);
    for await (const records of walk.records()) for (const record of records) census.add(record);

    const remembered = walk.retentionMs === undefined ? "default" : "remembered";
    const retentionMs = options.retentionMs ?? walk.retentionMs ?? DEFAULT_RETENTION_MS;
    const expiredTo = census.expire(retentionMs, clock.now());
    const segmentsUpTo = (offset: number): number =>
      Math.ceil(Math.max(0, offset - segments.start) / (segments.segmentBytes ?? 1));
    const topics = [...census.topics.values()].sort((a, b) => (a.name < b.name ? -1 : 1));
    const neverOurs = format === "missing" && !snapshot;
    return {
      lastWriter: rocketmqFlushedAt !== undefined || neverOurs ? "RocketMQ" : "keelmq",
      format: typeof format === "number" ? format : null,
      closedCleanly: !(await disk.stat(store.paths.abort)),
      segmentBytes: segments.segmentBytes ?? null,
      segments: segmentsUpTo(walk.end),
      start: Math.max(segments.start, walk.start),
      end: walk.end,
      messages: topics.reduce((sum, topic) => sum + topic.messages, 0),
      oldestStoredAt: census.oldestStoredAt,
      newestStoredAt: census.newestStoredAt,
      damagedStretches: walk.damage.length,
      topics,
      retention: {
        ms: retentionMs,
        source: options.retentionMs === undefined ? remembered : "given",
        expiredSegments: segmentsUpTo(expiredTo),
        expiredMessages: topics.reduce((sum, topic) => sum + topic.expired, 0),
      },
    };
  });
}
