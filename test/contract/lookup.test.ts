import assert from "node:assert/strict";
import { test } from "node:test";
import { Draft, RecordEncoder } from "../../src/store/format/encoder.ts";
import { memoryOf } from "../../src/store/mapped/write-buffers.ts";
import { PATIENT, startServer } from "../support/server.ts";
import { untilPollWaits, untilTimePasses } from "../support/waiting.ts";
import { contract, refused, texts } from "./suite.ts";

const idAt = (id, logOffset) => id.slice(0, 16) + logOffset.toString(16).toUpperCase().padStart(16, "0");

async function pages(mq, options) {
  const found = [];
  let cursor: string | undefined;
  do {
    const page = await mq.find("t", { ...options, cursor });
    found.push(texts(page).join(""));
    cursor = page.cursor;
  } while (cursor);
  return found;
}

contract("a message is found by its id, and by nothing like it", async (mq) => {
  const [, sent] = await mq.sendBatch("t", [{ body: "a" }, { body: "b", keys: ["k"], tag: "x" }]);
  assert.deepEqual((await mq.get(sent.id)).toJSON(), (await mq.read("t")).messages[1].toJSON());
  const logOffset = Number.parseInt(sent.id.slice(16), 16);
  const madeUp = [0, logOffset + 1, logOffset - 4, 2 ** 40].map((offset) => idAt(sent.id, offset));
  const otherEpoch = `0000${"A".repeat(12)}${sent.id.slice(16)}`;
  for (const id of [...madeUp, otherEpoch, "F".repeat(32), "nonsense", "a/b?c"])
    await refused(mq.get(id), "message_not_found");
});

contract("an id may be given in lower case", async (mq) => {
  const sent = await mq.sendBatch("t", Array(20).fill({ body: "a" }));
  for (const { id } of sent) assert.equal((await mq.get(id.toLowerCase())).id, id);
});

contract("the image of a record inside a body is not a message", async (mq) => {
  const { id } = await mq.send("t", "real");
  const image = new Draft("forged");
  image.size = image.sizeUnder(1);
  image.logOffset = (await mq.status()).positions.written + 88;
  image.queueOffset = 0;
  const bytes = Buffer.alloc(image.size);
  const queue = { queueId: 0, topicBytes: Buffer.from("t") };
  new RecordEncoder(id.slice(0, 16)).encode(memoryOf(bytes), 0, image, queue, Date.now(), 0);
  assert.equal((await mq.send("t", bytes)).id, idAt(id, image.logOffset - 88));
  await refused(mq.get(idAt(id, image.logOffset)), "message_not_found");
});

contract("keys that RocketMQ hashes alike are told apart", async (mq) => {
  await mq.send("t", "wanted", { keys: ["Aa"] });
  await mq.sendBatch("t", Array(100).fill({ body: "other", keys: ["BB"] }));
  const found = await mq.find("t", { key: "Aa", limit: 1 });
  assert.deepEqual([texts(found), found.cursor], [["wanted"], undefined]);
});

contract("a search by key and time goes across queues, oldest first, in pages", async (mq) => {
  await mq.putTopic("t", { queues: 3 });
  await mq.send("elsewhere", "x", { keys: ["zoë&"] });
  const times = [];
  for (let n = 0; n < 8; n++) {
    times.push((await mq.send("t", `${n}`, { keys: n % 2 ? ["odd"] : ["even", "zoë&", "even"] })).storedAt);
    await untilTimePasses(times[n]);
  }
  assert.deepEqual(await pages(mq, { limit: 3 }), ["012", "345", "67"]);
  assert.deepEqual(await pages(mq, { key: "even", limit: 2 }), ["02", "46"]);
  assert.deepEqual(await pages(mq, { key: "zoë&" }), ["0246"]);
  assert.deepEqual(await pages(mq, { since: times[2], until: times[6], limit: 4 }), ["2345", "6"]);
  assert.deepEqual(await pages(mq, { key: "odd", since: times[2], until: times[5], limit: 1 }), ["3", "5"]);
  assert.deepEqual(await pages(mq, { since: times[7] + 1 }), [""]);
  assert.deepEqual(await pages(mq, { key: "absent" }), [""]);
  for (const options of [{ cursor: "1-0-0" }, { limit: 0 }, { since: times[1], until: times[0] }])
    await refused(mq.find("t", options), "invalid_request");
  await refused(mq.find("absent"), "topic_not_found");
});

contract("deleting a topic ends its long polls, and its offsets go on", async (mq) => {
  const { id } = await mq.send("t", "old", { keys: ["k"] });
  const polling = refused(mq.read("t", { offset: 1, wait: "5m" }), "topic_not_found");
  await untilPollWaits("t");
  await mq.deleteTopic("t");
  await polling;
  assert.deepEqual(await mq.topics(), []);
  await refused(mq.deleteTopic("t"), "topic_not_found");
  assert.equal((await mq.send("t", "new", { keys: ["k"] })).offset, 1);
  assert.deepEqual(texts(await mq.read("t")), ["new"]);
  assert.deepEqual(texts(await mq.find("t", { key: "k" })), ["new"]);
  await refused(mq.get(id), "message_not_found");
  await refused(mq.read("t", { offset: 0 }), "offset_expired");
});

test("a raw body is a download that a browser will not run", PATIENT, async () => {
  await using server = await startServer();
  const body = Uint8Array.of(0, 255, 13, 10);
  for (const [contentType, served] of [
    ["text/html", "text/html"],
    ["text/zoë", "application/octet-stream"],
    [undefined, "application/octet-stream"],
  ]) {
    const { id } = await server.mq.send("t", body, { contentType });
    const response = await fetch(`${server.url}/v1/messages/${id}/body`);
    assert.deepEqual(new Uint8Array(await response.arrayBuffer()), body);
    assert.deepEqual(
      ["content-type", "content-disposition", "x-content-type-options"].map((name) =>
        response.headers.get(name),
      ),
      [served, "attachment", "nosniff"],
    );
  }
  const missing = await fetch(`${server.url}/v1/messages/absent/body`);
  assert.deepEqual([missing.status, (await missing.json()).code], [404, "message_not_found"]);
});
