/**
 * The suite that `open` and `connect` pass, on a new cluster for each case. Its two brokers are in this process.
 * The first leads the shard of a case's first topic, so the second passes on every call about that topic.
 */
import { readdirSync } from "node:fs";
import { useSubjects } from "../../contract/suite.ts";
import { openMembers, sharedZooKeeper } from "./support.ts";

/** Each subject has a file of its own, since the suite takes minutes. `subjectOf` is given the two brokers. */
export async function runContract(name, subjectOf) {
  const zookeeper = sharedZooKeeper();
  const start = (options, parts) =>
    openMembers(zookeeper.server, parts, { ...options, shards: 2, replicas: 2, flush: "sync" });
  useSubjects({ [name]: async (options, parts) => subjectOf(await start(options, parts), parts) });
  for (const file of readdirSync(new URL("../../contract", import.meta.url))) {
    if (file.endsWith(".test.ts")) await import(`../../contract/${file}`);
  }
}
