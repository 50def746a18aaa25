/** ZooKeeper comes back from an old backup, or with nothing. */
import assert from "node:assert/strict";
import { cpSync, existsSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { refused } from "../../contract/suite.ts";
import { until } from "../../support/server.ts";
import { bodiesOf, differenceIn, SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();
const PAIR = { brokers: 2, replicas: 2, sessionTimeout: "6s" };

const dataFolder = () => join(zookeeper.path, "version-2");

async function restoreFrom(backup = undefined) {
  await zookeeper.server.kill();
  rmSync(dataFolder(), { recursive: true });
  if (backup) renameSync(backup, dataFolder());
  await zookeeper.server.resume();
}

function numberIn(dir, name) {
  const path = join(dir, "keelmq", name);
  return existsSync(path) ? Number(readFileSync(path, "utf8")) : 0;
}

test("an old ZooKeeper makes no broker cut or delete what was acknowledged since", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { ...PAIR, minInSync: 1 });
  const [a, b] = cluster.brokers;
  const backup = join(cluster.path, "backup");
  await b.stop();
  await a.mq.send("t", "old");
  cpSync(dataFolder(), backup, { recursive: true });
  const c = await cluster.add();
  await Promise.all([b.start(), c.start()]);
  await cluster.settled();
  await a.stop();
  await b.mq.reassign(0, [2, 3]);
  await cluster.until(({ shards }) => shards[0].replicas.join() === "2,3");
  await b.mq.send("t", "new");
  const { highWater } = (await b.mq.status()).positions;
  await until(() => [b, c].every(({ dir }) => numberIn(dir, "acknowledged") >= highWater));
  await b.kill();
  const logs = [b.readLog(), c.readLog()];

  // The backup says that only the first broker is in sync, and knows nothing of the third.
  await restoreFrom(backup);
  await until(() => /holds an older state of shard 0/.test(c.log));
  await c.kill();
  // With a minimum of one in sync, it leads without hearing from another.
  await a.start();
  await until(() => /Leading shard 0.*Leading shard 0/s.test(a.log));
  for (const broker of [b, c]) await broker.start();
  await until(() => [b, c].every(({ log }) => /Broker 1 leads shard 0 but lacks acknowledged/.test(log)));
  assert.deepEqual([b.readLog(), c.readLog()], logs);

  await a.stop();
  await c.mq.forceLeader(0, 3);
  await a.start();
  await cluster.settled();
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["old", "new"]);
  assert.equal(differenceIn(cluster.brokers), undefined);
});

test(
  "the shards give back the placements that an old ZooKeeper lacks, and no topic is made twice",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, {
      brokers: 2,
      replicas: 1,
      shards: 2,
      sessionTimeout: "2s",
    });
    const [a, b] = cluster.brokers;
    await a.mq.reassign(1, [2]);
    await cluster.settled();
    const backup = join(cluster.path, "backup");
    cpSync(dataFolder(), backup, { recursive: true });
    const topics = ["a", "b", "c", "d"];
    for (const topic of topics) await a.mq.send(topic, "before");
    await until(() => cluster.brokers.every(({ dir }) => numberIn(dir, "placements") === topics.length));
    await Promise.all([a.stop(), b.stop()]);

    await restoreFrom(backup);
    await a.start();
    await until(() => /Recovered that the topic c is on shard 0/.test(a.log));
    await refused(a.mq.send("b", "while its shard is away"), "no_zookeeper", /restored from a backup/);
    await b.start();
    await until(() => a.mq.send("new", "x").catch(() => false));
    for (const topic of topics.toReversed()) {
      await a.mq.send(topic, "after");
      assert.deepEqual(await bodiesOf(b.mq, topic), ["before", "after"]);
    }
  },
);

test("running brokers take an emptied ZooKeeper for none, and make no topic without it", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { ...PAIR, shards: 2 });
  const [a, b] = cluster.brokers;
  for (const topic of ["t", "u"]) await a.mq.send(topic, "before");
  await restoreFrom();
  await until(() => /holds no cluster/.test(b.log));
  assert.equal((await b.mq.send("u", "during")).offset, 1);
  await refused(b.mq.send("new", "x"), "no_zookeeper");
  assert.equal((await b.mq.cluster()).zookeeper, "unreachable");
});
