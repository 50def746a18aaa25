import type { BrokerError } from "../runtime/errors.ts";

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

export function problemResponse(error: BrokerError, status: number = error.status): Response {
  const { code, message: detail, retryable, details } = error;
  const problem = { type: "about:blank", title: TITLES[status], status, code, detail, retryable, ...details };
  const headers = {
    "content-type": "application/problem+json",
    ...(status === 429 && { "retry-after": "1" }),
  };
  return new Response(JSON.stringify(problem), { status, headers });
}
