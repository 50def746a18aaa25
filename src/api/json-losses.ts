/** Finds the values that `JSON.stringify` drops or changes without a word. */
import { quote } from "../runtime/errors.ts";

const ALWAYS_SEARCHED_CHARACTERS = 512;
const SAMPLE_EVERY = 32;
let longBodies = 0;

export interface JsonLoss {
  /** Such as "a Set". */
  readonly kind: string;
  /** What JSON makes of it. */
  readonly storedAs: string;
  /** Whether it has content, of which nothing would be left. */
  readonly isTotal: boolean;
  /** The names and indexes that lead to it, innermost first. */
  readonly path: (string | number)[];
}

/**
 * A search costs up to two fifths of what writing the JSON did. A total loss always shows as `{}`, and the others are
 * warned of only once, so a sample of the long bodies without `{}` is enough.
 */
export function isWorthSearching(json: string): boolean {
  return (
    json.length <= ALWAYS_SEARCHED_CHARACTERS || json.includes("{}") || longBodies++ % SAMPLE_EVERY === 0
  );
}

/**
 * The first total loss, or else the first of any kind. `value` must have passed `JSON.stringify`, and so has no cycle.
 * A member that is `undefined` is no loss, since it reads back the same.
 */
export function jsonLossIn(value: unknown): JsonLoss | undefined {
  if (typeof value === "object") return value === null ? undefined : lossInObject(value);
  if (typeof value === "number") return Number.isFinite(value) ? undefined : loss(String(value), "null");
  if (typeof value === "function" || typeof value === "symbol") return loss(`a ${typeof value}`, "nothing");
  return undefined;
}

/** Says why a value must be refused, if it must. `json` is the whole value's. */
export function whyRefused(loss: JsonLoss, json: string, root: string): string | undefined {
  if (loss.path.length === 0 && json === "{}") return `it is ${loss.kind}`;
  return loss.isTotal ? `${placeOf(loss, root)} is ${loss.kind}, of which only {} would be left` : undefined;
}

export function placeOf({ path }: JsonLoss, root: string): string {
  return pathText(root, path.toReversed());
}

/** Such as `body.items[0]`. */
export function pathText(root: string, path: readonly PropertyKey[]): string {
  const steps = path
    .slice(0, 20)
    .map((step) => (/^[a-z_$][\w$]{0,79}$/i.test(String(step)) ? `.${String(step)}` : `[${quote(step)}]`));
  return root + steps.join("");
}

function lossInObject(value: object): JsonLoss | undefined {
  if (typeof (value as { toJSON?: unknown }).toJSON === "function")
    return value instanceof Date && Number.isNaN(value.getTime())
      ? loss("an invalid Date", "null")
      : undefined;
  let first: JsonLoss | undefined;
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length && !first?.isTotal; index++) {
      const found = jsonLossIn(value[index]);
      if (found) first = worse(first, found, index);
    }
    return first;
  }
  if (value.constructor !== Object) {
    first = lossOfKind(value);
    if (first) return first;
  }
  for (const name in value) {
    const member = (value as Record<string, unknown>)[name];
    if (typeof member === "string" || (typeof member !== "number" && !Object.hasOwn(value, name))) continue;
    const found = jsonLossIn(member);
    if (found) first = worse(first, found, name);
  }
  return first;
}

/** A Map, a Blob, a stream or a promise keeps its content where JSON does not look. */
function lossOfKind(value: object): JsonLoss | undefined {
  const tag = Object.prototype.toString.call(value).slice(8, -1);
  if (tag === "Object" || tag === "String" || tag === "Number" || tag === "Boolean") return undefined;
  const kind = `${/^[AEIO]/.test(tag) ? "an" : "a"} ${tag}`;
  if (ArrayBuffer.isView(value) && tag !== "DataView")
    return loss(kind, "an object with a member for each index");
  if (Object.keys(value).length > 0)
    return tag === "Error" ? loss(kind, "its fields, without its message") : undefined;
  return loss(kind, "{}", (value as { size?: unknown }).size !== 0);
}

function loss(kind: string, storedAs: string, isTotal = false): JsonLoss {
  return { kind, storedAs, isTotal, path: [] };
}

function worse(earlier: JsonLoss | undefined, found: JsonLoss, step: string | number): JsonLoss {
  found.path.push(step);
  return earlier && (earlier.isTotal || !found.isTotal) ? earlier : found;
}
