/** A cluster that a release wrote, in its brokers' stores and in ZooKeeper, goes on under today's code. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { Random } from "../../simulation/random.ts";
import { runCommand, until } from "../../support/server.ts";
import { Load } from "../cluster/load.ts";
import {
  bodiesOf,
  differenceIn,
  retireLog,
  SLOW,
  sharedZooKeeper,
  startCluster,
} from "../cluster/support.ts";
import { builtReleases, today } from "./releases.ts";
import { assertAgrees, reportOf } from "./report.ts";
import { carryOn, expireOldWork, writeOldWork, writeWork } from "./work.ts";

const SHARDS = [0, 1];
const LOAD_PAUSE_MS = 20;
const zookeeper = sharedZooKeeper();

/** Three brokers of the release that hold work, and that release's client. */
async function releasedCluster(release, parts) {
  const versions = new Map();
  const cluster = parts.use(
    await startCluster(zookeeper.server, {
      shards: SHARDS.length,
      sessionTimeout: "20s",
      commandOf: (id) => (versions.get(id) ?? release).command,
    }),
  );
  const mq = parts.use((await release.load("./client")).connect(cluster.brokers.map(({ url }) => url)));
  await mq.configure({ retention: "30d" });
  for (const broker of cluster.brokers)
    await until(async () => (await broker.mq.status()).retentionMs === 30 * 86_400_000);
  const ledger = await writeWork(mq);
  const groupCount = (await mq.groups()).length;
  await until(async () => (await mq.clusterGroups()).length === groupCount);
  const describe = async () => {
    const { settings, shards } = await cluster.settled();
    const replicas = shards.map((shard) => shard.replicas);
    const report = await reportOf(mq, ledger);
    // Only what every version says of a topic or a group, since a shard may go back to a leader that says less.
    const topics = report.topics.map(({ name, queues }) => ({ name, queues }));
    const groups = report.groups.map(({ timeout, maxLeased, perKey, rate, keyRate, ...known }) => known);
    return { settings, replicas, placed: await mq.clusterGroups(), ...report, topics, groups };
  };
  return { cluster, versions, mq, ledger, describe };
}

async function assertSoundCopies(cluster) {
  await cluster.settled();
  for (const shard of SHARDS) assert.equal(differenceIn(cluster.brokers, shard), undefined);
  for (const broker of cluster.brokers) await broker.stop();
  for (const directory of cluster.brokers.flatMap((broker) =>
    SHARDS.map((shard) => broker.shardDir(shard)),
  )) {
    const { code, stdout, stderr } = await runCommand(["verify", "--dir", directory]);
    assert.equal(code, 0, stdout + stderr);
  }
}

