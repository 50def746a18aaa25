/** SendMessage and SendMessageBatch. */
import { hash } from "node:crypto";
import { LIMITS } from "../api/limits.ts";
import type { BatchMessage, BatchOptions, Sent } from "../api/types.ts";
import { BrokerError } from "../runtime/errors.ts";
import { answerEach, checkEntries } from "./batch.ts";
import type { Call } from "./call.ts";
import { SqsError, sqsErrorOf } from "./errors.ts";
import { checkToken, messageIdOf, sequenceNumberOf } from "./ids.ts";
import {
  type Attribute,
  checkMessageAttributes,
  checkSystemAttributes,
  LONGEST_TRACE_HEADER,
  md5,
  md5OfAttributes,
  sizeOf,
} from "./message-attributes.ts";
import type { Parts } from "./parts.ts";
import type { Queue } from "./queue.ts";
import { LARGEST_MESSAGE_BYTES, LONGEST_DELAY_SECONDS } from "./queue-attributes.ts";
import { nameFor } from "./queues.ts";
import { checkRange, invalid, invalidValue, missing, required } from "./refusals.ts";
import { SYSTEM_PROPERTY, storeAttributes } from "./stored-form.ts";
import { ALLOWED_CHARACTERS, isCarriable } from "./text.ts";
import type { InputOf, OutputOf } from "./wire/shapes.ts";

export const MUST_EXIST: BatchOptions = { mustExist: true };
const WRONG_QUEUE_TYPE = "The request include parameter that is not valid for this queue type.";
const DELAY_RULE = `DelaySeconds must be >= 0 and <= ${LONGEST_DELAY_SECONDS}.`;

type Given = Omit<InputOf<"SendMessage">, "QueueUrl">;

interface Checked {
  readonly body: string;
  readonly attributes: readonly Attribute[];
  readonly systemAttributes: readonly Attribute[];
  readonly message: BatchMessage;
}

export function sendMessage(
  { queues, broker, clock }: Parts,
  input: InputOf<"SendMessage">,
  call: Call,
): Promise<OutputOf<"SendMessage">> {
  return queues.use(nameFor(input, "send", call), "topic", async (queue) => {
    if (sizeOf(input.MessageBody, input.MessageAttributes) > queue.maxMessageBytes)
      throw tooLong(queue, "are invalid");
    const checked = check(queue, input, call, clock.now());
    const [sent] = await broker.sendBatch(queue.topic, [checked.message], MUST_EXIST);
    return answerOf(queue, checked, sent as Sent);
  });
}

export function sendMessageBatch(
  { queues, broker, clock }: Parts,
  input: InputOf<"SendMessageBatch">,
  call: Call,
): Promise<OutputOf<"SendMessageBatch">> {
  return queues.use(nameFor(input, "send", call), "topic", (queue) => {
    const entries = checkEntries("SendMessageBatch", input.Entries);
    const sizes = entries.map((entry) => sizeOf(entry.MessageBody, entry.MessageAttributes));
    checkTotal(sizes.reduce((sum, bytes) => sum + bytes));
    if (queue.isFifo) {
      for (const entry of entries) {
        // The same words as for a single send, but AWS gives them another code.
        if (entry.MessageGroupId === undefined) throw invalid(missing("MessageGroupId").message);
        checkDeduplicable(queue, entry);
      }
    }
    const nowMs = clock.now();
    const checkEntry = (entry: Given, index: number): Checked => {
      if ((sizes[index] as number) > queue.maxMessageBytes) throw tooLong(queue, "cannot be validated");
      return check(queue, entry, call, nowMs);
    };
    return answerEach(entries, checkEntry, async (passed) => {
      const messages = passed.map(({ message }) => message);
      const results = await broker.sendEach(queue.topic, messages, MUST_EXIST);
      // An SDK tries a failed call again by itself, but never a failed entry.
      if (results.every(isNotTheEntrysFault)) throw results[0];
      return results.map((result, index) =>
        result instanceof BrokerError
          ? sqsErrorOf(result)
          : answerOf(queue, passed[index] as Checked, result),
      );
    });
  });
}

function isNotTheEntrysFault(result: Sent | BrokerError): boolean {
  if (!(result instanceof BrokerError)) return false;
  return result.retryable || result.status >= 500 || result.code === "topic_not_found";
}

function checkTotal(bytes: number): void {
  if (bytes <= LARGEST_MESSAGE_BYTES) return;
  throw new SqsError(
    "BatchRequestTooLong",
    `Batch requests cannot be longer than ${LARGEST_MESSAGE_BYTES} bytes. You have sent ${bytes} bytes.`,
  );
}

