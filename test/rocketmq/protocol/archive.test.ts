/** Topics' lifetimes and the archive, as RocketMQ's clients and a handover see them. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { loneShard } from "../../../src/broker/shard-map.ts";
import { handOverToRocketmq } from "../../../src/rocketmq/migration/migration.ts";
import { filesWith, retireAll, texts } from "../../broker/retention/support.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { batchOf, Client, logOffsetOf, prepare, recordsOf } from "./support.ts";

async function served(settings = {}) {
  const parts = new AsyncDisposableStack();
  const r = parts.use(await rig(settings));
  const server = parts.use(await prepare()(loneShard(r.mq), r.clock));
  const client = parts.use(await Client.open(server.brokerPort));
  return {
    r,
    client,
    stop: () => server[Symbol.asyncDispose](),
    [Symbol.asyncDispose]: () => parts.disposeAsync(),
  };
}

async function pullAll(client, topic, offset = 0, more = {}) {
  const records = [];
  for (;;) {
    const pulled = await client.pull(topic, "reader", offset, { maxMsgNums: 7, ...more });
    if (pulled.code === 19) return records;
    assert.ok([0, 20, 21].includes(pulled.code) && pulled.next > offset, pulled.remark);
    records.push(...pulled.records);
    offset = pulled.next;
  }
}

const EVER = { beginTimestamp: 0, endTimestamp: 2 ** 50, maxNum: 64 };

for (const gaps of [[], [0, 1, 12, 13, 14, 28, 29, 30, 31]])
  test(`pulls, look-ups and offsets by time cross from the archive to the log${gaps.length > 0 ? ", over gaps" : ""}`, async () => {
    await using s = await served();
    const { r, client } = s;
    await r.mq.putTopic("t", { queues: 1, retention: "forever" });
    const sent = [];
    for (let n = 0; n < 40; n++) {
      if (n === 30) {
        if (gaps.length > 0) await r.mq.erase("t", { key: "gap" });
        await retireAll(r);
      }
      r.skip(1000);
      const KEYS = gaps.includes(n) ? "all gap" : "all";
      sent.push(
        await client.send("t", `body ${n}`, { UNIQ_KEY: `ID${n}`, KEYS, TAGS: n % 2 ? "odd" : "even" }),
      );
      sent[n].record = (await client.pull("t", "reader", n)).records[0];
    }
    if (gaps.length > 0) await r.mq.erase("t", { key: "gap" });
    const left = sent.filter((_, n) => !gaps.includes(n)).map(({ record }) => record);
    assert.deepEqual(await pullAll(client, "t"), left);
    assert.deepEqual(
      await pullAll(client, "t", 0, { subscription: "odd" }),
      left.filter(({ queueOffset }) => queueOffset % 2),
    );
    const byKey = async (key) => {
      const { code, body } = await client.ask(12, { topic: "t", key, ...EVER });
      return code === 22 ? [] : recordsOf(body);
    };
    assert.deepEqual(await byKey("all"), left);
    const about = async (code, more = {}) =>
      Number(Object.values((await client.ok(code, { topic: "t", queueId: 0, ...more })).fields)[0]);
    for (const [n, reply] of sent.entries()) {
      const expected = gaps.includes(n) ? [] : [reply.record];
      const { code, body } = await client.ask(33, { offset: logOffsetOf(reply) });
      assert.deepEqual(
        [code === 0 ? recordsOf(body) : [], await byKey(`ID${n}`)],
        [expected, expected],
        `${n}`,
      );
      const offset = await about(29, { timestamp: reply.record.storedAt });
      const next = ({ queueOffset }) => queueOffset >= n;
      assert.deepEqual(
        left.find(({ queueOffset }) => queueOffset >= offset),
        left.find(next),
        `by the time of ${n}`,
      );
    }
    assert.deepEqual([await about(30), await about(32)], [40, left[0].storedAt]);
    assert.notEqual((await client.ask(33, { offset: logOffsetOf(sent[5]) + 1 })).code, 0);
  });

test("an archived message can be sent back, and an archived half message committed", async () => {
  await using s = await served();
  const { r, client } = s;
  await r.mq.putTopic("t", { queues: 1, retention: "forever" });
  await client.send("t", "fails", { UNIQ_KEY: "FAILS" });
  const half = await client.send(
    "t",
    "half",
    { UNIQ_KEY: "HALF", TRAN_MSG: "true", PGROUP: "makers" },
    { f: 4 },
  );
  await retireAll(r);
  const [record] = (await client.pull("t", "g", 0)).records;
  assert.equal((await client.sendBack("g", record)).code, 0);
  assert.equal((await client.end(logOffsetOf(half), 8)).code, 0);
  assert.deepEqual([(await r.mq.group("t", "g")).retrying, await texts(r.mq)], [1, ["fails", "half"]]);
});

test("a topic's maxSize refuses RocketMQ's producers, or drops its oldest for them", async () => {
  await using s = await served();
  const { r, client } = s;
  const body = (n) => `${n} `.padEnd(900, "x");
  for (const whenFull of ["refuse", "drop-oldest"])
    await r.mq.putTopic(whenFull, { queues: 1, maxSize: 10_000, whenFull });
  const replies = [];
  for (let n = 0; n < 30; n++) {
    replies.push(await client.send("refuse", body(n)));
    assert.equal((await client.send("drop-oldest", body(n))).code, 0);
    await client.ok(320, client.sendFields("drop-oldest"), batchOf([{ body: body(n) }]));
  }
  const taken = replies.findIndex(({ code }) => code !== 0);
  assert.ok(taken >= 8 && taken <= 11, `${taken}`);
  for (const { code, remark } of [
    ...replies.slice(taken),
    await client.ask(320, client.sendFields("refuse"), batchOf([{ body: "batch" }])),
    await client.send("refuse", "delayed", { DELAY: "3" }),
    await client.send("refuse", "half", { TRAN_MSG: "true", PGROUP: "makers" }, { f: 4 }),
  ])
    assert.deepEqual([code, /maxSize/.test(remark)], [14, true], remark);
  assert.equal((await pullAll(client, "refuse")).length, taken);
  const kept = await pullAll(client, "drop-oldest");
  assert.ok(kept.length >= 5 && kept.length <= 12, `${kept.length}`);
  assert.deepEqual(
    kept.map(({ text }) => text),
    kept.map(({ queueOffset }) => body(Math.floor(queueOffset / 2))),
  );
  assert.equal(kept.at(-1).queueOffset, 59);
});

/** Leaves the group `g` of `t` with a secret and another message in each of its retry and dead letter topics. */
async function failAll({ r, client }) {
  await r.mq.putTopic("t", { queues: 1 });
  for (const fate of ["retried", "dead", "delayed"]) {
    await client.send("t", `SECRET ${fate}`, { UNIQ_KEY: `S${fate}`, KEYS: "ada" });
    await client.send("t", `other ${fate}`, { UNIQ_KEY: `O${fate}`, KEYS: "bob" });
  }
  await client.join("c", "g", { t: "*" });
  for (const record of await pullAll(client, "t")) {
    const { text, properties } = record;
    // As a client does when a send-back fails.
    if (text.endsWith("delayed"))
      await client.send("%RETRY%g", text, { ...properties, RETRY_TOPIC: "t", DELAY: "18" }, { j: 1 });
    else await client.sendBack("g", record, { delayLevel: text.endsWith("dead") ? -1 : 1 });
  }
  r.skip(1000);
  assert.deepEqual((await client.pull("%RETRY%g", "g", 0)).texts, ["SECRET retried", "other retried"]);
  assert.deepEqual((await client.pull("%DLQ%g", "reader", 0)).texts, ["SECRET dead", "other dead"]);
}

