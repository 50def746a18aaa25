/** A topic, seen as a queue. What SQS knows beyond the topic's own settings is in the topic's metadata. Pure. */
import type { GroupOptions, SendOptions, TopicInfo, TopicOptions } from "../api/types.ts";
import { SqsError } from "./errors.ts";
import { isFifoName } from "./names.ts";
import {
  ATTRIBUTE_NAMES,
  type AttributeName,
  type Attributes,
  checkAttribute,
  defaultsOf,
  isAttributeOf,
} from "./queue-attributes.ts";
import { type Redrive, redriveOf } from "./redrive.ts";

/** Names in the metadata. One that ends in a colon is a prefix. Times are in milliseconds. */
export const METADATA = {
  createdAt: "sqs:created-at",
  modifiedAt: "sqs:modified-at",
  purgedAt: "sqs:purged-at",
  scopeFrom: "sqs:scope-from",
  heldUntil: "sqs:held-until",
  attribute: "sqs:attribute:",
  tag: "sqs:tag:",
  move: "sqs:move:",
  cancelledMove: "sqs:cancelled-move",
} as const;

export const FIFO_POLICY = { dedupWindow: "5m", dedupBy: "key" } as const satisfies TopicOptions;

/** AWS goes on deduplicating by the old scope for a while after a change, and promises the new one within this. */
const SCOPE_CHANGE_MS = 60_000;

/** The broker reads the clock a little later. A message whose `at` has passed by then would go by no timer. */
const HOLD_MARGIN_MS = 100;

export type MetadataChange = Record<string, string | null>;

export class Queue {
  readonly name: string;
  readonly topic: string;
  readonly isFifo: boolean;
  readonly info: TopicInfo;
  readonly metadata: Readonly<Record<string, string>>;
  /** All but `MessageRetentionPeriod`, which is the topic's retention. */
  readonly attributes: Attributes;
  readonly delayMs: number;
  readonly visibilityMs: number;
  readonly waitMs: number;
  readonly maxMessageBytes: number;
  /** The age at which a receive drops a message. Infinite if anything may keep one past its retention. */
  readonly maxAgeMs: number;
  readonly redrive: Redrive | undefined;

  constructor(name: string, info: TopicInfo) {
    this.name = name;
    this.topic = info.name;
    this.isFifo = isFifoName(name);
    this.info = info;
    this.metadata = info.metadata ?? {};
    const attributes = attributesIn(this.metadata, this.isFifo);
    this.attributes = attributes;
    this.delayMs = Number(attributes.DelaySeconds) * 1000;
    this.visibilityMs = Number(attributes.VisibilityTimeout) * 1000;
    this.waitMs = Number(attributes.ReceiveMessageWaitTimeSeconds) * 1000;
    this.maxMessageBytes = Number(attributes.MaximumMessageSize);
    const { retention, keepUnconsumed, compact } = info;
    this.maxAgeMs =
      typeof retention === "number" && keepUnconsumed === false && !compact ? retention : Infinity;
    this.redrive = attributes.RedrivePolicy === undefined ? undefined : redriveOf(attributes.RedrivePolicy);
  }

  /** 0 if it is not set. */
  timeOf(name: "createdAt" | "modifiedAt" | "purgedAt" | "scopeFrom" | "heldUntil"): number {
    return Number(this.metadata[METADATA[name]]) || 0;
  }

  /** The metadata under a prefix, without it. */
  entriesOf(prefix: string): [name: string, value: string][] {
    return Object.entries(this.metadata)
      .filter(([name]) => name.startsWith(prefix))
      .map(([name, value]) => [name.slice(prefix.length), value]);
  }

  /**
   * When a message that is sent now joins the queue. Undefined if it does so at once. Once a FIFO queue has held
   * messages back, later ones go by a timer too, or they could pass those whose timers are still firing.
   */
  timingOf(nowMs: number, delayMs = this.delayMs): Pick<SendOptions, "at" | "delay"> | undefined {
    const heldUntil = this.isFifo ? this.timeOf("heldUntil") : 0;
    if (heldUntil > nowMs + delayMs + HOLD_MARGIN_MS) return { at: heldUntil };
    if (heldUntil > 0) return { delay: delayMs + HOLD_MARGIN_MS };
    return delayMs > 0 ? { delay: delayMs } : undefined;
  }

