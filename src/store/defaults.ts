import { GIB } from "../runtime/units.ts";

export const DEFAULT_SEGMENT_BYTES: number = GIB;

/** What a store takes when it is not told, written as a user would write it. The broker's settings show these. */
export const STORE_DEFAULTS = {
  flush: "sync",
  warm: false,
  maxPending: "64MiB",
  retention: "72h",
  deleteWhen: "04",
  whenFull: "refuse",
  cleanDelay: "60s",
  cleanInterval: "10s",
  cleanBatch: 10,
  cleanPause: "100ms",
  forceAfter: "120s",
} as const;

/**
 * Under `sync` both modes promise the same, and a buffer spares the kernel a fault and a write-protection for every
 * page. Under `async`, only a mapping keeps an acknowledged write through `kill -9`.
 */
export function defaultWriteMode(flush: "sync" | "async"): "mapped" | "buffered" {
  return flush === "sync" ? "buffered" : "mapped";
}
