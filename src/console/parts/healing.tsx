/** What a cluster has lost, and what it is doing about it. */
import type { JSX } from "preact";
import { MOVE_REASONS } from "../../api/move-reasons.ts";
import type { AwayBrokerInfo, ClusterInfo, ShardInfo } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { fromNow, legible } from "../format.ts";
import { Card, type Column, Table } from "./layout.tsx";

export function MissingBrokers({
  info: { away, shards, settings },
}: {
  info: ClusterInfo;
}): JSX.Element | null {
  if (!away) return null;
  const columns: Column<AwayBrokerInfo>[] = [
    { title: "Broker", cell: ({ id }) => <span class="alarming">{id}</span> },
    { title: "URL", kind: "fill", cell: ({ url }) => legible(url) },
    { title: "Zone", kind: "wide short", cell: ({ zone }) => legible(zone ?? "–") },
    { title: "Went missing", kind: "number", cell: ({ since }) => fromNow(since) },
    {
      title: "Copies",
      kind: "number",
      cell: ({ id }) => shards.filter(({ replicas }) => replicas.includes(id)).length,
    },
  ];
  return (
    <Card title="Missing">
      <Table columns={columns} rows={away} keyOf={({ id }) => id} />
      <p class="footnote">
        {/^never$/i.test(`${settings.replaceAfter}`)
          ? "replace-after is never, so their copies are made again only if you drain them."
          : "Once a broker has been away for replace-after, its copies are made again on others, if any can take them."}
      </p>
    </Card>
  );
}

/** The most that one of the shard's new copies has yet to fetch. */
function leftToCopy({ lag, inSync, movingTo = [] }: ShardInfo): string {
  const behind = lag?.filter(({ broker }) => movingTo.includes(broker) && !inSync.includes(broker)) ?? [];
  return behind.length > 0 ? formatSize(Math.max(...behind.map(({ bytes }) => bytes))) : "–";
}

const MOVE_COLUMNS: readonly Column<ShardInfo>[] = [
  { title: "Shard", cell: ({ id }) => id },
  {
    title: "Move",
    kind: "fill wrapped",
    cell: ({ movingTo = [], moveReason }) =>
      `To brokers ${movingTo.join(", ")}, ${moveReason ? MOVE_REASONS[moveReason] : "as an operator asked"}`,
  },
  { title: "Left to copy", kind: "number", cell: leftToCopy },
];

export function Healing({ info }: { info: ClusterInfo }): JSX.Element | null {
  const moving = info.shards.filter(({ movingTo }) => movingTo);
  if (moving.length === 0) return null;
  return (
    <Card title="Healing and moves">
      <Table columns={MOVE_COLUMNS} rows={moving} keyOf={({ id }) => id} />
    </Card>
  );
}
