/** Checks of what callers pass. They are written out, and not schemas, because each send goes through them. */

import { BrokerError, type ErrorCode, quote } from "../runtime/errors.ts";
import { unknownName } from "../runtime/nearest.ts";
import { type Duration, parseDuration } from "../runtime/units.ts";
import { LIMITS } from "./limits.ts";

/** As a time, September 2001. As a duration, 31 years. */
const LEAST_TIMESTAMP_MS = 1e12;

export function invalid(problem: string, remedy: string): BrokerError {
  return new BrokerError("invalid_request", { problem, remedy });
}

export function checkObject<T>(value: T, subject = "The options are"): T {
  if (typeof value === "object" && value !== null) return value;
  throw invalid(`${subject} ${quote(value)}`, "pass an object");
}

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

/** Refuses a name that is not known. A misspelt option would otherwise be ignored, and the caller never know. */
export function checkOptions(
  options: object,
  known: ReadonlySet<string>,
  noun: "option" | "setting" = "option",
): void {
  for (const name in checkObject(options)) if (!known.has(name)) throw unknownName(noun, name, [...known]);
}

/** The error of one message, as the error of its whole batch. */
export function inBatch(error: BrokerError, index: number): BrokerError {
  const problem = `Message ${index} of the batch: ${error.message}`;
  return new BrokerError(error.code, { problem, details: { ...error.details, index } });
}

export function checkToggle(name: string, value: boolean): boolean {
  if (typeof value === "boolean") return value;
  throw invalid(`${name} is ${quote(value)}`, "pass true or false");
}

export function checkInteger(
  name: string,
  value: number,
  min: number,
  max: number = Number.MAX_SAFE_INTEGER,
  code: ErrorCode = "invalid_request",
): number {
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw new BrokerError(code, {
    problem: `${name} is ${quote(value)}`,
    remedy: `give a whole number ${max === Number.MAX_SAFE_INTEGER ? `of ${min} or more` : `from ${min} to ${max}`}`,
  });
}

/** Text that can be stored in a record's properties, and come back the same. */
export function checkText(name: string, value: string): string {
  if (typeof value !== "string")
    throw invalid(`${name} is ${quote(value)}, which is not text`, "pass a string");
  if (value === "")
    throw invalid(`${name} is empty, which the store cannot keep`, "leave it out, or give it a value");
  if (value.includes("\x01") || value.includes("\x02") || !value.isWellFormed()) {
    throw invalid(
      `${name} holds U+0001, U+0002 or half of a surrogate pair, which the store cannot keep`,
      "encode the value, or put it in the body",
    );
  }
  return value;
}

export function checkList<T>(name: string, list: readonly T[], maxLength: number): readonly T[] {
  if (!Array.isArray(list)) throw invalid(`${name} is ${quote(list)}`, "pass an array");
  if (list.length > maxLength)
    throw invalid(`${name} has ${list.length} entries`, `give at most ${maxLength}`);
  return list;
}

export function checkDelay(delay: Duration, name: string): number {
  const delayMs = parseDuration(delay, name);
  if (delayMs > LIMITS.delayMs) throw invalid(`${name} is over a hundred years`, "give a shorter one");
  return delayMs;
}

export function refuseTimestamp(delay: Duration | undefined, name: string, remedy: string): void {
  if (typeof delay === "number" && delay >= LEAST_TIMESTAMP_MS)
    throw invalid(`${name} is ${delay}, which looks like a time: as a duration it is over 30 years`, remedy);
}

export function messageNotFound(id: string): BrokerError {
  return new BrokerError("message_not_found", {
    problem: `There is no message with the id ${quote(id)}`,
    remedy: "check the id; a message also goes when it expires or its topic is deleted",
  });
}
