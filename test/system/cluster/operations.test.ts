import assert from "node:assert/strict";
import { cpSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, open } from "../../../src/index.ts";
import { stopping } from "../../../src/runtime/errors.ts";
import { refused } from "../../contract/suite.ts";
import { scratchDir, startServer, until } from "../../support/server.ts";
import { copyOfSample, KEEP } from "../rocketmq-stores/samples.ts";
import {
  bodiesOf,
  commandLine,
  differenceIn,
  onLoopback,
  SLOW,
  sharedZooKeeper,
  startCluster,
} from "./support.ts";

const zookeeper = sharedZooKeeper();
const STEADY = { sessionTimeout: "20s" };

test(
  "topics and leaders are spread, any broker takes any request, and a client learns the leaders",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, { shards: 3, ...STEADY });
    const { shards, brokers, controller } = await cluster.settled();
    assert.deepEqual([shards.map(({ leader }) => leader), controller], [[1, 2, 3], 1]);
    const asked = [];
    const mq = cluster.connect({ fetch: (url, init) => asked.push(new URL(url).origin) && fetch(url, init) });
    const topics = ["a", "b", "c", "d", "e", "f"];
    for (const [index, topic] of topics.entries()) {
      const { id } = await mq.send(topic, topic);
      assert.equal(Number(id.slice(0, 4)), index % 3);
      for (const broker of cluster.brokers) assert.equal((await broker.mq.get(id)).text(), topic);
    }
    asked.length = 0;
    for (const topic of topics) await mq.send(topic, "again");
    assert.deepEqual(
      asked,
      [...brokers, ...brokers].map(({ url }) => url),
    );
    assert.deepEqual(
      (await mq.topics({ after: "a", limit: 4 })).map(({ name }) => name),
      ["b", "c", "d", "e"],
    );
    assert.equal((await mq.status()).totals.sent, 12);

    const metrics = await (await fetch(`${cluster.broker(2).url}/metrics`)).text();
    assert.match(metrics, /^keelmq_sent_messages_total 4$/m, "a broker counts only what it leads");
    assert.match(metrics, /^keelmq_shard_in_sync_replicas\{shard="0"\} 3$/m);
    assert.deepEqual(
      metrics.match(/follower_lag_bytes\{.*\}/g).sort(),
      [1, 3].map((id) => `follower_lag_bytes{shard="1",follower="${id}"}`),
    );
  },
);

test(
  "the command line moves a shard, elects, changes settings, lists groups and deletes a topic",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, { brokers: 2, replicas: 2, ...STEADY });
    const [a, b] = cluster.brokers;
    await a.mq.send("orders", "kept");
    await a.mq.putGroup("orders", "billing");
    const c = await cluster.add();
    await c.start();
    const keelmq = commandLine(cluster);
    // A leader that is slow to tell its lag is left out of the answer.
    await until(async () => /^0 +1 +1 +1,2 +1,2 +0 ?B$/m.test(await keelmq("cluster")));

    assert.match(await keelmq("cluster", "elct"), /^exit 2.*nearest is elect/);
    assert.match(await keelmq("status"), /^Log of shard 0 /m);
    assert.match(await keelmq("cluster", "reassign", "0", "3,9"), /^exit 2.*Broker 9 is not running/);
    assert.match(await keelmq("cluster", "reassign", "7", "2,3"), /^exit 3.*no shard 7/);
    await keelmq("cluster", "reassign", "0", "3,2");
    await cluster.until(({ shards: [shard] }) => shard.replicas.join() === "3,2" && !shard.movingTo);
    await until(() => a.segments().length === 0);
    await cluster.settled();
    assert.equal(differenceIn([b, c]), undefined);
    await keelmq("cluster", "reassign", "0", "2,3");
    await cluster.until(({ shards: [shard] }) => shard.replicas.join() === "2,3");
    await keelmq("cluster", "elect");
    await cluster.until(({ shards }) => shards[0].leader === 2);

    assert.match(await keelmq("cluster", "set", "retension=1d"), /^exit 2.*nearest is retention/);
    assert.match(await keelmq("cluster", "set", "min-in-sync=3"), /^exit 2.*could never have 3 in sync/);
    assert.match(await keelmq("cluster", "set", "retention=9d", "shards=2"), /^retention +9d$/m);
    await until(async () => (await a.mq.status()).retentionMs === 9 * 86_400_000);
    await cluster.settled();
    assert.match((await a.mq.send("second", "x")).id, /^0001/);
    assert.match(await keelmq("cluster", "set", "shards=1"), /^exit 2.*fewer would hide topics/);
    assert.doesNotMatch(await keelmq("cluster", "set", "retention="), /retention/);

    await until(async () => (await a.mq.clusterGroups()).length > 0);
    assert.match(await keelmq("cluster", "groups"), /^orders +billing +0$/m);
    assert.deepEqual(await bodiesOf(a.mq, "orders"), ["kept"]);
    await keelmq("cluster", "delete-topic", "orders");
    await refused(c.mq.topic("orders"), "topic_not_found");
    assert.equal((await c.mq.send("orders", "anew")).offset, 1);
    await until(async () => (await a.mq.clusterGroups()).length === 0);
    assert.doesNotMatch(cluster.logs, /Task checkpoint failed/, "a change of leader is no error");
  },
);

