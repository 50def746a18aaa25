import assert from "node:assert/strict";
import { LIMITS } from "../../src/api/limits.ts";
import { isRepeat } from "../../src/client/index.ts";
import { contract, refused, texts } from "./suite.ts";

contract("a message comes back with every field", async (mq) => {
  const options = {
    keys: ["o-7", "ключ&=+%"],
    tag: "paid é",
    orderKey: "alice & bob",
    contentType: "text/plain; charset=utf-8",
    properties: { "trace.id": "a=b&c d+e%\n", constructor: "x", ["__proto__"]: "y" },
  };
  const sent = await mq.send("orders", "héllo", options);
  assert.deepEqual(sent, { id: sent.id, topic: "orders", queue: 0, offset: 0, storedAt: sent.storedAt });
  const [batched] = await mq.sendBatch("orders", [{ ...options, body: "héllo" }]);
  const { messages } = await mq.read("orders");
  assert.deepEqual(JSON.parse(JSON.stringify(messages)), [
    { ...sent, ...options, body: "héllo" },
    { ...batched, ...options, body: "héllo" },
  ]);
});

contract("bodies keep their bytes, and only JSON gets a content type unasked", async (mq) => {
  const everyByte = Uint8Array.from({ length: 256 }, (_, byte) => byte);
  const marked = Uint8Array.of(0xef, 0xbb, 0xbf, 0x41);
  const bodies = [everyByte, marked, new Uint8Array(), everyByte.subarray(9, 12), "text", { total: 42 }];
  for (const body of bodies) await mq.send("one", body);
  await mq.sendBatch(
    "many",
    bodies.map((body) => ({ body })),
  );
  for (const topic of ["one", "many"]) {
    const { messages } = await mq.read(topic);
    const bytes = (body) => [...body];
    assert.deepEqual(
      messages.slice(0, 4).map(({ body }) => bytes(body)),
      bodies.slice(0, 4).map(bytes),
    );
    assert.equal(messages[0].toJSON().bodyBase64, everyByte.toBase64());
    assert.equal(messages[4].text(), "text");
    assert.deepEqual(messages[5].json(), { total: 42 });
    const types = messages.map((message) => message.contentType);
    assert.deepEqual(types, [...Array(5).fill(undefined), "application/json"]);
  }
});

contract("fields that fit no URL or header are kept", async (mq) => {
  const properties = { long: "é".repeat(15_000) };
  await mq.send("t", "a", { properties });
  await mq.send("t", "b", { contentType: "text/日本" });
  const { messages } = await mq.read("t");
  assert.deepEqual({ ...messages[0].properties }, properties);
  assert.equal(messages[1].contentType, "text/日本");
  await refused(mq.send("t", "c", { properties: { long: "x".repeat(32_001) } }), "too_large");
});

contract("concurrent sends each get an offset and an id of their own", async (mq) => {
  const sent = await Promise.all(Array.from({ length: 100 }, (_, n) => mq.send("t", `m${n}`)));
  const stored = texts(await mq.read("t"));
  for (const [n, { offset }] of sent.entries()) assert.equal(stored[offset], `m${n}`);
  assert.equal(new Set(sent.map(({ id }) => id)).size, 100);
});

contract("a batch with one bad message stores none", async (mq) => {
  await mq.send("t", "first");
  await refused(mq.sendBatch("t", [{ body: "good" }, { body: "bad", queue: 7 }]), "queue_not_found");
  await refused(mq.sendBatch("t", [{ body: "good" }, { body: "bad", keys: ["a b"] }]), "invalid_request");
  assert.deepEqual(texts(await mq.read("t")), ["first"]);
});

contract("the limits are exact", async (mq) => {
  const largest = new Uint8Array(LIMITS.bodyBytes).fill(0xff);
  const error = await refused(mq.send("t", new Uint8Array(LIMITS.bodyBytes + 1)), "too_large");
  assert.equal(error.details.limitBytes, LIMITS.bodyBytes);
  await refused(mq.sendBatch("t", Array(5).fill({ body: largest })), "too_large");
  await refused(mq.sendBatch("t", Array(LIMITS.batchMessages + 1).fill({ body: "x" })), "too_large");
  assert.deepEqual(await mq.topics(), []);
  await mq.send("t", largest);
  assert.equal(Buffer.compare((await mq.read("t")).messages[0].body, largest), 0);
  const results = await mq.sendBatch("t", Array(LIMITS.batchMessages).fill({ body: "x" }));
  assert.equal(results.at(-1).offset, LIMITS.batchMessages);
});

contract(
  "a message that fits no segment is too large",
  async (mq) => {
    await refused(mq.send("t", new Uint8Array(5000)), "too_large");
  },
  { segmentSize: "4KiB" },
);

