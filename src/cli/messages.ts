/** Messages as people read them. */
import type { Message } from "../api/types.ts";
import { formatSize } from "../runtime/units.ts";
import { formatTime } from "./terminal.ts";

export function bodyText(message: Message): string {
  return message.toJSON().body ?? `(${formatSize(message.body.length)} of binary data)`;
}

export function messageLine(message: Message): string {
  const { storedAt, queue, offset, tag } = message;
  return `${formatTime(storedAt)}  ${queue}:${offset}  ${tag ? `[${tag}] ` : ""}${bodyText(message)}`;
}

export function shortened(text: string, length: number): string {
  return text.length > length ? `${text.slice(0, length - 1).toWellFormed()}…` : text;
}
