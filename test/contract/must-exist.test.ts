import assert from "node:assert/strict";
import { contract, refused, texts } from "./suite.ts";

const MUST_EXIST = { mustExist: true };
const BATCHES = [
  [{ body: "plain" }],
  [
    { body: "key", idempotencyKey: "k" },
    { body: "later", delay: "1h" },
  ],
];

async function assertMissing(mq) {
  for (const batch of BATCHES) {
    await refused(mq.sendBatch("t", batch, MUST_EXIST), "topic_not_found", /no topic "t"/);
    const codes = (await mq.sendEach("t", batch, MUST_EXIST)).map(({ code }) => code);
    assert.deepEqual(codes, Array(batch.length).fill("topic_not_found"));
  }
  assert.deepEqual(await mq.topics(), []);
}

contract("a batch that needs its topic neither makes it nor brings it back", async (mq) => {
  await assertMissing(mq);
  await mq.putTopic("t");
  for (const batch of BATCHES) await mq.sendBatch("t", batch, MUST_EXIST);
  assert.deepEqual(texts(await mq.read("t")), ["plain", "key"]);
  await mq.deleteTopic("t");
  await assertMissing(mq);
  await refused(mq.sendBatch("t", BATCHES[0], { mustExist: "maybe" }), "invalid_request", /mustExist/);
  await mq.sendBatch("t", BATCHES[0], { mustExist: false });
});

contract("a topic stays deleted, whatever batches that need it are under way", async (mq) => {
  await mq.putTopic("t");
  const sendSome = () =>
    Array.from({ length: 20 }, (_, n) =>
      mq.sendEach("t", [{ body: "x", idempotencyKey: `k${n}` }], MUST_EXIST),
    );
  await Promise.all([...sendSome(), mq.deleteTopic("t"), ...sendSome()]);
  assert.deepEqual(await mq.topics(), []);
});

contract("a send that follows such a batch makes the topic, where later calls find it", async (mq) => {
  for (const topic of ["a", "b", "c"]) {
    const [[first]] = await Promise.all([
      mq.sendEach(topic, BATCHES[0], MUST_EXIST),
      mq.send(topic, "maker"),
    ]);
    assert.equal(first.code, "topic_not_found");
    assert.deepEqual(texts(await mq.read(topic)), ["maker"]);
  }
});
