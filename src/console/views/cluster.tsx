import type { JSX } from "preact";
import type { ClusterBrokerInfo, ClusterInfo, ShardInfo } from "../../client/index.ts";
import { formatSize } from "../../runtime/units.ts";
import { counted, joined, legible } from "../format.ts";
import { REFRESH_MS, useLoaded } from "../loading.ts";
import { Healing, MissingBrokers } from "../parts/healing.tsx";
import { Answer, Card, type Column, Empty, Facts, Heading, Problem, Table } from "../parts/layout.tsx";

export function Cluster(): JSX.Element {
  const loaded = useLoaded((mq) => mq.cluster(), [], REFRESH_MS);
  const { value } = loaded;
  const isAlone = value?.zookeeper === "none";
  const note =
    value &&
    !isAlone &&
    joined(", ", [
      counted(value.brokers.length, "broker"),
      value.away && `${value.away.length} missing`,
      counted(value.shards.length, "shard"),
    ]);
  return (
    <>
      <Heading title="Cluster" note={note} />
      <Answer of={loaded}>{(info) => (isAlone ? <Alone /> : <Members info={info} />)}</Answer>
    </>
  );
}

function Alone(): JSX.Element {
  return (
    <Card title="Copies">
      <Empty title="This broker runs alone">
        <span>
          It has the only copy of its messages. Three brokers started with <code>--zookeeper</code> survive
          the loss of a machine, and this store can be their first shard.
        </span>
      </Empty>
    </Card>
  );
}

function Members({ info }: { info: ClusterInfo }): JSX.Element {
  const { shards, brokers, settings, zookeeper } = info;
  return (
    <>
      {zookeeper === "unreachable" && (
        <Problem error="This broker cannot reach ZooKeeper, so this is what it last knew." />
      )}
      <MissingBrokers info={info} />
      <Healing info={info} />
      <Card title="Shards">
        <Table
          columns={shardColumns(info)}
          rows={shards.toSorted((a, b) => Number(b.leader === null) - Number(a.leader === null))}
          keyOf={({ id }) => id}
          empty={<Empty title={`The shards are placed once ${settings.replicas} brokers run`} />}
        />
      </Card>
      <div class="pair">
        <Card title="Brokers">
          <Table columns={brokerColumns(info)} rows={brokers} keyOf={({ id }) => id} />
        </Card>
        <Card title="Settings">
          <Facts of={Object.entries(settings).map(([name, value]) => [name, String(value)])} />
        </Card>
      </div>
    </>
  );
}

function shardColumns(info: ClusterInfo): Column<ShardInfo>[] {
  return [
    { title: "Shard", cell: ({ id }) => id },
    { title: "State", cell: (shard) => <ShardState shard={shard} info={info} /> },
    { title: "Leader", kind: "number", cell: ({ leader }) => leader ?? <span class="alarming">none</span> },
    {
      title: "In sync",
      kind: "number",
      cell: ({ inSync }) => inSync.toSorted((a, b) => a - b).join(", ") || "–",
    },
    { title: "Replicas", kind: "wide number", cell: ({ replicas }) => replicas.join(", ") },
    { title: "Epoch", kind: "wide number muted", cell: ({ epoch }) => epoch },
    {
      title: "Lag",
      kind: "wide number",
      cell: ({ lag }) => (lag ? formatSize(Math.max(0, ...lag.map(({ bytes }) => bytes))) : "–"),
    },
  ];
}

/** An in-sync set keeps its last members when they stop, so only those that run are counted. */
function ShardState({ shard, info }: { shard: ShardInfo; info: ClusterInfo }): JSX.Element {
  const { leader, replicas, inSync, movingTo, fullerOn } = shard;
  const working = info.brokers.filter(({ id }) => inSync.includes(id)).length;
  if (leader === null) return <span class="badge bad">No leader</span>;
  if (fullerOn) return <span class="badge bad">Leader lacks writes that are on {fullerOn.join(", ")}</span>;
  if (working < Number(info.settings.minInSync)) return <span class="badge bad">Too few copies</span>;
  if (movingTo) return <span class="badge warn">Moving to {movingTo.join(", ")}</span>;
  if (working < replicas.length)
    return <span class="badge warn">{`${working} of ${replicas.length} copies`}</span>;
  return <span class="badge good">In sync</span>;
}

function brokerColumns({ shards, controller }: ClusterInfo): Column<ClusterBrokerInfo>[] {
  return [
    {
      title: "Broker",
      cell: ({ id, draining }) => (
        <>
          {id} {id === controller && <span class="badge">Controller</span>}
          {draining && <span class="badge warn">Draining</span>}
        </>
      ),
    },
    { title: "URL", kind: "fill", cell: ({ url }) => legible(url) },
    { title: "Zone", kind: "wide short", cell: ({ zone }) => legible(zone ?? "–") },
    { title: "Leads", kind: "number", cell: ({ id }) => shards.filter(({ leader }) => leader === id).length },
    {
      title: "Copies",
      kind: "wide number",
      cell: ({ id }) => shards.filter(({ replicas }) => replicas.includes(id)).length,
    },
  ];
}
