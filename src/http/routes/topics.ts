import * as v from "valibot";
import { KIB, MIB } from "../../runtime/units.ts";
import { jsonBody } from "../json-body.ts";
import { plainRoute } from "../route.ts";
import { listQuery, textMap, textOrNullMap, textOrNumber, whole } from "../schemas.ts";

export const topic = v.object({
  name: v.string(),
  queues: v.array(v.object({ queue: whole, minOffset: whole, maxOffset: whole })),
  retention: v.nullable(v.union([whole, v.literal("forever")])),
  keepUnconsumed: v.nullable(v.boolean()),
  maxSize: v.nullable(whole),
  whenFull: v.nullable(v.picklist(["refuse", "drop-oldest"])),
  compact: v.boolean(),
  messages: whole,
  bytes: whole,
  archivedBytes: v.optional(whole),
  delayed: whole,
  dedupWindow: v.optional(whole),
  dedupBy: v.optional(v.literal("key")),
  metadata: v.optional(textMap),
});

export const TOPIC_ROUTES = [
  plainRoute("topics", {
    summary: "List the topics, by name",
    query: listQuery,
    response: v.object({ topics: v.array(topic) }),
  }),
  plainRoute("topic", { summary: "Show a topic's queues, policy and size", response: topic }),
  plainRoute("putTopic", {
    summary: "Create a topic, add queues to it, or change its policy or metadata",
    body: jsonBody(
      v.strictObject({
        queues: v.optional(whole),
        retention: v.nullish(textOrNumber),
        keepUnconsumed: v.nullish(v.boolean()),
        maxSize: v.nullish(textOrNumber),
        whenFull: v.nullish(v.picklist(["refuse", "drop-oldest"])),
        compact: v.nullish(v.boolean()),
        dedupWindow: v.nullish(textOrNumber),
        dedupBy: v.nullish(v.picklist(["key", "body"])),
        metadata: v.optional(textOrNullMap),
      }),
      64 * KIB,
      "set the metadata's names in several calls",
    ),
    response: topic,
  }),
  plainRoute("purge", {
    summary: "Remove all of a topic's messages, and keep its groups and settings",
    body: jsonBody(
      v.optional(v.strictObject({ dryRun: v.optional(v.boolean()), maxPurged: v.optional(whole) }), {}),
    ),
    response: v.object({ purged: whole }),
  }),
  plainRoute("erase", {
    summary: "Hide messages at once, and have the next clean remove them from every file",
    body: jsonBody(
      v.strictObject({
        ids: v.optional(v.array(v.string())),
        key: v.optional(v.string()),
        orderKey: v.optional(v.string()),
      }),
      MIB,
      "name fewer ids at a time",
    ),
    response: v.object({ erased: whole }),
  }),
  plainRoute("deleteTopic", { summary: "Delete a topic and its messages", response: v.object({}) }),
];
