/** What the faults of a fault run strike: five brokers in three zones, three ZooKeeper servers, and their network. */
import { existsSync } from "node:fs";
import { join } from "node:path";
import { makeCertificate } from "../../support/network.ts";
import { EXECUTABLE } from "../../support/server.ts";
import { startEnsemble } from "./ensemble.ts";
import { RETENTION_MS } from "./load.ts";
import { Network, SANDBOX_DIR } from "./namespaces.ts";
import { startCluster } from "./support.ts";

export const SESSION_MS = 1000;
export const REPLACE_AFTER_MS = 1500;
export const SEGMENT_BYTES = 256 * 1024;
export const PORT = 7480;
/** One for each shard. */
export const TOPICS = ["a", "b", "c"];
/** `startStage` makes it, before the first call over TLS reads it. */
export const CERTIFICATE = join(SANDBOX_DIR, "brokers.crt");

const REPLICAS = 3;
const ZONES = ["east", "west", "north", "east", "west"];
const SETTINGS = {
  shards: TOPICS.length,
  token: "token-of-the-fault-run",
  sessionTimeout: SESSION_MS,
  segmentSize: SEGMENT_BYTES,
  retention: RETENTION_MS,
  keepUnconsumed: true,
  transactionTimeout: "1d",
  deleteWhen: "any",
  cleanDelay: 200,
  cleanInterval: 500,
  cleanPause: 0,
};

/** Only for a script in a sandbox, whose end clears it all away. */
export async function startStage({ command = [EXECUTABLE], ...settings }) {
  const network = new Network();
  const hosts = ZONES.map(() => network.addHost());
  const tls = makeCertificate(
    SANDBOX_DIR,
    "brokers",
    hosts.map(({ address }) => address),
  );
  const ensemble = await startEnsemble(
    SANDBOX_DIR,
    Array.from({ length: 3 }, () => network.addHost()),
  );
  const cluster = await startCluster(ensemble, {
    ...SETTINGS,
    ...tls,
    ...settings,
    brokers: hosts.length,
    commandOf: (id) => [...hosts[id - 1].launcher, ...command],
    hostOf(id) {
      const { address } = hosts[id - 1];
      return {
        port: PORT,
        url: `https://${address}:${PORT}`,
        settings: { host: address, zone: ZONES[id - 1] },
      };
    },
  });
  for (const broker of cluster.brokers) broker.host = hosts[broker.id - 1];
  await cluster.broker(1).mq.configure({ replaceAfter: REPLACE_AFTER_MS });
  return { network, ensemble, cluster };
}

/** Every shard has a leader and all its copies in sync on running brokers, and none is moving. */
export function isAtFullStrength({ brokers, shards }) {
  const running = brokers.map(({ id }) => id);
  return shards.every(
    ({ leader, replicas, inSync, movingTo }) =>
      leader !== null &&
      !movingTo &&
      replicas.length === REPLICAS &&
      replicas.every((id) => inSync.includes(id) && running.includes(id)),
  );
}

/** The copies that are still on a broker from which their shard has moved. */
export function strayCopies({ brokers }, { shards }) {
  const hasLog = (broker, id) => {
    try {
      return existsSync(join(broker.shardDir(id), "commitlog")) && broker.readLog(id).size > 0;
    } catch (error) {
      // The broker is deleting it just now.
      if (error.code === "ENOENT") return true;
      throw error;
    }
  };
  return shards.flatMap(({ id, replicas }) =>
    brokers
      .filter((broker) => !replicas.includes(broker.id) && hasLog(broker, id))
      .map((broker) => broker.shardDir(id)),
  );
}
