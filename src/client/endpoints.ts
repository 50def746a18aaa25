/** Turns a row of the table of operations, and a call's arguments, into an HTTP request. */
import { ENDPOINTS, type EndpointName, type Operation } from "../api/operations.ts";
import { idSegment, jsonExchange, nameSegment, queryOf } from "./requests.ts";
import type { Exchange } from "./transport.ts";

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

function segmentOf(parameter: string, value: unknown): string {
  if (parameter === "topic" || parameter === "group") return nameSegment(parameter, value as string);
  return parameter === "id" ? idSegment(value as string) : String(Number(value));
}
