/** What RocketMQ's dashboard, its exporter, tracing clients and the C++ client ask for. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { loneShard } from "../../../src/broker/shard-map.ts";
import { Meter, SAMPLE_PERIOD_MS } from "../../../src/rocketmq/protocol/traffic.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { scratchDir } from "../../support/server.ts";
import { batchOf, Client, prepare, recordsOf, startRig } from "./support.ts";

const TRACES = "RMQ_SYS_TRACE_TOPIC";

test("the list of groups has stored and online ones, once each, with their settings", async () => {
  await using rig = await startRig();
  const client = await rig.client();
  for (const topic of ["orders", "refunds"]) await client.send(topic, "x");
  await rig.mq.putGroup("orders", "billing", { maxAttempts: 4 });
  await rig.mq.putGroup("refunds", "billing", { maxAttempts: 2 });
  await rig.mq.putGroup("orders", "__proto__", { maxAttempts: 2 ** 40 });
  await rig.mq.pause("orders", "billing");
  await rig.mq.pause("orders", "__proto__");
  await client.join("c", "fresh", { orders: "*" });

  const groups = Object.values((await client.ok(201)).json().subscriptionGroupTable);
  assert.deepEqual(groups.map((each) => [each.groupName, each.consumeEnable, each.retryMaxTimes]).sort(), [
    ["__proto__", false, 2 ** 31 - 1],
    ["billing", true, 3],
    ["fresh", true, 16],
  ]);
  const billing = groups.find(({ groupName }) => groupName === "billing");
  assert.deepEqual((await client.ok(352, { group: "billing" })).json(), billing);
  assert.equal((await client.ask(352, { group: "absent" })).code, 26);
});

test("producers are listed by group while they are online", async () => {
  const clock = new ManualClock();
  await using rig = await startRig({ clock });
  const client = await rig.client({ language: "GO", version: 317 });
  const lastUpdateTimestamp = clock.now();
  await client.joinProducers();
  await clock.advance(3000);
  const remoteIP = `127.0.0.1:${client.socket.localPort}`;
  assert.deepEqual((await client.ok(328)).json().data, {
    makers: [{ clientId: "producer", remoteIP, language: "GO", version: 317, lastUpdateTimestamp }],
  });
  await client.ok(35, { producerGroup: "makers" });
  assert.deepEqual((await client.ok(328)).json().data, {});
});

test("traffic is counted for each topic and group, and leaves the minute before the hour", async () => {
  const clock = new ManualClock();
  await using rig = await startRig({ clock });
  const client = await rig.client();
  await client.send("orders", "12345");
  await client.ok(320, client.sendFields("orders"), batchOf([{ body: "12" }, { body: "123" }]));
  await client.send("orders", "refused", {}, { e: 9 });
  await rig.mq.send("other", "from another protocol");
  const { records, body } = await client.pull("orders", "billing", 1);
  await client.sendBack("billing", records[0], { delayLevel: 18 });
  await clock.advance(20_000);

  const stats = async (statsName, statsKey) => (await client.ok(315, { statsName, statsKey })).json();
  for (const [name, key, sum] of [
    ["TOPIC_PUT_NUMS", "orders", 3],
    ["TOPIC_PUT_SIZE", "orders", 10],
    ["GROUP_GET_NUMS", "orders@billing", 2],
    ["GROUP_GET_SIZE", "orders@billing", body.length],
    ["SNDBCK_PUT_NUMS", "orders@billing", 1],
    ["GROUP_GET_NUMS", "orders@idle", 0],
    ["BROKER_PUT_NUMS", "DefaultCluster", 4],
    ["BROKER_GET_NUMS", "DefaultCluster", 2],
  ]) {
    const item = { sum, tps: sum / 20, avgpt: 0 };
    assert.deepEqual(await stats(name, key), { statsMinute: item, statsHour: item, statsDay: item }, name);
  }
  assert.ok((await client.ok(208, { consumerGroup: "billing" })).body.includes('"consumeTps":0.10,'));
  assert.equal((await client.ask(315, { statsName: "GROUP_GET_LATENCY", statsKey: "x" })).code, 1);

  for (let step = 0; step < 6; step++) await clock.advance(SAMPLE_PERIOD_MS);
  const { statsMinute, statsHour } = await stats("TOPIC_PUT_NUMS", "orders");
  assert.deepEqual([statsMinute.sum, statsHour.sum], [0, 3]);
});

test("a meter gives a steady rate over every span, and has room again once its keys have been idle a day", () => {
  let nowMs = 0;
  const meter = new Meter({ elapsed: () => nowMs });
  const run = (hours, work) => {
    for (const endMs = nowMs + hours * 3_600_000; nowMs < endMs; meter.sample()) {
      work();
      nowMs += SAMPLE_PERIOD_MS;
    }
  };
  run(26, () => meter.add("steady", 20));
  const seconds = { tenSeconds: 10, minute: 60, tenMinutes: 600, hour: 3600, day: 86_400 };
  for (const [span, length] of Object.entries(seconds))
    assert.deepEqual(meter.over(span, "steady"), { sum: 2 * length, perSecond: 2 });

  for (let key = 0; key < 20_000; key++) meter.add(String(key), 1);
  assert.deepEqual([meter.over("day", "0").sum, meter.over("day", "19999").sum], [1, 0]);
  for (let hour = 0; hour < 26; hour++) {
    nowMs += 3_600_000;
    meter.sample();
  }
  for (const key of ["steady", "19999"]) {
    meter.add(key, 5);
    for (const span of Object.keys(seconds)) assert.equal(meter.over(span, key).sum, 5);
  }
});

/** Every key that the exporter's BrokerRuntimeStats parses, by the form that it needs. */
const RUNTIME_FORMS = [
  [
    /^\d+$/,
    `msgPutTotalTodayNow msgGetTotalTodayNow msgPutTotalTodayMorning msgGetTotalTodayMorning
    msgPutTotalYesterdayMorning msgGetTotalYesterdayMorning sendThreadPoolQueueHeadWaitTimeMills
    queryThreadPoolQueueHeadWaitTimeMills pullThreadPoolQueueHeadWaitTimeMills sendThreadPoolQueueSize
    queryThreadPoolQueueSize pullThreadPoolQueueSize sendThreadPoolQueueCapacity queryThreadPoolQueueCapacity
    pullThreadPoolQueueCapacity bootTimestamp commitLogMinOffset commitLogMaxOffset dispatchMaxBuffer brokerVersion
    pageCacheLockTimeMills getMessageEntireTimeMax putMessageTimesTotal startAcceptSendRequestTimeStamp
    putMessageEntireTimeMax earliestMessageTimeStamp remainTransientStoreBufferNumbs dispatchBehindBytes
    putMessageSizeTotal`,
  ],
  [/^[\d.e-]+$/, "consumeQueueDiskRatio commitLogDiskRatio putMessageAverageSize"],
  [/^[\d.]+ [\d.]+ [\d.]+$/, "putTps getMissTps getTransferedTps getTransferredTps getTotalTps getFoundTps"],
  [/^[\d.]+ ([KMGT]i)?B$/, "remainHowManyDataToFlush"],
  [/^Total : [\d.]+ [KMGT]iB, Free : [\d.]+ [KMGT]iB\.$/, "commitLogDirCapacity"],
  [/^\[<=0ms\]:\d+( \[[\dms~]+\]:\d+){12}$/, "putMessageDistributeTime"],
];

