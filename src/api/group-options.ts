import type { GroupLimits, GroupOptions } from "./group-types.ts";

export const LIMIT_NAMES: readonly (keyof GroupLimits)[] = [
  "timeout",
  "maxLeased",
  "perKey",
  "rate",
  "keyRate",
];

export const GROUP_OPTIONS: ReadonlySet<string> = new Set<keyof GroupOptions>([
  "from",
  "tags",
  "lease",
  "maxAttempts",
  "backoff",
  "deadLetterTopic",
  "retriesExpire",
  ...LIMIT_NAMES,
]);
