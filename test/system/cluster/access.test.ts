import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { scratchDir, until } from "../../support/server.ts";
import { SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

test(
  "the broker that checks a token logs its acts, and ends its polls when it is revoked",
  SLOW,
  async () => {
    using dir = scratchDir();
    const tokenFile = join(dir.path, "tokens");
    writeFileSync(tokenFile, "t-ops name=ops\n");
    const settings = { brokers: 2, replicas: 2, sessionTimeout: "20s", token: "t-root", tokenFile };
    await using cluster = await startCluster(zookeeper.server, settings);
    const { shards } = await cluster.settled();
    const follower = cluster.brokers.find(({ id }) => id !== shards[0].leader);
    const call = (method, path, body = undefined) =>
      fetch(`${follower.url}/v1/topics/${path}`, {
        method,
        body,
        headers: { authorization: "Bearer t-ops" },
      });
    await follower.mq.send("doomed", "x");
    assert.equal((await call("DELETE", "doomed")).status, 200);

    const poll = call("POST", "t/groups/g/receive", '{"wait":"5m"}');
    await until(async () => (await follower.mq.groups()).length === 1);
    writeFileSync(tokenFile, "t-new\n");
    follower.signal("SIGHUP");
    assert.deepEqual(await (await poll).json(), { messages: [] });
    assert.equal((await call("GET", "t")).status, 401);

    await until(() => follower.log.includes("Refused"));
    assert.match(follower.log, /deleteTopic {"topic":"doomed"} by the token "ops"/);
    assert.equal(cluster.logs.match(/deleteTopic/g).length, 1);
  },
);

test("a broker that has yet to join tells another site's EventSource to try again", SLOW, async () => {
  const origin = "https://app.example";
  await using cluster = await startCluster(zookeeper.server, { brokers: 0, allowOrigin: origin });
  // Nothing listens on the port of a broker that was never started.
  const [broker, absent] = [await cluster.add(), await cluster.add()];
  broker.launch({ zookeeper: `127.0.0.1:${absent.port}` });
  const ask = (headers) => fetch(`${broker.url}/v1/topics/t/events`, { headers });
  const answer = await until(() => ask({ origin, accept: "text/event-stream" }).catch(() => undefined));
  assert.deepEqual([answer.status, answer.headers.get("access-control-allow-origin")], [200, origin]);
  assert.match(await answer.text(), /^event: problem\ndata: .*no_zookeeper/);
  assert.equal((await ask({})).status, 503);
});
