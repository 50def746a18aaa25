import {
  checkDelay,
  checkInteger,
  checkList,
  checkOptions,
  checkText,
  checkToggle,
  invalid,
  isPlainObject,
} from "../../api/arguments.ts";
import { GROUP_OPTIONS, LIMIT_NAMES } from "../../api/group-options.ts";
import { LIMITS } from "../../api/limits.ts";
import { checkWritableTopic } from "../../api/names.ts";
import type { GroupInfo, GroupLimits, GroupOptions, GroupSettings, Position, Rate } from "../../api/types.ts";
import { quote } from "../../runtime/errors.ts";
import { type Duration, parseDuration, parseTime } from "../../runtime/units.ts";

const RATE_OPTIONS: ReadonlySet<string> = new Set(["max", "per"]);
const BACKOFF_OPTIONS: ReadonlySet<string> = new Set(["initial", "max"]);
const JITTER = 0.25;

type ShownLimits = Pick<GroupInfo, keyof GroupLimits>;
type RetryRules = Pick<GroupInfo, "deadLetterTopic" | "retriesExpire">;

/** As the log has them. A limit or a rule that is not set is left out, and one that is set needs format 3. */
export type Settings = GroupSettings &
  RetryRules & {
    readonly [Name in keyof ShownLimits]?: NonNullable<ShownLimits[Name]> | undefined;
  };

export const DEFAULT_SETTINGS: Settings = {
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

/** One delivery may have no lease. That takes a word, since a 0 is more often a mistake. */
export function checkDeliveryLease(lease: Duration): number {
  return typeof lease === "string" && lease.toLowerCase() === "none" ? 0 : checkLease(lease);
}

export function checkPosition(position: Position, name: string): "earliest" | "latest" | number {
  const word = typeof position === "string" ? position.toLowerCase() : undefined;
  if (word === "earliest" || word === "latest") return word;
  if (/^[a-z]*$/.test(word ?? "0") || position === undefined) {
    throw invalid(`${name} is ${quote(position)}`, "give earliest, latest or a time");
  }
  return parseTime(position, name);
}

export function settingsOf(options: GroupOptions, before: Settings): Settings {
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
    ...limitsOf(options, before),
    ...retryRulesOf(options, before),
  };
}

function retryRulesOf(options: GroupOptions, before: Settings): RetryRules {
  const { deadLetterTopic = before.deadLetterTopic ?? null, retriesExpire = before.retriesExpire ?? false } =
    options;
  if (deadLetterTopic !== null) checkWritableTopic(deadLetterTopic);
  return {
    ...(deadLetterTopic !== null && { deadLetterTopic }),
    ...(checkToggle("retriesExpire", retriesExpire) && { retriesExpire: true }),
  };
}

function limitsOf(options: GroupLimits, before: Settings): Partial<Settings> {
  const changed = <Name extends keyof GroupLimits>(
    name: Name,
    check: (value: NonNullable<GroupLimits[Name]>, name: Name) => Settings[Name],
  ): Settings[Name] => {
    const value = options[name];
    return value === undefined ? before[name] : value === null ? undefined : check(value, name);
  };
  const checkCount = (count: number, name: string): number => checkInteger(name, count, 1, LIMITS.unsettled);
  const limits = {
    timeout: changed("timeout", checkLength),
    maxLeased: changed("maxLeased", checkCount),
    perKey: changed("perKey", (count, name) => (checkCount(count, name) === 1 ? undefined : count)),
    rate: changed("rate", checkRate),
    keyRate: changed("keyRate", checkRate),
  };
  return Object.fromEntries(Object.entries(limits).filter(([, value]) => value !== undefined));
}

function checkLength(length: Duration, name: string): number {
  const lengthMs = checkDelay(length, name);
  if (lengthMs > 0) return lengthMs;
  throw invalid(`${name} is ${quote(length)}`, "give 1ms or more");
}

function checkRate(rate: Rate, name: string): Rate<number> {
  if (!isPlainObject(rate) || rate.max === undefined || rate.per === undefined)
    throw invalid(
      `${name} lacks its max or its per`,
      'write it as { max: 10, per: "1s" }, or as null for none',
    );
  checkOptions(rate, RATE_OPTIONS);
  return { max: checkInteger(`${name}.max`, rate.max, 1), per: checkLength(rate.per, `${name}.per`) };
}

export function hasLimits(settings: Settings): boolean {
  return LIMIT_NAMES.some((name) => settings[name] !== undefined);
}

export function hasRetryRules({ deadLetterTopic, retriesExpire }: Settings): boolean {
  return (deadLetterTopic ?? retriesExpire) !== undefined;
}

/** Whether deliveries are rationed, so that order keys take turns. Any other group keeps to the order of sending. */
export function sharesFairly({ maxLeased, perKey, rate, keyRate }: Settings): boolean {
  return (maxLeased ?? perKey ?? rate ?? keyRate) !== undefined;
}

export function shownSettings(settings: Settings): GroupSettings & ShownLimits & RetryRules {
  const {
    timeout = null,
    maxLeased = null,
    perKey = 1,
    rate = null,
    keyRate = null,
    ...others
  } = structuredClone(settings);
  return { ...others, timeout, maxLeased, perKey, rate, keyRate };
}

export function isSameFilter(a: readonly string[], b: readonly string[]): boolean {
  return a === b || (a.every((tag) => b.includes(tag)) && b.every((tag) => a.includes(tag)));
}

/** The wait after a failed attempt. Jitter keeps messages that failed together from returning together. */
export function backoffMs(
  { initial, max }: GroupSettings["backoff"],
  attempt: number,
  jitter: number,
): number {
  return Math.round(Math.min(max, initial * 2 ** Math.min(attempt - 1, 50)) * (1 - JITTER * jitter));
}
