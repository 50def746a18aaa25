/** Keeps the pages of other sites from using a visitor's browser to reach the broker. */
import * as v from "valibot";
import { BrokerError, quote } from "../runtime/errors.ts";

/** As a browser spells it: in lower case, with no default port and no final slash. */
export const origin = v.pipe(
  v.string(),
  v.check(
    (text) => text === "*" || (/^https?:\/\/[^/?#@*]+\/?$/i.test(text) && URL.canParse(text)),
    (issue) => `${quote(issue.input)} is not an origin; write it like https://app.example.com, with no path`,
  ),
  v.transform((text) => (text === "*" ? text : new URL(text).origin)),
);

export const hostName = v.pipe(
  v.string(),
  v.regex(
    /^(\*|[\w.-]+(:\d+)?)$/,
    (issue) => `${quote(issue.input)} is not a host name; write it like mq.example.com`,
  ),
  v.transform(nameOf),
);

/** DNS rebinding needs a name whose DNS a stranger controls. `localhost` and IP addresses use no such DNS. */
const UNREBINDABLE = /^(localhost|\d{1,3}(\.\d{1,3}){3}|\[[\da-f:.]+\])(:\d+)?$/i;

function nameOf(host: string): string {
  return host.toLowerCase().replace(/\.?(:\d+)?$/, "");
}

/** HTTP/2 has no `Host`, and its authority is in the URL. */
export function hostOf(request: Request): string {
  return request.headers.get("host") ?? URL.parse(request.url)?.host ?? "";
}

export function isAllowedHost(host: string, allowed: readonly string[]): boolean {
  return UNREBINDABLE.test(host) || allowed.includes("*") || allowed.includes(nameOf(host));
}

export function hostRefusal(host: string, allowed: readonly string[]): BrokerError | undefined {
  if (isAllowedHost(host, allowed)) return undefined;
  return new BrokerError("forbidden", {
    problem: `This broker has no tokens, and does not answer under the name ${quote(host)}`,
    remedy: "use its IP address, or start it with --allow-host and that name, or with --token",
  });
}

/** The scheme is not compared, because a proxy in front may have ended TLS. */
export function originRefusal(from: string, host: string): BrokerError | undefined {
  if (URL.parse(from)?.host === host.toLowerCase()) return undefined;
  return new BrokerError("forbidden", {
    problem: `Pages of ${quote(from)} may not call this broker`,
    remedy: "start it with --allow-origin and that origin",
  });
}
