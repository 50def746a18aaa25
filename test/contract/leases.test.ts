import assert from "node:assert/strict";
import { until } from "../support/server.ts";
import { untilPollWaits, untilTimePasses } from "../support/waiting.ts";
import { ack, lagOf, take } from "./job-support.ts";
import { contract, refused } from "./suite.ts";

contract("a lease of none uses an attempt, and a later one says when the first began", async (mq) => {
  await mq.send("t", "a");
  const [first] = await take(mq, { lease: "none" });
  assert.equal(first.firstLeasedAt, undefined);
  const [second] = await take(mq);
  const waiting = take(mq, { wait: "20s" });
  await untilPollWaits("t");
  await mq.settle("t", "g", { extend: [{ receipt: second.receipt, lease: "none" }] });
  const [third] = await waiting;
  assert.deepEqual([third.attempt, third.toJSON().firstLeasedAt], [3, first.leaseUntil]);
  await refused(mq.putGroup("t", "g", { lease: "none" }), "invalid_request", /lease/);
});

contract("a lease that has run out still acknowledges, except with unlessLapsed", async (mq) => {
  await mq.sendBatch("t", [{ body: "a" }, { body: "b" }]);
  const [live] = await take(mq, { max: 1 });
  const [lapsed] = await take(mq, { lease: "none" });
  const strictly = [live, lapsed].map(({ receipt }) => ({ receipt, unlessLapsed: true }));
  const { failed } = await mq.settle("t", "g", { ack: strictly });
  assert.deepEqual(failed, [{ receipt: lapsed.receipt, code: "lease_lost" }]);
  assert.deepEqual(await ack(mq, [lapsed]), { failed: [] });
  assert.equal(await lagOf(mq), 0);
});

contract("with anyAttempt an earlier receipt acts on a later delivery, but not across a seek", async (mq) => {
  await mq.send("t", "a");
  const failures = async (verb, { receipt }, more) =>
    (await mq.settle("t", "g", { [verb]: [{ receipt, anyAttempt: true, ...more }] })).failed.length;
  const [beforeSeek] = await take(mq);
  await mq.seek("t", "g", { to: "earliest" });
  const [first] = await take(mq, { lease: "none" });
  await take(mq);
  assert.equal(await failures("ack", beforeSeek), 1);
  assert.equal(await failures("extend", first, { lease: "none" }), 0);
  assert.equal((await take(mq))[0].attempt, 3);
  assert.deepEqual([(await ack(mq, [first])).failed.length, await failures("ack", first)], [1, 0]);
  assert.equal(await lagOf(mq), 0);
});

contract("a receive with mustExist makes neither its topic nor its group", async (mq) => {
  await refused(take(mq, { mustExist: true }), "topic_not_found");
  assert.deepEqual(await mq.topics(), []);
  await mq.send("t", "a");
  await refused(take(mq, { mustExist: true }), "group_not_found");
  await mq.putGroup("t", "g");
  assert.equal((await take(mq, { mustExist: true })).length, 1);
});

contract("with retriesExpire a retry goes with its topic's retention, and otherwise it stays", async (mq) => {
  assert.equal((await mq.putGroup("t", "g", { retriesExpire: true })).retriesExpire, true);
  const { storedAt } = await mq.send("t", "a");
  for (const group of ["g", "keeps"]) {
    const [{ receipt }] = await take(mq, {}, group);
    await mq.settle("t", group, { retry: [{ receipt, delay: 0 }] });
  }
  await mq.putTopic("t", { retention: 1 });
  await untilTimePasses(storedAt + 1);
  await mq.clean();
  await until(async () => (await mq.group("t", "g")).expired === 1);
  assert.deepEqual([(await take(mq)).length, (await take(mq, {}, "keeps")).length], [0, 1]);
  assert.equal("retriesExpire" in (await mq.putGroup("t", "g", { retriesExpire: false })), false);
});
