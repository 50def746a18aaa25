/** Every node that a cluster has in ZooKeeper: its path, and the versioned JSON that it holds. */
import * as v from "valibot";
import { BrokerError } from "../../runtime/errors.ts";
import type { Stored } from "./connection.ts";

const NODE_VERSION = 1;

const whole = v.pipe(v.number(), v.integer(), v.minValue(0));
const wholes = v.array(whole);

export type Read<Value> = Value & Pick<Stored, "revision" | "isOurs">;

/** Describes one node. If `at` is used, it describes that node's children. */
export class NodeKind<Entries extends v.ObjectEntries> {
  readonly path: string;
  readonly #schema: v.ObjectSchema<Entries, undefined>;

  constructor(path: string, entries: Entries) {
    this.path = path;
    this.#schema = v.object(entries);
  }

  at(name: string | number): string {
    return `${this.path}/${name}`;
  }

  encode(value: ValueOf<NodeKind<Entries>>): Buffer {
    return Buffer.from(JSON.stringify({ version: NODE_VERSION, ...v.parse(this.#schema, value) }));
  }

  /** Members that this release does not know are ignored, so that a newer one can add some. */
  decode(stored: Stored | undefined): Read<ValueOf<NodeKind<Entries>>> | undefined {
    if (!stored) return undefined;
    const json = v.safeParse(v.pipe(v.string(), v.parseJson()), stored.data?.toString()).output;
    const version = (json as { version?: unknown } | null)?.version;
    const result = v.safeParse(this.#schema, json);
    if (version === NODE_VERSION && result.success)
      return { ...result.output, revision: stored.revision, isOurs: stored.isOurs };
    const isNewer = typeof version === "number" && version > NODE_VERSION;
    throw new BrokerError("unsupported_format", {
      problem: `A ZooKeeper node at ${this.path} ${isNewer ? `has version ${version}` : "is not keelmq's"}`,
      remedy: isNewer ? "upgrade this broker" : "give the cluster a root of its own in --zookeeper",
    });
  }
}

export type ValueOf<Kind> =
  Kind extends NodeKind<infer Entries> ? v.InferOutput<v.ObjectSchema<Entries, undefined>> : never;

export const NODES = {
  /** Brokers show each other the secret. */
  cluster: new NodeKind("/cluster", { id: v.string(), secret: v.string() }),
  config: new NodeKind("/config", {
    shards: whole,
    replicas: whole,
    minInSync: whole,
    settings: v.record(v.string(), v.union([v.string(), v.number(), v.boolean()])),
  }),
  /** Sequential. The controller logs each and removes it. */
  configChanges: new NodeKind("/config/changes", { text: v.string() }),
  inSyncChanges: new NodeKind("/isr_change_notification", { text: v.string() }),
  /** The last id that was given out. */
  lastBrokerId: new NodeKind("/brokers/seqid", { id: whole }),
  /**
   * By broker id, for good: a broker that comes back with an empty disk finds its id by its URL.
   * `format` and `zone` are those of its last registration. A broker that is `draining` is to hold no copy.
   */
  known: new NodeKind("/brokers/known", {
    url: v.string(),
    format: v.optional(whole),
    zone: v.optional(v.string()),
    draining: v.optional(v.boolean()),
  }),
  /** Ephemeral, by broker id. `sound` lists the shards of which the broker has a checked copy. */
  brokers: new NodeKind("/brokers/ids", {
    url: v.string(),
    rocketmq: v.optional(v.string()),
    sound: wholes,
    /** Its copies that have acknowledged writes which their leader lacks, and where each ends. Only operators act on it. */
    fuller: v.optional(v.array(v.object({ shard: whole, epoch: whole, end: whole }))),
    stopping: v.boolean(),
    /** The newest store format that it reads. Left out, that is the first. */
    format: v.optional(whole),
  }),
  /** By name in lower case, for good: a topic that is made again continues its offsets, on the same shard. */
  topics: new NodeKind("/brokers/topics", { shard: whole }),
  /** By shard id. `inSync` is empty until the first write is acknowledged. */
  shards: new NodeKind("/shards", {
    replicas: wholes,
    leader: v.nullable(whole),
    epoch: whole,
    inSync: wholes,
    /**
     * Set by `force`: these brokers must drop whatever they have beyond the leader's log, even acknowledged
     * writes.
     */
    overruled: v.optional(wholes),
    /** Set by the controller: the leader is to answer the writes under way, and then hand the shard to this broker. */
    successor: v.optional(whole),
    /** An operator placed the shard when this was the newest broker. It is balanced again once there is a newer. */
    pinnedUpTo: v.optional(whole),
  }),
  /** Ephemeral. Its writes hold only while `/controller_epoch` is at the revision `epoch`. */
  controller: new NodeKind("/controller", { broker: whole, epoch: whole }),
  controllerEpoch: new NodeKind("/controller_epoch", { epoch: whole }),
  /** By shard id, until the shard has moved. The controller's own have a `reason`, and an operator's `pinnedUpTo`. */
  reassignments: new NodeKind("/admin/reassign_partitions", {
    replicas: wholes,
    reason: v.optional(v.picklist(["heal", "drain", "zones", "balance"])),
    pinnedUpTo: v.optional(whole),
  }),
  /** After a restore: the shards that have yet to put their topics back under `/brokers/topics`. */
  unplaced: new NodeKind("/admin/recover_topics", { shards: wholes }),
  preferredElection: new NodeKind("/admin/preferred_replica_election", {}),
  /**
   * Sequential requests to delete a topic. One that was made again, at or after the log offset `before`, is
   * spared.
   */
  deletions: new NodeKind("/admin/delete_topics", { topic: v.string(), shard: whole, before: whole }),
  /** Empty nodes named `SHARD/TOPIC:GROUP`, kept by the shard's leader. */
  groups: new NodeKind("/consumers", {}),
} as const;

/** In the order in which they can be made. */
export const FOLDERS: readonly string[] = [
  "/brokers",
  "/admin",
  ...(
    ["known", "brokers", "topics", "shards", "inSyncChanges", "reassignments", "deletions", "groups"] as const
  ).map((name) => NODES[name].path),
];

export type Config = ValueOf<typeof NODES.config>;
export type Registration = ValueOf<typeof NODES.brokers>;
export type ShardState = ValueOf<typeof NODES.shards>;
export type Reassignment = ValueOf<typeof NODES.reassignments>;
export type KnownBroker = ValueOf<typeof NODES.known>;
export type Deletion = ValueOf<typeof NODES.deletions>;
