import assert from "node:assert/strict";
import { test } from "node:test";
import { until } from "../../support/server.ts";
import { leadFromOldCopy } from "../cluster/snapshots.ts";
import { SLOW, sharedZooKeeper, startCluster } from "../cluster/support.ts";
import { bodies, numbered, showsTexts, startExecutable, useBrowser } from "./support.ts";

const zookeeper = sharedZooKeeper();
const openTab = useBrowser();

test("the cluster view follows a cluster as it loses brokers, and knows a lone one", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    shards: 3,
    replicas: 2,
    sessionTimeout: "20s",
  });
  const [a, b, c] = cluster.brokers;
  await using tab = await openTab(c.url, { at: "cluster", refusals: [503] });
  const column = (card, number) => tab.card(card).locator(`td:nth-child(${number})`);
  await showsTexts(column("Brokers", 1), ["1 Controller", "2 ", "3 "]);
  await showsTexts(column("Shards", 2), ["In sync", "In sync", "In sync"]);
  await showsTexts(column("Shards", 3), ["1", "2", "1"]);
  await showsTexts(column("Shards", 7), ["0 B", "0 B", "0 B"]);
  await tab.go("log");
  await tab.card("Commit log of shard 0").waitFor();

  await c.mq.reassign(2, [3, 1]);
  await cluster.until(({ shards }) => shards[2].replicas.join() === "3,1");
  // A new leader opens only while it has enough copies, so broker 3 must serve before broker 1 goes.
  await c.mq.electPreferred();
  await cluster.until(({ shards }) => shards[2].leader === 3, c);
  await until(() => c.mq.topics().catch(() => undefined));
  await a.stop();
  await b.stop();
  await tab.card("Commit log of shard 2").waitFor();
  await tab.go("cluster");
  await showsTexts(column("Shards", 2), ["No leader", "No leader", "Too few copies"]);
  await showsTexts(column("Shards", 4), ["1, 2", "1, 2", "1, 3"]);
  await showsTexts(column("Brokers", 1), ["3 Controller"]);
  await showsTexts(column("Missing", 2), [a.url, b.url]);

  await using lone = await startExecutable();
  await using loneTab = await openTab(lone.url, { at: "cluster" });
  await loneTab.see("This broker runs alone");
});

test("while a shard has no leader, totals are marked partial and no rate is made up", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, {
    brokers: 2,
    replicas: 2,
    minInSync: 1,
    sessionTimeout: "6s",
  });
  const [{ replicas }] = (await cluster.settled()).shards;
  const [leading, other] = replicas.map(cluster.broker);
  await other.mq.sendBatch("orders", bodies(...numbered("m", 3000)));
  await using tab = await openTab(other.url, { refusals: [502, 503] });
  const { page, see } = tab;
  await see("1 topic");
  await showsTexts(tab.card("Throughput").locator("dd"), ["0", "0"]);
  await page.evaluate(() => {
    globalThis.seen = new Set();
    const note = () => globalThis.seen.add(document.body.textContent);
    new MutationObserver(note).observe(document.body, {
      subtree: true,
      childList: true,
      characterData: true,
    });
  });
  await leading.kill();
  await see("Totals are partial: they leave out shard 0");
  await see(/^Partial · /);
  await see(/^1 topic · /);
  await showsTexts(tab.card("Throughput").locator("dd"), ["0", "0"]);
  assert.doesNotMatch(await page.evaluate(() => [...globalThis.seen].join()), /No messages yet|sent\/s-|NaN/);

  await tab.go("cluster");
  await see(leading.url, tab.card("Missing"));
  // The new copy cannot be finished while its broker is frozen.
  await cluster.until(({ controller }) => controller === other.id, other);
  const spare = await cluster.add();
  await spare.start({ sessionTimeout: "20s" });
  await cluster.until(({ brokers }) => brokers.length === 2, other);
  spare.signal("SIGSTOP");
  await other.mq.configure({ replaceAfter: "6s" });
  await see(/to replace a lost copy/, tab.card("Healing and moves"));
  spare.signal("SIGCONT");
  await see("In sync", tab.card("Shards").locator("tbody"));
});

test("a leader that lacks acknowledged writes is shown, with the broker that has them", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { sessionTimeout: "3s" });
  await leadFromOldCopy(cluster);
  await using tab = await openTab(cluster.broker(1).url, { at: "cluster" });
  await tab.see("Leader lacks writes that are on 3", tab.card("Shards"));
});
