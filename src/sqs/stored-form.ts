/**
 * Where an SQS message's attributes lie in one of the broker's. A text value is a property, so that every protocol
 * reads it. What a property cannot hold is in the attachment, as `{"sqs": {name: {DataType, value if any}}}`. Pure.
 */
import { DEAD_LETTER } from "../api/dead-letter.ts";
import { isReservedProperty } from "../api/record/properties.ts";
import type { Message } from "../api/types.ts";
import type { Attribute, AttributeValue } from "./message-attributes.ts";
import { isCarriable, isObject, objectIn } from "./text.ts";

/** No attribute's name has a colon, so none can be taken for one of these. */
export const SYSTEM_PROPERTY = {
  senderId: "sqs:sender-id",
  /** On a standard queue. On a FIFO queue it is the order key. */
  groupId: "sqs:group-id",
  deduplicationId: "sqs:deduplication-id",
  traceHeader: "sqs:trace-header",
  /** On a delayed message, which is stored anew when it falls due. */
  sentAt: "sqs:sent-at",
} as const;

const OWN_PROPERTIES: ReadonlySet<string> = new Set([
  ...Object.values(SYSTEM_PROPERTY),
  ...Object.values(DEAD_LETTER),
]);

/** The rest of the broker's limit is for the system's properties and a dead letter's. */
const PROPERTY_BYTES = 24_000;

/** Adds to `properties`, and gives the attachment if one is needed. */
export function storeAttributes(
  attributes: readonly Attribute[],
  properties: Record<string, string>,
): string | undefined {
  const attached: Attribute[] = [];
  let room = PROPERTY_BYTES;
  for (const [name, value] of attributes) {
    const { DataType, StringValue } = value;
    const bytes = StringValue === undefined ? Infinity : Buffer.byteLength(name + StringValue);
    if (StringValue === undefined || bytes > room || isReservedProperty(name) || name === "__proto__") {
      attached.push([name, value]);
      continue;
    }
    room -= bytes;
    properties[name] = StringValue;
    if (DataType !== "String") attached.push([name, { DataType }]);
  }
  return attached.length > 0 ? JSON.stringify({ sqs: Object.fromEntries(attached) }) : undefined;
}

/** Any protocol may have sent the message, so nothing in it is taken on trust. */
export function attributesOf({ properties, attachment }: Message): Attribute[] {
  const found = new Map<string, AttributeValue>();
  for (const [name, text] of Object.entries(properties))
    if (!OWN_PROPERTIES.has(name)) found.set(name, textValueOf("String", text));
  const attached = objectIn(attachment)?.sqs;
  for (const [name, value] of isObject(attached) ? Object.entries(attached) : []) {
    if (!isObject(value)) continue;
    const { DataType, BinaryValue, StringValue = found.get(name)?.StringValue } = value;
    if (typeof DataType !== "string" || !isCarriable(DataType)) continue;
    if (typeof BinaryValue === "string")
      found.set(name, { DataType, BinaryValue: Buffer.from(BinaryValue, "base64").toString("base64") });
    else if (typeof StringValue === "string") found.set(name, textValueOf(DataType, StringValue));
  }
  return [...found].filter(([name]) => isCarriable(name));
}

function textValueOf(DataType: string, text: string): AttributeValue {
  if (isCarriable(text)) return { DataType, StringValue: text };
  return { DataType: "Binary", BinaryValue: Buffer.from(text).toString("base64") };
}
