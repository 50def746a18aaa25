import { MIB } from "../../runtime/units.ts";
import type { TrackedMessage } from "./group.ts";

/** A text that has left memory: the `errors` record that holds it, and its size. */
export type ErrorLocation = readonly [logOffset: number, bytes: number];

/** Moving a text of this length saves nothing, since its location would take its place. */
const SHORT_TEXT_LENGTH = 32;
const MOST_BYTES_IN_MEMORY = 4 * MIB;

export function errorBytesOf({ error }: TrackedMessage): number {
  return typeof error === "string" ? Buffer.byteLength(error) : (error?.[1] ?? 0);
}

/** Counts the error texts that all groups hold in memory, and so write into every snapshot. */
export class ErrorLedger {
  readonly items = new Set<TrackedMessage>();
  #bytes = 0;

  get isOverLimit(): boolean {
    return this.#bytes > MOST_BYTES_IN_MEMORY;
  }

  add(item: TrackedMessage): void {
    if (typeof item.error !== "string" || item.error.length <= SHORT_TEXT_LENGTH) return;
    this.items.add(item);
    this.#bytes += errorBytesOf(item);
  }

  /** Call it before the item's error changes. */
  remove(item: TrackedMessage): void {
    if (typeof item.error === "string" && this.items.delete(item)) this.#bytes -= errorBytesOf(item);
  }
}
