/** A topic's policy and metadata, as flags and as text. */
import * as v from "valibot";
import type { TopicOptions, TopicPolicy } from "../api/types.ts";
import { quote } from "../runtime/errors.ts";
import { choice, filled, type Parsed, toggle } from "../runtime/settings.ts";
import { formatDuration, formatSize } from "../runtime/units.ts";
import { pairsOf } from "./message-flags.ts";
import { misuse } from "./misuse.ts";
import type { FlagTable } from "./settings.ts";

/** The word that gives a setting back to the store, which the API spells `null`. */
function orDefault<Value extends string>(
  schema: v.GenericSchema<string, Value>,
): v.GenericSchema<string, Exclude<Value, "default"> | null> {
  return v.pipe(
    schema,
    v.transform((text) => (text.toLowerCase() === "default" ? null : (text as Exclude<Value, "default">))),
  );
}

/** The broker has settings of the same names, so none of these comes from a variable or the file. */
export const POLICY_FLAGS = {
  retention: {
    schema: orDefault(filled),
    placeholder: "DURATION|forever|default",
    flagOnly: true,
    help: "how long its messages are kept; default is the store's",
  },
  keepUnconsumed: {
    schema: toggle(),
    flagOnly: true,
    help: "keep a message until every group has settled it, and while there is no group",
    helpWhenOff: "let messages expire unsettled, whatever the store does",
  },
  defaultKeepUnconsumed: { schema: toggle(), flagOnly: true, help: "leave that to the store's setting" },
  maxSize: {
    schema: orDefault(filled),
    placeholder: "SIZE|default",
    flagOnly: true,
    help: "the most that its messages may take; default is no limit of its own",
  },
  whenFull: {
    schema: orDefault(choice("refuse", "drop-oldest", "default")),
    placeholder: "refuse|drop-oldest|default",
    flagOnly: true,
    help: "what a send does once it is full; default is the store's",
  },
  compact: {
    schema: toggle(),
    flagOnly: true,
    help: "keep the newest message of each order key, whatever its age",
    helpWhenOff: "let those expire too, as on a new topic",
  },
  dedupWindow: {
    schema: orDefault(filled),
    placeholder: "DURATION|default",
    flagOnly: true,
    help: "how long its idempotency keys are remembered; default is the broker's",
  },
  dedupBy: {
    schema: choice("key", "body"),
    placeholder: "key|body",
    flagOnly: true,
    help: "whether a repeated idempotency key succeeds whatever its body, or needs the same one",
  },
  metadata: {
    schema: v.array(v.string()),
    placeholder: "NAME=VALUE",
    repeatable: true,
    flagOnly: true,
    help: "text to keep with the topic",
  },
  removeMetadata: {
    schema: v.array(filled),
    placeholder: "NAME",
    repeatable: true,
    flagOnly: true,
    help: "remove that name and its text",
  },
} as const satisfies FlagTable;

export function policyOptionsOf(flags: Parsed<typeof POLICY_FLAGS>): TopicOptions {
  const {
    retention,
    keepUnconsumed,
    defaultKeepUnconsumed,
    maxSize,
    whenFull,
    compact,
    dedupWindow,
    dedupBy,
  } = flags;
  if (defaultKeepUnconsumed && keepUnconsumed !== undefined) {
    const flag = keepUnconsumed ? "--keep-unconsumed" : "--no-keep-unconsumed";
    throw misuse(`Both ${flag} and --default-keep-unconsumed are given`, "give one of them");
  }
  // The API would take it for milliseconds, and what a short retention hides cannot be had back.
  if (Number(retention) > 0)
    throw misuse(`--retention ${retention} has no unit`, `write one, such as ${retention}d or ${retention}h`);
  if (Number(dedupWindow) > 0)
    throw misuse(
      `--dedup-window ${dedupWindow} has no unit`,
      `write one, such as ${dedupWindow}m or ${dedupWindow}h`,
    );
  return {
    retention,
    keepUnconsumed: defaultKeepUnconsumed ? null : keepUnconsumed,
    maxSize,
    whenFull,
    compact,
    dedupWindow,
    dedupBy,
    metadata: metadataOf(flags),
  };
}

function metadataOf({ metadata, removeMetadata }: Parsed<typeof POLICY_FLAGS>): TopicOptions["metadata"] {
  if (!metadata && !removeMetadata) return undefined;
  const pairs = pairsOf("--metadata", metadata ?? []);
  const removed = removeMetadata ?? [];
  const both = removed.find((name) => Object.hasOwn(pairs, name));
  if (both !== undefined)
    throw misuse(`The metadata ${quote(both)} is both set and removed`, "do one of them");
  return { ...pairs, ...Object.fromEntries(removed.map((name) => [name, null])) };
}

export function retentionText(retention: number | "forever"): string {
  return retention === "forever" ? retention : formatDuration(retention);
}

/** In the flags' words. Empty if the topic follows the store in all, or its broker is too old to have policies. */
export function policyText(policy: Partial<TopicPolicy>): string {
  const {
    retention = null,
    keepUnconsumed = null,
    maxSize,
    whenFull,
    compact,
    dedupWindow,
    dedupBy,
  } = policy;
  return [
    retention !== null && `retention ${retentionText(retention)}`,
    keepUnconsumed !== null && (keepUnconsumed ? "keep-unconsumed" : "no-keep-unconsumed"),
    maxSize && `max-size ${formatSize(maxSize)}`,
    whenFull && `when-full ${whenFull}`,
    compact && "compact",
    dedupWindow && `dedup-window ${formatDuration(dedupWindow)}`,
    dedupBy && `dedup-by ${dedupBy}`,
  ]
    .filter(Boolean)
    .join(", ");
}
