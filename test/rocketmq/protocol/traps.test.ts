/** Where RocketMQ's clients do what nobody would expect of them. */
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { deflateSync } from "node:zlib";
import { hostOf } from "../../../src/rocketmq/protocol/addresses.ts";
import { scratchDir, until } from "../../support/server.ts";
import { frameOf, logOffsetOf, recordsOf, startRig } from "./support.ts";

const GO = { language: "GO", version: 317 };
const rig = await startRig({ settings: { delayLevels: "1ms" }, broker: { segmentSize: "256KiB" } });
after(() => rig[Symbol.asyncDispose]());

test("Go flags nothing as one-way and is answered; what is flagged is not", async () => {
  const go = await rig.client(GO);
  const long = { producerGroup: "p", topic: "flags", defaultTopic: "TBW102", defaultTopicQueueNums: 4 };
  await go.ok(10, { ...long, queueId: 0, sysFlag: 0, bornTimestamp: 1, flag: 0 }, "one");
  await go.commit("flags", "g", 1);
  await go.ok(42, {}, { clientId: "c", consumerGroup: "g", mqSet: [] });
  go.tell(310, go.sendFields("flags"), "two");
  assert.deepEqual((await go.poll("flags", "g", 1)).texts, ["two"]);
  assert.deepEqual(go.unasked, []);
});

test("a held pull delays nothing, and goes with its connection; a reply is never answered", async () => {
  const [client, leaver] = [await rig.client(), await rig.client()];
  await rig.mq.putTopic("held", { queues: 1 });
  const held = client.poll("held", "g", 0);
  leaver.poll("held", "g", 0);
  await leaver.join("leaver", "leavers", {});
  leaver.socket.destroy();
  await until(async () => (await client.ask(38, { consumerGroup: "leavers" })).code === 1);
  const { delivered } = (await rig.mq.status()).totals;
  client.socket.write(frameOf({ code: 105, flag: 1, opaque: 999, extFields: { topic: "held" } }));
  await client.send("held", "wakes");
  assert.deepEqual((await held).texts, ["wakes"]);
  assert.equal((await rig.mq.status()).totals.delivered, delivered + 1);
  assert.deepEqual(client.unasked, []);
});

test("numbers past 2^53 are taken", async () => {
  const client = await rig.client(GO);
  await client.send("large", "found", { KEYS: "k" });
  const span = { beginTimestamp: 0, endTimestamp: "9223372036854775807" };
  const found = await client.ok(12, { topic: "large", key: "k", maxNum: 32, ...span });
  assert.equal(recordsOf(found.body)[0].text, "found");
  const subscription = '{"topic":"large","subString":"*","subVersion":1700000000123456789}';
  await client.ok(
    34,
    {},
    `{"clientID":"c","consumerDataSet":[{"groupName":"nanos","subscriptionDataSet":[${subscription}]}]}`,
  );
  for (const subVersion of ["0", "1700000000123456789"])
    assert.equal((await client.pull("large", "nanos", 0, { sysFlag: 0, subVersion })).code, 0);
});

test("tags are taken from the expression, not from Go's codes", async () => {
  const client = await rig.client(GO);
  for (const TAGS of ["订单", "other", "é"]) await client.send("tagged", TAGS, { TAGS });
  await client.join("c", "tags", { tagged: "订单 || é" }, { codeSet: ["-1", "7"] });
  assert.deepEqual((await client.pull("tagged", "tags", 0, { sysFlag: 0 })).texts, ["订单", "é"]);
});

test("a pull across segments holds whole V1 records and no padding, with bodies as they were sent", async () => {
  const client = await rig.client({ version: 409 });
  const bodies = Array.from({ length: 7 }, () => deflateSync(crypto.getRandomValues(new Uint8Array(50_000))));
  for (const body of bodies) assert.equal((await client.send("wide", body, {}, { f: 0x301 })).code, 0);
  const { records } = await client.pull("wide", "g", 0);
  assert.deepEqual(
    records.map(({ body }) => body),
    bodies,
  );
  assert.ok(records.every(({ sysFlag }) => sysFlag === 0x301));
  assert.match((await client.pull(`%RETRY%${"g".repeat(200)}`, "g", 0)).remark, /Only a 5.x client/);
});

test("log offsets are true, and one that is not a record's start is refused", async () => {
  const client = await rig.client();
  const sent = await client.send("places", "real", { UNIQ_KEY: "ID" });
  const { body: image } = await client.ok(33, { offset: logOffsetOf(sent) });
  assert.deepEqual(
    recordsOf(image).map(({ logOffset, text }) => [logOffset, text]),
    [[logOffsetOf(sent), "real"]],
  );
  // A body that is the image of a record, and states the offset at which it will lie.
  const forgedAt = rig.mq.store.log.end + 88;
  image.writeBigInt64BE(BigInt(forgedAt), 28);
  assert.equal(logOffsetOf(await client.send("places", image)) + 88, forgedAt);
  for (const offset of [forgedAt, logOffsetOf(sent) + 1, 0, -1, 2 ** 60]) {
    assert.equal((await client.ask(33, { offset })).code, 1);
    assert.equal((await client.ask(36, { offset, group: "g", delayLevel: 0 })).code, 1);
    assert.equal((await client.end(offset, 8)).code, 1);
  }
});

