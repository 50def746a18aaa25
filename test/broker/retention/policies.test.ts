import assert from "node:assert/strict";
import { refused } from "../../contract/suite.ts";
import { BODY, HOUR, MIB, rig } from "../../support/rig.ts";
import { advanceUntil, bodies, counts, crash, DAY, NONE, settle, take, test } from "../groups/support.ts";
import { archiveOf, MINUTE, retireAll, texts, visible } from "./support.ts";

const numbers = (from, to) => Array.from({ length: to - from }, (_, n) => String(from + n));
const sendAll = (mq, list, options = {}) => Promise.all(list.map((body) => mq.send("t", body, options)));

test("a topic kept for ever outlives the store's retention, with its ids, offsets and keys", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "forever" });
  const sent = [];
  for (const body of numbers(0, 200)) {
    sent.push(await r.mq.send("t", body, { keys: [`k${body}`], tag: body % 2 ? "odd" : "even" }));
    await r.mq.send("other", BODY);
    r.skip(1000);
  }
  r.skip(DAY);
  await r.mq.clean();
  sent.push(await r.mq.send("t", "200"));
  for (const restart of [() => {}, () => r.restart(), () => crash(r)]) {
    await restart();
    assert.ok(r.segments.length <= 2 && (await archiveOf(r.mq)).files > 0);
    assert.deepEqual(await r.range("other"), [200, 200]);
    const { messages } = await r.mq.read("t", { limit: 1000 });
    assert.deepEqual(
      messages.map(({ id, offset }) => [id, offset]),
      sent.map(({ id, offset }) => [id, offset]),
    );
    assert.equal((await r.mq.get(sent[77].id)).text(), "77");
    assert.deepEqual(bodies((await r.mq.find("t", { key: "k9" })).messages), ["9"]);
    assert.deepEqual(bodies((await r.mq.read("t", { since: sent[150].storedAt, limit: 2 })).messages), [
      "150",
      "151",
    ]);
    assert.deepEqual(bodies((await r.mq.read("t", { tag: "odd", limit: 2 })).messages), ["1", "3"]);
    const newest = await r.mq.find("t", { order: "newest", limit: 3 });
    assert.deepEqual(bodies(newest.messages), ["200", "199", "198"]);
    assert.deepEqual(
      bodies((await r.mq.find("t", { order: "newest", limit: 1, cursor: newest.cursor })).messages),
      ["197"],
    );
  }
  assert.equal((await r.mq.putGroup("t", "odd", { tags: ["odd"] })).lag, 100);
  assert.deepEqual(bodies(await take(r.mq)), numbers(0, 201));
  assert.deepEqual(await r.mq.seek("t", "g", { to: sent[10].storedAt }), { skipped: 10, replayed: 0 });
});

test("a short retention hides within a minute, frees the disk, and leaves other topics alone", async () => {
  await using r = await rig({ cleanDelay: 0 });
  await r.mq.putTopic("t", { retention: "10s" });
  await r.mq.send("other", "stays");
  await r.fill(100);
  await r.mq.putGroup("t", "g");
  r.skip(9000);
  await r.mq.clean();
  assert.deepEqual(await r.range(), [0, 100]);
  const began = r.clock.now();
  await advanceUntil(r, async () => (await r.range())[0] === 100);
  assert.ok(r.clock.now() - began < MINUTE);
  await advanceUntil(r, () => r.segments.length === 1);
  assert.deepEqual(await counts(r.mq), { ...NONE, expired: 100 });
  assert.deepEqual(await texts(r.mq, "other"), ["stays"]);
  await r.mq.putTopic("t", { retention: "forever" });
  await crash(r);
  assert.deepEqual(await r.range(), [100, 100]);
  r.skip(HOUR);
  await r.mq.clean();
  assert.deepEqual(await r.range("other"), [1, 1]);
  assert.equal((await archiveOf(r.mq)).files, 0);
});