test("the broker's runtime figures have every key that the exporter parses, in its form", async () => {
  const clock = new ManualClock();
  await using rig = await startRig({ clock });
  const client = await rig.client();
  for (const body of ["12", "1234"]) await client.send("orders", body);
  await client.pull("orders", "billing", 1);
  await clock.advance(4000);
  const { table } = (await client.ok(28)).json();
  for (const [form, keys] of RUNTIME_FORMS)
    for (const key of keys.split(/\s+/)) assert.match(table[key] ?? "", form, key);
  assert.deepEqual(
    [table.putTps, table.getTotalTps, table.putMessageSizeTotal, table.putMessageAverageSize, table.runtime],
    ["0.50 0.50 0.50", "0.25 0.25 0.25", "6", "3", "[ 0 days, 0 hours, 0 minutes, 4 seconds ]"],
  );
});

test("the trace topic has a route before its first trace, and is found by key after a restart", async () => {
  using dir = scratchDir();
  {
    await using rig = await startRig({ path: dir.path });
    const client = await rig.client();
    assert.deepEqual((await client.ok(304)).json(), { topicList: [TRACES] });
    assert.equal((await client.ok(105, { topic: TRACES })).json().queueDatas[0].writeQueueNums, 1);
    await client.ok(17, { topic: TRACES, readQueueNums: 8, writeQueueNums: 8, perm: 6 });
    assert.deepEqual(await rig.mq.topics(), []);
    const sends = [client, await rig.client()].map((each) =>
      each.send(TRACES, "Pub", { KEYS: "ID1 order-7" }),
    );
    for (const { code, remark } of await Promise.all(sends)) assert.equal(code, 0, remark);
    for (const name of ["RMQ_SYS_TRANS_HALF_TOPIC", TRACES.toLowerCase()])
      assert.equal((await client.send(name, "x")).code, 16);
  }
  await using rig = await startRig({ path: dir.path });
  const client = await rig.client();
  const query = { topic: TRACES, key: "order-7", maxNum: 64, beginTimestamp: 0, endTimestamp: 2 ** 53 };
  assert.equal(recordsOf((await client.ok(12, query)).body).length, 2);
  assert.deepEqual((await client.pull(TRACES, "auditors", 0)).texts, ["Pub", "Pub"]);
  await client.ok(215, { topic: TRACES });
  await client.send(TRACES, "again");
  assert.deepEqual((await client.pull(TRACES, "auditors", 2)).texts, ["again"]);
});