contract("a bad name is refused by every call", async (mq) => {
  for (const name of [
    "",
    ".",
    "..",
    "a/b",
    "../status",
    "a b",
    "a?b",
    "a#b",
    "é",
    "\ud800",
    "x".repeat(128),
    7,
  ]) {
    await refused(mq.send(name, "x"), "invalid_name");
    await refused(mq.sendBatch(name, [{ body: "x" }]), "invalid_name");
    await refused(mq.putTopic(name, { queues: 1 }), "invalid_name");
    await refused(mq.topic(name), "invalid_name");
    await refused(mq.read(name), "invalid_name");
  }
  assert.deepEqual(await mq.topics(), []);
});

contract("bad options and bodies are refused, not dropped", async (mq) => {
  await refused(mq.send("t", "x", { orderkey: "a" }), "invalid_request", /orderKey/);
  await refused(mq.send("t", "x", { keys: "abc" }), "invalid_request", /keys/);
  await refused(mq.send("t", "x", { tag: 5 }), "invalid_request", /tag/);
  await refused(mq.send("t", "x", { tag: "\ud800" }), "invalid_request", /tag/);
  await refused(mq.send("t", "x", { properties: { n: 1 } }), "invalid_request", /propert/);
  await refused(mq.send("t", "x", { properties: new Map([["a", "b"]]) }), "invalid_request", /propert/);
  await refused(mq.send("t", "x", { properties: { UNIQ_KEY: "mine" } }), "invalid_request", /UNIQ_KEY/);
  await refused(mq.send("t", undefined), "invalid_request");
  await refused(mq.send("t", new Map()), "invalid_request");
  await refused(mq.sendBatch("t", [null]), "invalid_request");
  assert.deepEqual(await mq.topics(), []);
});

contract("an idempotency key names a whole batch, until all of it is withdrawn", async (mq) => {
  for (const method of ["sendBatch", "sendEach"]) {
    const send = (messages, idempotencyKey = "k 1") => mq[method](method, messages, { idempotencyKey });
    const messages = [{ body: "a" }, { body: "b", idempotencyKey: "own" }, { body: "c" }];
    const [first, second] = await Promise.all([send(messages), send(messages)]);
    assert.deepEqual(second, first);
    assert.equal([...first, ...second].filter(isRepeat).length, 3);
    for (const other of [messages.slice(0, 2), [...messages, { body: "d" }], messages.with(2, { body: "d" })])
      await refused(send(other), "idempotency_conflict", /"k 1" was used for a batch/);
    await refused(send(messages, "k".repeat(257)), "invalid_request", /too long/);
    assert.deepEqual(texts(await mq.read(method)), ["a", "b", "c"]);

    const delayed = ["x", "y"].map((body) => ({ body, delay: "1h" }));
    const held = await send(delayed, "held");
    await mq.cancel(held[0].id);
    assert.deepEqual(await send(delayed, "held"), held);
    await mq.cancel(held[1].id);
    assert.deepEqual((await send([{ body: "z" }], "held")).map(isRepeat), [false]);
    assert.deepEqual((await send([{ body: "z" }], "held")).map(isRepeat), [true]);
  }
});

contract(
  "batches that are sent together are each all or nothing, and each gets its own answer",
  async (mq) => {
    const batchOf = (name, last = {}) => [{ body: `${name}1` }, { body: `${name}2`, ...last }];
    const [a, badTag, badBody, d] = await Promise.all([
      mq.sendBatch("t", batchOf("a")),
      refused(mq.sendBatch("t", batchOf("b", { tag: "" })), "invalid_request"),
      refused(mq.sendBatch("t", batchOf("c", { body: () => {} })), "invalid_request"),
      mq.sendBatch("t", batchOf("d", { tag: "x" })),
    ]);
    assert.deepEqual([badTag.details.index, badBody.details.index], [1, 1]);
    const [e, f] = await Promise.all([
      mq.sendBatch("t", batchOf("e")),
      refused(mq.sendBatch("t", batchOf("g", { queue: 5 })), "queue_not_found"),
      mq.sendBatch("t", batchOf("f")),
    ]).then(([first, , last]) => [first, last]);
    const { messages } = await mq.read("t");
    assert.equal(messages.length, 8);
    assert.deepEqual(
      [...a, ...d, ...e, ...f].map(({ id, offset }) => messages[offset].id === id && messages[offset].text()),
      ["a1", "a2", "d1", "d2", "e1", "e2", "f1", "f2"],
    );
  },
);

contract(
  "a batch is spread over a topic's queues, and each answer says where its message lies",
  async (mq) => {
    await mq.putTopic("t", { queues: 3 });
    const batch = Array.from({ length: 12 }, (_, n) => ({ body: `${n}`, orderKey: n % 2 ? undefined : "k" }));
    const sent = await mq.sendBatch("t", batch);
    assert.equal(new Set(sent.filter((_, n) => n % 2 === 0).map(({ queue }) => queue)).size, 1);
    assert.equal(new Set(sent.map(({ queue }) => queue)).size, 3);
    for (const [n, { id, queue, offset, storedAt }] of sent.entries()) {
      const [message] = (await mq.read("t", { queue, offset, limit: 1 })).messages;
      assert.deepEqual([message.id, message.storedAt, message.text()], [id, storedAt, `${n}`]);
    }
  },
);
