import assert from "node:assert/strict";
import { dueAfter, firingOf } from "../../../src/broker/deferred/timing.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { advanceUntil, crash, test } from "../groups/support.ts";

function timesAfter(cron, from, count) {
  const times = [Date.parse(from)];
  while (times.length <= count)
    times.push(dueAfter({ cron, zone: "Europe/Berlin", missed: "once" }, 0, times.at(-1)));
  return times.slice(1).map((time) => new Date(time).toISOString().slice(5, 16));
}

test("a time that daylight saving skips fires as the clocks change, and one that it repeats fires once", () => {
  assert.deepEqual(timesAfter("30 2 * * *", "2027-03-26T12:00Z", 3), [
    "03-27T01:30",
    "03-28T01:00",
    "03-29T00:30",
  ]);
  assert.deepEqual(timesAfter("30 2 * * *", "2027-10-30T12:00Z", 2), ["10-31T00:30", "11-01T01:30"]);
  assert.deepEqual(
    timesAfter("30 2 * * *", "2027-10-31T01:10Z", 1),
    ["11-01T01:30"],
    "also from within that hour",
  );
  assert.deepEqual(timesAfter("0 * * * *", "2027-10-30T23:10Z", 3), [
    "10-31T00:00",
    "10-31T01:00",
    "10-31T02:00",
  ]);
  assert.deepEqual(timesAfter("0 * * * *", "2027-03-27T23:10Z", 3), [
    "03-28T00:00",
    "03-28T01:00",
    "03-28T02:00",
  ]);
});

test("a firing is missed after a minute, or after a start when a tenth of its interval has gone", () => {
  const missed = (every, lateMs, startedAtMs) =>
    firingOf({ every, missed: "skip" }, 0, lateMs, startedAtMs).isMissed;
  assert.deepEqual(
    [missed(HOUR, 60_000, 1), missed(HOUR, 60_001, 1), missed(HOUR, 60_001, 0)],
    [false, true, true],
  );
  assert.deepEqual([missed(1000, 100, 1), missed(1000, 101, 1), missed(1000, 5000, 0)], [false, true, false]);
});

test("a schedule fires once for each due time through crashes, and missed decides after an outage", async () => {
  await using r = await rig({ retention: "72h" });
  const put = (missed) => r.mq.putSchedule(missed, "s", { every: "1h", missed, body: "x" });
  const { nextAt } = await put("once");
  await put("skip");
  const fired = async () => {
    await advanceUntil(r, async () => (await r.mq.schedules()).every((each) => each.nextAt > r.clock.now()));
    const hoursOf = async (topic) =>
      (await r.mq.read(topic)).messages.map(({ dueAt }) => (dueAt - nextAt) / HOUR);
    return [await hoursOf("once"), await hoursOf("skip")];
  };
  r.skip(HOUR);
  assert.deepEqual(await fired(), [[0], [0]]);
  await crash(r);
  await put("once");
  assert.deepEqual(await fired(), [[0], [0]]);
  await r.restart({}, () => r.skip(HOUR + 10_000));
  assert.deepEqual(
    await fired(),
    [
      [0, 1],
      [0, 1],
    ],
    "a short outage misses nothing",
  );
  await r.restart({}, () => r.skip(5.5 * HOUR));
  assert.deepEqual(await fired(), [
    [0, 1, 2],
    [0, 1],
  ]);
  assert.deepEqual(
    (await r.mq.schedules()).map((each) => (each.nextAt - nextAt) / HOUR),
    [7, 7],
  );
});

test("schedules outlive their segments, and a small store refuses too many", async () => {
  await using r = await rig({ maxSize: "2MiB", segmentSize: "64KiB" });
  const put = (name) => r.mq.putSchedule("t", name, { every: "1w", body: "x".repeat(30_000) });
  const kept = [await put("a"), await put("b")];
  await assert.rejects(put("c"), { code: "quota_exceeded", message: /schedules.*64 KiB/ });
  await r.fill(100);
  r.skip(2 * HOUR);
  assert.ok((await r.mq.clean()).deletedSegments > 0);
  await crash(r);
  assert.deepEqual(await r.mq.schedules(), kept);
});

test("a schedule whose firing would not fit a segment is refused", async () => {
  await using r = await rig({ segmentSize: "4KiB" });
  await assert.rejects(r.mq.putSchedule("t", "s", { every: "1s", body: "x".repeat(3600) }), {
    code: "too_large",
  });
});
