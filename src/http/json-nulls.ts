/** Go, and other languages, write `null` for an empty list or a member that was not set. */
import { isPlainObject } from "../api/arguments.ts";

/** As much of a valibot schema as tells what lies inside it. */
export interface Nesting {
  readonly type?: string;
  readonly entries?: Readonly<Record<string, Nesting>>;
  readonly item?: Nesting;
  readonly wrapped?: Nesting;
  /** A union's choices, or a picklist's values. */
  readonly options?: readonly unknown[];
}

/** The object or array schema that this is, wraps or has among its choices. */
export function containerIn(schema: Nesting | undefined): Nesting | undefined {
  if (schema?.wrapped) return containerIn(schema.wrapped);
  if (schema?.type === "union") return (schema.options as Nesting[]).map(containerIn).find(Boolean);
  return schema?.entries || schema?.item ? schema : undefined;
}

/** Deletes each `null` member that the schema knows and gives no meaning of its own. Says whether there were any. */
export function dropNulls(schema: Nesting, json: unknown): boolean {
  const { entries, item } = containerIn(schema) ?? {};
  if (item && Array.isArray(json)) return json.map((each) => dropNulls(item, each)).includes(true);
  if (!entries || !isPlainObject(json)) return false;
  const members = json as Record<string, unknown>;
  let hasDropped = false;
  for (const [name, entry] of Object.entries(entries)) {
    if (members[name] === null && !takesNull(entry)) hasDropped = delete members[name];
    else hasDropped = dropNulls(entry, members[name]) || hasDropped;
  }
  return hasDropped;
}

function takesNull({ type, wrapped }: Nesting): boolean {
  return type === "nullable" || type === "nullish" || (wrapped !== undefined && takesNull(wrapped));
}
