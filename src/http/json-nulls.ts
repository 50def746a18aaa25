/** Go, and other languages, write `null` for an empty list or a member that was not set. */
import { isPlainObject } from "../api/arguments.ts";

/** As much of a valibot schema as tells what lies inside it. */
export interface Nesting {
  readonly type?: string;
  readonly entries?: Readonly<Record<string, Nesting>>;
  readonly item?: Nesting;
  readonly wrapped?: Nesting;
}

/** Deletes each `null` member that the schema knows and gives no meaning of its own. Says whether there were any. */
export function dropNulls(schema: Nesting, json: unknown): boolean {
  const { entries, item, wrapped } = schema;
  if (wrapped) return dropNulls(wrapped, json);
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
