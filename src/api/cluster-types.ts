export interface ClusterBrokerInfo {
  readonly id: number;
  /** Empty for a lone broker in this process. */
  readonly url: string;
  readonly zone?: string;
  /** Set from `drain` on, until that is cancelled. It has been drained once no shard has it among its replicas. */
  readonly draining?: boolean;
}

export interface AwayBrokerInfo extends ClusterBrokerInfo {
  /** When the answering broker first found it missing. */
  readonly since: number;
}

/** A copy's broker is lost or is being drained, a zone has too many copies, or a broker has more than its share. */
export type MoveReason = "heal" | "drain" | "zones" | "balance";

export interface DrainOptions {
  /** Lets the broker hold copies again. */
  readonly cancel?: boolean | undefined;
}

export interface ShardInfo {
  readonly id: number;
  readonly leader: number | null;
  /** Goes up with each change of leader. */
  readonly epoch: number;
  /** The brokers that keep a replica. The first is the preferred leader. */
  readonly replicas: number[];
  /** Those that have every acknowledged write, and so may lead. */
  readonly inSync: number[];
  /** Set while the shard is being reassigned. */
  readonly movingTo?: number[];
  /** Set if the cluster began that move by itself. */
  readonly moveReason?: MoveReason;
  /** How far each follower is behind. Left out when the leader does not answer. */
  readonly lag?: { readonly broker: number; readonly bytes: number }[];
  /** Set if the leader lacks acknowledged writes, as after a rolled-back disk. These brokers keep them, and the fullest is first. */
  readonly fullerOn?: number[];
}

export type ClusterSettings = Readonly<Record<string, string | number | boolean>>;

/** A lone broker is broker 0, with one shard and no controller. */
export interface ClusterInfo {
  readonly controller: number | null;
  /** Those that are running. */
  readonly brokers: ClusterBrokerInfo[];
  /** Those that are not, if any. One is no longer listed once it has been drained. */
  readonly away?: AwayBrokerInfo[];
  readonly shards: ShardInfo[];
  /** `shards`, `replicas`, `minInSync`, and whatever `configure` has set. */
  readonly settings: ClusterSettings;
  /** If this is `"unreachable"`, the rest is what the answering broker last knew. */
  readonly zookeeper: "connected" | "unreachable" | "none";
}

export interface ClusterGroup {
  readonly topic: string;
  readonly name: string;
  readonly shard: number;
}

/** Changes resolve once ZooKeeper has the request; `cluster` shows their progress. A lone broker refuses them. */
export interface ClusterAdmin {
  cluster(): Promise<ClusterInfo>;
  /** Every group's name and shard, from ZooKeeper, so also while a shard has no leader. A few seconds behind. */
  clusterGroups(): Promise<ClusterGroup[]>;
  /** Copies a shard to these brokers, and then deletes it from the others. It is not balanced until a broker is added. */
  reassign(shard: number, replicas: readonly number[]): Promise<void>;
  /** Moves all of a broker's copies to others, and gives it no more. The broker may be running or gone for good. */
  drain(broker: number, options?: DrainOptions): Promise<void>;
  /** Gives each shard back to its first replica now, if that is in sync. The cluster does so by itself, a little later. */
  electPreferred(): Promise<void>;
  /** Changes settings on every broker. `null` takes one back. */
  configure(settings: Readonly<Record<string, ClusterSettings[string] | null>>): Promise<void>;
  /** For a shard whose in-sync replicas are gone for good. **Writes that this broker lacks are lost.** */
  forceLeader(shard: number, broker: number): Promise<void>;
}
