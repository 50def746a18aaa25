import * as v from "valibot";
import { addressMistake, hostAndPort, urlMistake, withoutMistake } from "../runtime/addresses.ts";
import { BrokerError } from "../runtime/errors.ts";
import { duration, type Parsed, type SettingTable, wholeNumber } from "../runtime/settings.ts";
import type { Duration } from "../runtime/units.ts";

/** A message id has room for more shards, but each shard costs its brokers a store and a connection. */
export const MOST_SHARDS = 1024;
export const MOST_REPLICAS = 9;

const ROOT = /^(?:\/\w[\w.-]*)*\/?$/;
export const DEFAULT_SHAPE = { shards: 3, replicas: 3 } as const;
const DEFAULT_ROOT = "/keelmq";

export interface ZooKeeperAddress {
  readonly servers: readonly string[];
  readonly root: string;
}

const NOT_AN_ADDRESS = "it is not an address; write it like zk1:2181,zk2:2181/keelmq or [fd00::5]:2181";

const address = v.pipe(
  v.string("it must be a string"),
  v.transform((text) => text.replaceAll(" ", "")),
  withoutMistake((server) => addressMistake(server.replace(/\/.*/, ""))),
  v.transform((text) => {
    const [, servers = "", path = ""] = /^([^/]*)(.*)$/s.exec(text) ?? [];
    return { servers: servers.split(","), path };
  }),
  v.check(({ servers, path }) => servers.every(hostAndPort) && ROOT.test(path), NOT_AN_ADDRESS),
  v.transform(
    ({ servers, path }): ZooKeeperAddress => ({ servers, root: path.replace(/\/$/, "") || DEFAULT_ROOT }),
  ),
);

const url = v.pipe(
  v.string("it must be a string"),
  withoutMistake(urlMistake),
  v.regex(/^https?:\/\/[^/?#@\s]+\/?$/i, "it is not a broker's URL; write it like http://10.0.0.5:7480"),
  v.url("it is not a broker's URL; write it like http://10.0.0.5:7480"),
  v.transform((text) => new URL(text).origin),
);

/** The first broker's values go into ZooKeeper, and from then on only `keelmq cluster set` changes them. */
export const SHAPE_SETTINGS = {
  shards: {
    schema: wholeNumber(1, MOST_SHARDS),
    placeholder: "COUNT",
    help: `how many shards a new cluster has (${DEFAULT_SHAPE.shards})`,
  },
  replicas: {
    schema: wholeNumber(1, MOST_REPLICAS),
    placeholder: "COUNT",
    help: `how many brokers keep each shard of a new cluster (${DEFAULT_SHAPE.replicas})`,
  },
  minInSync: {
    schema: wholeNumber(1, MOST_REPLICAS),
    placeholder: "COUNT",
    help: "the fewest copies on which a new cluster acknowledges a write (a majority of the replicas)",
  },
} as const satisfies SettingTable;

export const CLUSTER_SETTINGS = {
  zookeeper: {
    schema: address,
    placeholder: "HOST:PORT[/ROOT]",
    help: `join the cluster that this ZooKeeper holds; several servers go between commas (root: ${DEFAULT_ROOT})`,
  },
  zookeeperAuth: {
    schema: v.pipe(
      v.string("it must be a string"),
      v.regex(/^[^:]+:./, "it needs a colon between two parts"),
    ),
    placeholder: "USER:PASSWORD",
    secret: true,
    help: "ZooKeeper digest credentials, to which the cluster's nodes are then restricted",
  },
  advertise: {
    schema: url,
    placeholder: "URL",
    help: "where other brokers and clients reach this broker (its --host and --port)",
  },
  zone: {
    schema: v.pipe(
      v.string("it must be a string"),
      v.regex(/^[\w.-]{1,63}$/, "it is not a zone's name; use 1 to 63 of the characters A-Z a-z 0-9 _ . -"),
      v.toLowerCase(),
    ),
    placeholder: "NAME",
    help: "the rack or zone of this broker; a shard's copies are spread over as many as there are",
  },
  ...SHAPE_SETTINGS,
  sessionTimeout: {
    schema: duration(200),
    placeholder: "DURATION",
    default: "4s",
    help: "how long a broker may be silent before it is replaced as leader, or dropped as a follower",
  },
} as const satisfies SettingTable;

export type MemberSettings = Parsed<typeof CLUSTER_SETTINGS>;

/** A broker that ran alone by mistake would take writes that have no copies. */
export function wantsCluster(settings: MemberSettings): boolean {
  if (settings.zookeeper !== undefined) return true;
  const names = ["zookeeperAuth", "advertise", "zone", "shards", "replicas", "minInSync"] as const;
  const idle = names.find((name) => settings[name] !== undefined);
  if (idle === undefined) return false;
  throw new BrokerError("invalid_setting", {
    problem: `The setting ${idle} is for a cluster, which this broker was not asked to join`,
    remedy: "add zookeeper, or leave it out",
  });
}

export interface ClusterOptions {
  /** Join the cluster that this ZooKeeper holds, as in `"zk1:2181,zk2:2181/keelmq"`. The broker then serves HTTP. */
  readonly zookeeper?: string | undefined;
  /** `"user:password"`, for ZooKeeper's digest scheme. */
  readonly zookeeperAuth?: string | undefined;
  /** Where other brokers reach this one. The default comes from `host` and `port`. */
  readonly advertise?: string | undefined;
  /** This broker's rack or zone. A shard's copies are spread over as many as there are. */
  readonly zone?: string | undefined;
  /** For a new cluster: 3. */
  readonly shards?: number | undefined;
  /** For a new cluster: 3. */
  readonly replicas?: number | undefined;
  /** For a new cluster: a majority of the replicas. */
  readonly minInSync?: number | undefined;
  /** How long a broker may be silent before it is replaced: 4 s. */
  readonly sessionTimeout?: Duration | undefined;
}
