/** How a queue's name becomes a topic's, a URL and an ARN, and back. Pure. */
import { isSystemTopic } from "../api/names.ts";
import type { Call } from "./call.ts";
import { required } from "./refusals.ts";

export const ACCOUNT = "000000000000";
/** The group through which SQS receives from every topic. */
export const GROUP = "sqs";

const FIFO_SUFFIX = ".fifo";
const QUEUE_NAME = /^(?:[\w-]{1,80}|[\w-]{1,75}\.fifo)$/;
/** In any letter case, because the broker refuses two topics that differ by no more. */
const MARK = /--(fifo|std)(?:-[0-9a-z]+)?$/i;
const ARN = /^arn:[a-z-]+:sqs:[\w-]*:\d*:([^:]+)$/;

export function isQueueName(name: string): boolean {
  return QUEUE_NAME.test(name);
}

export function isFifoName(name: string): boolean {
  return name.endsWith(FIFO_SUFFIX);
}

/** The topic that a queue usually is, and the name by which rights to it are given. */
export function topicOf(name: string): string {
  return unreserved(isFifoName(name) || MARK.test(name) ? marked(name) : name);
}

/** The topic of a queue whose usual one differs from an older topic by letter case alone. It spells out the capitals. */
export function twinTopicOf(name: string): string {
  const capitals = Array.from(name, (letter) => (/[A-Z]/.test(letter) ? "1" : "0")).reverse();
  return unreserved(`${marked(name)}-${BigInt(`0b${capitals.join("")}`).toString(36)}`);
}

/** Undefined if no queue's name leads to this topic. */
export function queueNameOf(topic: string): string | undefined {
  const plain = looksReserved(topic) ? topic.slice(1) : topic;
  const name = plain.replace(MARK, (_, kind) => (kind === "fifo" ? FIFO_SUFFIX : ""));
  return isQueueName(name) && (topicOf(name) === topic || twinTopicOf(name) === topic) ? name : undefined;
}

/** The topic of every queue whose name starts with `prefix` starts with one of these. */
export function topicPrefixesOf(prefix: string): string[] {
  const [stem = ""] = prefix.split(".", 1);
  return stem === "" ? [""] : [stem, `_${stem}`];
}

function marked(name: string): string {
  return isFifoName(name) ? `${name.slice(0, -FIFO_SUFFIX.length)}--fifo` : `${name}--std`;
}

/** A reserved name gains an underscore. So does one that has some already, which keeps the two apart. */
function unreserved(topic: string): string {
  return looksReserved(topic) ? `_${topic}` : topic;
}

function looksReserved(topic: string): boolean {
  return isSystemTopic(topic.replace(/^_+/, ""));
}

export function urlOf(name: string, { origin }: Call): string {
  return `${origin}/${ACCOUNT}/${name}`;
}

/** The last segment, whatever the host and the account. A bare name is its own. */
export function nameInUrl(url: string | undefined): string {
  const given = required("QueueUrl", url);
  const path = given.endsWith("/") ? given.slice(0, -1) : given;
  return path.slice(path.lastIndexOf("/") + 1);
}

export function arnOf(name: string, { region }: Call): string {
  return `arn:aws:sqs:${region}:${ACCOUNT}:${name}`;
}

/** Whatever the region and the account. Undefined unless it is the ARN of a queue. */
export function nameInArn(arn: string): string | undefined {
  return ARN.exec(arn)?.[1];
}
