import * as v from "valibot";
import { jsonBody } from "../json-body.ts";
import { type Route, route } from "../route.ts";
import { groupParams, listQuery, textOrNumber, topicParams, whole } from "../schemas.ts";

export const GROUP_PATH = "/v1/topics/{topic}/groups/{group}";

export const group = v.object({
  topic: v.string(),
  name: v.string(),
  tags: v.pipe(v.array(v.string()), v.readonly()),
  backoff: v.object({ initial: whole, max: whole }),
  ...v.entriesFromList(["lease", "maxAttempts", "lag", "leased", "retrying", "dead", "expired"], whole),
  paused: v.boolean(),
  oldestPendingAt: v.nullable(whole),
  atRisk: v.boolean(),
});
const groups = v.object({ groups: v.array(group) });

const groupOptions = v.strictObject({
  from: v.optional(textOrNumber),
  tags: v.optional(v.array(v.string())),
  lease: v.optional(textOrNumber),
  maxAttempts: v.optional(whole),
  backoff: v.optional(v.strictObject({ initial: v.optional(textOrNumber), max: v.optional(textOrNumber) })),
});

export const GROUP_ROUTES: readonly Route[] = [
  route({
    method: "GET",
    path: "/v1/groups",
    summary: "List the groups of every topic",
    right: "consume",
    query: listQuery,
    status: 200,
    response: groups,
    handle: async ({ mq, query }) => ({ groups: await mq.groups(undefined, query) }),
  }),
  route({
    method: "GET",
    path: "/v1/topics/{topic}/groups",
    summary: "List a topic's groups",
    right: "consume",
    params: topicParams,
    query: listQuery,
    status: 200,
    response: groups,
    handle: async ({ mq, params, query }) => ({ groups: await mq.groups(params.topic, query) }),
  }),
  route({
    method: "GET",
    path: GROUP_PATH,
    summary: "Show a group's settings and counts",
    right: "consume",
    params: groupParams,
    status: 200,
    response: group,
    handle: ({ mq, params }) => mq.group(params.topic, params.group),
  }),
  route({
    method: "PUT",
    path: GROUP_PATH,
    summary: "Create a group, or change its settings",
    right: "consume",
    params: groupParams,
    body: jsonBody(v.optional(groupOptions, {})),
    status: 200,
    response: group,
    handle: ({ mq, params, body }) => mq.putGroup(params.topic, params.group, body),
  }),
  route({
    method: "DELETE",
    path: GROUP_PATH,
    summary: "Delete a group, with its progress and dead letters",
    right: "admin",
    params: groupParams,
    status: 200,
    response: v.object({}),
    handle: ({ mq, params }) => mq.deleteGroup(params.topic, params.group).then(() => ({})),
  }),
  route({
    method: "POST",
    path: `${GROUP_PATH}/seek`,
    summary: "Move a group, ending its leases and retries",
    right: "admin",
    params: groupParams,
    body: jsonBody(v.strictObject({ to: textOrNumber, dryRun: v.optional(v.boolean()) })),
    status: 200,
    response: v.object({ skipped: whole, replayed: whole }),
    handle: ({ mq, params, body }) => mq.seek(params.topic, params.group, body),
  }),
  ...(["pause", "resume"] as const).map((verb) =>
    route({
      method: "POST",
      path: `${GROUP_PATH}/${verb}`,
      summary: `${verb === "pause" ? "Stop" : "Restart"} a group's deliveries`,
      right: "admin",
      params: groupParams,
      status: 200,
      response: group,
      handle: ({ mq, params }) => mq[verb](params.topic, params.group),
    }),
  ),
];
