import assert from "node:assert/strict";
import { test } from "node:test";
import { GroupWorker } from "../../../src/api/worker.ts";
import { BrokerError } from "../../../src/client/index.ts";
import { systemClock } from "../../../src/runtime/clock.ts";
import { rig } from "../../support/rig.ts";
import { PATIENT, until } from "../../support/server.ts";
import { untilGroup } from "./support.ts";

for (const [name, meanwhile, maxAttempts] of [
  ["leaves an operator's change", (mq) => mq.putGroup("t", "g", { maxAttempts: 50 }), 50],
  ["makes a deleted group with its settings", (mq) => mq.deleteGroup("t", "g"), 2],
  ["makes a deleted topic's group with its settings", (mq) => mq.deleteTopic("t"), 2],
]) {
  test(`after a failure, a worker ${name}`, PATIENT, async () => {
    await using broker = await rig();
    const { mq } = broker;
    let receives = 0;
    const queue = {
      putGroup: (...args) => mq.putGroup(...args),
      group: (...args) => mq.group(...args),
      async receive(...args) {
        if (receives++ > 0) return mq.receive(...args);
        await meanwhile(mq);
        throw new BrokerError("unreachable", { problem: "It is away" });
      },
    };
    await using _ = new GroupWorker(queue, systemClock, "t", "g", () => {}, { maxAttempts: 2, onError() {} });
    await until(() => receives > 2);
    assert.equal((await mq.group("t", "g")).maxAttempts, maxAttempts);
  });
}

test("a handler that throws a revoked Proxy fails its job, and frees its slot", PATIENT, async () => {
  await using broker = await rig();
  const { proxy, revoke } = Proxy.revocable({}, {});
  revoke();
  await broker.mq.sendBatch("t", [{ body: "a" }, { body: "b" }]);
  broker.mq.consume("t", "g", () => Promise.reject(proxy), { maxAttempts: 1 });
  await untilGroup(broker.mq, { dead: 2, leased: 0 });
  assert.match((await broker.mq.dead("t", "g")).messages[0].lastError, /has no text/);
});
