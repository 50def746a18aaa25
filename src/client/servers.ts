import { BrokerError, quote } from "../runtime/errors.ts";
import type { Answer } from "./carrier.ts";

/** A cluster's broker puts here the URL of the one that leads the request's topic. */
export const LEADER_HEADER = "keelmq-leader";

const TOPIC_IN_PATH = /^\/v1\/topics\/([^/?]+)/;
const LEADERS_KEPT = 10_000;

export type Urls = string | URL | readonly (string | URL)[];

export function topicInPath(path: string): string | undefined {
  return TOPIC_IN_PATH.exec(path)?.[1];
}

/** Chooses among the brokers that the caller named. It never uses any other, since that one would see the token. */
export class Servers {
  readonly bases: readonly string[];
  /** By topic. */
  readonly #leaders = new Map<string | undefined, string>();
  /** The index of the server that is asked when no leader is known. */
  #fallback: number;

  constructor(urls: Urls) {
    this.bases = (Array.isArray(urls) && urls.length > 0 ? urls : [urls]).map(baseOf);
    this.#fallback = Math.floor(Math.random() * this.bases.length);
  }

  choose(path: string): string {
    const leader = this.#leaders.size > 0 ? this.#leaders.get(topicInPath(path)) : undefined;
    return leader ?? (this.bases[this.#fallback] as string);
  }

  noteAnswer(path: string, response: Answer): void {
    const leader = this.bases.length > 1 && response.ok && response.headers.get(LEADER_HEADER);
    if (!leader || !this.bases.includes(leader)) return;
    if (this.#leaders.size >= LEADERS_KEPT) this.#leaders.clear();
    this.#leaders.set(topicInPath(path), leader);
  }

  noteFailure(base: string): void {
    for (const [topic, leader] of this.#leaders) if (leader === base) this.#leaders.delete(topic);
    if (this.bases[this.#fallback] === base) this.#fallback = (this.#fallback + 1) % this.bases.length;
  }
}

function baseOf(given: string | URL): string {
  const url = URL.canParse(given) ? new URL(given) : undefined;
  if (url && /^https?:$/.test(url.protocol) && !(url.username || url.password || url.search)) {
    return url.origin + url.pathname.replace(/\/$/, "");
  }
  throw new BrokerError("invalid_setting", {
    problem: `${quote(String(given).replace(/\/\/.*@/, "//...@"))} is not a broker's URL`,
    remedy: "write it like http://127.0.0.1:7480, with no user name and no query",
  });
}
