import assert from "node:assert/strict";
import { test } from "node:test";
import { isRepeat } from "../../../src/client/index.ts";
import { refused } from "../../contract/suite.ts";
import { ON_DENO, until } from "../../support/server.ts";
import { bodiesOf, differenceIn, SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

test(
  "groups, attempts, leases, timers, transactions and idempotency keys fail over, to Deno",
  SLOW,
  async () => {
    const commandOf = (id) => (id === 2 ? ON_DENO : undefined);
    await using cluster = await startCluster(zookeeper.server, { commandOf, sessionTimeout: "3s" });
    const mq = cluster.connect();
    await mq.sendBatch(
      "jobs",
      ["done", "retried", "dead", "leased"].map((body) => ({ body })),
    );
    const [done, retried, dead, leased] = (await mq.receive("jobs", "g", { max: 4, lease: "10m" })).messages;
    await mq.settle("jobs", "g", {
      ack: [done.receipt],
      retry: [{ receipt: retried.receipt, delay: 0, error: "first try" }],
      dead: [{ receipt: dead.receipt, error: "hopeless" }],
    });
    const batch = await mq.sendBatch("batches", [{ body: "a" }], { idempotencyKey: "k" });
    const once = await mq.send("events", "once", { idempotencyKey: "k" });
    const prepared = await mq.send("events", "prepared", { prepare: true });
    const far = await mq.send("events", "far", { delay: "30d" });
    await mq.send("events", "near", { delay: "1500ms" });

    await cluster.broker(1).kill();
    await cluster.until(({ shards }) => shards[0].leader === 2);
    const [again, ...others] = (await mq.receive("jobs", "g", { max: 4 })).messages;
    assert.deepEqual([again.text(), again.attempt, again.lastError, others], ["retried", 2, "first try", []]);
    assert.deepEqual(await mq.settle("jobs", "g", { ack: [leased.receipt] }), { failed: [] });
    assert.deepEqual(
      (await mq.dead("jobs", "g")).messages.map((letter) => letter.lastError),
      ["hopeless"],
    );
    assert.deepEqual(await mq.sendBatch("batches", [{ body: "a" }], { idempotencyKey: "k" }), batch);
    const repeat = await mq.send("events", "once", { idempotencyKey: "k" });
    assert.deepEqual([isRepeat(repeat), repeat.id], [true, once.id]);
    await mq.read("events", { offset: 1, wait: "20s" });
    await mq.commit(prepared.id);
    await mq.cancel(far.id);
    assert.deepEqual(await bodiesOf(mq, "events"), ["once", "near", "prepared"]);
  },
);

test(
  "followers delete what the leader trims, a copy from behind the trim starts afresh, and retention fails over",
  SLOW,
  async () => {
    const settings = { segmentSize: "64KiB", retention: "500ms", cleanPause: 0 };
    await using cluster = await startCluster(zookeeper.server, settings);
    const [a, b, c] = cluster.brokers;
    const mq = cluster.connect();
    const sendAndExpire = async (leader) => {
      for (let count = 0; count < 12; count++) await mq.send("t", "x".repeat(20_000), { keys: ["k"] });
      const isEmpty = ({ queues: [queue] }) => queue.minOffset === queue.maxOffset;
      await until(() =>
        mq
          .clean()
          .then(() => mq.topic("t"))
          .then(isEmpty),
      );
      return leader.segments()[0].base;
    };
    const timer = await mq.send("t", "outlives its segment", { delay: "30d" });
    // The timer needs an archive, which the shard begins while one of its brokers is down.
    await c.stop();
    const start = await sendAndExpire(a);
    assert.ok(start > 0);
    await until(() => b.segments()[0].base === start);

    await c.start();
    await cluster.settled();
    assert.equal(c.segments()[0].base, start);
    assert.equal(differenceIn(cluster.brokers), undefined);
    await mq.reassign(0, [3, 2]);
    await cluster.until(({ shards: [shard] }) => shard.leader === 3 && !shard.movingTo);
    assert.ok((await sendAndExpire(c)) > start);
    assert.equal((await mq.send("t", "next")).offset, 24);
    assert.equal((await mq.get(timer.id)).text(), "outlives its segment");
  },
);

test("a rolling restart under load loses nothing, doubles nothing and fails no send", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { shards: 3, sessionTimeout: "20s" });
  const mq = cluster.connect();
  const topics = ["a", "b", "c"];
  const handled = new Set();
  const failures = [];
  let isSending = true;
  const counts = topics.map(async (topic) => {
    mq.consume(topic, "g", (message) => void handled.add(topic + message.text()));
    let count = 0;
    while (isSending) await mq.send(topic, String(count++)).catch((error) => failures.push(error));
    return count;
  });
  for (const broker of cluster.brokers) {
    const seen = handled.size;
    await until(() => handled.size > seen + 30);
    assert.equal((await broker.stop()).code, 0);
    // The session is too long for its expiry to have done this.
    const { shards } = await mq.cluster();
    assert.ok(
      shards.every(({ leader }) => leader !== null && leader !== broker.id),
      JSON.stringify(shards),
    );
    await broker.start();
    await cluster.until(({ shards }) => shards.every(({ inSync }) => inSync.length === 3));
  }
  isSending = false;
  let total = 0;
  for (const [index, count] of (await Promise.all(counts)).entries()) {
    assert.deepEqual(
      await bodiesOf(mq, topics[index]),
      Array.from({ length: count }, (_, each) => String(each)),
    );
    total += count;
  }
  assert.deepEqual(failures, []);
  await until(() => handled.size === total);
});

test("with too few copies, a write is first in doubt and then refused, and reads go on", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { brokers: 2, replicas: 2 });
  const [a, b] = cluster.brokers;
  await a.mq.send("t", "kept");
  await b.kill();
  await refused(a.mq.send("t", "in doubt", { idempotencyKey: "k" }), "outcome_unknown");
  assert.equal((await refused(a.mq.send("t", "refused"), "too_few_copies", /1 of the 2 copies/)).status, 503);
  assert.equal((await fetch(`${a.url}/healthz`)).status, 200);
  assert.equal((await fetch(`${a.url}/healthz?write`)).status, 503);
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["kept"]);

  await b.start();
  assert.ok(isRepeat(await cluster.connect().send("t", "in doubt", { idempotencyKey: "k" })));
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["kept", "in doubt"]);
});

test(
  "without ZooKeeper, topics that exist keep working, and anything new is refused by that name",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, { shards: 2, sessionTimeout: "3s" });
    const [a, , c] = cluster.brokers;
    for (const topic of ["t", "u"]) await a.mq.send(topic, "before");
    await zookeeper.server.kill();
    try {
      await until(async () => (await c.mq.cluster()).zookeeper === "unreachable");
      for (const topic of ["t", "u"]) assert.equal((await c.mq.send(topic, "during")).offset, 1);
      assert.equal((await refused(c.mq.send("new", "x"), "no_zookeeper")).status, 503);
      await refused(c.mq.configure({ retention: "1d" }), "no_zookeeper");
    } finally {
      await zookeeper.server.resume();
    }
    await cluster.settled(c);
    assert.equal((await c.mq.send("new", "x")).offset, 0);
  },
);

test("a batch larger than one fetch is copied whole", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    brokers: 2,
    replicas: 2,
    segmentSize: "32MiB",
    sessionTimeout: "20s",
  });
  const messages = [1, 2, 3, 4].map((fill) => ({ body: new Uint8Array(3_500_000).fill(fill) }));
  assert.equal((await cluster.broker(1).mq.sendBatch("t", messages)).length, 4);
  assert.equal(differenceIn(cluster.brokers), undefined);
});
