import { MIB } from "../../runtime/units.ts";
import type { TrackedMessage } from "./group.ts";

/** A text that has left memory: the `errors` record that holds it, and its size. */
export type ErrorLocation = readonly [logOffset: number, bytes: number];

/** Moving a text of this size saves nothing, since its location would take its place. */
const SHORT_TEXT_BYTES = 32;
const MOST_BYTES_IN_MEMORY = 4 * MIB;
/** Each deletion of a segment writes a snapshot, so in a small store large snapshots would crowd messages out. */
const BUDGET_SHARE = 1 / 256;

/** The size of a text as the log holds it: JSON's escapes can make it six times as long. */
export function storedBytesOf(text: string): number {
  return Buffer.byteLength(JSON.stringify(text)) - '""'.length;
}

export function errorBytesOf({ error }: TrackedMessage): number {
  return typeof error === "string" ? storedBytesOf(error) : (error?.[1] ?? 0);
}

/** Counts the error texts that all groups hold in memory, and so write into every snapshot. */
export class ErrorLedger {
  readonly items = new Set<TrackedMessage>();
  #bytes = 0;

  isOverLimit(storeBudgetBytes: number): boolean {
    return this.#bytes > Math.min(MOST_BYTES_IN_MEMORY, storeBudgetBytes * BUDGET_SHARE);
  }

  add(item: TrackedMessage): void {
    const bytes = typeof item.error === "string" ? storedBytesOf(item.error) : 0;
    if (bytes <= SHORT_TEXT_BYTES) return;
    this.items.add(item);
    this.#bytes += bytes;
  }

  /** Call it before the item's error changes. */
  remove(item: TrackedMessage): void {
    if (typeof item.error === "string" && this.items.delete(item)) this.#bytes -= errorBytesOf(item);
  }
}
