import assert from "node:assert/strict";
import { untilPollWaits } from "../support/waiting.ts";
import { ack, bodies, lagOf, sendNamed, take } from "./job-support.ts";
import { contract, refused } from "./suite.ts";

const batch = (mq, options) => take(mq, { keyBatch: true, ...options });
const names = async (taking) => bodies(await taking).join(" ");
const end = (mq, ...messages) =>
  mq.settle("t", "g", { extend: messages.map(({ receipt }) => ({ receipt, lease: "none" })) });

contract(
  "keyBatch drains one key before the next, and holds a key until all its batch is settled",
  async (mq) => {
    await sendNamed(mq, "a1 b1 a2 c1 a3 b2 a4", true);
    const first = await batch(mq, { max: 3 });
    assert.equal(await names(first), "a1 a2 a3");
    await ack(mq, first.slice(0, 2));
    assert.equal(await names(batch(mq)), "b1 b2 c1");
    const waiting = batch(mq, { wait: "20s" });
    await untilPollWaits("t");
    await ack(mq, first.slice(2));
    assert.equal(await names(waiting), "a4");
    assert.equal(await lagOf(mq), 4);
  },
);

contract("a key that comes back goes behind those that were waiting, with its new messages", async (mq) => {
  await sendNamed(mq, "a1 a2 a3", true);
  const first = await batch(mq, { max: 2 });
  await sendNamed(mq, "b1", true);
  await end(mq, ...first);
  const again = await batch(mq);
  assert.equal(await names(again), "b1 a1 a2 a3");
  assert.deepEqual(
    again.map(({ attempt }) => attempt),
    [1, 2, 2, 1],
  );
});

contract("a batch comes again only up to its first message that is still leased", async (mq) => {
  await sendNamed(mq, "a1 a2 a3 a4", true);
  const [a1, a2, a3] = await batch(mq, { max: 3 });
  await end(mq, a3);
  const waiting = batch(mq, { wait: "20s" });
  await untilPollWaits("t");
  await end(mq, a1);
  assert.equal(await names(waiting), "a1");
  await end(mq, a2);
  assert.equal(await names(batch(mq)), "", "a1 is with another receiver now");
});

contract("a batch that has lapsed is never split among receivers, with keyBatch or without", async (mq) => {
  await sendNamed(mq, "a1 a2 a3", true);
  await batch(mq, { lease: "none" });
  for (const [keyBatch, expected] of [
    [true, "a1"],
    [false, "a2"],
    [true, "a3"],
  ]) {
    const taken = await take(mq, { max: keyBatch ? 1 : 10, keyBatch });
    assert.equal(await names(taken), expected);
    assert.equal(await names(batch(mq)), "");
    await ack(mq, taken);
  }
});

contract("a retry that waits holds back the rest of its batch", async (mq) => {
  await sendNamed(mq, "a1 a2", true);
  const [a1, a2] = await batch(mq);
  await mq.settle("t", "g", { retry: [{ receipt: a1.receipt, delay: "1h" }], release: [a2.receipt] });
  assert.equal(await names(batch(mq)), "");
  await mq.promote("t", "g", a1.id);
  assert.equal(await names(batch(mq)), "a1 a2");
});

contract(
  "keyBatch keeps to priorities and to the group's limits, and delivers what has no key",
  async (mq) => {
    await mq.putGroup("t", "g", { maxLeased: 6, keyRate: { max: 2, per: "1h" } });
    await sendNamed(mq, "a1 a2 a3 b1:5 b2:5", true);
    await sendNamed(mq, "x y z");
    assert.equal(await names(batch(mq)), "b1 b2 a1 a2 x y");
    await mq.putGroup("t", "g", { maxLeased: null });
    assert.equal(await names(batch(mq)), "z");
    await refused(batch(mq, { keyBatch: "yes" }), "invalid_request", /keyBatch/);
  },
);
