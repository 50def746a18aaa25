import { GIB } from "../runtime/units.ts";

export const DEFAULT_SEGMENT_BYTES: number = GIB;

/** What a store takes when it is not told, written as a user would write it. The broker's settings show these. */
export const STORE_DEFAULTS = {
  flush: "sync",
  writeMode: "mapped",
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
