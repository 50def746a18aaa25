/** RocketMQ's Java client, unmodified, against three compiled brokers on a real ZooKeeper. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { sharedZooKeeper, startCluster } from "../cluster/support.ts";
import { startDriver } from "./programs.ts";

const zookeeper = sharedZooKeeper();
const onEachTopic = (...names) => ["a", "b", "c"].flatMap((topic) => names.map((name) => `${topic} ${name}`));

test("a Java client follows its topics' leaders through a kill -9, and loses nothing", {
  timeout: 300_000,
}, async () => {
  // The 4.9 client would wait 30 s for each pull that the dead leader held.
  await using driver = startDriver("Java 5.3.3");
  await using cluster = await startCluster(zookeeper.server, {
    shards: 3,
    rocketmqPort: 0,
    delayLevels: "100ms 3s",
  });
  const addresses = cluster.brokers.map(({ process }) => /clients on (\S+)/.exec(process.output.stdout)[1]);
  const contact = { nameServer: addresses.join(";"), brokerAddress: addresses[0] };
  const brokerNames = await driver.ask({ do: "before-kill", ...contact });
  assert.deepEqual(brokerNames.error ?? brokerNames.sort(), ["broker-a", "broker-a-1", "broker-a-2"]);

  const { shards } = await cluster.until(({ shards }) =>
    shards.every(({ leader, inSync }) => leader !== null && inSync.length > 1),
  );
  await cluster.broker(shards.find(({ id }) => id === 1).leader).kill();
  assert.deepEqual(await driver.ask({ do: "after-kill" }), {
    lost: [],
    retried: onEachTopic("early", "late", "waiting"),
    dead: onEachTopic("hopeless"),
  });

  // Each shard has a retry topic and a dead-letter topic of the same name.
  const mq = cluster.connect();
  const topics = await mq.topics({ prefix: "%" });
  assert.deepEqual(
    topics.map(({ name, queues }) => `${name} ${queues.map(({ queue }) => queue)}`),
    ["%DLQ%shop 0,1,2", "%RETRY%shop 0,1,2"],
  );
  const groups = (await mq.groups()).filter(({ name }) => name === "shop");
  assert.deepEqual(
    groups.map(({ topic, dead }) => `${topic} ${dead > 0}`),
    ["%RETRY%shop false", "a true", "b true", "c true"],
  );
  assert.match((await mq.read("%DLQ%shop")).messages[0].text(), /hopeless/);
});
