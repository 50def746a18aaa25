import * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";
import { nearest } from "../runtime/nearest.ts";
import { containerIn, dropNulls, type Nesting } from "./json-nulls.ts";

export type FieldKind = "path parameter" | "query parameter" | "JSON member";

const FIRST_ISSUE = { abortEarly: true } as const;

export function validate<T>(schema: v.GenericSchema<unknown, T>, input: unknown, kind: FieldKind): T {
  const result = v.safeParse(schema, input, FIRST_ISSUE);
  if (result.success) return result.output;
  // Only after a failure, so that a request with no nulls pays nothing.
  if (dropNulls(schema, input)) return validate(schema, input, kind);
  throw refusal(schema, innermost(result.issues[0]), kind);
}

export function unknownName(kind: FieldKind, name: string, known: readonly string[], at = name): BrokerError {
  return new BrokerError("invalid_request", {
    problem: `There is no ${kind} ${quote(at)}`,
    remedy:
      known.length === 0
        ? "this route takes none"
        : `the nearest is ${nearest(name, known)} (of ${known.join(", ")})`,
  });
}

/** Of a union's choices, one that took the value for its kind and refused a member says most. */
function innermost(issue: v.BaseIssue<unknown>): v.BaseIssue<unknown> {
  const inner = issue.issues?.find(({ path }) => path);
  return inner?.path
    ? innermost({ ...inner, path: issue.path ? [...issue.path, ...inner.path] : inner.path })
    : issue;
}

function refusal(schema: v.GenericSchema, issue: v.BaseIssue<unknown>, kind: FieldKind): BrokerError {
  const keys = issue.path?.map((step) => step.key as string | number) ?? [];
  const last = issue.path?.at(-1);
  if (last?.origin === "key") {
    const known = membersAt(schema, keys.slice(0, -1));
    // A misspelt member is also a missing one, and the misspelling is the cause.
    const stray = Object.keys(last.input as object).find((name) => !known.includes(name));
    if (stray !== undefined && !Array.isArray(last.input)) {
      return unknownName(kind, stray, known, spell([...keys.slice(0, -1), stray]));
    }
    return new BrokerError("invalid_request", {
      problem: `The ${kind} ${spell(keys)} is missing`,
      remedy: `send an object with ${known.join(", ")}`,
    });
  }
  const subject = keys.length === 0 ? "The body" : `The ${kind} ${spell(keys)}`;
  const isWrongType = issue.kind === "schema" && issue.type !== "custom";
  const wanted = `${issue.type === "picklist" ? "" : "a JSON "}${kindsIn(issue.expected)}`;
  const complaint = isWrongType
    ? `is ${quote(issue.received).slice(1, -1).replaceAll('\\"', '"')}; give ${wanted}`
    : issue.message;
  return new BrokerError(last?.key === "offset" ? "invalid_offset" : "invalid_request", {
    problem: `${subject} ${complaint}`,
  });
}

/** Valibot writes a union as `(string | Object)`. */
function kindsIn(expected: string | null): string {
  return String(expected)
    .toLowerCase()
    .replace(/^\(|\)$/g, "")
    .replaceAll(" | ", " or ");
}

function spell(keys: readonly (string | number)[]): string {
  return keys.map((key, at) => (typeof key === "number" ? `[${key}]` : at === 0 ? key : `.${key}`)).join("");
}

function membersAt(schema: object, keys: readonly (string | number)[]): string[] {
  let inner: Nesting | undefined = containerIn(schema);
  for (const key of keys) inner = containerIn(typeof key === "number" ? inner?.item : inner?.entries?.[key]);
  return Object.keys(inner?.entries ?? {});
}
