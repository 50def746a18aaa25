import assert from "node:assert/strict";
import { HOUR, rig } from "../../support/rig.ts";
import { advanceUntil, bodies, crash, settle, take, test } from "../groups/support.ts";

const STARTS = { "a snapshot": (r) => r.restart(), "a replay": (r) => crash(r) };

for (const [source, restart] of Object.entries(STARTS)) {
  test(`limits hold after a start from ${source}`, async () => {
    await using r = await rig({ retention: "72h" });
    const rate = (max) => ({ max, per: "1h" });
    const limits = {
      rate: { rate: rate(2) },
      keyRate: { keyRate: rate(1) },
      maxLeased: { maxLeased: 2 },
      perKey: { perKey: 2 },
    };
    await r.mq.sendBatch(
      "t",
      [1, 2, 3, 4, 5].map((body) => ({ body, orderKey: "k" })),
    );
    for (const [group, settings] of Object.entries(limits)) {
      await r.mq.putGroup("t", group, { perKey: 5, lease: "1h", ...settings });
      const taken = await take(r.mq, {}, group);
      if (group.endsWith("ate")) await r.mq.settle("t", group, { ack: taken.map(({ receipt }) => receipt) });
    }
    const takeAll = async () =>
      (await Promise.all(Object.keys(limits).map((group) => take(r.mq, {}, group)))).map(bodies);
    r.skip(HOUR - 1);
    await restart(r);
    assert.deepEqual(await takeAll(), [[], [], [], []]);
    r.skip(1);
    assert.deepEqual(await takeAll(), [["3", "4"], ["2"], ["1", "2"], ["1", "2"]]);
  });

  test(`priorities, removals, timeouts and states hold after a start from ${source}`, async () => {
    await using r = await rig({ retention: "72h" });
    await r.mq.putGroup("t", "g", { timeout: "10m", lease: "1h" });
    const sent = await r.mq.sendBatch("t", [
      { body: "low" },
      { body: "removed" },
      ...["done", "leased", "blocked"].map((body) => ({ body, priority: 9, orderKey: "k" })),
      { body: "mid", priority: 5 },
      { body: "delayed", delay: "1m" },
    ]);
    await settle(r.mq, "ack", await take(r.mq, { max: 1 }));
    await take(r.mq, { max: 2, worker: "w" });
    for (const { id } of [sent[1], sent[6]]) await r.mq.removeJob("t", "g", id);
    const picture = async () => ({
      jobs: await Promise.all(sent.map(({ id }) => r.mq.job("t", "g", id))),
      lag: (await r.mq.group("t", "g")).lag,
      workers: (await r.mq.workers("t", "g")).map(({ name, leased }) => [name, leased]),
    });
    const before = await picture();
    assert.deepEqual(
      before.jobs.map(({ state }) => state),
      ["waiting", "skipped", "done", "leased", "waiting", "leased", "skipped"],
    );
    await restart(r);
    assert.deepEqual(await picture(), before);
    r.skip(10 * 60_000);
    await advanceUntil(r, async () => (await r.mq.topic("t")).delayed === 0);
    assert.equal((await r.mq.job("t", "g", sent[3].id)).lastError, "The attempt timed out after 10m");
    r.skip(1000);
    assert.deepEqual(bodies(await take(r.mq)), ["leased", "mid", "low"]);
  });
}

test("a delivery that seems to lie ahead, after the clock went back, counts for one stretch and no longer", async () => {
  await using r = await rig();
  await r.mq.putGroup("t", "g", { rate: { max: 1, per: "1m" } });
  await r.mq.sendBatch("t", [{ body: "a" }, { body: "b" }]);
  await settle(r.mq, "ack", await take(r.mq));
  await r.restart({}, () => r.clock.set(r.clock.now() - 100 * HOUR));
  assert.deepEqual(await take(r.mq), []);
  await r.clock.advance(70_000);
  assert.deepEqual(bodies(await take(r.mq)), ["b"]);
});

test("a store keeps its format until a job needs the new one", async () => {
  const uses = {
    none: async (mq, { id }) => {
      await settle(mq, "ack", await take(mq, { worker: "w" }));
      await mq.send("t", "x", { priority: 0 });
      await mq.putGroup("t", "g", { perKey: 1, rate: null });
      assert.equal((await mq.job("t", "g", id)).state, "done");
    },
    priority: (mq) => mq.send("t", "x", { priority: 1 }),
    limit: (mq) => mq.putGroup("t", "g", { timeout: "1m" }),
    result: async (mq) => mq.settle("t", "g", { ack: [{ receipt: (await take(mq))[0].receipt, result: 1 }] }),
    progress: async (mq) => settle(mq, "extend", await take(mq), { progress: 1 }),
    "put off": async (mq) => settle(mq, "release", await take(mq), { delay: 1 }),
    removal: (mq, { id }) => mq.removeJob("t", "g", id),
    promotion: async (mq) => mq.promote("t", "g", (await mq.send("t", "x", { delay: "1h" })).id),
    schedule: (mq) => mq.putSchedule("t", "s", { every: "1h", body: "x" }),
  };
  for (const [name, use] of Object.entries(uses)) {
    await using r = await rig();
    await r.mq.putGroup("t", "g");
    await use(r.mq, await r.mq.send("t", "x"));
    assert.equal(r.mq.store.format.version, name === "none" ? 1 : 3, name);
  }
});
