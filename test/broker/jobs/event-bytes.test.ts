import assert from "node:assert/strict";
import { delayedKeyTerm, priorityTerm, reportTerm } from "../../../src/store/lookup/terms.ts";
import { dumpRecords } from "../../../src/store/offline/dump.ts";
import { rig } from "../../support/rig.ts";
import { advanceUntil, settle, take, test } from "../groups/support.ts";

/** The records that jobs add to format 3, and then a snapshot's state. */
const PINNED = [
  '{"v":3,"type":"topic","name":"t","queues":1}',
  '{"v":3,"type":"group","topic":"t","group":"g","settings":{"tags":[],"lease":3600000,"maxAttempts":16,"backoff":{"initial":1000,"max":600000},"timeout":3600000,"maxLeased":5,"perKey":2,"rate":{"max":9,"per":3600000},"keyRate":{"max":9,"per":3600000}},"secret":"SECRET","cursors":[0]}',
  '{"v":3,"type":"topic","name":"t","queues":1,"priorities":[7]}',
  '{"v":3,"type":"remove","topic":"t","group":"g","place":0,"isUnreached":true}',
  '{"v":3,"type":"remove","topic":"t","group":"g","id":"0000TAG0000000000000B5D","dueAt":2000003600000}',
  '{"v":3,"type":"lease","topic":"t","group":"g","lease":"1-TAG-3908","until":2000003600000,"cursors":[],"fresh":[[2048,"0 k",7],[3072,"0 k",7]],"blocked":[["0 k",4096,5120,2,7]],"ahead":[[7,6144,4]],"worker":"w","timesOutAt":2000003600000,"at":2000000000000}',
  "progress,t,2048 SECRET 1: 1",
  '{"v":3,"type":"settle","topic":"t","group":"g","extend":[[2048,2000003600000]]}',
  'result,t,2048 SECRET 1: {"n":2}',
  '{"v":3,"type":"settle","topic":"t","group":"g","ack":[2048],"release":[[3072,2000003600000]]}',
  '{"v":3,"type":"lease","topic":"t","group":"g","lease":"1-TAG-5315","until":2000003600000,"cursors":[],"fresh":[],"unblocked":[[4096,"0 k",7],[5120,"0 k",7]],"worker":"w","timesOutAt":2000003600000,"at":2000000000000}',
  '{"v":3,"type":"lease","topic":"t","group":"g","lease":"1-TAG-5712","until":2000003600000,"cursors":[6144],"fresh":[0,1024],"ahead":[[7,6144,-4]],"dropped":[0],"timesOutAt":2000003600000,"at":2000000000000}',
  'promoted: {"v":3,"type":"timers-dropped","count":1,"bytes":277,"topics":[["t",1,277]]}',
  '{"v":3,"type":"schedule","topic":"t","name":"cron","timing":{"cron":"0 2 * * *","zone":"Europe/Berlin","missed":"skip"},"message":{"tag":"y","body":"x"},"nextAt":2000073600000}',
  '{"v":3,"type":"schedule","topic":"t","name":"every","timing":{"every":600000,"missed":"once"},"message":{"body":"x"},"nextAt":2000000600000}',
  '{"v":3,"type":"schedule-fired","topic":"t","name":"every","nextAt":2000001200000}',
  '{"v":3,"type":"schedule-deleted","topic":"t","name":"every"}',
  '{"topics":[["t",1,982,{},0,[7]]],"timers":[0,0,2909,1,277],"delayed":[["t",1,277]],"transactions":[],"groups":[{"topic":"t","group":"g","secret":"SECRET","settings":{"tags":[],"lease":3600000,"maxAttempts":16,"backoff":{"initial":1000,"max":600000},"timeout":3600000,"maxLeased":5,"perKey":2,"rate":{"max":9,"per":3600000},"keyRate":{"max":9,"per":3600000}},"paused":false,"expired":0,"soughtAtOffset":0,"cursors":[6],"pending":[[3072,0,2000003600000,null,"0 k",null,null,false,7,null,null],[4096,1,2000003600000,"1-TAG-5315","0 k",null,null,false,7,"w",2000003600000],[5120,1,2000003600000,"1-TAG-5315","0 k",null,null,false,7,"w",2000003600000],[1024,1,2000003600000,"1-TAG-5712",null,null,null,false,0,null,2000003600000]],"dead":[],"chains":[],"endings":[],"unworked":{"stretches":[{"how":"removed","first":0,"last":0}]},"removals":{"positions":[],"delayed":[["0000TAG0000000000000B5D",2000003600000]]},"window":[2000000000000,5],"keyWindows":[["0 k",[2000000000000,4]]]}],"schedules":[{"topic":"t","name":"cron","timing":{"cron":"0 2 * * *","zone":"Europe/Berlin","missed":"skip"},"message":{"tag":"y","body":"x"},"nextAt":2000073600000}]}',
];

test("the bytes of the records of priorities, limits, results and schedules", async () => {
  await using r = await rig({ segmentSize: "64KiB", cleanDelay: "1d" });
  const { mq } = r;
  r.skip(2_000_000_000_000 - r.clock.now());
  const rate = { max: 9, per: "1h" };
  await mq.putGroup("t", "g", { timeout: "1h", lease: "1h", maxLeased: 5, perKey: 2, rate, keyRate: rate });
  const [low] = await mq.sendBatch(
    "t",
    [0, 0, 7, 7, 7, 7].map((priority) => ({ body: "x", priority, orderKey: priority ? "k" : undefined })),
  );
  const [removed, promoted] = await mq.sendBatch(
    "t",
    [1, 2].map((body) => ({ body, delay: "1h" })),
  );
  for (const { id } of [low, removed]) await mq.removeJob("t", "g", id);
  const [a, b] = await take(mq, { max: 2, worker: "w" });
  await settle(mq, "extend", [a], { progress: 1 });
  await mq.settle("t", "g", {
    ack: [{ receipt: a.receipt, result: { n: 2 } }],
    release: [{ receipt: b.receipt, delay: "1h" }],
  });
  await take(mq, { max: 2, worker: "w" });
  await take(mq);
  await mq.promote("t", "g", promoted.id);
  await mq.putSchedule("t", "cron", {
    cron: "0 2 * * *",
    zone: "Europe/Berlin",
    missed: "skip",
    body: "x",
    tag: "y",
  });
  await mq.putSchedule("t", "every", { every: "10m", body: "x" });
  r.skip(599_750);
  await advanceUntil(r, async () => (await mq.schedule("t", "every")).nextAt > 2_000_000_600_000);
  await mq.deleteSchedule("t", "every");
  const { state } = mq.services;
  const snapshot = JSON.stringify(state.snapshot());
  const { secret } = state.groups.get({ topic: "t", group: "g" });
  await mq.close();
  const lines = [];
  for await (const { topic, bodyBase64, properties } of dumpRecords(r.path)) {
    const beside = properties.__kj ?? properties.__ky;
    if (/_(broker|report)$/.test(topic)) lines.push(`${beside ? `${beside}: ` : ""}${atob(bodyBase64)}`);
  }
  const plain = (line) => line.replaceAll(secret, "SECRET").replaceAll(mq.store.ids.prefix.slice(4), "TAG");
  assert.deepEqual([...lines, snapshot].map(plain), PINNED);
});

test("the index terms of priorities, reports and the keys of delayed messages", () => {
  assert.deepEqual(
    [priorityTerm("t", 1, 9), reportTerm("result,t,1024"), delayedKeyTerm("t", "k")],
    [217893214838688, 251352840437298, 206198669124575],
  );
});
