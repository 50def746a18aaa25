import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { refused } from "../../contract/suite.ts";
import { BODY, HOUR, MIB, rig } from "../../support/rig.ts";
import { until } from "../../support/server.ts";
import { captureWarnings } from "../../support/warnings.ts";
import {
  advanceUntil,
  bodies,
  counts,
  crash,
  DAY,
  NONE,
  outliveRetention,
  settle,
  take,
  test,
} from "./support.ts";

test("of ten leased messages, the five that expire are counted, and the rest stay acknowledged", async () => {
  using warnings = captureWarnings();
  await using r = await rig();
  await r.fill(5);
  await r.mq.store.writer.padSegment();
  r.skip(HOUR / 2);
  await r.fill(5);
  const messages = await take(r.mq, { lease: "2h" });
  await settle(r.mq, "ack", messages.slice(5));
  r.skip(HOUR / 2);
  await r.mq.clean();
  assert.deepEqual(await r.range(), [5, 10]);
  assert.deepEqual(warnings.lines, ["5 messages of t expired before the group g had settled them"]);
  await crash(r);
  r.skip(2 * HOUR);
  assert.deepEqual(await take(r.mq), []);
  assert.deepEqual(await counts(r.mq), { ...NONE, expired: 5 });
});

test("a delay of 30 days outlives a retention of an hour, and fires once through a crash", async () => {
  let onFlush: (() => void) | undefined;
  const around = (call, path, proceed) => {
    if (/sync|flush/i.test(call) && path.includes("commitlog/")) onFlush?.();
    return proceed();
  };
  await using r = await rig({}, { around });
  const { id, dueAt } = await r.mq.send("t", "later", { delay: "30d" });
  for (let day = 1; day < 30; day++) {
    await r.fill(1, "other");
    r.skip(DAY);
    assert.ok((await r.mq.clean()).deletedSegments > 0);
    assert.ok(r.segments.length <= 2);
    if (day % 10 === 0) await crash(r);
  }
  r.clock.skip(dueAt - 1001 - r.clock.now());
  await r.clock.advance(1000);
  assert.deepEqual(await take(r.mq), []);
  let crashed: Promise<void> | undefined;
  onFlush = () => {
    onFlush = undefined;
    crashed = crash(r);
  };
  await advanceUntil(r, () => crashed !== undefined);
  await crashed;
  await advanceUntil(r, async () => (await r.range())[1] > 0);
  const messages = await take(r.mq);
  assert.deepEqual(
    messages.map((each) => [each.id, each.storedAt >= dueAt]),
    [[id, true]],
  );
  await r.restart();
  await r.clock.advance(2000);
  assert.deepEqual(await r.range(), [0, 1]);
});

for (const whenFull of ["refuse", "drop-oldest"]) {
  test(`a full store with keepUnconsumed is drained, freed and written again, under ${whenFull}`, async () => {
    await using r = await rig({ segmentSize: "256KiB", maxSize: 4 * MIB, keepUnconsumed: true, whenFull });
    await r.mq.putGroup("t", "g");
    const flood = async () => {
      // The archive would compress any other body, and so make room.
      for (let round = 0; round < 200; round++) await r.mq.send("t", randomBytes(50_000));
    };
    await refused(flood(), "store_full");
    await outliveRetention(r);
    await refused(flood(), "store_full");
    const [min, max] = await r.range();
    assert.equal(min, 0);
    let drained = 0;
    for (let messages = await take(r.mq); messages.length > 0; messages = await take(r.mq)) {
      assert.deepEqual(await settle(r.mq, "ack", messages), []);
      drained += messages.length;
    }
    assert.equal(drained, max);
    await r.mq.send("t", "again");
    assert.ok((await r.range())[0] > 0);
    assert.deepEqual(await counts(r.mq), { ...NONE, lag: 1 });
  });
}

const IN_A_DELETION = [
  ["the groups have let it go", (store) => [store.cleaner, "beforeTrim"]],
  ["its trim is recorded", (store) => [store.flusher, "flushAll"]],
];

/** Cleans, and has `call` made just after one of the cleaner's steps, with time enough to overtake the rest. */
async function cleanAround(mq, pickStep, call) {
  const [part, step] = pickStep(mq.store);
  const original = part[step].bind(part);
  let calling = null;
  part[step] = async (...args) => {
    const result = await original(...args);
    if (!calling && (step === "beforeTrim" || mq.store.log.recordedStart > 0)) {
      calling = call();
      await Promise.race([calling, new Promise((resolve) => setTimeout(resolve, 50))]);
    }
    return result;
  };
  await mq.clean();
  assert.ok(calling);
  return calling;
}