test("a work queue keeps what is unsettled, and nothing else, also from a new group", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: 0, keepUnconsumed: true });
  await sendAll(r.mq, numbers(0, 10));
  r.skip(DAY);
  await r.mq.clean();
  const messages = await take(r.mq, { max: 8, lease: "12h" });
  assert.deepEqual(bodies(messages), numbers(0, 8));
  await settle(
    r.mq,
    "ack",
    messages.filter((_, at) => at !== 2 && at !== 5),
  );
  await settle(r.mq, "dead", [messages[5]]);
  await r.mq.clean();
  for (const step of [() => {}, () => crash(r), () => retireAll(r), () => r.restart()]) {
    await step();
    assert.deepEqual(await texts(r.mq), ["2", "8", "9"]);
    assert.equal((await r.mq.topic("t")).messages, 3);
    assert.deepEqual(bodies((await r.mq.dead("t", "g")).messages), ["5"]);
    await refused(r.mq.get(messages[3].id), "message_not_found");
  }
  assert.equal((await r.mq.putGroup("t", "late")).lag, 3);
  assert.deepEqual(bodies(await take(r.mq, {}, "late")), ["2", "8", "9"]);
  assert.equal((await counts(r.mq)).expired, 0);
});

for (const [what, prepare] of [
  ["an abandoned group with tags", (mq) => mq.putGroup("t", "rare", { tags: ["rare"] })],
  ["a stuck order key", () => {}],
]) {
  test(`ten times maxSize goes through a work queue beside ${what}`, async () => {
    await using r = await rig({ segmentSize: "64KiB", maxSize: MIB });
    await r.mq.putTopic("t", { retention: 0, keepUnconsumed: true });
    await prepare(r.mq);
    const rare = { tag: "rare", orderKey: "stuck" };
    await r.mq.send("t", "head", rare);
    await take(r.mq, { lease: "12h" });
    for (let round = 0; round < 400; round++) {
      if (round % 100 === 0) await r.mq.send("t", `rare ${round}`, rare);
      await r.mq.sendBatch(
        "t",
        Array.from({ length: 25 }, () => ({ body: crypto.getRandomValues(new Uint8Array(1000)) })),
      );
      assert.deepEqual(await settle(r.mq, "ack", await take(r.mq)), []);
    }
    await r.mq.clean();
    assert.deepEqual(await texts(r.mq), ["head", "rare 0", "rare 100", "rare 200", "rare 300"]);
    assert.deepEqual(await counts(r.mq), { ...NONE, lag: 5, leased: 1 });
  });
}

test("compaction keeps each key's newest whatever its age, and an empty body deletes the key", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { compact: true, retention: "1m" });
  const put = (orderKey, body) => r.mq.send("t", body, { orderKey });
  for (const [key, body] of [
    ["a", "a1"],
    ["b", "b1"],
    [undefined, "keyless"],
    ["c", "c1"],
    ["a", "a2"],
  ])
    await put(key, body);
  await r.mq.clean();
  assert.equal((await visible(r.mq)).length, 5);
  r.skip(MINUTE);
  await r.mq.clean();
  const offsets = async () => (await visible(r.mq)).map((each) => `${each.offset} ${each.text()}`);
  assert.deepEqual(await offsets(), ["1 b1", "3 c1", "4 a2"]);
  await retireAll(r);
  await put("b", "b2");
  await put("c", "");
  await r.mq.clean();
  assert.deepEqual(await offsets(), ["4 a2", "5 b2", "6 "]);
  r.skip(MINUTE);
  for (const step of [() => r.mq.clean(), () => crash(r), () => retireAll(r), () => r.restart()]) {
    await step();
    assert.deepEqual(await offsets(), ["4 a2", "5 b2"]);
    const newest = async (orderKey) =>
      bodies((await r.mq.find("t", { orderKey, order: "newest", limit: 1 })).messages);
    assert.deepEqual([await newest("a"), await newest("b"), await newest("c")], [["a2"], ["b2"], []]);
  }
  assert.deepEqual(bodies(await take(r.mq)), ["a2", "b2"]);
  assert.equal((await counts(r.mq)).expired, 0);
  await r.mq.putTopic("t", { compact: null, retention: "forever" });
  await put("a", "a3");
  await r.mq.clean();
  assert.deepEqual(await offsets(), ["4 a2", "5 b2", "7 a3"]);
});

test("a topic at its maxSize refuses sends, alone, until its messages expire", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { maxSize: "10KiB", retention: "1m" });
  for (let sent = 0; sent < 9; sent++) await r.mq.send("t", BODY);
  for (const restart of [() => {}, () => r.restart()]) {
    await restart();
    await refused(r.mq.send("t", BODY), "store_full", /topic t is full: its maxSize is 10 KiB/);
    await refused(r.mq.sendBatch("t", [{ body: "x" }]), "store_full");
  }
  await r.mq.send("other", BODY);
  r.skip(MINUTE);
  assert.equal((await r.mq.send("t", BODY)).offset, 9);
});

