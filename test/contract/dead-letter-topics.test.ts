import assert from "node:assert/strict";
import { until } from "../support/server.ts";
import { ack, bodies, sendNamed, stateOf, take } from "./job-support.ts";
import { contract, refused, texts } from "./suite.ts";

const deadOf = async (mq) => (await mq.group("t", "g")).dead;
const kill = (mq, messages, error) =>
  mq.settle("t", "g", { dead: messages.map(({ receipt }) => ({ receipt, error })) });

/** In a cluster, the second topic is on another shard. */
async function setUp(mq, options) {
  await mq.putGroup("t", "g", { deadLetterTopic: "failed", ...options });
  await mq.putTopic("failed");
}

contract(
  "a dead letter moves to its group's deadLetterTopic whole, and says where it came from",
  async (mq) => {
    await setUp(mq);
    const fields = {
      keys: ["k"],
      tag: "red",
      orderKey: "o",
      priority: 3,
      contentType: "a/b",
      attachment: "more",
    };
    const sent = await mq.send("t", new Uint8Array([0, 255]), { ...fields, properties: { region: "eu" } });
    await kill(mq, await take(mq), "Error: no\x01such\n at line 1");
    await until(async () => (await deadOf(mq)) === 0);
    const { messages } = await mq.read("failed");
    const { id, storedAt, ...copy } = messages[0].toJSON();
    const origin = {
      "dead-letter:id": sent.id,
      "dead-letter:stored-at": String(sent.storedAt),
      region: "eu",
    };
    assert.deepEqual(copy, {
      ...fields,
      ...{ topic: "failed", queue: 0, offset: 0, bodyBase64: "AP8=" },
      properties: {
        ...origin,
        ...{ "dead-letter:topic": "t", "dead-letter:group": "g", "dead-letter:attempts": "1" },
        "dead-letter:error": "Error: no",
      },
    });
    assert.equal(await stateOf(mq, sent), "skipped");

    await mq.putGroup("failed", "h", { deadLetterTopic: "t" });
    const [{ receipt }] = (await mq.receive("failed", "h")).messages;
    await mq.settle("failed", "h", { dead: [{ receipt }] });
    assert.deepEqual((await take(mq, { wait: "20s" }))[0].properties, {
      ...origin,
      ...{ "dead-letter:topic": "failed", "dead-letter:group": "h", "dead-letter:attempts": "2" },
    });
  },
);

contract("a last lease that has run out moves its message only at the next receive, in order", async (mq) => {
  await setUp(mq, { maxAttempts: 1 });
  await sendNamed(mq, "a1 a2 a3", true);
  const taken = await take(mq, { lease: "none", keyBatch: true });
  assert.equal(await deadOf(mq), 0);
  assert.deepEqual(await ack(mq, taken.slice(0, 1)), { failed: [] });
  assert.deepEqual(await take(mq), []);
  assert.deepEqual(texts(await mq.read("failed")), ["a2", "a3"]);
});

contract(
  "dead letters stay while their topic is missing, and one that it refuses holds up no other",
  async (mq) => {
    await mq.putGroup("t", "g", { deadLetterTopic: "mistyped", maxAttempts: 1 });
    await mq.send("t", "crowded", { properties: { long: "x".repeat(31_900) } });
    await mq.send("t", "plain");
    await take(mq, { lease: "none" });
    await take(mq);
    assert.equal(await deadOf(mq), 2);
    await refused(mq.topic("mistyped"), "topic_not_found");
    await mq.putTopic("failed");
    await mq.putGroup("t", "g", { deadLetterTopic: "failed" });
    await until(async () => (await deadOf(mq)) === 1);
    assert.deepEqual(texts(await mq.read("failed")), ["plain"]);
    assert.deepEqual(bodies((await mq.dead("t", "g")).messages), ["crowded"]);
  },
);

contract("a deadLetterTopic is checked, kept when left out, and taken away by null", async (mq) => {
  await refused(mq.putGroup("t", "g", { deadLetterTopic: "t" }), "invalid_request", /another topic/);
  await refused(mq.putGroup("t", "g", { deadLetterTopic: "a b" }), "invalid_name");
  await setUp(mq);
  assert.equal((await mq.putGroup("t", "g", { maxAttempts: 1 })).deadLetterTopic, "failed");
  await mq.send("t", "a");
  await take(mq, { lease: "none" });
  assert.equal("deadLetterTopic" in (await mq.putGroup("t", "g", { deadLetterTopic: null })), false);
  assert.equal(await deadOf(mq), 1);
  assert.deepEqual(texts(await mq.read("failed")), []);
});