for (const [when, pickStep] of IN_A_DELETION) {
  for (const [what, group, rewind] of [
    ["a seek", "g", (mq) => mq.seek("t", "g", { to: "earliest" })],
    ["a new group", "h", (mq) => mq.putGroup("t", "h")],
  ]) {
    test(`with keepUnconsumed, ${what} is given nothing of a segment once ${when}`, async () => {
      await using r = await rig({ keepUnconsumed: true });
      await r.fill(5);
      await r.mq.store.writer.padSegment();
      await settle(r.mq, "ack", await take(r.mq));
      r.skip(HOUR);
      await r.fill(2);
      await cleanAround(r.mq, pickStep, () => rewind(r.mq));
      assert.deepEqual(await r.range(), [5, 7]);
      const { lag, expired } = await r.mq.group("t", group);
      assert.deepEqual({ lag, expired }, { lag: 2, expired: 0 });
    });
  }

  test(`with keepUnconsumed, a dead letter that is not held is not said to be redriven once ${when}`, async () => {
    await using r = await rig({ keepUnconsumed: true, maxHeld: 1 });
    await r.fill(1);
    await r.mq.store.writer.padSegment();
    await settle(r.mq, "dead", await take(r.mq));
    r.skip(HOUR);
    assert.deepEqual(await cleanAround(r.mq, pickStep, () => r.mq.redrive("t", "g")), { redriven: 0 });
  });
}

test("timers, retries, open transactions and dead letters outlive one segment after another", async () => {
  await using r = await rig({ transactionTimeout: "1d" });
  const retry = await r.mq.send("t", "retry", { tag: "x", orderKey: "k", properties: { p: "1" } });
  const dead = await r.mq.send("t", "dead");
  const timer = await r.mq.send("t", "timer", { delay: "10h" });
  const cancelled = await r.mq.send("t", "cancelled", { delay: "10h" });
  const open = await r.mq.send("t", "open", { prepare: true });
  const [first, second] = await take(r.mq);
  await settle(r.mq, "retry", [first], { delay: "9h", error: "busy" });
  await settle(r.mq, "dead", [second], { error: "bad" });
  for (const restart of [() => r.mq.cancel(cancelled.id), () => crash(r), () => r.restart()]) {
    await r.fill(1, "other");
    assert.ok((await outliveRetention(r)) > 0);
    await restart();
  }
  assert.deepEqual(await r.range(), [2, 2]);
  assert.deepEqual(await counts(r.mq), { ...NONE, lag: 1, retrying: 1, dead: 1 });
  assert.equal((await r.mq.get(timer.id)).text(), "timer");
  assert.deepEqual(await r.mq.redrive("t", "g", { ids: [dead.id] }), { redriven: 1 });
  await r.mq.commit(open.id);
  r.clock.skip(timer.dueAt - r.clock.now());
  await advanceUntil(r, async () => (await r.range())[1] === 4);
  const messages = await take(r.mq);
  assert.deepEqual(
    messages.map(({ id }) => id),
    [dead.id, retry.id, open.id, timer.id],
  );
  const { receipt: _, leaseUntil: __, ...original } = first.toJSON();
  const { receipt, leaseUntil, firstLeasedAt } = messages[1];
  assert.deepEqual(messages[1].toJSON(), {
    ...original,
    receipt,
    leaseUntil,
    firstLeasedAt,
    attempt: 2,
    lastError: "busy",
  });
  await settle(r.mq, "ack", messages);
  assert.equal(r.mq.services.quota.usedBytes, 0);
});

test("a retry whose hold is still being flushed is delivered, and not taken for expired", async () => {
  let gate: PromiseWithResolvers<void> | undefined;
  const around = (call, path, proceed) =>
    gate && /sync|flush/i.test(call) && path.includes("commitlog/") && r.mq.services.quota.usedBytes > 0
      ? gate.promise.then(proceed)
      : proceed();
  await using r = await rig({}, { around });
  await r.mq.send("t", "retry");
  await settle(r.mq, "retry", await take(r.mq), { delay: 0 });
  gate = Promise.withResolvers();
  const cleaning = outliveRetention(r);
  await until(() => r.mq.services.quota.usedBytes > 0);
  const taking = take(r.mq);
  await r.clock.advance(0);
  gate.resolve();
  assert.deepEqual(bodies(await taking), ["retry"]);
  await cleaning;
  assert.equal((await counts(r.mq)).expired, 0);
});

