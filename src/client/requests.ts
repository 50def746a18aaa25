/** Turns calls into HTTP requests. The broker checks the values; this refuses only what cannot be put in a request. */

import { checkObject, inBatch, invalid, isPlainObject } from "../api/arguments.ts";
import { impliedContentType, textOrBytes } from "../api/body.ts";
import {
  attachmentTooLarge,
  batchTooLarge,
  bodyTooLarge,
  LIMITS,
  propertiesTooLarge,
} from "../api/limits.ts";
import type { BatchMessage, Body, SendOptions, TopicOptions } from "../api/types.ts";
import { BrokerError, messageOf, quote } from "../runtime/errors.ts";
import { type Duration, parseDuration, parseTime, portableDuration } from "../runtime/units.ts";
import { ENTRY_BYTES, type FrameWriter, NO_FIELDS } from "./frame.ts";
import type { Exchange } from "./transport.ts";

/** Node's and Bun's `fetch` give up after five quiet minutes. */
export const LONGEST_POLL_MS = 4 * 60_000;
/** JSON's escapes make text at most six times as long, so fields past this, beside an attachment, are surely over their limit. */
const LONGEST_FIELDS = 7 * LIMITS.propertiesBytes;
/** The members of JSON requests that hold a duration, and those that hold a time or a word such as `latest`. */
const DURATIONS: ReadonlySet<string> = new Set([
  "delay",
  "lease",
  "initial",
  "max",
  "retention",
  "dedupWindow",
  "transactionTimeout",
]);
const POSITIONS: ReadonlySet<string> = new Set(["from", "to"]);
const JSON_FIELDS = JSON.stringify({ contentType: impliedContentType({}) });

/** Adds a message to a frame, and returns an upper bound on the bytes that it adds to the batch. */
export function addMessage(frame: FrameWriter, body: Body, options: SendOptions | undefined): number {
  const fields = fieldsOf(options, impliedContentType(body));
  const bodyBytes = frame.add(textOrBytes(body), fields, LIMITS.bodyBytes);
  if (bodyBytes > LIMITS.bodyBytes) throw bodyTooLarge();
  return bodyBytes + 3 * fields.length;
}

function fieldsOf(options: SendOptions | undefined, impliedType: string | undefined): string {
  if (options === undefined) return impliedType === undefined ? NO_FIELDS : JSON_FIELDS;
  const { contentType = impliedType, properties, delay, at } = checkObject(options);
  const attachmentLength = attachmentLengthOf(options);
  if (attachmentLength > LIMITS.bodyBytes) throw attachmentTooLarge();
  if (properties !== undefined && !isPlainObject(properties)) {
    throw invalid("The properties are not a plain object", 'pass { name: "value", ... }');
  }
  // An older broker would take a time in seconds.
  if (at !== undefined) parseTime(at, "at");
  const fields = { ...options, contentType, delay: portableDuration(delay, "delay"), body: undefined };
  checkFlat(fields);
  const json = jsonOf(fields);
  if (json.length <= LONGEST_FIELDS + 6 * attachmentLength) return json;
  throw propertiesTooLarge();
}

function attachmentLengthOf(options: SendOptions | undefined): number {
  const attachment = options?.attachment;
  return typeof attachment === "string" ? attachment.length : 0;
}

/** The server refuses a whole request for deeply nested JSON, which would fail other callers' messages too. */
function checkFlat(fields: Record<string, unknown>): void {
  for (const name in fields) {
    const value = fields[name];
    if (!isObject(value) || !Object.values(value).some(isObject)) continue;
    throw invalid(`The option ${quote(name)} holds a nested object or array`, "give each value as a string");
  }
}

/** Unless `atomic`, a message that cannot travel is left out, and its error given by its index. */
export function addBatch(
  frame: FrameWriter,
  batch: readonly BatchMessage[],
  atomic: boolean,
): Map<number, BrokerError> {
  let mostBodyBytes = frame.bodyBytes + LIMITS.batchBytes;
  const refused = new Map<number, BrokerError>();
  for (let index = 0; index < batch.length; index++) {
    try {
      const message = checkObject(batch[index] as BatchMessage, "The message is");
      addMessage(frame, message.body, hasOptions(message) ? message : undefined);
      mostBodyBytes -= attachmentLengthOf(message);
    } catch (error) {
      if (!(error instanceof BrokerError)) throw error;
      if (atomic) throw inBatch(error, index);
      refused.set(index, error);
    }
    if (frame.bodyBytes > mostBodyBytes) throw batchTooLarge();
  }
  return refused;
}

