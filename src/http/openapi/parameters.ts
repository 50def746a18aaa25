import type * as v from "valibot";
import { MESSAGE_FIELDS, QUERY_FIELDS } from "../../api/message-fields.ts";
import { kindOf, unwrapped } from "../query.ts";
import type { Fields } from "../route.ts";
import { jsonSchemaOf } from "./json-schema.ts";

const DURATION = "A duration, such as 250ms, 30s, 5m, 1h30m, 7d, 2w or 1y, or milliseconds.";
const TIME = "A time: ISO 8601 with a zone, or epoch milliseconds.";

const FORMATS: Readonly<Record<string, string>> = { duration: ` ${DURATION}`, time: ` ${TIME}` };

const SEND_OPTION_MEANINGS = QUERY_FIELDS.map((name) => {
  const { query, kind } = MESSAGE_FIELDS[name];
  return [name, query + (FORMATS[kind] ?? "")];
});

/** A name means the same on every route that takes it, but for `PATH_MEANINGS`. */
const MEANINGS: Readonly<Record<string, string>> = {
  ...Object.fromEntries(SEND_OPTION_MEANINGS),
  topic: "A topic's name: 1 to 127 of A-Z a-z 0-9 _ -.",
  group: "A group's name: 1 to 127 of A-Z a-z 0-9 _ -.",
  id: "The id that a send answered with.",
  shard: "A shard's id, from 0.",
  broker: "A broker's id, as GET /v1/cluster lists it.",
  key: "A word to find a message by. It holds no space.",
  orderKey: "Messages that share it keep their order, and under compact the newest replaces the others.",
  prop: "The message's properties, each as prop.NAME=VALUE.",
  header: "A header of this request to keep as a property. * stands for any characters, as in ce-*.",
  decode: "Store the body decoded by its Content-Encoding, and not as it came.",
  rest: "keep or ignore: what to do with unknown parameters, and with all that follow this one.",
  idempotencyHeader: "The header that holds the idempotency key, in place of Idempotency-Key.",
  requestKey: "Makes the request safe to repeat: 8 to 64 of A-Z a-z 0-9 _ -, chosen at random.",
  idempotencyKey: "The same as the header Idempotency-Key.",
  retry: "Set on every try under a requestKey but the first.",
  mustExist: "Fail with topic_not_found, rather than make the topic.",
  offset: "Where to start. The default is the oldest message.",
  since: `Only messages stored then or later. ${TIME}`,
  until: `Only messages stored then or earlier. ${TIME}`,
  order: "Whether the oldest or the newest message comes first. The default is oldest.",
  name: "An archive file's, as GET /v1/admin/log lists it.",
  limit: "The most that the answer may hold.",
  state: "The state of the jobs to list.",
  wait: `How long to wait for something to return, or for a job to end, up to 5 minutes. ${DURATION}`,
  whileTotal: "Answer with no messages as soon as the sum of maxOffset over all queues is not this.",
  cursor: "From the page before, or an event's id.",
  ticket: "From POST /v1/topics/{topic}/events/ticket. It stands in for a token.",
  from: `Where to start: latest, which is the default, earliest or a time. ${TIME}`,
  prefix:
    "Only names that start with this. Among all groups, a name is topic/group, and among schedules topic/name.",
  after: "Only names that sort after this topic, topic/group or topic/name.",
  epoch: "From GET /v1/admin/log. It names the broker's start, so that a copy never spans a restart.",
  end: "The log offset to stop at, from GET /v1/admin/log.",
  write: "If present, fail as a send would.",
  synced: "If present, fail while one of this broker's copies of a shard is out of sync.",
};

const PATH_MEANINGS: Readonly<Record<string, string>> = {
  ...MEANINGS,
  name: "A schedule's name: 1 to 127 of A-Z a-z 0-9 _ -.",
};

const EXAMPLES: Readonly<Record<string, string>> = { topic: "orders", group: "billing" };

export function parametersOf(place: "path" | "query", fields: Fields<unknown> | undefined): object[] {
  return Object.entries(fields?.entries ?? {}).map(([name, entry]) => ({
    name,
    in: place,
    description: (place === "path" ? PATH_MEANINGS : MEANINGS)[name],
    required: entry.type !== "optional",
    example: EXAMPLES[name],
    schema: schemaOf(name, entry),
  }));
}

function schemaOf(name: string, entry: v.ObjectEntries[string]): object {
  if (kindOf(entry) !== "map") return jsonSchemaOf(unwrapped(entry));
  // By OpenAPI's default style, each member of an object is a query parameter of its own.
  return {
    type: "object",
    propertyNames: { pattern: `^${name}\\.` },
    additionalProperties: { type: "string" },
  };
}

export function headerParameter(name: string, description: string): object {
  return { name, in: "header", description, required: false, schema: { type: "string" } };
}
