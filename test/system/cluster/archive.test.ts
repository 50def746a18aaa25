/** Every copy of a shard has its archive, and any of them can lead with it. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, rmSync, statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { tool } from "../../../scripts/project.ts";
import { open } from "../../../src/index.ts";
import { filesWith } from "../../broker/retention/support.ts";
import { ROOT, runCommand, until } from "../../support/server.ts";
import {
  bodiesOf,
  differenceIn,
  readAll,
  retireLog,
  SLOW,
  sharedZooKeeper,
  startCluster,
} from "./support.ts";

const SETTINGS = { segmentSize: "64KiB", cleanPause: 0, cleanDelay: "1h", transactionTimeout: "1d" };
const TWO_COPIES = { brokers: 2, replicas: 2 };
const SECRET = "the secret of Ann";
const HALTING = [tool("bun"), join(ROOT, "test/system/cluster/halting-broker.ts")];

const zookeeper = sharedZooKeeper();
const clusterOf = (settings = {}) => startCluster(zookeeper.server, { ...SETTINGS, ...settings });

/** It hardly compresses, so a few dozen of them fill several blocks. */
const noise = (seed) => createHash("shake256", { outputLength: 600 }).update(seed).digest("base64");

/** One of each thing that outlives its segment, and of each thing that must stay hidden. Gives their ids. */
async function writeWork(mq) {
  await mq.putTopic("audit", { retention: "forever" });
  await mq.putTopic("state", { retention: 1, compact: true });
  await mq.putTopic("jobs", { retention: 1, keepUnconsumed: true });
  await mq.putTopic("purged", { retention: "forever" });
  const entries = Array.from({ length: 40 }, (_, n) => ({ body: noise(`${n}`), keys: [`entry-${n % 4}`] }));
  const sent = [...(await mq.sendBatch("audit", entries)), await mq.send("audit", "erased")];
  await mq.erase("audit", { ids: [sent.at(-1).id] });
  for (const body of ["a1", "b1", "a2"]) sent.push(await mq.send("state", body, { orderKey: body[0] }));
  for (const body of ["done", "dead", "retried", "waiting"]) sent.push(await mq.send("jobs", body));
  const [done, dead, retried] = (await mq.receive("jobs", "g", { max: 3 })).messages;
  await mq.settle("jobs", "g", {
    ack: [done.receipt],
    dead: [{ receipt: dead.receipt, error: "it failed" }],
    retry: [{ receipt: retried.receipt, delay: "1h" }],
  });
  sent.push(await mq.send("audit", "timer", { delay: "1h" }));
  await mq.send("audit", "prepared", { prepare: true });
  sent.push(await mq.send("purged", "gone"), await mq.send("purged", "gone too", { delay: "1h" }));
  await mq.purge("purged");
  sent.push(await mq.send("purged", "since"));
  return sent.map(({ id }) => id);
}

async function reportOf(mq, ids) {
  const lines = (messages) => messages.map((message) => `${message.id} ${message.offset} ${message.text()}`);
  const report = { topics: {}, byId: [] };
  for (const name of ["audit", "state", "jobs", "purged"]) {
    const { retention, keepUnconsumed, compact, delayed } = await mq.topic(name);
    const messages = lines(await readAll(mq, name));
    report.topics[name] = { retention, keepUnconsumed, compact, delayed, messages };
  }
  for (const id of ids)
    report.byId.push(
      await mq.get(id).then(
        (message) => message.text(),
        (error) => error.code,
      ),
    );
  const { lag, retrying, dead } = await mq.group("jobs", "g");
  return {
    ...report,
    group: { lag, retrying, dead },
    dead: (await mq.dead("jobs", "g")).messages.map((letter) => `${letter.text()}: ${letter.lastError}`),
    found: lines((await mq.find("audit", { key: "entry-1" })).messages),
    newest: lines((await mq.find("state", { orderKey: "a", order: "newest" })).messages),
    open: (await mq.transactions()).map(({ id }) => id),
  };
}

