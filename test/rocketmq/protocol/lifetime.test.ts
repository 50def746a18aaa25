/** What holds over time: flushes, restarts, retention, check-backs, silence, and moves to and from RocketMQ. */

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { loneShard } from "../../../src/broker/shard-map.ts";
import { parseFastjson } from "../../../src/rocketmq/migration/config-files.ts";
import { handOverToRocketmq } from "../../../src/rocketmq/migration/migration.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { scratchDir, until } from "../../support/server.ts";
import { interceptedDisk, openBroker } from "../../support/store.ts";
import { Client, logOffsetOf, prepare, recordsOf, startRig } from "./support.ts";

const HALF = { TRAN_MSG: "true", PGROUP: "makers" };

/** Moves the clock on until the promise has settled. */
async function passing(clock, promise) {
  let isSettled = false;
  const watched = promise.finally(() => {
    isSettled = true;
  });
  await until(async () => isSettled || void (await clock.advance(250)));
  return watched;
}

test("neither a send nor an offset is acknowledged, nor a message shown, before its flush", async () => {
  using dir = scratchDir();
  let gate = Promise.resolve();
  const disk = interceptedDisk((call, path, proceed) =>
    /sync/i.test(call) && path.includes("commitlog") ? gate.then(proceed) : proceed(),
  );
  await using mq = await openBroker(dir.path, {}, { disk });
  await using server = await prepare()(loneShard(mq));
  using client = await Client.open(server.brokerPort);
  await client.send("orders", "first");
  const { promise, resolve } = Promise.withResolvers();
  gate = promise;
  const answered = [];
  const writes = [client.send("orders", "second"), client.commit("orders", "g", 1)];
  for (const write of writes) write.then(({ code }) => answered.push(code));
  await until(() => mq.services.state.groups.find({ topic: "orders", group: "g" }));
  const seen = [(await client.pull("orders", "g", 0)).texts, [...answered]];
  resolve();
  await Promise.all(writes);
  assert.deepEqual(
    [seen, answered],
    [
      [["first"], []],
      [0, 0],
    ],
  );
});

test("a stop ends held pulls and saves offsets, which a restart finds", async () => {
  using dir = scratchDir();
  {
    await using mq = await openBroker(dir.path);
    const server = await prepare()(loneShard(mq));
    using client = await Client.open(server.brokerPort);
    await client.send("orders", "x");
    const held = client.poll("orders", "g", 1, { sysFlag: 7, commitOffset: 1 });
    assert.equal(await client.offset("orders", "g"), 1);
    await server[Symbol.asyncDispose]();
    assert.equal((await held).code, 14);
  }
  await using rig = await startRig({ path: dir.path });
  const client = await rig.client();
  assert.equal(await client.offset("orders", "g"), 1);
  assert.deepEqual(await client.offset("orders", "g", 1, { setZeroIfNotFound: false }), { code: 22 });
});

test("keepUnconsumed keeps what a RocketMQ consumer has not passed", async () => {
  const broker = { keepUnconsumed: true, retention: 1, segmentSize: "64KiB", cleanPause: 0 };
  await using rig = await startRig({ broker });
  const client = await rig.client();
  for (let count = 0; count < 6; count++) await client.send("orders", Buffer.alloc(30_000));
  await client.join("c", "g", { orders: "*" });
  await client.pull("orders", "g", 0, { sysFlag: 0 });
  await until(async () => (await rig.mq.groups()).length === 1);
  await rig.mq.clean();
  assert.equal((await client.pull("orders", "g", 0)).code, 0);
  await client.commit("orders", "g", 4);
  await rig.mq.clean();
  const { code, next } = await client.pull("orders", "g", 0);
  assert.deepEqual([code, next], [21, 4]);
});

