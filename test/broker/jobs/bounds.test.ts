import assert from "node:assert/strict";
import fc from "fast-check";
import { RateWindow } from "../../../src/broker/groups/rate-window.ts";
import { DelayQueue } from "../../../src/runtime/delay-queue.ts";
import { rig } from "../../support/rig.ts";
import { until } from "../../support/server.ts";
import { bodies, settle, take, test } from "../groups/support.ts";

test("a window never lets more through than its rate, loses little of it, and stays small", () => {
  const steps = fc.array(fc.integer({ min: 0, max: 30 }), { minLength: 1500, maxLength: 1500 });
  const check = (max, perMs, pauses) => {
    const due = new DelayQueue();
    const window = new RateWindow("t", due);
    const times = [];
    let nowMs = 0;
    for (const pauseMs of pauses) {
      nowMs += pauseMs;
      due.poll(nowMs)?.slide(nowMs);
      const oldest = times.at(-max) ?? -Infinity;
      if (window.count >= max) assert.ok(nowMs - oldest < perMs * (1 + 1 / 64));
      else {
        assert.ok(nowMs - oldest >= perMs);
        window.add(nowMs, 1, perMs);
        times.push(nowMs);
      }
      assert.ok(window.saved.length <= 2 * 130);
    }
  };
  fc.assert(
    fc.property(fc.integer({ min: 1, max: 600 }), fc.integer({ min: 1, max: 15_000 }), steps, check),
    { seed: 1, numRuns: 40 },
  );
});

for (const priority of [0, 5]) {
  test(`a group at its limit passes a flood of priority ${priority} by itself, and keeps one range for it`, async () => {
    await using r = await rig({ segmentSize: "16MiB" });
    await r.mq.putGroup("t", "g", { maxLeased: 1 });
    for (const _ of [1, 2, 3])
      await r.mq.sendBatch(
        "t",
        Array.from({ length: 7000 }, () => ({ body: "flood", orderKey: "a", priority })),
      );
    await r.mq.send("t", "other", { orderKey: "b", priority });
    const first = await take(r.mq);
    const { keys } = r.mq.services.state.groups.get({ topic: "t", group: "g" });
    await until(() => [...keys.blocked][0]?.count === 20_999);
    assert.equal(keys.blocked.size, 1);
    const next = [];
    for (let taken = first; next.length < 2; next.push(...bodies(taken))) {
      await settle(r.mq, "ack", taken);
      taken = await take(r.mq);
    }
    assert.deepEqual(next.sort(), ["flood", "other"]);
  });
}

test("a key whose jobs all fail stops at a thousand retries, and leaves room for the others", async () => {
  await using r = await rig({ segmentSize: "16MiB" });
  await r.mq.putGroup("t", "g", { perKey: 600 });
  await r.mq.sendBatch(
    "t",
    Array.from({ length: 1500 }, () => ({ body: "bad", orderKey: "a" })),
  );
  for (const _ of [1, 2, 3]) await settle(r.mq, "retry", await take(r.mq), { delay: "1h" });
  await r.mq.send("t", "good", { orderKey: "b" });
  assert.equal((await r.mq.group("t", "g")).retrying, 1000);
  assert.deepEqual(bodies(await take(r.mq)), ["good"]);
});

test("a job that the group has had to forget is not taken for done, unless it has a result", async () => {
  await using r = await rig({ segmentSize: "16MiB" });
  const sent = await r.mq.sendBatch(
    "t",
    [1, 2, 3].map((body) => ({ body })),
  );
  const [a, b, c] = await take(r.mq);
  await r.mq.settle("t", "g", { ack: [{ receipt: a.receipt, result: 1 }, b.receipt] });
  await r.mq.removeJob("t", "g", c.id);
  const { unworked } = r.mq.services.state.groups.get({ topic: "t", group: "g" });
  for (let n = 0; n < 20_000; n++)
    unworked.add({ how: "skipped", first: 2048 * (n + 9), last: 2048 * (n + 9) });
  await r.restart();
  const states = sent.map(({ id }) =>
    r.mq.job("t", "g", id).then(
      ({ state }) => state,
      ({ code }) => code,
    ),
  );
  assert.deepEqual(await Promise.all(states), ["done", "message_not_found", "message_not_found"]);
});