function tooLong({ maxMessageBytes }: Queue, verdict: string): SqsError {
  return invalid(
    `One or more parameters ${verdict}. Reason: Message must be shorter than ${maxMessageBytes} bytes.`,
  );
}

function checkDeduplicable({ attributes }: Queue, { MessageDeduplicationId: id }: Given): void {
  if (id !== undefined || attributes.ContentBasedDeduplication === "true") return;
  throw invalid(
    "The queue should either have ContentBasedDeduplication enabled or MessageDeduplicationId provided explicitly",
  );
}

function checkForQueueType(queue: Queue, given: Given): void {
  const { DelaySeconds: delay, MessageGroupId: groupId, MessageDeduplicationId: deduplicationId } = given;
  checkRange("DelaySeconds", delay, 0, LONGEST_DELAY_SECONDS, DELAY_RULE);
  checkToken("MessageGroupId", groupId);
  checkToken("MessageDeduplicationId", deduplicationId);
  if (queue.isFifo) {
    if (delay) throw invalidValue("DelaySeconds", delay, WRONG_QUEUE_TYPE);
    required("MessageGroupId", groupId);
    checkDeduplicable(queue, given);
  } else if (deduplicationId !== undefined)
    throw invalidValue("MessageDeduplicationId", deduplicationId, WRONG_QUEUE_TYPE);
}

function check(queue: Queue, given: Given, call: Call, nowMs: number): Checked {
  const body = required("MessageBody", given.MessageBody);
  if (!isCarriable(body)) {
    const message = `Invalid characters found. Valid unicode characters are ${ALLOWED_CHARACTERS}`;
    throw new SqsError("InvalidMessageContents", message);
  }
  const attributes = checkMessageAttributes(given.MessageAttributes);
  const systemAttributes = checkSystemAttributes(given.MessageSystemAttributes);
  checkForQueueType(queue, given);

  const { DelaySeconds: seconds, MessageGroupId: groupId } = given;
  const timing = queue.timingOf(nowMs, seconds === undefined || queue.isFifo ? undefined : seconds * 1000);
  const traceHeader = systemAttributes[0]?.[1].StringValue ?? traceHeaderOf(call);
  const properties: Record<string, string> = {};
  const message: { -readonly [Name in keyof BatchMessage]: BatchMessage[Name] } = { body };
  if (call.senderId !== undefined) properties[SYSTEM_PROPERTY.senderId] = call.senderId;
  if (traceHeader !== undefined) properties[SYSTEM_PROPERTY.traceHeader] = traceHeader;
  if (timing) {
    Object.assign(message, timing);
    properties[SYSTEM_PROPERTY.sentAt] = String(nowMs);
  }
  if (queue.isFifo) {
    const id = given.MessageDeduplicationId ?? hash("sha256", body, "hex");
    message.orderKey = groupId;
    message.idempotencyKey = queue.deduplicatesByGroup(nowMs) ? keyWithinGroup(`${groupId} ${id}`) : id;
    properties[SYSTEM_PROPERTY.deduplicationId] = id;
  } else if (groupId !== undefined) properties[SYSTEM_PROPERTY.groupId] = groupId;
  const attachment = attributes.length > 0 ? storeAttributes(attributes, properties) : undefined;
  if (attachment !== undefined) message.attachment = attachment;
  // A message with no properties takes the broker's fastest path.
  if (Object.keys(properties).length > 0) message.properties = properties;
  return { body, attributes, systemAttributes, message };
}

/** Neither id has a space, so a pair is no other pair and no single id. Nor is the hash of one that is too long. */
function keyWithinGroup(pair: string): string {
  return pair.length <= LIMITS.idempotencyKeyLength ? pair : ` ${hash("sha256", pair, "hex")}`;
}

/** A proxy may have added the header, so a bad one does not fail the send. */
function traceHeaderOf({ traceHeader: header }: Call): string | undefined {
  return header && header.length <= LONGEST_TRACE_HEADER && isCarriable(header) ? header : undefined;
}

/** A repeat has the first message's id, but the MD5s of this request, which its sender checks. */
function answerOf(queue: Queue, checked: Checked, { id }: Sent): OutputOf<"SendMessage"> {
  return {
    MessageId: messageIdOf(id),
    MD5OfMessageBody: md5(checked.body),
    MD5OfMessageAttributes: md5OfAttributes(checked.attributes),
    MD5OfMessageSystemAttributes: md5OfAttributes(checked.systemAttributes),
    SequenceNumber: queue.isFifo ? sequenceNumberOf(id) : undefined,
  };
}
