import * as v from "valibot";
import { jsonBody } from "../json-body.ts";
import { type Route, route } from "../route.ts";
import { topicParams } from "../schemas.ts";

const topic = v.object({
  name: v.string(),
  queues: v.array(v.object({ queue: v.number(), minOffset: v.number(), maxOffset: v.number() })),
});

export const TOPIC_ROUTES: readonly Route[] = [
  route({
    method: "GET",
    path: "/v1/topics",
    summary: "List the topics",
    right: "consume",
    status: 200,
    response: v.object({ topics: v.array(topic) }),
    handle: async ({ mq }) => ({ topics: await mq.topics() }),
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
    body: jsonBody(v.strictObject({ queues: v.number() })),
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
