/** A webhook's sender cannot be told what to put where, so its URL says which of its headers matter. */
import * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";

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
export function keptHeaders({ headers }: Request, names: readonly string[]): Record<string, string> {
  return Object.fromEntries(names.map((name) => [name, headers.get(name)]).filter(([, value]) => value));
}

export function idempotencyKeyOf({ headers }: Request, name: string | undefined): string | undefined {
  const key = headers.get(name ?? "idempotency-key") ?? undefined;
  if (key !== undefined || name === undefined) return key;
  throw new BrokerError("invalid_request", {
    problem: `The request has no header ${name}, which idempotencyHeader names`,
    remedy: "send it, or correct the name",
  });
}
