import assert from "node:assert/strict";
import { refused } from "../../contract/suite.ts";
import { Random } from "../../simulation/random.ts";
import { SimulatedDisk } from "../../simulation/simulated-disk.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { rig } from "../../support/rig.ts";
import { openBroker } from "../../support/store.ts";
import { bodies, counts, crash, NONE, settle, take, test } from "./support.ts";

test("an acknowledgement sticks, and a stale one leaves the new lease alone", async () => {
  await using r = await rig();
  await r.mq.send("t", "first");
  const first = await take(r.mq, { lease: "10s" });
  assert.deepEqual(await settle(r.mq, "extend", first, { lease: "1m" }), []);
  r.skip(59_999);
  assert.deepEqual(await take(r.mq), []);
  assert.deepEqual(await settle(r.mq, "ack", first), []);
  await crash(r);
  r.skip(120_000);
  assert.deepEqual(await take(r.mq), []);
  assert.deepEqual(await settle(r.mq, "ack", first), []);

  await r.mq.send("t", "second");
  const stale = await take(r.mq, { lease: "10s" });
  r.skip(10_000);
  const fresh = await take(r.mq);
  assert.deepEqual([fresh[0].id, fresh[0].attempt], [stale[0].id, 2]);
  assert.deepEqual(await settle(r.mq, "ack", stale), ["lease_lost"]);
  assert.deepEqual(await counts(r.mq), { ...NONE, lag: 1, leased: 1 });
  assert.deepEqual(await settle(r.mq, "ack", fresh), []);
  await r.restart();
  assert.deepEqual(await settle(r.mq, "ack", [...stale, ...fresh]), ["lease_lost"]);
  assert.deepEqual(await counts(r.mq), NONE);
});

test("a message that kills its process every time ends as a dead letter", async () => {
  await using r = await rig();
  await r.mq.putGroup("t", "g", { maxAttempts: 4, lease: "10s" });
  const { id } = await r.mq.send("t", "poison");
  for (const attempt of [1, 2, 3, 4]) {
    assert.deepEqual(
      (await take(r.mq)).map((each) => each.attempt),
      [attempt],
    );
    await crash(r);
    r.skip(10_000);
  }
  assert.deepEqual(await take(r.mq), []);
  const [letter] = (await r.mq.dead("t", "g")).messages;
  assert.deepEqual([letter.id, letter.attempts, letter.lastError], [id, 4, "The lease ran out"]);
  assert.deepEqual(await counts(r.mq), { ...NONE, dead: 1 });
});

test("after `async` loses the log's end, new messages are delivered and old names match none", async () => {
  let disk = new SimulatedDisk(new Random(1), 2 ** 26);
  const start = () =>
    openBroker("/data", { flush: "async", segmentSize: "1MiB" }, { disk, clock: new ManualClock() });
  const consume = async (mq, count) => {
    for (let n = 0; n < count; n++) await mq.send("t", "old");
    const messages = await take(mq);
    await settle(mq, "ack", messages);
    return messages;
  };
  const before = await start();
  await consume(before, 90);
  await before.store.flusher.flushAll();
  const lost = await consume(before, 10);
  assert.equal(lost.at(-1).offset, 99);
  const flushed = before.store.log.files.flushedOffset;
  disk.kill();
  disk = disk.restart();
  const segment = await disk.open("/data/commitlog/00000000000000000000", "write");
  await segment.write(new Uint8Array(before.store.log.end - flushed), flushed);
  await segment.close();

  await using mq = await start();
  for (let n = 0; n < 5; n++) await mq.send("t", "new");
  const messages = await take(mq);
  assert.deepEqual(
    messages.map((each) => `${each.offset} ${each.text()}`),
    [90, 91, 92, 93, 94].map((n) => `${n} new`),
  );
  assert.deepEqual(await settle(mq, "ack", lost), Array(10).fill("lease_lost"));
  for (const { id } of lost) await refused(mq.get(id), "message_not_found");
  assert.deepEqual(await counts(mq), { ...NONE, lag: 5, leased: 5 });
});

