import assert from "node:assert/strict";
import { OffsetRanges } from "../../../src/store/queues/offset-ranges.ts";
import { refused } from "../../contract/suite.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { bodies, test } from "../groups/support.ts";
import { retireAll, visible } from "./support.ts";

const batchOf = (count, messageAt) =>
  Array.from({ length: count }, (_, n) => ({ body: "x", ...messageAt(n) }));

function countCalls(target, name) {
  const original = target[name];
  const counter = { calls: 0, [Symbol.dispose]: () => Object.assign(target, { [name]: original }) };
  target[name] = function (...given) {
    counter.calls++;
    return original.apply(this, given);
  };
  return counter;
}

test("compaction spares a queue that gets its first message while the mark is worked out", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { queues: 2, compact: true, retention: "1h" });
  await r.mq.send("t", "old", { queue: 0 });
  r.skip(2 * HOUR);
  const { ages } = r.mq.store;
  const { firstUnexpired } = ages;
  ages.firstUnexpired = async (...given) => {
    ages.firstUnexpired = firstUnexpired;
    const offset = await ages.firstUnexpired(...given);
    await r.mq.send("t", "first", { queue: 1 });
    await r.mq.send("t", "second", { queue: 0 });
    return offset;
  };
  await r.mq.clean();
  await r.mq.clean();
  assert.deepEqual(bodies(await visible(r.mq, "t", 1)), ["first"]);
  assert.deepEqual(bodies(await visible(r.mq, "t", 0)), ["second"]);
});

test("wanted messages that lie between gaps are judged a page at a time, and not one by one", async () => {
  await using r = await rig({ segmentSize: "16MiB" });
  await r.mq.putTopic("t", { keepUnconsumed: true, retention: 0 });
  await r.mq.putGroup("t", "g", { tags: ["wanted"] });
  await r.mq.sendBatch(
    "t",
    batchOf(1000, (n) => ({ tag: n % 2 ? "wanted" : "other" })),
  );
  await r.mq.clean();
  using walks = countCalls(OffsetRanges.prototype, "minus");
  await r.mq.clean();
  assert.ok(walks.calls < 250, `the offsets were walked ${walks.calls} times`);
  assert.equal((await visible(r.mq)).length, 500);
});

test("a full compacted topic refuses a send without reading its messages again", async () => {
  await using r = await rig({ segmentSize: "16MiB" });
  await r.mq.putTopic("t", { compact: true, retention: 0, maxSize: "64KiB" });
  await r.mq.sendBatch(
    "t",
    batchOf(1000, (n) => ({ orderKey: `k${n}` })),
  );
  await refused(r.mq.send("t", "more"), "store_full");
  using lookups = countCalls(r.mq.store.reader, "isVisible");
  await refused(r.mq.send("t", "more"), "store_full");
  assert.equal(lookups.calls, 0);
});

test("a reader that changes what it got from the archive spoils no later read", async () => {
  await using r = await rig({ segmentSize: "1MiB" });
  await r.mq.putTopic("t", { retention: "forever" });
  await r.mq.sendBatch(
    "t",
    batchOf(300, () => ({ body: "x".repeat(1000) })),
  );
  await retireAll(r);
  for (const limit of [300, 3, 300, 3, 1, 1]) {
    const { messages } = await r.mq.read("t", { limit });
    assert.deepEqual(bodies(messages), Array(limit).fill("x".repeat(1000)));
    for (const { body } of messages) body.fill(0);
  }
});
