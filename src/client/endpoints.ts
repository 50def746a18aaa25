/** Turns a row of the table of operations, and a call's arguments, into an HTTP request. */

import { invalid } from "../api/arguments.ts";
import { LIMITS } from "../api/limits.ts";
import type { NameKind } from "../api/names.ts";
import { ENDPOINTS, type EndpointName, type Operation } from "../api/operations.ts";
import type { FindOptions, ReadOptions, Time } from "../api/types.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { parseTime } from "../runtime/units.ts";
import { jsonExchange, queryOf } from "./requests.ts";
import type { Exchange } from "./transport.ts";

/** A topic that RocketMQ made can be read, though its name is longer than ours may be. */
const LONGEST_IMPORTED_NAME = 255;
/** Each path as text and parameter names by turns. Split once, since every acknowledgement needs a path. */
const PATH_PARTS = Object.fromEntries(
  Object.entries(ENDPOINTS).map(([name, { path }]) => [name, path.split(/[{}]/)]),
) as Record<EndpointName, string[]>;

/** `args` begins with the path's parameters. */
export function pathOf(name: EndpointName, args: readonly unknown[]): string {
  const parts = PATH_PARTS[name];
  let path = parts[0] as string;
  for (let at = 1; at < parts.length; at += 2)
    path += segmentOf(parts[at] as string, args[at >> 1]) + parts[at + 1];
  return path;
}

/** `args` has the path's parameters, and then the input if the operation takes one. */
export function exchangeOf(name: EndpointName, args: readonly unknown[]): Exchange {
  const { method, input }: Operation = ENDPOINTS[name];
  const path = pathOf(name, args);
  const [value = {}] = args.slice(PATH_PARTS[name].length >> 1);
  if (input === "json") return jsonExchange(method, path, value);
  return { method, path: input === "query" ? `${path}?${queryOf(value as object)}` : path };
}

export function queueRead(topic: string, options: ReadOptions, waitMs: number | undefined): Exchange {
  const { queue = 0, since, signal, ...others } = options;
  if (!Number.isSafeInteger(queue)) {
    throw invalid(`The queue is ${quote(queue)}`, "give a whole number of zero or more");
  }
  const given = { ...others, since: timeOf(since, "since"), wait: waitMs };
  return { ...exchangeOf("read", [topic, queue, given]), waitMs, signal };
}

export function search(topic: string, { since, until, ...others }: FindOptions): Exchange {
  const given = { ...others, since: timeOf(since, "since"), until: timeOf(until, "until") };
  return exchangeOf("find", [topic, given]);
}

function segmentOf(parameter: string, value: unknown): string {
  if (parameter === "topic" || parameter === "group") return nameSegment(parameter, value as string);
  if (parameter === "name") return nameSegment("schedule", value as string);
  return parameter === "id" ? idSegment(value as string) : String(Number(value));
}

function nameSegment(kind: NameKind, name: string): string {
  // Any of these would lead to another route, or to none.
  const fitsPath = isText(name) && name.length <= LONGEST_IMPORTED_NAME && !/^\.{0,2}$|[/\\]/.test(name);
  if (fitsPath) return encodeURIComponent(name);
  throw new BrokerError("invalid_name", {
    problem: `${quote(name)} is not a ${kind} name`,
    remedy: `use 1 to ${LIMITS.nameLength} of A-Z a-z 0-9 _ -`,
  });
}

function idSegment(id: string): string {
  if (isText(id) && !/^\.{0,2}$/.test(id)) return encodeURIComponent(id);
  throw invalid(`${quote(id)} is not an id`, "pass one that a send gave");
}

function timeOf(time: Time | undefined, name: string): number | undefined {
  return time === undefined ? undefined : parseTime(time, name);
}

function isText(value: unknown): value is string {
  return typeof value === "string" && value.isWellFormed();
}
