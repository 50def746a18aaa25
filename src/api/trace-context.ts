/** A message carries its trace in its properties, so every release, delay, retry and protocol keeps it. */
import { isPlainObject } from "./arguments.ts";
import { bodyBytes } from "./body.ts";
import { LIMITS } from "./limits.ts";
import { FIELD_NAMES } from "./message-fields.ts";
import type { BatchMessage, SendOptions } from "./types.ts";

/** The properties to add, such as `traceparent`. */
export type TraceContext = Readonly<Record<string, string>>;

const MEMBERS = [...FIELD_NAMES, "body"] as const;
/** Room for the content type that a body implies, and for an attachment's length. */
const IMPLIED_BYTES = 48;

/**
 * Adds a trace to options that have none. Tracing must not change whether or how a send is refused, so options that
 * are invalid, or that the trace could take over a limit, come back as they are.
 */
export function withTrace<Options extends SendOptions | undefined>(
  options: Options,
  trace: TraceContext,
): Options {
  const traced = tracedCopy(options === undefined ? {} : options, trace);
  return traced && mostPropertiesBytes(traced) <= LIMITS.propertiesBytes ? (traced as Options) : options;
}

/** `withTrace` for each message, unless that could take the batch over its limit. */
export function batchWithTrace(
  messages: readonly BatchMessage[],
  trace: TraceContext,
): readonly BatchMessage[] {
  if (!Array.isArray(messages) || messages.length > LIMITS.batchMessages) return messages;
  const traced: BatchMessage[] = [];
  let bytes = 0;
  for (const message of messages) {
    const each: BatchMessage = message && withTrace(message, trace);
    if (isPlainObject(each))
      bytes += bytesOf(each.body) + bytesOf(each.attachment ?? "") + mostPropertiesBytes(each);
    if (bytes > LIMITS.batchBytes) return messages;
    traced.push(each);
  }
  return traced;
}

function tracedCopy(options: SendOptions, trace: TraceContext): SendOptions | undefined {
  if (!isPlainObject(options)) return undefined;
  const { properties = {} } = options;
  if (!isPlainObject(properties) || "traceparent" in properties) return undefined;
  const copy: Record<string, unknown> = { ...options };
  // A spread leaves out what an instance of a class inherits.
  for (const name of MEMBERS) if (name in options) copy[name] = options[name];
  copy.properties = { ...trace, ...properties };
  return copy;
}

/** As JSON, each option takes more room than it does in the store. */
function mostPropertiesBytes(options: SendOptions): number {
  return IMPLIED_BYTES + bytesOf({ ...options, body: undefined, attachment: undefined });
}

/** What cannot be stored counts as nothing, since the send will refuse it. */
function bytesOf(value: BatchMessage["body"]): number {
  try {
    return bodyBytes(value).length;
  } catch {
    return 0;
  }
}
