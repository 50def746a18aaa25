import type * as v from "valibot";
import { LIMITS, tooLarge } from "../api/limits.ts";
import { BrokerError, escapeControls, messageOf } from "../runtime/errors.ts";
import { formatSize, KIB } from "../runtime/units.ts";
import { endOfString } from "../transport/json-text.ts";
import type { RequestBody } from "./route.ts";
import { validate } from "./validate.ts";

const MAX_DEPTH = 16;
/** Well above what the largest batch needs, and low enough that parsing cannot take gigabytes. */
const MAX_CONTAINERS = 100_000;
/** As of the result in `{ "ack": [{ "result": {} }] }`. */
const ENTRY_MEMBER_DEPTH = 4;

/** It also drops a byte-order mark. */
const decoder = new TextDecoder("utf-8", { fatal: true });

/** With an optional schema, the body may be empty. */
export function jsonBody<T>(
  schema: v.GenericSchema<unknown, T>,
  limitBytes: number = 64 * KIB,
  remedy = "send only the members that this route takes",
  maxDepth: number = MAX_DEPTH,
): RequestBody<T> {
  return {
    mediaType: "application/json",
    schema,
    limitBytes,
    tooLarge: () => tooLarge("The request's JSON", limitBytes, remedy),
    decode(bytes) {
      const isLeftOut = bytes.length === 0 && schema.type === "optional";
      const json = isLeftOut ? undefined : parseJson(bytes, maxDepth);
      const body = validate(schema, json, "JSON member");
      // Valibot accepts `[]` as an empty object, and `discard` would take that to mean every dead letter.
      if (!Array.isArray(json)) return body;
      throw new BrokerError("invalid_request", {
        problem: "The body is an array",
        remedy: "give a JSON object",
      });
    },
  };
}

/** The content type is not looked at, because `curl -d` calls everything a form. */
export function parseJson(bytes: Uint8Array, maxDepth: number = MAX_DEPTH): unknown {
  let json: string;
  try {
    json = decoder.decode(bytes);
  } catch {
    throw new BrokerError("invalid_request", {
      problem: "The body is not UTF-8",
      remedy: "save the JSON as UTF-8, and put binary data in bodyBase64",
    });
  }
  checkNesting(json, maxDepth);
  try {
    return JSON.parse(json);
  } catch (error) {
    throw new BrokerError("invalid_request", {
      problem: `The body is not JSON (${escapeControls(messageOf(error).slice(0, 200))})`,
      remedy: "send one JSON object",
    });
  }
}

function checkNesting(json: string, maxDepth: number): void {
  let depth = 0;
  let containers = 0;
  /** Where the last member of a list's entry began, and the count of containers before it. */
  let [memberAt, containersBefore] = [0, 0];
  for (let at = 0; at < json.length; at++) {
    const character = json[at];
    if (character === '"') at = endOfString(json, at);
    else if (character === "}" || character === "]") depth--;
    else if (character === "{" || character === "[") {
      if (++depth > maxDepth) {
        throw new BrokerError("invalid_request", {
          problem: `The JSON is nested more than ${maxDepth} deep`,
          remedy: "flatten it, and give a message's body as a string",
        });
      }
      if (depth === ENTRY_MEMBER_DEPTH) [memberAt, containersBefore] = [at, containers];
      if (++containers > MAX_CONTAINERS) {
        checkReport(json.slice(Math.max(0, memberAt - 100), memberAt), containers - containersBefore);
        throw new BrokerError("too_large", {
          problem: `The JSON holds more than ${MAX_CONTAINERS} objects and arrays`,
          remedy: "send it as several requests",
        });
      }
    }
  }
}

/** Several requests are no remedy if the excess is in one job's result. A container takes at least two bytes. */
function checkReport(textBefore: string, containers: number): void {
  const name = /"(result|progress)"\s*:\s*$/.exec(textBefore)?.[1];
  if (name === undefined || 2 * containers <= LIMITS.resultBytes) return;
  throw new BrokerError("invalid_request", {
    problem: `The ${name} is larger than the limit of ${formatSize(LIMITS.resultBytes)} of JSON`,
    remedy: "store it elsewhere, and give its address",
  });
}
