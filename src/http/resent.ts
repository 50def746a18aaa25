import type { BatchOptions } from "../api/types.ts";

const KEYS_PER_GENERATION = 10_000;
/** The broker refuses a longer one. */
const LONGEST_KEY = 64;

/** One memory serves every app in the process: a request wrongly taken for a retry costs only a look-up. */
let newer = new Set<string>();
let older = new Set<string>();

/**
 * A browser or a proxy whose kept-alive connection breaks may send a request again by itself, byte for byte and so
 * without `retry`. A request key that was seen lately says as much.
 */
export function markIfResent(options: BatchOptions): BatchOptions {
  const { requestKey } = options;
  if (requestKey === undefined || requestKey.length > LONGEST_KEY) return options;
  if (newer.has(requestKey) || older.has(requestKey)) return { requestKey, retry: true };
  if (newer.size === KEYS_PER_GENERATION) [older, newer] = [newer, new Set()];
  newer.add(requestKey);
  return options;
}
