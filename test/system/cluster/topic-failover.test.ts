import assert from "node:assert/strict";
import { test } from "node:test";
import { isRepeat } from "../../../src/client/index.ts";
import { ON_DENO } from "../../support/server.ts";
import { readAll, SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

test("metadata, a topic's deduplication and attachments fail over, to Deno", SLOW, async () => {
  const commandOf = (id) => (id === 2 ? ON_DENO : undefined);
  await using cluster = await startCluster(zookeeper.server, { commandOf, sessionTimeout: "3s" });
  const mq = cluster.connect();
  const MUST_EXIST = { mustExist: true };
  const send = (topic, body) =>
    mq.sendBatch(topic, [{ body, attachment: "note", idempotencyKey: "k" }], MUST_EXIST);
  await mq.putTopic("t", { dedupWindow: "1h", dedupBy: "key", metadata: { a: "1", b: "2" } });
  await mq.putTopic("t", { metadata: { a: null } });
  await mq.putTopic("deleted");
  await mq.deleteTopic("deleted");
  const first = await send("t", "first");
  const before = await mq.topic("t");

  await cluster.broker(1).kill();
  await cluster.until(({ shards }) => shards[0].leader === 2);
  const again = await send("t", "second");
  assert.deepEqual([again, again.map(isRepeat)], [first, [true]]);
  await assert.rejects(send("deleted", "x"), { code: "topic_not_found" });
  assert.deepEqual([await mq.topics(), before.metadata], [[before], { b: "2" }]);
  const messages = await readAll(mq, "t");
  assert.deepEqual(
    messages.map((message) => [message.text(), message.attachment]),
    [["first", "note"]],
  );
});
