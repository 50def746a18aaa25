/** How a lone broker answers what is asked of a cluster. */
import type { ClusterInfo } from "../api/cluster-types.ts";
import { BrokerError } from "../runtime/errors.ts";

export function clusterOfOne(epoch: number): ClusterInfo {
  return {
    controller: null,
    brokers: [{ id: 0, url: "" }],
    shards: [{ id: 0, leader: 0, epoch, replicas: [0], inSync: [0], lag: [] }],
    settings: { shards: 1, replicas: 1, minInSync: 1 },
    zookeeper: "none",
  };
}

export function refuseAlone(): Promise<never> {
  const problem = "This broker runs alone, and only a cluster can do that";
  return Promise.reject(new BrokerError("invalid_request", { problem, remedy: "start it with --zookeeper" }));
}
