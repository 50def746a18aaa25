import type * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";
import type { Fields } from "./route.ts";
import { textMap } from "./schemas.ts";
import { unknownName, validate } from "./validate.ts";

type Kind = "single" | "list" | "map";
type Values = Record<string, string | string[] | Record<string, string>>;

/** Returns the function that turns a request's URL into its checked query. */
export function queryDecoder(schema: Fields<unknown> | undefined): (url: string) => unknown {
  const kinds = new Map(Object.entries(schema?.entries ?? {}).map(([name, entry]) => [name, kindOf(entry)]));
  const empty = {};
  const allOptional = Object.values(schema?.entries ?? {}).every((entry) => entry.type === "optional");
  return (url) => {
    const start = url.indexOf("?");
    if (start === -1 && allOptional) return empty;
    const values = start === -1 ? empty : gather(url.slice(start + 1), kinds);
    return schema ? validate(schema, values, "query parameter") : empty;
  };
}

export function unwrapped(entry: v.ObjectEntries[string]): v.GenericSchema {
  return "wrapped" in entry ? (entry.wrapped as v.GenericSchema) : entry;
}

export function kindOf(entry: v.ObjectEntries[string]): Kind {
  const inner = unwrapped(entry);
  return inner === textMap ? "map" : inner.type === "array" ? "list" : "single";
}

function gather(search: string, kinds: ReadonlyMap<string, Kind>): Values {
  const values: Values = {};
  for (const pair of search.split("&")) {
    if (pair === "") continue;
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
      throw unknownName("query parameter", name, known);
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
