/** Sending, consuming, look-ups and administration, and what the other protocol sees of each. */
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { deflateSync } from "node:zlib";
import { until } from "../../support/server.ts";
import { batchOf, logOffsetOf, recordsOf, startRig } from "./support.ts";

const rig = await startRig({ settings: { delayLevels: "1ms 1ms 1ms 1ms 1h" } });
const { mq } = rig;
const client = await rig.client();
after(() => rig[Symbol.asyncDispose]());

test("what one protocol sends the other receives, with keys, tag and properties", async () => {
  const properties = { UNIQ_KEY: "JAVA1", TAGS: "paid", KEYS: "a b", region: "eu", WAIT: "true" };
  await client.send("both", deflateSync("from java"), properties, { f: 0x301, h: 7 });
  const ours = await mq.get("JAVA1");
  assert.deepEqual(
    [ours.text(), ours.tag, ours.keys, ours.properties],
    ["from java", "paid", ["a", "b"], { region: "eu" }],
  );
  const { id } = await mq.send("both", "from http", {
    queue: 0,
    tag: "t",
    keys: ["c"],
    properties: { x: "y" },
  });
  const [first, second] = (await client.pull("both", "g", 0)).records;
  assert.deepEqual([first.flag, first.bornAt], [7, 1700000000000]);
  const { UNIQ_KEY, TAGS, KEYS, x } = second.properties;
  assert.deepEqual([second.text, UNIQ_KEY, TAGS, KEYS, x], ["from http", id, "t", "c", "y"]);
  assert.equal(second.storeHost, `127.0.0.1:${rig.port}`);
});

test("a consumer gets the body of a message that has an attachment, and nothing more", async () => {
  const sent = await mq.sendBatch("attached", [
    { body: "before" },
    { body: "body", attachment: "note", keys: ["k"], properties: { x: "y" } },
    { body: "after" },
  ]);
  const { records } = await client.pull("attached", "g", 0);
  assert.deepEqual(
    records.map(({ text, queueOffset, properties }) => [text, queueOffset, properties.UNIQ_KEY]),
    ["before", "body", "after"].map((text, offset) => [text, offset, sent[offset].id]),
  );
  const { properties, logOffset, storeHost } = records[1];
  assert.deepEqual([properties.x, properties.__kn, storeHost], ["y", undefined, `127.0.0.1:${rig.port}`]);
  const query = { topic: "attached", key: "k", maxNum: 1, beginTimestamp: 0, endTimestamp: 2 ** 50 };
  const delayed = await mq.send("attached", "body", { attachment: "note", delay: "1h" });
  await client.ok(36, { offset: logOffset, group: "g", delayLevel: -1, maxReconsumeTimes: 16 });
  for (const { body } of [
    await client.ok(12, query),
    await client.ok(33, { offset: logOffset }),
    await client.ok(33, { offset: Number.parseInt(delayed.id.slice(-16), 16) }),
    await client.ok(11, client.pullFields("%DLQ%g", "g", 0)),
  ])
    assert.equal(recordsOf(body)[0].text, "body");
  assert.deepEqual(
    (await mq.read("%DLQ%g")).messages.map((message) => [message.text(), message.attachment]),
    [["body", "note"]],
  );
});

test("a producer cannot set keelmq's own properties", async () => {
  await client.send("own", "x", {
    __ko: "key",
    __kd: "1",
    __kt: "both",
    __kn: "1",
    "__CRC32#": "1",
    __mine: "kept",
  });
  const [message] = (await mq.read("own")).messages;
  assert.deepEqual(
    [message.attachment, message.orderKey, message.dueAt, message.properties],
    [undefined, undefined, undefined, { __mine: "kept" }],
  );
});

test("a batch goes whole to one queue, and each message keeps its own id", async () => {
  const batch = batchOf(
    ["a", "b", "c"].map((body, flag) => ({ body, flag, properties: { UNIQ_KEY: body } })),
  );
  const header = client.sendFields("batched", { UNIQ_KEY: "WHOLE" }, { e: -1, m: true });
  const { fields } = await client.ok(320, header, batch);
  const { records } = await client.pull("batched", "g", 0, { queueId: fields.queueId });
  assert.deepEqual(
    records.map(({ text, flag, properties }) => text + flag + properties.UNIQ_KEY),
    ["a0a", "b1b", "c2c"],
  );
  assert.deepEqual(
    fields.msgId.split(",").map((msgId) => logOffsetOf({ fields: { msgId } })),
    records.map(({ logOffset }) => logOffset),
  );
  for (const bad of ["", batch.subarray(0, -1), batchOf([{ body: "x", properties: { DELAY: "1" } }])])
    assert.equal((await client.ask(320, header, bad)).code, 13);
});

