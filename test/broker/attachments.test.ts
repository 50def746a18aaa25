import assert from "node:assert/strict";
import { copyOf } from "../../src/broker/deferred/parked.ts";
import { StoredMessage } from "../../src/broker/reading/stored-message.ts";
import { attachmentWarnings } from "../../src/rocketmq/migration/attachment-warnings.ts";
import { Draft } from "../../src/store/format/encoder.ts";
import { dumpRecords } from "../../src/store/offline/dump.ts";
import { rig } from "../support/rig.ts";
import { startServer } from "../support/server.ts";
import { outliveRetention, settle, take, test } from "./groups/support.ts";
import { filesWith, retireAll, visible } from "./retention/support.ts";

const partsOf = (messages) => messages.map((message) => [message.text(), message.attachment]);

test("an attachment needs format 3, and ends its record's body", async () => {
  await using r = await rig();
  await r.mq.send("t", "plain");
  assert.ok(r.mq.store.format.version < 3);
  const { id } = await r.mq.send("t", "body", { attachment: "né" });
  assert.equal(r.mq.store.format.version, 3);
  const { bytes } = (await r.mq.store.finder.byId(id).next()).value;
  assert.ok(Buffer.from(bytes).includes("\0\0\0\x07bodyné\x01t\0\x45__kn\x013\x02UNIQ_KEY"));
  const dumped = (await Array.fromAsync(dumpRecords(r.path))).at(-1);
  assert.deepEqual([atob(dumped.bodyBase64), dumped.attachment], ["body", "né"]);
});

test("attachments are read from the archive after a restart, and go with an erasure", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "forever" });
  await r.mq.send("t", "queued", { attachment: "secret", keys: ["user"] });
  await r.mq.send("t", "delayed", { attachment: "waits", delay: "1d" });
  await retireAll(r);
  await r.restart();
  assert.deepEqual(partsOf(await visible(r.mq)), [["queued", "secret"]]);
  assert.deepEqual(partsOf((await r.mq.delayed("t")).messages), [["delayed", "waits"]]);
  await r.mq.erase("t", { key: "user" });
  await r.mq.clean();
  await r.mq.close();
  assert.deepEqual(await filesWith(r.path, "secret"), []);
});

test("a dead letter keeps its attachment past its retention", async () => {
  await using r = await rig();
  await r.mq.send("t", "body", { attachment: "note" });
  await settle(r.mq, "dead", await take(r.mq));
  await outliveRetention(r);
  await r.restart();
  assert.deepEqual(partsOf((await r.mq.dead("t", "g")).messages), [["body", "note"]]);
});

test("a compacted topic at its maxSize keeps a deletion that has an attachment", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { compact: true, retention: 0 });
  await r.mq.send("t", "old".repeat(1000), { orderKey: "deleted" });
  await r.mq.send("t", "", { orderKey: "deleted", attachment: "why" });
  await r.mq.send("t", "value", { orderKey: "kept" });
  await r.mq.putTopic("t", { maxSize: "2KiB" });
  await r.mq.send("t", "value", { orderKey: "next" });
  assert.deepEqual(r.mq.store.queues.of("t", 0).visibility.gaps.bounds, [0, 1]);
});

test("a copy of a record whose properties RocketMQ reordered keeps its attachment", async () => {
  await using r = await rig();
  const { store } = r.mq;
  await r.mq.putTopic("t");
  const append = (draft) => store.write("send", () => store.append(store.queues.of("t", 0), draft));
  for (const stated of ["4", "9", "x"])
    await append(new Draft("bodynote", new Map(Object.entries({ TAGS: "t", __kn: stated }))));
  for (const message of await visible(r.mq)) {
    const record = StoredMessage.recordOf(message);
    assert.equal(record.contentFault(true), undefined);
    await append(copyOf(record, { copy: "yes" }));
  }
  assert.deepEqual(partsOf(await visible(r.mq)).slice(3), [
    ["body", "note"],
    ["bodynote", undefined],
    ["bodynote", undefined],
  ]);
});

test("a handover warns of each topic that has attachments", async () => {
  await using r = await rig();
  await r.mq.send("plain", "x", { tag: "t" });
  await r.mq.send("queued", "x", { attachment: "a" });
  await r.mq.send("delayed", "x", { attachment: "a", delay: "1h" });
  const warnings = await attachmentWarnings(r.mq.store, r.mq.services.state);
  assert.deepEqual(
    warnings.map((warning) => /attachments of (\w+)/.exec(warning)[1]),
    ["queued", "delayed"],
  );
});

test("over plain HTTP, an attachment is a member of the JSON, and no part of the body's route", async () => {
  await using server = await startServer();
  const body = JSON.stringify({ messages: [{ body: "body", attachment: "note" }] });
  const sent = await fetch(`${server.url}/v1/topics/t/batch`, { method: "POST", body });
  const [{ id }] = (await sent.json()).results;
  const message = await (await fetch(`${server.url}/v1/messages/${id}`)).json();
  assert.deepEqual([message.body, message.attachment], ["body", "note"]);
  assert.equal(await (await fetch(`${server.url}/v1/messages/${id}/body`)).text(), "body");
});
