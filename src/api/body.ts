import { BrokerError, messageOf } from "../runtime/errors.ts";
import { warnOnce } from "../runtime/warnings.ts";
import { isWorthSearching, jsonLossIn, placeOf, whyRefused } from "./json-losses.ts";
import { JsonText } from "./json-text.ts";
import { bodyTooLarge, LIMITS } from "./limits.ts";
import type { Body } from "./types.ts";

const encoder = new TextEncoder();

/** A body's JSON as it was when `fixBody` was called, or the error that storing it would have given. */
class FixedValue {
  readonly #outcome: Uint8Array | BrokerError;

  constructor(outcome: Uint8Array | BrokerError) {
    this.#outcome = outcome;
  }

  get byteLength(): number {
    return this.#outcome instanceof BrokerError ? 0 : this.#outcome.length;
  }

  get bytes(): Uint8Array {
    if (this.#outcome instanceof BrokerError) throw this.#outcome;
    return this.#outcome;
  }
}

export type FixedBody = string | Uint8Array | FixedValue;

/** Takes a snapshot of a body, so that its caller can change or reuse it while the send waits. */
export function fixBody(body: Body): FixedBody {
  if (typeof body === "string" || body === undefined) return body;
  try {
    const content = textOrBytes(body);
    if (content.length > LIMITS.bodyBytes) throw bodyTooLarge();
    return typeof content === "string" ? new FixedValue(encoder.encode(content)) : new Uint8Array(content);
  } catch (error) {
    if (!(error instanceof BrokerError)) throw error;
    return new FixedValue(error);
  }
}

/** The content type that a body gets when its sender names none. */
export function impliedContentType(body: Body): string | undefined {
  const raw = typeof body === "string" || ArrayBuffer.isView(body) || body instanceof ArrayBuffer;
  return raw ? undefined : "application/json";
}

/** A body as the text or the bytes that will be stored. */
export function textOrBytes(body: Body): string | Uint8Array {
  if (body instanceof Uint8Array || typeof body === "string") return body;
  if (ArrayBuffer.isView(body)) return new Uint8Array(body.buffer, body.byteOffset, body.byteLength);
  if (body instanceof ArrayBuffer) return new Uint8Array(body);
  if (body instanceof JsonText) return body.text;
  return body instanceof FixedValue ? body.bytes : jsonOf(body);
}

export function bodyBytes(body: Body): Uint8Array {
  const content = textOrBytes(body);
  return typeof content === "string" ? encoder.encode(content) : content;
}

export function jsonOf(body: unknown, name: "body" | "data" = "body"): string {
  let reason: string;
  try {
    const json: string | undefined = JSON.stringify(body);
    const loss = json !== undefined && isWorthSearching(json) ? jsonLossIn(body) : undefined;
    if (json === undefined) reason = `it is ${typeof body}`;
    else if (!loss) return json;
    else {
      const refusal = whyRefused(loss, json, name);
      if (refusal === undefined) {
        warnOnce(
          "JSON loss",
          `A message's ${placeOf(loss, name)} is ${loss.kind}, which JSON stores as ${loss.storedAs}`,
          loss.kind,
        );
        return json;
      }
      reason = refusal;
    }
  } catch (error) {
    reason = messageOf(error);
  }
  throw new BrokerError("invalid_request", {
    problem: `The ${name} cannot be stored as JSON: ${reason}`,
    remedy: `pass ${name === "body" ? "a Uint8Array, a string or " : ""}plain data, such as [...set] or Object.fromEntries(map)`,
  });
}
