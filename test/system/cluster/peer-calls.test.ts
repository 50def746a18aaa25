import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { request } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ELSEWHERE, makeCertificate, NO_PROXIES, startProxy } from "../../support/network.ts";
import { EXECUTABLE, ON_DENO, runCommand, until } from "../../support/server.ts";
import { SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const WAITING_CALLS = 5000;
/** Taking thousands of calls at once keeps a broker busy, which must not pass for its death. */
const sessionTimeout = "20s";

const zookeeper = sharedZooKeeper();

async function withRoles(cluster) {
  const { leader } = (await cluster.settled()).shards[0];
  return { leader: cluster.broker(leader), follower: cluster.brokers.find(({ id }) => id !== leader) };
}

test("5,000 long polls through a follower hold up neither its copying nor its sends", SLOW, async () => {
  await using cluster = await startCluster(zookeeper.server, { minInSync: 3, sessionTimeout });
  const { leader, follower } = await withRoles(cluster);
  const mq = cluster.connect({ retryFor: 0 }, [follower.url]);
  await mq.putTopic("idle", { queues: 1 });
  await mq.putGroup("busy", "g");
  const polls = Promise.allSettled(
    Array.from({ length: WAITING_CALLS }, () => mq.read("idle", { offset: 0, wait: "100s" })),
  );
  // Each poll that has been passed on is a connection to the leader.
  await until(() => readdirSync(`/proc/${leader.process.child.pid}/fd`).length > WAITING_CALLS || sleep(50));

  await leader.mq.send("busy", "straight");
  await mq.send("busy", "passed on");
  const { messages } = await mq.receive("busy", "g", { max: 2, wait: "20s" });
  const { failed } = await mq.settle("busy", "g", { ack: messages.map(({ receipt }) => receipt) });
  assert.deepEqual([messages.length, failed], [2, []]);

  await mq.send("idle", "wake");
  const outcomes = (await polls).map(({ value, reason }) => reason?.message ?? value.messages[0]?.text());
  assert.deepEqual([...new Set(outcomes)], ["wake"]);
});

test(
  "sends to 600 topics through a follower do not queue ahead of the copying that they wait for",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, { minInSync: 3, sessionTimeout });
    const { leader, follower } = await withRoles(cluster);
    const topics = Array.from({ length: 600 }, (_, index) => `t${index}`);
    for (let at = 0; at < topics.length; at += 50)
      await Promise.all(topics.slice(at, at + 50).map((topic) => follower.mq.putTopic(topic, { queues: 1 })));
    // Not by `fetch`, which on Bun would make only 256 of them at once.
    const sends = topics.map(
      (topic) =>
        new Promise((resolve, reject) =>
          request(`${follower.url}/v1/topics/${topic}/messages`, { method: "POST" }, (answer) =>
            resolve(answer.resume().statusCode),
          )
            .on("error", reject)
            .end("x"),
        ),
    );
    assert.deepEqual([...new Set(await Promise.all(sends))], [201]);
    assert.equal((await leader.mq.cluster()).shards[0].inSync.length, 3);
  },
);

for (const scheme of ["http", "https"]) {
  test(`brokers on Bun and Deno call each other over ${scheme} without the proxy`, SLOW, async () => {
    using proxy = await startProxy();
    await using cluster = await startCluster(zookeeper.server, { brokers: 0, shards: 3, sessionTimeout });
    const tls = makeCertificate(cluster.path, "broker");
    const trust = { NODE_EXTRA_CA_CERTS: tls.tlsCert };
    const variables = Object.entries({ ...proxy.env, ...trust }).map(
      ([name, value = ""]) => `${name}=${value}`,
    );
    cluster.commandOf = (id) => ["env", ...variables, ...(id === 2 ? ON_DENO : [EXECUTABLE])];
    for (let count = 0; count < 3; count++) {
      const broker = await cluster.add();
      await broker.start({
        advertise: `${scheme}://${ELSEWHERE}:${broker.port}`,
        ...(scheme === "https" && tls),
      });
    }
    const run = ({ port }, ...args) =>
      runCommand([...args, "--json", "--url", `${scheme}://127.0.0.1:${port}`], {
        env: { ...NO_PROXIES, ...trust },
      });

    for (const broker of cluster.brokers) {
      // The lag comes from each shard's leader, and a copy is in sync only if it reaches that leader.
      await until(async () => {
        assert.deepEqual(proxy.asked, []);
        const { shards = [] } = JSON.parse((await run(broker, "cluster")).stdout || "{}");
        return shards.filter(({ inSync, lag }) => inSync.length === 3 && lag).length === 3;
      });
    }
    for (const broker of cluster.brokers) {
      for (const args of [
        ["send", "t", "x"],
        ["topics"],
        ["backup", join(cluster.path, `copy-${broker.id}`), "--shard", "0"],
      ]) {
        const { code, stderr } = await run(broker, ...args);
        assert.equal(code, 0, stderr);
      }
    }
    assert.deepEqual(proxy.asked, []);
  });
}