for (const selection of [{ key: "ada" }, { ids: ["Sretried", "Sdead", "Sdelayed"] }])
  for (const isArchived of [false, true])
    test(`erasing by ${Object.keys(selection)} takes the ${isArchived ? "archived " : ""}copies in retry and dead letter topics`, async () => {
      await using s = await served();
      const { r, client } = s;
      await failAll(s);
      if (isArchived) await retireAll(r);
      assert.deepEqual(await r.mq.erase("t", selection), { erased: 3 });
      const textsOf = async (topic) => (await pullAll(client, topic)).map(({ text }) => text);
      assert.deepEqual(
        [await textsOf("%RETRY%g"), await textsOf("%DLQ%g")],
        [["other retried"], ["other dead"]],
      );
      assert.deepEqual(
        (await r.mq.dead("t", "g")).messages.map((each) => each.text()),
        ["other dead"],
      );
      assert.equal((await r.mq.status()).held.delayed, 1);
      await r.mq.clean();
      await r.mq.close();
      assert.deepEqual(await filesWith(r.path, "SECRET"), []);
    });

test("a handover refuses archived messages by their topics, and changes nothing until told to lose them", async () => {
  await using r = await rig();
  for (const topic of ["t", "audit"]) {
    await r.mq.putTopic(topic, { retention: "forever" });
    await r.mq.send(topic, "archived");
  }
  await r.mq.send("t", "timer", { delay: "1h" });
  await retireAll(r);
  await r.mq.send("t", "in the log");
  await assert.rejects(handOverToRocketmq(r.mq), {
    code: "invalid_request",
    message: /messages of audit, t;.*--lose-archived/,
  });
  await r.restart();
  assert.deepEqual([await texts(r.mq), (await r.mq.status()).held.delayed], [["archived", "in the log"], 1]);
  const { warnings } = await handOverToRocketmq(r.mq, { losesArchived: true });
  assert.ok(warnings.includes("Deleted the archived messages of audit, t"), `${warnings}`);
  for (let start = 0; start < 2; start++) {
    await r.restart();
    assert.deepEqual(
      [await texts(r.mq), await texts(r.mq, "audit"), await r.range()],
      [["in the log"], [], [1, 2]],
    );
    assert.deepEqual([(await r.mq.status()).held.delayed, (await r.mq.topic("t")).retention], [1, "forever"]);
  }
});

