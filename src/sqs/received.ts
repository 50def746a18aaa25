/** Turns a delivery into the message that a receive returns, whichever protocol sent it. Pure. */

import { toBase64 } from "../api/base64.ts";
import { DEAD_LETTER } from "../api/dead-letter.ts";
import { bodyMembersOf } from "../api/message.ts";
import type { Delivery } from "../api/types.ts";
import type { Call } from "./call.ts";
import { handleTextOf, messageIdOf, sequenceNumberOf } from "./ids.ts";
import { type Attribute, md5, md5OfAttributes, NO_ATTRIBUTES, selectorOf } from "./message-attributes.ts";
import { ACCOUNT, arnOf, queueNameOf } from "./names.ts";
import type { Queue } from "./queue.ts";
import { attributesOf, SYSTEM_PROPERTY } from "./stored-form.ts";
import { isCarriable } from "./text.ts";
import type { InputOf, OutputOf } from "./wire/shapes.ts";

export type Received = NonNullable<OutputOf<"ReceiveMessage">["Messages"]>[number];

/** Marks a body from another protocol that is not text, or has characters that SQS cannot carry. */
const IN_BASE64: Attribute = ["keelmq.encoding", { DataType: "String", StringValue: "base64" }];

function sentAtOf({ properties, storedAt }: Delivery): number {
  return wholeNumberIn(properties[SYSTEM_PROPERTY.sentAt] ?? properties[DEAD_LETTER.storedAt]) ?? storedAt;
}

/** A standard message keeps its age on the way to a dead-letter queue, and a FIFO one starts anew. */
export function hasExpired({ isFifo, maxAgeMs }: Queue, delivery: Delivery, nowMs: number): boolean {
  const startsAnew = isFifo && delivery.properties[DEAD_LETTER.id] !== undefined;
  return nowMs - (startsAnew ? delivery.storedAt : sentAtOf(delivery)) >= maxAgeMs;
}

/** On a FIFO queue. That of a dead letter is its message id. */
export function deduplicationIdOf({ properties }: Delivery): string | undefined {
  const firstId = properties[DEAD_LETTER.id];
  return firstId === undefined ? properties[SYSTEM_PROPERTY.deduplicationId] : messageIdOf(firstId);
}

/** The queue in which a dead letter died. */
export function sourceOf({ properties }: Delivery): string | undefined {
  const topic = properties[DEAD_LETTER.topic];
  return topic === undefined ? undefined : queueNameOf(topic);
}

export function receivedOf(
  queue: Queue,
  deliveries: readonly Delivery[],
  input: InputOf<"ReceiveMessage">,
  call: Call,
  nowMs: number,
  leaseMs: number,
): Received[] {
  const isSelected = selectorOf(input.MessageAttributeNames);
  const systemNames = new Set(input.AttributeNames);
  for (const name of input.MessageSystemAttributeNames ?? []) systemNames.add(name);
  return deliveries.map((delivery) => {
    const members = bodyMembersOf(delivery.body);
    const text = "body" in members && isCarriable(members.body) ? members.body : undefined;
    const Body = text ?? toBase64(delivery.body);
    const attributes = isSelected
      ? attributesOf(delivery)
          .filter(([name]) => text !== undefined || name !== IN_BASE64[0])
          .concat(text === undefined ? [IN_BASE64] : [])
          .filter(([name]) => isSelected(name))
      : NO_ATTRIBUTES;
    return {
      MessageId: messageIdOf(delivery.properties[DEAD_LETTER.id] ?? delivery.id),
      ReceiptHandle: handleTextOf(delivery.receipt, nowMs),
      MD5OfBody: md5(text === undefined ? Body : delivery.body),
      Body,
      Attributes:
        systemNames.size > 0
          ? chosen(systemAttributesOf(queue, delivery, call, leaseMs), systemNames)
          : undefined,
      MD5OfMessageAttributes: md5OfAttributes(attributes),
      MessageAttributes: attributes.length > 0 ? Object.fromEntries(attributes) : undefined,
    };
  });
}

type SystemAttributes = Readonly<Record<string, string | undefined>>;

function systemAttributesOf(queue: Queue, delivery: Delivery, call: Call, leaseMs: number): SystemAttributes {
  const { properties } = delivery;
  const source = sourceOf(delivery);
  return {
    SenderId: properties[SYSTEM_PROPERTY.senderId] ?? ACCOUNT,
    SentTimestamp: String(sentAtOf(delivery)),
    ApproximateFirstReceiveTimestamp: String(
      Math.floor(delivery.firstLeasedAt ?? delivery.leaseUntil - leaseMs),
    ),
    ApproximateReceiveCount: String(
      delivery.attempt + (wholeNumberIn(properties[DEAD_LETTER.attempts]) ?? 0),
    ),
    MessageGroupId: properties[SYSTEM_PROPERTY.groupId] ?? delivery.orderKey,
    MessageDeduplicationId: queue.isFifo ? deduplicationIdOf(delivery) : undefined,
    SequenceNumber: queue.isFifo ? sequenceNumberOf(delivery.id) : undefined,
    DeadLetterQueueSourceArn: source && arnOf(source, call),
    AWSTraceHeader: properties[SYSTEM_PROPERTY.traceHeader],
  };
}

function chosen(all: SystemAttributes, names: ReadonlySet<string>): Record<string, string> {
  const attributes: Record<string, string> = {};
  for (const [name, value] of Object.entries(all))
    if (value !== undefined && (names.has("All") || names.has(name)) && isCarriable(value))
      attributes[name] = value;
  return attributes;
}

function wholeNumberIn(text: string | undefined): number | undefined {
  return text !== undefined && /^\d{1,15}$/.test(text) ? Number(text) : undefined;
}