for (const release of builtReleases()) {
  test(`a cluster of ${release.name} that is stopped whole starts under today's code`, SLOW, async () => {
    await using parts = new AsyncDisposableStack();
    const { cluster, versions, mq, ledger, describe } = await releasedCluster(release, parts);
    const before = await describe();
    await Promise.all(cluster.brokers.map((broker) => broker.stop()));
    for (const { id } of cluster.brokers) versions.set(id, today);
    await Promise.all(cluster.brokers.map((broker) => broker.start()));
    assertAgrees(before, await describe());
    await carryOn(mq, ledger);
    await assertSoundCopies(cluster);
  });

  test(
    `a cluster of ${release.name} is upgraded a broker at a time, and can turn back half-way`,
    SLOW,
    async () => {
      await using parts = new AsyncDisposableStack();
      const { cluster, versions, mq, ledger, describe } = await releasedCluster(release, parts);
      const sent = [];
      const replace = async (id, version) => {
        const before = await describe();
        await cluster.broker(id).stop();
        versions.set(id, version);
        await cluster.broker(id).start();
        await cluster.settled(cluster.broker(id));
        // Each shard's first replica leads, so each version leads the other at some step.
        await mq.electPreferred();
        for (const broker of cluster.brokers)
          await cluster.until(
            ({ shards }) => shards.every(({ leader, replicas }) => leader === replicas[0]),
            broker,
          );
        assertAgrees(before, await describe());
        for (const broker of cluster.brokers) {
          sent.push(`message ${sent.length}`);
          await cluster.connect({}, [broker.url]).send("rolling", sent.at(-1));
        }
      };
      await replace(1, today);
      await carryOn(mq, ledger);
      await replace(1, release);
      for (const id of [2, 3, 1]) await replace(id, today);
      assert.deepEqual(await bodiesOf(mq, "rolling"), sent);

      await mq.reassign(0, [3, 2, 1]);
      await cluster.until(({ shards }) => shards[0].replicas[0] === 3);
      await assertSoundCopies(cluster);
    },
  );

  test(
    `under load, ${release.name} is upgraded half-way, turned back and upgraded, and loses nothing`,
    SLOW,
    async () => {
      await using parts = new AsyncDisposableStack();
      const versions = new Map();
      const cluster = parts.use(
        await startCluster(zookeeper.server, {
          shards: SHARDS.length,
          sessionTimeout: "20s",
          commandOf: (id) => (versions.get(id) ?? release).command,
        }),
      );
      const { brokers } = cluster;
      const { connect } = await release.load("./client");
      const connectOld = (options, urls = brokers.map(({ url }) => url)) => parts.use(connect(urls, options));
      const random = new Random(1);
      const loads = Object.entries({ old: connectOld, new: cluster.connect }).map(
        ([topic, connect]) =>
          new Load({ brokers, connect }, topic, (count) => random.below(count), LOAD_PAUSE_MS),
      );
      const stopLoads = () => Promise.all(loads.map((load) => load.stop()));
      parts.defer(stopLoads);
      for (const load of loads) await load.start();

      const settledCounts = () => loads.map(({ history }) => history.settled.size);
      const replace = async (id, version) => {
        const broker = cluster.broker(id);
        assert.equal((await broker.stop()).code, 0);
        versions.set(id, version);
        await broker.start();
        await cluster.until(
          ({ shards }) => shards.every(({ inSync }) => inSync.length === brokers.length),
          broker,
        );
        // Each shard's first replica leads, so each version leads the other at some step.
        await broker.mq.electPreferred();
        await cluster.until(
          ({ shards }) => shards.every(({ leader, replicas }) => leader === replicas[0]),
          broker,
        );
        const before = settledCounts();
        await until(() => settledCounts().every((count, index) => count > before[index] + 20));
      };
      for (const id of [1, 2]) await replace(id, today);
      for (const id of [2, 1]) await replace(id, release);
      for (const id of [3, 2, 1]) await replace(id, today);

      await stopLoads();
      await until(
        async () =>
          (await brokers[0].mq.status()).held.delayed ===
          loads.reduce((sum, { history }) => sum + history.farTimers.size, 0),
      );
      for (const load of loads) assert.deepEqual(await load.violations(), [], cluster.logs);
      await assertSoundCopies(cluster);
    },
  );

  test(
    `beside a broker of ${release.name} nothing is archived or erased, and after the upgrade all of it is`,
    SLOW,
    async () => {
      const versions = new Map();
      await using cluster = await startCluster(zookeeper.server, {
        brokers: 2,
        replicas: 2,
        sessionTimeout: "20s",
        segmentSize: "64KiB",
        cleanPause: 0,
        transactionTimeout: "7d",
        commandOf: (id) => (versions.get(id) ?? release).command,
      });
      await using released = (await release.load("./client")).connect(cluster.brokers.map(({ url }) => url));
      const [a, b] = cluster.brokers;
      const replace = async (broker, version, leader) => {
        await broker.stop();
        versions.set(broker.id, version);
        await broker.start();
        await cluster.settled(broker);
        await released.reassign(0, [leader, 3 - leader]);
        await cluster.until(({ shards }) => shards[0].replicas[0] === leader);
        await released.electPreferred();
        for (const each of [a, b]) await cluster.until(({ shards }) => shards[0].leader === leader, each);
        await cluster.settled();
      };
      const old = await writeOldWork(released);
      await released.configure({ retention: "1s" });
      await expireOldWork(released);
      const timer = await released.send("later", "new timer", { delay: "20h" });
      const calls = [
        (mq) => mq.putTopic("later", { retention: "forever" }),
        (mq) => mq.purge("old"),
        (mq) => mq.erase("old", { key: "gone" }),
      ];
      const assertHeld = async () => {
        const held = await Promise.all([old.timer, timer].map(({ id }) => a.mq.get(id)));
        assert.deepEqual(
          held.map((message) => message.text()),
          ["old timer", "new timer"],
        );
        assert.equal((await a.mq.transactions())[0].id, old.prepared.id);
        assert.equal((await a.mq.dead("copied", "g")).messages[0].lastError, "bad long ago");
        assert.equal((await a.mq.group("copied", "g")).retrying, 1);
      };

      for (const leader of [b.id, a.id]) {
        await replace(a, today, leader);
        for (const call of calls)
          await assert.rejects(call(a.mq), {
            code: "unsupported_format",
            message: /upgrade (and start )?every/,
          });
        for (const { messages } of await a.mq.topics()) assert.notEqual(messages, null);
        const bounded = a.mq.seek("copied", "g", { to: "latest", maxSkipped: 0 });
        await assert.rejects(bounded, { code: "more_than_expected" });
      }
      const { written } = (await a.mq.status()).positions;
      for (let count = 0; count < 14; count++) await a.mq.send("old", "x".repeat(10_000));
      await until(async () => {
        const { list } = (await a.mq.status()).segments;
        return list.every(({ offset, expiresAt }) => offset >= written || expiresAt < Date.now());
      });
      await a.mq.clean();
      assert.ok((await a.mq.status()).positions.start < written);
      assert.deepEqual([a.archiveFiles(), b.archiveFiles()], [[], []]);
      await assertHeld();

      await replace(a, release, a.id);
      await assertHeld();
      await replace(b, today, a.id);
      await replace(a, today, a.id);
      for (const call of calls) await call(b.mq);
      await retireLog(a.mq);
      await replace(a, today, b.id);
      assert.notDeepEqual(b.archiveFiles(), []);
      await assertHeld();
      await a.mq.commit(old.prepared.id);
      assert.deepEqual(await a.mq.redrive("copied", "g"), { redriven: 1 });
      const [job] = (await a.mq.receive("copied", "g", { max: 1 })).messages;
      assert.equal(job.text(), "old dead");
    },
  );
}
