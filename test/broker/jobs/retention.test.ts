import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { adviseOnFullStore } from "../../../src/broker/retention/advice.ts";
import { allocatedBytes, BODY, HOUR, MIB, rig } from "../../support/rig.ts";
import { untilPollWaits } from "../../support/waiting.ts";
import {
  advanceUntil,
  bodies,
  counts,
  crash,
  NONE,
  outliveRetention,
  settle,
  take,
  test,
} from "../groups/support.ts";
import { filesWith, retireAll } from "../retention/support.ts";

async function finish(mq, { receipt }, result) {
  for (const progress of ["stale progress", `progress of ${result}`])
    await mq.settle("t", "g", { extend: [{ receipt, progress }] });
  await mq.settle("t", "g", { ack: [{ receipt, result }] });
}

const isStored = async (r, text) => {
  await r.mq.close();
  const files = await filesWith(r.path, text);
  await r.restart();
  return files.length > 0;
};

test("a result and the last progress follow their message into the archive, and go with it", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "10h" });
  const { id } = await r.mq.send("t", "x");
  await finish(r.mq, (await take(r.mq))[0], "the answer");
  await retireAll(r);
  await crash(r);
  assert.deepEqual(await r.mq.job("t", "g", id), {
    id,
    state: "done",
    attempt: 1,
    progress: "progress of the answer",
    result: "the answer",
  });
  assert.deepEqual([await isStored(r, "the answer"), await isStored(r, "stale progress")], [true, false]);
  r.skip(10 * HOUR);
  await retireAll(r);
  await assert.rejects(r.mq.job("t", "g", id), { code: "message_not_found" });
  assert.equal(await isStored(r, "the answer"), false);
});

test("erasing a message erases its result and progress, in the log and in the archive", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "forever" });
  for (const name of ["archived", "kept", "logged"]) {
    if (name === "logged") await retireAll(r);
    await r.mq.send("t", "x", { keys: [name === "kept" ? "other" : "ada"] });
    await finish(r.mq, (await take(r.mq))[0], `${name} secret`);
  }
  assert.deepEqual(await r.mq.erase("t", { key: "ada" }), { erased: 2 });
  await r.mq.clean();
  for (const name of ["archived", "kept", "logged"])
    assert.equal(await isStored(r, `${name} secret`), name === "kept", name);
});

test("priorities are found in the archive, and what they took ahead does not count as expired", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "10h" });
  const sent = await r.mq.sendBatch(
    "t",
    [0, 3, 0, 7, 3].map((priority, body) => ({ body, priority })),
  );
  await retireAll(r);
  await r.restart();
  const taken = await take(r.mq, { max: 2 });
  assert.deepEqual(bodies(taken), ["3", "1"]);
  await settle(r.mq, "ack", taken);
  r.skip(10 * HOUR);
  await r.mq.send("t", "new");
  await r.mq.clean();
  assert.deepEqual(await counts(r.mq), { ...NONE, lag: 1, expired: 3 });
  await assert.rejects(r.mq.job("t", "g", sent[3].id), { code: "message_not_found" });
  assert.deepEqual(bodies(await take(r.mq)), ["new"]);
});

test("a work queue that is never idle still frees the jobs that priorities took", async () => {
  await using r = await rig({ segmentSize: "64KiB" });
  await r.mq.putTopic("t", { keepUnconsumed: true, retention: 0 });
  const add = () =>
    r.mq.sendBatch(
      "t",
      [5, 9].map((priority) => ({ body: "x", priority })),
    );
  await add();
  for (let round = 0; round < 50; round++) {
    await add();
    for (const _ of [1, 2]) await settle(r.mq, "ack", await take(r.mq, { max: 1 }));
  }
  r.skip(1);
  await r.mq.clean();
  assert.equal((await counts(r.mq)).lag, 2);
  assert.ok((await r.mq.topic("t")).messages <= 6);
});

