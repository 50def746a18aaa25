import * as v from "valibot";
import { checkMaySend } from "../../access/restricted.ts";
import { jsonBody } from "../json-body.ts";
import { plainRoute, route } from "../route.ts";
import { listQuery, textOrNumber, whole } from "../schemas.ts";

const rate = v.nullable(v.object({ max: whole, per: whole }));

export const group = v.object({
  topic: v.string(),
  name: v.string(),
  tags: v.pipe(v.array(v.string()), v.readonly()),
  backoff: v.object({ initial: whole, max: whole }),
  ...v.entriesFromList(
    ["lease", "maxAttempts", "perKey", "lag", "leased", "retrying", "dead", "expired", "filtered"],
    whole,
  ),
  timeout: v.nullable(whole),
  maxLeased: v.nullable(whole),
  rate,
  keyRate: rate,
  deadLetterTopic: v.exactOptional(v.string()),
  retriesExpire: v.exactOptional(v.literal(true)),
  paused: v.boolean(),
  oldestPendingAt: v.nullable(whole),
  atRisk: v.boolean(),
});
const groups = v.object({ groups: v.array(group) });

const rateOption = v.nullish(v.strictObject({ max: whole, per: textOrNumber }));

const groupOptions = v.strictObject({
  from: v.optional(textOrNumber),
  tags: v.optional(v.array(v.string())),
  lease: v.optional(textOrNumber),
  maxAttempts: v.optional(whole),
  backoff: v.optional(v.strictObject({ initial: v.optional(textOrNumber), max: v.optional(textOrNumber) })),
  timeout: v.nullish(textOrNumber),
  maxLeased: v.nullish(whole),
  perKey: v.nullish(whole),
  rate: rateOption,
  keyRate: rateOption,
  deadLetterTopic: v.nullish(v.string()),
  retriesExpire: v.optional(v.boolean()),
});

export const GROUP_ROUTES = [
  route("groups", {
    summary: "List the groups of every topic",
    query: listQuery,
    response: groups,
    handle: async ({ mq, query }) => ({ groups: await mq.groups(undefined, query) }),
  }),
  route("topicGroups", {
    summary: "List a topic's groups",
    query: listQuery,
    response: groups,
    handle: async ({ mq, params, query }) => ({ groups: await mq.groups(params.topic, query) }),
  }),
  plainRoute("group", { summary: "Show a group's settings and counts", response: group }),
  route("putGroup", {
    summary: "Create a group, or change its settings",
    body: jsonBody(v.optional(groupOptions, {})),
    response: group,
    async handle({ mq, params, body, identity }) {
      if (identity.key && body.deadLetterTopic) checkMaySend(identity.key.grant, body.deadLetterTopic);
      return mq.putGroup(params.topic, params.group, body);
    },
  }),
  plainRoute("deleteGroup", {
    summary: "Delete a group, with its progress and dead letters",
    response: v.object({}),
  }),
  plainRoute("seek", {
    summary: "Move a group, ending its leases and retries",
    body: jsonBody(
      v.strictObject({
        to: textOrNumber,
        dryRun: v.optional(v.boolean()),
        maxSkipped: v.optional(whole),
        maxReplayed: v.optional(whole),
      }),
    ),
    response: v.object({ skipped: whole, replayed: whole }),
  }),
  plainRoute("pause", { summary: "Stop a group's deliveries", response: group }),
  plainRoute("resume", { summary: "Restart a group's deliveries", response: group }),
];