test("in a cluster, traces go to the leader of the first shard", async () => {
  await using rig = await startRig();
  const lone = loneShard(rig.mq);
  await using server = await prepare()({
    ...lone,
    shards: [
      { id: 0, rocketmqAddress: "127.0.0.1:1" },
      { id: 1, rocketmqAddress: undefined },
    ],
    led: (shard) => (shard === 1 ? rig.mq : undefined),
  });
  using client = await Client.open(server.brokerPort);
  const { brokerDatas } = (await client.ok(105, { topic: TRACES })).json();
  assert.deepEqual(
    brokerDatas.map(({ brokerAddrs }) => brokerAddrs[0]),
    ["127.0.0.1:1"],
  );
  assert.equal((await client.send(TRACES, "Pub")).code, 14);
  assert.deepEqual(await rig.mq.topics(), []);
});

test("each running consumer is told of a seek in the form that its client reads", async () => {
  await using rig = await startRig();
  const [java, cpp] = [await rig.client(), await rig.client({ language: "CPP" })];
  for (const body of ["a", "b"]) await java.send("orders", body, {}, { d: 1 });
  await java.join("java", "billing", { orders: "*" });
  await cpp.join("cpp", "billing", { orders: "*" });
  await cpp.commit("orders", "billing", 2);
  await java.ok(222, { topic: "orders", group: "billing", timestamp: 0, queueId: 0, offset: 1 });
  const queue = { brokerName: "broker-a", queueId: 0, topic: "orders" };
  assert.deepEqual((await cpp.notice(220)).json(), { offsetTable: [{ ...queue, offset: 1 }] });
  assert.equal((await java.notice(220)).body.toString(), `{"offsetTable":{${JSON.stringify(queue)}:1}}`);
});
