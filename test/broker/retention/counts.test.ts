import assert from "node:assert/strict";
import { rig } from "../../support/rig.ts";
import { bodies, counts, crash, NONE, settle, take, test } from "../groups/support.ts";
import { MINUTE, retireAll } from "./support.ts";

const batchOf = (count, messageAt) => Array.from({ length: count }, (_, n) => messageAt(n));

for (const isScrubbed of [false, true]) {
  test(`erased messages do not count as expired ${isScrubbed ? "after" : "before"} their bytes have gone`, async () => {
    await using r = await rig();
    await r.mq.putTopic("t", { retention: "1m" });
    await r.mq.putGroup("t", "g");
    await r.mq.sendBatch(
      "t",
      batchOf(10, (n) => ({ body: "x", keys: [n % 2 ? "odd" : "even"] })),
    );
    await r.mq.erase("t", { key: "odd" });
    if (isScrubbed) await r.mq.clean();
    r.skip(2 * MINUTE);
    await r.mq.clean();
    assert.deepEqual(await counts(r.mq), { ...NONE, expired: 5 });
    await crash(r);
    assert.deepEqual(await counts(r.mq), { ...NONE, expired: 5 });
  });
}

test("messages superseded behind their order key do not count as expired, and the one in work can still die", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { compact: true, retention: 0 });
  await r.mq.putGroup("t", "g");
  await r.mq.sendBatch(
    "t",
    batchOf(4, (n) => ({ body: `v${n}`, orderKey: "k" })),
  );
  const first = await take(r.mq, { max: 10 });
  await r.mq.clean();
  await settle(r.mq, "dead", first);
  const next = await take(r.mq, { max: 10 });
  assert.deepEqual(bodies(next), ["v3"]);
  await settle(r.mq, "ack", next);
  await retireAll(r);
  await crash(r);
  assert.deepEqual(await counts(r.mq), { ...NONE, dead: 1 });
  assert.deepEqual(bodies((await r.mq.dead("t", "g")).messages), ["v0"]);
});

for (const policy of [{ keepUnconsumed: true }, { compact: true }]) {
  test(`under ${Object.keys(policy)}, dead letters that the quota cannot hold count as expired`, async () => {
    await using r = await rig({ maxHeld: 4096 });
    await r.mq.putTopic("t", { ...policy, retention: 0 });
    await r.mq.putGroup("t", "g");
    await r.mq.sendBatch(
      "t",
      batchOf(10, () => ({ body: "x".repeat(1000) })),
    );
    await settle(r.mq, "dead", (await take(r.mq, { max: 10 })).slice(1));
    await r.mq.clean();
    await r.mq.clean();
    const { dead, expired } = await counts(r.mq);
    assert.equal((await r.mq.dead("t", "g")).messages.length, dead);
    assert.ok(dead > 0 && dead < 9);
    assert.equal(dead + expired, 9);
  });
}
