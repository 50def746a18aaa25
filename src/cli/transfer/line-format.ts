/** A line of an export: a message in its HTTP form, with its topic's number of queues, or a topic's own line. */
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { checkInteger, checkText, invalid, isPlainObject } from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import { PLAIN_FIELDS } from "../../api/message-fields.ts";
import type { BatchMessage, Message, SendOptions, TopicInfo, TopicOptions } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import { nearest } from "../../runtime/nearest.ts";
import { parseTime } from "../../runtime/units.ts";

/** JSON's escapes make text at most six times as long. */
export const LONGEST_LINE_BYTES: number = 6 * (LIMITS.bodyBytes + 2 * LIMITS.propertiesBytes);

const SENT_AS_THEY_ARE = ["keys", "properties", ...PLAIN_FIELDS];
const MEMBERS = [
  ...SENT_AS_THEY_ARE,
  ...["id", "topic", "queue", "queues", "offset", "dueAt", "body", "bodyBase64"],
  // What `tail`, `consume` and `dead` print about a message's past.
  ...[
    "storedAt",
    "receipt",
    "attempt",
    "leaseUntil",
    "timeout",
    "firstLeasedAt",
    "lastError",
    "attempts",
    "deadAt",
  ],
];
const TOPIC_SETTINGS = ["metadata", "dedupWindow", "dedupBy"] as const;
const TOPIC_MEMBERS = ["topic", "queues", ...TOPIC_SETTINGS];
const utf8 = new TextDecoder("utf-8", { fatal: true });

export interface Destination {
  readonly topic: string;
  /** How many queues the topic had, if the line says. */
  readonly queues: number | undefined;
}

export interface Imported extends Destination {
  readonly message: BatchMessage;
}

export interface ImportedTopic extends Destination {
  readonly settings: Pick<TopicOptions, (typeof TOPIC_SETTINGS)[number]>;
}

/** Undefined if the topic has nothing that its messages' lines leave out. */
export function topicLineOf(topic: TopicInfo): string | undefined {
  const { name, queues, metadata, dedupWindow, dedupBy } = topic;
  if (TOPIC_SETTINGS.every((setting) => topic[setting] === undefined)) return undefined;
  return JSON.stringify({ topic: name, queues: queues.length, metadata, dedupWindow, dedupBy });
}

export function lineOf(message: Message, queues: number): string {
  return JSON.stringify({ ...message.toJSON(), queues });
}

/** Undefined for a blank line. `into` takes the place of the line's topic. The broker checks the options' values. */
export function parseLine(bytes: Uint8Array, into: string | undefined): Imported | ImportedTopic | undefined {
  const line = membersOf(bytes);
  if (!line) return undefined;
  if ((line.body ?? line.bodyBase64) === undefined && TOPIC_SETTINGS.some((name) => name in line)) {
    checkMembers(line, "A topic", TOPIC_MEMBERS);
    const { topic, queues, ...settings } = line;
    if (!isPlainObject(settings.metadata ?? {}))
      throw invalid("metadata is not an object", "give names and values");
    return { ...destinationOf(line, into), settings };
  }
  checkMembers(line, "A message", MEMBERS);
  const { id, queue, offset, dueAt } = line;
  const destination = destinationOf(line, into);
  const body = bodyOf(line);
  const options: SendOptions = Object.fromEntries(SENT_AS_THEY_ARE.map((name) => [name, line[name]]));
  return {
    ...destination,
    message: {
      ...options,
      body,
      // An order key chooses its own queue, where later sends with that key will go too.
      queue: queue === undefined || options.orderKey ? undefined : checkInteger("queue", queue as number, 0),
      // One with an offset has joined its queue, and keeps its place there whatever this broker's clock says.
      at: offset === undefined && dueAt !== undefined ? parseTime(dueAt as number, "dueAt") : undefined,
      idempotencyKey: id === undefined ? undefined : keyOf(checkText("id", id as string), body),
    },
  };
}

function checkMembers(line: Record<string, unknown>, subject: string, members: readonly string[]): void {
  const stray = Object.keys(line).find((name) => !members.includes(name));
  if (stray !== undefined)
    throw invalid(`${subject} has no member ${quote(stray)}`, `the nearest is ${nearest(stray, members)}`);
}

function destinationOf({ topic, queues }: Record<string, unknown>, into: string | undefined): Destination {
  if ((into ?? topic) === undefined) throw invalid("It names no topic", "give one with --topic");
  return {
    topic: into ?? checkText("topic", topic as string),
    queues: queues === undefined ? undefined : checkInteger("queues", queues as number, 1, LIMITS.queues),
  };
}

/** A member that is null counts as left out, as other programs write it. */
function membersOf(bytes: Uint8Array): Record<string, unknown> | undefined {
  let value: unknown;
  try {
    const text = utf8.decode(bytes);
    if (text.trim() === "") return undefined;
    value = JSON.parse(text);
  } catch (error) {
    if (error instanceof SyntaxError)
      throw invalid(`It is not JSON (${error.message})`, "write each message as one object on one line");
    throw invalid("It is not UTF-8", "save the file as UTF-8");
  }
  if (!isPlainObject(value))
    throw invalid("It is not a JSON object", "write each message as one object on one line");
  return Object.fromEntries(Object.entries(value as object).filter(([, member]) => member !== null));
}

function bodyOf({ body, bodyBase64 }: Record<string, unknown>): Uint8Array {
  if (typeof body === "string" && bodyBase64 === undefined) return Buffer.from(body);
  if (typeof bodyBase64 !== "string" || body !== undefined)
    throw invalid("It needs exactly one of body and bodyBase64, as a string", "write a JSON body as text");
  try {
    return Uint8Array.fromBase64(bodyBase64);
  } catch {
    throw invalid("bodyBase64 is not Base64", "encode the body again");
  }
}

/** The body counts too, since a RocketMQ client chooses its own ids, and can give two messages the same one. */
function keyOf(id: string, body: Uint8Array): string {
  return `import:${createHash("sha256").update(`${id}\n`).update(body).digest("base64url").slice(0, 22)}`;
}