test("one-way sends keep their order while their topic is being made", async () => {
  const bodies = Array.from({ length: 300 }, (_, index) => String(index));
  for (const body of bodies) client.tell(310, client.sendFields("ordered"), body);
  await client.send("ordered", "last");
  assert.deepEqual((await client.pull("ordered", "g", 0, { maxMsgNums: 1000 })).texts, [...bodies, "last"]);
});

test("delay levels and timers are delayed messages", async () => {
  const hour = 3_600_000;
  const at = Date.now() + 2 * hour;
  const waits = { DELAY: [99, hour], TIMER_DELAY_SEC: [7200, 2 * hour], TIMER_DELAY_MS: [hour, hour] };
  for (const [name, [value, delayMs]] of Object.entries(waits)) {
    await client.send("later", name, { UNIQ_KEY: name, [name]: value });
    const { dueAt, storedAt } = await mq.get(name);
    assert.equal(Math.round((dueAt - storedAt) / hour), delayMs / hour);
  }
  const sent = await client.send("later", "at", { UNIQ_KEY: "AT", TIMER_DELIVER_MS: at }, { e: 2 });
  assert.equal((await mq.get("AT")).dueAt, at);
  const [viewed] = recordsOf((await client.ok(33, { offset: logOffsetOf(sent) })).body);
  assert.deepEqual([viewed.topic, viewed.queueId, viewed.text], ["later", 2, "at"]);
  await client.send("later", "soon", { DELAY: 1 });
  assert.deepEqual((await client.poll("later", "g", 0)).texts, ["soon"]);
});

test("a pull says where to go on, whatever it finds", async () => {
  for (const TAGS of ["a", "b", "a"]) await client.send("pulled", TAGS, { TAGS });
  const outcome = async (offset, more) => {
    const { code, next, texts, fields } = await client.pull("pulled", "g", offset, more);
    assert.deepEqual([fields.minOffset, fields.suggestWhichBrokerId], ["0", "0"]);
    return [code, next, texts.join("")];
  };
  assert.deepEqual(await outcome(0, { maxMsgNums: 2 }), [0, 2, "ab"]);
  assert.deepEqual(await outcome(0, { maxMsgBytes: 1 }), [0, 1, "a"]);
  assert.deepEqual(await outcome(0, { subscription: "a" }), [0, 3, "aa"]);
  assert.deepEqual(await outcome(0, { subscription: "c", sysFlag: 6 }), [20, 3, ""]);
  assert.deepEqual(await outcome(3, { sysFlag: 6, suspendTimeoutMillis: 1 }), [19, 3, ""]);
  assert.deepEqual(await outcome(9), [21, 3, ""]);
  const held = outcome(3, { sysFlag: 6, subscription: "c" });
  for (const TAGS of ["a", "c"]) await client.send("pulled", TAGS, { TAGS });
  assert.deepEqual(await held, [0, 5, "c"]);
  assert.equal((await client.ask(361, client.pullFields("pulled", "g", 0, { sysFlag: 20 }))).code, 0);
});

test("a group's offsets are its cursors in both protocols", async () => {
  for (const body of ["a", "b", "c", "d"]) await client.send("shared", body);
  const strict = { setZeroIfNotFound: false };
  assert.deepEqual(
    [await client.offset("shared", "g"), await client.offset("shared", "g", 0, strict)],
    [0, { code: 22 }],
  );
  await client.commit("shared", "g", 1);
  assert.deepEqual(await client.offset("shared", "g", 1, strict), { code: 22 });
  assert.deepEqual(
    (await mq.groups("shared")).map(({ name, lag }) => [name, lag]),
    [["g", 3]],
  );
  const [delivery] = (await mq.receive("shared", "g")).messages;
  await mq.settle("shared", "g", { ack: [delivery.receipt] });
  assert.deepEqual([delivery.text(), await client.offset("shared", "g")], ["b", 2]);
  await client.pull("shared", "g", 3, { sysFlag: 5, commitOffset: 3 });
  await until(async () => (await mq.group("shared", "g")).lag === 1);
  await mq.pause("shared", "g");
  assert.equal((await client.pull("shared", "g", 3)).code, 16);
});

