import assert from "node:assert/strict";
import { untilPollWaits } from "../support/waiting.ts";
import { contract, refused } from "./suite.ts";

contract("status shows an acknowledged send as flushed", async (mq) => {
  const before = await mq.status();
  await mq.send("t", "x");
  const { positions, flush, topics } = await mq.status();
  assert.ok(positions.flushed > before.positions.written);
  assert.equal(positions.flushed, positions.written);
  assert.deepEqual({ flush, topics }, { flush: "sync", topics: 1 });
  assert.deepEqual(await mq.health(), { writable: true });
});

contract("close finishes sends, ends waiting reads and refuses later calls", async (mq) => {
  await mq.putTopic("quiet", { queues: 1 });
  const poll = refused(mq.read("quiet", { wait: "5m" }), "stopping");
  await untilPollWaits("quiet");
  const send = mq.send("t", "x");
  await Promise.all([mq.close(), poll]);
  assert.equal((await send).offset, 0);
  await refused(mq.send("t", "x"), "stopping");
  await refused(mq.read("t"), "stopping");
  await mq.close();
});
