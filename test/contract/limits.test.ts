import assert from "node:assert/strict";
import { until } from "../support/server.ts";
import { untilPollWaits, untilTimePasses } from "../support/waiting.ts";
import { ack, bodies, drain, lagOf, sendNamed, take } from "./job-support.ts";
import { contract, refused } from "./suite.ts";

const LEASE_MS = 60_000;
const limitsOf = ({ timeout, maxLeased, perKey, rate, keyRate }) => ({
  timeout,
  maxLeased,
  perKey,
  rate,
  keyRate,
});
const NONE = { timeout: null, maxLeased: null, perKey: 1, rate: null, keyRate: null };

contract("a limit that is left out keeps its value, and null takes it away", async (mq) => {
  assert.deepEqual(limitsOf(await mq.putGroup("t", "g")), NONE);
  const rate = { max: 10, per: "1s" };
  await mq.putGroup("t", "g", {
    timeout: "1m",
    maxLeased: 5,
    perKey: 2,
    rate,
    keyRate: { max: 1, per: "1w" },
  });
  assert.deepEqual(limitsOf(await mq.putGroup("t", "g", { maxLeased: null })), {
    timeout: 60_000,
    maxLeased: null,
    perKey: 2,
    rate: { max: 10, per: 1000 },
    keyRate: { max: 1, per: 604_800_000 },
  });
  assert.deepEqual(limitsOf(await mq.putGroup("t", "g", { ...NONE, perKey: null })), NONE);
});

contract("a bad limit is refused by name, and makes no group", async (mq) => {
  for (const [options, pattern] of [
    [{ rate: { max: 0, per: "1s" } }, /rate\.max is 0/],
    [{ rate: { max: 1, per: "soon" } }, /rate\.per/],
    [{ keyRate: { max: 1, per: 0 } }, /keyRate\.per/],
    [{ rate: { max: 1 } }, /per/],
    [{ rate: "10/s" }, /rate/],
    [{ maxLeased: 0 }, /maxLeased is 0/],
    [{ perKey: 1.5 }, /perKey/],
    [{ timeout: 0 }, /timeout/],
  ])
    await refused(mq.putGroup("t", "g", options), "invalid_request", pattern);
  assert.deepEqual(await mq.groups(), []);
});

contract("maxLeased holds over all receivers, and a settlement wakes one that waits", async (mq) => {
  await mq.putGroup("t", "g", { maxLeased: 3 });
  await sendNamed(mq, "a b c d e");
  const taken = (await Promise.all([1, 2, 3].map(() => take(mq, { max: 2 })))).flat();
  assert.deepEqual(bodies(taken).sort(), ["a", "b", "c"]);
  const waiting = take(mq, { wait: "20s" });
  await untilPollWaits("t");
  await mq.settle("t", "g", { retry: [{ receipt: taken[0].receipt, delay: "1h" }] });
  assert.deepEqual(bodies(await waiting), ["d"], "a retry that waits takes no place");
});

contract("a lease that has run out cannot take its place back under a limit", async (mq) => {
  await mq.putGroup("t", "g", { maxLeased: 1 });
  await mq.send("t", "low");
  const [{ receipt, leaseUntil }] = await take(mq, { lease: 20 });
  await mq.send("t", "high", { priority: 1 });
  await untilTimePasses(leaseUntil);
  assert.deepEqual(bodies(await take(mq, { wait: "20s" })), ["high"]);
  assert.equal((await mq.settle("t", "g", { extend: [{ receipt }] })).failed.length, 1);
  assert.equal((await mq.group("t", "g")).leased, 1);
});

contract("perKey lets that many of a key be leased, retries among them", async (mq) => {
  await mq.putGroup("t", "g", { perKey: 2 });
  await sendNamed(mq, "a1 a2 a3 a4 a5 a6 b1", true);
  const first = await take(mq);
  assert.deepEqual(bodies(first), ["a1", "a2", "b1"]);
  await mq.settle("t", "g", { retry: first.slice(0, 2).map(({ receipt }) => ({ receipt, delay: "1h" })) });
  const second = await take(mq);
  assert.deepEqual(bodies(second), ["a3", "a4"]);
  for (const { id } of first.slice(0, 2)) await mq.promote("t", "g", id);
  assert.deepEqual(await take(mq), []);
  await ack(mq, second);
  const third = await take(mq);
  assert.deepEqual(bodies(third), ["a1", "a2"]);
  await mq.putGroup("t", "g", { perKey: 3 });
  assert.deepEqual(bodies(await take(mq)), ["a5"]);
});