test("a ring buffer keeps its newest messages, over all its queues", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { queues: 3, maxSize: "32KiB", whenFull: "drop-oldest" });
  for (const body of numbers(0, 300)) {
    await r.mq.send("t", body.padEnd(1000));
    assert.ok((await r.mq.topic("t")).bytes < 34 * 1024);
  }
  const kept = (await r.mq.find("t")).messages.map((each) => each.text().trim());
  assert.ok(kept.length >= 24);
  assert.deepEqual(kept, numbers(300 - kept.length, 300));
});

test("superseded messages do not fill a compacted topic", async () => {
  await using r = await rig({ segmentSize: "4MiB" });
  await r.mq.putTopic("t", { compact: true, retention: 0, maxSize: "16KiB" });
  for (let n = 0; n < 200; n++) await r.mq.send("t", `${n}`.padEnd(1000), { orderKey: `k${n % 4}` });
  await r.mq.clean();
  assert.deepEqual((await texts(r.mq)).map(Number), [196, 197, 198, 199]);
});

test("a full store says which topic holds its space, and takes the policy that frees it", async () => {
  await using r = await rig({ segmentSize: "64KiB", maxSize: MIB, keepUnconsumed: true });
  await r.mq.putGroup("t", "g");
  const flood = async () => {
    for (;;) await r.mq.send("t", crypto.getRandomValues(new Uint8Array(10_000)));
  };
  await refused(
    flood(),
    "store_full",
    /topic t holds .* for its group g; .*drain, seek or delete the group g of t/,
  );
  await r.mq.seek("t", "g", { to: "latest" });
  await refused(
    r.mq.send("t", "x"),
    "store_full",
    /most of it settled and kept for 1h; .*shorten the retention of t/,
  );
  await r.mq.putTopic("t", { retention: 0, keepUnconsumed: true });
  await r.mq.send("t", "x");
});

test("a full store under drop-oldest spares a topic that is kept for ever", async () => {
  await using r = await rig({ segmentSize: "64KiB", maxSize: MIB, whenFull: "drop-oldest" });
  await r.mq.putTopic("t", { retention: "forever" });
  for (const body of numbers(0, 400)) {
    await r.mq.send("t", body);
    await r.mq.send("other", crypto.getRandomValues(new Uint8Array(10_000)));
  }
  assert.deepEqual(await texts(r.mq), numbers(0, 400));
  const [min, max] = await r.range("other");
  assert.ok(min > 0 && max - min > 40, `${min} to ${max}`);
});

test("timers of one due time keep their order when the first ones outlive their segment", async () => {
  await using r = await rig();
  const at = r.clock.now() + 3 * HOUR;
  await sendAll(r.mq, numbers(0, 5), { at });
  r.skip(HOUR);
  await r.mq.store.writer.padSegment();
  await sendAll(r.mq, numbers(5, 10), { at });
  await r.mq.clean();
  assert.equal((await archiveOf(r.mq)).files, 1);
  assert.equal((await r.mq.topic("t")).delayed, 10);
  r.skip(2 * HOUR);
  await advanceUntil(r, async () => (await r.range())[1] === 10);
  assert.deepEqual(await texts(r.mq), numbers(0, 10));
});

test("an archived timer that is cancelled stays so after its cancellation has left the log", async () => {
  await using r = await rig();
  const [{ id }] = await sendAll(r.mq, ["cancelled", "kept", "kept", "kept"], { delay: "10h" });
  await retireAll(r);
  await r.mq.cancel(id);
  await retireAll(r);
  await crash(r);
  r.skip(10 * HOUR);
  await advanceUntil(r, async () => (await r.mq.status()).held.delayed === 0);
  await r.mq.store.acknowledge();
  assert.deepEqual(await texts(r.mq), ["kept", "kept", "kept"]);
});

for (const policy of [{ retention: "forever" }, { compact: true }]) {
  test(`a full topic with ${Object.entries(policy)} refuses sends, though the store drops its oldest`, async () => {
    await using r = await rig({ whenFull: "drop-oldest" });
    await r.mq.putTopic("t", { ...policy, maxSize: 1024 });
    await r.mq.send("t", "x".repeat(1000), { orderKey: "a" });
    await assert.rejects(r.mq.send("t", "more", { orderKey: "b" }), { code: "store_full" });
    assert.equal((await r.mq.topic("t")).messages, 1);
  });
}
