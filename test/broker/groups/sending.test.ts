import assert from "node:assert/strict";
import { refused } from "../../contract/suite.ts";
import { rig } from "../../support/rig.ts";
import { captureWarnings } from "../../support/warnings.ts";
import { advanceUntil, bodies, crash, outliveRetention, take, test } from "./support.ts";

test("a transaction left open is rolled back, across a restart too", async () => {
  using warnings = captureWarnings();
  await using r = await rig({ transactionTimeout: "1m" });
  const { id, expiresAt } = await r.mq.send("t", "open", { prepare: true });
  await crash(r);
  r.clock.skip(expiresAt - 1001 - r.clock.now());
  await r.clock.advance(1000);
  assert.deepEqual(
    (await r.mq.transactions()).map((each) => each.id),
    [id],
  );
  await refused(r.mq.get(id), "message_not_found");
  await advanceUntil(r, async () => (await r.mq.transactions()).length === 0);
  await refused(r.mq.commit(id), "transaction_ended", /timed out/);
  await r.mq.rollback(id);
  assert.deepEqual(await take(r.mq), []);
  assert.ok(warnings.lines.includes(`Rolled back ${id} on t: it was left open too long`));
});

test("concurrent commits deliver once, and give one answer", async () => {
  await using r = await rig();
  const { id } = await r.mq.send("t", "once", { prepare: true });
  const answers = await Promise.all([1, 2, 3].map(() => r.mq.commit(id)));
  await crash(r);
  assert.deepEqual(answers, Array(3).fill(await r.mq.commit(id)));
  assert.deepEqual(bodies(await take(r.mq)), ["once"]);
});

for (const options of [{}, { delay: "1d" }, { prepare: true }]) {
  test(`an idempotency key holds through restarts, to its window's edge, with ${JSON.stringify(options)}`, async () => {
    await using r = await rig({ dedupWindow: "10m" });
    const send = (body = "pay") => r.mq.send("t", body, { ...options, idempotencyKey: "k" });
    const sendMany = async () => [
      ...new Set((await Promise.all(Array.from({ length: 20 }, () => send()))).map(({ id }) => id)),
    ];
    const first = await sendMany();
    assert.equal(first.length, 1);
    await crash(r);
    assert.deepEqual(await sendMany(), first);
    await r.restart();
    r.skip(600_000 - 1);
    assert.deepEqual(await sendMany(), first);
    await refused(send("other"), "idempotency_conflict");
    r.skip(1);
    const second = await sendMany();
    assert.equal(second.length, 1);
    assert.notDeepEqual(second, first);
    assert.notEqual((await r.mq.send("u", "pay", { idempotencyKey: "k" })).id, second[0]);
  });
}

for (const method of ["sendBatch", "sendEach"]) {
  test(`a request that is retried after a restart is stored once, by ${method}`, async () => {
    await using r = await rig();
    const messages = [
      { body: "a" },
      { body: "b", idempotencyKey: "b" },
      { body: "c", delay: "1d" },
      { body: "d" },
    ];
    const send = async (retry) =>
      (await r.mq[method]("t", messages, { requestKey: "request-1", retry })).map(({ id }) => id);
    const first = await send(false);
    await crash(r);
    assert.deepEqual(await Promise.all([send(true), send(true)]), [first, first]);
    await r.restart();
    assert.deepEqual(await send(true), first);
    assert.deepEqual(bodies(await take(r.mq)), ["a", "b", "d"]);
  });

  test(`a batch's idempotency key outlives a crash, and ends with the window, by ${method}`, async () => {
    await using r = await rig({ dedupWindow: "1h" });
    const send = (...texts) =>
      r.mq[method](
        "t",
        texts.map((body) => ({ body })),
        { idempotencyKey: "k" },
      );
    const first = await send("a", "b");
    await crash(r);
    r.skip(3_500_000);
    assert.deepEqual(await send("a", "b"), first);
    r.skip(200_000);
    const second = await send("c");
    assert.deepEqual(await send("c"), second);
    assert.deepEqual(bodies(await take(r.mq)), ["a", "b", "c"]);
  });
}

test("deleting a topic drops its timers, transactions and groups, even if it is made again", async () => {
  await using r = await rig();
  const near = await r.mq.send("t", "near", { delay: "1m" });
  await r.mq.send("t", "far", { delay: "30d" });
  const open = await r.mq.send("t", "open", { prepare: true });
  await r.mq.putGroup("t", "g", { maxAttempts: 2 });
  await r.mq.deleteTopic("t");
  await r.mq.send("t", "new");
  await crash(r);
  assert.deepEqual([await r.mq.groups(), await r.mq.transactions()], [[], []]);
  await refused(r.mq.commit(open.id), "transaction_not_found");
  await refused(r.mq.get(near.id), "message_not_found");
  r.skip(60_000);
  await advanceUntil(r, () => r.mq.services.state.timers.count === 1);
  assert.deepEqual(bodies(await take(r.mq)), ["new"]);
  await outliveRetention(r);
  assert.equal(r.mq.services.quota.usedBytes, 0);
});

test("a missing topic is looked for once, however many messages are refused for it", async () => {
  await using r = await rig({ autoCreateTopics: false });
  const results = await r.mq.sendEach("t", Array(3).fill({ body: "x", queue: 0 }));
  assert.deepEqual(
    [...new Set(results)].map(({ code }) => code),
    ["topic_not_found"],
  );
});
