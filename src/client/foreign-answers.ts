/** Describes an answer that no broker wrote: a proxy's, or that of another server at the URL. */
import { BrokerError, quote } from "../runtime/errors.ts";
import { formatSize } from "../runtime/units.ts";
import type { Answer } from "./carrier.ts";

const REMEDIES: Readonly<Record<number, string>> = {
  401: "give the proxy the credentials that it asks for",
  403: "let the proxy pass this request on",
  407: "put the proxy's credentials in its URL",
  429: "raise the proxy's limit on requests",
  502: "check that `keelmq serve` is running, and that the proxy has its address",
  503: "check that `keelmq serve` is running, and that the proxy has its address",
  504: "check the broker, and let the proxy wait longer than a poll does (proxy_read_timeout in nginx)",
};

export interface ForeignAnswer {
  readonly reason: string;
  /** Undefined if the status suggests none. */
  readonly remedy: string | undefined;
  readonly details: { readonly proxyStatus: number };
}

export function foreignAnswer({ status, headers }: Answer, text: string): ForeignAnswer {
  const server = headers.get("server");
  const who = `a proxy or another server${server ? ` (${quote(server)})` : ""}`;
  const gist = (/<title>([^<]*)/i.exec(text)?.[1] ?? text).trim();
  return {
    reason: `${who} answered HTTP ${status}${gist && ` ${quote(gist)}`}, which is not keelmq's answer`,
    remedy: REMEDIES[status],
    details: { proxyStatus: status },
  };
}

export function tooLargeForProxy(
  base: string,
  body: string | Uint8Array | undefined,
  { reason, details }: ForeignAnswer,
): BrokerError {
  const bytes = typeof body === "string" ? new TextEncoder().encode(body).length : (body?.length ?? 0);
  return new BrokerError("too_large", {
    problem: `A request of ${formatSize(bytes)} is too large for what stands before the broker at ${base}: ${reason}`,
    remedy: "raise the proxy's limit (client_max_body_size in nginx), or send less at once",
    details,
  });
}

/** The broker saw nothing of such a request, so its parts can be sent in its place. */
export function isTooLargeForProxy(error: unknown): boolean {
  return error instanceof BrokerError && error.details.proxyStatus === 413;
}
