import assert from "node:assert/strict";
import { isRepeat } from "../../src/client/index.ts";
import { contract, refused, texts } from "./suite.ts";

contract(
  "a delayed message joins its queue when due, with its id, and can then no longer be cancelled",
  async (mq) => {
    const sent = await mq.send("t", "x", { delay: "80ms" });
    assert.deepEqual(Object.keys(sent).sort(), ["dueAt", "id", "queue", "storedAt", "topic"]);
    const [message] = (await mq.read("t", { wait: "20s" })).messages;
    assert.deepEqual([message.id, message.offset, message.dueAt], [sent.id, 0, sent.dueAt]);
    assert.ok(message.storedAt >= sent.dueAt);
    await refused(mq.cancel(sent.id), "already_delivered");
  },
);

contract("a message due months ahead can be seen by its id, and cancelled", async (mq) => {
  const at = new Date(Date.now() + 90 * 86_400_000);
  const [sent] = await mq.sendBatch("t", [{ body: "later", at }, { body: "now" }]);
  const waiting = await mq.get(sent.id);
  assert.deepEqual([waiting.offset, waiting.dueAt, "offset" in waiting.toJSON()], [-1, at.getTime(), false]);
  assert.deepEqual(texts(await mq.read("t")), ["now"]);
  assert.equal((await mq.status()).held.delayed, 1);
  await mq.cancel(sent.id);
  assert.equal((await mq.status()).held.delayed, 0);
  await refused(mq.cancel("0".repeat(32)), "message_not_found");
});

contract("nobody sees a prepared message until it is committed", async (mq) => {
  const kept = await mq.send("t", "kept", { prepare: true });
  const dropped = await mq.send("t", "dropped", { prepare: true });
  const open = (await mq.transactions()).map(({ id, expiresAt }) => [id, expiresAt]);
  assert.deepEqual(
    open,
    [kept, dropped].map(({ id, expiresAt }) => [id, expiresAt]),
  );
  assert.deepEqual(texts(await mq.read("t")), []);
  const committed = await mq.commit(kept.id);
  assert.deepEqual([committed.id, committed.offset], [kept.id, 0]);
  assert.deepEqual(await mq.commit(kept.id), committed);
  await mq.rollback(dropped.id);
  await refused(mq.commit(dropped.id), "transaction_ended", /rolled back/);
  await refused(mq.rollback("0".repeat(32)), "transaction_not_found");
  assert.deepEqual(texts(await mq.read("t")), ["kept"]);
  assert.deepEqual(await mq.transactions(), []);
});

contract(
  "an idempotency key stores one message in its topic, and a repeat gets the first answer",
  async (mq) => {
    const options = { idempotencyKey: "ключ 1" };
    const [first, twin] = await Promise.all([mq.send("t", "x", options), mq.send("t", "x", options)]);
    const [batched, fresh] = await mq.sendBatch("t", [{ body: "x", ...options }, { body: "y" }]);
    assert.deepEqual([twin, batched], [first, first]);
    const elsewhere = await mq.send("u", "x", options);
    assert.deepEqual([first, twin, batched, fresh, elsewhere].map(isRepeat), [
      false,
      true,
      true,
      false,
      false,
    ]);
    await refused(mq.send("t", "other", options), "idempotency_conflict");
    assert.deepEqual(texts(await mq.read("t")), ["x", "y"]);
  },
);

contract("a batch that is tried again under its request key is stored once", async (mq) => {
  const messages = [{ body: "a" }, { body: "b" }];
  const first = await mq.sendBatch("t", messages, { requestKey: "request-1" });
  assert.deepEqual(await mq.sendBatch("t", messages, { requestKey: "request-1", retry: true }), first);
  assert.deepEqual(texts(await mq.read("t")), ["a", "b"]);
});

contract("sendEach stores or refuses each message alone", async (mq) => {
  const bad = [{ body: "x", queue: 7 }, null, { body: "x", tag: 5 }, { body: new Map() }];
  const results = await mq.sendEach("t", [{ body: "a" }, ...bad, { body: "b" }]);
  const invalid = Array(3).fill("invalid_request");
  assert.deepEqual(
    results.map((result) => result.code ?? result.offset),
    [0, "queue_not_found", ...invalid, 1],
  );
});

const TAKEN_BACK = {
  "a delayed message is cancelled": [{ delay: "1h" }, (mq, { id }) => mq.cancel(id)],
  "a prepared message is rolled back": [{ prepare: true }, (mq, { id }) => mq.rollback(id)],
};

for (const [event, [held, takeBack]] of Object.entries(TAKEN_BACK)) {
  contract(`once ${event}, its idempotency key stores the same body again, or another`, async (mq) => {
    for (const body of ["first", "other"]) {
      const idempotencyKey = `key of ${body}`;
      const first = await mq.send("t", "first", { ...held, idempotencyKey });
      await takeBack(mq, first);
      const options = { idempotencyKey, ...("delay" in held ? { delay: "20ms" } : held) };
      const second = await mq.send("t", body, options);
      assert.notEqual(second.id, first.id);
      assert.equal(isRepeat(second), false);
      if ("prepare" in held) await mq.commit(second.id);
      const { messages } = await mq.receive("t", "g", { wait: "20s" });
      assert.deepEqual([messages[0].id, messages[0].text()], [second.id, body]);
      const third = await mq.send("t", body, options);
      assert.deepEqual([third.id, isRepeat(third)], [second.id, true]);
    }
    assert.deepEqual(texts(await mq.read("t")), ["first", "other"]);
  });
}

contract("a topic's delayed messages are listed soonest first, in pages", async (mq) => {
  const at = Date.now() + 86_400_000;
  await mq.putTopic("t", { queues: 2 });
  await mq.sendBatch("other", Array(1100).fill({ body: "another topic's", at }));
  const [third, , , cancelled] = await mq.sendBatch("t", [
    { body: "third", at: at + 2, queue: 1, tag: "a" },
    { body: "first", at: at + 1 },
    { body: "second", at: at + 1 },
    { body: "cancelled", at },
    { body: "prepared", prepare: true },
    { body: "queued" },
  ]);
  await mq.cancel(cancelled.id);
  const pages = [await mq.delayed("t", { limit: 2 })];
  while (pages.at(-1).cursor) pages.push(await mq.delayed("t", { limit: 2, cursor: pages.at(-1).cursor }));
  // The other topic's timers come first, and leave a page empty if they share the shard.
  assert.deepEqual(
    pages.map(texts).filter((page) => page.length > 0),
    [["first", "second"], ["third"]],
  );
  assert.deepEqual(pages.at(-1).messages[0].toJSON(), (await mq.get(third.id)).toJSON());
  await refused(mq.delayed("t", { cursor: "next" }), "invalid_request", /cursor "next"/);
  await refused(mq.delayed("none"), "topic_not_found");
});

contract(
  "a delayed message is no longer listed once it has fallen due, or its topic was deleted",
  async (mq) => {
    await mq.sendBatch("t", [
      { body: "soon", delay: "20ms" },
      { body: "later", delay: "1d" },
    ]);
    await mq.read("t", { wait: "20s" });
    assert.deepEqual(texts(await mq.delayed("t")), ["later"]);
    await mq.deleteTopic("t");
    await mq.putTopic("t", { queues: 1 });
    assert.deepEqual(await mq.delayed("t"), { messages: [] });
  },
);
