/** What a token allows. Knows nothing of HTTP. */
import type { Right } from "../api/operations.ts";

export type GrantedRight = Exclude<Right, "none">;

export const RIGHTS: readonly GrantedRight[] = ["send", "consume", "admin"];

export class Grant {
  /** Names, and prefixes ending in `*`. */
  readonly topics: readonly string[];
  readonly rights: ReadonlySet<GrantedRight>;
  readonly coversAll: boolean;
  /** What it covers, in the order of a list of topics. No two overlap. */
  readonly ranges: readonly { readonly name: string; readonly isPrefix: boolean }[];
  readonly #names: ReadonlySet<string>;
  readonly #prefixes: readonly string[];

  constructor(rights: readonly GrantedRight[] = RIGHTS, topics: readonly string[] = ["*"]) {
    this.topics = topics;
    this.rights = new Set(rights.includes("admin") ? RIGHTS : rights);
    this.coversAll = topics.includes("*");
    this.#names = new Set(topics.filter((topic) => !topic.endsWith("*")));
    this.#prefixes = topics.filter((topic) => topic.endsWith("*")).map((topic) => topic.slice(0, -1));
    this.ranges = [...new Set([...this.#names, ...this.#prefixes])]
      .filter((name) => !this.#prefixes.some((each) => each !== name && name.startsWith(each)))
      .sort()
      .map((name) => ({ name, isPrefix: this.#prefixes.includes(name) }));
  }

  get isSendOnly(): boolean {
    return this.rights.size === 1 && this.rights.has("send");
  }

  covers(topic: string): boolean {
    return this.coversAll || this.#names.has(topic) || this.#prefixes.some((each) => topic.startsWith(each));
  }
}
