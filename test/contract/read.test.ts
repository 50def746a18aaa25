import assert from "node:assert/strict";
import { untilPollWaits, untilTimePasses } from "../support/waiting.ts";
import { contract, refused, texts } from "./suite.ts";

contract("pages follow one another", async (mq) => {
  await mq.sendBatch(
    "t",
    Array.from({ length: 150 }, (_, n) => ({ body: `${n}` })),
  );
  const first = await mq.read("t");
  assert.deepEqual(
    { ...first, messages: first.messages.length },
    { messages: 100, nextOffset: 100, minOffset: 0, maxOffset: 150 },
  );
  assert.deepEqual(texts(await mq.read("t", { offset: first.nextOffset, limit: 2 })), ["100", "101"]);
  assert.deepEqual(await mq.read("t", { offset: 150 }), {
    messages: [],
    nextOffset: 150,
    minOffset: 0,
    maxOffset: 150,
  });
});

contract("a tag filter tells equal hashes apart, and moves past what it skips", async (mq) => {
  await mq.sendBatch(
    "t",
    ["Aa", "BB", "Aa", "BB"].map((tag, n) => ({ body: `${n}`, tag })),
  );
  const page = await mq.read("t", { tag: "Aa" });
  assert.deepEqual(texts(page), ["0", "2"]);
  assert.equal(page.nextOffset, 4);
});

contract("reading by time takes milliseconds, a Date or ISO 8601", async (mq) => {
  await untilTimePasses((await mq.send("t", "old")).storedAt);
  const { storedAt } = await mq.send("t", "new");
  for (const since of [storedAt, new Date(storedAt), new Date(storedAt).toISOString()]) {
    assert.deepEqual(texts(await mq.read("t", { since })), ["new"]);
  }
  assert.deepEqual(texts(await mq.read("t", { since: storedAt + 1 })), []);
});

contract("a long poll waits for a message with its tag", async (mq) => {
  await mq.putTopic("t", { queues: 1 });
  const poll = mq.read("t", { tag: "wanted", wait: "5m" });
  await untilPollWaits("t");
  await mq.send("t", "other");
  await untilPollWaits("t");
  await mq.send("t", "mine", { tag: "wanted" });
  assert.deepEqual(texts(await poll), ["mine"]);
});

contract("a long poll ends empty on time, or with its signal's reason", async (mq) => {
  await mq.putTopic("t", { queues: 1 });
  assert.deepEqual(texts(await mq.read("t", { wait: "20ms" })), []);
  const controller = new AbortController();
  const reason = new Error("enough");
  const poll = () => mq.read("t", { wait: "1m", signal: controller.signal });
  const ended = assert.rejects(poll(), (error) => error === reason);
  await untilPollWaits("t");
  controller.abort(reason);
  await ended;
  await assert.rejects(poll(), (error) => error === reason);
});

contract("a bad read names what is wrong", async (mq) => {
  await mq.send("t", "x");
  await refused(mq.read("missing"), "topic_not_found", /missing/);
  await refused(mq.read("t", { queue: 1 }), "queue_not_found");
  for (const offset of [-1, 0.5, Number.NaN, 2, 1e30])
    await refused(mq.read("t", { offset }), "invalid_offset");
  for (const limit of [0, -1, 1001]) await refused(mq.read("t", { limit }), "invalid_request", /limit/);
  for (const wait of ["soon", "6m"]) await refused(mq.read("t", { wait }), "invalid_request", /wait/);
  await refused(mq.read("t", { since: "yesterday" }), "invalid_request", /since/);
  await refused(mq.read("t", { since: 0, offset: 0 }), "invalid_request");
  await refused(mq.read("t", { ofset: 0 }), "invalid_request", /nearest is offset/);
});

contract("neighbours in a page each keep their own fields", async (mq) => {
  const variants = [
    {},
    { tag: "a" },
    { tag: "b" },
    { properties: { n: "1" } },
    { properties: { n: "2" } },
    { contentType: "text/a" },
    { contentType: "text/b" },
    { orderKey: "text/b" },
  ];
  const given = variants.flatMap((one) => variants.flatMap((other) => [one, other]));
  const sent = await mq.sendBatch(
    "t",
    given.map((options) => ({ body: "é".repeat(900), ...options })),
  );
  const { messages } = await mq.read("t", { limit: 1000 });
  const fieldsOf = ({ tag, properties = {}, contentType, orderKey }) => [
    tag,
    properties,
    contentType,
    orderKey,
  ];
  assert.deepEqual(messages.map(fieldsOf), given.map(fieldsOf));
  assert.deepEqual(
    messages.map((each) => [each.id, each.text().length]),
    sent.map(({ id }) => [id, 900]),
  );
});