test("a seek over HTTP reaches consumers that are running", async () => {
  for (const body of ["a", "b"]) await client.send("sought", body);
  const consumer = await rig.client();
  await consumer.join("c", "seekers", { sought: "*" });
  await consumer.commit("sought", "seekers", 2);
  await mq.seek("sought", "seekers", { to: "earliest" });
  await consumer.commit("sought", "seekers", 2);
  const { fields, body } = await consumer.notice(220);
  assert.deepEqual([fields.topic, fields.group], ["sought", "seekers"]);
  assert.ok(body.includes('{"brokerName":"broker-a","queueId":0,"topic":"sought"}:0'));
});

test("a message that is sent back is a retry of its group, and then a dead letter that can be redriven", async () => {
  const { fields } = await client.send("work", "bad", { UNIQ_KEY: "BAD", TAGS: "t" });
  await client.join("c", "workers", { work: "*", "%RETRY%workers": "*" });
  let [record] = (await client.pull("work", "workers", 0)).records;
  await client.commit("work", "workers", 1);
  for (const retries of [1, 2]) {
    await client.sendBack("workers", record, { maxReconsumeTimes: 2 });
    assert.equal((await mq.group("work", "workers")).retrying, 1);
    [record] = (await client.poll("%RETRY%workers", "workers", retries - 1)).records;
    const { RETRY_TOPIC, ORIGIN_MESSAGE_ID, UNIQ_KEY, TAGS } = record.properties;
    assert.deepEqual(
      [record.retries, RETRY_TOPIC, ORIGIN_MESSAGE_ID, UNIQ_KEY, TAGS],
      [retries, "work", fields.msgId, "BAD", "t"],
    );
  }
  assert.equal((await client.ask(105, { topic: "%DLQ%workers" })).code, 17);
  await client.sendBack("workers", record, { maxReconsumeTimes: 2 });
  await client.ok(105, { topic: "%DLQ%workers" });
  assert.deepEqual(
    (await client.pull("%DLQ%workers", "reader", 0)).records.map(({ retries }) => retries),
    [3],
  );
  const { messages } = await mq.dead("work", "workers");
  assert.deepEqual(
    messages.map(({ id, offset, attempts }) => [id, offset, attempts]),
    [["BAD", 0, 3]],
  );
  await mq.redrive("work", "workers");
  [record] = (await client.poll("%RETRY%workers", "workers", 2)).records;
  assert.deepEqual([record.text, record.retries], ["bad", 0]);
});

test("a consumer is not given the retries of a namesake group on a topic that it does not read", async () => {
  for (const topic of ["theirs", "mine"]) {
    await mq.send(topic, topic);
    const [{ receipt }] = (await mq.receive(topic, "twin")).messages;
    await mq.settle(topic, "twin", { retry: [{ receipt, delay: 0 }] });
  }
  await client.join("c", "twin", { mine: "*", "%RETRY%twin": "*" });
  assert.deepEqual((await client.poll("%RETRY%twin", "twin", 0)).texts, ["mine"]);
  assert.equal((await mq.group("theirs", "twin")).retrying, 1);
});

test("a send to a retry topic is delayed, or is a dead letter by its client's count", async () => {
  const old = await rig.client({ version: 409 });
  await mq.putTopic("direct", { queues: 1 });
  await client.send("%RETRY%late", "again", { RETRY_TOPIC: "direct", DELAY: 1 }, { j: 2, l: 2 });
  await old.send("%RETRY%late", "spent", { RETRY_TOPIC: "direct", DELAY: 1 }, { j: 2, l: 2 });
  assert.deepEqual((await client.poll("%RETRY%late", "late", 0)).texts, ["again"]);
  assert.deepEqual(
    (await mq.dead("direct", "late")).messages.map((each) => each.text()),
    ["spent"],
  );
});

