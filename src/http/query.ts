import type * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";
import type { Fields } from "./route.ts";
import { textMap } from "./schemas.ts";
import { unknownName, validate } from "./validate.ts";

type Kind = "single" | "list" | "map";
type Kinds = ReadonlyMap<string, Kind>;
type Values = Record<string, string | string[] | Record<string, string>>;

/** The parameter that ends ours. What follows it, and any unknown name before it, is the caller's own. */
const REST = "rest";

/** Returns the function that turns a request's URL into its checked query. */
export function queryDecoder(schema: Fields<unknown> | undefined): (url: string) => unknown {
  const kinds = kindsOf(schema);
  const empty = {};
  const allOptional = Object.values(schema?.entries ?? {}).every((entry) => entry.type === "optional");
  return (url) => {
    if (allOptional && !url.includes("?")) return empty;
    const values = gather(divide(url, kinds).ours, kinds);
    return schema ? validate(schema, values, "query parameter") : empty;
  };
}

/** The part of a URL's query that `rest` sets aside, as it was written. */
export function restOfQuery(url: string, schema: Fields<unknown>): string {
  return divide(url, kindsOf(schema)).rest.join("&");
}

export function unwrapped(entry: v.ObjectEntries[string]): v.GenericSchema {
  return "wrapped" in entry ? (entry.wrapped as v.GenericSchema) : entry;
}

export function kindOf(entry: v.ObjectEntries[string]): Kind {
  const inner = unwrapped(entry);
  return inner === textMap ? "map" : inner.type === "array" ? "list" : "single";
}

function kindsOf(schema: Fields<unknown> | undefined): Kinds {
  return new Map(Object.entries(schema?.entries ?? {}).map(([name, entry]) => [name, kindOf(entry)]));
}

function divide(url: string, kinds: Kinds): { ours: string[]; rest: string[] } {
  const pairs = splitAt(url, "?")[1].split("&").filter(Boolean);
  const last = kinds.has(REST) ? pairs.findIndex((pair) => pair.startsWith(`${REST}=`)) : -1;
  if (last === -1) return { ours: pairs, rest: [] };
  const { ours = [], rest = [] } = Object.groupBy(pairs, (pair, index) => {
    const [name] = splitAt(pair, "=");
    return index <= last && (kinds.has(name) || kinds.get(splitAt(name, ".")[0]) === "map") ? "ours" : "rest";
  });
  return { ours, rest };
}

function gather(pairs: readonly string[], kinds: Kinds): Values {
  const values: Values = {};
  for (const pair of pairs) {
    const [rawName, rawValue] = splitAt(pair, "=");
    const name = decode(rawName);
    const value = decode(rawValue);
    const [prefix, member] = splitAt(name, ".");
    if (kinds.get(name) === "single") {
      setOnce(values, name, value, name);
    } else if (kinds.get(name) === "list") {
      values[name] ??= [];
      (values[name] as string[]).push(value);
    } else if (kinds.get(prefix) === "map" && name !== prefix) {
      values[prefix] ??= Object.create(null);
      setOnce(values[prefix] as Values, member, value, name);
    } else {
      const known = Array.from(kinds, ([known, kind]) => (kind === "map" ? `${known}.NAME` : known));
      const unknown = unknownName("query parameter", name, known);
      if (!kinds.has(REST)) throw unknown;
      throw new BrokerError(unknown.code, {
        problem: unknown.message,
        remedy: `if a webhook's sender adds it, end your URL with ${REST}=keep or ${REST}=ignore`,
      });
    }
  }
  return values;
}

function splitAt(text: string, separator: string): [before: string, after: string] {
  const at = text.indexOf(separator);
  return at === -1 ? [text, ""] : [text.slice(0, at), text.slice(at + 1)];
}

function setOnce(values: Values, key: string, value: string, name: string): void {
  if (Object.hasOwn(values, key)) {
    throw new BrokerError("invalid_request", {
      problem: `The query parameter ${quote(name)} is given twice`,
      remedy: "give it once",
    });
  }
  values[key] = value;
}

/** Not `URLSearchParams`, which would store U+FFFD in place of bytes that are not UTF-8. */
function decode(component: string): string {
  try {
    return decodeURIComponent(component.replaceAll("+", " "));
  } catch {
    throw new BrokerError("invalid_request", {
      problem: `The query holds ${quote(component)}, which is not percent-encoded UTF-8`,
      remedy: "encode each value, writing % as %25",
    });
  }
}
