/** A webhook's sender lets its user choose only the URL, so the URL names the headers to keep with the message. */
import { Buffer, isUtf8 } from "node:buffer";
import * as v from "valibot";
import { isReservedProperty } from "../api/record/properties.ts";
import { BrokerError, quote } from "../runtime/errors.ts";
import { repeatsToken, takeUrlToken } from "./guard/presented.ts";

const CREDENTIALS: ReadonlySet<string> = new Set(["authorization", "proxy-authorization", "cookie"]);

export const headerName = v.pipe(
  v.string(),
  v.regex(/^[\w!#$%&'*+.^`|~-]+$/, (issue) => `is ${quote(issue.input)}; give the name of a header`),
  v.toLowerCase(),
  v.check(
    (name) => !CREDENTIALS.has(name),
    (issue) => `is ${issue.input}, which holds a credential that every reader would see; leave it out`,
  ),
);

export const restPolicy = v.pipe(
  v.string(),
  v.toLowerCase(),
  v.regex(/^(keep|ignore)$/, (issue) => `is ${quote(issue.input)}; give keep or ignore`),
);

/** A runtime gives each byte of a header as one character. That is right for Latin-1, but most senders write UTF-8. */
export function headerText(request: Request, name: string): string | undefined {
  const value = request.headers.get(name) ?? undefined;
  if (value === undefined || !/[\x80-\xff]/.test(value)) return value;
  const bytes = Buffer.from(value, "latin1");
  return isUtf8(bytes) ? bytes.toString() : value;
}

/** A header that is absent or empty is left out. */
export function keptHeaders(request: Request, patterns: readonly string[]): Record<string, string> {
  const names = patterns.flatMap((each) => (each.includes("*") ? namesMatching(request, each) : each));
  return Object.fromEntries(
    names.map((name) => [name, storable(request, name)]).filter(([, value]) => value),
  );
}

/** The sender's own query, without any token. Undefined if nothing is left. */
export function keptQuery(request: Request, rest: string): string | undefined {
  const query = takeUrlToken(`?${rest}`)?.url.slice(1) ?? rest;
  if (!repeatsToken(request, query)) return query || undefined;
  throw new BrokerError("invalid_request", {
    problem: "The rest of the query holds this request's token, which must not be stored with a message",
    remedy: "use rest=ignore",
  });
}

export function idempotencyKeyOf(request: Request, name: string | undefined): string | undefined {
  if (name === undefined) return headerText(request, "idempotency-key");
  const key = storable(request, name);
  if (key !== undefined) return key;
  throw new BrokerError("invalid_request", {
    problem: `The request has no header ${name}, which idempotencyHeader names`,
    remedy: "send it, or correct the name",
  });
}

/** The user does not choose what a pattern meets, so it passes over the headers that would be refused by name. */
function namesMatching(request: Request, pattern: string): string[] {
  return [...request.headers]
    .filter(([name]) => matches(name, pattern) && !CREDENTIALS.has(name) && !isReservedProperty(name))
    .filter(([, value]) => !repeatsToken(request, value))
    .map(([name]) => name);
}

/** `*` stands for any run of characters. Not a regular expression, which many stars would make slow. */
function matches(name: string, pattern: string): boolean {
  const [first = "", ...parts] = pattern.split("*");
  const last = parts.pop() ?? "";
  let at = first.length;
  for (const part of parts) {
    const found = name.indexOf(part, at);
    if (found === -1) return false;
    at = found + part.length;
  }
  return name.startsWith(first) && name.slice(at).endsWith(last);
}

function storable(request: Request, name: string): string | undefined {
  const value = headerText(request, name);
  if (!value || !repeatsToken(request, value)) return value;
  throw new BrokerError("invalid_request", {
    problem: `The header ${name} holds this request's token, which must not be stored with a message`,
    remedy: "leave it out of header and idempotencyHeader",
  });
}