test("when the copies in sync are gone for good, an operator can have another lead", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { brokers: 2, replicas: 2, minInSync: 1 });
  const [a, b] = cluster.brokers;
  const keelmq = commandLine(cluster);
  await a.mq.send("t", "on both");
  assert.match(await keelmq("cluster", "force", "0", "2", "--lose-writes"), /^exit 2.*is led by broker 1/);
  await b.stop();
  await a.mq.send("t", "on one");
  await a.kill();
  a.wipe();
  await Promise.all([a.start(), b.start()]);
  await until(() => /has no other copy in sync/.test(a.log));
  await cluster.until(({ shards }) => shards[0].leader === null);
  assert.match(await keelmq("cluster", "force", "0", "2"), /^exit 2.*--lose-writes/);
  assert.match(await keelmq("cluster", "force", "0", "1", "--lose-writes"), /^exit 2.*choose among \[2\]/);
  await keelmq("cluster", "force", "0", "2", "--lose-writes");
  await cluster.settled();
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["on both"]);
});

test("a lone broker's store becomes the first shard, but only of a new cluster", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { brokers: 0, shards: 2, ...STEADY });
  const [a, b, c, late] = [
    await cluster.add(),
    await cluster.add(),
    await cluster.add(),
    await cluster.add(),
  ];
  let firstId = "";
  for (const { dir } of [late, a]) {
    await using lone = await open(dir, { segmentSize: "64KiB" });
    for (const topic of ["Orders", "mail"]) firstId = (await lone.send(topic, "from before")).id;
    await lone.settle("mail", "g", { ack: [(await lone.receive("mail", "g")).messages[0].receipt] });
  }
  await a.start({ port: 0 });
  await a.stop();
  // As if it had crashed just after the founding, to come back at another URL.
  const member = join(a.dir, "keelmq/member");
  writeFileSync(member, JSON.stringify({ cluster: JSON.parse(readFileSync(member, "utf8")).cluster }));
  await a.start();
  await refused(a.mq.send("mail", "x"), "too_few_copies", /needs 3 brokers/);
  assert.match(
    (await late.launch().ended).stderr,
    /holds a lone broker's store, and the cluster .* exists already/,
  );
  await using untouched = await open(late.dir);
  assert.deepEqual(await bodiesOf(untouched, "mail"), ["from before"]);

  await Promise.all([b.start(), c.start()]);
  await cluster.settled();
  assert.equal(differenceIn([a, b, c]), undefined);
  await a.stop();
  assert.equal((await b.mq.get(firstId)).text(), "from before");
  for (const topic of ["Orders", "mail"]) assert.equal((await b.mq.send(topic, "since")).offset, 1);
  assert.equal((await b.mq.group("mail", "g")).lag, 1);
});

test("a store that RocketMQ wrote becomes the first shard, and is served from a copy", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    brokers: 0,
    replicas: 2,
    minInSync: 1,
    ...KEEP,
    ...STEADY,
  });
  const [a, b] = [await cluster.add(), await cluster.add()];
  using sample = copyOfSample("v4-broker");
  cpSync(sample.path, a.dir, { recursive: true });
  for (const broker of [a, b]) await broker.start({ segmentSize: undefined });
  await cluster.settled();
  assert.equal(differenceIn([a, b]), undefined);
  const contents = async ({ mq }) => {
    const topics = await mq.topics();
    const reads = topics.flatMap(({ name, queues }) =>
      queues.map(({ queue }) => mq.read(name, { queue, limit: 1000 })),
    );
    const messages = (await Promise.all(reads)).flatMap((page) =>
      page.messages.map(({ id, body }) => [id, Buffer.from(body)]),
    );
    return { topics, messages, groups: (await mq.groups()).map(({ name, lag }) => [name, lag]) };
  };
  const before = await contents(a);
  assert.ok(before.messages.length > 100);
  await a.stop();
  assert.deepEqual(await contents(b), before);
});

