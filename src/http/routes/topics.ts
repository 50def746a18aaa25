import * as v from "valibot";
import { jsonBody } from "../json-body.ts";
import { plainRoute } from "../route.ts";
import { listQuery, whole } from "../schemas.ts";

export const topic = v.object({
  name: v.string(),
  queues: v.array(v.object({ queue: whole, minOffset: whole, maxOffset: whole })),
});

export const TOPIC_ROUTES = [
  plainRoute("topics", {
    summary: "List the topics, by name",
    query: listQuery,
    response: v.object({ topics: v.array(topic) }),
  }),
  plainRoute("topic", { summary: "Show a topic's queues and their offsets", response: topic }),
  plainRoute("putTopic", {
    summary: "Create a topic, or add queues to it",
    body: jsonBody(v.strictObject({ queues: whole })),
    response: topic,
  }),
  plainRoute("deleteTopic", { summary: "Delete a topic and its messages", response: v.object({}) }),
];
