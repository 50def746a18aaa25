import { type Clock, systemClock } from "../../runtime/clock.ts";
import type { Disk } from "../disk/disk.ts";
import { realDisk } from "../disk/real-disk.ts";
import type { StoredRecord } from "../format/record.ts";
import { isBookkeepingTopic, isControlTopic } from "../format/topics.ts";
import type { OffsetRanges } from "../queues/offset-ranges.ts";
import { Visibility } from "../queues/visibility.ts";
import { DEFAULT_RETENTION_MS, isExpired } from "../retention/policy.ts";
import { archiveOf } from "./archive-repair.ts";
import { ArchiveWalk } from "./archive-walk.ts";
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
  /** How many of them are in the archive. Left out if none is. */
  archived?: number;
  /** How many of them the store's retention would delete now. A topic with a policy of its own has none. */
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
  readonly archive: { readonly files: number; readonly bytes: number };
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
  /** As the snapshot has them. A queue's records below its minimum have expired, or belong to a topic that was deleted. */
  readonly #queues = new Map<string, { readonly minOffset: number; readonly skipped: OffsetRanges }>();
  readonly #withPolicy: ReadonlySet<string>;

  constructor({ survey: { segments, snapshot } }: StoppedStore) {
    this.#segmentBytes = segments.segmentBytes ?? 1;
    for (const [topic, queueId, logMinOffset, , , , saved = {}] of snapshot?.queues ?? []) {
      const { floor = logMinOffset, skipped } = Visibility.restore(saved);
      this.#queues.set(`${topic}/${queueId}`, { minOffset: floor, skipped });
    }
    const { topics = [] } = (snapshot?.state ?? {}) as { topics?: [string, number, number, object?][] };
    this.#withPolicy = new Set(
      topics.flatMap(([name, , , policy = {}]) => (Object.keys(policy).length > 0 ? name : [])),
    );
  }

  add(record: StoredRecord): void {
    const { storedAt, logOffset } = record;
    if (!record.isQueued || isBookkeepingTopic(record.topic)) return;
    const base = logOffset - (logOffset % this.#segmentBytes);
    const segment = this.segments.get(base) ?? { newestStoredAt: 0, messages: new Map() };
    this.segments.set(base, segment);
    segment.newestStoredAt = Math.max(segment.newestStoredAt, storedAt);
    const topic = this.#count(record);
    if (topic && !this.#withPolicy.has(topic.name))
      segment.messages.set(topic, (segment.messages.get(topic) ?? 0) + 1);
  }

  addArchived(record: StoredRecord, retentionMs: number, nowMs: number): void {
    const topic = this.#count(record);
    if (!topic) return;
    topic.archived = (topic.archived ?? 0) + 1;
    if (!this.#withPolicy.has(topic.name) && isExpired(record.storedAt, retentionMs, nowMs)) topic.expired++;
  }

  /** Undefined if it is no message that readers can see. */
  #count({ topic: name, queueId, queueOffset, storedAt }: StoredRecord): TopicCount | undefined {
    const queue = this.#queues.get(`${name}/${queueId}`);
    if (isControlTopic(name) || (queue && (queueOffset < queue.minOffset || queue.skipped.has(queueOffset))))
      return undefined;
    const topic = this.topics.get(name) ?? { name, queues: 0, messages: 0, expired: 0 };
    this.topics.set(name, topic);
    topic.queues = Math.max(topic.queues, queueId + 1);
    topic.messages++;
    this.oldestStoredAt = Math.min(this.oldestStoredAt ?? storedAt, storedAt);
    this.newestStoredAt = Math.max(this.newestStoredAt ?? storedAt, storedAt);
    return topic;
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
    const files = await archiveOf(store, walk);
    const archive = new ArchiveWalk(store);
    for await (const records of archive.records(files))
      for (const record of records)
        if (record.logOffset < segments.start) census.addArchived(record, retentionMs, clock.now());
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
      archive: { files: files.length, bytes: files.reduce((sum, [, bytes]) => sum + bytes, 0) },
      damagedStretches: walk.damage.length + archive.faults.length,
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
