/**
 * The suite that `open` and `connect` pass, on a new cluster for each case. Its two brokers are in this process.
 * The client's leads the second shard, so it passes on every call about a case's first topic.
 */
import { randomUUID } from "node:crypto";
import { readdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, open } from "../../src/index.ts";
import { useSubjects } from "../contract/suite.ts";
import { scratchDir, until } from "../support/server.ts";
import { sharedZooKeeper } from "./support.ts";

const zookeeper = sharedZooKeeper();

useSubjects({
  async cluster(options, parts) {
    const shape = { shards: 2, replicas: 2, sessionTimeout: "20s", port: 0, flush: "sync" };
    const settings = { ...options, ...shape, zookeeper: `${zookeeper.server.address}/test/${randomUUID()}` };
    const start = async () => parts.use(await open(parts.use(scratchDir()).path, settings));
    await start();
    const second = await start();
    await until(async () => (await second.status()).writable || sleep(20));
    return parts.use(connect(second.url));
  },
});

for (const file of readdirSync(new URL("../contract", import.meta.url))) {
  if (file.endsWith(".test.ts")) await import(`../contract/${file}`);
}
