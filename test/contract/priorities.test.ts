import assert from "node:assert/strict";
import { until } from "../support/server.ts";
import { ack, bodies, drain, lagOf, sendNamed, stateOf, take } from "./job-support.ts";
import { contract, refused, texts } from "./suite.ts";

contract("a group delivers higher priorities first, and a read keeps the order of sending", async (mq) => {
  await sendNamed(mq, "a b:5 c:9 d e:5 f:1");
  const first = await take(mq, { max: 2 });
  assert.deepEqual(
    first.map((each) => [each.text(), each.priority]),
    [
      ["c", 9],
      ["b", 5],
    ],
  );
  assert.equal(await lagOf(mq), 6);
  await ack(mq, first);
  assert.equal(await lagOf(mq), 4);
  await mq.send("t", "g", { priority: 7 });
  assert.equal(await drain(mq), "g e f a d");
  assert.equal(await lagOf(mq), 0);
  assert.deepEqual(bodies(await take(mq, {}, "other")), [..."cgbefad"]);
  const page = await mq.read("t");
  assert.deepEqual(texts(page), [..."abcdefg"]);
  assert.deepEqual(
    page.messages.map((each) => each.toJSON().priority),
    [undefined, 5, 9, undefined, 5, 1, 7],
  );
});

contract("a priority holds across queues and tags, and for delayed and prepared messages", async (mq) => {
  await mq.putTopic("t", { queues: 3 });
  await mq.putGroup("t", "g", { tags: ["x"] });
  await mq.sendBatch(
    "t",
    [0, 1, 2].map((queue) => ({ body: "low", queue, tag: "x" })),
  );
  await mq.send("t", "other", { priority: 9, tag: "y" });
  await mq.send("t", "delayed", { priority: 4, tag: "x", delay: 20 });
  await mq.commit((await mq.send("t", "prepared", { priority: 8, tag: "x", prepare: true })).id);
  await until(async () => (await lagOf(mq)) === 5);
  assert.equal(await drain(mq), "prepared delayed low low low");
  const { lag, filtered } = await mq.group("t", "g");
  assert.deepEqual({ lag, filtered }, { lag: 0, filtered: 1 });
});

contract("a retry keeps its priority, and an order key its order within one", async (mq) => {
  await sendNamed(mq, "x y");
  const retried = await take(mq);
  await mq.settle("t", "g", { retry: retried.map(({ receipt }) => ({ receipt, delay: 0 })) });
  await sendNamed(mq, "a1 a2:5 a3 a4:5 b1:2", true);
  const held = await take(mq, { max: 2 });
  assert.deepEqual(bodies(held), ["a2", "b1"], "a key has one at a time, whatever their priorities");
  await mq.settle("t", "g", { retry: held.map(({ receipt }) => ({ receipt, delay: 0 })) });
  assert.equal(await drain(mq), "a2 a4 b1 x y a1 a3");
});

contract("a seek counts, skips and replays what a priority has taken ahead", async (mq) => {
  const [low, , high] = await sendNamed(mq, "a b c:9 d:9");
  await drain(mq, 1);
  await take(mq, { max: 1 });
  assert.deepEqual(await mq.seek("t", "g", { to: "earliest", dryRun: true }), { skipped: 0, replayed: 1 });
  assert.deepEqual(await mq.seek("t", "g", { to: "latest" }), { skipped: 3, replayed: 0 });
  assert.deepEqual([await stateOf(mq, low), await stateOf(mq, high)], ["skipped", "done"]);
  await mq.seek("t", "g", { to: "earliest" });
  assert.equal(await drain(mq), "c d a b");
  assert.equal(await stateOf(mq, low), "done");
});

contract("erasing a job that a priority has taken ahead leaves the lag right", async (mq) => {
  const [, done] = await sendNamed(mq, "a b:9 c");
  await drain(mq, 1);
  await mq.erase("t", { ids: [done.id] });
  assert.equal(await lagOf(mq), 2);
  assert.equal(await drain(mq), "a c");
});

contract("a priority outside 0 to 9 is refused, and nothing is stored", async (mq) => {
  await mq.putTopic("t");
  for (const priority of [10, -1, 1.5])
    await refused(mq.send("t", "x", { priority }), "invalid_request", /priority is .*from 0 to 9/);
  await refused(
    mq.sendBatch("t", [{ body: "x" }, { body: "y", priority: "high" }]),
    "invalid_request",
    /priority/,
  );
  assert.deepEqual(texts(await mq.read("t")), []);
});

contract(
  "no lower priority takes the place of a key's retry, or of a message that was only just passed",
  async (mq) => {
    await mq.putGroup("t", "g", { perKey: 3 });
    await sendNamed(mq, "a0 a5:5 a9:9", true);
    const retry = (await take(mq)).reverse().map(({ receipt }) => ({ receipt, delay: 0 }));
    await mq.settle("t", "g", { retry });
    await sendNamed(mq, "x y");
    const seen = [];
    while (seen.length < 2) seen.push(...(await take(mq, { max: 2 - seen.length })));
    assert.deepEqual(bodies(seen), ["a9", "a5"]);
    await sendNamed(mq, "b1:3 b2:3 b3:3 b4:3", true);
    await ack(mq, await take(mq, { max: 3 }));
    await sendNamed(mq, "b5:3 b6:3", true);
    while (seen.length < 5) seen.push(...(await take(mq, { max: 5 - seen.length })));
    assert.deepEqual(bodies(seen.slice(2)), ["b4", "b5", "b6"]);
  },
);
