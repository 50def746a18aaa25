import assert from "node:assert/strict";
import { closeSync, cpSync, existsSync, openSync, readFileSync, rmSync, writeSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { isRepeat } from "../../../src/client/index.ts";
import { pathsOf } from "../../../src/store/directory.ts";
import { realDisk } from "../../../src/store/disk/real-disk.ts";
import { readCheckpoint } from "../../../src/store/recovery/checkpoint-file.ts";
import { refused } from "../../contract/suite.ts";
import { runCommand, until } from "../../support/server.ts";
import { bodiesOf, differenceIn, readAll, SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();
const NOT_ACKNOWLEDGED = /^(outcome_unknown|no_leader|no_zookeeper|too_few_copies)$/;

const codeOf = (promise) =>
  promise.then(
    () => "acknowledged",
    (error) => error.code,
  );
const ledBy =
  (id) =>
  ({ shards: [shard] }) =>
    shard.leader === id;
const ledByOtherThan =
  (id) =>
  ({ shards: [shard] }) =>
    shard.leader !== null && shard.leader !== id;

/** A leader notes how far it has flushed a moment later. Only below that can it tell damage from a torn tail. */
async function untilMarked({ mq, dir }) {
  const { flushed } = (await mq.status()).positions;
  await until(async () => (await readCheckpoint(realDisk, pathsOf(dir).checkpoint)).flushed >= flushed);
}

test("a leader that was paused past its session acknowledges nothing on its own", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { links: true });
  const [a, b, c] = cluster.brokers;
  await a.mq.send("t", "before");
  // Without this link it would learn at once that it has been replaced.
  a.toZooKeeper.cut();
  a.signal("SIGSTOP");
  await cluster.until(ledByOtherThan(1), b);
  await b.mq.send("t", "during");
  a.signal("SIGCONT");
  assert.equal((await a.mq.cluster()).shards[0].leader, 1, "it still believes that it leads");
  assert.equal(await codeOf(a.mq.send("t", "stale")), "outcome_unknown");
  await refused(a.mq.send("t", "stale"), "no_zookeeper");
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["before"]);

  a.toZooKeeper.heal();
  await cluster.settled(b);
  await a.mq.send("t", "after");
  for (const { mq } of [a, b, c]) assert.deepEqual(await bodiesOf(mq, "t"), ["before", "during", "after"]);
  await cluster.settled();
  assert.equal(differenceIn(cluster.brokers), undefined);
});

test("an unreplicated tail is cut, with all that was derived from it", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { links: true, sessionTimeout: "3s" });
  const [a, b] = cluster.brokers;
  await a.mq.send("t", "shared", { keys: ["k"] });
  await a.mq.putTopic("u", { queues: 1 });
  for (const follower of cluster.brokers.slice(1)) await follower.kill();
  const tail = [
    a.mq.send("t", "tail", { keys: ["k"], idempotencyKey: "once" }),
    a.mq.send("u", "timer of the tail", { delay: "1s" }),
  ].map(codeOf);
  await until(() => ["once", "timer of the tail"].every((text) => a.readLog().get(0).includes(text)));
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["shared"], "no reader sees the tail");
  assert.equal((await a.mq.find("t", { key: "k" })).messages.length, 1);
  await a.kill();
  for (const code of await Promise.all(tail)) assert.match(code, NOT_ACKNOWLEDGED);

  for (const follower of cluster.brokers.slice(1)) await follower.start();
  await cluster.until(ledByOtherThan(1), b);
  await b.mq.send("t", "in its place");
  await a.start();
  await cluster.settled();
  assert.equal(differenceIn(cluster.brokers), undefined);
  assert.match(a.log, /Cutting log offsets/);

  await a.mq.electPreferred();
  await cluster.until(ledBy(1));
  assert.deepEqual(await bodiesOf(a.mq, "t"), ["shared", "in its place"]);
  assert.equal((await a.mq.find("t", { key: "k" })).messages.length, 1);
  assert.equal((await a.mq.status()).held.delayed, 0);
  assert.deepEqual(await bodiesOf(a.mq, "u"), []);
  const again = await a.mq.send("t", "another body", { idempotencyKey: "once" });
  assert.deepEqual([isRepeat(again), again.offset], [false, 2]);
});

