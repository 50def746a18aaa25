import assert from "node:assert/strict";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { refused } from "../../contract/suite.ts";
import { runCommand, until } from "../../support/server.ts";
import { bodiesOf, differenceIn, SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();
/** Brokers are steady after eight of these. */
const QUICK = { sessionTimeout: "700ms" };

const copiesOn = ({ shards }, id) => shards.filter(({ replicas }) => replicas.includes(id)).length;
const isAtRest = ({ shards }) =>
  shards.every(
    ({ leader, replicas, inSync, movingTo }) =>
      !movingTo && leader === replicas[0] && inSync.length === replicas.length,
  );

async function shown({ url }, ...args) {
  const { code, stdout, stderr } = await runCommand([...args, "--url", url]);
  assert.equal(code, 0, stderr);
  return stdout;
}

test("a broker that stays away is listed, and then its copies are made again on another", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { ...QUICK, brokers: 4 });
  const [lost, b, c, spare] = cluster.brokers;
  await b.mq.send("t", "before");
  await b.mq.configure({ replaceAfter: "never" });
  await lost.kill();
  const { away, shards } = await cluster.until((info) => info.away && info.shards[0].inSync.length === 2, b);
  assert.deepEqual([away.map(({ id, url }) => [id, url]), shards[0].movingTo], [[[1, lost.url]], undefined]);
  assert.match(await shown(b, "cluster"), new RegExp(`^1 +${lost.url} +0 +1 +not running since`, "m"));
  assert.match(await (await fetch(`${b.url}/metrics`)).text(), /^keelmq_cluster_brokers_away 1$/m);
  await refused(b.mq.configure({ replaceAfter: "soon" }), "invalid_setting", /replaceAfter/);

  await shown(b, "cluster", "set", "replace-after=1s");
  await cluster.until(({ shards }) => shards[0].replicas.join() === "4,2,3", b);
  await cluster.settled(b);
  assert.equal(differenceIn([b, c, spare]), undefined);
  await b.kill();
  await cluster.connect().send("t", "after");
  assert.deepEqual(await bodiesOf(spare.mq, "t"), ["before", "after"]);
});

test("a leader gets its shard back by itself, and no send is left in doubt", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, QUICK);
  const [first, b] = cluster.brokers;
  await first.stop();
  await first.start();
  assert.notEqual((await cluster.settled(b)).shards[0].leader, 1);
  const sent = [];
  let isBack = false;
  const sending = [0, 1, 2].map(async () => {
    while (!isBack) sent.push((await b.mq.send("t", "x")).offset);
  });
  await cluster.until(({ shards }) => shards[0].leader === 1, b).finally(() => (isBack = true));
  await Promise.all(sending);
  assert.equal((await bodiesOf(b.mq, "t")).length, sent.length);
  assert.match(cluster.logs, /Handed shard 0 to broker 1/);
});

test("a new broker is given its share, and a drain empties one and lets it retire", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    ...QUICK,
    brokers: 2,
    replicas: 2,
    shards: 3,
  });
  const [old, b] = cluster.brokers;
  const mq = cluster.connect();
  for (const topic of ["a", "b", "c"]) await mq.send(topic, topic);
  await refused(b.mq.drain(1), "invalid_request", /start another broker first/);
  await refused(b.mq.drain(9), "invalid_request", /no broker 9/);
  await (await cluster.add()).start();
  const even = await cluster.until(
    (info) =>
      copiesOn(info, 3) === 2 &&
      isAtRest(info) &&
      new Set(info.shards.map(({ leader }) => leader)).size === 3,
  );
  assert.deepEqual(
    [1, 2].map((id) => copiesOn(even, id)),
    [2, 2],
  );

  await shown(b, "cluster", "drain", "1");
  await cluster.until((info) => copiesOn(info, 1) === 0);
  assert.match(await shown(b, "cluster"), /^1 .* drained$/m);
  await refused(b.mq.reassign(0, [1, 2]), "invalid_request", /cancel its drain/);
  await until(() => [0, 1, 2].every((shard) => old.segments(shard).length === 0));
  await old.stop();
  assert.equal((await cluster.until(({ brokers }) => brokers.length === 2, b)).away, undefined);
  for (const topic of ["a", "b", "c"]) assert.deepEqual(await bodiesOf(b.mq, topic), [topic]);
  await old.start();
  assert.equal((await old.mq.cluster()).brokers.find(({ id }) => id === 1).draining, true);
  await shown(b, "cluster", "drain", "1", "--cancel");
  assert.ok((await b.mq.cluster()).brokers.every(({ draining }) => !draining));
});

test("copies are spread over zones once there is a broker in another", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    ...QUICK,
    brokers: 2,
    replicas: 2,
    zone: "East",
  });
  await cluster.broker(1).mq.send("t", "x");
  await (await cluster.add()).start({ zone: "west" });
  const { brokers } = await cluster.until(
    (info) => copiesOn(info, 3) === 1 && info.shards[0].replicas.length === 2,
  );
  assert.deepEqual(
    brokers.map(({ zone }) => zone),
    ["east", "east", "west"],
  );
  assert.match(cluster.logs, /to spread over more zones/);
});

test(
  "a new topic goes to the shard with the least load, and a status says which shards it lacks",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, {
      ...QUICK,
      brokers: 2,
      replicas: 1,
      shards: 2,
    });
    const [a, b] = cluster.brokers;
    await a.mq.reassign(1, [2]);
    await cluster.settled();
    const shardOf = async ({ mq }, topic) => Number((await mq.send(topic, "x")).id.slice(0, 4));
    const placed = [];
    for (const topic of ["a", "b", "c", "d"]) placed.push(await shardOf(a, topic));
    for (const topic of ["b", "d"]) await a.mq.deleteTopic(topic);
    for (const topic of ["e", "f"]) placed.push(await shardOf(b, topic));
    assert.deepEqual([placed, (await a.mq.status()).missingShards], [[0, 1, 0, 1, 1, 1], undefined]);

    await b.stop();
    assert.deepEqual([await shardOf(a, "g"), await shardOf(a, "h")], [0, 0]);
    assert.deepEqual((await a.mq.status()).missingShards, [1]);
    assert.match(await shown(a, "status"), /Partial +.*did not answer: 1/);
  },
);

test("a copy whose deletion a crash cut short is deleted at the next start", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { shards: 2, replicas: 3 });
  const [a, , gone] = cluster.brokers;
  for (const topic of ["a", "b"]) await a.mq.send(topic, topic);
  await cluster.settled();
  await gone.stop();
  // A deletion begins with this file.
  for (const shard of [0, 1]) {
    rmSync(join(gone.shardDir(shard), "keelmq/lineage"));
    await a.mq.reassign(shard, [1, 2]);
  }
  await cluster.until((info) => copiesOn(info, gone.id) === 0);
  // So that balancing does not give it the copies back.
  await a.mq.drain(gone.id);
  assert.ok([0, 1].every((shard) => gone.segments(shard).length > 0));
  await gone.start();
  await until(() => [0, 1].every((shard) => gone.segments(shard).length === 0));
  for (const topic of ["a", "b"]) assert.deepEqual(await bodiesOf(a.mq, topic), [topic]);
});
