import assert from "node:assert/strict";
import { refused } from "../../contract/suite.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { advanceUntil, bodies, counts, crash, NONE, settle, take, test } from "../groups/support.ts";
import { filesWith, MINUTE, retireAll, texts } from "./support.ts";

/** One person's messages in every state, each beside one of somebody else's. */
async function scatter(r) {
  const both = async (name, options = {}) => [
    await r.mq.send("t", `personal ${name}`, {
      keys: ["personal-key"],
      orderKey: `personal-order`,
      ...options,
    }),
    await r.mq.send("t", `plain ${name}`, options),
  ];
  await r.mq.putTopic("t", { retention: "forever" });
  const sent = [await both("fired", { delay: 1 })];
  await advanceUntil(r, async () => (await r.range())[1] === 2);
  await settle(r.mq, "dead", await take(r.mq));
  sent.push(await both("leased"), await both("blocked"));
  await take(r.mq, { lease: "12h" });
  sent.push(await both("delayed", { delay: "10h" }), await both("prepared", { prepare: true }));
  const cancelled = await both("cancelled", { delay: "1h" });
  for (const { id } of cancelled) await r.mq.cancel(id);
  return [...sent, cancelled].map(([personal]) => personal.id);
}

for (const place of ["log", "archive"]) {
  for (const by of ["ids", "key", "orderKey"]) {
    test(`erasing by ${by} hides messages in every state at once, and clean takes them from the ${place}`, async () => {
      await using r = await rig({ transactionTimeout: "1d" });
      const ids = await scatter(r);
      if (place === "archive") await retireAll(r);
      const selection = {
        ids: { ids },
        key: { key: "personal-key" },
        orderKey: { orderKey: "personal-order" },
      }[by];
      assert.notDeepEqual(await filesWith(r.path, "personal"), []);
      assert.deepEqual(await r.mq.erase("t", selection), { erased: 5 });
      for (const step of [() => {}, () => crash(r), () => r.mq.clean(), () => r.restart()]) {
        await step();
        assert.deepEqual(await texts(r.mq), ["plain fired", "plain leased", "plain blocked"]);
        assert.deepEqual(await counts(r.mq), { ...NONE, lag: 2, leased: 2, dead: 1 });
        assert.deepEqual(bodies((await r.mq.delayed("t")).messages), ["plain delayed"]);
        const { delayed, prepared } = (await r.mq.status()).held;
        assert.deepEqual([delayed, prepared], [1, 1]);
        for (const id of ids) await refused(r.mq.get(id), "message_not_found");
        assert.deepEqual((await r.mq.find("t", { key: "personal-key" })).messages, []);
      }
      assert.deepEqual(await filesWith(r.path, "personal"), []);
      assert.deepEqual(await r.mq.erase("t", selection), { erased: 0 });
    });
  }
}

test("erasing the last message behind an order key counts nothing as expired", async () => {
  await using r = await rig();
  const sent = await r.mq.sendBatch(
    "t",
    ["a", "b", "c"].map((body) => ({ body, orderKey: "k" })),
  );
  const head = await take(r.mq);
  await r.mq.erase("t", { ids: [sent[2].id] });
  await r.restart();
  await settle(r.mq, "ack", head);
  const next = await take(r.mq);
  await settle(r.mq, "ack", next);
  assert.deepEqual([bodies(next), await take(r.mq), await counts(r.mq)], [["b"], [], NONE]);
});

test("erasing a key's newest message does not bring an older one back", async () => {
  await using r = await rig({ segmentSize: "1MiB" });
  await r.mq.putTopic("t", { compact: true, retention: "1m" });
  await r.mq.send("t", "x".repeat(10_000), { orderKey: "other" });
  await r.mq.send("t", "old", { orderKey: "k" });
  const { id } = await r.mq.send("t", "new", { orderKey: "k" });
  r.skip(MINUTE);
  await r.mq.clean();
  assert.equal(r.mq.store.log.start, 0);
  await r.mq.erase("t", { ids: [id] });
  for (const step of [() => {}, () => crash(r), () => r.mq.clean()]) {
    await step();
    assert.deepEqual((await r.mq.find("t", { orderKey: "k" })).messages, []);
    assert.equal((await texts(r.mq)).length, 1);
  }
});

test("an erased message's error text goes too, and its neighbour's stays", async () => {
  await using r = await rig({ segmentSize: "64KiB", maxSize: "4MiB" });
  const sent = await r.fill(20);
  for (const [at, message] of (await take(r.mq)).entries())
    await settle(r.mq, "dead", [message], {
      error: `${at === 3 ? "personal" : "plain"} ${"e".repeat(1000)}`,
    });
  await advanceUntil(r, () => r.mq.store.format.version === 2);
  await retireAll(r);
  await r.mq.erase("t", { ids: [sent[3].id] });
  await r.mq.clean();
  assert.deepEqual(await filesWith(r.path, "personal"), []);
  const { messages } = await r.mq.dead("t", "g");
  assert.equal(messages.filter(({ lastError }) => lastError.startsWith("plain e")).length, 19);
});

test("a purge takes messages in every state, and leaves groups and settings", async () => {
  await using r = await rig({ transactionTimeout: "1d" });
  const ids = await scatter(r);
  await r.mq.send("other", "stays", { delay: "10h" });
  await retireAll(r);
  assert.deepEqual(await r.mq.purge("t"), { purged: 10 });
  for (const step of [() => {}, () => crash(r), () => r.mq.clean(), () => r.restart()]) {
    await step();
    const { queues, retention, messages, bytes, delayed } = await r.mq.topic("t");
    assert.deepEqual([queues[0].minOffset, retention, messages, bytes, delayed], [6, "forever", 0, 0, 0]);
    assert.deepEqual(await counts(r.mq), NONE);
    assert.deepEqual([(await r.mq.status()).held.delayed, await r.mq.transactions()], [1, []]);
    for (const id of ids) await refused(r.mq.get(id), "message_not_found");
  }
  await r.mq.send("t", "after");
  r.skip(10 * HOUR);
  await advanceUntil(r, async () => (await r.range("other"))[1] === 1);
  assert.deepEqual(bodies(await take(r.mq)), ["after"]);
});

test("a clean that a stop cuts short fails, since erased bytes may be left", async () => {
  await using r = await rig();
  await r.fill(50);
  await r.mq.erase("t", { key: "k1" });
  const cleaning = assert.rejects(r.mq.clean(), { code: "stopping" });
  await r.mq.close();
  await cleaning;
});