test(
  "no copy that lacks acknowledged data leads, and the shard waits for the one that has it",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server);
    const [a, b, c] = cluster.brokers;
    await a.mq.send("t", "on all");
    c.signal("SIGSTOP");
    await cluster.until(({ shards }) => !shards[0].inSync.includes(3));
    await a.mq.send("t", "only on A and B");
    await untilMarked(a);
    await Promise.all([c.kill(), a.kill(), b.kill()]);
    a.spoil("only on A and B", Buffer.alloc(2 ** 20));

    await Promise.all([a.start(), c.start()]);
    const { shards } = await cluster.until(
      ({ shards: [shard] }) => shard.leader === null && !shard.inSync.includes(1),
    );
    assert.deepEqual(shards[0].inSync, [2]);
    await Promise.all([
      refused(a.mq.send("t", "x"), "no_leader", /waits for one of the brokers \[2\]/),
      refused(c.mq.read("t"), "no_leader"),
    ]);

    await b.start();
    await cluster.settled();
    assert.deepEqual(await bodiesOf(a.mq, "t"), ["on all", "only on A and B"]);
    assert.equal(differenceIn(cluster.brokers), undefined, cluster.logs);
  },
);

test(
  "brokers with data refuse an empty ZooKeeper and another cluster's, and delete nothing",
  SLOW,
  async () => {
    await using other = await startCluster(zookeeper.server, { brokers: 1, replicas: 1 });
    await using cluster = await startCluster(zookeeper.server, { brokers: 1, replicas: 1, shards: 2 });
    const [a] = cluster.brokers;
    for (const topic of ["t", "u"]) await a.mq.send(topic, "kept");
    await a.stop();
    const contents = () => [a.readLog(0), a.readLog(1), readFileSync(join(a.dir, "keelmq/member"))];
    const before = contents();
    for (const [root, found] of [
      ["/empty", /holds no cluster/],
      [other.root, /holds the cluster/],
    ]) {
      const { code, stderr } = await a.launch({ zookeeper: zookeeper.server.address + root }).ended;
      assert.equal(code, 1);
      assert.match(stderr, found);
    }
    assert.match((await runCommand(["serve", "--dir", a.dir, "--port", "0"])).stderr, /belongs to a cluster/);
    assert.deepEqual(contents(), before);
    assert.equal((await other.broker(1).mq.cluster()).brokers.length, 1);

    await a.start();
    for (const topic of ["t", "u"]) assert.deepEqual(await bodiesOf(a.mq, topic), ["kept"]);
    const clone = await cluster.add();
    cpSync(a.dir, clone.dir, { recursive: true });
    assert.match((await clone.launch().ended).stderr, /Broker 1, whose directory this is, is registered at/);
  },
);

async function fill(mq) {
  const bodies = Array.from({ length: 300 }, (_, index) => `message ${index};`.padEnd(10_000, "."));
  for (let from = 0; from < bodies.length; from += 50)
    await mq.sendBatch(
      "t",
      bodies.slice(from, from + 50).map((body) => ({ body })),
    );
  return bodies;
}

test(
  "a copy that is damaged after its last snapshot cannot lead, and is mended from another",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, { brokers: 2, replicas: 2 });
    const [a, b] = cluster.brokers;
    const bodies = await fill(a.mq);
    await untilMarked(a);
    await Promise.all([a.kill(), b.kill()]);
    a.spoil("message 299;", Buffer.from("MESSAGE"));
    await a.start();
    await cluster.until(({ shards: [shard] }) => shard.leader === null && shard.inSync.join() === "2");
    assert.match(a.log, /left the in-sync set: its log was flushed up to/);

    await b.start();
    await cluster.settled();
    assert.equal(differenceIn(cluster.brokers), undefined);
    await a.mq.electPreferred();
    await cluster.until(ledBy(1));
    assert.deepEqual(await bodiesOf(a.mq, "t"), bodies);
  },
);

test("the only copy in sync starts damaged, and is mended by one that is behind it", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { brokers: 2, replicas: 2, minInSync: 1 });
  const [a, b] = cluster.brokers;
  const bodies = await fill(a.mq);
  await a.mq.send("t", "on both");
  await b.stop();
  await a.mq.send("t", "only on A");
  await untilMarked(a);
  await a.kill();
  a.spoil("message 20;", Buffer.from("MESSAGE"));
  await a.start();
  await until(() => /no other copy in sync/.test(a.log));
  assert.match((await runCommand(["cluster", "--url", a.url])).stdout, /is starting, or is damaged/);
  await b.start();
  await cluster.settled();
  assert.deepEqual(await bodiesOf(b.mq, "t"), [...bodies, "on both", "only on A"]);
});