test("hosts are stored as IPv4 where they can be, whatever host bits the producer set", async () => {
  const client = await rig.client(GO);
  const { fields } = await client.send("hosts", "x", {}, { f: 0x30 });
  assert.match(
    fields.msgId,
    new RegExp(`^7F000001${rig.port.toString(16).padStart(8, "0")}[0-9A-F]{16}$`, "i"),
  );
  const [{ sysFlag, bornHost, storeHost }] = (await client.pull("hosts", "g", 0)).records;
  assert.deepEqual(
    [sysFlag, bornHost, storeHost],
    [0, `127.0.0.1:${client.socket.localPort}`, `127.0.0.1:${rig.port}`],
  );
  const hex = (text) => Buffer.from(hostOf(text).address).toString("hex");
  assert.equal(hex("::ffff:10.0.0.1"), "0a000001");
  assert.equal(hex("fe80::1:2%eth0"), "fe800000000000000000000000010002");
});

test("Go, which takes any answer to a send-back for success, gets none to one that failed", async () => {
  const go = await rig.client(GO);
  await go.send("failing", "x");
  const [record] = (await go.pull("failing", "go", 0)).records;
  const refused = go.sendBack("go", { ...record, logOffset: record.logOffset + 1 });
  assert.equal((await go.sendBack("go", record)).code, 0);
  assert.deepEqual((await go.poll("%RETRY%go", "go", 0)).texts, ["x"]);
  go.socket.end();
  assert.equal((await refused).code, "closed");
});

test("a retry topic has a route after a heartbeat, and a topic after its first send or its making", async () => {
  const client = await rig.client();
  const queuesOf = async (topic) => (await client.ok(105, { topic })).json().queueDatas[0].writeQueueNums;
  await client.join("c", "fresh", { "%RETRY%fresh": "*" });
  assert.equal(await queuesOf("%RETRY%fresh"), 1);
  assert.equal((await client.ask(105, { topic: "sent" })).code, 17);
  assert.equal(await queuesOf("TBW102"), 8);
  await client.send("sent", "x");
  assert.equal(await queuesOf("sent"), 4);
  await client.ok(17, { topic: "made", readQueueNums: 3, writeQueueNums: 3, perm: 6 });
  assert.equal(await queuesOf("made"), 3);
  // Go cuts this apart as text.
  const { body } = await client.ok(105, { topic: "made" });
  assert.ok(body.includes(`"brokerAddrs":{"0":"127.0.0.1:${rig.port}"}`));
});

test("after a restart, a pull that comes before a heartbeat gets 24", async () => {
  using dir = scratchDir();
  for (let start = 0; start < 2; start++) {
    await using own = await startRig({ path: dir.path });
    const client = await own.client();
    await client.send("orders", "x");
    assert.equal((await client.pull("orders", "g", 0, { sysFlag: 0 })).code, 24);
    await client.join("c", "g", { orders: "*" });
    assert.equal((await client.pull("orders", "g", 0, { sysFlag: 0, subVersion: 2 })).code, 25);
    assert.equal((await client.pull("orders", "g", 0, { sysFlag: 0, subVersion: 1 })).code, 0);
  }
});

test("members are told when one joins, changes its topics, unregisters or disconnects", async () => {
  const [first, second] = [await rig.client(), await rig.client()];
  const idsAfterNotice = async () => {
    assert.equal((await first.notice(40)).fields.consumerGroup, "team");
    return (await first.ok(38, { consumerGroup: "team" })).json().consumerIdList;
  };
  await first.join("one", "team", { a: "*" });
  assert.deepEqual(await idsAfterNotice(), ["one"]);
  await second.join("two", "team", { a: "*" });
  assert.deepEqual(await idsAfterNotice(), ["one", "two"]);
  await second.join("two", "team", { a: "*" });
  await second.join("two", "team", { b: "*" });
  assert.deepEqual(await idsAfterNotice(), ["one", "two"]);
  assert.deepEqual(first.unasked, []);
  await second.ok(35, { clientID: "two", consumerGroup: "team" });
  assert.deepEqual(await idsAfterNotice(), ["one"]);
  await second.join("two", "team", { b: "*" });
  await idsAfterNotice();
  second.socket.destroy();
  assert.deepEqual(await idsAfterNotice(), ["one"]);
});

test("properties keep their separators and their characters, in either form of header", async () => {
  const properties = { TAGS: "标签", KEYS: "k1 ключ", 名: '"值"\\ 😀' };
  for (const [offset, binary] of [false, true].entries()) {
    const client = await rig.client({ binary });
    await client.send("text", "体", properties);
    const { records } = await client.pull("text", "g", offset);
    assert.deepEqual({ ...records[0].properties, ...properties }, records[0].properties);
    assert.match((await client.pull("缺", "g", 0)).remark, /"缺"/);
  }
});

test("without autoCreateTopics there is no template, and a producer that kept its route makes no topic", async () => {
  await using strict = await startRig({ broker: { autoCreateTopics: false } });
  const client = await strict.client();
  assert.equal((await client.ask(105, { topic: "TBW102" })).code, 17);
  assert.equal((await client.send("sent", "x")).code, 17);
  assert.deepEqual(await strict.mq.topics(), []);
  await client.ok(17, { topic: "sent", readQueueNums: 1, writeQueueNums: 1, perm: 6 });
  assert.equal((await client.send("sent", "x")).code, 0);
});
