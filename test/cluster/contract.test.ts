/** The suite that `open` and `connect` pass, through a broker that leads nothing and so passes every call on. */
import { readdirSync } from "node:fs";
import { connect } from "../../src/client/index.ts";
import { useSubjects } from "../contract/suite.ts";
import { sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

useSubjects({
  async cluster(options, parts) {
    const settings = { shards: 2, replicas: 2, brokers: 3, sessionTimeout: "20s", segmentSize: undefined };
    const cluster = parts.use(
      await startCluster(zookeeper.server, { ...settings, ...options, flush: "sync" }),
    );
    return parts.use(connect(cluster.broker(3).url));
  },
});

for (const file of readdirSync(new URL("../contract", import.meta.url))) {
  if (file.endsWith(".test.ts")) await import(`../contract/${file}`);
}
