import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promtool } from "../../../scripts/outside-tools.ts";
import { run } from "../../../scripts/project.ts";
import { freePort } from "../../../scripts/serving.ts";
import { connect } from "../../../src/client/index.ts";
import { metricsOf } from "../../../src/http/metrics.ts";
import { seriesOf } from "../../support/metrics.ts";
import { ROOT, scratchDir, serve, startBroker } from "../../support/server.ts";
import { SLOW, sharedZooKeeper, startCluster } from "../cluster/support.ts";

const zookeeper = sharedZooKeeper();
const PROMTOOL = promtool();
const ALERTS = join(ROOT, "deploy/alerts.yml");

const familyOf = (name) => name.replace(/_(bucket|sum|count)$/, "");

function checkMetrics(input) {
  const { status, stdout, stderr } = spawnSync(PROMTOOL, ["check", "metrics"], { input, encoding: "utf8" });
  assert.equal(status, 0, stdout + stderr);
}

test(
  "promtool passes the metrics, alone and in a cluster, and the alerts and docs name them rightly",
  SLOW,
  async () => {
    using dir = scratchDir();
    const sqsPort = await freePort();
    await using server = await serve(["--dir", dir.path, "--sqs-port", `${sqsPort}`]);
    await using mq = connect(server.url);
    const scrape = async (url = server.url) => (await fetch(`${url}/metrics`)).text();
    checkMetrics(await scrape());
    await mq.send("orders", "x");
    await mq.receive("orders", "billing");
    await assert.rejects(mq.topic("missing"));
    const refused = await fetch(`http://127.0.0.1:${sqsPort}/?Action=GetQueueUrl&QueueName=missing`);
    assert.match(await refused.text(), /NonExistentQueue/);
    const text = await scrape();
    checkMetrics(text);

    await using cluster = await startCluster(zookeeper.server, {
      brokers: 2,
      replicas: 2,
      sessionTimeout: "20s",
    });
    await cluster.broker(1).mq.send("orders", "x");
    const ofCluster = await Promise.all(cluster.brokers.map(({ url }) => scrape(url)));
    for (const each of ofCluster) checkMetrics(each);

    const series = [text, ...ofCluster].join("\n").match(/^keelmq_\w+/gm);
    const served = new Set(series.map(familyOf));
    const namedIn = (file) =>
      new Set(
        readFileSync(file, "utf8")
          .match(/\bkeelmq_\w+/g)
          .map(familyOf),
      );
    assert.deepEqual([...namedIn(ALERTS).difference(served)], []);
    assert.deepEqual([...namedIn(join(ROOT, "docs/metrics.md"))].sort(), [...served].sort());
  },
);

test("a change of leader lowers no counter, and counts nothing twice", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    brokers: 2,
    replicas: 2,
    sessionTimeout: "20s",
  });
  const { leader } = (await cluster.settled()).shards[0];
  const [old, next] = [cluster.broker(leader), cluster.broker(3 - leader)];
  // The follower passes these on.
  const { mq } = next;
  await mq.sendBatch("t", [{ body: "fails" }, { body: "outlives its leader" }]);
  const [failed, held] = (await mq.receive("t", "g", { max: 2, lease: "10m" })).messages;
  await mq.settle("t", "g", { dead: [{ receipt: failed.receipt }] });
  await assert.rejects(mq.group("t", "missing"));
  const before = await seriesOf(old);

  await mq.reassign(0, [3 - leader, leader]);
  await cluster.until(({ shards: [shard] }) => shard.replicas[0] !== leader && !shard.movingTo);
  await mq.electPreferred();
  await cluster.until(({ shards: [shard] }) => shard.leader === 3 - leader);
  await mq.settle("t", "g", { ack: [held.receipt] });

  const after = await Promise.all([old, next].map(seriesOf));
  for (const [name, value] of before)
    if (/^\w+_(total|bucket|sum|count)\b/.test(name) && !name.includes("topic="))
      assert.ok(after[0].get(name) >= value, name);
  for (const [name, values] of Object.entries({
    keelmq_sent_messages_total: [2, 0],
    keelmq_acknowledged_messages_total: [0, 1],
    keelmq_dead_lettered_messages_total: [1, 0],
    keelmq_wait_duration_seconds_count: [2, 0],
    keelmq_run_duration_seconds_count: [1, 0],
    'keelmq_group_failed_attempts_total{topic="t",group="g"}': [undefined, 0],
    'keelmq_http_errors_total{operation="group",code="group_not_found",status="404"}': [undefined, 1],
  }))
    assert.deepEqual([after[0].get(name), after[1].get(name)], values, name);
});

test("quotes, backslashes and line breaks stay inside a label", async () => {
  await using broker = await startBroker();
  const { mq } = broker;
  await mq.putGroup("t", "g");
  // No broker takes such a name, and the format must not depend on that.
  const name = 'a"} 1\nkeelmq_forged{b="\\';
  const text = await metricsOf({
    cluster: () => mq.cluster(),
    status: () => mq.status(),
    topics: async () => [{ ...(await mq.topic("t")), name }],
    groups: async () => [{ ...(await mq.group("t", "g")), name }],
  });
  checkMetrics(text);
  assert.doesNotMatch(text, /^keelmq_forged/m);
  assert.ok(text.includes(String.raw`keelmq_group_paused{topic="t",group="a\"} 1\nkeelmq_forged{b=\"\\"} 0`));
});

test("the example alerts are valid, and fire when they should", () => {
  assert.match(run([PROMTOOL, "check", "rules", ALERTS]), /SUCCESS: \d+ rules/);
  assert.match(run([PROMTOOL, "test", "rules", join(ROOT, "test/system/tools/alert-cases.yml")]), /SUCCESS/);
});
