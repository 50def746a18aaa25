/** Turns calls into HTTP requests. The server judges the values; this refuses only what cannot travel. */

import { BrokerError, quote } from "../runtime/errors.ts";
import { parseDuration, parseTime } from "../runtime/units.ts";
import { toBase64 } from "./base64.ts";
import { bodyBytes, impliedContentType } from "./body.ts";
import { batchTooLarge, bodyTooLarge, LIMITS } from "./limits.ts";
import type { Exchange } from "./transport.ts";
import type { BatchMessage, Body, FindOptions, ReadOptions, SendOptions, Time } from "./types.ts";

/** Well under what servers and proxies accept in a request line. */
const LONGEST_QUERY = 2000;
/** A topic that RocketMQ made can be read, though its name is longer than ours may be. */
const LONGEST_IMPORTED_NAME = 255;
const HEADER_VALUE = /^[!-~](?:[ -~]{0,254}[!-~])?$/;

export function topicPath(name: string): string {
  // Any of these would lead to another route, or to none.
  const travels = isText(name) && name.length <= LONGEST_IMPORTED_NAME && !/^\.{0,2}$|[/\\]/.test(name);
  if (travels) return `/v1/topics/${encodeURIComponent(name)}`;
  throw new BrokerError("invalid_name", {
    problem: `${quote(name)} is not a topic name`,
    remedy: `use 1 to ${LIMITS.nameLength} of A-Z a-z 0-9 _ -`,
  });
}

/** A send with a raw body, or undefined if a query and a header cannot carry its options exactly. */
export function plainSend(topic: string, body: Body, options: SendOptions): Exchange | undefined {
  const { contentType = impliedContentType(body), ...others } = options;
  if (contentType !== undefined && !(isText(contentType) && HEADER_VALUE.test(contentType))) return undefined;
  const query = sendQuery(others);
  if (query === undefined || query.length > LONGEST_QUERY) return undefined;
  const path = `${topicPath(topic)}/messages${query && `?${query}`}`;
  return { method: "POST", path, contentType, body: limitedBytes(body) };
}

function sendQuery(options: Omit<SendOptions, "contentType">): string | undefined {
  const { keys = [], tag, orderKey, queue, properties = {}, ...unknown } = options;
  if (Object.keys(unknown).length > 0 || !Array.isArray(keys) || !isPlainObject(properties)) return undefined;
  if (queue !== undefined && !(Number.isSafeInteger(queue) && queue >= 0)) return undefined;
  const pairs = [
    ...keys.map((key) => ["key", key]),
    ...Object.entries({ tag, orderKey, queue: queue?.toString() }).filter(([, value]) => value !== undefined),
    ...Object.entries(properties).map(([name, value]) => [`prop.${name}`, value]),
  ];
  return pairs.flat().every(isText) ? new URLSearchParams(pairs).toString() : undefined;
}

export function batchSend(topic: string, batch: readonly BatchMessage[]): Exchange {
  const path = `${topicPath(topic)}/batch`;
  if (!Array.isArray(batch) || !batch.every((message) => typeof message === "object" && message !== null)) {
    throw new BrokerError("invalid_request", {
      problem: "The batch is not an array of objects",
      remedy: "pass [{ body }, ...]",
    });
  }
  let totalBytes = 0;
  const messages = batch.map(({ body, contentType = impliedContentType(body), ...options }: BatchMessage) => {
    const bytes = limitedBytes(body);
    totalBytes += bytes.length;
    if (totalBytes > LIMITS.batchBytes) throw batchTooLarge();
    if (options.properties !== undefined && !isPlainObject(options.properties)) {
      throw new BrokerError("invalid_request", {
        problem: "The properties are not a plain object",
        remedy: 'pass { name: "value", ... }',
      });
    }
    // Base64 for text too: JSON's escapes could make it six times as long.
    return { ...options, contentType, bodyBase64: toBase64(bytes) };
  });
  return jsonExchange("POST", path, { messages });
}

export function jsonExchange(method: Exchange["method"], path: string, value: unknown): Exchange {
  const body = JSON.stringify(value);
  return { method, path, contentType: "application/json", body };
}

export function queueRead(topic: string, options: ReadOptions): Exchange {
  const { queue = 0, since, wait, signal, ...others } = options;
  if (!Number.isSafeInteger(queue)) {
    throw new BrokerError("invalid_request", {
      problem: `The queue is ${quote(queue)}`,
      remedy: "give a whole number of zero or more",
    });
  }
  const waitMs = wait === undefined ? undefined : parseDuration(wait, "wait");
  const given = { ...others, since: timeOf(since, "since"), wait: waitMs };
  return {
    method: "GET",
    path: `${topicPath(topic)}/queues/${queue}/messages?${queryOf(given)}`,
    waitMs,
    signal,
  };
}

export function search(topic: string, { since, until, ...others }: FindOptions): Exchange {
  const given = { ...others, since: timeOf(since, "since"), until: timeOf(until, "until") };
  return { method: "GET", path: `${topicPath(topic)}/messages?${queryOf(given)}` };
}

export function idSegment(id: string): string {
  if (isText(id) && !/^\.{0,2}$/.test(id)) return encodeURIComponent(id);
  throw new BrokerError("invalid_request", {
    problem: `${quote(id)} is not an id`,
    remedy: "pass one that a send gave",
  });
}

function timeOf(time: Time | undefined, name: string): number | undefined {
  return time === undefined ? undefined : parseTime(time, name);
}

function queryOf(given: object): URLSearchParams {
  const pairs = Object.entries(given).filter(([, value]) => value !== undefined);
  return new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]));
}

function limitedBytes(body: Body): Uint8Array {
  const bytes = bodyBytes(body);
  if (bytes.length > LIMITS.bodyBytes) throw bodyTooLarge();
  return bytes;
}

function isText(value: unknown): value is string {
  return typeof value === "string" && value.isWellFormed();
}

function isPlainObject(value: unknown): boolean {
  return Object.prototype.toString.call(value) === "[object Object]";
}
