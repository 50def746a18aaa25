import assert from "node:assert/strict";
import { contract, refused } from "./suite.ts";

const metadataAfter = async (mq, metadata) => (await mq.putTopic("t", { metadata })).metadata;

contract("metadata is set a name at a time, and is left out while it is empty", async (mq) => {
  assert.ok(!("metadata" in (await mq.putTopic("t", { metadata: {} }))));
  assert.deepEqual(await metadataAfter(mq, { a: "1", b: "" }), { a: "1", b: "" });
  assert.deepEqual(await metadataAfter(mq, { a: null, b: undefined, c: "3", d: null }), { b: "", c: "3" });
  const topic = await mq.putTopic("t", { queues: 2, retention: "1d" });
  assert.deepEqual(topic.metadata, { b: "", c: "3" });
  assert.deepEqual([await mq.topic("t"), await mq.topics()], [topic, [topic]]);
  assert.ok(!("metadata" in (await mq.putTopic("t", { metadata: { b: null, c: null } }))));
});

contract("any name and any text come back from metadata as they were given", async (mq) => {
  const names = ["__proto__", "constructor", "toJSON", "delay", "retention", "from", "metadata", "é\0\x01"];
  const metadata = Object.fromEntries(names.map((name) => [name, '1 "day"\x02😀']));
  assert.deepEqual(Object.entries(await metadataAfter(mq, metadata)), Object.entries(metadata));
});

contract("a topic's metadata may take 64 KiB of UTF-8, counted after the change", async (mq) => {
  const full = { a: "a".repeat(60_000), b: "é".repeat(2767) };
  await metadataAfter(mq, { a: full.a });
  assert.deepEqual(await metadataAfter(mq, { b: full.b }), full);
  await refused(metadataAfter(mq, { c: "" }), "too_large", /metadata.*64 KiB/);
  assert.deepEqual(await metadataAfter(mq, { c: "ab", b: null }), { a: full.a, c: "ab" });
});

contract("bad metadata is refused, and changes nothing", async (mq) => {
  const before = await mq.putTopic("t", { metadata: { a: "1" } });
  const bad = [{ a: 1 }, { a: Number.NaN }, { a: {} }, { "": "x" }, { a: "\ud800" }, { "\ud800": "x" }];
  for (const metadata of [...bad, "a", ["a"], new Map([["a", "2"]])])
    for (const name of ["t", "new"])
      await refused(mq.putTopic(name, { queues: 2, metadata }), "invalid_request", /metadata/);
  assert.deepEqual(await mq.topics(), [before]);
});

contract("metadata outlives a purge, and goes with its topic", async (mq) => {
  (await metadataAfter(mq, { a: "1" })).a = "changed by the caller";
  await mq.purge("t");
  assert.deepEqual((await mq.topic("t")).metadata, { a: "1" });
  await mq.deleteTopic("t");
  assert.deepEqual(await metadataAfter(mq, { b: "2" }), { b: "2" });
});

contract("changes to different names that are made together all hold", async (mq) => {
  const pairs = Array.from({ length: 20 }, (_, n) => [`name${n}`, String(n)]);
  await Promise.all(pairs.map(([name, value]) => metadataAfter(mq, { [name]: value })));
  assert.deepEqual((await mq.topic("t")).metadata, Object.fromEntries(pairs));
});
