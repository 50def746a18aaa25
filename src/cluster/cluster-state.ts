import type { Config, KnownBroker, Reassignment, Registration, ShardState } from "./zookeeper/nodes.ts";

/** As much of a view as the controller decides on. */
export interface ClusterState {
  readonly config: Pick<Config, "shards" | "replicas" | "minInSync">;
  readonly brokers: ReadonlyMap<number, Pick<Registration, "sound" | "stopping" | "format">>;
  readonly known: ReadonlyMap<number, Pick<KnownBroker, "zone" | "draining">>;
  readonly shards: ReadonlyMap<number, ShardState>;
  readonly reassignments: ReadonlyMap<number, Reassignment>;
  readonly wantsPreferred: boolean;
}