test("a producer is asked about an open transaction until it answers; locks and silent clients expire", async () => {
  const clock = new ManualClock();
  await using rig = await startRig({ clock });
  const [sender, producer] = [await rig.client(), await rig.client()];
  await sender.send("orders", "half", { ...HALF, UNIQ_KEY: "HALF" }, { e: 3, f: 4 });
  await rig.mq.send("orders", "not RocketMQ's", { prepare: true });
  const mqSet = [{ brokerName: "broker-a", queueId: 0, topic: "orders" }];
  const lock = async (clientId) =>
    (await producer.ok(41, {}, { clientId, consumerGroup: "g", mqSet })).json().lockOKMQSet.length;
  assert.deepEqual([await lock("first"), await lock("second")], [1, 0]);
  await producer.joinProducers();
  const startedAt = clock.now();
  for (const times of ["1", "2"]) {
    const { fields, body } = await passing(clock, producer.notice(39));
    assert.ok(clock.now() - startedAt >= 6000);
    const [{ topic, queueId, text, properties }] = recordsOf(body);
    assert.deepEqual(
      [fields.transactionId, topic, queueId, text, properties.PGROUP, properties.TRANSACTION_CHECK_TIMES],
      ["HALF", "orders", 3, "half", "makers", times],
    );
    await producer.end(fields.commitLogOffset, times === "1" ? 0 : 8);
  }
  assert.deepEqual((await sender.pull("orders", "g", 0, { queueId: 3 })).texts, ["half"]);
  await clock.advance(61_000);
  assert.equal(await lock("second"), 1);
  await clock.advance(61_000);
  await until(() => sender.isClosed);
  assert.equal((await producer.ask(204, { producerGroup: "makers" })).code, 1);
  assert.deepEqual(producer.unasked, []);
});

test("offsets, delays, retries and transactions are handed over, and reach a running client after a take-over", async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  const options = { path: dir.path, clock, settings: { delayLevels: "1s 1m" } };
  const subscribe = (client) => client.join("c", "g", { orders: "*", "%RETRY%g": "*" });
  {
    await using rig = await startRig(options);
    const client = await rig.client();
    for (const body of ["consumed", "unread", "waiting", "dead", "backlog"])
      await client.send("orders", body);
    await subscribe(client);
    const { records } = await client.pull("orders", "g", 0);
    for (const [index, delayLevel] of [1, 1, 2, -1].entries())
      await client.sendBack("g", records[index], { delayLevel });
    // The last offset to arrive can be behind what has been sent back.
    await client.commit("orders", "g", 2);
    await clock.advance(1000);
    assert.deepEqual((await client.pull("%RETRY%g", "g", 0)).texts.sort(), ["consumed", "unread"]);
    await client.commit("%RETRY%g", "g", 1);
    await client.send("orders", "delayed", { DELAY: 2 });
    await client.send("orders", "half", { ...HALF, UNIQ_KEY: "HALF" }, { e: 1 });
  }
  await handOverToRocketmq(await openBroker(dir.path, {}, { clock }));
  const config = (name) => parseFastjson(readFileSync(join(dir.path, "config", name), "utf8"));
  const { offsetTable } = config("consumerOffset.json");
  assert.deepEqual([offsetTable["orders@g"][0], offsetTable["%RETRY%g@g"][0]], [2, 1]);
  assert.equal(config("subscriptionGroup.json").subscriptionGroupTable.g.retryMaxTimes, 16);

  await using rig = await startRig(options);
  const client = await rig.client();
  const { retrying, dead } = await rig.mq.group("orders", "g");
  assert.deepEqual([retrying, dead], [2, 1]);
  assert.deepEqual((await client.pull("%DLQ%g", "reader", 0)).texts, ["dead"]);
  await subscribe(client);
  await client.joinProducers();
  await clock.advance(61_000);
  // The client still has its old place in the retry topic, before what has now been taken over.
  await client.commit("%RETRY%g", "g", 1);
  const skipped = await client.pull("%RETRY%g", "g", 1);
  assert.equal(skipped.code, 20);
  const { records } = await client.pull("%RETRY%g", "g", skipped.next);
  assert.deepEqual(records.map(({ text, retries }) => text + retries).sort(), ["unread1", "waiting1"]);
  assert.deepEqual((await passing(clock, client.poll("orders", "g", 5))).texts, ["delayed"]);
  assert.equal((await passing(clock, client.notice(39))).fields.transactionId, "HALF");
  // A producer that RocketMQ answered ends its transaction by the offset of RocketMQ's half record.
  const half = await rig.mq.store.queues.of("RMQ_SYS_TRANS_HALF_TOPIC", 0).entries(0, 1);
  assert.equal((await client.end(half.logOffset(0), 8)).code, 0);
  assert.deepEqual((await client.pull("orders", "g", 0, { queueId: 1 })).texts, ["half"]);
});

