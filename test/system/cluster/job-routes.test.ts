import assert from "node:assert/strict";
import { test } from "node:test";
import { seriesOf } from "../../support/metrics.ts";
import { until } from "../../support/server.ts";
import { SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

test(
  "any broker answers for jobs and schedules and names the leader, which alone counts them",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, {
      brokers: 2,
      replicas: 2,
      sessionTimeout: "20s",
    });
    const { mq } = cluster.broker(1);
    await mq.putGroup("t", "g", { maxLeased: 1 });
    const { id } = await mq.send("t", "x");
    await mq.receive("t", "g", { worker: "w" });
    await mq.putSchedule("t", "hourly", { every: "1h", body: "x" });
    await mq.putSchedule("u", "fast", { every: "100ms", body: "x" });
    await until(async () => (await mq.topic("u")).messages > 0);
    await mq.deleteSchedule("u", "fast");

    const ask = (path) =>
      Promise.all(
        cluster.brokers.map(async ({ url }) => {
          const response = await fetch(`${url}/v1/topics/t${path}`);
          return {
            status: response.status,
            leader: response.headers.get("keelmq-leader"),
            text: await response.text(),
          };
        }),
      );
    const [{ leader }] = await ask("");
    assert.ok(leader);
    for (const path of [
      `/groups/g/jobs/${id}?wait=10ms`,
      "/groups/g/jobs?state=leased",
      "/schedules/hourly",
    ]) {
      const [first, second] = await ask(path);
      assert.deepEqual([first.status, first.leader], [200, leader], path);
      assert.deepEqual(second, first, path);
    }

    const scrapes = await Promise.all(cluster.brokers.map(seriesOf));
    const sumOf = (name) => scrapes.reduce((sum, series) => sum + (series.get(`keelmq_${name}`) ?? 0), 0);
    const ofGroup = ["workers", "at_limit"].map((name) => `group_${name}{topic="t",group="g"}`);
    assert.deepEqual(["schedules", ...ofGroup].map(sumOf), [1, 1, 1]);
    assert.equal(sumOf("schedule_firings_total"), (await mq.topic("u")).messages);
  },
);