test(
  "copies that are each damaged elsewhere mend one another in the background, again and again",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, {
      brokers: 2,
      replicas: 2,
      sessionTimeout: "20s",
    });
    const [a, b] = cluster.brokers;
    const bodies = await fill(a.mq);
    const mends = ({ log }) => log.match(/Mended from another copy/g)?.length ?? 0;
    // A leader that stops has its follower take a snapshot, so neither start reads what lies before it.
    for (const broker of [a, b]) await broker.stop();
    a.spoil("message 20;", Buffer.alloc(50_000));
    b.spoil("message 120;", Buffer.from("MESSAGE"));
    await Promise.all([a.start(), b.start()]);
    await until(() => mends(a) === 1 && mends(b) === 1);
    const { shards } = await cluster.settled();
    // The zeros take the padding at their segment's end too.
    a.spoil("message 170;", Buffer.alloc(2 ** 20));
    b.spoil("message 7;", Buffer.from("MESSAGE"));
    await until(() => mends(a) === 2 && mends(b) === 2);
    assert.deepEqual((await cluster.settled()).shards, shards, "no copy left its role");
    assert.equal(differenceIn(cluster.brokers), undefined);
    assert.deepEqual(await bodiesOf(a.mq, "t"), bodies);
  },
);

test(
  "a copy that loses its oldest segment is made again, and no other takes that for a trim",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "20s" });
    const [a, b, c] = cluster.brokers;
    const bodies = await fill(a.mq);
    const isWhole = () => cluster.brokers.every((broker) => broker.segments()[0]?.base === 0);
    rmSync(c.segments()[0].path);
    await until(isWhole);
    await cluster.settled();
    // The first needs a snapshot past its oldest segment. It then stays in sync, and is to lead when it starts.
    await a.mq.configure({ retention: "1d" });
    await until(() => /Leading shard 0.*Leading shard 0/s.test(a.log));
    for (const broker of [c, b, a]) await broker.stop();
    rmSync(a.segments()[0].path);
    for (const broker of [a, b, c]) await broker.start();
    await cluster.settled();
    assert.match(a.log, /tries again: The segment .*0{20} is missing/);
    assert.deepEqual([isWhole(), await bodiesOf(a.mq, "t")], [true, bodies]);
  },
);

test("a running follower that loses a segment leaves the in-sync set, and is made again", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server);
  const [a, , c] = cluster.brokers;
  await fill(a.mq);
  const { path } = c.segments()[1];
  rmSync(path);
  await until(() => existsSync(path));
  await cluster.settled();
  assert.equal(differenceIn(cluster.brokers), undefined);
});

for (const [finder, provoke] of Object.entries({
  "a reader": (cluster) =>
    until(() => codeOf(readAll(cluster.broker(2).mq, "t")).then((code) => code === "acknowledged")),
  async "a new follower"(cluster) {
    await cluster.broker(3).kill();
    cluster.broker(3).wipe();
    await cluster.broker(3).start();
  },
})) {
  test(`a leader whose damage ${finder} meets steps down, and is mended`, SLOW, async () => {
    await using cluster = await startCluster(zookeeper.server);
    const [a] = cluster.brokers;
    const bodies = await fill(a.mq);
    a.spoil("message 120;", Buffer.from("MESSAGE"));
    await provoke(cluster);
    await cluster.until(ledByOtherThan(1));
    await cluster.settled();
    assert.equal(differenceIn(cluster.brokers), undefined);
    assert.deepEqual(await bodiesOf(a.mq, "t"), bodies);
  });
}

test("a leader whose last record claims to be longer than the log is found out", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    brokers: 2,
    replicas: 2,
    minInSync: 1,
    sessionTimeout: "20s",
  });
  const [a, b] = cluster.brokers;
  await b.stop();
  await a.mq.send("t", "first");
  const { written } = (await a.mq.status()).positions;
  await a.mq.send("t", "last");
  const file = openSync(a.segments()[0].path, "r+");
  writeSync(file, Buffer.from([0x10]), 0, 1, written + 2);
  closeSync(file);
  await b.start();
  await until(() => /Broker 2 found a damaged record/.test(a.log));
});

test("a follower's locked memory stays within a few segments while 50 roll", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    brokers: 2,
    replicas: 2,
    warm: true,
    segmentSize: "256KiB",
  });
  const [leader, follower] = cluster.brokers;
  const lockedKiB = ({ process }) =>
    Number(/VmLck:\s*(\d+)/.exec(readFileSync(`/proc/${process.child.pid}/status`, "utf8"))[1]);
  let most = 0;
  for (let count = 0; count < 50; count++) {
    await leader.mq.send("t", new Uint8Array(200_000));
    most = Math.max(most, lockedKiB(follower));
  }
  assert.ok(follower.segments().length >= 50);
  assert.ok(lockedKiB(leader) > 0, "warm-up is on");
  assert.ok(most <= 3 * 256, `${most} KiB were locked`);
  await leader.mq.reassign(0, [2, 1]);
  await cluster.settled();
  await leader.mq.electPreferred();
  await cluster.until(ledBy(2));
  await until(() => lockedKiB(leader) === 0);
});
