/** Messages as people read them. */
import type { Message } from "../api/types.ts";
import { formatSize } from "../runtime/units.ts";
import { formatTime } from "./terminal.ts";

export function bodyText(message: Message): string {
  return message.toJSON().body ?? binaryText(message.body);
}

export function binaryText(body: Uint8Array): string {
  return `(${formatSize(body.length)} of binary data)`;
}

export function messageLine(message: Message): string {
  const { storedAt, queue, offset, dueAt, tag } = message;
  // A delivery with no offset is a retry from RocketMQ.
  const isDelayed = offset < 0 && dueAt !== undefined && !("receipt" in message);
  const place = isDelayed ? `due ${formatTime(dueAt)}` : `${queue}:${offset}`;
  return `${formatTime(storedAt)}  ${place}  ${tag ? `[${tag}] ` : ""}${bodyText(message)}`;
}

export function shortened(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text;
}
