import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { dumpRecords } from "../../src/store/offline/dump.ts";
import { rig } from "../support/rig.ts";
import { test } from "./groups/support.ts";
import { retireAll } from "./retention/support.ts";

test("metadata needs format 3, and its records hold only what changed", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { metadata: { a: null } });
  assert.ok(r.mq.store.format.version < 3);
  for (const metadata of [{ a: "1", b: "2" }, { a: "1" }, { a: "1", b: null }])
    await r.mq.putTopic("t", { metadata });
  await r.mq.putTopic("t", { dedupWindow: "5m", dedupBy: "key" });
  await r.mq.store.flush();
  const events = (await Array.fromAsync(dumpRecords(r.path))).map(({ bodyBase64 }) => atob(bodyBase64));
  assert.deepEqual(
    events.filter((event) => event.startsWith('{"v":3,"type":"topic"')),
    [
      '{"v":3,"type":"topic","name":"t","queues":1,"metadata":[["a","1"],["b","2"]]}',
      '{"v":3,"type":"topic","name":"t","queues":1,"metadata":[["b",null]]}',
      '{"v":3,"type":"topic","name":"t","queues":1,"policy":{"dedupWindow":300000,"dedupBy":"key"}}',
    ],
  );
  assert.equal(
    JSON.stringify(r.mq.services.state.snapshot().topics[0].slice(3)),
    '[{"dedupWindow":300000,"dedupBy":"key"},0,[],[["a","1"]]]',
  );
});

test("metadata outlives the records that set it", async () => {
  await using r = await rig();
  const metadata = JSON.parse('{"__proto__":"1","b":"2"}');
  await r.mq.putTopic("t", { metadata });
  await retireAll(r);
  await r.restart();
  assert.deepEqual((await r.mq.topic("t")).metadata, metadata);
});

test("a change that no segment can hold is refused, and the broker goes on", async () => {
  await using r = await rig();
  await r.mq.putTopic("t");
  await assert.rejects(r.mq.putTopic("t", { metadata: { a: "x".repeat(20_000) } }), { code: "too_large" });
  assert.deepEqual((await r.mq.putTopic("t", { metadata: { b: "2" } })).metadata, { b: "2" });
});

test("all topics' metadata gets a share of the store, which a deletion gives back", async () => {
  await using r = await rig({ segmentSize: "64KiB", maxSize: "1MiB" });
  const put = (name) => r.mq.putTopic(name, { metadata: { a: "x".repeat(20_000) } });
  await put("first");
  await r.restart();
  await assert.rejects(put("second"), { code: "quota_exceeded", message: /metadata of all topics.*32 KiB/ });
  await r.mq.deleteTopic("first");
  await put("second");
});

test("a full store takes changes to metadata, and refuses attachments", async () => {
  await using r = await rig({ segmentSize: "64KiB", maxSize: "1MiB" });
  const send = () => r.mq.send("t", "x", { attachment: randomBytes(5000).toString("hex") });
  await assert.rejects(
    async () => {
      for (let n = 0; n < 300; n++) await send();
    },
    { code: "store_full" },
  );
  assert.deepEqual((await r.mq.putTopic("t", { metadata: { a: "1" } })).metadata, { a: "1" });
  await assert.rejects(r.mq.sendBatch("t", [{ body: "x" }], { mustExist: true }), { code: "store_full" });
});
