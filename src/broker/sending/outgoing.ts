/**
 * Turns what a sender passes into a draft record, or refuses it. The values of send options are checked here and
 * nowhere else. Every send comes through, so each option is written out and no table is walked.
 */

import {
  checkDelay,
  checkInteger,
  checkOptions,
  checkText,
  invalid,
  isPlainObject,
} from "../../api/arguments.ts";
import { impliedContentType, textOrBytes } from "../../api/body.ts";
import { attachmentTooLarge, bodyTooLarge, LIMITS, propertiesTooLarge } from "../../api/limits.ts";
import { FIELD_NAMES } from "../../api/message-fields.ts";
import { isReservedProperty, PROPERTY, type Properties } from "../../api/record/properties.ts";
import type { Body, SendOptions } from "../../api/types.ts";
import type { Clock } from "../../runtime/clock.ts";
import { quote } from "../../runtime/errors.ts";
import { parseTime } from "../../runtime/units.ts";
import { Draft } from "../../store/format/encoder.ts";
import { checkAttachment, withAttachment } from "./attachment.ts";

const NO_OPTIONS: SendOptions = {};
export const SEND_OPTIONS: ReadonlySet<string> = new Set(FIELD_NAMES);
export const BATCH_MEMBERS: ReadonlySet<string> = new Set([...FIELD_NAMES, "body"]);

/** A message that has been checked, with all that is needed of its sender's options. */
export interface Outgoing {
  readonly draft: Draft;
  readonly queueId: number | undefined;
  readonly idempotencyKey: string | undefined;
  readonly delayMs: number | undefined;
  readonly atMs: number | undefined;
  readonly prepare: boolean;
  readonly priority: number;
}

/** More than a record takes beside its body and its sender's properties. */
export const RECORD_OVERHEAD_BYTES = 400;

/** Whether it has nothing for which it alone could be refused, or left out, when it is written. */
export function isPlain({ queueId, delayMs, atMs, idempotencyKey, prepare }: Outgoing): boolean {
  return !prepare && (queueId ?? delayMs ?? atMs ?? idempotencyKey) === undefined;
}

export function outgoingOf(
  body: Body,
  options: SendOptions | undefined,
  known: ReadonlySet<string>,
  clock: Clock,
): Outgoing {
  const draft = draftOf(body, options, known);
  const { queue: queueId, idempotencyKey, delay, at, prepare = false, priority = 0 } = options ?? NO_OPTIONS;
  if (typeof prepare !== "boolean") throw invalid(`prepare is ${quote(prepare)}`, "pass true or false");
  if (Number(delay !== undefined) + Number(at !== undefined) + Number(prepare) > 1) {
    throw invalid("More than one of delay, at and prepare says when to deliver", "give one of them");
  }
  const delayMs = delay === undefined ? undefined : checkDelay(delay, "delay");
  const atMs = at === undefined ? undefined : parseTime(at, "at");
  if (atMs !== undefined) checkDelay(Math.max(0, atMs - clock.now()), "The time until at");
  return { draft, queueId, idempotencyKey, delayMs, atMs, prepare, priority };
}

function draftOf(body: Body, options: SendOptions | undefined, known: ReadonlySet<string>): Draft {
  const content = textOrBytes(body);
  if (content.length > LIMITS.bodyBytes) throw bodyTooLarge();
  if (options !== undefined) checkOptions(options, known);
  const properties = propertiesOf(options, impliedContentType(body));
  const attachment = options?.attachment;
  const draft = new Draft(attachment ? withAttachment(content, attachment) : content, properties);
  if (draft.bodyBytes > LIMITS.bodyBytes) throw attachment ? attachmentTooLarge() : bodyTooLarge();
  if (draft.propertiesBytes > LIMITS.propertiesBytes) throw propertiesTooLarge();
  return draft;
}

/** Undefined if there are none, which is the common case and costs nothing. */
function propertiesOf(
  options: SendOptions = NO_OPTIONS,
  impliedType: string | undefined,
): Properties | undefined {
  const {
    keys,
    tag,
    orderKey,
    priority,
    queue,
    contentType = impliedType,
    properties,
    attachment,
    idempotencyKey,
  } = options;
  if (queue !== undefined) checkInteger("queue", queue, 0);
  if (priority !== undefined) checkInteger("priority", priority, 0, LIMITS.priority);
  if ((keys ?? tag ?? orderKey ?? properties ?? idempotencyKey) === undefined && attachment === undefined)
    return contentType === undefined && !priority ? undefined : sharedProperties(contentType, priority);
  const stored = new Map<string, string>();
  // It must be the first: see `StoredRecord.attachmentBytes`.
  if (attachment !== undefined) stored.set(PROPERTY.attachment, String(checkAttachment(attachment)));
  if (tag !== undefined) stored.set(PROPERTY.tag, checkText("tag", tag));
  if (orderKey !== undefined) stored.set(PROPERTY.orderKey, checkText("orderKey", orderKey));
  if (priority) stored.set(PROPERTY.priority, String(priority));
  if (contentType !== undefined) stored.set(PROPERTY.contentType, checkText("contentType", contentType));
  if (idempotencyKey !== undefined) stored.set(PROPERTY.idempotencyKey, checkIdempotencyKey(idempotencyKey));
  if (keys !== undefined) addKeys(stored, keys);
  if (properties !== undefined) addProperties(stored, properties);
  return stored;
}

export function checkIdempotencyKey(key: string): string {
  if (checkText("The idempotency key", key).length <= LIMITS.idempotencyKeyLength) return key;
  throw invalid("The idempotency key is too long", `use at most ${LIMITS.idempotencyKeyLength} characters`);
}

/** By priority. */
const lastShared: Properties[] = [];

/** Message after message has the same content type and priority, and nothing else. They share one map, which is encoded once. */
function sharedProperties(contentType: string | undefined, priority = 0): Properties {
  const last = lastShared[priority];
  if (last && last.get(PROPERTY.contentType) === contentType) return last;
  const shared = new Map<string, string>();
  if (priority) shared.set(PROPERTY.priority, String(priority));
  if (contentType !== undefined) shared.set(PROPERTY.contentType, checkText("contentType", contentType));
  lastShared[priority] = shared;
  return shared;
}

function addKeys(stored: Map<string, string>, keys: readonly string[]): void {
  if (!Array.isArray(keys)) throw invalid(`keys is ${quote(keys)}`, "pass an array of strings");
  for (const key of keys) {
    if (checkText("A key", key).includes(" ")) {
      throw invalid(
        `The key ${quote(key)} holds a space, which divides keys in the store`,
        "replace or encode it",
      );
    }
  }
  if (keys.length > 0) stored.set(PROPERTY.keys, keys.join(" "));
}

function addProperties(stored: Map<string, string>, properties: Readonly<Record<string, string>>): void {
  if (!isPlainObject(properties)) {
    throw invalid("properties is not a plain object", "pass names and values, as in { region: 'eu' }");
  }
  for (const [name, value] of Object.entries(properties)) {
    if (isReservedProperty(checkText("A property's name", name))) {
      throw invalid(
        `The property ${quote(name)} is reserved`,
        "choose a name that is not RocketMQ's and does not start with __k",
      );
    }
    stored.set(name, checkText(`The property ${quote(name)}`, value));
  }
}
