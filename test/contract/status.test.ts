import assert from "node:assert/strict";
import { until } from "../support/server.ts";
import { contract, refused } from "./suite.ts";

contract("totals count what was done, and neither repeats nor refusals", async (mq) => {
  assert.deepEqual((await mq.status()).totals, { sent: 0, sentBytes: 0, delivered: 0, acknowledged: 0 });
  for (let n = 0; n < 2; n++) await mq.send("t", "é", { idempotencyKey: "once" });
  await mq.send("t", "abc");
  await mq.sendBatch("t", [{ body: "abcd" }, { body: "later", delay: "1h" }]);
  await refused(mq.sendBatch("t", [{ body: "x" }, { body: "x", queue: 7 }]), "queue_not_found");
  const [first, second, third] = (await mq.receive("t", "g", { max: 9 })).messages.map(
    (each) => each.receipt,
  );
  await mq.settle("t", "g", {
    ack: [first],
    retry: [{ receipt: second, delay: 0 }],
    dead: [{ receipt: third }],
  });
  await mq.settle("t", "g", { ack: [first] });
  await mq.receive("t", "g", { wait: "30s" });
  await mq.putGroup("t", "idle");
  const { totals, groups } = await mq.status();
  assert.deepEqual(totals, { sent: 4, sentBytes: 14, delivered: 4, acknowledged: 1 });
  assert.deepEqual(groups, { count: 2, lag: 4, dead: 1, expired: 0, atRisk: 0 });
});

contract(
  "status counts the groups at risk, and what they then lose",
  async (mq) => {
    await mq.send("t", "x");
    await mq.putGroup("t", "slow");
    await mq.putGroup("t", "done", { from: "latest" });
    assert.equal(await until(async () => (await mq.status()).groups.atRisk), 1);
    await until(async () => (await mq.clean()).deletedSegments);
    assert.deepEqual((await mq.status()).groups, { count: 2, lag: 0, dead: 0, expired: 1, atRisk: 0 });
  },
  { retention: "200ms" },
);

contract(
  "status lists the segments at both ends of the log",
  async (mq) => {
    const body = new Uint8Array(40_000);
    const first = await mq.send("t", body);
    const [{ newestAt, ...only }, ...others] = (await mq.status()).segments.list;
    assert.deepEqual([only, others], [{ offset: 0, expiresAt: null }, []]);
    assert.ok(first.storedAt <= newestAt && newestAt <= Date.now());
    await Promise.all(Array.from({ length: 204 }, () => mq.send("t", body)));
    const { count, size, list } = (await mq.status()).segments;
    assert.ok(count >= 205);
    const expected = Array.from(
      { length: 200 },
      (_, index) => (index < 100 ? index : count - 200 + index) * size,
    );
    assert.deepEqual(
      list.map((segment) => segment.offset),
      expected,
    );
    assert.equal(list[0].expiresAt, list[0].newestAt + 3_600_000);
    assert.equal(list.at(-1).expiresAt, null);
  },
  { segmentSize: "64KiB", retention: "1h", flush: "async" },
);
