import assert from "node:assert/strict";
import { test } from "node:test";
import { peerBroker } from "../../src/cluster/peer-broker.ts";
import { unknownName } from "../../src/http/validate.ts";
import { refused } from "../contract/suite.ts";
import { startServer } from "../support/server.ts";
import { warningsOf } from "../support/warnings.ts";

/** Takes batches as release 0.1 does. */
function withoutBatchKeys(mq) {
  const older = (method) => async (topic, messages, options) => {
    if (options.idempotencyKey === undefined) return mq[method](topic, messages, options);
    throw unknownName("query parameter", "idempotencyKey", ["requestKey", "retry"]);
  };
  return { sendBatch: older("sendBatch"), sendEach: older("sendEach") };
}

test("a batch with an idempotency key is stored by a leader that does not know such keys", async () => {
  await using leader = await startServer({ wrap: withoutBatchKeys });
  const mq = peerBroker(leader.url, {});
  const warnings = await warningsOf(async () => {
    for (const [offset, method] of ["sendBatch", "sendEach"].entries())
      assert.equal((await mq[method]("t", [{ body: "x" }], { idempotencyKey: "k" }))[0].offset, offset);
  });
  assert.match(warnings.join(), /^A shard's leader .* ignores a batch's idempotency key/);
});

test("a leader's other refusals of a batch's key stand", async () => {
  await using leader = await startServer();
  const options = { idempotencyKey: "k".repeat(300) };
  await refused(peerBroker(leader.url, {}).sendBatch("t", [{ body: "x" }], options), "invalid_request");
});

test("an older leader is not asked for what it does not know", async () => {
  await using leader = await startServer();
  const mq = peerBroker(leader.url, {}, () => 2);
  for (const [call, feature] of [
    [() => mq.putTopic("t", { metadata: { a: "1" } }), /^A topic's metadata needs/],
    [() => mq.putTopic("t", { dedupBy: "key" }), /^A topic's own policy needs/],
    [() => mq.send("t", "x", { attachment: "a" }), /^An attachment needs/],
    [() => mq.sendBatch("t", [{ body: "x" }], { mustExist: true }), /^mustExist needs/],
    [() => mq.sendEach("t", [{ body: "x" }], { mustExist: true }), /^mustExist needs/],
  ])
    await refused(call(), "unsupported_format", feature);
  assert.deepEqual(await mq.topics(), []);
});
