import assert from "node:assert/strict";
import { crc32 } from "node:zlib";
import { contract, NO_POLICY, refused } from "./suite.ts";

contract("a first send makes a topic with one queue, and topics are listed by name", async (mq) => {
  await mq.send("b", "x");
  await mq.putTopic("a", { queues: 2 });
  const { bytes } = await mq.topic("b");
  assert.ok(bytes > 91 && bytes < 300, `a record of ${bytes} bytes`);
  const empty = { ...NO_POLICY, messages: 0, bytes: 0, delayed: 0 };
  const b = { ...empty, messages: 1, bytes, name: "b", queues: [{ queue: 0, minOffset: 0, maxOffset: 1 }] };
  const a = { ...empty, name: "a", queues: [0, 1].map((queue) => ({ queue, minOffset: 0, maxOffset: 0 })) };
  assert.deepEqual(await mq.topic("b"), b);
  assert.deepEqual(await mq.topics(), [a, b]);
  await refused(mq.topic("c"), "topic_not_found");
});

contract("queues can be added but not removed", async (mq) => {
  await mq.putTopic("t", { queues: 2 });
  assert.equal((await mq.putTopic("t", { queues: 3 })).queues.length, 3);
  await refused(mq.putTopic("t", { queues: 2 }), "topic_conflict");
  for (const queues of [0, 1.5, 1025, "4"]) {
    await refused(mq.putTopic("t", { queues }), "invalid_request", /queues/);
  }
});

contract("a name that differs only by letter case is refused", async (mq) => {
  await mq.send("orders", "x");
  await refused(mq.send("Orders", "x"), "topic_conflict", /orders/);
});

contract("a queue is chosen by name, by order key or in turn", async (mq) => {
  await mq.putTopic("t", { queues: 4 });
  const inTurn = new Set();
  for (let n = 0; n < 4; n++) inTurn.add((await mq.send("t", "x")).queue);
  assert.equal(inTurn.size, 4);
  assert.equal((await mq.send("t", "x", { queue: 3 })).queue, 3);
  for (const orderKey of ["alice", "bob", "zoë"]) {
    assert.equal((await mq.send("t", "x", { orderKey })).queue, crc32(orderKey) % 4);
  }
});

contract(
  "without autoCreateTopics only putTopic makes a topic, and a refusal names the one that was meant",
  async (mq) => {
    for (const name of ["emails", "orders"]) await mq.putTopic(name, { queues: 1 });
    const meant = /no topic "odrers".*use orders if you meant that/;
    for (const call of [
      () => mq.send("odrers", "x"),
      () => mq.send("odrers", "x", { delay: "1h", idempotencyKey: "k" }),
      () => mq.send("odrers", "x", { prepare: true }),
      () => mq.sendBatch("odrers", [{ body: "x" }]),
      () => mq.sendEach("odrers", [{ body: "x" }]).then(([error]) => Promise.reject(error)),
      () => mq.putGroup("odrers", "g"),
      () => mq.receive("odrers", "g"),
    ]) {
      assert.equal((await refused(call(), "topic_not_found", meant)).details.nearest, "orders");
    }
    await refused(mq.send("invoices", "x"), "topic_not_found", /check the name/);
    await refused(mq.send("a b", "x"), "invalid_name");
    assert.deepEqual(
      (await mq.topics()).map(({ name }) => name),
      ["emails", "orders"],
    );

    const [reported, handled] = [Promise.withResolvers(), Promise.withResolvers()];
    await using _ = mq.consume("late", "g", (message) => handled.resolve(message.text()), {
      onError: reported.reject,
    });
    await refused(reported.promise, "topic_not_found");
    await mq.putTopic("late", { queues: 1 });
    await mq.send("late", "waited for");
    assert.equal(await handled.promise, "waited for");
    await mq.deleteTopic("orders");
    await refused(mq.send("orders", "x"), "topic_not_found");
  },
  { autoCreateTopics: false },
);