/** Archives the work, and gives a check that the cluster still says the same of it. */
async function archiveWork(cluster) {
  const mq = cluster.connect();
  const ids = await writeWork(mq);
  await retireLog(mq);
  const report = await reportOf(mq, ids);
  assert.deepEqual(report.byId.slice(40), [
    ...["message_not_found", "message_not_found", "b1", "a2"],
    ...["message_not_found", "dead", "retried", "waiting", "timer"],
    ...["message_not_found", "message_not_found", "since"],
  ]);
  assert.deepEqual([report.dead, report.found.length, report.open.length], [["dead: it failed"], 10, 1]);
  return {
    mq,
    assertAsBefore: async (asked = mq) => assert.deepEqual(await reportOf(asked, ids), report),
  };
}

async function untilAlike(cluster) {
  await cluster.settled();
  await until(() => !differenceIn(cluster.brokers)).catch(() =>
    assert.fail(`${differenceIn(cluster.brokers)}\n${cluster.logs}`),
  );
}

async function makeLeader(cluster, { id, mq }) {
  await cluster.settled();
  const replicas = [id, ...cluster.brokers.map((each) => each.id).filter((other) => other !== id)];
  await mq.reassign(0, replicas);
  await cluster.until(({ shards }) => shards[0].replicas[0] === id, cluster.broker(id));
  await mq.electPreferred();
  for (const asked of cluster.brokers) await cluster.until(({ shards }) => shards[0].leader === id, asked);
  await cluster.settled();
}

async function assertNoCopyHas(cluster, text) {
  for (const broker of cluster.brokers) await broker.kill();
  for (const { id, dir } of cluster.brokers) assert.deepEqual(await filesWith(dir, text), [], `broker ${id}`);
}

const largestFileOf = (broker) =>
  broker
    .archiveFiles()
    .map(({ path }) => path)
    .sort((a, b) => statSync(b).size - statSync(a).size)[0];

function flipByte(path, share) {
  const bytes = readFileSync(path);
  bytes[Math.floor(bytes.length * share)] ^= 0xff;
  writeFileSync(path, bytes);
}

test(
  "after a fail-over, all that was archived or hidden is as before, and its work goes on",
  SLOW,
  async () => {
    await using cluster = await clusterOf();
    const { mq, assertAsBefore } = await archiveWork(cluster);
    await untilAlike(cluster);
    await until(() => cluster.brokers.every((broker) => broker.segments()[0].base > 0));
    await mq.send("soon", "fired from the archive", { delay: "2s" });
    await retireLog(mq);
    await cluster.broker(1).kill();
    await cluster.until(({ shards }) => shards[0].leader > 1);
    await assertAsBefore();

    assert.equal((await mq.read("soon", { wait: "20s" })).messages[0].text(), "fired from the archive");
    assert.deepEqual(await mq.redrive("jobs", "g"), { redriven: 1 });
    const { messages } = await mq.receive("jobs", "g", { max: 10 });
    assert.deepEqual(messages.map((job) => job.text()).sort(), ["dead", "waiting"]);
    const [{ id }] = await mq.transactions();
    assert.equal((await mq.commit(id)).offset, 41);
    assert.equal((await mq.get(id)).text(), "prepared");
    await cluster.broker(1).start();
    await untilAlike(cluster);
  },
);

