/** The table of send options. The option check, the HTTP schemas, a message's JSON and its displays read it. */
import type { Message, SendOptions } from "./message-types.ts";

/** `words` is a list of strings, and `pairs` maps names to strings. */
export type FieldKind = "text" | "whole" | "switch" | "duration" | "time" | "words" | "pairs";

export interface MessageField {
  readonly kind: FieldKind;
  /** Set for a plain field: one value that readers get back just as it was sent. People see it under this label. */
  readonly label?: string;
  /** Set if a single send over HTTP takes the option as a query parameter of the same name, which this describes. */
  readonly query?: string;
}

const FIELDS = {
  keys: { kind: "words" },
  tag: { kind: "text", label: "Tag", query: "A label that readers can filter on." },
  orderKey: {
    kind: "text",
    label: "Order key",
    query: "Messages with one order key share a queue, and are worked on one at a time.",
  },
  priority: { kind: "whole", label: "Priority", query: "From 0 to 9. A group delivers higher ones first." },
  queue: { kind: "whole", query: "One of the topic's queues, from 0." },
  contentType: { kind: "text", label: "Content type" },
  properties: { kind: "pairs" },
  attachment: { kind: "text", label: "Attachment" },
  delay: { kind: "duration", query: "The message joins its queue this much later." },
  at: { kind: "time", query: "When the message joins its queue." },
  idempotencyKey: { kind: "text" },
  prepare: { kind: "switch", query: "Nobody sees the message until it is committed." },
} as const;

export type FieldName = keyof typeof FIELDS;
export type KindOf<Name extends FieldName> = (typeof FIELDS)[Name]["kind"];
type NamesWith<Column extends keyof MessageField> = {
  [Name in FieldName]: Column extends keyof (typeof FIELDS)[Name] ? Name : never;
}[FieldName];

/** The annotation makes the compiler refuse a send option that has no row. */
export const MESSAGE_FIELDS: Readonly<Record<keyof SendOptions, MessageField>> = FIELDS;
export const FIELD_NAMES = Object.keys(FIELDS) as readonly FieldName[];

/** These say when, or whether, one message is stored, and so have no place in a schedule. */
const ONE_TIME_FIELDS = ["delay", "at", "idempotencyKey", "prepare"] as const;
export type OneTimeField = (typeof ONE_TIME_FIELDS)[number];
export const SCHEDULED_FIELDS = FIELD_NAMES.filter(
  (name) => !ONE_TIME_FIELDS.includes(name as OneTimeField),
) as readonly Exclude<FieldName, OneTimeField>[];

export type PlainField = NamesWith<"label">;
export const PLAIN_FIELDS = FIELD_NAMES.filter((name) => "label" in FIELDS[name]) as readonly PlainField[];
export const QUERY_FIELDS = FIELD_NAMES.filter(
  (name) => "query" in FIELDS[name],
) as readonly NamesWith<"query">[];

/** A message's plain fields, each with its label, for showing to people. */
export function labelledFields(message: Message): [label: string, value: Message[PlainField]][] {
  return PLAIN_FIELDS.map((name) => [FIELDS[name].label, message[name]]);
}
