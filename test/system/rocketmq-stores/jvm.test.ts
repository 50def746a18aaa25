/** Against RocketMQ's own store, from Maven. */
import assert from "node:assert/strict";
import { readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { crc32 } from "node:zlib";
import { ManualClock } from "../../support/manual-clock.ts";
import { runCommand, scratchDir } from "../../support/server.ts";
import { openBroker } from "../../support/store.ts";
import { askRocketmq, RELEASES } from "./peer.ts";
import { KEEP, queueCounts } from "./samples.ts";

/** The first run fetches RocketMQ. */
const SLOW = { timeout: 300_000 };
const SIZES = { mappedFileSizeCommitLog: 32_768, mappedFileSizeConsumeQueue: 600 };
const MIB = 2 ** 20;

const describe = (message) => ({
  offset: message.offset,
  body: message.text(),
  keys: message.keys.join(" "),
  tag: message.tag ?? "",
});

const readAll = async (mq, topic, queue = 0) => (await mq.read(topic, { queue, limit: 1000 })).messages;

async function contentsOf(mq) {
  const queues = [];
  for (const { name: topic, queues: ranges } of await mq.topics()) {
    for (const { queue, maxOffset } of ranges)
      queues.push({ topic, queue, maxOffset, messages: (await readAll(mq, topic, queue)).map(describe) });
  }
  return queues;
}

/** Leaves a store with all that keelmq does to one, and gives its contents. */
async function writeOurs(dir, trimmed) {
  const clock = new ManualClock(Date.now() - 7_200_000);
  const settings = { segmentSize: SIZES.mappedFileSizeCommitLog, retention: "1h", cleanPause: 0 };
  await using mq = await openBroker(dir, settings, {
    clock,
    queueFileBytes: SIZES.mappedFileSizeConsumeQueue,
  });
  const fill = async (topic, count) => {
    for (let index = 0; index < count; index++)
      await mq.send(topic, `${topic} ${index} 杭州`.repeat(9), {
        keys: [`k${index % 7}`],
        tag: `t${index % 3}`,
      });
  };
  await mq.putTopic("orders", { queues: 3 });
  await mq.putTopic("unused", { queues: 2 });
  await mq.putTopic("batches", { queues: 1 });
  // The first ends with its queue file, and the second within one.
  await fill("early", 60);
  await fill("early-too", 7);
  await fill("orders", 100);
  clock.skip(Date.now() - clock.now());
  if (trimmed) assert.ok((await mq.clean()).deletedSegments > 0);
  await fill("orders", 100);
  await fill("deleted", 5);
  await mq.deleteTopic("deleted");
  await mq.store.writer.padSegment();
  const batch = ["a", "b", "c"].map((body) => ({ body, keys: ["batch", body] }));
  await mq.sendBatch("batches", batch);
  await fill("2024", 3);
  await mq.send("2024", "bare");
  const contents = await contentsOf(mq);
  assert.equal(contents.find(({ topic }) => topic === "early").messages.length, trimmed ? 0 : 60);
  return contents;
}

/** RocketMQ reads all that is there, appends to every queue and reads again. Then keelmq must have it all. */
async function roundTrip(version, dir, settings, contents, { byKey, more = [] }) {
  const reads = contents.map(({ topic, queue }) => ({ do: "read", topic, queue }));
  const puts = contents.map(({ topic, queue }) => ({
    do: "put",
    topic,
    queue,
    body: "theirs",
    key: "theirs",
  }));
  const finds = (byKey ? ["k0", "k6", "batch", "b"] : []).flatMap((key) =>
    ["orders", "batches", "2024"].map((topic) => ({ do: "find", topic, key })),
  );
  const copy = { do: "copy", topic: "batches", queue: 0, offset: 0 };
  const answers = await askRocketmq(version, dir, settings, [
    ...reads,
    ...finds,
    ...puts,
    copy,
    ...reads,
    ...more,
  ]);
  const asRead = () => contents.map(({ maxOffset, messages }) => ({ maxOffset, messages }));
  const bodies = (messages) => messages.map(({ body }) => body).sort();

  assert.deepEqual(answers.splice(0, reads.length), asRead());
  for (const { topic, key } of finds) {
    const messages = contents.flatMap((queue) => (queue.topic === topic ? queue.messages : []));
    assert.deepEqual(
      bodies(answers.shift()),
      bodies(messages.filter(({ keys }) => keys.split(" ").includes(key))),
    );
  }
  for (const queue of contents) {
    assert.equal(answers.shift(), queue.maxOffset);
    queue.messages.push({ offset: queue.maxOffset++, body: "theirs", keys: "theirs", tag: "" });
  }
  const batches = contents.find(({ topic }) => topic === "batches");
  assert.equal(answers.shift(), batches.maxOffset);
  batches.messages.push({ ...batches.messages[0], offset: batches.maxOffset++ });
  assert.deepEqual(answers.splice(0, reads.length), asRead());

  for (let start = 0; start < 2; start++) {
    await using mq = await openBroker(dir);
    assert.deepEqual(await contentsOf(mq), contents);
    assert.equal((await mq.find("orders", { key: "theirs" })).messages.length, 3);
    assert.deepEqual((await mq.find("batches", { key: "a" })).messages.map(describe), [
      batches.messages[0],
      batches.messages.at(-1),
    ]);
    assert.equal((await mq.send("orders", "ours", { queue: 0 })).offset, contents.find(isOrders).maxOffset);
    const orders = contents.find(isOrders);
    orders.messages.push({ offset: orders.maxOffset++, body: "ours", keys: "", tag: "" });
  }
  return answers;
}

const isOrders = ({ topic }) => topic === "orders";

async function handOver(dir) {
  const { code, stdout, stderr } = await runCommand(["handover", "--dir", dir, "--json"]);
  assert.equal(code, 0, stderr);
  return JSON.parse(stdout);
}

for (const { version, wrapper } of RELEASES) {
  test(`RocketMQ ${version} takes over a trimmed store, and keelmq takes it back`, SLOW, async () => {
    using dir = scratchDir();
    const contents = await writeOurs(dir.path, true);
    const { settings, warnings } = await handOver(dir.path);
    assert.deepEqual(warnings, []);
    const more = [{ do: "topics", wrapper }];
    const [topics] = await roundTrip(version, dir.path, settings, contents, { byKey: true, more });
    const one = [1, 1, 6];
    assert.deepEqual(topics, {
      2024: one,
      batches: one,
      early: one,
      "early-too": one,
      orders: [3, 3, 6],
      unused: [2, 2, 6],
    });
  });

  test(`RocketMQ ${version} loses nothing of a topic that was deleted and made again`, SLOW, async () => {
    using dir = scratchDir();
    await writeOurs(dir.path, false);
    {
      await using mq = await openBroker(dir.path, KEEP);
      await mq.send("deleted", "again");
    }
    const { settings, warnings } = await handOver(dir.path);
    assert.match(warnings.join(), /deleted messages of deleted/);
    const [{ messages }] = await askRocketmq(version, dir.path, settings, [{ do: "read", topic: "deleted" }]);
    assert.deepEqual([messages.length, messages.at(-1).offset, messages.at(-1).body], [6, 5, "again"]);
    await using mq = await openBroker(dir.path);
    assert.deepEqual((await readAll(mq, "deleted")).map(describe), messages.slice(5));
  });

  test(`RocketMQ ${version} runs on a store with no handover, and keelmq takes it back`, SLOW, async () => {
    using dir = scratchDir();
    await roundTrip(version, dir.path, SIZES, await writeOurs(dir.path, false), { byKey: false });
  });

  test(`RocketMQ ${version} reads past a repair, and outlives keelmq's last snapshot`, SLOW, async () => {
    using dir = scratchDir();
    const log = join(dir.path, "commitlog");
    await writeOurs(dir.path, false);
    const first = join(log, "0".repeat(20));
    const bytes = readFileSync(first);
    writeFileSync(first, bytes.with(bytes.indexOf("early 30 "), 0));
    const repair = await runCommand(["repair", "--dir", dir.path]);
    assert.equal(repair.code, 0, repair.stderr);
    const { settings } = await handOver(dir.path);
    const ourSegments = readdirSync(log);
    const puts = Array(8).fill({ do: "put", topic: "orders", body: "x".repeat(10_000), key: "k" });
    const [early] = await askRocketmq(version, dir.path, settings, [{ do: "read", topic: "early" }, ...puts]);
    assert.deepEqual(
      early.messages.map(({ offset }) => offset),
      Array.from({ length: 60 }, (_, offset) => (offset === 30 ? 31 : offset)),
    );

    // As RocketMQ's cleaner would.
    for (const name of ourSegments) rmSync(join(log, name));
    await assert.rejects(openBroker(dir.path), { message: /--retention/ });
    await using mq = await openBroker(dir.path, KEEP);
    assert.deepEqual((await mq.topic("early")).queues, [{ queue: 0, minOffset: 60, maxOffset: 60 }]);
    assert.equal((await queueCounts(mq)).unused, 2);
    assert.ok((await readAll(mq, "orders")).length >= 5);
    assert.equal((await mq.send("early", "again")).offset, 60);
  });

  test(`keelmq reads what RocketMQ ${version} writes with other sizes, hosts and codecs`, SLOW, async () => {
    using dir = scratchDir();
    const sizes = { mappedFileSizeCommitLog: 300_000, mappedFileSizeConsumeQueue: 140 };
    const noise = (length) =>
      Array.from({ length }, (_, index) => crc32(String(index)).toString(36)).join("");
    const puts = [undefined, "ZLIB", "LZ4", "ZSTD"].flatMap((codec) =>
      ["x", noise(20), noise(9000), `${"杭州 ab".repeat(999)}${noise(50)}`].map((body, index) => ({
        topic: "mixed",
        queue: 1,
        body,
        codec,
        ipv6: index % 2 === 1,
      })),
    );
    const large = ["ZLIB", "LZ4", "ZSTD"].flatMap((codec) => [
      { topic: "large", body: codec[1].repeat(5 * MIB), codec },
      { topic: "too-large", body: "z".repeat(16 * MIB + 1), codec },
    ]);
    const requests = [...puts, ...large].map((put) => ({ do: "put", key: "k", ...put }));
    await askRocketmq(version, dir.path, sizes, requests);
    {
      await using mq = await openBroker(dir.path, KEEP);
      assert.deepEqual(await queueCounts(mq), { large: 1, mixed: 2, "too-large": 1 });
      const mixed = await readAll(mq, "mixed", 1);
      assert.deepEqual(
        mixed.map((each) => each.text()),
        puts.map(({ body }) => body),
      );
      for (const { id, offset } of mixed) assert.equal((await mq.get(id)).offset, offset);

      // Two of these would pass the limit of a page.
      let cursor: string | undefined;
      for (const [offset, letter] of [..."LZS"].entries()) {
        const page = await mq.read("large", { offset });
        const found = await mq.find("large", { key: "k", cursor });
        assert.equal(page.nextOffset, offset + 1);
        for (const { messages } of [page, found])
          assert.deepEqual(
            messages.map((each) => each.text() === letter.repeat(5 * MIB)),
            [true],
          );
        cursor = found.cursor;
      }
      const refused = await readAll(mq, "too-large");
      assert.deepEqual(
        refused.map((each) => each.properties.__kCompressed),
        ["zlib", "lz4", "zstd"],
      );
      await mq.send("mixed", "ours");
    }
    const { settings } = await handOver(dir.path);
    assert.deepEqual({ ...settings, ...sizes }, settings);
  });
}
