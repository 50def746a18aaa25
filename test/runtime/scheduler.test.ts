import assert from "node:assert/strict";
import { test } from "node:test";
import { sleep } from "../../src/runtime/clock.ts";
import { Scheduler } from "../../src/runtime/scheduler.ts";
import { ManualClock } from "../support/manual-clock.ts";

function started() {
  const clock = new ManualClock();
  const scheduler = new Scheduler(clock);
  scheduler.start();
  const times = [];
  return { clock, scheduler, times, note: () => times.push(clock.elapsed()) };
}

test("a one-off task runs once, at its time", async () => {
  const { clock, scheduler, times, note } = started();
  scheduler.schedule("once", note, { delayMs: 30 });
  await clock.advance(1000);
  assert.deepEqual(times, [30]);
});

test("a period counts from the end of a run, whatever the wall clock does", async () => {
  const { clock, scheduler, times, note } = started();
  scheduler.schedule("slow", () => note() && sleep(clock, 25), { delayMs: 5, periodMs: 10 });
  await clock.advance(50);
  clock.set(0);
  await clock.advance(50);
  assert.deepEqual(times, [5, 40, 75]);
  assert.equal(clock.now(), 50);
});

test("requests during a run merge into one more run, which does not overlap it", async () => {
  const { clock, scheduler, times, note } = started();
  const task = scheduler.schedule("slow", () => note() && sleep(clock, 10));
  task.wake();
  task.wake();
  await clock.advance(3);
  task.wake();
  const finishedAt = task.run().then(() => clock.elapsed());
  await clock.advance(100);
  assert.deepEqual(times, [0, 10]);
  assert.equal(await finishedAt, 20);
});

test("the earliest of several timed requests stands", async () => {
  const { clock, scheduler, times, note } = started();
  const task = scheduler.schedule("asked", note);
  for (const delayMs of [50, 20, 70]) task.wakeIn(delayMs);
  await clock.advance(100);
  assert.deepEqual(times, [20]);
});

test("a throw is counted, reaches who asked for the run, and does not end the schedule", async () => {
  const { clock, scheduler } = started();
  const task = scheduler.schedule("broken", () => assert.fail("no luck"), { periodMs: 10 });
  await clock.advance(30);
  await assert.rejects(task.run(), /no luck/);
  assert.deepEqual(scheduler.status(), [
    { name: "broken", periodMs: 10, running: false, runs: 4, failures: 4, lastError: "no luck" },
  ]);
});

test("shutdown aborts the run under way and waits for it, and nothing runs afterwards", async () => {
  const { clock, scheduler } = started();
  const events = [];
  const work = async (signal) => {
    await sleep(clock, 1000, signal);
    await sleep(clock, 5);
    events.push(`work ended at ${clock.elapsed()}`);
  };
  const task = scheduler.schedule("long", work, { delayMs: 0, periodMs: 1 });
  scheduler.schedule("later", () => events.push("later ran"), { delayMs: 50 });
  await clock.advance(1);
  const queued = task.run();
  const stops = [scheduler.shutdown(), scheduler.shutdown()].map((stop) =>
    stop.then(() => events.push("stopped")),
  );
  assert.equal(scheduler.isStarted, false);
  await clock.advance(10);
  await Promise.all([...stops, queued, task.run()]);
  task.wake();
  task.wakeIn(1);
  assert.equal(clock.pendingTimers, 0);
  await clock.advance(2000);
  assert.deepEqual(events, ["work ended at 6", "stopped", "stopped"]);
});

test("no task runs before the start, and a first delay counts from it", async () => {
  const clock = new ManualClock();
  const scheduler = new Scheduler(clock);
  const ran = [];
  scheduler.schedule("asked", () => ran.push(["asked", clock.elapsed()])).wake();
  scheduler.schedule("delayed", () => ran.push(["delayed", clock.elapsed()]), { delayMs: 100 });
  await clock.advance(1000);
  scheduler.start();
  await clock.advance(1000);
  assert.deepEqual(ran, [
    ["asked", 1000],
    ["delayed", 1100],
  ]);
});

test("a task needs a live scheduler and a name of its own", async () => {
  const { scheduler, note } = started();
  scheduler.schedule("flush", note);
  assert.throws(() => scheduler.schedule("flush", note), /flush has a name of its own/);
  assert.throws(() => scheduler.start(), /started once/);
  await scheduler.shutdown();
  assert.throws(() => scheduler.schedule("clean", note), /has not been shut down/);
});
