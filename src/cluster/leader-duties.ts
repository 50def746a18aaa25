/** What a shard's leader does for the requests and the lists that are kept in ZooKeeper. */

import type { ClusterGroup } from "../api/cluster-types.ts";
import type { Broker } from "../broker/broker.ts";
import { hasCode } from "../runtime/errors.ts";
import type { Membership } from "./membership.ts";
import type { Shard } from "./shard.ts";
import type { Operation } from "./zookeeper/connection.ts";
import { NODES } from "./zookeeper/nodes.ts";
import type { Session } from "./zookeeper/session.ts";

const OPERATIONS_AT_ONCE = 500;

interface Leader {
  readonly membership: Membership;
  /** This process's replicas, by shard. Those that it leads have a broker. */
  readonly shards: ReadonlyMap<number, Shard>;
}

/** The names that each open store last put in ZooKeeper. */
const published = new WeakMap<Broker, string>();

export async function deleteAskedTopics({ membership, shards }: Leader): Promise<void> {
  for (const [name, { topic, shard, before }] of membership.view?.deletions ?? []) {
    const broker = shards.get(shard)?.broker;
    if (!broker) continue;
    const madeAtOffset = broker.topicMadeAt(topic);
    try {
      // An earlier try may have left a deletion that is not yet acknowledged.
      if (madeAtOffset === undefined || madeAtOffset >= before) await broker.store.acknowledge();
      else await broker.deleteTopic(topic);
    } catch (error) {
      if (hasCode(error, "too_few_copies", "no_leader", "stopping", "topic_not_found")) continue;
      throw error;
    }
    await membership.session.commit({ remove: NODES.deletions.at(name) });
  }
}

export async function publishGroups({ membership: { session }, shards }: Leader): Promise<void> {
  for (const { id, broker } of shards.values()) {
    if (!broker) continue;
    const names = broker
      .groupNames()
      .map(({ topic, group }) => [topic, group].map(encodeURIComponent).join(":"));
    if (published.get(broker) === names.join()) continue;
    if (await replaceChildren(session, NODES.groups.at(id), new Set(names)))
      published.set(broker, names.join());
  }
}

export async function readGroups(session: Session): Promise<ClusterGroup[]> {
  const lists = (await session.list(NODES.groups.path)).map(async (shard) =>
    (await session.list(NODES.groups.at(shard))).map((node) => {
      const [topic = "", name = ""] = node.split(":").map(decodeURIComponent);
      return { topic, name, shard: Number(shard) };
    }),
  );
  return (await Promise.all(lists)).flat();
}

async function replaceChildren(
  session: Session,
  path: string,
  wanted: ReadonlySet<string>,
): Promise<boolean> {
  if (!(await session.read(path))) await session.commit({ create: path });
  const found = new Set(await session.list(path));
  const operations: Operation[] = [
    ...Array.from(wanted.difference(found), (name) => ({ create: `${path}/${name}` })),
    ...Array.from(found.difference(wanted), (name) => ({ remove: `${path}/${name}` })),
  ];
  for (let from = 0; from < operations.length; from += OPERATIONS_AT_ONCE) {
    if (!(await session.commit(...operations.slice(from, from + OPERATIONS_AT_ONCE)))) return false;
  }
  return true;
}
