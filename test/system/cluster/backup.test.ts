import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { open } from "../../../src/index.ts";
import { runCommand } from "../../support/server.ts";
import { bodiesOf, SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

test("a shard is backed up through any broker, as a store that a lone broker serves", SLOW, async () => {
  const token = "token-for-everything";
  const settings = { brokers: 2, replicas: 2, shards: 2, sessionTimeout: "20s", token };
  await using cluster = await startCluster(zookeeper.server, settings);
  const [a, b] = cluster.brokers;
  await a.mq.send("mail", "on shard 0");
  const bodies = ["a", "b", "c"].map((letter) => letter.repeat(600_000));
  const ids = [];
  for (const body of bodies) ids.push((await a.mq.send("orders", body)).id);
  assert.match(ids[0], /^0001/);
  const [first] = (await a.mq.receive("orders", "billing", { max: 1 })).messages;
  await a.mq.settle("orders", "billing", { ack: [first.receipt] });
  const backUp = async (name, urls, ...flags) => {
    const dir = join(cluster.path, name);
    return { dir, ...(await runCommand(["backup", dir, "--url", urls.join(), "--token", token, ...flags])) };
  };

  const unnamed = await backUp("unnamed", [a.url]);
  assert.match(unnamed.stderr, /has 2 shards, and a backup holds one.*--shard/);
  assert.deepEqual([unnamed.code, existsSync(unnamed.dir)], [2, false]);
  assert.match((await backUp("third", [a.url], "--shard", "2")).stderr, /no shard 2.*from 0 to 1/);

  assert.equal((await a.mq.cluster()).shards[1].leader, b.id);
  for (const [name, urls] of Object.entries({ follower: [a.url], leader: [a.url, b.url] })) {
    const { dir, code, stderr } = await backUp(name, urls, "--shard", "1");
    assert.equal(code, 0, stderr);
    await using lone = await open(dir);
    assert.deepEqual(
      (await lone.topics()).map((topic) => topic.name),
      ["orders"],
    );
    assert.deepEqual(await bodiesOf(lone, "orders"), bodies);
    assert.equal((await lone.get(ids[1])).text(), bodies[1]);
    assert.equal((await lone.group("orders", "billing")).lag, 2);
    assert.equal((await lone.send("orders", "since")).offset, 3);
  }
});