test("a job whose segment was deleted is still known to have expired, and one that was done is not taken for it", async () => {
  await using r = await rig();
  const [done, ...lost] = await r.fill(3);
  await settle(r.mq, "ack", await take(r.mq, { max: 1 }));
  assert.ok((await outliveRetention(r)) > 0);
  await r.restart();
  for (const { id } of lost)
    assert.deepEqual(await r.mq.job("t", "g", id), { id, state: "expired", attempt: 0 });
  await assert.rejects(r.mq.job("t", "g", done.id), { code: "message_not_found" });
});

test("a job that was put off outlives its retention, as a delayed one does", async () => {
  await using r = await rig();
  const { id } = await r.mq.send("t", "x");
  await settle(r.mq, "release", await take(r.mq), { delay: "5h" });
  await outliveRetention(r);
  assert.equal((await r.mq.job("t", "g", id)).state, "delayed");
  r.skip(5 * HOUR);
  assert.deepEqual(
    (await take(r.mq)).map((each) => [each.text(), each.attempt]),
    [["x", 1]],
  );
});

test("a full store takes results, passes over progress, and holds a schedule back until there is room", async () => {
  await using r = await rig({ maxSize: "2MiB", segmentSize: "64KiB" });
  await r.mq.putSchedule("s", "s", { every: "10m", body: "tick" });
  const { id } = await r.mq.send("t", "x");
  const [delivery] = await take(r.mq, { lease: "1h" });
  await assert.rejects(
    async () => {
      for (;;) await r.mq.send("filler", BODY.repeat(10));
    },
    { code: "store_full" },
  );
  await r.mq.putTopic("t", { compact: false });
  await finish(r.mq, delivery, "kept");
  assert.deepEqual(await r.mq.job("t", "g", id), { id, state: "done", attempt: 1, result: "kept" });
  r.skip(HOUR / 2);
  await r.clock.advance(3000);
  assert.equal((await r.mq.read("s")).maxOffset, 0);
  await r.mq.purge("filler");
  await r.mq.clean();
  await advanceUntil(r, async () => (await r.mq.schedule("s", "s")).nextAt > r.clock.now());
  assert.equal((await r.mq.read("s")).maxOffset, 1);
});

test("a done job is never taken for one that expired around it", async () => {
  await using r = await rig();
  await r.mq.putTopic("two", { queues: 2 });
  await r.mq.putGroup("two", "g");
  await r.mq.send("two", "lost", { queue: 1 });
  const between = await r.mq.send("two", "done", { queue: 0 });
  await r.mq.send("two", "lost", { queue: 1 });
  const { messages } = await r.mq.receive("two", "g");
  await r.mq.settle("two", "g", { ack: [messages[0].receipt] });
  await r.mq.putGroup("t", "g");
  await r.mq.send("t", "lost");
  const delayed = await r.mq.send("t", "done", { delay: "90m" });
  await r.mq.send("t", "lost");
  await outliveRetention(r);
  r.skip(HOUR / 2);
  await advanceUntil(r, async () => (await r.mq.topic("t")).delayed === 0);
  await settle(r.mq, "ack", await take(r.mq, { wait: "1m" }));
  r.skip(HOUR + 1);
  await retireAll(r);
  await assert.rejects(r.mq.job("two", "g", between.id), { code: "message_not_found" });
  await assert.rejects(r.mq.job("t", "g", delayed.id), { code: "message_not_found" });
});

test("a removed job that expires leaves the lag right", async () => {
  await using r = await rig();
  await r.mq.putGroup("t", "g");
  await r.mq.removeJob("t", "g", (await r.mq.send("t", "removed")).id);
  await outliveRetention(r);
  await r.mq.send("t", "waiting");
  assert.equal((await counts(r.mq)).lag, 1);
});

