/** A topic's own rules for how long its messages, and their idempotency keys, stay. Pure. */
import { checkToggle, invalid } from "../../api/arguments.ts";
import type { TopicOptions, TopicPolicy } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import { KIB, parseDuration, parseSize } from "../../runtime/units.ts";

const SMALLEST_MAX_SIZE_BYTES = KIB;

/** As the log has it. What is left out follows the store's settings. */
export type Policy = { readonly [Name in keyof TopicPolicy]?: NonNullable<TopicPolicy[Name]> };

export const NO_POLICY: Policy = {};

/** The store's settings that a topic follows unless it has its own. */
export interface StorePolicy {
  readonly retentionMs: number;
  readonly keepUnconsumed: boolean;
  readonly whenFull: "refuse" | "drop-oldest";
}

/** A topic's policy and the store's, taken together. */
export interface Rules {
  /** Infinite for `forever`. */
  readonly retentionMs: number;
  readonly keepsUnconsumed: boolean;
  /** The store's `keepUnconsumed` protects nothing of a topic that has no group. A topic's own protects all. */
  readonly waitsForGroup: boolean;
  readonly compacts: boolean;
  /** At its own `maxSize`. */
  readonly whenFull: StorePolicy["whenFull"];
  /** Whether a full store under `drop-oldest` may take its unexpired messages. */
  readonly isDroppable: boolean;
}

export function rulesOf(policy: Policy, store: StorePolicy): Rules {
  const { retention = store.retentionMs, compact = false, whenFull } = policy;
  const isDroppable =
    whenFull === undefined ? retention !== "forever" && !compact : whenFull === "drop-oldest";
  return {
    retentionMs: retention === "forever" ? Number.POSITIVE_INFINITY : retention,
    keepsUnconsumed: policy.keepUnconsumed ?? store.keepUnconsumed,
    waitsForGroup: policy.keepUnconsumed === true,
    compacts: compact,
    whenFull: isDroppable ? (whenFull ?? store.whenFull) : "refuse",
    isDroppable,
  };
}

export function shownPolicy(policy: Policy): TopicPolicy {
  const { retention, keepUnconsumed, maxSize, whenFull, compact, dedupWindow, dedupBy } = policy;
  return {
    retention: retention ?? null,
    keepUnconsumed: keepUnconsumed ?? null,
    maxSize: maxSize ?? null,
    whenFull: whenFull ?? null,
    compact: compact ?? false,
    ...(dedupWindow !== undefined && { dedupWindow }),
    ...(dedupBy !== undefined && { dedupBy }),
  };
}

/** Gives `before` itself if nothing changes, and `NO_POLICY` if nothing is left. */
export function changedPolicy(before: Policy, options: TopicOptions): Policy {
  const changed = <Name extends keyof Policy>(
    name: Name,
    check: (value: NonNullable<TopicOptions[Name]>) => Policy[Name],
  ): Policy[Name] => {
    const value = options[name];
    return value === undefined ? before[name] : value === null ? undefined : check(value);
  };
  const members = {
    retention: changed("retention", checkRetention),
    keepUnconsumed: changed("keepUnconsumed", (value) => checkToggle("keepUnconsumed", value)),
    maxSize: changed("maxSize", checkMaxSize),
    whenFull: changed("whenFull", checkWhenFull),
    compact: changed("compact", (value) => checkToggle("compact", value) || undefined),
    dedupWindow: changed("dedupWindow", checkDedupWindow),
    dedupBy: changed("dedupBy", checkDedupBy),
  };
  if (members.retention === 0 && !members.keepUnconsumed && !members.compact) {
    throw invalid(
      "With a retention of 0, and neither keepUnconsumed nor compact set on the topic, every message would be gone at once",
      "give a longer retention, or set one of those",
    );
  }
  const json = JSON.stringify(members);
  if (json === JSON.stringify(before)) return before;
  return json === "{}" ? NO_POLICY : JSON.parse(json);
}

function checkRetention(retention: string | number): number | "forever" {
  const word = typeof retention === "string" ? retention.trim().toLowerCase() : "";
  if (word === "forever") return word;
  if (/^[a-z-]/.test(word))
    throw invalid(`retention is ${quote(retention)}`, "give a duration such as 7d, or forever");
  return parseDuration(retention, "retention");
}

function checkMaxSize(maxSize: string | number): number {
  const bytes = parseSize(maxSize, "maxSize");
  if (bytes >= SMALLEST_MAX_SIZE_BYTES) return bytes;
  throw invalid(
    `maxSize is ${quote(maxSize)}`,
    "give 1KiB or more, or for no limit null, which the command line spells default",
  );
}

function checkDedupWindow(window: string | number): number {
  const windowMs = parseDuration(window, "dedupWindow");
  if (windowMs > 0) return windowMs;
  throw invalid(`dedupWindow is ${quote(window)}`, "give 1ms or more, or send without an idempotency key");
}

function checkDedupBy(dedupBy: string): "key" | undefined {
  if (dedupBy === "key") return dedupBy;
  if (dedupBy === "body") return undefined;
  throw invalid(`dedupBy is ${quote(dedupBy)}`, "give key or body");
}

function checkWhenFull(whenFull: string): StorePolicy["whenFull"] {
  const word = typeof whenFull === "string" ? whenFull.toLowerCase() : "";
  if (word === "refuse" || word === "drop-oldest") return word;
  throw invalid(`whenFull is ${quote(whenFull)}`, "give refuse or drop-oldest");
}
