import {
  checkDelay,
  checkInteger,
  checkList,
  checkOptions,
  checkText,
  invalid,
} from "../../api/arguments.ts";
import { LIMITS } from "../../api/limits.ts";
import type { GroupOptions, GroupSettings, Position } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import { type Duration, parseDuration, parseTime } from "../../runtime/units.ts";

const GROUP_OPTIONS: ReadonlySet<string> = new Set(["from", "tags", "lease", "maxAttempts", "backoff"]);
const BACKOFF_OPTIONS: ReadonlySet<string> = new Set(["initial", "max"]);
const JITTER = 0.25;

export const DEFAULT_SETTINGS: GroupSettings = {
  tags: [],
  lease: 30_000,
  maxAttempts: 16,
  backoff: { initial: 1000, max: 600_000 },
};

export function checkLease(lease: Duration): number {
  const leaseMs = parseDuration(lease, "lease");
  if (leaseMs > 0 && leaseMs <= LIMITS.leaseMs) return leaseMs;
  throw invalid(`lease is ${quote(lease)}`, "give from 1ms to 12h");
}

export function checkPosition(position: Position, name: string): "earliest" | "latest" | number {
  const word = typeof position === "string" ? position.toLowerCase() : undefined;
  if (word === "earliest" || word === "latest") return word;
  if (/^[a-z]*$/.test(word ?? "0") || position === undefined) {
    throw invalid(`${name} is ${quote(position)}`, "give earliest, latest or a time");
  }
  return parseTime(position, name);
}

export function settingsOf(options: GroupOptions, before: GroupSettings): GroupSettings {
  checkOptions(options, GROUP_OPTIONS);
  const {
    tags = before.tags,
    lease = before.lease,
    maxAttempts = before.maxAttempts,
    backoff = {},
  } = options;
  checkOptions(backoff, BACKOFF_OPTIONS);
  const givenMax = backoff.max === undefined ? undefined : checkDelay(backoff.max, "backoff.max");
  // If only one of the two is given, the other is moved as needed to keep `initial` at or below `max`.
  const initial = checkDelay(
    backoff.initial ?? Math.min(before.backoff.initial, givenMax ?? before.backoff.initial),
    "backoff.initial",
  );
  const max = givenMax ?? Math.max(initial, before.backoff.max);
  if (max < initial) throw invalid("backoff.max is shorter than backoff.initial", "swap them");
  return {
    tags: checkList("tags", tags, LIMITS.groupTags).map((tag) => checkText("A tag", tag)),
    lease: checkLease(lease),
    maxAttempts: checkInteger("maxAttempts", maxAttempts, 1),
    backoff: { initial, max },
  };
}

export function isSameFilter(a: readonly string[], b: readonly string[]): boolean {
  return a === b || (a.every((tag) => b.includes(tag)) && b.every((tag) => a.includes(tag)));
}

/** The wait after a failed attempt. Jitter keeps messages that failed together from returning together. */
export function backoffMs({ initial, max }: GroupSettings["backoff"], attempt: number): number {
  return Math.round(Math.min(max, initial * 2 ** Math.min(attempt - 1, 50)) * (1 - JITTER * Math.random()));
}