test("a half message is seen only once it is committed, and only once", async () => {
  const half = async (UNIQ_KEY, body = UNIQ_KEY) =>
    client.send("halves", body, { UNIQ_KEY, TRAN_MSG: "true", PGROUP: "makers" }, { f: 4 });
  const [kept, dropped] = [logOffsetOf(await half("KEPT")), logOffsetOf(await half("DROPPED"))];
  assert.equal((await half("KEPT", "another body")).code, 13);
  assert.equal((await client.end(kept, 8, { producerGroup: "others" })).code, 1);
  await client.end(kept, 0);
  assert.deepEqual(
    (await mq.transactions()).map(({ id }) => id),
    ["KEPT", "DROPPED"],
  );
  await Promise.all([client.end(dropped, 12), client.end(kept, 8), client.end(kept, 8)]);
  assert.deepEqual((await client.pull("halves", "g", 0)).texts, ["KEPT"]);
  assert.deepEqual(await mq.transactions(), []);
});

test("a queue is locked by one consumer of a group at a time", async () => {
  await mq.putTopic("locked", { queues: 2 });
  const ask = async (code, clientId, queueIds, consumerGroup = "g") => {
    const mqSet = queueIds.map((queueId) => ({ brokerName: "broker-a", queueId, topic: "locked" }));
    const reply = await client.ok(code, {}, { clientId, consumerGroup, mqSet });
    return code === 41 && reply.json().lockOKMQSet.map(({ queueId }) => queueId);
  };
  assert.deepEqual(await ask(41, "a", [0]), [0]);
  await ask(42, "b", [0]);
  assert.deepEqual(
    [await ask(41, "b", [0, 1, 2]), await ask(41, "a", [0, 1]), await ask(41, "b", [0], "h")],
    [[1], [0], [0]],
  );
  await ask(42, "a", [0]);
  assert.deepEqual(await ask(41, "b", [0]), [0]);
});

test("messages are found by key, id and time, and offsets reset by time", async () => {
  const times = [];
  for (const UNIQ_KEY of ["M0", "M1", "M2"]) {
    await client.send("found", UNIQ_KEY, { UNIQ_KEY, KEYS: "k" });
    const { storedAt } = await mq.get(UNIQ_KEY);
    await until(() => Date.now() > storedAt);
    times.push(storedAt);
  }
  const search = async (key, more = {}) => {
    const span = { beginTimestamp: 0, endTimestamp: times[2], maxNum: 2 };
    const { code, body } = await client.ask(12, { topic: "found", key, ...span, ...more });
    return code || recordsOf(body).map(({ text }) => text);
  };
  assert.deepEqual(
    [await search("k"), await search("k", { endTimestamp: times[0] })],
    [["M1", "M2"], ["M0"]],
  );
  assert.deepEqual([await search("M1", { _UNIQUE_KEY_QUERY: true }), await search("none")], [["M1"], 22]);
  const about = async (code, more = {}) =>
    Number(Object.values((await client.ok(code, { topic: "found", queueId: 0, ...more })).fields)[0]);
  assert.deepEqual([await about(30), await about(31), await about(32)], [3, 0, times[0]]);
  assert.equal(await about(29, { timestamp: times[1] }), 1);
  assert.equal(await about(29, { timestamp: times[2] - 1, boundaryType: "UPPER" }), 1);

  const queue = '{"brokerName":"broker-a","queueId":0,"topic":"found"}';
  await client.join("c", "resetting", { found: "*" });
  await client.commit("found", "resetting", 3);
  await client.ok(222, { topic: "found", group: "resetting", timestamp: times[1], isForce: true });
  assert.ok((await client.notice(220)).body.includes(`${queue}:1`));
  const progress = await client.ok(208, { consumerGroup: "resetting" });
  assert.ok(
    progress.body.includes(`${queue}:{"brokerOffset":3,"consumerOffset":1,"lastTimestamp":${times[0]}`),
  );
  const stats = await client.ok(202, { topic: "found" });
  assert.ok(stats.body.includes(`${queue}:{"lastUpdateTimestamp":${times[2]},"maxOffset":3,"minOffset":0}`));
  assert.deepEqual((await client.ok(300, { topic: "found" })).json(), { groupList: ["resetting"] });
});

