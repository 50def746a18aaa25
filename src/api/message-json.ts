import { toBase64 } from "./base64.ts";
import type { Message, MessageJson } from "./types.ts";

/** A byte-order mark is part of the body, so it is kept. */
const exactUtf8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

function bodyJson(bytes: Uint8Array): { body: string } | { bodyBase64: string } {
  try {
    return { body: exactUtf8.decode(bytes) };
  } catch {
    return { bodyBase64: toBase64(bytes) };
  }
}

export function messageJson(message: Message): MessageJson {
  const { id, topic, queue, offset, storedAt, dueAt, keys, tag, orderKey, contentType, properties } = message;
  return {
    id,
    topic,
    queue,
    ...(offset >= 0 && { offset }),
    storedAt,
    ...(dueAt !== undefined && { dueAt }),
    keys,
    ...(tag !== undefined && { tag }),
    ...(orderKey !== undefined && { orderKey }),
    ...(contentType !== undefined && { contentType }),
    properties,
    ...bodyJson(message.body),
  };
}