test("a redriven dead letter outlives its segment after a snapshot too", async () => {
  await using r = await rig();
  await r.mq.send("t", "dead");
  await settle(r.mq, "dead", await take(r.mq));
  await r.mq.redrive("t", "g");
  await r.restart();
  await outliveRetention(r);
  assert.deepEqual(bodies(await take(r.mq)), ["dead"]);
});

test("past the quota, delayed and prepared sends are refused until some are withdrawn", async () => {
  await using r = await rig({ maxHeld: 3000 });
  const timer = await r.mq.send("t", BODY, { delay: "1d" });
  await r.mq.send("t", BODY, { prepare: true });
  await r.restart();
  for (const options of [{ delay: "1d" }, { prepare: true }])
    await refused(r.mq.send("t", BODY, options), "quota_exceeded", /maxHeld/);
  await refused(r.mq.send("t", "", { delay: "1d", orderKey: BODY }), "quota_exceeded");
  await r.mq.send("t", BODY);
  await r.mq.cancel(timer.id);
  await r.mq.send("t", BODY, { delay: "1d" });
});

for (const [keepUnconsumed, kept] of [
  [false, 2],
  [true, 5],
]) {
  test(`retries past the quota ${keepUnconsumed ? "stay with keepUnconsumed" : "are counted as expired"}`, async () => {
    await using r = await rig({ maxHeld: 3000, keepUnconsumed });
    await r.fill(5);
    await settle(r.mq, "retry", await take(r.mq), { delay: "1m" });
    await outliveRetention(r);
    assert.equal((await take(r.mq)).length, kept);
    assert.equal((await counts(r.mq)).expired, 5 - kept);
  });
}

test("keepUnconsumed holds what is unseen, leased or behind a key, for the slowest group", async () => {
  await using r = await rig({ keepUnconsumed: true });
  await r.mq.putGroup("t", "slow");
  await r.mq.sendBatch(
    "t",
    ["a", "b"].map((body) => ({ body, orderKey: "k" })),
  );
  const head = await take(r.mq, { lease: "12h" });
  const left = async () => {
    await outliveRetention(r);
    return bodies((await r.mq.read("t")).messages);
  };
  assert.deepEqual(await left(), ["a", "b"]);
  await r.mq.deleteGroup("t", "slow");
  assert.deepEqual(await left(), ["a", "b"]);
  await settle(r.mq, "ack", head);
  assert.deepEqual(await left(), ["b"]);
  await settle(r.mq, "ack", await take(r.mq));
  assert.deepEqual(await left(), []);
  assert.deepEqual(await counts(r.mq), NONE);
});

test("a group is warned of once at half its retention, and then of what expired", async () => {
  using warnings = captureWarnings();
  await using r = await rig({ cleanDelay: "1d" });
  await r.mq.putGroup("t", "g");
  await r.fill(3);
  r.skip(HOUR / 2 - 1);
  assert.equal((await r.mq.group("t", "g")).atRisk, false);
  r.skip(1);
  assert.equal((await r.mq.group("t", "g")).atRisk, true);
  await r.clock.advance(180_000);
  await advanceUntil(r, () => warnings.lines.length > 0);
  await outliveRetention(r);
  assert.equal(warnings.lines.length, 2);
  assert.match(warnings.lines[0], /group g of t is 3 behind.*half its retention; add workers/);
  assert.match(warnings.lines[1], /^3 messages of t expired/);
  assert.deepEqual(await counts(r.mq), { ...NONE, expired: 3 });
});

test("messages that expire behind an order key are counted and warned of, and the key moves on", async () => {
  using warnings = captureWarnings();
  await using r = await rig({ cleanDelay: "1d" });
  const send = (...texts) =>
    r.mq.sendBatch(
      "t",
      texts.map((body) => ({ body, orderKey: "k" })),
    );
  await send("head", "old", "old");
  await r.mq.store.writer.padSegment();
  r.skip(HOUR - 1);
  await send("young");
  await settle(r.mq, "retry", await take(r.mq), { delay: 1 });
  r.skip(1);
  await r.mq.clean();
  for (const body of ["head", "young"]) {
    const messages = await take(r.mq);
    assert.deepEqual(bodies(messages), [body]);
    await settle(r.mq, "ack", messages);
  }
  assert.deepEqual(await counts(r.mq), { ...NONE, expired: 2 });
  await r.clock.advance(60_000);
  await advanceUntil(r, () =>
    warnings.lines.includes("2 messages of t expired before the group g had settled them"),
  );
});
