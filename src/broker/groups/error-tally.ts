import { MIB } from "../../runtime/units.ts";
import type { MessageState } from "./saved-messages.ts";

/** Moving a text of this size saves nothing, since its location would be as large. */
const SHORT_TEXT_BYTES = 32;
const MOST_BYTES_IN_MEMORY = 4 * MIB;
/** Each deletion of a segment writes a snapshot, so in a small store large snapshots would crowd messages out. */
const BUDGET_SHARE = 1 / 256;

/** The size of a text as the log holds it: JSON's escapes can make it six times as long. */
export function storedBytesOf(text: string): number {
  return Buffer.byteLength(JSON.stringify(text)) - '""'.length;
}

export function errorBytesOf({ error }: MessageState): number {
  return typeof error === "string" ? storedBytesOf(error) : (error?.[1] ?? 0);
}

/** Counts the error texts that all groups hold in memory, and so write into every snapshot. */
export class ErrorTally<Message extends MessageState> {
  readonly messages = new Set<Message>();
  #bytes = 0;

  isOverLimit(storeBudgetBytes: number): boolean {
    return this.#bytes > Math.min(MOST_BYTES_IN_MEMORY, storeBudgetBytes * BUDGET_SHARE);
  }

  add(message: Message): void {
    const bytes = typeof message.error === "string" ? storedBytesOf(message.error) : 0;
    if (bytes <= SHORT_TEXT_BYTES) return;
    this.messages.add(message);
    this.#bytes += bytes;
  }

  /** Call it before the message's error changes. */
  remove(message: Message): void {
    if (typeof message.error === "string" && this.messages.delete(message))
      this.#bytes -= errorBytesOf(message);
  }
}
