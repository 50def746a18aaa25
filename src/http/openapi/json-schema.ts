/** Turns the routes' valibot schemas into the JSON Schema of OpenAPI 3.1. */
import { type ConversionConfig, type JsonSchema, toJsonSchema } from "@valibot/to-json-schema";
import type * as v from "valibot";
import { group } from "../routes/groups.ts";
import { job } from "../routes/jobs.ts";
import { message } from "../routes/read.ts";
import { schedule } from "../routes/schedules.ts";
import { sent } from "../routes/send.ts";
import { status } from "../routes/status.ts";
import { topic } from "../routes/topics.ts";
import { deadLetter, delivery } from "../routes/work.ts";
import { digits, flag, problem } from "../schemas.ts";

/** These get a name, which a generated client gives its type. */
const NAMED = {
  DeadLetter: deadLetter,
  Delivery: delivery,
  Group: group,
  Job: job,
  Message: message,
  Problem: problem,
  Schedule: schedule,
  Sent: sent,
  Status: status,
  Topic: topic,
};

/** A URL holds only text, but OpenAPI gives a parameter the type of the value that the text spells. */
const SPELLED = new Map<unknown, JsonSchema>([
  [digits, { type: "integer", format: "int64", minimum: 0 }],
  [flag, { type: "boolean" }],
]);

const CONFIG: ConversionConfig = {
  target: "draft-2020-12",
  typeMode: "input",
  definitions: NAMED,
  // JSON Schema cannot say what these check. Anything else that it cannot say throws.
  ignoreActions: ["check", "readonly", "to_lower_case"],
  overrideRef: ({ referenceId }) => `#/components/schemas/${referenceId}`,
  overrideSchema({ valibotSchema, jsonSchema }) {
    // A custom schema describes itself in its metadata.
    if (valibotSchema.type === "custom") return {};
    // For a boolean `const`, openapi-python-client writes code that does not parse.
    return typeof jsonSchema.const === "boolean" ? { type: "boolean", enum: [jsonSchema.const] } : undefined;
  },
};

export function jsonSchemaOf(schema: v.GenericSchema): JsonSchema {
  const {
    $schema: _dialect,
    $defs: _named,
    ...converted
  } = SPELLED.get(schema) ?? toJsonSchema(schema, CONFIG);
  return converted;
}

/** In a request, a member that can be left out can also be `null`. */
export function allowingNulls(schema: JsonSchema): JsonSchema {
  const { properties, required = [], items, anyOf } = schema;
  if (anyOf) return { ...schema, anyOf: anyOf.map((choice) => allowingNulls(choice as JsonSchema)) };
  if (items) return { ...schema, items: allowingNulls(items as JsonSchema) };
  if (!properties) return schema;
  const members = Object.entries(properties).map(([name, member]) => {
    const inner = allowingNulls(member as JsonSchema);
    return [name, required.includes(name) ? inner : orNull(inner)];
  });
  return { ...schema, properties: Object.fromEntries(members) };
}

function orNull(schema: JsonSchema): JsonSchema {
  const choices = (schema.anyOf ?? [schema]) as JsonSchema[];
  return { anyOf: [...choices.filter(({ type }) => type !== "null"), { type: "null" }] };
}

export function namedSchemas(): JsonSchema["$defs"] {
  return toJsonSchema(problem, CONFIG).$defs;
}
