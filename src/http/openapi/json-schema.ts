/** Turns the routes' valibot schemas into the JSON Schema of OpenAPI 3.1. */
import { type ConversionConfig, type JsonSchema, toJsonSchema } from "@valibot/to-json-schema";
import type * as v from "valibot";
import { group } from "../routes/groups.ts";
import { message } from "../routes/read.ts";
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
  Message: message,
  Problem: problem,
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
  // A custom schema describes itself in its metadata.
  overrideSchema: ({ valibotSchema }) => (valibotSchema.type === "custom" ? {} : undefined),
};

export function jsonSchemaOf(schema: v.GenericSchema): JsonSchema {
  const {
    $schema: _dialect,
    $defs: _named,
    ...converted
  } = SPELLED.get(schema) ?? toJsonSchema(schema, CONFIG);
  return converted;
}

export function namedSchemas(): JsonSchema["$defs"] {
  return toJsonSchema(problem, CONFIG).$defs;
}
