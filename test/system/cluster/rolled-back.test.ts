/** A broker's whole directory goes back to an earlier state, as with a virtual machine's snapshot. */
import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { refused } from "../../contract/suite.ts";
import { until } from "../../support/server.ts";
import { leadFromOldCopy, snapshot } from "./snapshots.ts";
import { bodiesOf, commandLine, differenceIn, SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

test(
  "a leader that comes back first, lacking only the last write, makes way for a fuller copy",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "3s" });
    const [a, b, c] = cluster.brokers;
    await a.mq.send("t", "before");
    const rollBack = snapshot(a);
    await a.mq.send("t", "since");
    await Promise.all([b.kill(), c.kill()]);
    await cluster.until(({ brokers }) => brokers.length === 1, a);
    await rollBack();

    await a.start();
    await until(() => a.mq.send("t", "x").catch(({ code }) => code === "too_few_copies"));
    for (const broker of [b, c]) await broker.start();
    await cluster.settled();
    assert.deepEqual(await bodiesOf(a.mq, "t"), ["before", "since"]);
    assert.match(a.log, /is not led from here: broker [23] has more of the log/);
    assert.equal(differenceIn(cluster.brokers), undefined);
  },
);

test("when a copy that is not in sync shows the loss, the shard waits for one that is", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "3s" });
  const [a, b, c] = cluster.brokers;
  await a.mq.send("t", "before");
  const rollBack = snapshot(a);
  for (const body of ["on all", "on all too"]) await a.mq.send("t", body);
  await c.stop();
  await a.mq.send("t", "only on A and B");
  await Promise.all([rollBack(), b.kill()]);

  await Promise.all([a.start(), c.start()]);
  await cluster.until(({ shards: [shard] }) => shard.leader === null && shard.inSync.join() === "2", a);
  await refused(c.mq.get("0".repeat(32)), "no_leader", /waits for one of the brokers \[2\]/);
  await b.start();
  await cluster.settled();
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["before", "on all", "on all too", "only on A and B"]);
});

test("the copy that a leader lacks is shown, outlasts a drain, and can be gone back to", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "3s" });
  const [a, b, c] = cluster.brokers;
  const keelmq = commandLine(cluster);
  await leadFromOldCopy(cluster);
  assert.match(await keelmq("cluster"), /its leader lacks acknowledged writes, which are on 3/);
  assert.match(
    await keelmq("cluster", "force", "0", "3", "--lose-writes"),
    /^exit 2.*stop every other broker/,
  );

  const d = await cluster.add();
  await d.start();
  await a.mq.drain(c.id);
  await cluster.until(({ shards: [shard] }) => shard.replicas.join() === "1,2,4");
  for (const broker of [a, b, d]) await broker.stop();
  await cluster.until(({ shards: [shard] }) => shard.leader === null, c);
  await c.mq.forceLeader(0, c.id);
  await until(async () => /too few copies to take writes/.test(await keelmq("cluster")));
  for (const broker of [a, b, d]) await broker.start();
  await cluster.settled();
  await a.mq.reassign(0, [1, 2, 4]);
  await cluster.until(({ shards: [shard] }) => shard.replicas.join() === "1,2,4" && shard.leader !== null);
  assert.equal((await cluster.settled()).shards[0].fullerOn, undefined);
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["before", "since"]);
});

test("an operator can keep the old copy instead, and stops no broker for that", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "3s" });
  const [a, , c] = cluster.brokers;
  await leadFromOldCopy(cluster);
  await a.mq.forceLeader(0, a.id);
  await cluster.until(({ shards: [shard] }) => !shard.fullerOn);
  await cluster.settled();
  assert.deepEqual(await bodiesOf(c.mq, "t"), ["before", "meanwhile"]);
  assert.equal(differenceIn(cluster.brokers), undefined);
});

test("a broker that was away during a force does not offer the writes that were given up", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "3s" });
  const [a, , c] = cluster.brokers;
  await leadFromOldCopy(cluster);
  await c.stop();
  await a.mq.reassign(0, [1, 2]);
  await cluster.until(({ shards: [shard] }) => shard.replicas.join() === "1,2");
  await a.mq.forceLeader(0, a.id);
  await c.start();
  await until(() => /Deleted this broker's copy of shard 0/.test(c.log));
  assert.equal((await cluster.settled()).shards[0].fullerOn, undefined);
});

async function placeOn(cluster, replicas) {
  const { mq } = cluster.broker(replicas[0]);
  await mq.reassign(0, replicas);
  await cluster.until(({ shards: [shard] }) => shard.replicas.join() === replicas.join() && !shard.movingTo);
  await mq.electPreferred();
  await cluster.until(({ shards: [shard] }) => shard.leader === replicas[0]);
}

test("a leader rolled back to an epoch that has left the log makes way for new copies", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "3s", segmentSize: "256KiB" });
  const [a, b, c] = cluster.brokers;
  await a.mq.send("t", "before");
  await a.mq.putTopic("filler", { retention: 1 });
  const rollBack = snapshot(a);
  await placeOn(cluster, [2, 1, 3]);
  for (let sent = 0; sent < 12; sent++) await a.mq.send("filler", "f".repeat(100_000));
  await until(async () => (await a.mq.clean()) && a.segments(0)[0].base > 512 * 1024);
  await placeOn(cluster, [1, 2, 3]);
  await a.mq.send("t", "since");
  await Promise.all([b.kill(), c.kill()]);
  await cluster.until(({ brokers }) => brokers.length === 1, a);
  await rollBack();
  // A new copy saves this file only after a while.
  for (const broker of [b, c]) rmSync(join(broker.shardDir(0), "keelmq/acknowledged"), { force: true });

  await a.start();
  await until(() => a.mq.send("t", "x").catch(({ code }) => code === "too_few_copies"));
  for (const broker of [b, c]) await broker.start();
  await cluster.settled();
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["before", "since"]);
});

test("a fuller copy that the shard had moved from leads, and is then moved from again", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "3s" });
  const [a, b, c] = cluster.brokers;
  await a.mq.send("t", "before");
  const rollBacks = [a, b].map(snapshot);
  await a.mq.send("t", "since");
  await c.stop();
  await placeOn(cluster, [1, 2]);
  await b.kill();
  await cluster.until(({ brokers }) => brokers.length === 1, a);
  for (const rollBack of rollBacks) await rollBack();

  await a.start();
  await c.start();
  await until(() => /is not led from here: broker 3/.test(a.log));
  await b.start();
  await cluster.until(({ shards: [shard] }) => shard.replicas.join() === "1,2" && shard.inSync.length === 2);
  assert.match(c.log, /Leading shard 0/);
});
