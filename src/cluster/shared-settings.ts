/** The settings that can be changed for a whole cluster. They take the place of each broker's own. */

import type { ClusterAdmin } from "../api/cluster-types.ts";
import { BROKER_SETTINGS, type BrokerSettings } from "../broker/settings.ts";
import { BrokerError } from "../runtime/errors.ts";
import { parseSettings, type SettingTable } from "../runtime/settings.ts";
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

/** One that only a newer release knows is left out. */
export function settingsFor(own: BrokerSettings, { settings }: Config): BrokerSettings {
  const known = Object.fromEntries(Object.entries(settings).filter(([name]) => Object.hasOwn(SHARED, name)));
  const parsed = Object.entries(parseSettings(SHARED, known)).filter(([, value]) => value !== undefined);
  return { ...own, ...Object.fromEntries(parsed) };
}

export function changedConfig(
  config: Config,
  changes: Parameters<ClusterAdmin["configure"]>[0],
  shards: Iterable<ShardState>,
): Config {
  const parsed = parseSettings({ ...SHARED, ...SHAPE_SETTINGS }, changes);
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
