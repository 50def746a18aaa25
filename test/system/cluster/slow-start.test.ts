import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { texts } from "../../contract/suite.ts";
import { until } from "../../support/server.ts";
import { SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();
const RETENTION_MS = 1000;

test(
  "jobs, a far timer and an open transaction in an expired segment outlast a start of one broker long before the others",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, {
      segmentSize: "64KiB",
      retention: RETENTION_MS,
      keepUnconsumed: true,
      deleteWhen: "any",
      cleanDelay: 100,
      cleanInterval: 100,
    });
    const mq = cluster.connect();
    await mq.putGroup("jobs", "g");
    const jobs = ["a", "b", "c"];
    for (const job of jobs) await mq.send("jobs", job);
    const timer = await mq.send("later", "timer", { delay: "30d" });
    const prepared = await mq.send("later", "prepared", { prepare: true });
    // With nothing in the active segment, the next cleaner has nothing to write before it deletes.
    const { written } = (await mq.status()).positions;
    await until(async () => (await mq.status()).segments.list.at(-1).offset >= written);
    const first = cluster.broker((await cluster.settled()).shards[0].leader);
    const others = cluster.brokers.filter((broker) => broker !== first);
    // The leader goes last, so it is still in sync, and opens its store as soon as it is back.
    for (const broker of [...others, first]) assert.equal((await broker.stop()).code, 0);

    await first.start();
    // Nothing may happen in this time, in which the segments expire and the cleaner is due many times over.
    await sleep(RETENTION_MS + 1500);
    await Promise.all(others.map((broker) => broker.start()));
    await cluster.settled();

    await mq.clean();
    const page = await mq.receive("jobs", "g", { max: 10 });
    assert.deepEqual(texts(page), jobs, cluster.logs);
    await mq.settle("jobs", "g", { ack: page.messages.map(({ receipt }) => receipt) });
    // Only the jobs held the segment back.
    await until(() => cluster.brokers.every((broker) => broker.segments()[0].base > 0));
    assert.equal((await mq.get(timer.id)).dueAt, timer.dueAt);
    await mq.commit(prepared.id);
    assert.deepEqual(texts(await mq.read("later")), ["prepared"]);
  },
);
