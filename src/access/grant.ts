/** What a token allows. Knows nothing of HTTP. */
import type { Right } from "../api/operations.ts";

export type GrantedRight = Exclude<Right, "none">;

export const RIGHTS: readonly GrantedRight[] = ["send", "read", "consume", "monitor", "admin"];

const INCLUDED: Partial<Record<GrantedRight, readonly GrantedRight[]>> = {
  consume: ["read", "consume"],
  admin: RIGHTS,
};

export class Grant {
  /** Names, and prefixes ending in `*`. So are `groups`. */
  readonly topics: readonly string[];
  readonly groups: readonly string[];
  /** With those that they include. */
  readonly rights: ReadonlySet<GrantedRight>;
  readonly coversAllGroups: boolean;
  /** Every topic and every group. */
  readonly coversAll: boolean;
  /** The topics that it covers, in the order of a list of topics. No two overlap. */
  readonly ranges: readonly { readonly name: string; readonly isPrefix: boolean }[];
  readonly covers: (topic: string) => boolean;
  readonly coversGroup: (group: string) => boolean;

  constructor(
    rights: readonly GrantedRight[] = RIGHTS,
    topics: readonly string[] = ["*"],
    groups: readonly string[] = ["*"],
  ) {
    this.topics = topics;
    this.groups = groups;
    this.rights = new Set(rights.flatMap((right) => INCLUDED[right] ?? right));
    this.coversAllGroups = groups.includes("*");
    this.coversAll = topics.includes("*") && this.coversAllGroups;
    this.covers = matcherOf(topics);
    this.coversGroup = matcherOf(groups);
    const prefixes = prefixesIn(topics);
    this.ranges = [...new Set(topics.map((topic) => topic.replace(/\*$/, "")))]
      .filter((name) => !prefixes.some((each) => each !== name && name.startsWith(each)))
      .sort()
      .map((name) => ({ name, isPrefix: prefixes.includes(name) }));
  }

  get isSendOnly(): boolean {
    return this.rights.size === 1 && this.rights.has("send");
  }
}

function prefixesIn(patterns: readonly string[]): string[] {
  return patterns.filter((pattern) => pattern.endsWith("*")).map((pattern) => pattern.slice(0, -1));
}

function matcherOf(patterns: readonly string[]): (name: string) => boolean {
  const names = new Set(patterns);
  const prefixes = prefixesIn(patterns);
  return (name) => names.has(name) || prefixes.some((prefix) => name.startsWith(prefix));
}
