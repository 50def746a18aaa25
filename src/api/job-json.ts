/** A job's result or progress, which may be any JSON within these limits. */
import { messageOf } from "../runtime/errors.ts";
import { formatSize } from "../runtime/units.ts";
import { invalid } from "./arguments.ts";
import { LIMITS } from "./limits.ts";

const STRINGS = /"(?:[^"\\]+|\\.)*"/g;
const encoder = new TextEncoder();

/** Undefined for a value that JSON leaves out, such as `undefined`. */
export function jobJsonOf(name: "result" | "progress", value: unknown): string | undefined {
  let json: string | undefined;
  try {
    json = JSON.stringify(value);
  } catch (error) {
    throw invalid(`The ${name} cannot be stored as JSON (${messageOf(error)})`, "give plain data");
  }
  // Text this short can be neither too large nor too deep.
  if (json === undefined || json.length <= 2 * LIMITS.resultDepth) return json;
  if (json.length > LIMITS.resultBytes || encoder.encode(json).length > LIMITS.resultBytes) {
    throw invalid(
      `The ${name} is larger than the limit of ${formatSize(LIMITS.resultBytes)} of JSON`,
      "store it elsewhere, and give its address",
    );
  }
  if (depthOf(json) > LIMITS.resultDepth)
    throw invalid(`The ${name} is nested more than ${LIMITS.resultDepth} deep`, "flatten it");
  return json;
}

function depthOf(json: string): number {
  let [depth, deepest] = [0, 0];
  for (const character of json.replace(STRINGS, "")) {
    if (character === "{" || character === "[") deepest = Math.max(deepest, ++depth);
    else if (character === "}" || character === "]") depth--;
  }
  return deepest;
}