test("topics and groups are made, listed and deleted", async () => {
  const listed = async () => (await client.ok(206)).json().topicList.filter((name) => name.includes("brief"));
  await client.ok(17, {
    topic: "brief",
    readQueueNums: 2,
    writeQueueNums: 2,
    perm: 6,
    attributes: "+message.type=FIFO",
  });
  await client.commit("brief", "briefly", 0);
  assert.deepEqual(await listed(), ["brief", "%RETRY%briefly"]);
  assert.equal((await client.ok(351, { topic: "brief" })).json().readQueueNums, 2);
  assert.equal((await client.ok(21)).json().topicConfigTable.brief.writeQueueNums, 2);
  await client.ok(207, { groupName: "briefly" });
  assert.deepEqual(await mq.groups("brief"), []);
  for (const code of [215, 215, 216]) await client.ok(code, { topic: "brief" });
  assert.deepEqual(await listed(), []);
  assert.deepEqual((await client.ok(106)).json().clusterAddrTable, { DefaultCluster: ["broker-a"] });
  assert.equal(
    (await client.ok(28)).json().table.msgPutTotalTodayNow,
    String((await mq.status()).totals.sent),
  );
});

test("what is not offered, or is wrong, is refused with a code and its name", async () => {
  await mq.putTopic("refusing", { queues: 1 });
  const sql = { topic: "refusing", subString: "a > 1", expressionType: "SQL92" };
  const topic = { topic: "refusing", readQueueNums: 1, writeQueueNums: 1, perm: 6 };
  const refusals = [
    [client.ask(46, {}, { subscriptionData: sql }), 1, /"SQL92" is not supported/],
    [client.pull("refusing", "g", 0, { expressionType: "SQL92" }), 1, /"SQL92" is not supported/],
    [client.pull("refusing", "g", 0, { sysFlag: 12 }), 1, /class filter is not supported/],
    [client.ask(200050), 3, /Pop consumption is not supported/],
    [client.ask(400), 3, /pop consumption/],
    [client.ask(325), 3, /Request and reply/],
    [client.send("refusing", "x", { REPLY_TO_CLIENT: "c" }), 3, /Request and reply/],
    [client.ask(307), 3, /Asking a consumer/],
    [client.ask(3001), 3, /Managing accounts/],
    [client.ask(25), 3, /RocketMQ's settings/],
    [client.send("space%orders", "x"), 1, /cannot name a topic/],
    [client.ask(17, { ...topic, attributes: "+queue.type=BatchCQ" }), 1, /BatchCQ/],
    [client.ask(370), 3, /Recalling/],
    [client.ask(200), 3, /subscription group/],
    [client.ask(12345), 3, /request code 12345/],
    [client.ask(17, { ...topic, perm: 4 }), 1, /both read and written/],
    [client.ask(17, { ...topic, attributes: "+cleanup.policy=COMPACTION" }), 1, /COMPACTION/],
    [client.send("refusing", Buffer.alloc(4 * 2 ** 20 + 1)), 13, /4 MiB/],
    [client.send("refusing", "x", { big: "é".repeat(16_001) }), 13, /properties/],
    [client.send("refusing", "x", { TIMER_DELAY_SEC: "soon" }), 13, /TIMER_DELAY_SEC/],
    [client.send("refusing", "x", { TIMER_DEL_UNIQKEY: "ID" }), 13, /TIMER_DEL_UNIQKEY is not supported/],
    [client.send("refusing", "x", { TRAN_MSG: "true", DELAY: 1 }), 13, /cannot be delayed/],
    [client.send("refusing", "x", {}, { e: 1 }), 1, /no queue 1/],
    [client.send("SCHEDULE_TOPIC_XXXX", "x"), 16, /broker's own/],
    [client.send("rmq_sys_keel_broker", "x"), 16, /broker's own/],
    [client.send("../up", "x"), 1, /cannot name a topic/],
    [client.send("absent", "x", {}, { c: "other" }), 17, /no topic/],
    [client.pull("rmq_sys_keel_broker", "g", 0), 17, /no topic/],
    [client.pull("refusing", "space%g", 0), 1, /no namespace/],
    [client.ask(11, { topic: "refusing" }), 1, /lacks the field consumerGroup/],
    [client.ask(34, {}, "{"), 1, /not JSON/],
    [client.ask(203, { consumerGroup: "nobody" }), 206, /online/],
  ];
  for (const [asking, code, remark] of refusals) {
    const reply = await asking;
    assert.match(reply.remark, remark);
    assert.equal(reply.code, code, reply.remark);
  }
});
