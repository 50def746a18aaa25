import assert from "node:assert/strict";
import { dumpRecords } from "../../../src/store/offline/dump.ts";
import { Random } from "../../simulation/random.ts";
import { rig } from "../../support/rig.ts";
import { until } from "../../support/server.ts";
import { outliveRetention, rebuilt, settle, take, test } from "./support.ts";

/** Its index in the timers' saved state. */
const FLOOR = 2;

function stateOf(mq) {
  const state = JSON.parse(JSON.stringify(mq.services.state.snapshot()));
  // The order of chains means nothing.
  for (const { chains } of state.groups) chains.sort();
  return state;
}

async function step(r, random, inHand) {
  const { mq } = r;
  const some = () => inHand.splice(random.below(inHand.length), 2);
  const orderKey = random.pick([undefined, "a", "b", "d"]);
  const send = () =>
    mq.sendBatch("t", [
      { body: "x", orderKey },
      { body: "y", orderKey },
    ]);
  const receive = async () => inHand.push(...(await take(mq, { max: 3, lease: random.pick(["1s", "1h"]) })));
  await random.pick([
    send,
    send,
    receive,
    receive,
    receive,
    () => mq.send("t", "timer", { delay: "30d" }).then(({ id }) => random.chance(0.3) && mq.cancel(id)),
    () => mq.send("t", "open", { prepare: true }).then(({ id }) => random.chance(0.5) && mq.commit(id)),
    () => settle(mq, "ack", some()),
    () => settle(mq, "retry", some(), { error: "no" }),
    () => settle(mq, "dead", some()),
    () => settle(mq, "extend", some(), { lease: "1m" }),
    () => mq.settle("t", "g", { release: some().map(({ receipt }) => receipt) }),
    () => (random.chance(0.8) ? mq.redrive("t", "g") : mq.seek("t", "g", { to: "earliest" })),
    () => r.skip(2000),
    () => random.chance(0.3) && outliveRetention(r),
    () => random.chance(0.3) && mq.store.checkpointer.checkpoint(),
  ])();
}

test("the state is the same in memory, after a snapshot, and replayed with no derived file", async () => {
  for (let seed = 0; seed < 4; seed++) {
    const random = new Random(seed);
    await using r = await rig({ transactionTimeout: "30d" });
    await r.mq.putTopic("t", { queues: 2 });
    await r.mq.putGroup("t", "g", { maxAttempts: 3 });
    const inHand = [];
    for (let round = 0; round < 3; round++) {
      for (let steps = 0; steps < 60; steps++) await step(r, random, inHand);
      const info = await r.mq.group("t", "g");
      const state = stateOf(r.mq);
      await using replayed = await rebuilt(r);
      await r.restart();
      assert.deepEqual([await r.mq.group("t", "g"), stateOf(r.mq)], [info, state], `seed ${seed}`);
      // The timers' floor only shortens searches, so a rebuild may leave it lower.
      const rebuiltState = stateOf(replayed.mq);
      rebuiltState.timers[FLOOR] = Math.max(rebuiltState.timers[FLOOR], state.timers[FLOOR]);
      assert.deepEqual([await replayed.mq.group("t", "g"), rebuiltState], [info, state], `seed ${seed}`);
    }
  }
});

