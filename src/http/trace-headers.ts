/** Lets a message follow the trace of the request that sent it. The broker needs no SDK for this. */
import { batchWithTrace, type TraceContext, withTrace } from "../api/trace-context.ts";
import type { BatchMessage, SendOptions } from "../api/types.ts";

/** W3C Trace Context: version, trace, parent and flags. Only a version after 00 may have more. */
const TRACEPARENT =
  /^(?!ff|00.{54})[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}(-[!-~]{1,200})?$/;
/** The standard asks that 512 characters be passed on. */
const TRACESTATE = /^[\t -~]{1,512}$/;

export function followingRequest(request: Request, options: SendOptions): SendOptions {
  const trace = traceOf(request);
  return trace ? withTrace(options, trace) : options;
}

/** Not for a frame, which merges the sends of many callers: its request's trace is at best that of one. */
export function batchFollowingRequest(
  request: Request,
  messages: readonly BatchMessage[],
): readonly BatchMessage[] {
  const trace = traceOf(request);
  return trace ? batchWithTrace(messages, trace) : messages;
}

/** A header that is not valid is ignored, as the standard says. */
function traceOf({ headers }: Request): TraceContext | undefined {
  const traceparent = headers.get("traceparent");
  if (traceparent === null || !TRACEPARENT.test(traceparent)) return undefined;
  const tracestate = headers.get("tracestate") ?? "";
  return TRACESTATE.test(tracestate) ? { traceparent, tracestate } : { traceparent };
}
