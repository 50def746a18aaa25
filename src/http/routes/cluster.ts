import * as v from "valibot";
import { jsonBody } from "../json-body.ts";
import { type Route, route } from "../route.ts";
import { digits, whole } from "../schemas.ts";

const ids = v.array(whole);
const value = v.union([v.string(), v.number(), v.boolean()]);
const shardParams = v.strictObject({ shard: digits });
const nothing = v.object({});

export const shardInfo = v.object({
  id: whole,
  leader: v.nullable(whole),
  epoch: whole,
  replicas: ids,
  inSync: ids,
  movingTo: v.optional(ids),
  lag: v.optional(v.array(v.object({ broker: whole, bytes: whole }))),
});

export const CLUSTER_ROUTES: readonly Route[] = [
  route({
    method: "GET",
    path: "/v1/cluster",
    summary: "Show the controller, the brokers, and each shard's leader and copies",
    right: "admin",
    status: 200,
    response: v.object({
      controller: v.nullable(whole),
      brokers: v.array(v.object({ id: whole, url: v.string() })),
      shards: v.array(shardInfo),
      settings: v.record(v.string(), value),
      zookeeper: v.picklist(["connected", "unreachable", "none"]),
    }),
    async handle({ mq, request }) {
      const info = await mq.cluster();
      // A lone broker has not been told its URL.
      return {
        ...info,
        brokers: info.brokers.map(({ id, url }) => ({ id, url: url || new URL(request.url).origin })),
      };
    },
  }),
  route({
    method: "GET",
    path: "/v1/cluster/groups",
    summary: "List every group with its shard, also while a shard has no leader",
    right: "admin",
    status: 200,
    response: v.object({ groups: v.array(v.object({ topic: v.string(), name: v.string(), shard: whole })) }),
    handle: async ({ mq }) => ({ groups: await mq.clusterGroups() }),
  }),
  route({
    method: "POST",
    path: "/v1/cluster/settings",
    summary: "Change settings on every broker; null takes one back",
    right: "admin",
    body: jsonBody(v.record(v.string(), v.nullable(value))),
    status: 200,
    response: nothing,
    handle: ({ mq, body }) => mq.configure(body).then(() => ({})),
  }),
  route({
    method: "POST",
    path: "/v1/cluster/elect",
    summary: "Give each shard back to its first replica, if that is in sync",
    right: "admin",
    status: 200,
    response: nothing,
    handle: ({ mq }) => mq.electPreferred().then(() => ({})),
  }),
  route({
    method: "POST",
    path: "/v1/cluster/shards/{shard}/reassign",
    summary: "Move a shard to other brokers",
    right: "admin",
    params: shardParams,
    body: jsonBody(v.strictObject({ replicas: ids })),
    status: 200,
    response: nothing,
    handle: ({ mq, params, body }) => mq.reassign(params.shard, body.replicas).then(() => ({})),
  }),
  route({
    method: "POST",
    path: "/v1/cluster/shards/{shard}/force",
    summary: "Make a copy that is not in sync the leader, and lose the writes that it lacks",
    right: "admin",
    params: shardParams,
    body: jsonBody(v.strictObject({ broker: whole })),
    status: 200,
    response: nothing,
    handle: ({ mq, params, body }) => mq.forceLeader(params.shard, body.broker).then(() => ({})),
  }),
];
