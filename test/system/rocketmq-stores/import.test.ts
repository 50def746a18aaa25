import assert from "node:assert/strict";
import { existsSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { inflateSync } from "node:zlib";
import { connect } from "../../../src/client/index.ts";
import { formatFastjson, parseFastjson } from "../../../src/rocketmq/migration/config-files.ts";
import { Store } from "../../../src/store/store.ts";
import { PATIENT, runCommand, scratchDir, serve } from "../../support/server.ts";
import { fingerprint, interceptedDisk, openBroker, readAll, systemError } from "../../support/store.ts";
import { copyOfSample, factsOf, KEEP, queueCounts, SAMPLES } from "./samples.ts";

const SHOP_TOPICS = {
  "%DLQ%Shopbilling": 1,
  "%RETRY%Shopbilling": 1,
  "ShopAudit-Trail": 1,
  ShopAutoCreated: 4,
  ShopOrders: 4,
  ShopPayments: 2,
  ShopReminders: 2,
  ShopUnused: 3,
  Shopevents_log: 2,
};

const idOf = (record) => record.properties.UNIQ_KEY ?? record.offsetMsgId;
const positionOf = (message) => `${message.topic}/${message.queue}/${message.offset}`;
const recordPlace = (record) => `${record.topic}/${record.queueId}/${record.queueOffset}`;

/** With nothing left to deliver, so that the queues stay as RocketMQ left them. */
function quietCopyOf(name) {
  const dir = copyOfSample(name);
  if (name === "v4-broker") {
    writeFileSync(join(dir.path, "config/delayOffset.json"), '{"offsetTable":{1:2,18:1}}');
    writeFileSync(
      join(dir.path, "config/consumerOffset.json"),
      '{"offsetTable":{"%RETRY%Shopbilling@Shopbilling":{0:1}}}',
    );
  }
  return dir;
}

async function checkSample(mq, name) {
  const isUsers = ({ topic }) => !/^(RMQ_SYS_|SCHEDULE_TOPIC)/.test(topic);
  const all = new Map(factsOf(name, "expected.jsonl").map((record) => [record.commitLogOffset, record]));
  const queued = [];
  for (const { topic, queueId, maxOffset, commitLogOffsets } of factsOf(name, "queues.json").filter(
    isUsers,
  )) {
    const records = commitLogOffsets.flatMap((offset) => all.get(offset) ?? []);
    const range = { queue: queueId, minOffset: maxOffset - records.length, maxOffset };
    assert.deepEqual((await mq.topic(topic)).queues[queueId], range);
    const { messages } = await mq.read(topic, { queue: queueId, limit: 1000 });
    assert.deepEqual(
      messages.map((each) => [each.offset, each.id, each.storedAt, each.tag, Buffer.from(each.body)]),
      records.map((each) => {
        const stored = Buffer.from(each.bodyBase64, "base64");
        const body = each.sysFlag & 1 ? inflateSync(stored) : stored;
        return [each.queueOffset, idOf(each), each.storeTimestamp, each.properties.TAGS, body];
      }),
    );
    queued.push(...records);
  }
  assert.ok(queued.length > 100);
  queued.sort((a, b) => a.commitLogOffset - b.commitLogOffset);
  for (const [id, [first]] of Map.groupBy(queued, idOf))
    assert.equal(positionOf(await mq.get(id)), recordPlace(first));
  for (const { topic, key } of factsOf(name, "keys.jsonl").filter(isUsers)) {
    const wanted = queued.filter(
      (each) => each.topic === topic && each.properties.KEYS?.split(" ").includes(key),
    );
    const { messages } = await mq.find(topic, { key, limit: 1000 });
    assert.deepEqual(messages.map(positionOf), wanted.map(recordPlace));
  }
}

async function appendEverywhere(mq) {
  for (const { name, queues } of await mq.topics()) {
    for (const { queue, maxOffset } of name.startsWith("%") ? [] : queues) {
      const sent = await mq.send(name, "new", { queue });
      assert.equal(sent.offset, maxOffset);
      assert.equal((await mq.read(name, { queue, offset: maxOffset })).messages[0].text(), "new");
    }
  }
}

for (const name of SAMPLES) {
  test(`serve reads ${name} by offset, id and key, and carries on appending`, PATIENT, async () => {
    using dir = quietCopyOf(name);
    await using server = await serve(["--dir", dir.path, "--retention", KEEP.retention]);
    await using mq = connect(server.url);
    await checkSample(mq, name);
    await appendEverywhere(mq);
    for (const file of ["index", "checkpoint"]) assert.ok(!existsSync(join(dir.path, file)), file);
  });

  test(`${name} is the same after a restart, and after its queues are deleted`, PATIENT, async () => {
    using dir = quietCopyOf(name);
    await (await openBroker(dir.path, KEEP)).close();
    {
      await using mq = await openBroker(dir.path);
      await checkSample(mq, name);
    }
    rmSync(join(dir.path, "consumequeue"), { recursive: true });
    await using mq = await openBroker(dir.path);
    await checkSample(mq, name);
    await appendEverywhere(mq);
  });
}

test("topics come from topics.json, or from its .bak, without RocketMQ's own", async () => {
  for (const spoil of [
    () => undefined,
    () => "",
    (text) => text.slice(0, 99),
    (text) => `\ufeff${text}\r\n`,
  ]) {
    using dir = copyOfSample("v4-broker");
    const file = join(dir.path, "config/topics.json");
    const text = readFileSync(file, "utf8");
    const spoilt = spoil(text);
    writeFileSync(`${file}.bak`, spoilt?.includes(text) ? "{}" : text);
    if (spoilt === undefined) rmSync(file);
    else writeFileSync(file, spoilt);
    await using mq = await openBroker(dir.path, KEEP);
    assert.deepEqual(await queueCounts(mq), SHOP_TOPICS);
  }
});

test("an open that is refused for its retention or its topics.json changes nothing", async () => {
  using dir = copyOfSample("v4-broker");
  writeFileSync(join(dir.path, "config/topics.json"), '{"topicConfigTable":{"a":{"readQueueNums":"many"}}}');
  writeFileSync(join(dir.path, "config/topics.json.bak"), "{");
  const before = fingerprint(dir.path);
  await assert.rejects(openBroker(dir.path), { code: "invalid_setting", message: /--retention/ });
  await assert.rejects(openBroker(dir.path, KEEP), { code: "store_damaged", message: /topics\.json cannot/ });
  const { code, stderr } = await runCommand(["handover", "--dir", dir.path]);
  assert.deepEqual([code, /keelmq has not opened it/.test(stderr)], [2, true]);
  assert.deepEqual(fingerprint(dir.path), before);
});

test("an open that is refused for damage changes nothing", async () => {
  using dir = copyOfSample("v4-broker");
  const segment = join(dir.path, "commitlog/00000000000000065536");
  writeFileSync(segment, readFileSync(segment).fill(7, 1000, 2000));
  const before = fingerprint(dir.path);
  await assert.rejects(openBroker(dir.path, KEEP), { code: "store_damaged", message: /0065536/ });
  assert.deepEqual(fingerprint(dir.path), before);
});

for (const name of ["v4-broker", "v4-trimmed"]) {
  test(`an import of ${name} that is cut short is repeated`, PATIENT, async () => {
    const openFailingAt = async (dir, failAt) => {
      let calls = 0;
      const disk = interceptedDisk((call, _path, proceed) =>
        /\.(sync|syncDirectory|remove|rename)$/.test(call) && ++calls >= failAt
          ? Promise.reject(systemError("EIO"))
          : proceed(),
      );
      const mq = await openBroker(dir, KEEP, { disk }).catch(() => undefined);
      const result = { calls, topics: await mq?.topics() };
      await mq?.close().catch(() => {});
      return result;
    };
    using whole = quietCopyOf(name);
    const { calls, topics } = await openFailingAt(whole.path, Number.POSITIVE_INFINITY);
    // Sparsely while queues are written, and at every call near the end.
    for (let failAt = 1; failAt <= calls; failAt += failAt < calls - 16 ? 15 : 1) {
      using dir = quietCopyOf(name);
      await openFailingAt(dir.path, failAt);
      await using mq = await openBroker(dir.path, KEEP);
      assert.deepEqual(await mq.topics(), topics, `call ${failAt} of ${calls}`);
    }
  });
}

test("the store alone leaves the import to the next broker", async () => {
  using dir = copyOfSample("v4-broker");
  await (await Store.open(dir.path, { retentionMs: 1e12 })).close();
  await using mq = await openBroker(dir.path);
  assert.deepEqual(await queueCounts(mq), SHOP_TOPICS);
});

test("a new store imports nothing, and leaves a folder named index alone", async () => {
  using dir = scratchDir();
  for (const folder of ["index", "config"]) mkdirSync(join(dir.path, folder));
  writeFileSync(join(dir.path, "config/topics.json"), "someone else's");
  await (await openBroker(dir.path)).close();
  assert.ok(existsSync(join(dir.path, "index")));
});

test("handover merges topics.json, and can be repeated or taken back", PATIENT, async () => {
  using dir = quietCopyOf("v4-broker");
  const file = join(dir.path, "config/topics.json");
  const extra = '"future":{0:9223372036854775807},"topicConfigTable"';
  writeFileSync(file, readFileSync(file, "utf8").replace('"topicConfigTable"', extra));
  const before = parseFastjson(readFileSync(file, "utf8")).topicConfigTable;
  const others = () =>
    Object.entries(fingerprint(join(dir.path, "config"))).filter(
      ([name]) => !/^(topics|consumerOffset)/.test(name),
    );
  const untouched = others();
  {
    await using mq = await openBroker(dir.path, KEEP);
    await mq.deleteTopic("ShopUnused");
    await mq.putTopic("ShopOrders", { queues: 6 });
    await mq.send("123", "new");
    const { code, stderr } = await runCommand(["handover", "--dir", dir.path]);
    assert.deepEqual([code, /is open in process/.test(stderr)], [1, true]);
  }
  for (let run = 0; run < 2; run++) {
    const { code, stdout, stderr } = await runCommand(["handover", "--dir", dir.path]);
    assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
    assert.match(stdout, /^mappedFileSizeCommitLog=65536\nmappedFileSizeConsumeQueue=2000$/m);
    assert.ok(existsSync(join(dir.path, "abort")));
  }
  const text = readFileSync(file, "utf8");
  assert.match(text, /\t0: 9223372036854775807\n/);
  const { 123: added, ...after } = parseFastjson(text).topicConfigTable;
  const { ShopUnused: _, ...kept } = before;
  assert.deepEqual(after, {
    ...kept,
    ShopOrders: { ...kept.ShopOrders, readQueueNums: 6, writeQueueNums: 6 },
  });
  assert.equal(added.topicName, "123");
  assert.deepEqual(others(), untouched);

  await using mq = await openBroker(dir.path);
  await checkSample(mq, "v4-broker");
  await assert.rejects(mq.topic("ShopUnused"), { code: "topic_not_found" });
  assert.equal((await readAll(mq, "123"))[0].text(), "new");
});

test("integer keys are read and written without quotes, and strings are left as they are", () => {
  const value = { table: { "a@b": { 0: 12, 1: 7 }, 42: { note: '{3:"x",4:5}' } } };
  assert.deepEqual(parseFastjson('{"table":{"a@b":{0:12, 1 :7},"42":{"note":"{3:\\"x\\",4:5}"}}}'), value);
  assert.match(formatFastjson(value), /"42": \{[\s\S]*\t0: 12,\n\t+1: 7/);
  assert.deepEqual(parseFastjson(formatFastjson(value)), value);
});
