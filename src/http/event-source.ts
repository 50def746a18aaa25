/** What an `EventSource` needs of an answer. It reconnects when a stream ends, and never after a status but 200. */
import type { BrokerError } from "../runtime/errors.ts";
import { problemOf, problemResponse } from "./problem.ts";

const STREAM_TYPE = "text/event-stream";

export const STREAM_HEADERS: Readonly<Record<string, string>> = {
  "content-type": STREAM_TYPE,
  "cache-control": "no-store",
  "x-accel-buffering": "no",
};

/** An `EventSource` accepts this type and no other. */
export function isEventSource(request: Request): boolean {
  return request.method === "GET" && request.headers.get("accept") === STREAM_TYPE;
}

export function problemEvent(error: BrokerError): string {
  return `event: problem\ndata: ${JSON.stringify(problemOf(error))}\n\n`;
}

/** To an `EventSource`, a failure that may pass is a stream of one `problem` event, so that it tries again. */
export function failureResponse(request: Request, error: BrokerError): Response {
  const mayPass = error.retryable || error.code === "internal" || error.code === "outcome_unknown";
  if (!mayPass || !isEventSource(request)) return problemResponse(error);
  return new Response(problemEvent(error), { headers: STREAM_HEADERS });
}
