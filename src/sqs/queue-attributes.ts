/** The attributes of a queue that can be set: their rules and their defaults. Pure. */
import { KIB, MIB } from "../runtime/units.ts";
import { SqsError } from "./errors.ts";
import { allowedSourcesOf, redriveOf } from "./redrive.ts";
import { isCarriable, objectIn, shown } from "./text.ts";

export const LONGEST_DELAY_SECONDS = 900;
export const LONGEST_WAIT_SECONDS = 20;
export const LONGEST_VISIBILITY_SECONDS = 43_200;
export const RETENTION_SECONDS = { min: 60, max: 1_209_600 } as const;
export const LARGEST_MESSAGE_BYTES = MIB;
const LARGEST_VALUE_BYTES = 20 * KIB;
const DEFAULT_KEY_REUSE = "300";

/** Gives the value as it is kept, or undefined if it is not valid. An empty one removes its attribute. */
type Rule = (value: string) => string | undefined;

function between(min: number, max: number): Rule {
  return (value) => (/^\d+$/.test(value) && +value >= min && +value <= max ? String(+value) : undefined);
}

function oneOf(...words: string[]): Rule {
  return (value) => (words.includes(value) ? value : undefined);
}

function removable(rule: Rule): Rule {
  return (value) => (value === "" ? value : rule(value));
}

const toggle: Rule = (value) => oneOf("true", "false")(value.toLowerCase());

const RULES = {
  DelaySeconds: between(0, LONGEST_DELAY_SECONDS),
  MaximumMessageSize: between(KIB, LARGEST_MESSAGE_BYTES),
  MessageRetentionPeriod: between(RETENTION_SECONDS.min, RETENTION_SECONDS.max),
  ReceiveMessageWaitTimeSeconds: between(0, LONGEST_WAIT_SECONDS),
  VisibilityTimeout: between(0, LONGEST_VISIBILITY_SECONDS),
  Policy: removable((value) => objectIn(value) && value),
  RedrivePolicy: removable((value) => redriveOf(value).text),
  RedriveAllowPolicy: removable((value) => allowedSourcesOf(value) && value),
  SqsManagedSseEnabled: toggle,
  KmsMasterKeyId: (value) => value,
  KmsDataKeyReusePeriodSeconds: between(60, 86_400),
  FifoQueue: toggle,
  ContentBasedDeduplication: toggle,
  DeduplicationScope: oneOf("queue", "messageGroup"),
  FifoThroughputLimit: oneOf("perQueue", "perMessageGroupId"),
} satisfies Record<string, Rule>;

export type AttributeName = keyof typeof RULES;
export type Attributes = { readonly [Name in AttributeName]?: string };

export const ATTRIBUTE_NAMES = Object.keys(RULES) as readonly AttributeName[];

const DEFAULTS: Attributes = {
  DelaySeconds: "0",
  MaximumMessageSize: String(LARGEST_MESSAGE_BYTES),
  MessageRetentionPeriod: "345600",
  ReceiveMessageWaitTimeSeconds: "0",
  VisibilityTimeout: "30",
  SqsManagedSseEnabled: "true",
};

const FIFO_DEFAULTS: Attributes = {
  FifoQueue: "true",
  ContentBasedDeduplication: "false",
  DeduplicationScope: "queue",
  FifoThroughputLimit: "perQueue",
};

export function defaultsOf(isFifo: boolean): Attributes {
  return isFifo ? { ...DEFAULTS, ...FIFO_DEFAULTS } : DEFAULTS;
}

export function isAttributeOf(isFifo: boolean, name: string): name is AttributeName {
  return Object.hasOwn(RULES, name) && (isFifo || !Object.hasOwn(FIFO_DEFAULTS, name));
}

export function unknownAttribute(name: string): SqsError {
  return new SqsError("InvalidAttributeName", `Unknown Attribute ${shown(name)}.`);
}

function invalidAttribute(name: AttributeName, reason?: string): SqsError {
  const message = `Invalid value for the parameter ${name}.`;
  return new SqsError("InvalidAttributeValue", reason ? `${message} Reason: ${reason}` : message);
}

export function checkAttribute(name: AttributeName, value: string): string {
  if (Buffer.byteLength(value) > LARGEST_VALUE_BYTES)
    throw invalidAttribute(name, `It is longer than ${LARGEST_VALUE_BYTES} bytes.`);
  const kept = isCarriable(value) ? RULES[name](value) : undefined;
  if (kept === undefined) throw invalidAttribute(name);
  return kept;
}

/** Checks what a request names, and gives each value as it is kept. */
export function checkAttributes(isFifo: boolean, given: Readonly<Record<string, string>>): Attributes {
  const checked: { [Name in AttributeName]?: string } = {};
  for (const [name, value] of Object.entries(given)) {
    if (isAttributeOf(isFifo, name)) checked[name] = checkAttribute(name, value);
    else if (name === "DeduplicationScope" || name === "FifoThroughputLimit") {
      const message = `You can specify the ${name} only when FifoQueue is set to true.`;
      throw new SqsError("InvalidAttributeName", message);
    } else throw unknownAttribute(name);
  }
  if (checked.FifoQueue === "false")
    throw invalidAttribute("FifoQueue", "Modifying queue type is not supported.");
  if (checked.KmsMasterKeyId && checked.SqsManagedSseEnabled === "true") {
    throw new SqsError(
      "InvalidAttributeName",
      "You can use one type of server-side encryption (SSE) at one time. You can either enable KMS SSE or SQS SSE.",
    );
  }
  return checked;
}

/** A queue's attributes after a checked change, with what that implies for the others. */
export function changedAttributes(before: Attributes, change: Attributes): Attributes {
  const after = { ...before, ...change };
  if (change.SqsManagedSseEnabled === "true") after.KmsMasterKeyId = "";
  if (after.KmsMasterKeyId) {
    after.SqsManagedSseEnabled = "false";
    after.KmsDataKeyReusePeriodSeconds ??= DEFAULT_KEY_REUSE;
  } else if (after.KmsDataKeyReusePeriodSeconds === DEFAULT_KEY_REUSE)
    after.KmsDataKeyReusePeriodSeconds = "";
  if (after.FifoThroughputLimit === "perMessageGroupId" && after.DeduplicationScope !== "messageGroup") {
    throw invalidAttribute(
      "FifoThroughputLimit",
      "perMessageGroupId is allowed only when DeduplicationScope is messageGroup.",
    );
  }
  return Object.fromEntries(Object.entries(after).filter(([, value]) => value !== ""));
}

/** The first attribute that a checked request names with another value. Space between JSON's tokens does not count. */
export function firstDifference(current: Attributes, named: Attributes): AttributeName | undefined {
  const comparable = (name: AttributeName, value: string | undefined): string => {
    if (!value) return name === "KmsDataKeyReusePeriodSeconds" ? DEFAULT_KEY_REUSE : "";
    if (name === "RedrivePolicy") return JSON.stringify({ ...redriveOf(value), text: undefined });
    return name.endsWith("Policy") ? JSON.stringify(objectIn(value)) : value;
  };
  return ATTRIBUTE_NAMES.find(
    (name) => name in named && comparable(name, named[name]) !== comparable(name, current[name]),
  );
}