test("a failing order key with 100,000 behind it holds back no other, and costs no memory", async () => {
  await using r = await rig({ segmentSize: "64MiB" });
  for (let from = 0; from <= 100_000; from += 10_000) {
    const length = Math.min(10_000, 100_001 - from);
    await r.mq.sendBatch(
      "t",
      Array.from({ length }, (_, n) => ({ body: `${from + n}`, orderKey: "stuck" })),
    );
  }
  await r.mq.sendBatch("t", [{ body: "a1", orderKey: "a" }, { body: "a2", orderKey: "a" }, { body: "free" }]);
  const flowed = [];
  for (let messages = await take(r.mq); messages.length > 0; messages = await take(r.mq)) {
    const others = messages.filter((each) => each.orderKey !== "stuck");
    flowed.push(...bodies(others));
    await settle(r.mq, "ack", others);
    await settle(
      r.mq,
      "retry",
      messages.filter((each) => each.orderKey === "stuck"),
      { delay: "1m" },
    );
  }
  assert.deepEqual(flowed, ["a1", "free", "a2"]);
  for (let attempt = 2; attempt <= 10; attempt++) {
    r.skip(60_000);
    await r.mq.send("t", "other", { orderKey: "a" });
    const [head, ...others] = await take(r.mq);
    assert.deepEqual([head.text(), head.attempt, bodies(others)], ["0", attempt, ["other"]]);
    await settle(r.mq, "retry", [head], { delay: "1m" });
    await settle(r.mq, "ack", others);
  }
  assert.deepEqual(await counts(r.mq), { ...NONE, lag: 100_001, retrying: 1 });
  const [group] = r.mq.services.state.groups;
  assert.ok(JSON.stringify(r.mq.services.state.groups.saved).length < 1000);
  assert.ok([...group.keys.blocked].flatMap((range) => range.known).length <= 4096);

  await r.restart();
  r.skip(60_000);
  for (let n = 0; n < 30; n++) {
    const messages = await take(r.mq);
    assert.deepEqual(bodies(messages), [`${n}`]);
    await settle(r.mq, "ack", messages);
  }
});

test("backoff doubles up to its maximum, less up to a quarter of jitter", async () => {
  await using r = await rig({ segmentSize: "1MiB" });
  await r.mq.putGroup("t", "g", { backoff: { initial: "1s", max: "3s" } });
  await r.fill(200);
  let messages = await take(r.mq);
  for (const waitMs of [1000, 2000, 3000, 3000]) {
    await settle(r.mq, "retry", messages, { error: "no" });
    r.skip(0.75 * waitMs - 1);
    assert.deepEqual(await take(r.mq), []);
    r.skip(waitMs / 8 + 1);
    const early = await take(r.mq);
    assert.ok(early.length > 40 && early.length < 160, `${early.length} of 200 came in the first half`);
    r.skip(waitMs / 8);
    messages = [...early, ...(await take(r.mq))];
    assert.deepEqual(
      messages.map((each) => each.lastError),
      Array(200).fill("no"),
    );
  }
});

test("fifty workers on one queue get each message once, and each key's in order", async () => {
  await using r = await rig({ segmentSize: "64KiB" });
  await r.mq.putGroup("t", "g");
  const done = new AbortController();
  const seen = [];
  const inWork = new Set();
  const work = async (_, worker) => {
    for (;;) {
      const messages = await take(r.mq, { max: 1 + (worker % 3), wait: "1m", signal: done.signal });
      for (const { orderKey } of messages) {
        assert.ok(orderKey === undefined || !inWork.has(orderKey), `${orderKey} is with two workers`);
        inWork.add(orderKey);
      }
      seen.push(...bodies(messages).map(Number));
      await r.mq.group("t", "g");
      for (const { orderKey } of messages) inWork.delete(orderKey);
      assert.deepEqual(await settle(r.mq, "ack", messages), []);
      if (seen.length >= 1000) done.abort();
    }
  };
  const workers = Array.from({ length: 50 }, work).map((each) =>
    each.catch((error) => assert.equal(error, done.signal.reason)),
  );
  const all = Array.from({ length: 1000 }, (_, n) => n);
  await Promise.all([
    ...workers,
    ...all.map((n) => r.mq.send("t", `${n}`, { orderKey: n % 20 < 15 ? `k${n % 20}` : undefined })),
  ]);
  assert.deepEqual(
    seen.toSorted((a, b) => a - b),
    all,
  );
  for (let key = 0; key < 15; key++)
    assert.deepEqual(
      seen.filter((n) => n % 20 === key),
      all.filter((n) => n % 20 === key),
    );
  assert.deepEqual(await counts(r.mq), NONE);
});
