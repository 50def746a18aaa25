import assert from "node:assert/strict";
import { FOLLOW_AFTER_MS, PROVE_AFTER_MS } from "../../../src/runtime/steady-clock.ts";
import { advanceUntil, bodies, crash, DAY, settle, take, test } from "../../broker/groups/support.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { until } from "../../support/server.ts";
import { captureWarnings } from "../../support/warnings.ts";

const YEAR = 365 * DAY;

/** Steps the clock, has the broker see that, and lets it last. */
async function step(r, byMs, lastingMs) {
  r.clock.set(r.clock.now() + byMs);
  r.mq.store.settings.clock.now();
  await pass(r, lastingMs);
}

async function pass(r, ms) {
  r.skip(ms);
  await r.clock.advance(0);
}

async function assertTimerOnTime(r) {
  const { dueAt } = await r.mq.send("timers", "soon", { delay: "1s" });
  assert.equal(dueAt, r.clock.now() + 1000);
  const isThere = async () => bodies((await r.mq.read("timers")).messages).filter((body) => body === "soon");
  await advanceUntil(r, async () => (await isThere()).length > 0);
  assert.deepEqual(await isThere(), ["soon"]);
}

/** What is in the topic stays until one retention from now, and then goes. */
async function assertExpiresInAnHour(r) {
  // A run that the skip overtook would date the segment by its own records.
  await r.mq.clean();
  const [, next] = await r.range();
  await pass(r, HOUR - 60_000);
  await r.mq.clean();
  assert.ok((await r.range())[0] < next);
  await pass(r, 120_000);
  await r.mq.clean();
  assert.deepEqual(await r.range(), [next, next]);
}

test("a clock that is a year ahead for two seconds is logged, and changes nothing", async () => {
  await using r = await rig({ deleteWhen: "any" });
  await r.fill(40);
  await r.mq.send("timers", "next month", { delay: "30d" });
  const prepared = await r.mq.send("t", "prepared", { prepare: true });
  using warnings = captureWarnings();
  const before = r.clock.now();

  await step(r, YEAR, 0);
  const during = await r.mq.send("t", "during");
  await r.clock.advance(2000);
  assert.equal((await r.mq.clean()).deletedSegments, 0);
  await step(r, -YEAR, 1000);

  assert.match(warnings.lines.join("\n"), /stepped ahead by 31536000 s.*its step was ignored/s);
  assert.equal(during.storedAt, before);
  assert.equal((await r.mq.commit(prepared.id)).storedAt, r.clock.now());
  await assertTimerOnTime(r);
  assert.equal((await r.mq.status()).held.delayed, 1);
  assert.equal(r.mq.store.format.version, 1);
  await r.restart();
  await assertExpiresInAnHour(r);
});

test("a step ahead deletes no segment and ends no transaction until it has lasted", async () => {
  await using r = await rig({ deleteWhen: "any" });
  await r.fill(40);
  await r.mq.send("t", "prepared", { prepare: true });
  await step(r, YEAR, PROVE_AFTER_MS - 10_000);
  await r.clock.advance(3000);
  assert.equal((await r.mq.clean()).deletedSegments, 0);
  assert.equal((await r.mq.transactions()).length, 1);
  await pass(r, 10_000);
  assert.ok((await r.mq.clean()).deletedSegments > 0);
  await advanceUntil(r, async () => (await r.mq.transactions()).length === 0);
});

for (const [length, lastingMs] of [
  ["a minute", 60_000],
  ["ten minutes", 600_000],
]) {
  for (const [way, restart] of [
    ["at once", async () => {}],
    ["after a restart", (r) => r.restart()],
    ["after a crash", crash],
  ]) {
    test(`once a year's step of ${length} is undone, times, timers and retention are right ${way}`, async () => {
      await using r = await rig();
      await r.mq.send("timers", "next month", { delay: "30d" });
      await step(r, YEAR, lastingMs);
      await advanceUntil(r, async () => (await r.mq.status()).held.delayed === 0);
      await r.fill(40);
      await step(r, -YEAR, 1000);
      await until(() => r.mq.store.format.version >= 2);
      await pass(r, FOLLOW_AFTER_MS);
      await restart(r);

      await r.mq.send("timers", "in a minute", { delay: "1m" });
      await assertTimerOnTime(r);
      await restart(r);
      await pass(r, 60_000);
      await advanceUntil(r, async () => (await r.mq.status()).held.delayed === 0);
      assert.equal((await r.mq.send("t", "after")).storedAt, r.clock.now());
      await assertExpiresInAnHour(r);
      await pass(r, 31 * DAY);
      await r.mq.send("timers", "last", { delay: 1 });
      await advanceUntil(r, async () => (await r.mq.status()).held.delayed === 0);
      await r.mq.store.flusher.flushAll();
      assert.equal((await r.range("timers"))[1], 4, "each timer fired once");
    });
  }
}