test("an erasure also takes the result of a message that had already left the archive", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "10h" });
  await r.mq.putTopic("kept", { retention: "forever" });
  const { id } = await r.mq.send("t", "x");
  await retireAll(r);
  await r.fill(8, "kept");
  await finish(r.mq, (await take(r.mq))[0], "an old answer");
  await retireAll(r);
  r.skip(10 * HOUR);
  await r.mq.clean();
  await r.mq.erase("t", { ids: [id] });
  await r.mq.clean();
  assert.equal(await isStored(r, "an old answer"), false);
});

test("a job that expires behind its order key ends its wait as expired, and is never done", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "1m" });
  const [, blocked] = await r.mq.sendBatch(
    "t",
    [1, 2].map((body) => ({ body, orderKey: "k" })),
  );
  await settle(r.mq, "retry", await take(r.mq), { delay: "2m" });
  const waiting = r.mq.job("t", "g", blocked.id, { wait: "5m" });
  r.skip(61_000);
  await r.mq.send("t", "3", { orderKey: "k" });
  await take(r.mq);
  await r.mq.services.expirer.hideExpired();
  assert.equal((await waiting).state, "expired");
  r.skip(59_000);
  for (const _ of [1, 2]) await settle(r.mq, "ack", await take(r.mq));
  await assert.rejects(r.mq.job("t", "g", blocked.id, { wait: 1 }), { code: "message_not_found" });
});

test("results cannot take a store far past its limit, and the refusal names them", async () => {
  await using r = await rig({ maxSize: "4MiB", segmentSize: "256KiB" });
  await r.mq.putTopic("t", { keepUnconsumed: true, retention: "1h" });
  await r.mq.sendBatch(
    "t",
    Array.from({ length: 300 }, () => ({ body: "x" })),
  );
  const work = async () => {
    const [{ receipt }] = await take(r.mq, { max: 1 });
    await r.mq.settle("t", "g", { ack: [{ receipt, result: randomBytes(30_000).toString("hex") }] });
  };
  await assert.rejects(
    async () => {
      for (;;) await work();
    },
    { code: "store_full" },
  );
  assert.ok(allocatedBytes(r.path) < 5 * MIB);
  assert.match((await adviseOnFullStore(r.mq.services)).problem, /results and progress/);
  r.skip(2 * HOUR);
  await r.mq.clean();
  await work();
});

test("in a work queue a result has its whole retention, however long its job waited", async () => {
  await using r = await rig({ segmentSize: "256KiB" });
  await r.mq.putTopic("t", { keepUnconsumed: true, retention: "1h" });
  const sent = await r.mq.sendBatch(
    "t",
    Array.from({ length: 100 }, (_, body) => ({ body })),
  );
  r.skip(5 * HOUR);
  for (const _ of sent) {
    const [{ receipt }] = await take(r.mq, { max: 1 });
    await r.mq.settle("t", "g", { ack: [{ receipt, result: 1 }] });
    r.skip(10_000);
  }
  const leftAfter = async (skippedMs) => {
    r.skip(skippedMs);
    await r.mq.clean();
    await crash(r);
    return (await r.mq.topic("t")).messages;
  };
  assert.equal(await leftAfter(HOUR - 1_001_000), 100);
  assert.equal((await r.mq.job("t", "g", sent[0].id)).result, 1);
  const half = await leftAfter(500_000);
  assert.ok(half >= 50 && half <= 53, `${half} are left`);
  assert.equal(await leftAfter(500_000), 0);
});

test("a wait for a delayed job outlasts its promotion from the archive", async () => {
  await using r = await rig();
  await r.mq.putGroup("t", "g");
  const { id } = await r.mq.send("t", "x", { delay: "9h" });
  await retireAll(r);
  const waiting = r.mq.job("t", "g", id, { wait: "1m" });
  await untilPollWaits("");
  await r.mq.promote("t", "g", id);
  await settle(r.mq, "ack", await take(r.mq));
  assert.equal((await waiting).state, "done");
});
