import * as v from "valibot";
import { jsonBody } from "../json-body.ts";
import { type Route, route } from "../route.ts";
import { listQuery, topicParams, whole } from "../schemas.ts";

export const topic = v.object({
  name: v.string(),
  queues: v.array(v.object({ queue: whole, minOffset: whole, maxOffset: whole })),
});

export const TOPIC_ROUTES: readonly Route[] = [
  route({
    method: "GET",
    path: "/v1/topics",
    summary: "List the topics, by name",
    right: "consume",
    query: listQuery,
    status: 200,
    response: v.object({ topics: v.array(topic) }),
    handle: async ({ mq, query }) => ({ topics: await mq.topics(query) }),
  }),
  route({
    method: "GET",
    path: "/v1/topics/{topic}",
    summary: "Show a topic's queues and their offsets",
    right: "consume",
    params: topicParams,
    status: 200,
    response: topic,
    handle: ({ mq, params }) => mq.topic(params.topic),
  }),
  route({
    method: "PUT",
    path: "/v1/topics/{topic}",
    summary: "Create a topic, or add queues to it",
    right: "admin",
    params: topicParams,
    body: jsonBody(v.strictObject({ queues: whole })),
    status: 200,
    response: topic,
    handle: ({ mq, params, body }) => mq.putTopic(params.topic, body),
  }),
  route({
    method: "DELETE",
    path: "/v1/topics/{topic}",
    summary: "Delete a topic and its messages",
    right: "admin",
    params: topicParams,
    status: 200,
    response: v.object({}),
    handle: ({ mq, params }) => mq.deleteTopic(params.topic).then(() => ({})),
  }),
];