test(
  "a leader killed at any step of retiring or scrubbing loses nothing, and leaves nothing",
  SLOW,
  async () => {
    await using cluster = await clusterOf({ commandOf: () => HALTING, sessionTimeout: "1s" });
    const { mq, assertAsBefore } = await archiveWork(cluster);
    await mq.putTopic("people", { retention: "forever" });
    const kept = [];
    for (const step of [
      "before shareArchive",
      "after shareArchive",
      "after retire",
      "before rewrite",
      "after rewrite",
      "before noteScrubbed",
    ]) {
      kept.push(step);
      await mq.sendBatch("people", [{ body: step }, { body: SECRET, keys: ["ann"] }]);
      if (step.endsWith("rewrite")) await retireLog(mq);
      await mq.erase("people", { key: "ann" });
      writeFileSync(join(cluster.path, step), "");
      await until(() => mq.clean().catch(() => undefined));
      assert.ok(!existsSync(join(cluster.path, step)), `no leader came to the step ${step}`);
      await (await until(() => cluster.brokers.find(({ process }) => !process))).start();
      await untilAlike(cluster);
      await assertAsBefore();
      assert.deepEqual(await bodiesOf(mq, "people"), kept);
    }
    await assertNoCopyHas(cluster, SECRET);
  },
);

test("a wiped copy and a new one each get the archive, and can then lead", SLOW, async () => {
  await using cluster = await clusterOf(TWO_COPIES);
  const { assertAsBefore } = await archiveWork(cluster);
  const wiped = cluster.broker(2);
  await wiped.stop();
  wiped.wipe();
  await wiped.start();
  await makeLeader(cluster, wiped);
  await assertAsBefore();

  const added = await cluster.add();
  await added.start();
  await wiped.mq.reassign(0, [3, 1]);
  await cluster.until(({ shards: [shard] }) => shard.leader !== 2 && shard.replicas.join() === "3,1");
  await cluster.settled();
  await added.mq.electPreferred();
  await cluster.until(({ shards }) => shards[0].leader === 3, added);
  await assertAsBefore(added.mq);
  await until(() => wiped.archiveFiles().length === 0);
});

test("once clean has answered, no copy has an erased message's bytes, archived or not", SLOW, async () => {
  await using cluster = await clusterOf();
  const mq = cluster.connect();
  await mq.putTopic("people", { retention: "forever" });
  const sendSecrets = async () => {
    for (const options of [{}, { delay: "1h" }, { prepare: true }])
      await mq.send("people", SECRET, { keys: ["ann"], ...options });
    const [job] = (await mq.receive("people", "g", { max: 1 })).messages;
    await mq.settle("people", "g", { dead: [{ receipt: job.receipt, error: `cannot parse ${SECRET}` }] });
  };
  await sendSecrets();
  await retireLog(mq);
  await sendSecrets();
  await mq.send("people", "Bob");
  assert.deepEqual(await mq.erase("people", { key: "ann" }), { erased: 6 });
  for (const { dir } of cluster.brokers) assert.notDeepEqual(await filesWith(dir, SECRET), []);
  await mq.clean();
  for (const broker of cluster.brokers) broker.signal("SIGSTOP");
  await assertNoCopyHas(cluster, SECRET);
  await Promise.all(cluster.brokers.map((broker) => broker.start()));
  await cluster.settled();
  assert.deepEqual(await bodiesOf(mq, "people"), ["Bob"]);
});

test("a copy that was down during an erase and a clean loses the bytes when it returns", SLOW, async () => {
  await using cluster = await clusterOf();
  const { mq, assertAsBefore } = await archiveWork(cluster);
  await mq.putTopic("people", { retention: "forever" });
  await mq.send("people", SECRET, { keys: ["ann"] });
  await retireLog(mq);
  await mq.send("people", SECRET, { keys: ["ann"] });
  const away = cluster.broker(1);
  await away.kill();
  assert.notDeepEqual(await filesWith(away.dir, SECRET), []);
  await cluster.until(({ shards: [shard] }) => shard.leader > 1 && !shard.inSync.includes(1));
  assert.deepEqual(await mq.erase("people", { key: "ann" }), { erased: 2 });
  await mq.clean();

  await away.start();
  await untilAlike(cluster);
  await makeLeader(cluster, away);
  await assertAsBefore();
  assert.deepEqual(await bodiesOf(mq, "people"), []);
  await assertNoCopyHas(cluster, SECRET);
});

