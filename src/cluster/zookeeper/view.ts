/** The cluster as ZooKeeper last showed it. Reading it again costs a call only for what has changed. */
import type * as v from "valibot";
import { BrokerError } from "../../runtime/errors.ts";
import {
  type Config,
  type Deletion,
  type KnownBroker,
  NODES,
  type NodeKind,
  type Read,
  type Reassignment,
  type Registration,
  type ShardState,
  type ValueOf,
} from "./nodes.ts";
import type { Session } from "./session.ts";

export interface View {
  readonly config: Read<Config>;
  readonly brokers: ReadonlyMap<number, Registration>;
  /** Every broker that has ever joined, running or not. */
  readonly known: ReadonlyMap<number, Read<KnownBroker>>;
  readonly shards: ReadonlyMap<number, Read<ShardState>>;
  readonly controller: Read<ValueOf<typeof NODES.controller>> | undefined;
  readonly reassignments: ReadonlyMap<number, Read<Reassignment>>;
  readonly unplaced: Read<ValueOf<typeof NODES.unplaced>> | undefined;
  readonly wantsPreferred: boolean;
  /** By node name. */
  readonly deletions: ReadonlyMap<string, Deletion>;
}

export async function readView(session: Session, clusterId: string): Promise<View> {
  const [cluster, config, brokers, known, shards, controller, reassignments, election, deletions, unplaced] =
    await Promise.all([
      session.watch(NODES.cluster.path),
      session.watch(NODES.config.path),
      watchChildren(session, NODES.brokers, Number),
      watchChildren(session, NODES.known, Number),
      watchChildren(session, NODES.shards, Number),
      session.watch(NODES.controller.path),
      watchChildren(session, NODES.reassignments, Number),
      session.watch(NODES.preferredElection.path),
      watchChildren(session, NODES.deletions, String),
      session.watch(NODES.unplaced.path),
    ]);
  const found = NODES.cluster.decode(cluster)?.id;
  if (found !== clusterId || !config) throw wrongCluster(session, clusterId, found);
  return {
    config: NODES.config.decode(config) as Read<Config>,
    brokers,
    known,
    shards,
    controller: NODES.controller.decode(controller),
    reassignments,
    wantsPreferred: election !== undefined,
    deletions,
    unplaced: NODES.unplaced.decode(unplaced),
  };
}

export async function watchChildren<Entries extends v.ObjectEntries, Key>(
  session: Session,
  kind: NodeKind<Entries>,
  keyOf: (name: string) => Key,
): Promise<Map<Key, Read<ValueOf<NodeKind<Entries>>>>> {
  const names = (await session.watchList(kind.path)).toSorted((a, b) => a.length - b.length);
  const values = await Promise.all(
    names.map(async (name) => kind.decode(await session.watch(kind.at(name)))),
  );
  return new Map(values.flatMap((value, index) => (value ? [[keyOf(names[index] as string), value]] : [])));
}

/** Throws unless what `read` reaches is this cluster's ZooKeeper. */
export async function checkCluster(session: Session, read: Session["read"], own: string): Promise<void> {
  const found = NODES.cluster.decode(await read(NODES.cluster.path))?.id;
  if (found !== own) throw wrongCluster(session, own, found);
}

/** A running broker acts on no state that is older than one it has acted on. */
export function refuseOlder(session: Session, view: View, last: View): void {
  for (const [id, { revision }] of last.shards) {
    if ((view.shards.get(id)?.revision ?? -1) >= revision) continue;
    throw new BrokerError("wrong_cluster", {
      problem: `ZooKeeper at ${session.address} holds an older state of shard ${id} than it did before`,
      remedy: "give it its newest data or, if that is lost, restart every broker",
    });
  }
}

export function wrongCluster(session: Session, own: string, found: string | undefined): BrokerError {
  return new BrokerError("wrong_cluster", {
    problem: `This broker belongs to the cluster ${own}, but ZooKeeper at ${session.address} holds ${found === undefined ? "no cluster" : `the cluster ${found}`}`,
    remedy: "check --zookeeper and its root, or restore ZooKeeper's data; nothing here was changed",
  });
}
