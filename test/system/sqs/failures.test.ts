/** Brokers get `kill -9` under boto3's load. It has one endpoint, so a link stands in for a load balancer. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { scratchDir } from "../../support/server.ts";
import { startLink } from "../cluster/link.ts";
import { sharedZooKeeper, startCluster } from "../cluster/support.ts";
import { assertKept, startLoad } from "./load.ts";
import { SLOW, serveSqs, sqsPortOf, writeKeys } from "./support.ts";

const KILLS = 2;
const LOST_ANSWERS = 5;
/** By default boto3 makes three attempts within 150 ms, which is too few while nothing answers. */
const PERSISTENT = { AWS_MAX_ATTEMPTS: "20" };

const zookeeper = sharedZooKeeper();

/** Loses every answer, and resolves after a few. Those calls have had their effect, and boto3 will repeat them. */
function loseAnswers(link) {
  let lost = 0;
  return new Promise((resolve) => {
    link.dropsAnswer = () => {
      if (++lost === LOST_ANSWERS) resolve();
      return true;
    };
  });
}

test("boto3 rides out kill -9 and a restart: nothing is lost, and FIFO order holds", SLOW, async () => {
  using dir = scratchDir();
  await using parts = new AsyncDisposableStack();
  let server = parts.use(await serveSqs(dir.path));
  const link = parts.use(await startLink(() => server.sqsPort));
  const load = parts.use(startLoad(link.port, PERSISTENT));
  let retries = await load.progress();
  for (let kill = 0; kill < KILLS; kill++) {
    if (kill > 0) await loseAnswers(link);
    await server[Symbol.asyncDispose]();
    link.dropsAnswer = undefined;
    server = parts.use(await serveSqs(dir.path));
    const before = retries;
    retries = await load.progress();
    assert.ok(retries > before, "boto3 did not notice the kill");
  }
  assertKept(await load.finish());
});

const ENTRIES = { "the leader": true, "a follower, which passes its calls on": false };

for (const [entry, isLeader] of Object.entries(ENTRIES)) {
  test(`boto3 rides out a fail-over while it talks to ${entry}`, SLOW, async () => {
    using dir = scratchDir();
    await using cluster = await startCluster(zookeeper.server, { sqsPort: 0, sqsKeys: writeKeys(dir.path) });
    const leader = cluster.broker((await cluster.settled()).shards[0].leader);
    const follower = cluster.brokers.find((broker) => broker !== leader);
    const [leaderPort, followerPort] = [await sqsPortOf(leader.process), await sqsPortOf(follower.process)];
    using link = await startLink(() => (isLeader && leader.process ? leaderPort : followerPort));
    await using load = startLoad(link.port, isLeader ? PERSISTENT : {});
    await load.progress();

    if (isLeader) await loseAnswers(link);
    await leader.kill();
    link.dropsAnswer = undefined;
    await load.progress();
    assertKept(await load.finish());
  });
}
