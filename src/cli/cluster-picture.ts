/** A cluster's brokers and shards, as text. */
import { MOVE_REASONS } from "../api/move-reasons.ts";
import type { ClusterInfo, ClusterSettings, ShardInfo } from "../api/types.ts";
import { formatSize } from "../runtime/units.ts";
import { flagOf } from "./spelling.ts";
import { columns, type Row } from "./table.ts";
import { formatTime } from "./terminal.ts";

/** As `set` takes them. */
export function spelled(settings: ClusterSettings): [string, string][] {
  return Object.entries(settings).map(([name, value]) => [flagOf(name).slice("--".length), String(value)]);
}

function troubleOf(
  { leader, inSync, lag, movingTo, moveReason, fullerOn }: ShardInfo,
  { brokers, settings }: ClusterInfo,
): string {
  const working = brokers.filter(({ id }) => inSync.includes(id)).length;
  if (leader === null && working > 0)
    return "its copy in sync is starting, or is damaged; see that broker's log";
  if (leader === null)
    return inSync.length > 0 ? "waits for a broker that is in sync" : "waits for its brokers";
  if (fullerOn) return `its leader lacks acknowledged writes, which are on ${fullerOn}`;
  // A leader with too few copies may give no lag. A new shard has none in sync until its followers reach the leader.
  if (working < Number(settings.minInSync) && (lag || inSync.length > 0))
    return "too few copies to take writes";
  if (!lag) return "its leader does not answer";
  return movingTo ? `moving to ${movingTo}${moveReason ? `, ${MOVE_REASONS[moveReason]}` : ""}` : "";
}

function brokerRows({ controller, brokers, away = [], shards }: ClusterInfo): Row[] {
  const listed = [...brokers, ...away];
  // A broker of an older release does not list those that are away.
  const unlisted = new Set(shards.flatMap(({ replicas }) => replicas)).difference(
    new Set(listed.map(({ id }) => id)),
  );
  const hasZones = listed.some(({ zone }) => zone !== undefined);
  const all: typeof listed = [...listed, ...Array.from(unlisted, (id) => ({ id, url: "not running" }))];
  const rows = all
    .sort((a, b) => a.id - b.id)
    .map(({ id, url, zone = "-", draining }) => {
      const copies = shards.filter(({ replicas }) => replicas.includes(id)).length;
      const since = away.find((each) => each.id === id)?.since;
      const remarks = [
        id === controller && "controller",
        since !== undefined && `not running since ${formatTime(since)}`,
        draining && (copies > 0 ? "draining" : "drained"),
      ];
      const leads = shards.filter(({ leader }) => leader === id).length;
      return [id, url, ...(hasZones ? [zone] : []), leads, copies, remarks.filter(Boolean).join(", ")];
    });
  return [["BROKER", "URL", ...(hasZones ? ["ZONE"] : []), "LEADS", "COPIES", ""], ...rows];
}

export function picture(info: ClusterInfo): string[] {
  const { shards, settings, zookeeper } = info;
  const shardRows = shards.map((shard) => [
    shard.id,
    shard.leader ?? "none",
    shard.epoch,
    shard.replicas.join(),
    shard.inSync.toSorted((a, b) => a - b).join() || "none",
    shard.lag ? formatSize(Math.max(0, ...shard.lag.map(({ bytes }) => bytes))) : "unknown",
    troubleOf(shard, info),
  ]);
  const remarks = {
    none: ["This broker runs alone."],
    unreachable: ["This broker cannot reach ZooKeeper, so this is what it last knew."],
    connected: shards.length === 0 ? [`The shards are placed once ${settings.replicas} brokers run.`] : [],
  };
  return [
    ...columns(brokerRows(info)),
    "",
    ...columns([["SHARD", "LEADER", "EPOCH", "REPLICAS", "IN SYNC", "LAG", ""], ...shardRows]),
    "",
    ...columns([
      [
        spelled(settings)
          .map((pair) => pair.join("="))
          .join(" "),
      ],
    ]),
    ...remarks[zookeeper],
  ];
}
