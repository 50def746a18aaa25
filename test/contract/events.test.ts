import assert from "node:assert/strict";
import { contract, refused } from "./suite.ts";

async function take(events, count) {
  const taken = [];
  for await (const event of events) if (taken.push(event) === count) break;
  return taken;
}

contract("events go on from any cursor with no gap or repeat, into a queue added since", async (mq) => {
  await mq.putTopic("t", { queues: 2 });
  await mq.sendBatch(
    "t",
    ["a", "b", "c", "d"].map((body, at) => ({ body, queue: at % 2, tag: "x" })),
  );
  const all = await take(mq.events("t", { from: 0 }), 4);
  await mq.putTopic("t", { queues: 3 });
  await mq.sendBatch("t", [
    { body: "untagged", queue: 0 },
    { body: "e", queue: 2, tag: "x" },
  ]);
  for (const [at, { cursor }] of all.entries()) {
    const events = [...all.slice(0, at + 1), ...(await take(mq.events("t", { cursor, tag: "x" }), 4 - at))];
    assert.deepEqual(
      events.map(({ message }) => message.text()),
      ["a", "c", "b", "d", "e"],
    );
  }
});

contract("events refuse a bad start, and end with their signal", async (mq) => {
  await mq.send("t", "x");
  await refused(take(mq.events("t", { cursor: "0.0" }), 1), "invalid_request", /"0.0"/);
  await refused(take(mq.events("t", { cursor: "9" }), 1), "invalid_offset");
  await refused(take(mq.events("t", { form: "latest" }), 1), "invalid_request", /from/);
  await refused(take(mq.events("u"), 1), "topic_not_found");
  await assert.rejects(take(mq.events("t", { signal: AbortSignal.timeout(30) }), 1), {
    name: "TimeoutError",
  });
});
