/**
 * The suite that `open` and `connect` pass, on a new cluster for each case. Its two brokers are in this process.
 * The first leads the shard of a case's first topic, so the second passes on every call about that topic.
 */
import { readdirSync } from "node:fs";
import { connect } from "../../../src/index.ts";
import { useSubjects } from "../../contract/suite.ts";
import { openMembers, sharedZooKeeper } from "./support.ts";

const zookeeper = sharedZooKeeper();
const start = (options, parts) =>
  openMembers(zookeeper.server, parts, { ...options, shards: 2, replicas: 2, flush: "sync" });

useSubjects({
  cluster: async (options, parts) => parts.use(connect((await start(options, parts))[1].url)),
  "member that leads": async (options, parts) => (await start(options, parts))[0],
  "member that follows": async (options, parts) => (await start(options, parts))[1],
});

for (const file of readdirSync(new URL("../../contract", import.meta.url))) {
  if (file.endsWith(".test.ts")) await import(`../../contract/${file}`);
}
