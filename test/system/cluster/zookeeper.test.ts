import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { ZooKeeper } from "../../../scripts/zookeeper.ts";
import { control } from "../../../src/cluster/controller.ts";
import { Observations } from "../../../src/cluster/observations.ts";
import { NODES } from "../../../src/cluster/zookeeper/nodes.ts";
import { Session } from "../../../src/cluster/zookeeper/session.ts";
import { readView } from "../../../src/cluster/zookeeper/view.ts";
import { open } from "../../../src/index.ts";
import { systemClock } from "../../../src/runtime/clock.ts";
import { refused } from "../../contract/suite.ts";
import { scratchDir, until } from "../../support/server.ts";
import { startLink } from "./link.ts";
import { SLOW, sharedZooKeeper, startCluster } from "./support.ts";

const zookeeper = sharedZooKeeper();

async function startSession({ root = `/${randomUUID()}`, timeoutMs = 20_000, others = [] } = {}) {
  const link = await startLink(() => zookeeper.server.port);
  const servers = [...others, `127.0.0.1:${link.port}`];
  const session = new Session({
    servers,
    root,
    timeoutMs,
    auth: undefined,
    clock: systemClock,
    onChange() {},
  });
  const running = session.run();
  await until(() => session.isConnected);
  await session.makeFolders([]);
  return Object.assign(session, {
    link,
    root,
    async [Symbol.asyncDispose]() {
      await session.close();
      await running;
      link[Symbol.dispose]();
    },
  });
}

test("a write whose answer is lost is in doubt, and the session outlives the connection", SLOW, async () => {
  using dead = await startLink(() => 1);
  dead[Symbol.dispose]();
  await using session = await startSession({ others: [`127.0.0.1:${dead.port}`] });
  session.link.dropsAnswer = () => true;
  await refused(session.commit({ create: "/mine", mode: "ephemeral" }), "outcome_unknown");
  await refused(session.read("/mine"), "no_zookeeper");
  session.link.dropsAnswer = undefined;
  await until(() => session.isConnected);
  assert.equal((await session.read("/mine")).isOurs, true);
});

test("a watch is set again after it fires, and after the session has expired", SLOW, async () => {
  await using writer = await startSession();
  await using session = await startSession({ root: writer.root, timeoutMs: 1500 });
  const shows = (text) =>
    until(async () => (await session.watch("/n").catch(() => undefined))?.data.toString() === text);
  assert.equal(await session.watch("/n"), undefined);
  await writer.commit({ create: "/n", data: Buffer.from("0") });
  await shows("0");
  for (const text of ["1", "2"])
    await writer.commit({ set: "/n", data: Buffer.from(text) }).then(() => shows(text));

  await session.commit({ create: "/mine", mode: "ephemeral" });
  session.link.cut();
  await until(async () => !(await writer.read("/mine")));
  await writer.commit({ set: "/n", data: Buffer.from("3") });
  session.link.heal();
  await shows("3");
  assert.equal(await session.commit({ create: "/mine", mode: "ephemeral" }), true);
});

test("a write on a revision fails once that has passed, even a new node's first", SLOW, async () => {
  await using session = await startSession();
  await session.commit({ create: "/n" });
  const write = { set: "/n", data: Buffer.from("x"), revision: (await session.read("/n")).revision };
  assert.deepEqual(
    [await session.commit(write), await session.commit(write, { create: "/m" })],
    [true, false],
  );
  assert.equal(await session.read("/m"), undefined);
});

test(
  "a broker replaces the nodes of its own earlier session, and the earlier controller is fenced",
  SLOW,
  async () => {
    await using cluster = await startCluster(zookeeper.server, {
      brokers: 1,
      replicas: 1,
      sessionTimeout: "60s",
    });
    await using session = await startSession({ root: cluster.root });
    const [broker] = cluster.brokers;
    await broker.mq.send("t", "x");
    const old = await readView(session, NODES.cluster.decode(await session.read(NODES.cluster.path)).id);
    await broker.kill();
    await broker.start();
    await cluster.settled();
    assert.equal((await broker.mq.send("t", "y")).offset, 1);
    const current = NODES.controller.decode(await session.read(NODES.controller.path));
    assert.equal(current.epoch, old.controller.epoch + 1);

    const placesShardUnder = async (epoch) => {
      const controller = { ...current, epoch, isOurs: true };
      await control(
        session,
        { ...old, controller, config: { ...old.config, shards: 2 } },
        1,
        new Observations(1).standingAt(0, 1),
      );
      return (await session.read(NODES.shards.at(1))) !== undefined;
    };
    assert.deepEqual(
      [await placesShardUnder(old.controller.epoch), await placesShardUnder(current.epoch)],
      [false, true],
    );
  },
);

test("a node of a newer release, or of another program, is refused", SLOW, async () => {
  for (const [text, reason] of [
    ['{"version":2}', /has version 2; upgrade/],
    ["not ours", /is not keelmq's; give the cluster a root of its own/],
  ]) {
    await using cluster = await startCluster(zookeeper.server, { brokers: 0 });
    await using session = await startSession({ root: cluster.root });
    await session.commit({ create: NODES.cluster.path, data: Buffer.from(text) });
    assert.match((await (await cluster.add()).launch().ended).stderr, reason);
  }
});

test("a cluster runs over IPv6", SLOW, async () => {
  await using parts = new AsyncDisposableStack();
  const newDir = () => parts.use(scratchDir()).path;
  const { address } = parts.use(await ZooKeeper.start(newDir(), 2000, { host: "::1" }));
  const settings = {
    zookeeper: `${address}/six`,
    host: "::1",
    port: 0,
    shards: 1,
    replicas: 2,
    sessionTimeout: "20s",
  };
  const members = [parts.use(await open(newDir(), settings)), parts.use(await open(newDir(), settings))];
  for (const member of members) await until(async () => (await member.status()).writable);
  const { id } = await members[0].send("t", "six");
  assert.equal((await members[1].get(id)).text(), "six");
});
