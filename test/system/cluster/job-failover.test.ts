import assert from "node:assert/strict";
import { test } from "node:test";
import { ON_DENO, until } from "../../support/server.ts";
import { firingViolations, LIMITS, limitViolations } from "./limited-load.ts";
import { readAll, SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

const EVERY_MS = 100;
const RULES = ["once", "skip"];

test("limits, priorities, results, waiters and schedules fail over, to Deno", SLOW, async () => {
  const commandOf = (id) => (id === 2 ? ON_DENO : undefined);
  await using cluster = await startCluster(zookeeper.server, { commandOf, sessionTimeout: "3s" });
  const mq = cluster.connect();
  const receive = async (group, max = 10) =>
    (await mq.receive("jobs", group, { max, lease: "10m" })).messages;
  const texts = (messages) => messages.map((message) => message.text());
  const settle = async (group, settlement) =>
    assert.deepEqual(await mq.settle("jobs", group, settlement), { failed: [] });

  for (const missed of RULES) await mq.putSchedule(missed, "tick", { every: EVERY_MS, missed, body: missed });
  const bodies = ["a1", "a2", "a3", "a4", "b1", "b2", "b3"];
  await mq.sendBatch(
    "jobs",
    bodies.map((body) => ({ body, orderKey: body[0] })),
  );
  const groups = {
    maxLeased: { maxLeased: 3, perKey: 10 },
    perKey: { perKey: 2 },
    rate: { rate: { max: 3, per: "1h" }, perKey: 10 },
    keyRate: { keyRate: { max: 2, per: "1h" }, perKey: 10 },
  };
  const held = {};
  for (const [group, limits] of Object.entries(groups)) {
    await mq.putGroup("jobs", group, limits);
    held[group] = await receive(group);
  }
  assert.deepEqual(
    Object.values(held).map(({ length }) => length),
    [3, 4, 3, 4],
  );
  // Nothing is leased in these two, so only their rates hold the rest back.
  for (const group of ["rate", "keyRate"])
    await settle(group, { ack: held[group].map(({ receipt }) => ({ receipt, result: { by: group } })) });
  await mq.send("jobs", "urgent", { orderKey: "a", priority: 9 });
  const [running] = held.maxLeased;
  await settle("maxLeased", { extend: [{ receipt: running.receipt, lease: "10m", progress: 50 }] });
  // One waits on the leader that dies, and one on a broker that passes the call on.
  const waiters = [mq, cluster.connect({}, cluster.broker(3).url)].map((client) =>
    client.job("jobs", "maxLeased", running.id, { wait: "90s" }),
  );
  for (const waiter of waiters) waiter.catch(() => {});
  for (const topic of RULES) await until(async () => (await readAll(mq, topic)).length > 2);

  await cluster.broker(1).kill();
  const killedAt = Date.now();
  await cluster.until(({ shards }) => shards[0].leader === 2);
  for (const group of Object.keys(groups)) assert.deepEqual(texts(await receive(group)), [], group);
  for (const group of ["rate", "keyRate"])
    assert.deepEqual((await mq.job("jobs", group, held[group][0].id)).result, { by: group });
  await settle("maxLeased", { ack: [{ receipt: running.receipt, result: "at last" }] });
  const ended = { id: running.id, state: "done", attempt: 1, progress: 50, result: "at last" };
  assert.deepEqual(await Promise.all(waiters), [ended, ended]);
  assert.deepEqual(texts(await receive("maxLeased")), ["urgent"]);

  // The old leader's session outlasts this, so nobody led then.
  const inOutage = killedAt + 5 * EVERY_MS;
  for (const missed of RULES) {
    await until(async () => (await readAll(mq, missed)).at(-1).dueAt > inOutage);
    const fired = await readAll(mq, missed);
    assert.deepEqual(firingViolations(fired, EVERY_MS, missed), []);
    const late = fired.filter(({ dueAt, storedAt }) => dueAt <= inOutage && storedAt > killedAt);
    assert.equal(late.length, missed === "once" ? 1 : 0, missed);
  }
});

test("the checker catches each limit that is exceeded, and a firing that is doubled or lost", () => {
  const flood = Array.from({ length: LIMITS.rate.max + 1 }, (_, at) => ({ at, endsAt: 1000, orderKey: "a" }));
  const exceeded = (deliveries) =>
    new Set(limitViolations(deliveries, LIMITS).map((text) => text.split(" ")[0]));
  assert.deepEqual(exceeded(flood), new Set(Object.keys(LIMITS)));
  assert.deepEqual(exceeded(flood.slice(0, LIMITS.perKey)), new Set());
  const fired = [100, 200, 200, 400].map((dueAt) => ({ dueAt, storedAt: dueAt }));
  assert.deepEqual(firingViolations(fired, 100, "once"), ["fired twice for 200", "firing lost before 400"]);
});
