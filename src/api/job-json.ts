/** A job's result or progress, which may be any JSON within these limits. */
import { messageOf } from "../runtime/errors.ts";
import { formatSize } from "../runtime/units.ts";
import { invalid } from "./arguments.ts";
import { jsonLossIn, whyRefused } from "./json-losses.ts";
import { JsonText } from "./json-text.ts";
import { LIMITS } from "./limits.ts";
import { verdictOf } from "./verdicts.ts";

const MOST_BYTES_PER_CHARACTER = 3;
const encoder = new TextEncoder();

type Kind = "result" | "progress";

/** One that has been checked, as it was at that moment. */
export class JobJson extends JsonText {
  /** No fewer than its objects and arrays, of which a request may hold only so many. */
  readonly containers: number;

  constructor(text: string, containers: number) {
    super(text);
    this.containers = containers;
  }
}

export function jobJsonOf(kind: Kind, value: unknown): string | undefined {
  return fixJobJson(kind, value)?.text;
}

/** Undefined for a value that JSON leaves out, such as `undefined`. */
export function fixJobJson(kind: Kind, value: unknown): JobJson | undefined {
  if (value === undefined || value instanceof JobJson) return value;
  let json: string | undefined;
  try {
    json = JSON.stringify(value);
  } catch (error) {
    throw invalid(`The ${kind} cannot be stored as JSON (${messageOf(error)})`, "give plain data");
  }
  if (json === undefined) return undefined;
  // Text this short can be neither too large nor too deep.
  if (json.length <= 2 * LIMITS.resultDepth) return new JobJson(json, json.length >> 1);
  if (isTooLarge(json)) {
    throw invalid(
      `The ${kind} is larger than the limit of ${formatSize(LIMITS.resultBytes)} of JSON`,
      "store it elsewhere, and give its address",
    );
  }
  return new JobJson(json, checkNesting(kind, json));
}

/** What a handler returned. One of which JSON would keep nothing is refused, as a job's data is. */
export function fixReturned(value: unknown): JobJson | undefined {
  if (value === undefined) return undefined;
  if (value instanceof Error)
    throw invalid(
      `The result is an error (${verdictOf(value) ?? messageOf(value)})`,
      "throw it, or return plain data",
    );
  const json = fixJobJson("result", value);
  // A total loss always shows as `{}`.
  const loss = json?.text.includes("{}") ? jsonLossIn(value) : undefined;
  const reason = json ? loss && whyRefused(loss, json.text, "result") : `it is ${typeof value}`;
  if (reason)
    throw invalid(`The result cannot be stored as JSON: ${reason}`, "return plain data, or nothing");
  return json;
}

function isTooLarge(json: string): boolean {
  if (json.length * MOST_BYTES_PER_CHARACTER <= LIMITS.resultBytes) return false;
  return json.length > LIMITS.resultBytes || encoder.encode(json).length > LIMITS.resultBytes;
}

/** Returns how many objects and arrays there are. */
function checkNesting(kind: Kind, json: string): number {
  let depth = 0;
  let containers = 0;
  let isInString = false;
  for (let at = 0; at < json.length; at++) {
    const character = json[at];
    if (character === '"') isInString = !isInString;
    else if (isInString) at += character === "\\" ? 1 : 0;
    else if (character === "}" || character === "]") depth--;
    else if (character === "{" || character === "[") {
      containers++;
      if (++depth > LIMITS.resultDepth)
        throw invalid(`The ${kind} is nested more than ${LIMITS.resultDepth} deep`, "flatten it");
    }
  }
  return containers;
}
