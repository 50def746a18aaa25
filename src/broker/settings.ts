import process from "node:process";
import {
  choice,
  duration,
  hours,
  type Parsed,
  type SettingTable,
  size,
  toggle,
  wholeNumber,
} from "../runtime/settings.ts";
import { type Duration, GIB, KIB, type Size } from "../runtime/units.ts";
import { STORE_DEFAULTS } from "../store/defaults.ts";
import type { StoreOptions } from "../store/options.ts";

/** What a broker can be told. Flags, variables, the settings file, the help and `open` all come from here. */
export const BROKER_SETTINGS = {
  flush: {
    schema: choice("sync", "async"),
    placeholder: "sync|async",
    default: STORE_DEFAULTS.flush,
    help: "acknowledge after the disk has flushed, or before",
  },
  writeMode: {
    schema: choice("mapped", "buffered"),
    placeholder: "mapped|buffered",
    // APFS is copy-on-write, where no reservation keeps a mapped write from SIGBUS on a full disk.
    ...(process.platform === "darwin" && { default: "buffered" }),
    help: "append into the mapping, or through a write buffer (the default, except with --flush async on Linux)",
  },
  warm: {
    schema: toggle(),
    default: STORE_DEFAULTS.warm,
    help: "allocate each whole segment ahead and lock it in memory",
  },
  segmentSize: {
    schema: size(4 * KIB, GIB),
    placeholder: "SIZE",
    help: "size of a log segment in a new store (1GiB); an existing store keeps its own",
  },
  maxPending: {
    schema: size(4 * KIB, GIB),
    placeholder: "SIZE",
    default: STORE_DEFAULTS.maxPending,
    help: "how much may wait for the disk before sends are held back, then refused as overloaded",
  },
  retention: {
    schema: duration(1),
    placeholder: "DURATION",
    help: `how long messages are kept, consumed or not, unless their topic has its own (${STORE_DEFAULTS.retention}); the store remembers it`,
  },
  deleteWhen: {
    schema: hours(),
    placeholder: "HOURS",
    default: STORE_DEFAULTS.deleteWhen,
    help: 'the local hours in which expired segments are deleted, such as 04, "04;16" or any',
  },
  maxSize: {
    schema: size(64 * KIB),
    placeholder: "SIZE",
    help: "the store is full when it takes more disk than this",
  },
  minFree: {
    schema: size(0),
    placeholder: "SIZE",
    help: "the store is full when its volume has less free than this (1GiB, or 5% if that is less)",
  },
  whenFull: {
    schema: choice("refuse", "drop-oldest"),
    placeholder: "refuse|drop-oldest",
    default: STORE_DEFAULTS.whenFull,
    help: "when deleting what has expired is not enough: refuse sends, or delete unexpired messages",
  },
  keepUnconsumed: {
    schema: toggle(),
    help: "never delete a message that some group has yet to settle; the store remembers it until --no-keep-unconsumed",
  },
  maxHeld: {
    schema: size(0),
    placeholder: "SIZE",
    help: "quota for delayed and prepared messages and old retries and dead letters (1GiB, or a quarter of the store)",
  },
  autoCreateTopics: {
    schema: toggle(),
    default: true,
    help: "let a first send or a new group make its topic; with --no-auto-create-topics, an unknown name is refused",
  },
  dedupWindow: {
    schema: duration(1),
    placeholder: "DURATION",
    default: "24h",
    help: "how long an idempotency key is remembered",
  },
  transactionTimeout: {
    schema: duration(1),
    placeholder: "DURATION",
    default: "15m",
    help: "how long a prepared message may stay open before it is rolled back",
  },
  cleanDelay: {
    schema: duration(),
    placeholder: "DURATION",
    default: STORE_DEFAULTS.cleanDelay,
    help: "from the start to the cleaner's first run",
  },
  cleanInterval: {
    schema: duration(1),
    placeholder: "DURATION",
    default: STORE_DEFAULTS.cleanInterval,
    help: "between the cleaner's runs",
  },
  cleanBatch: {
    schema: wholeNumber(1),
    placeholder: "COUNT",
    default: STORE_DEFAULTS.cleanBatch,
    help: "the most segments that one run deletes",
  },
  cleanPause: {
    schema: duration(),
    placeholder: "DURATION",
    default: STORE_DEFAULTS.cleanPause,
    help: "between two deletions",
  },
  forceAfter: {
    schema: duration(),
    placeholder: "DURATION",
    default: STORE_DEFAULTS.forceAfter,
    help: "how long a reader may hold on to a segment that is due for deletion",
  },
} as const satisfies SettingTable;

