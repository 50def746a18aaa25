import { BrokerError, messageOf } from "../runtime/errors.ts";
import { logger } from "../runtime/logging.ts";

const log = logger("http");

/** RFC 9457 wants the status's own phrase as the title when the type is `about:blank`. */
const TITLES: Readonly<Record<number, string>> = {
  400: "Bad Request",
  401: "Unauthorized",
  403: "Forbidden",
  404: "Not Found",
  405: "Method Not Allowed",
  409: "Conflict",
  410: "Gone",
  413: "Content Too Large",
  429: "Too Many Requests",
  500: "Internal Server Error",
  502: "Bad Gateway",
  503: "Service Unavailable",
  507: "Insufficient Storage",
};

export function problemOf(
  error: BrokerError,
  status: number = error.status,
): { code: string; detail: string } & Record<string, unknown> {
  const { code, message: detail, retryable, details } = error;
  return { type: "about:blank", title: TITLES[status], status, code, detail, retryable, ...details };
}

export function problemResponse(error: BrokerError, status: number = error.status): Response {
  const headers = {
    "content-type": "application/problem+json",
    ...(status === 401 && { "www-authenticate": "Bearer" }),
    ...(status === 429 && { "retry-after": "1" }),
  };
  return new Response(JSON.stringify(problemOf(error, status)), { status, headers });
}

export function unexpected(method: string, path: string, error: unknown): BrokerError {
  log.error("{method} {path} failed: {reason}", { method, path, reason: messageOf(error), error });
  // Any code but `outcome_unknown` promises that nothing was written, and only a GET can promise that here.
  return new BrokerError(method === "GET" ? "internal" : "outcome_unknown", {
    problem: "The broker failed in a way that it did not expect",
    remedy: "see its log for the cause",
  });
}
