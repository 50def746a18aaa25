/** What a program sees of a cluster through `open`, beyond the contract suite. */
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { placementPath } from "../../../src/cluster/placements.ts";
import { refused } from "../../contract/suite.ts";
import { until } from "../../support/server.ts";
import { openMembers, readAll, SLOW, sharedZooKeeper } from "./support.ts";

const zookeeper = sharedZooKeeper();
const MOST_UNANSWERED = 100;
const SHAPE = { shards: 1, replicas: 3 };

test(
  "unawaited sends from one buffer keep their bytes and order while the leader changes",
  SLOW,
  async () => {
    await using parts = new AsyncDisposableStack();
    const members = await openMembers(zookeeper.server, parts, SHAPE);
    const leader = async () => (await members[0].cluster()).shards[0].leader;
    const buffer = new Uint32Array(1);
    const sends = members.map(() => []);
    let isRunning = true;
    // One member loses the lead, one gains it, and one passes its sends on throughout.
    const senders = members.map(async (member, index) => {
      for (let n = 0; isRunning; n++) {
        buffer[0] = n;
        const topic = `t${index}`;
        const send = n % 20 === 9 ? member.sendBatch(topic, [{ body: buffer }]) : member.send(topic, buffer);
        sends[index].push(send.then(() => n).catch(({ code }) => code));
        if (n % 2 === 0) await Promise.all([sleep(1), sends[index][n - MOST_UNANSWERED]]);
      }
    });
    parts.defer(() => {
      isRunning = false;
    });
    for (const replicas of [
      [2, 1, 3],
      [1, 2, 3],
    ]) {
      await members[0].reassign(0, replicas);
      while ((await leader()) !== replicas[0]) await members[0].electPreferred().then(() => sleep(50));
      await until(async () => (await Promise.all(sends.map((each) => each.at(-1)))).every(Number.isInteger));
    }
    isRunning = false;
    await Promise.all(senders);
    for (const [index, member] of members.entries()) {
      const outcomes = await Promise.all(sends[index]);
      const stored = (await readAll(member, `t${index}`)).map(({ body }) => Buffer.from(body).readUInt32LE());
      const kept = new Set(stored);
      const isExpected = (n) => outcomes[n] === n || (outcomes[n] === "outcome_unknown" && kept.has(n));
      assert.deepEqual(stored, [...outcomes.keys()].filter(isExpected));
    }
  },
);

test(
  "a member refuses sends while too many bytes wait for their answers, and then takes more",
  SLOW,
  async () => {
    await using parts = new AsyncDisposableStack();
    const [, follower] = await openMembers(zookeeper.server, parts, {
      shards: 1,
      replicas: 2,
      maxPending: "1MiB",
    });
    const body = new Uint8Array(1 << 20);
    const sends = Array.from({ length: 100 }, () => follower.send("t", body).catch(({ code }) => code));
    await refused(follower.sendBatch("t", [{ body }]), "overloaded");
    const taken = (await Promise.all(sends)).filter((outcome) => outcome !== "overloaded").length;
    assert.ok(taken >= 2 && taken < 25, `${taken} were taken`);
    assert.equal((await follower.send("t", body)).offset, taken);
  },
);

test("a member keeps the replicas and the settings that an operator's call was given", SLOW, async () => {
  await using parts = new AsyncDisposableStack();
  const [member] = await openMembers(zookeeper.server, parts, { shards: 1, replicas: 1 });
  const [replicas, settings] = [[1], { dedupWindow: "1h" }];
  const calls = [member.reassign(0, replicas), member.configure(settings)];
  replicas.push(7);
  settings.dedupWindow = "2h";
  await Promise.all(calls);
  assert.equal((await member.cluster()).settings.dedupWindow, "1h");
});

test(
  "with autoCreateTopics off for the cluster, a mistyped name gets no topic and no shard",
  SLOW,
  async () => {
    await using parts = new AsyncDisposableStack();
    const members = await openMembers(zookeeper.server, parts, { shards: 2, replicas: 2 });
    await members[0].send("orders", "x");
    await members[0].configure({ autoCreateTopics: "false" });
    for (const member of members) {
      await until(async () => (await member.cluster()).settings.autoCreateTopics === "false");
      await member.send("orders", "x");
      await refused(member.send("oders", "x"), "topic_not_found");
      await refused(member.putGroup("oders", "g"), "topic_not_found");
    }
    assert.equal(await members[0].member.membership.session.read(placementPath("oders")), undefined);
    await members[1].configure({ autoCreateTopics: null });
    await until(() => members[1].send("oders", "x").catch(() => undefined));
  },
);
