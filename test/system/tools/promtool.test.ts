import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { promtool } from "../../../scripts/outside-tools.ts";
import { run } from "../../../scripts/project.ts";
import { connect } from "../../../src/client/index.ts";
import { metricsOf } from "../../../src/http/metrics.ts";
import { ROOT, scratchDir, serve, startBroker } from "../../support/server.ts";
import { SLOW, sharedZooKeeper, startCluster } from "../cluster/support.ts";

const zookeeper = sharedZooKeeper();
const PROMTOOL = promtool();
const ALERTS = join(ROOT, "deploy/alerts.yml");

function checkMetrics(input) {
  const { status, stdout, stderr } = spawnSync(PROMTOOL, ["check", "metrics"], { input, encoding: "utf8" });
  assert.equal(status, 0, stdout + stderr);
}

test(
  "promtool passes the metrics, alone and in a cluster, and the alerts and docs name them rightly",
  SLOW,
  async () => {
    using dir = scratchDir();
    await using server = await serve(["--dir", dir.path]);
    await using mq = connect(server.url);
    const scrape = async (url = server.url) => (await fetch(`${url}/metrics`)).text();
    checkMetrics(await scrape());
    await mq.send("orders", "x");
    await mq.receive("orders", "billing");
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

    const served = new Set([text, ...ofCluster].join("\n").match(/^keelmq_\w+/gm));
    const namedIn = (file) => new Set(readFileSync(file, "utf8").match(/\bkeelmq_\w+/g));
    assert.deepEqual([...namedIn(ALERTS).difference(served)], []);
    assert.deepEqual([...namedIn(join(ROOT, "docs/metrics.md"))].sort(), [...served].sort());
  },
);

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