const HARMS = {
  "has a damaged block": (path) => flipByte(path, 0.3),
  "has a damaged end": (path) => flipByte(path, 0.999),
  "is cut short": (path) => truncateSync(path, 100),
  "is missing": (path) => rmSync(path),
};

test(
  "a follower's archive file that is damaged, cut short or missing is mended after its start",
  SLOW,
  async () => {
    await using cluster = await clusterOf(TWO_COPIES);
    const { assertAsBefore } = await archiveWork(cluster);
    await untilAlike(cluster);
    const follower = cluster.broker(2);
    for (const [how, harm] of Object.entries(HARMS)) {
      await follower.stop();
      harm(largestFileOf(follower));
      assert.match(differenceIn(cluster.brokers), /^archive file/, how);
      await follower.start();
      await untilAlike(cluster);
    }
    await makeLeader(cluster, follower);
    await assertAsBefore();
  },
);

for (const [how, finder] of [
  ["has a damaged block", "a reader"],
  ["is missing", "a reader"],
  ["has a damaged block", "a wiped follower"],
  ["is missing", "a wiped follower"],
  ["has a damaged end", "its next start"],
]) {
  test(`a leader's archive file that ${how} is mended once ${finder} meets it`, SLOW, async () => {
    await using cluster = await clusterOf();
    const { mq, assertAsBefore } = await archiveWork(cluster);
    // A leader that has just taken over has no block in its cache.
    const [other, leader] = cluster.brokers;
    await makeLeader(cluster, leader);
    await untilAlike(cluster);
    const path = largestFileOf(leader);
    const sound = readFileSync(path);
    HARMS[how](path);
    if (finder === "a reader") await readAll(mq, "audit").catch(() => {});
    else if (finder === "a wiped follower") {
      await other.stop();
      other.wipe();
      await other.start();
    } else {
      await Promise.all(cluster.brokers.map((broker) => broker.kill()));
      await Promise.all(cluster.brokers.map((broker) => broker.start()));
    }
    await until(() => existsSync(path) && readFileSync(path).equals(sound)).catch(() =>
      assert.fail(cluster.logs),
    );
    await untilAlike(cluster);
    await assertAsBefore();
  });
}

for (const [where, share] of [
  ["different blocks", 0.7],
  ["a block and a summary", 0.999],
])
  test(`two copies that are damaged in ${where} mend each other, with no reader`, SLOW, async () => {
    await using cluster = await clusterOf(TWO_COPIES);
    const { assertAsBefore } = await archiveWork(cluster);
    await untilAlike(cluster);
    await Promise.all(cluster.brokers.map((broker) => broker.kill()));
    const paths = cluster.brokers.map(largestFileOf);
    const sound = readFileSync(paths[0]);
    flipByte(paths[0], 0.1);
    flipByte(paths[1], share);
    await Promise.all(cluster.brokers.map((broker) => broker.start()));
    await until(() => paths.every((path) => readFileSync(path).equals(sound))).catch(() =>
      assert.fail(cluster.logs),
    );
    await cluster.settled();
    await assertAsBefore();
  });

test(
  "a backup through a follower has the archive, and a second one into it drops what was erased",
  SLOW,
  async () => {
    await using cluster = await clusterOf(TWO_COPIES);
    const { mq, assertAsBefore } = await archiveWork(cluster);
    const dir = join(cluster.path, "backup");
    const backUp = async () => {
      const { code, stderr } = await runCommand(["backup", dir, "--url", cluster.broker(2).url]);
      assert.equal(code, 0, stderr);
    };
    await mq.send("people", SECRET, { keys: ["ann"] });
    await retireLog(mq);
    await backUp();
    assert.notDeepEqual(await filesWith(dir, SECRET), []);
    await mq.erase("people", { key: "ann" });
    await mq.clean();
    await backUp();
    assert.deepEqual(await filesWith(dir, SECRET), []);
    await using lone = await open(dir);
    await assertAsBefore(lone);
  },
);
