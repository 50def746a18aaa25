import assert from "node:assert/strict";
import { isRepeat } from "../../src/client/index.ts";
import { untilTimePasses } from "../support/waiting.ts";
import { contract, refused, texts } from "./suite.ts";

const send = (mq, body, topic = "t") => mq.send(topic, body, { idempotencyKey: "k" });
const dedupOf = ({ dedupWindow, dedupBy }) => [dedupWindow, dedupBy];

contract("dedupWindow and dedupBy show only while they are set, and bad ones are refused", async (mq) => {
  const plain = await mq.putTopic("t");
  assert.deepEqual(dedupOf(await mq.putTopic("t", { dedupWindow: "5m", dedupBy: "key" })), [300_000, "key"]);
  for (const [name, values] of Object.entries({ dedupWindow: [0, -1, "soon", true], dedupBy: ["id", 1] }))
    for (const value of values)
      await refused(mq.putTopic("t", { [name]: value }), "invalid_request", new RegExp(name));
  assert.deepEqual(dedupOf(await mq.putTopic("t", { retention: null })), [300_000, "key"]);
  assert.deepEqual(dedupOf(await mq.putTopic("t", { dedupBy: "body" })), [300_000, undefined]);
  assert.deepEqual(await mq.putTopic("t", { dedupWindow: null, dedupBy: null }), plain);
});

contract("by key, a repeat with another body gets the first answer, alone or in a batch", async (mq) => {
  await mq.putTopic("t", { dedupBy: "key" });
  const first = await send(mq, "first");
  const again = await send(mq, "second");
  assert.deepEqual([again, isRepeat(again)], [first, true]);
  for (const method of ["sendEach", "sendBatch"]) {
    const batch = ["k", method, method].map((key, at) => ({ body: `${key} ${at}`, idempotencyKey: key }));
    const results = await mq[method]("t", batch);
    assert.deepEqual([results[0], results[2]], [first, results[1]]);
    assert.deepEqual(results.map(isRepeat), [true, false, true]);
  }
  assert.deepEqual(texts(await mq.read("t")), ["first", "sendEach 1", "sendBatch 1"]);
  await mq.putTopic("t", { dedupBy: null });
  await refused(send(mq, "second"), "idempotency_conflict");
});

contract("by key, the key of a whole batch still needs the same messages", async (mq) => {
  await mq.putTopic("t", { dedupBy: "key" });
  await mq.sendBatch("t", [{ body: "a" }], { idempotencyKey: "k" });
  await refused(
    mq.sendBatch("t", [{ body: "a" }, { body: "b" }], { idempotencyKey: "k" }),
    "idempotency_conflict",
  );
});

contract(
  "a topic's own window takes the place of the broker's",
  async (mq) => {
    await mq.putTopic("t", { dedupWindow: "1h" });
    const sendAll = async () => [
      await send(mq, "x"),
      ...(await mq.sendBatch("t", [{ body: "x" }], { idempotencyKey: "batch" })),
      await send(mq, "x", "other"),
    ];
    await sendAll();
    await untilTimePasses(Date.now() + 2);
    assert.deepEqual((await sendAll()).map(isRepeat), [true, true, false]);
  },
  { dedupWindow: 1 },
);

contract("a key is free after its topic's window, or a purge", async (mq) => {
  await mq.putTopic("t", { dedupWindow: "1h" });
  await send(mq, "x");
  await mq.purge("t");
  assert.equal(isRepeat(await send(mq, "y")), false);
  await mq.putTopic("t", { dedupWindow: 1 });
  await untilTimePasses(Date.now() + 2);
  assert.equal(isRepeat(await send(mq, "z")), false);
});

contract(
  "a work queue with its own window remembers the key of a job that is done and cleaned away",
  async (mq) => {
    await mq.putTopic("t", { retention: 0, keepUnconsumed: true, dedupWindow: "1h" });
    const first = await send(mq, "x".repeat(20_000));
    const [{ receipt }] = (await mq.receive("t", "g")).messages;
    await mq.settle("t", "g", { ack: [receipt] });
    // A clean after an erasure retires the whole log.
    await mq.erase("t", { key: "none" });
    assert.ok((await mq.clean()).deletedSegments > 0);
    assert.deepEqual(await send(mq, "x".repeat(20_000)), first);
    assert.deepEqual(texts(await mq.read("t")), []);
  },
  { segmentSize: "64KiB", cleanPause: 0 },
);