test("only the cluster's brokers reach each other's routes, or its nodes in ZooKeeper", SLOW, async () => {
  using dir = scratchDir();
  const [token, ordersToken] = ["token-for-everything", "token-for-orders-only"];
  const tokenFile = join(dir.path, "tokens");
  writeFileSync(tokenFile, `${ordersToken} send,consume orders\n`);
  const settings = { brokers: 2, replicas: 2, token, tokenFile, zookeeperAuth: "keel:a password", ...STEADY };
  await using cluster = await startCluster(zookeeper.server, settings);
  const [a, b] = cluster.brokers;
  const { id } = await b.mq.send("payroll", "private");
  for (const path of ["/lag", "/shards/0/offer?broker=2&epoch=1", "/shards/0/v1/topics/payroll"]) {
    for (const headers of [{}, { authorization: `Bearer ${token}` }])
      assert.equal((await fetch(`${a.url}/peer${path}`, { headers })).status, 401, path);
  }
  await using limited = connect(b.url, { token: ordersToken });
  await limited.send("orders", "x");
  await refused(limited.get(id), "message_not_found");
  await refused(limited.cluster(), "forbidden");

  const stranger = await cluster.add();
  for (const zookeeperAuth of [undefined, "keel:another"]) {
    const { code, stderr } = await stranger.launch({ zookeeperAuth }).ended;
    assert.deepEqual(
      [code, /--zookeeper-auth that the cluster was started with/.test(stderr)],
      [2, true],
      stderr,
    );
  }
  assert.ok(!existsSync(join(stranger.dir, "keelmq/member")));
  assert.doesNotMatch(cluster.logs, /a password/);
});

test("a program can be one of a cluster's brokers", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    brokers: 1,
    replicas: 2,
    shards: 2,
    ...STEADY,
  });
  using dir = scratchDir();
  await using mq = await open(dir.path, { zookeeper: zookeeper.server.address + cluster.root, port: 0 });
  await cluster.settled();
  const handled = [];
  for (const topic of ["there", "here"]) {
    await Promise.all(["1", "2", "3"].map((body) => mq.send(topic, body)));
    mq.consume(topic, "g", (message) => void handled.push(topic + message.text()), { concurrency: 1 });
    await until(() => handled.includes(`${topic}3`));
  }
  assert.deepEqual(handled, ["there1", "there2", "there3", "here1", "here2", "here3"]);
  const leaving = new AbortController();
  const waiting = mq.read("there", { offset: 3, wait: "1m", signal: leaving.signal });
  leaving.abort(stopping());
  assert.equal(await waiting.catch((error) => error), leaving.signal.reason, "it is not tried again");
  await mq.close();
  await refused(mq.send("here", "x"), "stopping");
});

test("a lone broker is a cluster of one, and refuses what needs more", async () => {
  await using server = await startServer();
  await using mq = connect(server.url);
  const { brokers, shards, zookeeper } = await mq.cluster();
  assert.deepEqual(
    [brokers, shards.map(({ leader }) => leader), zookeeper],
    [[{ id: 0, url: server.url }], [0], "none"],
  );
  await refused(mq.electPreferred(), "invalid_request", /--zookeeper/);
  using dir = scratchDir();
  await refused(open(dir.path, { replicas: 3 }), "invalid_setting", /add zookeeper/);
  await refused(open(dir.path, { zookeeper: "a b:c" }), "invalid_setting", /zk1:2181/);
});

test(
  "a follower warns, once, of a leader that it cannot reach for longer than a fail-over",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, { brokers: 0, replicas: 2 });
    const [a, b] = [await cluster.add(), await cluster.add()];
    const advertise = `http://127.0.0.1:${(await onLoopback()).port}`;
    await a.start({ advertise });
    await b.start();
    const warnings = () => b.log.split("\n").filter((line) => line.includes("Shard 0 tries again"));
    await cluster.until(({ shards: [shard] }) => shard.leader === a.id, b);
    assert.deepEqual(warnings(), []);
    await until(() => warnings().length > 0);
    assert.match(await commandLine({ brokers: [b] })("cluster"), /its leader does not answer/);
    // It tries again every second.
    await sleep(2500);
    assert.equal(warnings().length, 1);
    assert.ok(warnings()[0].includes(advertise), warnings()[0]);
  },
);