contract("a rate holds in any stretch, and waiting for it uses no attempt", async (mq) => {
  await mq.putGroup("t", "g", { rate: { max: 3, per: 100 }, maxAttempts: 1, lease: LEASE_MS });
  await sendNamed(mq, "a b c d e f g h");
  const deliveries = [];
  while (deliveries.length < 8) deliveries.push(...(await take(mq, { max: 2, wait: "20s" })));
  assert.deepEqual(bodies(deliveries), [..."abcdefgh"]);
  for (const [index, { leaseUntil, attempt }] of deliveries.entries()) {
    assert.equal(attempt, 1);
    if (index >= 3) assert.ok(leaseUntil - deliveries[index - 3].leaseUntil >= 100, `delivery ${index}`);
  }
});

contract("a key at its rate holds back its own retries and messages, and no other key", async (mq) => {
  await mq.putGroup("t", "g", { keyRate: { max: 2, per: "1h" }, perKey: 5 });
  await sendNamed(mq, "a1 a2 a3 b1", true);
  const first = await take(mq);
  assert.deepEqual(bodies(first), ["a1", "a2", "b1"]);
  await mq.settle("t", "g", { retry: first.map(({ receipt }) => ({ receipt, delay: 0 })) });
  await sendNamed(mq, "x y");
  assert.deepEqual((await drain(mq)).split(" ").sort(), ["b1", "x", "y"]);
  await sendNamed(mq, "b2", true);
  assert.deepEqual(await take(mq), [], "a key with nothing pending is still remembered");
  await mq.putGroup("t", "g", { keyRate: { max: 9, per: "1h" } });
  assert.deepEqual((await drain(mq)).split(" ").sort(), ["a1", "a2", "a3", "b2"]);
  assert.equal(await lagOf(mq), 0);
});

contract("under a limit keys take turns, so a flood delays no other tenant", async (mq) => {
  await mq.putGroup("t", "g", { maxLeased: 1 });
  const floods = Array.from({ length: 200 }, (_, n) => `${"ab"[n % 2]}${n >> 1}`);
  await sendNamed(mq, `${floods.join(" ")} c0 c1`, true);
  const first = (await drain(mq, 10)).split(" ");
  assert.ok(first.includes("c0") && first.includes("c1"), first.join(" "));
  assert.deepEqual(first.filter((name) => name[0] === "a").slice(0, 3), ["a0", "a1", "a2"]);
  await mq.putGroup("t", "plain");
  const inOrder = [];
  for (let count = 0; count < 6; count++) {
    const [message] = await take(mq, { max: 1 }, "plain");
    await mq.settle("t", "plain", { ack: [message.receipt] });
    inOrder.push(message.text());
  }
  assert.deepEqual(inOrder, floods.slice(0, 6), "a group with no limit keeps the order of sending");
});

contract("a timeout ends an attempt whatever its renewals, and counts as a failure", async (mq) => {
  await mq.putGroup("t", "g", { timeout: 150, maxAttempts: 2, backoff: { initial: "1h" } });
  const { id } = await mq.send("t", "x");
  const [{ receipt, timeout }] = await take(mq);
  assert.equal(timeout, 150);
  await until(
    async () => (await mq.settle("t", "g", { extend: [{ receipt, lease: "1h" }] })).failed.length > 0,
  );
  const retrying = await mq.job("t", "g", id);
  assert.deepEqual([retrying.state, retrying.lastError], ["retrying", "The attempt timed out after 150ms"]);
  assert.ok(retrying.dueAt > Date.now() + LEASE_MS, "it waits for its backoff");
  await mq.promote("t", "g", id);
  await take(mq);
  assert.deepEqual(await mq.job("t", "g", id, { wait: "20s" }), {
    id,
    state: "dead",
    attempt: 2,
    lastError: "The attempt timed out after 150ms",
  });
});
