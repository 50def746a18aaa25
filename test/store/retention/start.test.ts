import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { nextTurn } from "../../../src/runtime/clock.ts";
import { Store } from "../../../src/store/index.ts";
import {
  advanceUntil,
  bodies,
  crash,
  DAY,
  outliveRetention,
  take,
  test,
} from "../../broker/groups/support.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { until } from "../../support/server.ts";
import { systemError } from "../../support/store.ts";
import { captureWarnings } from "../../support/warnings.ts";

const LASTING = { transactionTimeout: "60d", deleteWhen: "any" };

/** A job, a timer and a transaction in a sealed segment that has expired. */
async function leaveWork(r) {
  await r.mq.putGroup("t", "g");
  await r.mq.send("t", "job");
  await r.mq.send("t", "timer", { delay: "30d" });
  const prepared = await r.mq.send("t", "prepared", { prepare: true });
  await r.fill(40, "other");
  return prepared;
}

async function assertWorkKept(r, prepared) {
  await r.mq.commit(prepared.id);
  r.skip(30 * DAY);
  await advanceUntil(r, async () => (await r.mq.status()).held.delayed === 0);
  await r.mq.store.acknowledge();
  assert.deepEqual(bodies(await take(r.mq)), ["job", "prepared", "timer"]);
}

test("however long a start takes, the cleaner waits for the broker", async () => {
  let isSlow = false;
  const around = (call, _path, proceed) =>
    isSlow && /sync|space|flush/.test(call) ? stall().then(proceed) : proceed();
  const stall = async () => {
    await r.clock.advance(70_000);
    for (let turn = 0; turn < 20; turn++) await nextTurn();
  };
  await using r = await rig({ ...LASTING, keepUnconsumed: true, cleanDelay: 0 }, { around });
  const prepared = await leaveWork(r);
  await r.restart({}, () => {
    r.skip(2 * HOUR);
    isSlow = true;
  });
  isSlow = false;
  await r.mq.clean();
  assert.deepEqual(await r.range("other"), [40, 40]);
  await assertWorkKept(r, prepared);
});

test("a bare store deletes nothing of a broker's", async () => {
  await using r = await rig(LASTING);
  const prepared = await leaveWork(r);
  await r.mq.close();
  r.skip(2 * HOUR);
  {
    await using store = await Store.open(r.path, { clock: r.clock });
    assert.equal((await store.cleaner.clean()).deletedSegments, 0);
  }
  await r.restart({ keepUnconsumed: true });
  await assertWorkKept(r, prepared);
});

test("a store whose timers and transactions were deleted says what it lost, and cleans again", async () => {
  await using r = await rig(LASTING);
  const prepared = await leaveWork(r);
  await r.mq.send("t", "lost too", { delay: "30d" });
  r.skip(2 * HOUR);
  // As a cleaner that asks nobody would.
  r.mq.store.cleaner.beforeTrim = async () => true;
  await r.mq.clean();
  await r.mq.send("t", "later", { delay: "1d" });

  using warnings = captureWarnings();
  await r.restart();
  await until(() => warnings.lines.some((line) => line.includes("delayed messages")));
  assert.ok((await outliveRetention(r)) > 0);
  const lost = warnings.lines.filter((line) => line.startsWith("Lost"));
  assert.equal(lost.length, 2);
  assert.match(lost[0], new RegExp(`Lost the prepared message ${prepared.id} of t`));
  assert.match(lost[1], /Lost 2 delayed messages/);
  const { delayed, prepared: open, bytes } = (await r.mq.status()).held;
  assert.deepEqual({ delayed, open, bytes }, { delayed: 1, open: 0, bytes: 256 + "later".length });
  await assert.rejects(r.mq.commit(prepared.id), { code: /transaction_/ });

  await r.restart();
  r.skip(DAY);
  await advanceUntil(r, async () => (await r.mq.status()).held.delayed === 0);
  await r.mq.store.acknowledge();
  assert.deepEqual(bodies(await take(r.mq)), ["later"]);
  assert.equal(warnings.lines.filter((line) => line.startsWith("Lost")).length, 2);
});

test("a sound store counts its timers at no start", async () => {
  await using r = await rig(LASTING);
  await r.fill(40);
  await outliveRetention(r);
  for (let round = 0; round < 2; round++) {
    await r.mq.send("t", "timer", { delay: "30d" });
    await r.restart();
    await outliveRetention(r);
    await r.restart();
    await until(async () =>
      (await r.mq.status()).tasks.some(({ name, runs }) => name === "fire-timers" && runs),
    );
    assert.equal(await r.mq.services.losses.mayHaveLostTimers(), false);
  }
});

for (const [way, restart] of [
  ["a clean stop", (r, changes) => r.restart(changes)],
  ["a crash", crash],
]) {
  test(`keepUnconsumed is remembered through ${way}, until it is turned off`, async () => {
    await using r = await rig();
    await r.mq.putGroup("t", "g");
    await r.fill(40);
    await restart(r, { keepUnconsumed: false });
    assert.equal(readFileSync(join(r.path, "keelmq/format"), "utf8"), "1\n");
    await restart(r, { keepUnconsumed: true });
    await restart(r, {});
    await outliveRetention(r);
    assert.deepEqual(await r.range(), [0, 40]);
    await restart(r, { keepUnconsumed: false });
    await restart(r, {});
    await outliveRetention(r);
    assert.deepEqual(await r.range(), [40, 40]);
    assert.equal((await r.mq.group("t", "g")).expired, 40);
  });
}

test("keepUnconsumed is remembered later, if the format could not rise at the start", async () => {
  let isFull = false;
  const around = (call, path, proceed) =>
    isFull && call === "disk.open" && /keelmq\/format./.test(path)
      ? Promise.reject(systemError("ENOSPC"))
      : proceed();
  await using r = await rig({}, { around });
  await r.mq.putGroup("t", "g");
  await r.fill(40);
  isFull = true;
  using warnings = captureWarnings();
  await r.restart({ keepUnconsumed: true });
  assert.match(warnings.lines.join(), /too full for the store to remember keepUnconsumed/);

  isFull = false;
  await advanceUntil(r, () => r.mq.services.state.keepUnconsumed);
  await r.restart();
  await outliveRetention(r);
  assert.deepEqual(await r.range(), [0, 40]);
});

test("drop-oldest drops about an eighth at a time, however slowly messages come", async () => {
  await using r = await rig({ segmentSize: "1GiB", maxSize: "16MiB", whenFull: "drop-oldest" });
  const kept = [];
  for (let sent = 0; sent < 40; sent++) {
    await r.mq.send("t", new Uint8Array(1_000_000));
    await r.runOf("check-space");
    const [first, next] = await r.range();
    if (first > 0) kept.push(next - first);
  }
  assert.ok(kept.length > 20);
  assert.ok(Math.min(...kept) >= 11, `it kept ${kept}`);
});

test("keepUnconsumed is on disk when the start ends, even under async flush", async () => {
  await using r = await rig({ flush: "async", keepUnconsumed: true });
  const { positions } = await r.mq.status();
  assert.equal(positions.flushed, positions.written);
});