export type BrokerSettings = Parsed<typeof BROKER_SETTINGS>;

export function storeOptionsOf(settings: BrokerSettings): StoreOptions {
  const { flush, writeMode, warm, whenFull, cleanBatch } = settings;
  return {
    flush,
    writeMode,
    warm,
    whenFull,
    cleanBatch,
    segmentBytes: settings.segmentSize,
    maxPendingBytes: settings.maxPending,
    retentionMs: settings.retention,
    deleteHours: settings.deleteWhen,
    maxSizeBytes: settings.maxSize,
    minFreeBytes: settings.minFree,
    cleanDelayMs: settings.cleanDelay,
    cleanIntervalMs: settings.cleanInterval,
    cleanPauseMs: settings.cleanPause,
    forceAfterMs: settings.forceAfter,
  };
}

export interface BrokerOptions {
  /** `"sync"` (the default) acknowledges after the disk has flushed; `"async"` before. */
  readonly flush?: "sync" | "async" | undefined;
  /** `"buffered"` is for copy-on-write file systems. It is the default, except with `flush: "async"` on Linux. */
  readonly writeMode?: "mapped" | "buffered" | undefined;
  /** Allocate each whole segment ahead and lock it in memory. */
  readonly warm?: boolean | undefined;
  /** For a new store; the default is 1 GiB. An existing store keeps its own. */
  readonly segmentSize?: Size | undefined;
  /** How much may wait for the disk before sends are held back. The default is 64 MiB. */
  readonly maxPending?: Size | undefined;
  /** How long messages are kept, consumed or not. The store remembers it; a new one's is 72 hours. */
  readonly retention?: Duration | undefined;
  /** The local hours in which expired segments are deleted: `"04"` (the default), `"04;16"` or `"any"`. */
  readonly deleteWhen?: string | number | undefined;
  /** The store is full when it takes more disk than this. */
  readonly maxSize?: Size | undefined;
  /** The store is full when its volume has less free than this: by default 1 GiB, or 5 % if that is less. */
  readonly minFree?: Size | undefined;
  /** When deleting what has expired is not enough. The default is `"refuse"`. */
  readonly whenFull?: "refuse" | "drop-oldest" | undefined;
  /** Never delete a message that some group has yet to settle. The store remembers it until it is `false`. */
  readonly keepUnconsumed?: boolean | undefined;
  /** The quota for what is copied forward past retention: 1 GiB, or a quarter of the store if that is less. */
  readonly maxHeld?: Size | undefined;
  /** With `false`, only `putTopic` makes a topic, and a send or a group on an unknown name is `topic_not_found`. */
  readonly autoCreateTopics?: boolean | undefined;
  /** How long an idempotency key is remembered: 24 hours, or less if its message leaves the disk sooner. */
  readonly dedupWindow?: Duration | undefined;
  /** How long a prepared message may stay open before it is rolled back: 15 minutes. */
  readonly transactionTimeout?: Duration | undefined;
  /** From the start to the cleaner's first run: 60 s. */
  readonly cleanDelay?: Duration | undefined;
  /** Between the cleaner's runs: 10 s. */
  readonly cleanInterval?: Duration | undefined;
  /** The most segments that one run deletes: 10. */
  readonly cleanBatch?: number | undefined;
  /** Between two deletions: 100 ms. */
  readonly cleanPause?: Duration | undefined;
  /** How long a reader may hold on to a segment that is due for deletion: 120 s. */
  readonly forceAfter?: Duration | undefined;
}
