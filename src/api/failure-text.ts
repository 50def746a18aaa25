/** Turns what a handler threw into the text that its retry or dead letter keeps as `lastError`. */
import { LIMITS } from "./limits.ts";

/** The thrown value, its causes and the members of an `AggregateError`, together. */
const MOST_PARTS = 6;
const FIELD_CHARACTERS = 120;
const FIELD_DEPTH = 3;
/** Often getters or not enumerable, as on a `Response` or a `DOMException`. */
const USUAL_FIELDS = ["code", "status", "statusText"];
const SHOWN_ELSEWHERE: ReadonlySet<string> = new Set(["name", "message", "stack", "cause"]);
/** Everyone with the right read can see the text, and errors of HTTP clients often carry their request. */
const SECRET_NAME = /authorization|cookie|passw|secret|token|credential|(api|access|private).?key/i;
/** A URL's scheme, user and password, host, and the rest. */
const URL_PARTS = /(:\/\/)(?:[^\s/]*@)?([^\s/?#"')]*)([^\s"')]*)/g;
/** Thrown on purpose, with a message that the program wrote, and may later compare with `lastError`. */
const PLAIN_NAMES: ReadonlySet<string> = new Set(["Error", "Unrecoverable", "RetryAfter"]);
const FRAME_OF_RUNTIME = /[( ](node:|ext:|bun:|internal:|native|unknown|<anonymous>\)|index \d)/;

type Thrown = Readonly<Record<string, unknown>>;

interface Part {
  readonly label: string;
  readonly value: unknown;
}

/** The text starts with the error's own message. It never throws, whatever getters the value has. */
export function failureText(thrown: unknown): string {
  try {
    const parts = partsOf(thrown);
    const lines = parts.flatMap(({ label, value }) => linesOf(label, value, parts.length === 1));
    return fitted(lines, LIMITS.errorLength).toWellFormed();
  } catch {
    return "The handler threw a value that has no text";
  }
}

function partsOf(thrown: unknown): Part[] {
  const parts: Part[] = [];
  const visit = (label: string, value: unknown): void => {
    if (parts.length === MOST_PARTS || (isObject(value) && parts.some((part) => part.value === value)))
      return;
    parts.push({ label, value });
    if (!isObject(value)) return;
    if (value.cause !== undefined) visit("Caused by: ", value.cause);
    const members = membersOf(value);
    for (const [index, member] of members.slice(0, MOST_PARTS).entries())
      visit(`Error ${index + 1} of ${members.length}: `, member);
  };
  visit("", thrown);
  return parts;
}

/** A `SuppressedError`, which `using` throws, holds the disposal's error and the one that it hid. */
function membersOf(value: Thrown): unknown[] {
  if (value.name === "SuppressedError") return [value.suppressed, value.error];
  return value instanceof Error && Array.isArray(value.errors) ? value.errors : [];
}

function linesOf(label: string, value: unknown, isAlone: boolean): string[] {
  // What was thrown keeps its own words, which a program may compare.
  const worded = (text: string): string => (label ? withHostsOnly(text) : text);
  if (!isObject(value)) return [label + worded(String(value))];
  if (Array.isArray(value)) return [label + shown(value, FIELD_DEPTH)];
  const message = typeof value.message === "string" ? worded(value.message) : "";
  const kind = kindOf(value);
  const fields = fieldsOf(value);
  if (isAlone && message && fields.length === 0 && PLAIN_NAMES.has(kind)) return [message];
  const summary = [kind, fields.join(", ")].filter(Boolean).join(" ");
  const [first = ownText(value), ...rest] = [message, summary, ...placesOf(value)].filter(Boolean);
  return [label + first, ...rest.map((line) => `  ${line}`)];
}

/** A subclass that sets no `name` is known by its class. A plain object has no kind. */
function kindOf({ name, constructor: maker }: Thrown): string {
  if (typeof name === "string" && name !== "Error") return name;
  return typeof maker === "function" && maker.name !== "Object" ? maker.name : "";
}

function ownText(value: Thrown): string {
  const text = String(value);
  return text === "[object Object]" ? "The handler threw an empty object" : text;
}

/** The objects that hang from an `Error` are sockets and requests more often than facts, so they are left out. */
function fieldsOf(value: Thrown): string[] {
  const isError = value instanceof Error;
  const isDelay = (name: string): boolean => name === "delayMs" && value.name === "RetryAfter";
  return [...new Set([...USUAL_FIELDS, ...Object.keys(value)])]
    .filter((name) => !SHOWN_ELSEWHERE.has(name) || (name === "message" && typeof value[name] !== "string"))
    .filter((name) => value[name] !== undefined && typeof value[name] !== "function" && !isDelay(name))
    .filter((name) => !(isError && isObject(value[name])))
    .map((name) => field(name, value[name], FIELD_DEPTH));
}

function field(name: string, value: unknown, depth: number): string {
  return `${name}: ${SECRET_NAME.test(name) ? "(hidden)" : shortened(shown(value, depth), FIELD_CHARACTERS)}`;
}

function shown(value: unknown, depth: number): string {
  if (typeof value === "string") return JSON.stringify(withHostsOnly(value).slice(0, FIELD_CHARACTERS));
  if (!isObject(value) || value instanceof Error || value instanceof Date)
    return withHostsOnly(String(value));
  if (depth === 0 || ArrayBuffer.isView(value)) return "…";
  const isList = Array.isArray(value);
  const names = Object.keys(value);
  const members = names
    .slice(0, MOST_PARTS)
    .map((name) => (isList ? shown(value[name], depth - 1) : field(name, value[name], depth - 1)));
  if (names.length > MOST_PARTS) members.push("…");
  return isList ? `[${members.join(", ")}]` : `{ ${members.join(", ")} }`;
}

/** A failed `fetch` carries its URL, and a secret can be in the password, the query or, for a webhook, the path. */
function withHostsOnly(text: string): string {
  return text.replace(URL_PARTS, (_, mark, host, rest) => mark + host + (rest.length > 1 ? "/…" : rest));
}

/** Where it was thrown and, if that is in a library, where the program called the library. */
function placesOf({ stack }: Thrown): string[] {
  const all = typeof stack === "string" ? (stack.match(/(?<=^ +)at .+/gm) ?? []) : [];
  const frames = all.filter((frame) => !FRAME_OF_RUNTIME.test(frame));
  const own = frames.find((frame) => !frame.includes("node_modules"));
  return [...new Set([frames[0], own])].filter((frame) => frame !== undefined);
}

/** Cuts the longest lines first, so that a long message does not crowd out its cause. */
function fitted(lines: readonly string[], limit: number): string {
  let room = limit - (lines.length - 1);
  let longest = limit;
  for (const [index, length] of lines
    .map((line) => line.length)
    .sort((a, b) => a - b)
    .entries()) {
    longest = Math.floor(room / (lines.length - index));
    if (length > longest) break;
    room -= length;
  }
  return lines.map((line) => shortened(line, longest)).join("\n");
}

function shortened(text: string, limit: number): string {
  return text.length > limit ? `${text.slice(0, limit - 1)}…` : text;
}

function isObject(value: unknown): value is Thrown {
  return typeof value === "object" && value !== null;
}