/** Each record as its topic, its body and its properties; then the state as a snapshot holds it. */
const PINNED = [
  'broker {"v":1,"type":"topic","name":"t","queues":1}',
  'broker {"v":1,"type":"group","topic":"t","group":"g","settings":{"tags":[],"lease":30000,"maxAttempts":16,"backoff":{"initial":1000,"max":600000}},"secret":"SECRET","cursors":[0]}',
  'broker {"v":1,"type":"lease","topic":"t","group":"g","lease":"1-TAG-1865","until":2000000030000,"cursors":[3072],"fresh":[[0,"0 k"],2048],"blocked":[["0 k",1024,1024,1]]}',
  'broker {"v":1,"type":"settle","topic":"t","group":"g","retry":[[2048,2000000000000,"no"]],"extend":[[0,2000000000005]]}',
  'broker {"v":1,"type":"settle","topic":"t","group":"g","ack":[0]}',
  'broker {"v":1,"type":"lease","topic":"t","group":"g","lease":"1-TAG-2722","until":2000000030000,"cursors":[],"fresh":[],"unblocked":[[1024,"0 k"]],"again":[2048]}',
  'broker {"v":1,"type":"settle","topic":"t","group":"g","release":[1024],"dead":[[2048,2000000000000]]}',
  "timer never UNIQ_KEY=0000TAG0000000000000CFC __kd=2000000000009 __kq=0 __kt=t",
  'broker {"v":1,"type":"timers-dropped","count":1,"bytes":261,"topics":[["t",1,261]]} __kx=0000TAG0000000000000CFC __ky=cancelled',
  "timer soon UNIQ_KEY=0000TAG0000000000000EFA __kd=2000000000010 __ki=i __kq=0 __kr=request-1 0 1 __kt=t",
  "prepared open UNIQ_KEY=0000TAG0000000000000FE4 __ke=2000086400000 __kq=0 __kt=t",
  'broker {"v":1,"type":"transaction-ended","id":"0000TAG0000000000000FE4"} __kx=0000TAG0000000000000FE4 __ky=committed',
  'broker {"v":1,"type":"timers-fired","dueAt":2000000000010,"logOffset":3834,"count":1,"bytes":260,"topics":[["t",1,260]]}',
  "timer far UNIQ_KEY=0000TAG0000000000001481 __kd=2000086400010 __kq=0 __kt=t",
  "timer far UNIQ_KEY=0000TAG0000000000001481 __kd=2000086400010 __kq=0 __kt=t",
  'broker {"v":3,"type":"held","topic":"t","group":"g","places":[[2048,1710,257]]}',
  'broker {"v":3,"type":"hide","topic":"t","queues":[[0,5]]}',
  'broker {"v":3,"type":"expire","topic":"t","group":"g","pending":[1024],"dead":[],"chains":[],"cursors":[5120],"logRange":[4279,4772]}',
  'broker {"v":3,"type":"redrive","topic":"t","group":"g"}',
  'broker {"v":3,"type":"pause","topic":"t","group":"g"}',
  'broker {"v":3,"type":"resume","topic":"t","group":"g"}',
  'broker {"v":3,"type":"seek","topic":"t","group":"g","cursors":[5]}',
  'broker {"v":3,"type":"group-deleted","topic":"t","group":"g"}',
  '{"topics":[["t",1,788]],"timers":[2000000000010,3835,5249,1,259],"delayed":[["t",1,259]],"transactions":[],"groups":[{"topic":"t","group":"g","secret":"SECRET","settings":{"tags":[],"lease":30000,"maxAttempts":16,"backoff":{"initial":1000,"max":600000}},"paused":false,"expired":3,"soughtAtOffset":0,"cursors":[5],"pending":[],"dead":[[2048,2,2000000000000,null,null,null,[1710,257],true]],"chains":[],"endings":[[1024,null,0]],"unworked":{"stretches":[{"how":"expired","first":3072,"last":4096,"logRange":[4279,4772]},{"how":"expired","first":1024,"last":1024}]}}]}',
];

test("the bytes of the records of groups, timers and transactions", async () => {
  await using r = await rig({ segmentSize: "64KiB", transactionTimeout: "1d" });
  const { mq, clock } = r;
  clock.skip(2_000_000_000_000 - clock.now());
  await mq.putGroup("t", "g");
  await mq.sendBatch("t", [{ body: "a", orderKey: "k" }, { body: "b", orderKey: "k" }, { body: "c" }]);
  const [a, c] = await take(mq);
  await mq.settle("t", "g", {
    extend: [{ receipt: a.receipt, lease: 5 }],
    retry: [{ receipt: c.receipt, delay: 0, error: "no" }],
  });
  await settle(mq, "ack", [a]);
  const [again, b] = await take(mq);
  await mq.settle("t", "g", { release: [b.receipt], dead: [{ receipt: again.receipt }] });
  await mq.cancel((await mq.send("t", "never", { delay: 9 })).id);
  await mq.sendBatch("t", [{ body: "soon", delay: 10, idempotencyKey: "i" }], { requestKey: "request-1" });
  await mq.commit((await mq.send("t", "open", { prepare: true })).id);
  r.skip(10);
  await clock.advance(0);
  await until(async () => (await r.range())[1] === 5);
  await mq.send("t", "far", { delay: "1d" });
  const { secret } = stateOf(mq).groups[0];
  const dump = async () => {
    await r.mq.close();
    const lines = (await Array.fromAsync(dumpRecords(r.path)))
      .filter(({ topic }) => /^rmq_sys_keel_(?!store|snapshot)/.test(topic))
      .map(({ topic, bodyBase64, properties: { "__CRC32#": _, __kb, ...properties } }) =>
        [
          topic.slice(13),
          atob(bodyBase64),
          ...Object.entries(properties)
            .map((pair) => pair.join("="))
            .sort(),
        ]
          .join(" ")
          .replace(/(?<=^broker .*) UNIQ_KEY=\w+/, ""),
      );
    await r.restart();
    return lines.map((line) =>
      line.replace(secret, "SECRET").replace(/(?<=[="]0000|"\d-)[0-9A-F]{12}/g, "TAG"),
    );
  };
  const early = await dump();
  await outliveRetention(r);
  const snapshot = JSON.stringify(stateOf(r.mq)).replace(secret, "SECRET");
  await r.mq.redrive("t", "g");
  await r.mq.pause("t", "g");
  await r.mq.resume("t", "g");
  await r.mq.seek("t", "g", { to: "latest" });
  await r.mq.deleteGroup("t", "g");
  const all = [...early, ...(await dump()), snapshot];
  assert.deepEqual(all, PINNED);
});
