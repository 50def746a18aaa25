/** A group's settings, as flags and as text. */
import * as v from "valibot";
import { LIMITS } from "../api/limits.ts";
import type { GroupInfo, GroupOptions, Rate } from "../api/types.ts";
import { quote } from "../runtime/errors.ts";
import { duration, type Parsed, toggle, wholeNumber } from "../runtime/settings.ts";
import { type Duration, formatDuration, splitRate } from "../runtime/units.ts";
import { length } from "./lengths.ts";
import { positionOf } from "./position.ts";
import type { FlagTable } from "./settings.ts";

/** The word that takes a limit away, which the API spells `null`. */
function orNone<Input, Value>(
  schema: v.GenericSchema<Input, Value>,
): v.GenericSchema<Input | string, Value | null> {
  const none = v.pipe(
    v.string(),
    v.transform(() => null),
  );
  return v.lazy((text) => (String(text).toLowerCase() === "none" ? none : schema));
}

const rate: v.GenericSchema<string, Rate<number>> = v.pipe(
  v.string(),
  v.check(
    (text) => splitRate(text) !== undefined,
    ({ input }) => `it is ${quote(input)}; write it like 10/1s or 500/1h, or give none`,
  ),
  v.transform((text) => splitRate(text) as { max: string | number; per: Duration }),
  v.object({ max: wholeNumber(1), per: duration(1) }),
);

const count = orNone(wholeNumber(1, LIMITS.unsettled));

export const GROUP_FLAGS = {
  from: {
    schema: v.string(),
    placeholder: "earliest|latest|TIME",
    help: "where a new group starts (earliest)",
  },
  tag: {
    schema: v.array(v.string()),
    placeholder: "TAG",
    repeatable: true,
    help: "set the group to take only these tags",
  },
  lease: { schema: duration(1), placeholder: "DURATION", help: "set the group's lease (30s)" },
  maxAttempts: {
    schema: wholeNumber(1),
    placeholder: "N",
    help: "set how many deliveries make a message a dead letter (16)",
  },
  timeout: {
    schema: orNone(length()),
    placeholder: "DURATION|none",
    help: "set how long an attempt may take before it is ended and fails (none)",
  },
  maxLeased: {
    schema: count,
    placeholder: "N|none",
    help: "set how many jobs may run at once, over all workers (none)",
  },
  perKey: {
    schema: count,
    placeholder: "N|none",
    help: "set how many of one order key may run at once; none is the default, which keeps their order (1)",
  },
  rate: {
    schema: orNone(rate),
    placeholder: "N/DURATION|none",
    help: "set the most deliveries in any such stretch, as in 10/1s (none)",
  },
  keyRate: {
    schema: orNone(rate),
    placeholder: "N/DURATION|none",
    help: "set such a rate for each order key (none)",
  },
  deadLetterTopic: {
    schema: orNone(v.string()),
    placeholder: "TOPIC|none",
    help: "set a topic to which dead letters are sent on (none)",
  },
  retriesExpire: {
    schema: toggle(),
    help: "set retrying messages to expire with the topic's retention",
    helpWhenOff: "keep them until they are settled, as in a new group",
  },
} as const satisfies FlagTable;

export function groupOptionsOf(flags: Parsed<typeof GROUP_FLAGS>): GroupOptions {
  const { from, tag, lease, maxAttempts, timeout, maxLeased, perKey, rate, keyRate } = flags;
  const { deadLetterTopic, retriesExpire } = flags;
  const limits = { timeout, maxLeased, perKey, rate, keyRate };
  const retries = { maxAttempts, deadLetterTopic, retriesExpire };
  return { from: from && positionOf(from, "--from"), tags: tag, lease, ...retries, ...limits };
}

function rateText({ max, per }: Rate<number>): string {
  return `${max}/${formatDuration(per)}`;
}

/** In the flags' words. Empty if the group has none, or its broker is too old to have limits. */
export function limitsText({ timeout, maxLeased, perKey = 1, rate, keyRate }: Partial<GroupInfo>): string {
  return [
    timeout && `timeout ${formatDuration(timeout)}`,
    maxLeased && `max-leased ${maxLeased}`,
    perKey > 1 && `per-key ${perKey}`,
    rate && `rate ${rateText(rate)}`,
    keyRate && `key-rate ${rateText(keyRate)}`,
  ]
    .filter(Boolean)
    .join(", ");
}
