/** A message's attributes: their rules, size and MD5, and the choice that a receive makes of them. Pure. */
import { createHash, hash } from "node:crypto";
import { invalid } from "./refusals.ts";
import { ALLOWED_CHARACTERS, isCarriable, shown } from "./text.ts";
import type { InputOf } from "./wire/shapes.ts";

const MOST_ATTRIBUTES = 10;
const LONGEST_NAME = 256;
const MOST_DIGITS = 38;
const NAME = /^[\p{L}\p{N}_-]+(?:\.[\p{L}\p{N}_-]+)*$/u;
const RESERVED_NAME = /^(?:aws|amazon)\./i;
const TYPE = /^(String|Number|Binary)(?:\.|$)/;
const NUMBER = /^[+-]?(?=\.?\d)(\d*)(?:\.(\d*))?(?:[eE][+-]?\d+)?$/;
const BASE64 = /^[A-Za-z0-9+/]+={0,2}$/;
const TRANSPORT = { text: Uint8Array.of(1), binary: Uint8Array.of(2) } as const;
export const LONGEST_TRACE_HEADER = 1024;

/** As a request has them. */
export type GivenAttributes = NonNullable<InputOf<"SendMessage">["MessageAttributes"]>;

/** It has one of the two values. Binary is base64. */
export interface AttributeValue {
  readonly DataType: string;
  readonly StringValue?: string;
  readonly BinaryValue?: string;
}

export type Attribute = readonly [name: string, value: AttributeValue];

export const NO_ATTRIBUTES: readonly Attribute[] = [];

export function md5(content: string | Uint8Array): string {
  return hash("md5", content, "hex");
}

/** Undefined if there are none. */
export function md5OfAttributes(attributes: readonly Attribute[]): string | undefined {
  if (attributes.length === 0) return undefined;
  const digest = createHash("md5");
  const length = Buffer.alloc(4);
  const add = (bytes: Uint8Array): void => {
    length.writeUInt32BE(bytes.length);
    digest.update(length).update(bytes);
  };
  for (const [name, value] of attributes.toSorted(([a], [b]) => (a < b ? -1 : 1))) {
    const { DataType, StringValue, BinaryValue = "" } = value;
    add(Buffer.from(name));
    add(Buffer.from(DataType));
    digest.update(StringValue === undefined ? TRANSPORT.binary : TRANSPORT.text);
    add(StringValue === undefined ? Buffer.from(BinaryValue, "base64") : Buffer.from(StringValue));
  }
  return digest.digest("hex");
}

/** What a message counts for against a limit. It need not be valid. */
export function sizeOf(body: string | undefined, attributes: GivenAttributes | undefined): number {
  let bytes = Buffer.byteLength(body ?? "");
  if (attributes === undefined) return bytes;
  for (const [name, { DataType = "", StringValue = "", BinaryValue = "" }] of Object.entries(attributes))
    bytes += Buffer.byteLength(name + DataType + StringValue) + Buffer.byteLength(BinaryValue, "base64");
  return bytes;
}

export function checkMessageAttributes(given: GivenAttributes | undefined): readonly Attribute[] {
  if (given === undefined) return NO_ATTRIBUTES;
  const entries = Object.entries(given);
  if (entries.length > MOST_ATTRIBUTES) {
    throw invalid(
      `Number of message attributes [${entries.length}] exceeds the allowed maximum [${MOST_ATTRIBUTES}].`,
    );
  }
  return entries.map(([name, value]) => [checkName(name), checkValue("(user)", name, value)]);
}

/** A sender can set only the trace header. */
export function checkSystemAttributes(given: GivenAttributes | undefined): readonly Attribute[] {
  if (given === undefined) return NO_ATTRIBUTES;
  return Object.entries(given).map(([name, value]) => {
    if (name !== "AWSTraceHeader")
      throw invalid(`Message system attribute name '${shown(name)}' is invalid.`);
    const checked = checkValue("system", name, value);
    if (checked.DataType !== "String" || (checked.StringValue?.length ?? 0) > LONGEST_TRACE_HEADER) {
      throw invalid(
        `Message system attribute '${name}' must be of type 'String', and at most ${LONGEST_TRACE_HEADER} characters long.`,
      );
    }
    return [name, checked];
  });
}

function checkName(name: string): string {
  if (name === "") throw invalid("The request must contain non-empty message (user) attribute names.");
  if (name.length > LONGEST_NAME)
    throw invalid(`Message (user) attribute name must be at most ${LONGEST_NAME} characters long.`);
  if (RESERVED_NAME.test(name))
    throw invalid(
      "Message (user) attribute names starting with 'AWS.' or 'Amazon.' are reserved for internal use.",
    );
  if (NAME.test(name)) return name;
  throw invalid(
    `Message (user) attribute name '${shown(name)}' is invalid. It can contain letters, digits, hyphens, underscores and periods. A period cannot be first, last or next to another.`,
  );
}

function checkValue(kind: "(user)" | "system", name: string, value: GivenAttributes[string]): AttributeValue {
  const { DataType, StringValue, BinaryValue, StringListValues, BinaryListValues } = value;
  const refusal = (fault: string): Error => invalid(`Message ${kind} attribute '${name}' ${fault}`);
  if (!DataType) throw refusal("must contain a non-empty attribute type.");
  const family = TYPE.exec(DataType)?.[1];
  if (family === undefined || !isCarriable(DataType)) {
    throw invalid(
      `The type of message ${kind} attribute '${name}' is invalid. You must use only the following supported type prefixes: Binary, Number, String.`,
    );
  }
  if (DataType.length > LONGEST_NAME)
    throw refusal(`must have a type of at most ${LONGEST_NAME} characters.`);
  if (StringListValues?.length || BinaryListValues?.length)
    throw refusal("has a list of values, which is not supported.");
  if (StringValue && BinaryValue) throw refusal("must contain only one value.");
  const content = family === "Binary" ? BinaryValue : StringValue;
  if (!content) throw refusal(`must contain a non-empty value of type '${family}'.`);
  if (family === "Binary") {
    const canonical = BASE64.test(content) && Buffer.from(content, "base64").toString("base64");
    if (!canonical) throw refusal("must contain a value in base64.");
    return { DataType, BinaryValue: canonical };
  }
  if (!isCarriable(content))
    throw refusal(`contains invalid characters. Valid unicode characters are ${ALLOWED_CHARACTERS}`);
  if (family === "Number") {
    const [number, whole = "", fraction = ""] = NUMBER.exec(content) ?? [];
    if (!number) throw invalid(`Can't cast the value of message ${kind} attribute '${name}' to a number.`);
    if (significantDigitsOf(whole + fraction) > MOST_DIGITS)
      throw refusal(`must contain a number of at most ${MOST_DIGITS} significant digits.`);
  }
  return { DataType, StringValue: content };
}

function significantDigitsOf(digits: string): number {
  let end = digits.length;
  while (digits[end - 1] === "0") end--;
  return end - Math.max(0, digits.search(/[1-9]/));
}

/** Gives the test that a receive's `MessageAttributeNames` make of a name, or undefined if they ask for none. */
export function selectorOf(patterns: readonly string[] | undefined): ((name: string) => boolean) | undefined {
  if (!patterns?.length) return undefined;
  const exact = new Set(patterns);
  if (exact.has("All") || exact.has("*") || exact.has(".*")) return () => true;
  const prefixes = [...exact].filter((each) => each.endsWith(".*")).map((each) => each.slice(0, -2));
  return (name) => exact.has(name) || prefixes.some((prefix) => name.startsWith(prefix));
}
