import assert from "node:assert/strict";
import { Random } from "../../simulation/random.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { test } from "../groups/support.ts";
import { MINUTE, retireAll, texts } from "./support.ts";

for (const [ending, isFree] of [
  ["rollback", true],
  ["commit", false],
  ["nothing", false],
]) {
  test(`after ${ending}, an archived transaction's idempotency key is ${isFree ? "free" : "in use"} when the log has moved on`, async () => {
    await using r = await rig();
    const send = () => r.mq.send("t", "once", { prepare: true, idempotencyKey: "k" });
    await r.mq.putTopic("t", { retention: "1d" });
    const { id } = await send();
    // It keeps the archive file from being rewritten.
    await r.mq.send("t", "x".repeat(10_000));
    await retireAll(r);
    await r.mq[ending]?.(id);
    await retireAll(r);
    assert.equal((await send()).id !== id, isFree);
  });
}

test("a batch is not stored again once one of its later messages has been erased", async () => {
  await using r = await rig();
  const batch = ["a", "b", "c"].map((body) => ({ body }));
  const send = () => r.mq.sendBatch("t", batch, { idempotencyKey: "k" });
  await r.mq.erase("t", { ids: [(await send())[1].id] });
  await assert.rejects(send(), { code: "idempotency_conflict", message: /was stored, and some/ });
  assert.deepEqual(await texts(r.mq), ["a", "c"]);
});

test("a promoted job with an idempotency key does not wait again once its segment has gone", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "7d" });
  await r.mq.putGroup("t", "g");
  await r.mq.send("t", "last", { delay: "2h" });
  const { id } = await r.mq.send("t", "once", { delay: "1h", idempotencyKey: "k" });
  await r.mq.promote("t", "g", id);
  await retireAll(r);
  r.skip(2 * HOUR);
  await r.mq.services.timers.catchUp();
  assert.deepEqual(await texts(r.mq), ["once", "last"]);
});

const LATER = { delay: 1000 };
const KEYS = { request: { requestKey: "request-1", retry: true }, idempotency: { idempotencyKey: "k" } };
for (const [shape, options] of Object.entries({
  delayed: [LATER, LATER, LATER],
  mixed: [{}, LATER, {}],
  prepared: [{ prepare: true }, { prepare: true }, { prepare: true }],
})) {
  for (const [keyName, key] of Object.entries(KEYS)) {
    test(`a ${shape} batch is known by its ${keyName} key once it has joined its queue and the archive`, async () => {
      await using r = await rig();
      await r.mq.putTopic("t", { retention: "1d", queues: 1 });
      const batch = options.map((each, index) => ({ body: `m${index}`, ...each }));
      const first = await r.mq.sendBatch("t", batch, key);
      for (const { id } of shape === "prepared" ? first : []) await r.mq.commit(id);
      r.skip(1000);
      await r.mq.services.timers.catchUp();
      await retireAll(r);
      await r.restart();
      assert.deepEqual(await r.mq.sendBatch("t", batch, key), first);
      assert.deepEqual((await texts(r.mq)).sort(), ["m0", "m1", "m2"]);
    });
  }
}

test("a request key keeps a delivered timer's record for ten minutes, and no longer", async () => {
  for (const [ageMs, isKept] of [
    [9 * MINUTE, true],
    [11 * MINUTE, false],
  ]) {
    await using r = await rig();
    await r.mq.putTopic("t", { retention: "1d" });
    const send = () =>
      r.mq.sendBatch("t", [{ body: "a", ...LATER }], { requestKey: "request-1", retry: true });
    const [first] = await send();
    r.skip(ageMs);
    await r.mq.services.timers.catchUp();
    await retireAll(r);
    assert.equal((await send())[0].id === first.id, isKept);
  }
});

for (const [keyName, key] of Object.entries(KEYS)) {
  test(`a batch's waiting messages are known by its ${keyName} key after those before them have expired`, async () => {
    await using r = await rig();
    await r.mq.putTopic("t", { retention: 1000, queues: 1 });
    const waits = { delay: HOUR };
    const batch = [{}, waits, {}, { ...waits, idempotencyKey: "own" }, waits, { prepare: true }].map(
      (each, index) => ({ body: `m${index}`, ...each }),
    );
    const first = await r.mq.sendBatch("t", batch, key);
    r.skip(2000);
    await retireAll(r);
    await r.restart();
    const again = await r.mq.sendBatch("t", batch, key);
    assert.deepEqual(
      again.map(({ id }, index) => id === first[index].id),
      [false, true, false, true, true, true],
    );
    assert.deepEqual(await r.mq.sendBatch("t", batch, key), again);
  });
}

for (const method of ["sendBatch", "sendEach"]) {
  test(`${method}: whatever has gone between tries, an id keeps its place, and the next retry adds nothing`, async () => {
    await using r = await rig();
    for (let seed = 0; seed < 12; seed++) {
      const [random, topic] = [new Random(seed), `t${seed}`];
      await r.mq.putTopic(topic, { retention: 1000, queues: 1 });
      const batch = Array.from({ length: 6 }, (_, index) => ({
        body: `m${index}`,
        ...[{}, {}, { delay: HOUR }, { prepare: true }][random.below(4)],
        ...(random.below(5) === 0 && { idempotencyKey: `own-${index}` }),
      }));
      const send = () => r.mq[method](topic, batch, { requestKey: `request-${seed}`, retry: true });
      const indexes = new Map();
      for (let tries = 0; tries < 4; tries++) {
        const answers = await send();
        for (const [index, { id }] of answers.entries()) {
          assert.equal(indexes.get(id) ?? index, index, `seed ${seed}`);
          indexes.set(id, index);
        }
        assert.deepEqual(await send(), answers, `seed ${seed}`);
        await r.mq.erase(topic, { ids: [answers[random.below(answers.length)].id] });
        if (random.below(2) === 0) r.skip(2000);
        await r.mq.clean();
      }
    }
  });
}
