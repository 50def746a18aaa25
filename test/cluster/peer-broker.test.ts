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