test("each shard is a broker, with its own retries, for as long as it is led here", async () => {
  await using parts = new AsyncDisposableStack();
  const brokers = [];
  for (const _ of [0, 1]) brokers.push(parts.use(await openBroker(parts.use(scratchDir()).path)));
  const homes = new Map([["far", 2]]);
  const map = {
    shards: [undefined, undefined, "127.0.0.1:1"].map((rocketmqAddress, id) => ({ id, rocketmqAddress })),
    led: (shard) => (brokers[shard]?.isOpen ? brokers[shard] : undefined),
    autoCreatesTopics: true,
    async shardOf(topic, place) {
      if (place && !homes.has(topic)) homes.set(topic, Number(topic.at(-1)));
      return homes.get(topic);
    },
    mq: { topic: async (name) => ({ name, queues: [{}, {}] }) },
  };
  const server = parts.use(await prepare({ delayLevels: "1ms", brokerName: "b" })(map));
  using client = await Client.open(server.brokerPort);
  const here = `127.0.0.1:${server.brokerPort}`;
  const routeOf = async (topic) => {
    const { brokerDatas, queueDatas } = (await client.ok(105, { topic })).json();
    return brokerDatas.map(
      (each, index) => `${each.brokerName} ${each.brokerAddrs[0]} ${queueDatas[index].readQueueNums}`,
    );
  };
  assert.equal((await client.ask(105, { topic: "on1" })).code, 17);
  assert.deepEqual(await routeOf("TBW102"), [`b-1 ${here} 8`]);
  const sent = [await client.send("on0", "zero"), await client.send("on1", "one_")];
  assert.equal(logOffsetOf(sent[0]), logOffsetOf(sent[1]));
  assert.deepEqual(
    [await routeOf("on0"), await routeOf("on1"), await routeOf("far")],
    [[`b ${here} 4`], [`b-1 ${here} 4`], ["b-2 127.0.0.1:1 2"]],
  );
  assert.deepEqual([(await client.send("far", "x")).code, (await client.pull("far", "g", 0)).code], [14, 14]);

  assert.deepEqual(await routeOf("%RETRY%g"), [`b ${here} 3`, "b-2 127.0.0.1:1 3"]);
  for (const [queueId, topic] of ["on0", "on1"].entries()) {
    const { records, texts } = await client.pull(topic, "g", 0);
    await client.sendBack("g", records[0]);
    assert.deepEqual((await client.poll("%RETRY%g", "g", 0, { queueId })).texts, texts);
  }
  assert.equal((await client.pull("%RETRY%g", "g", 0, { queueId: 2 })).code, 19);
  // A producer's own retry can land on another shard than its topic's.
  await client.send("%RETRY%g", "stray", { UNIQ_KEY: "STRAY" });
  const [stray] = (await client.pull("%RETRY%g", "g", 1)).records;
  await client.sendBack("g", stray, { originTopic: "on1", originMsgId: "STRAY", delayLevel: -1 });
  assert.deepEqual((await client.pull("%DLQ%g", "reader", 0)).texts, ["stray"]);

  const held = client.poll("on1", "g", 1, { sysFlag: 7, commitOffset: 1 });
  assert.equal(await client.offset("on1", "g"), 1);
  await brokers[1].close();
  assert.deepEqual([(await held).code, (await client.send("on1", "x")).code], [14, 14]);
  assert.equal((await client.ask(105, { topic: "on1" })).code, 14);
  // Java 4.9 would take a refusal of this for "no offset".
  const unanswered = client.offset("on1", "g");
  await client.send("on0", "x");
  brokers[1] = parts.use(await openBroker(brokers[1].store.paths.root));
  assert.equal(await client.offset("on1", "g"), 1);
  client.socket.end();
  assert.deepEqual(await unanswered, { code: "closed" });
});