test("a store that was stamped a year ahead ages while it is closed too", async () => {
  await using r = await rig();
  await r.restart({}, () => r.clock.set(r.clock.now() + YEAR));
  await r.fill(40);
  await r.restart({}, () => r.clock.set(r.clock.now() - YEAR));
  assert.equal((await r.mq.send("t", "after")).storedAt, r.clock.now());
  await r.restart({}, () => r.skip(HOUR / 2));
  assert.equal((await r.mq.clean()).deletedSegments, 0);
  assert.equal((await r.mq.status()).segments.list[0].expiresAt, r.clock.now() + HOUR / 2);
  await r.restart({}, () => r.skip(HOUR / 2));
  assert.ok((await r.mq.clean()).deletedSegments > 0);
});

test("a clock that starts in 1970 and is then set right deletes nothing early", async () => {
  await using r = await rig();
  await r.fill(5);
  const rightMs = r.clock.now();
  await r.restart({}, () => r.clock.set(0));
  await r.fill(40);
  await step(r, rightMs, PROVE_AFTER_MS + 1000);
  await r.mq.clean();
  assert.deepEqual(await r.range(), [0, 45]);
});

for (const [way, restart] of [
  ["", async () => {}],
  [", through a restart", (r) => r.restart()],
]) {
  test(`a laptop that slept fires its timers, and keeps what it is sent as it wakes${way}`, async () => {
    await using r = await rig();
    await r.fill(40);
    await r.mq.send("timers", "overnight", { delay: "6h" });
    await step(r, 8 * HOUR, 0);
    await r.fill(40);
    await restart(r);
    await pass(r, FOLLOW_AFTER_MS);
    await advanceUntil(r, async () => (await r.mq.status()).held.delayed === 0);
    await assertTimerOnTime(r);
    await pass(r, PROVE_AFTER_MS);
    await r.mq.clean();
    const [first, next] = await r.range();
    assert.ok(first > 20 && first <= 40 && next === 80, `${first} to ${next} are left`);
  });
}

test("leases and retries keep what was left of their time when the clock steps back", async () => {
  await using r = await rig();
  await r.mq.sendBatch("t", [{ body: "leased" }, { body: "retried" }]);
  const [, second] = await take(r.mq, { lease: "30s" });
  await settle(r.mq, "retry", [second], { delay: "1m" });
  await step(r, -YEAR, FOLLOW_AFTER_MS);
  await until(async () =>
    (await r.mq.status()).tasks.some(({ name, runs }) => name === "pull-in-deadlines" && runs),
  );
  await crash(r);
  await pass(r, 24_000);
  assert.deepEqual(bodies(await take(r.mq)), []);
  await pass(r, 1000);
  assert.deepEqual(bodies(await take(r.mq, { lease: "1h" })), ["leased"]);
  await pass(r, 30_000);
  assert.deepEqual(bodies(await take(r.mq)), ["retried"]);
});

test("a send in the millisecond at which a step is followed has the new time", async () => {
  await using r = await rig();
  await step(r, DAY, 0);
  r.skip(FOLLOW_AFTER_MS);
  const before = await r.mq.send("t", "before");
  await r.clock.advance(0);
  const after = await r.mq.send("t", "after");
  assert.deepEqual([before.storedAt, after.storedAt], [r.clock.now() - DAY, r.clock.now()]);
});

for (const [way, errorMs] of [
  ["ahead", YEAR],
  ["back", -YEAR],
]) {
  test(`the return from a step ${way} that was followed is followed at once`, async () => {
    await using r = await rig();
    await step(r, errorMs, 7000);
    await r.mq.send("timers", "under the wrong clock", { delay: 1 });
    await advanceUntil(r, async () => (await r.mq.status()).held.delayed === 0);
    await step(r, -errorMs, 100);
    await assertTimerOnTime(r);
    await step(r, errorMs, 100);
    assert.equal(r.mq.store.clock.now(), r.clock.now() - errorMs, "the wrong time must last again");
  });
}

test("a sleep that the system tells from a step is followed at once", async () => {
  await using r = await rig();
  let sleptMs = 0;
  r.clock.uptime = () => r.clock.elapsed() + sleptMs;
  await r.restart();
  sleptMs += 8 * HOUR;
  await step(r, 8 * HOUR, 0);
  const { dueAt } = await r.mq.send("timers", "in an hour", { delay: "1h" });
  assert.equal(dueAt, r.clock.now() + HOUR);
  await r.mq.send("t", "prepared", { prepare: true });
  await r.clock.advance(2 * FOLLOW_AFTER_MS);
  assert.equal((await r.mq.status()).held.delayed, 1);
  assert.equal((await r.mq.transactions()).length, 1);
  await step(r, 8 * HOUR, 0);
  assert.equal(r.mq.store.clock.now(), r.clock.now() - 8 * HOUR, "a step of the same size is no sleep");
});

test("ages that were saved under a clock far behind expire nothing early", async () => {
  await using r = await rig();
  await r.fill(40);
  const rightMs = r.clock.now();
  await r.restart({}, () => r.clock.set(0));
  await r.mq.store.checkpoint();
  await r.restart({}, () => r.clock.set(rightMs - 1000));
  assert.equal((await r.mq.clean()).deletedSegments, 0);
  await assertExpiresInAnHour(r);
});
