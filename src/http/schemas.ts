/** Schemas give a request its shape. Which values are allowed is for the broker to say. */

import * as v from "valibot";
import { isPlainObject } from "../api/arguments.ts";
import { type FieldKind, type FieldName, type KindOf, MESSAGE_FIELDS } from "../api/message-fields.ts";
import { quote } from "../runtime/errors.ts";

const WHOLE_CHARACTERS = "holds half of a surrogate pair, which UTF-8 cannot store; send whole characters";

export const text = v.pipe(
  v.string(),
  v.check((value) => value.isWellFormed(), WHOLE_CHARACTERS),
);

/** Not `v.record`, which drops names such as `constructor` without a word. */
export const textMap = v.pipe(
  v.custom<Readonly<Record<string, string>>>(
    (value) =>
      typeof value === "object" &&
      value !== null &&
      !Array.isArray(value) &&
      Object.values(value).every((member) => typeof member === "string"),
    "is not an object of strings; put each value in quotes",
  ),
  v.check((map) => Object.entries(map).every((pair) => pair.join(" ").isWellFormed()), WHOLE_CHARACTERS),
  v.metadata({ type: "object", additionalProperties: { type: "string" } }),
);

/** Changes to such a map, in which `null` removes a name. The broker checks the text. */
export const textOrNullMap = v.pipe(
  v.custom<Readonly<Record<string, string | null>>>(
    (value) =>
      isPlainObject(value) &&
      Object.values(value).every((member) => member === null || typeof member === "string"),
    "is not an object of strings and nulls; put each value in quotes",
  ),
  v.metadata({ type: "object", additionalProperties: { type: ["string", "null"] } }),
);

export const base64 = v.pipe(
  v.string(),
  v.rawTransform(({ dataset, addIssue, NEVER }): Uint8Array => {
    try {
      return Uint8Array.fromBase64(dataset.value);
    } catch {
      addIssue({ message: "is not base64; use A-Z a-z 0-9 + / with = as padding" });
      return NEVER;
    }
  }),
);

/** A whole number in a path or a query. */
export const digits = v.pipe(
  v.string(),
  v.regex(/^\d+$/, (issue) => `is ${quote(issue.input)}; give a whole number of zero or more`),
  v.transform(Number),
);

/** A whole number in JSON. The broker refuses a fraction, and names the range when it does. */
export const whole = v.pipe(v.number(), v.metadata({ type: "integer", format: "int64" }));

export const listQuery = v.strictObject({
  prefix: v.optional(v.string()),
  after: v.optional(v.string()),
  limit: v.optional(digits),
});

/** One of a few words. The broker refuses any other, and names them when it does. */
export function word<const Word extends string>(words: readonly Word[]): v.GenericSchema<unknown, Word> {
  return v.pipe(v.string(), v.metadata({ enum: words })) as unknown as v.GenericSchema<unknown, Word>;
}

/** A duration or a time. */
export const textOrNumber = v.union([v.string(), v.number()]);

/** A switch in a query. Its bare name means true. */
export const flag = v.pipe(
  v.string(),
  v.regex(/^(true|false|1|0|)$/i, (issue) => `is ${quote(issue.input)}; give true or false`),
  v.transform((value) => !/^(false|0)$/i.test(value)),
);

type SchemaByKind = Readonly<Record<FieldKind, v.GenericSchema>>;

/** How a message field of each kind is written in JSON, and in a query. */
export const IN_JSON = {
  text,
  whole,
  switch: v.boolean(),
  duration: textOrNumber,
  time: textOrNumber,
  words: v.array(text),
  pairs: textMap,
} satisfies SchemaByKind;
export const IN_QUERY = {
  text: v.string(),
  whole: digits,
  switch: flag,
  duration: v.string(),
  time: v.string(),
  words: v.array(v.string()),
  pairs: textMap,
} satisfies SchemaByKind;

/** The entries of an object schema that has these message fields, all optional. */
export function fieldEntries<Name extends FieldName, Schemas extends SchemaByKind>(
  names: readonly Name[],
  schemas: Schemas,
): { [Each in Name]: v.OptionalSchema<Schemas[KindOf<Each>], undefined> } {
  const entries = names.map((name) => [name, v.optional(schemas[MESSAGE_FIELDS[name].kind])]);
  return Object.fromEntries(entries);
}

/** An error. Some codes add members, such as `limitBytes`. */
export const problem = v.looseObject({
  code: v.string(),
  detail: v.string(),
  type: v.string(),
  title: v.string(),
  status: whole,
  retryable: v.boolean(),
});
