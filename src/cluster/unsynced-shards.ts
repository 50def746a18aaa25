import type { ClusterState } from "./cluster-state.ts";
import { isPresent } from "./decisions.ts";

/**
 * The shards that a broker has yet to catch up on, so that no other broker should be stopped. Pure.
 * A load balancer may leave such a broker out, so what would hold for all brokers at once does not count.
 */
export function unsyncedShards(
  cluster: Pick<ClusterState, "brokers" | "shards" | "reassignments">,
  broker: number,
): number[] {
  return [...cluster.shards].flatMap(([id, { replicas, inSync }]) => {
    // A move puts its new copies after the old ones, which stay until it ends. One lost broker can give all a new copy.
    const held = replicas.slice(0, cluster.reassignments.get(id)?.replicas.length);
    if (!held.includes(broker)) return [];
    // The set may still name a broker from before its restart, whatever its disk holds now.
    if (inSync.includes(broker)) return isPresent(cluster, id, broker) ? [] : [id];
    // A shard that is new, or whose copies in sync are all away, has nothing to catch up with.
    return inSync.some((other) => isPresent(cluster, id, other)) ? [id] : [];
  });
}
