/** An attachment is stored after the body, in the same field of the record. A property gives its length. */
import { invalid } from "../../api/arguments.ts";
import { attachmentTooLarge, LIMITS } from "../../api/limits.ts";
import { PROPERTY } from "../../api/record/properties.ts";
import { quote } from "../../runtime/errors.ts";
import type { Draft } from "../../store/format/encoder.ts";

/** Gives its length as stored. */
export function checkAttachment(attachment: string): number {
  if (typeof attachment !== "string")
    throw invalid(`attachment is ${quote(attachment)}, which is not text`, "pass a string");
  if (attachment.length > LIMITS.bodyBytes) throw attachmentTooLarge();
  if (attachment.isWellFormed()) return Buffer.byteLength(attachment);
  throw invalid(
    "attachment holds half of a surrogate pair, which UTF-8 cannot store",
    "send whole characters",
  );
}

export function withAttachment(body: string | Uint8Array, attachment: string): string | Uint8Array {
  return typeof body === "string" ? body + attachment : Buffer.concat([body, Buffer.from(attachment)]);
}

export function hasAttachment(draft: Draft): boolean {
  return draft.properties?.has(PROPERTY.attachment) ?? false;
}

/** The body as its sender gave it. */
export function sentBodyOf({ body, bodyBytes, properties }: Draft): Uint8Array {
  const bytes = typeof body === "string" ? Buffer.from(body) : body;
  return bytes.subarray(0, bodyBytes - Number(properties?.get(PROPERTY.attachment) ?? 0));
}
