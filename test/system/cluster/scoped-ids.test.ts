/** How a cluster finds out whose an id is, for a token that is for only some topics. */
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Grant } from "../../../src/access/grant.ts";
import { restrict } from "../../../src/access/restricted.ts";
import { scratchDir } from "../../support/server.ts";
import { builtReleases, today } from "../release/releases.ts";
import { openMembers, SLOW, sharedZooKeeper, startCluster } from "./support.ts";

/** New topics take the two shards in turn. */
const TOPICS = ["mine-0", "mine-1", "other-0", "other-1"];
const ENDINGS = [
  ["commit", { prepare: true }, "transaction_not_found"],
  ["rollback", { prepare: true }, "transaction_not_found"],
  ["cancel", { delay: "1h" }, "message_not_found"],
];
const zookeeper = sharedZooKeeper();

test("a token for some topics ends its own messages, and no others, without any listing", SLOW, async () => {
  await using parts = new AsyncDisposableStack();
  const members = await openMembers(zookeeper.server, parts, { shards: 2, replicas: 2 });
  for (const topic of TOPICS) await members[0].putTopic(topic, { queues: 1 });
  assert.deepEqual(
    await Promise.all(TOPICS.map((topic) => members[0].shardMap.shardOf(topic))),
    [0, 1, 0, 1],
  );
  let listings = 0;
  for (const shard of [0, 1]) {
    const leader = members.map(({ shardMap }) => shardMap.led(shard)).find(Boolean);
    const list = leader.transactions.bind(leader);
    leader.transactions = () => {
      listings++;
      return list();
    };
  }

  // Through both members, so that each shard is asked once in its leader's process and once over the network.
  for (const member of members) {
    const view = restrict(member, new Grant(["send"], ["mine-*"]));
    for (const topic of TOPICS) {
      for (const [end, options, code] of ENDINGS) {
        const { id } = await member.send(topic, "x", options);
        if (topic.startsWith("other")) await assert.rejects(view[end](id), { code });
        else assert.deepEqual(await view[end](id), await view[end](id), `${end} on ${topic}, and its repeat`);
      }
    }
  }
  assert.equal(listings, 0);
  const open = await members[0].transactions();
  assert.deepEqual(
    [open.length, open.every(({ topic }) => topic.startsWith("other")), listings],
    [8, true, 2],
  );
});

for (const release of builtReleases()) {
  test(`the same is allowed and refused where a broker of ${release.name} leads a shard`, SLOW, async () => {
    using dir = scratchDir();
    const tokenFile = join(dir.path, "tokens");
    writeFileSync(tokenFile, "t-mine send mine-*\n");
    await using cluster = await startCluster(zookeeper.server, {
      ...{ brokers: 2, replicas: 2, shards: 2, sessionTimeout: "20s", token: "t-root", tokenFile },
      commandOf: (id) => (id === 1 ? release : today).command,
    });
    await cluster.until(({ shards }) => new Set(shards.map(({ leader }) => leader)).size === 2);
    const root = cluster.connect();
    for (const topic of TOPICS) await root.putTopic(topic, { queues: 1 });
    for (const { url } of cluster.brokers) {
      const limited = cluster.connect({ token: "t-mine" }, [url]);
      for (const topic of TOPICS) {
        for (const [end, options, code] of ENDINGS) {
          const { id } = await root.send(topic, "x", options);
          if (topic.startsWith("other")) await assert.rejects(limited[end](id), { code });
          else await limited[end](id);
        }
      }
    }
    const { held } = await root.status();
    assert.deepEqual([held.prepared, held.delayed], [8, 4]);
  });
}
