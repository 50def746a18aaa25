import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

test("error texts that have left the leader's memory are whole after a fail-over", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "3s" });
  const mq = cluster.connect();
  const textOf = ({ offset }) => `${offset}`.padEnd(1000, "错");
  for (let batch = 0; batch < 2; batch++) {
    await mq.sendBatch("jobs", Array(800).fill({ body: "x" }));
    const { messages } = await mq.receive("jobs", "g", { max: 800, lease: "10m" });
    await mq.settle("jobs", "g", {
      dead: messages.map((each) => ({ receipt: each.receipt, error: textOf(each) })),
    });
  }
  await cluster.broker(1).kill();
  await cluster.until(({ shards }) => shards[0].leader === 2);
  const { messages } = await mq.dead("jobs", "g", { limit: 1000 });
  assert.equal(messages.filter((each) => each.lastError === textOf(each)).length, 1000);
  assert.equal(readFileSync(join(cluster.broker(2).shardDir(), "keelmq/format"), "utf8"), "2\n");
});