  deduplicatesByGroup(nowMs: number): boolean {
    return (this.attributes.DeduplicationScope === "messageGroup") === nowMs >= this.timeOf("scopeFrom");
  }

  /** `deadLetterTopic` is undefined while the policy's target is missing. Messages are then retried, as with no policy. */
  groupOptions(deadLetterTopic: string | undefined): GroupOptions {
    return {
      // Each receive over SQS names its own lease. This one is for other protocols, and cannot be 0.
      lease: Math.max(this.visibilityMs, 1000),
      maxAttempts: (deadLetterTopic && this.redrive?.maxReceiveCount) || Number.MAX_SAFE_INTEGER,
      backoff: { initial: 0, max: 0 },
      deadLetterTopic: deadLetterTopic ?? null,
      retriesExpire: true,
    };
  }

  /** What to give `putTopic`, so that the queue has these attributes. */
  changeTo(after: Attributes, nowMs: number): TopicOptions {
    const { metadata, ...policy } = storedAttributes(this.attributes, after);
    metadata[METADATA.modifiedAt] = String(nowMs);
    if (after.DeduplicationScope !== this.attributes.DeduplicationScope) {
      const isInForce = this.deduplicatesByGroup(nowMs) === (after.DeduplicationScope === "messageGroup");
      metadata[METADATA.scopeFrom] = isInForce ? null : String(nowMs + SCOPE_CHANGE_MS);
    }
    // Under a shorter delay, new messages would overtake those of their group that still wait.
    if (this.isFifo && this.info.delayed > 0 && Number(after.DelaySeconds) * 1000 < this.delayMs)
      metadata[METADATA.heldUntil] = String(Math.max(this.timeOf("heldUntil"), nowMs + this.delayMs));
    else if (this.info.delayed === 0 && this.timeOf("heldUntil") > 0) metadata[METADATA.heldUntil] = null;
    return { ...policy, metadata };
  }
}

/** A visibility timeout, as the broker takes it. */
export function leaseOf(visibilityMs: number): number | "none" {
  return visibilityMs || "none";
}

/** What to give `putTopic`, to make a queue. */
export function newTopicOf(
  name: string,
  attributes: Attributes,
  tags: MetadataChange,
  nowMs: number,
): TopicOptions {
  const isFifo = isFifoName(name);
  const { metadata, retention } = storedAttributes(defaultsOf(isFifo), attributes);
  return {
    retention,
    keepUnconsumed: false,
    ...(isFifo && FIFO_POLICY),
    metadata: { ...metadata, ...tags, [METADATA.createdAt]: String(nowMs) },
  };
}

function storedAttributes(
  before: Attributes,
  { MessageRetentionPeriod: seconds, ...others }: Attributes,
): { metadata: MetadataChange; retention: number | undefined } {
  const after: Attributes = others;
  const metadata: MetadataChange = {};
  for (const name of ATTRIBUTE_NAMES)
    if (name !== "MessageRetentionPeriod" && after[name] !== before[name])
      metadata[METADATA.attribute + name] = after[name] ?? null;
  return { metadata, retention: seconds === undefined ? undefined : Number(seconds) * 1000 };
}

function attributesIn(metadata: Readonly<Record<string, string>>, isFifo: boolean): Attributes {
  const attributes: { [Name in AttributeName]?: string } = { ...defaultsOf(isFifo) };
  for (const name of ATTRIBUTE_NAMES) {
    const stored = metadata[METADATA.attribute + name];
    try {
      if (stored && isAttributeOf(isFifo, name)) attributes[name] = checkAttribute(name, stored);
    } catch (error) {
      // Other protocols can write any text there. The default stands in, so that the queue still works.
      if (!(error instanceof SqsError)) throw error;
    }
  }
  const { MessageRetentionPeriod: _, ...others } = attributes;
  return others;
}
