import * as v from "valibot";
import { jsonBody } from "../json-body.ts";
import { plainRoute, route } from "../route.ts";
import { whole } from "../schemas.ts";

const ids = v.array(whole);
const value = v.union([v.string(), v.number(), v.boolean()]);
const broker = v.object({
  id: whole,
  url: v.string(),
  zone: v.optional(v.string()),
  draining: v.optional(v.boolean()),
});
const nothing = v.object({});

export const shardInfo = v.object({
  id: whole,
  leader: v.nullable(whole),
  epoch: whole,
  replicas: ids,
  inSync: ids,
  movingTo: v.optional(ids),
  moveReason: v.optional(v.picklist(["heal", "drain", "zones", "balance"])),
  lag: v.optional(v.array(v.object({ broker: whole, bytes: whole }))),
  fullerOn: v.optional(ids),
});

export const CLUSTER_ROUTES = [
  route("cluster", {
    summary: "Show the controller, the brokers, and each shard's leader and copies",
    response: v.object({
      controller: v.nullable(whole),
      brokers: v.array(broker),
      away: v.optional(v.array(v.object({ ...broker.entries, since: whole }))),
      shards: v.array(shardInfo),
      settings: v.record(v.string(), value),
      zookeeper: v.picklist(["connected", "unreachable", "none"]),
    }),
    async handle({ mq, request }) {
      const info = await mq.cluster();
      // A lone broker has not been told its URL.
      return {
        ...info,
        brokers: info.brokers.map((each) => ({ ...each, url: each.url || new URL(request.url).origin })),
      };
    },
  }),
  plainRoute("clusterGroups", {
    summary: "List every group with its shard, also while a shard has no leader",
    response: v.object({ groups: v.array(v.object({ topic: v.string(), name: v.string(), shard: whole })) }),
  }),
  plainRoute("configure", {
    summary: "Change settings on every broker; null takes one back",
    body: jsonBody(v.record(v.string(), v.nullable(value))),
    response: nothing,
  }),
  plainRoute("electPreferred", {
    summary: "Give each shard back to its first replica, if that is in sync",
    response: nothing,
  }),
  route("reassign", {
    summary: "Move a shard to other brokers",
    body: jsonBody(v.strictObject({ replicas: ids })),
    response: nothing,
    handle: ({ mq, params, body }) => mq.reassign(params.shard, body.replicas).then(() => ({})),
  }),
  plainRoute("drain", {
    summary: "Move all of a broker's copies to others, and give it no more",
    body: jsonBody(v.optional(v.strictObject({ cancel: v.optional(v.boolean()) }), {})),
    response: nothing,
  }),
  route("forceLeader", {
    summary: "Make a copy that is not in sync the leader, and lose the writes that it lacks",
    body: jsonBody(v.strictObject({ broker: whole })),
    response: nothing,
    handle: ({ mq, params, body }) => mq.forceLeader(params.shard, body.broker).then(() => ({})),
  }),
];