/** A guess, which spares a frame from growing. The size of a value is known only once it is JSON. */
export function likelyBytesOf(batch: readonly BatchMessage[]): number {
  if (!Array.isArray(batch)) throw invalid("The batch is not an array", "pass [{ body }, ...]");
  return Math.min(LIMITS.batchBytes, batch.reduce(withLikelyBytes, 0));
}

function withLikelyBytes(sum: number, message: BatchMessage | undefined): number {
  const body = message?.body;
  const bodyLength = typeof body === "string" || body instanceof Uint8Array ? body.length : 0;
  return sum + ENTRY_BYTES + bodyLength + attachmentLengthOf(message);
}

function hasOptions(message: BatchMessage): boolean {
  for (const name in message) if (name !== "body") return true;
  return false;
}

/** Makes a duration or a time mean to an older broker what it means to this release. */
function portable(name: string, value: unknown): unknown {
  // JSON would turn it into null, which gives a topic's setting back to the store.
  if (typeof value === "number" && !Number.isFinite(value))
    throw invalid(`${name} is ${value}`, "give a finite number");
  if (POSITIONS.has(name) && /^\d/.test(String(value))) parseTime(value as string, name);
  return DURATIONS.has(name) ? portableDuration(value, name) : value;
}

function jsonOf(value: unknown, replacer?: typeof portable): string {
  try {
    return JSON.stringify(value, replacer);
  } catch (error) {
    if (error instanceof BrokerError) throw error;
    throw invalid(`The options cannot be sent as JSON (${messageOf(error)})`, "pass plain data");
  }
}

/** Properties and metadata may have any name, so nothing within them is taken for a duration or a time. */
export function optionsJson(options: unknown): string {
  const { properties, metadata } = (options ?? {}) as SendOptions & TopicOptions;
  if (properties === undefined && metadata === undefined) return jsonOf(options, portable);
  if (metadata !== undefined) checkMetadataFitsJson(metadata);
  return jsonOf(options, function (this: unknown, name, value) {
    return this === properties || this === metadata ? value : portable(name, value);
  });
}

/** JSON would turn a `Map` into no changes, and `NaN` into a removal. */
function checkMetadataFitsJson(metadata: unknown): void {
  const isText = (value: unknown): boolean => typeof (value ?? "") === "string";
  if (isPlainObject(metadata) && Object.values(metadata).every(isText)) return;
  throw invalid("metadata is not a plain object of strings and nulls", 'pass { name: "value", ... }');
}

export function jsonExchange(method: Exchange["method"], path: string, value: unknown): Exchange {
  return { method, path, contentType: "application/json", body: optionsJson(value) };
}

/** Makes a call that may wait. `attempt` is given the wait, and is called twice for one too long for `fetch`. */
export async function polled<T>(
  wait: Duration | undefined,
  attempt: (waitMs: number | undefined) => Promise<T>,
  isFinal: (answer: T) => boolean,
): Promise<T> {
  const waitMs = wait === undefined ? undefined : parseDuration(wait, "wait");
  if (waitMs === undefined || waitMs <= LONGEST_POLL_MS || waitMs > LIMITS.waitMs) return attempt(waitMs);
  const first = await attempt(LONGEST_POLL_MS);
  return isFinal(first) ? first : attempt(waitMs - LONGEST_POLL_MS);
}

export function queryOf(given: object): URLSearchParams {
  const pairs = Object.entries(checkObject(given)).filter(([, value]) => value !== undefined);
  return new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]));
}

function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

/** Whether a request was refused for what it held. It changed nothing, so each who shared it can try alone. */
export function isContentRefusal(error: unknown): boolean {
  return error instanceof BrokerError && (error.status === 400 || error.status === 413);
}
