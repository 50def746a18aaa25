/** A webhook's sender lets its user choose only the URL, so the URL names the headers to keep with the message. */
import * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";
import { repeatsToken } from "./guard/presented.ts";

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

/** A header that is absent or empty is left out. */
export function keptHeaders(request: Request, names: readonly string[]): Record<string, string> {
  return Object.fromEntries(
    names.map((name) => [name, storable(request, name)]).filter(([, value]) => value),
  );
}

export function idempotencyKeyOf(request: Request, name: string | undefined): string | undefined {
  if (name === undefined) return request.headers.get("idempotency-key") ?? undefined;
  const key = storable(request, name);
  if (key !== null) return key;
  throw new BrokerError("invalid_request", {
    problem: `The request has no header ${name}, which idempotencyHeader names`,
    remedy: "send it, or correct the name",
  });
}

function storable(request: Request, name: string): string | null {
  const value = request.headers.get(name);
  if (!value || !repeatsToken(request, value)) return value;
  throw new BrokerError("invalid_request", {
    problem: `The header ${name} holds this request's token, which must not be stored with a message`,
    remedy: "leave it out of header and idempotencyHeader",
  });
}