test("purged messages that the log still has stay hidden when a store comes back from a handover", async () => {
  await using r = await rig();
  await r.mq.send("t", "purged");
  await r.mq.purge("t");
  await r.mq.send("t", "kept");
  assert.deepEqual((await handOverToRocketmq(r.mq)).warnings, [
    "RocketMQ will show expired or purged messages of t until their segments expire",
  ]);
  await r.restart();
  assert.deepEqual(await texts(r.mq), ["kept"]);
});

test("a handover refuses a log that still has erased messages", async () => {
  await using r = await rig();
  await r.mq.erase("t", { ids: [(await r.mq.send("t", "SECRET")).id] });
  await assert.rejects(
    handOverToRocketmq(r.mq, { losesArchived: true }),
    /erased messages of t.*keelmq clean/,
  );
  await r.restart();
  await r.mq.clean();
  await handOverToRocketmq(r.mq);
  assert.deepEqual(await filesWith(r.path, "SECRET"), []);
});

for (const isExpired of [false, true])
  test(`a dead letter outlives a handover that deletes its ${isExpired ? "expired" : "archived"} twin in the dead letter topic`, async () => {
    await using s = await served();
    const { r, client } = s;
    await client.send("t", "dead", { UNIQ_KEY: "DEAD" });
    await client.sendBack("g", (await client.pull("t", "g", 0)).records[0], { delayLevel: -1 });
    if (isExpired) r.skip(2 * HOUR);
    await retireAll(r);
    await s.stop();
    await handOverToRocketmq(r.mq, { losesArchived: !isExpired });
    await r.restart();
    assert.deepEqual(await texts(r.mq, "%DLQ%g"), ["dead"]);
    assert.deepEqual(
      (await r.mq.dead("t", "g")).messages.map((each) => each.text()),
      ["dead"],
    );
  });

test("a handover refuses to delete the archived dead letters of a group that RocketMQ cannot name", async () => {
  await using r = await rig();
  const group = "g".repeat(125);
  await r.mq.send("t", "dead");
  const [{ receipt }] = (await r.mq.receive("t", group)).messages;
  await r.mq.settle("t", group, { dead: [{ receipt }] });
  r.skip(2 * HOUR);
  await r.mq.clean();
  await assert.rejects(handOverToRocketmq(r.mq), /messages of t;/);
});

test("an archived retry that blocks its order key outlives the loss of the archive", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { queues: 1, retention: "forever" });
  for (const body of ["first", "second"]) await r.mq.send("t", body, { orderKey: "k" });
  const [{ receipt }] = (await r.mq.receive("t", "g", { max: 2 })).messages;
  await r.mq.settle("t", "g", { retry: [{ receipt, delay: "150m" }] });
  await r.mq.receive("t", "g");
  await retireAll(r);
  await handOverToRocketmq(r.mq, { losesArchived: true });
  await r.restart();
  r.skip(3 * HOUR);
  assert.deepEqual(
    (await r.mq.receive("t", "g")).messages.map((each) => [each.text(), each.attempt]),
    [["first", 2]],
  );
});
