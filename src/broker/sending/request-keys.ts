/** Remembers request keys, so that the store is searched for an earlier try only when there may have been one. */
import type { BatchOptions } from "../../api/types.ts";

const KEYS_PER_GENERATION = 10_000;

export function isRequestKey(key: unknown): key is string {
  return typeof key === "string" && /^[\w-]{8,64}$/.test(key);
}

/** Has at least the last 10,000 keys that were added, and at most twice as many. */
export class RecentKeys {
  #newer = new Set<string>();
  #older = new Set<string>();

  has(key: string): boolean {
    return this.#newer.has(key) || this.#older.has(key);
  }

  add(key: string): void {
    if (this.#newer.size === KEYS_PER_GENERATION) [this.#older, this.#newer] = [this.#newer, new Set()];
    this.#newer.add(key);
  }
}

/** One set serves the whole process, since a request that is wrongly taken for a retry costs only a search. */
const arrived = new RecentKeys();

/**
 * A browser or a proxy may send a request again by itself, byte for byte and so without `retry`. This sets `retry`
 * if the key arrived lately. Call it where the request arrives, since the topic's leader may change between tries.
 */
export function markIfResent(options: BatchOptions): BatchOptions {
  const { requestKey } = options;
  if (!isRequestKey(requestKey)) return options;
  if (arrived.has(requestKey)) return { ...options, retry: true };
  arrived.add(requestKey);
  return options;
}
