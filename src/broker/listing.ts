import { checkInteger, checkOptions, invalid } from "../api/arguments.ts";
import type { ListOptions } from "../api/types.ts";
import { quote } from "../runtime/errors.ts";

const LIST_OPTIONS: ReadonlySet<string> = new Set(["prefix", "after", "limit"]);

/**
 * One page of topics or groups. `pathOf` gives `topic` or `topic/group`, and the order is by topic, then by group.
 * `after` need not exist, so a list can be walked while it changes. `within` a topic, a bare name is a group's.
 */
export function pageOf<T>(
  items: Iterable<T>,
  pathOf: (item: T) => string,
  options: ListOptions,
  within?: string,
): T[] {
  checkOptions(options, LIST_OPTIONS);
  const pathIn = (name: "prefix" | "after"): string => {
    const given = options[name] ?? "";
    if (typeof given !== "string")
      throw invalid(`${name} is ${quote(given)}, which is not text`, "pass a string");
    return within === undefined || given.includes("/") ? given : `${within}/${given}`;
  };
  const prefix = pathIn("prefix");
  const after = sortKey(pathIn("after"));
  const limit = options.limit === undefined ? undefined : checkInteger("limit", options.limit, 1);
  const matches: { key: string; item: T }[] = [];
  for (const item of items) {
    const path = pathOf(item);
    const key = sortKey(path);
    if (key > after && path.startsWith(prefix)) matches.push({ key, item });
  }
  matches.sort((a, b) => (a.key < b.key ? -1 : 1));
  return matches.slice(0, limit).map(({ item }) => item);
}

/** A slash sorts after a hyphen, which would put `a-b/x` before `a/x`. */
function sortKey(path: string): string {
  return path.replace("/", "\0");
}
