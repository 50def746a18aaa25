/** What a store is told, and by whom it is used. */
import { type Clock, systemClock } from "../runtime/clock.ts";
import { SteadyClock } from "../runtime/steady-clock.ts";
import { parseDuration, parseSize } from "../runtime/units.ts";
import { defaultWriteMode, STORE_DEFAULTS } from "./defaults.ts";
import type { StorePaths } from "./directory.ts";
import type { Disk } from "./disk/disk.ts";
import { realDisk } from "./disk/real-disk.ts";
import type { MigratingStore, ReplicatedStore } from "./message-store.ts";
import type { Replication } from "./replication/replication.ts";
import type { Keeper } from "./retention/keeper.ts";
import { queueFileBytesWithin, type RetentionOptions } from "./retention/policy.ts";

/** Reads RocketMQ's files while nothing has been changed. What it returns runs once the store takes appends. */
export type Importer = (disk: Disk, paths: StorePaths) => Promise<(store: MigratingStore) => Promise<void>>;

export interface StoreReplication extends Replication {
  /** Called before the first append, since opening waits for that append to be replicated. */
  attach(store: ReplicatedStore): void;
}

/** The settings of `open` that concern the store, with sizes in bytes and durations in milliseconds. */
export interface StoreOptions extends Partial<RetentionOptions> {
  /** `"sync"` (the default) acknowledges after the disk has flushed; `"async"` before. */
  readonly flush?: "sync" | "async";
  /** Whether appends go into the mapping, or through a write buffer. */
  readonly writeMode?: "mapped" | "buffered" | undefined;
  /** Allocate each whole segment ahead and lock it in memory. */
  readonly warm?: boolean;
  /** For a new store. */
  readonly segmentBytes?: number | undefined;
  /** For a new store: a multiple of 20. */
  readonly queueFileBytes?: number | undefined;
  /** How much may wait for the disk before writes are held back. The default is 64 MiB. */
  readonly maxPendingBytes?: number;
  readonly disk?: Disk;
  readonly clock?: Clock;
  /** Called if RocketMQ had the store last. */
  readonly importer?: Importer;
  /** The other replicas, for a shard's leader. It needs the `sync` flush. */
  readonly copies?: StoreReplication | undefined;
}

export type Settings = Required<Pick<StoreOptions, "flush" | "warm" | "maxPendingBytes" | "disk">> &
  RetentionOptions &
  StoreOptions & { readonly clock: SteadyClock; readonly writeMode: "mapped" | "buffered" };

/** Whoever a store is started for. */
export interface StoreUser extends Keeper {
  /** Called whenever readers may have more to see. */
  onHighWater(): void;
}

export function settingsOf(options: StoreOptions): Settings {
  const {
    maxPending,
    retention: _,
    deleteWhen,
    cleanDelay,
    cleanInterval,
    cleanPause,
    forceAfter,
    ...plain
  } = STORE_DEFAULTS;
  return {
    ...plain,
    writeMode: defaultWriteMode(options.flush ?? plain.flush),
    maxPendingBytes: parseSize(maxPending, "maxPending"),
    deleteHours: [Number(deleteWhen)],
    cleanDelayMs: parseDuration(cleanDelay, "cleanDelay"),
    cleanIntervalMs: parseDuration(cleanInterval, "cleanInterval"),
    cleanPauseMs: parseDuration(cleanPause, "cleanPause"),
    forceAfterMs: parseDuration(forceAfter, "forceAfter"),
    queueFileBytes: queueFileBytesWithin(options.maxSizeBytes),
    disk: realDisk,
    ...Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined)),
    clock: SteadyClock.over(options.clock ?? systemClock),
  };
}
