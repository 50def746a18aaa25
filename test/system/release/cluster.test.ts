/** A cluster that a release wrote, in its brokers' stores and in ZooKeeper, goes on under today's code. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { runCommand, until } from "../../support/server.ts";
import { bodiesOf, differenceIn, SLOW, sharedZooKeeper, startCluster } from "../cluster/support.ts";
import { builtReleases, today } from "./releases.ts";
import { assertAgrees, reportOf } from "./report.ts";
import { carryOn, writeWork } from "./work.ts";

const SHARDS = [0, 1];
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
    return { settings, replicas, placed: await mq.clusterGroups(), ...(await reportOf(mq, ledger)) };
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
}
