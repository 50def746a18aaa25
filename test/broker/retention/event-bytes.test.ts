import assert from "node:assert/strict";
import { dumpRecords } from "../../../src/store/offline/dump.ts";
import { rig } from "../../support/rig.ts";
import { settle, take, test } from "../groups/support.ts";

/** The bodies of the records of format 3, and then the parts that it adds to a snapshot. */
const PINNED = [
  '{"v":3,"type":"format"}',
  '{"v":3,"type":"topic","name":"c","queues":1,"policy":{"retention":1,"keepUnconsumed":false,"maxSize":1048576,"whenFull":"refuse","compact":true}}',
  '{"v":3,"type":"topic","name":"t","queues":1,"policy":{"retention":1,"keepUnconsumed":true}}',
  '{"v":3,"type":"topic","name":"p","queues":1,"policy":{"retention":"forever"}}',
  '{"v":3,"type":"topic","name":"p","queues":1,"policy":{}}',
  '{"v":3,"type":"topic-purged","name":"p"}',
  '{"v":3,"type":"erase","topic":"t","queue":0,"offsets":[4]}',
  '{"v":3,"type":"forget","topic":"t","messages":[[4096,"0 o","x"]]}',
  '{"v":3,"type":"compact","topic":"c","compaction":[2416,2416]}',
  '{"v":3,"type":"held","topic":"t","group":"g","places":[[0,2579,260]]}',
  '{"v":3,"type":"hide","topic":"t","queues":[[0,1,2,3]]}',
  '{"v":3,"type":"hide","topic":"c","queues":[[0,0]]}',
  '{"v":3,"type":"trim","start":65536,"added":[["00000000000000000000-00000000000000065536-TAG.arc",SIZE,2000000000002]]}',
  '{"v":3,"type":"archive","scrubbedTo":5713}',
  '{"v":3,"type":"hide","topic":"t","queues":[[0,1,2,3]]}',
  '{"v":3,"type":"erase","topic":"t","queue":0,"offsets":[3]}',
  '{"v":3,"type":"forget","topic":"t","messages":[[3072,null,null]]}',
  '{"v":3,"type":"hide","topic":"t","queues":[[0,1,3,4]]}',
  '{"v":3,"type":"trim","start":131072}',
  '{"v":3,"type":"archive","added":[["00000000000000000000-00000000000000065536-TAG.arc",SIZE,2000000000002]],"removed":["00000000000000000000-00000000000000065536-TAG.arc"]}',
  '{"v":3,"type":"archive","scrubbedTo":68664}',
  '{"v":3,"type":"hide","topic":"t","queues":[[0,1,2,4]]}',
  '{"v":3,"type":"erase","topic":"c","queue":0,"offsets":[1]}',
  '{"v":3,"type":"forget","topic":"c","messages":[[1024,"0 k",null]]}',
  '{"v":3,"archive":{"files":[["00000000000000000000-00000000000000065536-TAG.arc",SIZE,2000000000002]],"scrubbedTo":68664,"erasedAt":133552}}',
  '[["c",0,2,2,2251,2415,{"floor":0,"erased":[1,2],"compaction":[2416,2416]}],["t",0,5,5,2579,4356,{"floor":1,"gaps":[2,4]}]]',
  '[["c",1,982,{"retention":1,"keepUnconsumed":false,"maxSize":1048576,"whenFull":"refuse","compact":true},0],["t",1,1299,{"retention":1,"keepUnconsumed":true},0],["p",1,1562,{},2039]]',
];

test("the bytes of the records of policies, purges, erasures and the archive", async () => {
  await using r = await rig({ segmentSize: "64KiB", cleanDelay: "1d" });
  const { mq } = r;
  r.skip(2_000_000_000_000 - r.clock.now());
  const bodies = new Map();
  /** Also runs just before each segment is deleted, so that no record is missed. */
  const collect = async () => {
    await mq.store.flush();
    for await (const { topic, commitLogOffset, bodyBase64 } of dumpRecords(r.path))
      if (/^rmq_sys_keel_(store|broker)/.test(topic)) bodies.set(commitLogOffset, atob(bodyBase64));
  };
  const { cleaner } = mq.store;
  const { afterTrim } = cleaner;
  cleaner.afterTrim = () => collect().then(afterTrim);

  await mq.putTopic("c", {
    retention: 1,
    keepUnconsumed: false,
    maxSize: "1MiB",
    whenFull: "refuse",
    compact: true,
  });
  await mq.putTopic("t", { retention: 1, keepUnconsumed: true });
  await mq.putTopic("p", { retention: "forever" });
  await mq.putTopic("p", { retention: null });
  await mq.purge("p");
  for (const body of ["old", "new"]) await mq.send("c", body, { orderKey: "k" });
  for (const body of ["dead", "leased", "done", "later"]) await mq.send("t", body);
  const [dead, , done, later] = await take(mq);
  await settle(mq, "dead", [dead]);
  await settle(mq, "ack", [done]);
  await mq.send("t", "erased", { orderKey: "o", tag: "x" });
  await mq.erase("t", { orderKey: "o" });
  r.skip(2);
  await mq.clean();
  await mq.erase("t", { ids: [later.id] });
  await mq.clean();
  await mq.erase("c", { orderKey: "k" });
  await collect();
  await mq.close();

  const last = (await Array.fromAsync(dumpRecords(r.path))).findLast(({ topic }) =>
    topic.endsWith("_snapshot"),
  );
  const { v, archive, queues, state } = JSON.parse(atob(last.bodyBase64));
  const events = [...bodies.values()].filter((body) => !/"type":"(epoch|group|lease|settle)"/.test(body));
  const parts = [{ v, archive }, queues.filter(([topic]) => topic.length === 1), state.topics];
  const lines = [...events, ...parts.map((part) => JSON.stringify(part))];
  // A compressed file's size depends on the runtime.
  const got = lines.map((line) =>
    line.replace(/-[0-9A-F]{12}\.arc"(,\d+)?/g, (_, size) => `-TAG.arc"${size ? ",SIZE" : ""}`),
  );
  assert.deepEqual(got, PINNED);
});
