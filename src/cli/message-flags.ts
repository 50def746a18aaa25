/** What a message is given on the command line, whether it is sent now or by a schedule. */
import { Buffer } from "node:buffer";
import process from "node:process";
import * as v from "valibot";
import { bodyTooLarge, LIMITS } from "../api/limits.ts";
import type { ScheduledMessage } from "../api/types.ts";
import { quote } from "../runtime/errors.ts";
import { type Parsed, type SettingTable, wholeNumber } from "../runtime/settings.ts";
import { misuse } from "./misuse.ts";
import { warn } from "./terminal.ts";

export const MESSAGE_FLAGS = {
  key: {
    schema: v.array(v.string()),
    placeholder: "KEY",
    repeatable: true,
    help: "a word to find the message by",
  },
  prop: { schema: v.array(v.string()), placeholder: "NAME=VALUE", repeatable: true, help: "a property" },
  attachment: { schema: v.string(), placeholder: "TEXT", help: "text that travels beside the body" },
  tag: { schema: v.string(), placeholder: "TAG", help: "a label that readers can filter on" },
  orderKey: { schema: v.string(), placeholder: "KEY", help: "messages with one order key share a queue" },
  queue: { schema: wholeNumber(0), placeholder: "N", help: "the queue to send to" },
  contentType: { schema: v.string(), placeholder: "TYPE", help: "the body's media type" },
  priority: {
    schema: wholeNumber(0, LIMITS.priority),
    placeholder: "N",
    help: `from 0 to ${LIMITS.priority}; groups deliver higher ones first (0)`,
  },
} as const satisfies SettingTable;

export function messageOptionsOf(flags: Parsed<typeof MESSAGE_FLAGS>): Omit<ScheduledMessage, "body"> {
  const { key, prop, attachment, tag, orderKey, queue, contentType, priority } = flags;
  const properties = prop && pairsOf("--prop", prop);
  return { keys: key, properties, attachment, tag, orderKey, queue, contentType, priority };
}

/** The values of a flag that is repeated as `NAME=VALUE`. */
export function pairsOf(flag: string, pairs: readonly string[]): Record<string, string> {
  const properties = new Map<string, string>();
  for (const pair of pairs) {
    const at = pair.indexOf("=");
    if (at === -1) throw misuse(`${flag} ${quote(pair)} has no value`, "write it as NAME=VALUE");
    const name = pair.slice(0, at);
    if (properties.has(name)) throw misuse(`${flag} ${quote(name)} is given twice`, "give it once");
    properties.set(name, pair.slice(at + 1));
  }
  return Object.fromEntries(properties);
}

export async function wholeInput(): Promise<Uint8Array> {
  if (process.stdin.isTTY) warn("Reading the body from the terminal; end it with Ctrl-D");
  const chunks: Uint8Array[] = [];
  let totalBytes = 0;
  for await (const chunk of process.stdin) {
    totalBytes += chunk.length;
    if (totalBytes > LIMITS.bodyBytes) throw bodyTooLarge();
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
