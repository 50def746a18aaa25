import assert from "node:assert/strict";
import { isRepeat } from "../../src/client/index.ts";
import { untilTimePasses } from "../support/waiting.ts";
import { contract, refused } from "./suite.ts";

const MIB = 2 ** 20;
const partsOf = (message) => [message.text(), message.attachment];
const allParts = ({ messages }) => messages.map(partsOf);

contract("every way to read gives the body and the attachment apart", async (mq) => {
  // The first two differ only in their attachments' text, and so have the same stored properties.
  const sent = [
    ["a", "one"],
    ["b", "two"],
    ["c", undefined],
    ["", "\ufeff\0\x01\x02😀"],
    ["é", ""],
  ];
  const [{ id }] = await mq.sendBatch(
    "t",
    sent.map(([body, attachment]) => ({ body, attachment, keys: ["k"] })),
  );
  assert.deepEqual(allParts(await mq.read("t")), sent);
  assert.deepEqual(allParts(await mq.find("t", { key: "k" })), sent);
  const received = await mq.receive("t", "g", { max: 10 });
  assert.deepEqual(allParts(received), sent);
  await mq.settle("t", "g", { dead: received.messages.map(({ receipt }) => ({ receipt })) });
  assert.deepEqual(allParts(await mq.dead("t", "g")), sent);
  const { body, attachment, properties } = (await mq.get(id)).toJSON();
  assert.deepEqual([body, attachment, properties], ["a", "one", {}]);
  assert.ok(!("attachment" in received.messages[2].toJSON()));
});

contract("bytes and JSON stay what they were beside an attachment", async (mq) => {
  await mq.send("t", Uint8Array.of(0, 255), { attachment: "é" });
  await mq.send("t", { n: 1 }, { attachment: "é" });
  const [bytes, json] = (await mq.read("t")).messages;
  assert.deepEqual([[...bytes.body], bytes.attachment], [[0, 255], "é"]);
  assert.deepEqual([json.json(), json.contentType, json.attachment], [{ n: 1 }, "application/json", "é"]);
});

contract("a delayed, a prepared and a scheduled message keep their attachments", async (mq) => {
  const next = async () => allParts(await mq.receive("t", "g", { wait: "20s" }));
  const { id } = await mq.send("t", "delayed", { delay: "1h", attachment: "1" });
  assert.deepEqual(allParts(await mq.delayed("t")), [["delayed", "1"]]);
  await mq.putGroup("t", "g", { lease: "1h" });
  await mq.promote("t", "g", id);
  assert.deepEqual(await next(), [["delayed", "1"]]);
  await mq.commit((await mq.send("t", "prepared", { prepare: true, attachment: "2" })).id);
  assert.deepEqual(await next(), [["prepared", "2"]]);
  assert.equal(
    (await mq.putSchedule("t", "s", { every: 100, body: "tick", attachment: "3" })).attachment,
    "3",
  );
  assert.deepEqual((await next())[0], ["tick", "3"]);
});

contract("an attachment shares the limits of the body and the batch, and must be text", async (mq) => {
  const attachment = "\0".repeat(4 * MIB - 1);
  await mq.send("t", "x", { attachment });
  assert.ok((await mq.read("t")).messages[0].attachment === attachment);
  await refused(mq.send("t", "xy", { attachment }), "too_large", /body and the attachment/);
  await refused(mq.send("t", "", { attachment: "x".repeat(4 * MIB + 1) }), "too_large", /attachment/);
  const large = { body: "", attachment: "x".repeat(3 * MIB) };
  await refused(mq.sendBatch("t", Array(1000).fill(large)), "too_large", /batch/);
  const results = await mq.sendEach(
    "t",
    [7, null, "\ud800", "good"].map((attachment) => ({ body: "x", attachment })),
  );
  assert.deepEqual(
    results.map(({ code }) => code),
    [...Array(3).fill("invalid_request"), undefined],
  );
});

contract("a repeat must have the same body, and may have another attachment", async (mq) => {
  for (const send of [
    (message) => mq.sendBatch("t", [{ ...message, idempotencyKey: "k" }]),
    (message) => mq.sendBatch("t", [message], { idempotencyKey: "batch" }),
  ]) {
    await send({ body: "ab", attachment: "c" });
    for (const attachment of ["other", undefined])
      assert.ok(isRepeat((await send({ body: "ab", attachment }))[0]));
    await refused(send({ body: "a", attachment: "bc" }), "idempotency_conflict");
  }
});

contract("under compact, an empty body deletes its key whatever its attachment", async (mq) => {
  await mq.putTopic("t", { compact: true, retention: 0 });
  await mq.send("t", "old", { orderKey: "deleted" });
  await mq.send("t", "", { orderKey: "deleted", attachment: "why" });
  await mq.send("t", "value", { orderKey: "kept", attachment: "note" });
  await untilTimePasses(Date.now() + 2);
  await mq.clean();
  assert.deepEqual(allParts(await mq.read("t")), [["value", "note"]]);
});
