/** The settings that can be changed for a whole cluster. They take the place of each broker's own. */

import * as v from "valibot";
import type { ClusterAdmin } from "../api/cluster-types.ts";
import { BROKER_SETTINGS, type BrokerSettings } from "../broker/settings.ts";
import { BrokerError } from "../runtime/errors.ts";
import { duration, parseSettings, type SettingTable } from "../runtime/settings.ts";
import { portableDuration } from "../runtime/units.ts";
import { SHAPE_SETTINGS } from "./settings.ts";
import type { Config, ShardState } from "./zookeeper/nodes.ts";

const SHARED_NAMES = [
  "retention",
  "deleteWhen",
  "maxSize",
  "minFree",
  "whenFull",
  "keepUnconsumed",
  "maxHeld",
  "autoCreateTopics",
  "dedupWindow",
  "transactionTimeout",
] as const;

const SHARED: SettingTable = Object.fromEntries(
  SHARED_NAMES.map((name) => [name, { ...BROKER_SETTINGS[name], default: undefined }]),
);

const never = v.pipe(
  v.string(),
  v.transform(() => Number.POSITIVE_INFINITY),
);

/** These are the controller's, and no store is opened again for them. */
const CONTROL_SETTINGS = {
  replaceAfter: {
    schema: v.lazy((given) => (String(given).trim().toLowerCase() === "never" ? never : duration(1000))),
    default: "10m",
    help: "how long a broker may be away before its copies are made again on others",
  },
} as const satisfies SettingTable;

/** The shared settings that a store is opened with. One that only a newer release knows is left out. */
export function storeSettingsIn({ settings }: Config): Config["settings"] {
  return Object.fromEntries(Object.entries(settings).filter(([name]) => Object.hasOwn(SHARED, name)));
}

export function settingsFor(own: BrokerSettings, config: Config): BrokerSettings {
  const parsed = Object.entries(parseSettings(SHARED, storeSettingsIn(config)));
  return { ...own, ...Object.fromEntries(parsed.filter(([, value]) => value !== undefined)) };
}

/** Infinite for `never`. */
export function replaceAfterMs({ settings: { replaceAfter } }: Config): number {
  return parseSettings(CONTROL_SETTINGS, { replaceAfter }).replaceAfter;
}

export function changedConfig(
  config: Config,
  changes: Parameters<ClusterAdmin["configure"]>[0],
  shards: Iterable<ShardState>,
): Config {
  const parsed = parseSettings({ ...SHARED, ...CONTROL_SETTINGS, ...SHAPE_SETTINGS }, changes);
  const settings = Object.entries({ ...config.settings, ...changes }).filter(
    ([name, value]) => value !== null && value !== undefined && !Object.hasOwn(SHAPE_SETTINGS, name),
  );
  const next = {
    shards: parsed.shards ?? config.shards,
    replicas: parsed.replicas ?? config.replicas,
    minInSync: parsed.minInSync ?? config.minInSync,
    // Brokers of an older release read these too.
    settings: Object.fromEntries(
      settings.map(([name, value]) => [name, portableDuration(value, name)]),
    ) as Config["settings"],
  };
  const fewestReplicas = Math.min(next.replicas, ...Array.from(shards, ({ replicas }) => replicas.length));
  if (next.shards < config.shards) {
    throw new BrokerError("invalid_setting", {
      problem: `The cluster has ${config.shards} shards, and fewer would hide topics`,
      remedy: "keep that many, or add more",
    });
  }
  if (next.minInSync > fewestReplicas) {
    throw new BrokerError("invalid_setting", {
      problem: `A shard with ${fewestReplicas} replicas could never have ${next.minInSync} in sync`,
      remedy: "lower minInSync, or first give the shards more replicas",
    });
  }
  return next;
}
