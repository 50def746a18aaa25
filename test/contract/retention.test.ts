import assert from "node:assert/strict";
import { untilTimePasses } from "../support/waiting.ts";
import { contract, NO_POLICY, refused, texts } from "./suite.ts";

const SMALL = { segmentSize: "64KiB", cleanPause: 0 };

const policyOf = ({ name, queues, messages, bytes, delayed, ...policy }) => policy;
const all = async (mq, options) => texts(await mq.find("t", { limit: 1000, ...options }));
const offsets = (page) => page.messages.map(({ offset }) => offset);
const take = async (mq, group = "g") => (await mq.receive("t", group, { max: 100 })).messages;
const receipts = (deliveries) => deliveries.map(({ receipt }) => receipt);
const sendAll = (mq, bodies, options) =>
  mq.sendBatch(
    "t",
    [...bodies].map((body) => ({ body, ...options })),
  );

/** Cleans once all that has been sent is over a millisecond old. */
async function cleanLater(mq) {
  await untilTimePasses(Date.now() + 2);
  await mq.clean();
}

/** A clean after an erasure retires the whole log, so this moves all of `t` to the archive. It uses up one offset. */
async function archive(mq) {
  await mq.erase("t", { ids: [(await mq.send("t", "erased")).id] });
  await mq.clean();
  assert.ok((await mq.status()).archive.files > 0);
}

contract("a setting that is left out keeps its value, and null gives it back to the store", async (mq) => {
  assert.deepEqual(policyOf(await mq.putTopic("t")), NO_POLICY);
  const given = {
    retention: "7d",
    keepUnconsumed: false,
    maxSize: "1MiB",
    whenFull: "drop-oldest",
    compact: true,
  };
  let expected = { ...given, retention: 604_800_000, maxSize: 1_048_576 };
  assert.deepEqual(policyOf(await mq.putTopic("t", given)), expected);
  assert.deepEqual(policyOf(await mq.putTopic("t", { queues: 2 })), expected);
  expected.retention = "forever";
  assert.deepEqual(policyOf(await mq.putTopic("t", { retention: "forever", maxSize: undefined })), expected);
  for (const name of Object.keys(given)) {
    expected = { ...expected, [name]: NO_POLICY[name] };
    const topic = await mq.putTopic("t", { [name]: null });
    assert.deepEqual([policyOf(topic), topic.queues.length], [expected, 2]);
    assert.deepEqual([await mq.topic("t"), await mq.topics()], [topic, [topic]]);
  }
});

contract("a bad policy is refused by the name of its setting, and changes nothing", async (mq) => {
  const before = await mq.putTopic("t", { retention: 0, keepUnconsumed: true });
  for (const [options, pattern] of [
    [{ retention: "always" }, /retention is "always".*forever/],
    [{ retention: "7 fortnights" }, /retention/],
    [{ retention: -1 }, /retention/],
    [{ retention: true }, /retention/],
    [{ retention: Number.POSITIVE_INFINITY }, /retention/],
    [{ maxSize: Number.NaN }, /maxSize/],
    [{ keepUnconsumed: "yes" }, /keepUnconsumed/],
    [{ maxSize: 10 }, /maxSize is 10.*1KiB/],
    [{ maxSize: "big" }, /maxSize/],
    [{ whenFull: "block" }, /whenFull.*drop-oldest/],
    [{ compact: 1 }, /compact/],
    [{ retension: "1h" }, /retension.*retention/],
    [{ retention: 0, keepUnconsumed: null }, /every message would be gone/],
  ]) {
    for (const name of ["t", "new"])
      await refused(mq.putTopic(name, { queues: 2, ...options }), "invalid_request", pattern);
  }
  assert.deepEqual(await mq.topics(), [before]);
});

contract("a shorter retention hides what is stored, and a longer one does not bring it back", async (mq) => {
  await mq.putGroup("t", "g");
  const [{ id }] = await sendAll(mq, "ab", { keys: ["k"] });
  await mq.send("t", "later", { delay: "1h" });
  await mq.send("other", "stays");
  await mq.putTopic("t", { retention: 1 });
  await cleanLater(mq);
  const { queues, messages, bytes, delayed } = await mq.putTopic("t", { retention: "forever" });
  assert.deepEqual([queues[0].minOffset, messages, bytes, delayed], [2, 0, 0, 1]);
  await sendAll(mq, "c", { keys: ["k"] });
  assert.deepEqual(
    [await all(mq), await all(mq, { key: "k" }), texts(await mq.read("t"))],
    [["c"], ["c"], ["c"]],
  );
  assert.deepEqual([texts({ messages: await take(mq) }), (await mq.group("t", "g")).expired], [["c"], 2]);
  await refused(mq.get(id), "message_not_found");
  await refused(mq.read("t", { offset: 1 }), "offset_expired");
  assert.deepEqual(texts(await mq.read("other")), ["stays"]);
});

contract("a work queue keeps a job until it has a group, and every group has settled the job", async (mq) => {
  await mq.putTopic("t", { retention: 0, keepUnconsumed: true });
  await sendAll(mq, "abcd");
  await cleanLater(mq);
  await mq.putGroup("t", "slow");
  const [a, b, c, d] = await take(mq);
  await mq.settle("t", "g", { ack: receipts([a, c, d]) });
  await cleanLater(mq);
  assert.deepEqual(await all(mq), [..."abcd"]);

  await mq.settle("t", "slow", { ack: receipts((await take(mq, "slow")).slice(0, 3)) });
  await cleanLater(mq);
  assert.deepEqual([offsets(await mq.read("t")), (await mq.topic("t")).messages], [[1, 3], 2]);
  assert.deepEqual(await mq.settle("t", "g", { ack: [b.receipt] }), { failed: [] });
  await cleanLater(mq);
  assert.deepEqual(await all(mq), ["d"]);
  assert.deepEqual(
    (await mq.groups("t")).map(({ lag, expired }) => [lag, expired]),
    [
      [0, 0],
      [1, 0],
    ],
  );
});

contract("a topic at its maxSize refuses sends, alone, until it is purged", async (mq) => {
  await mq.putTopic("t", { maxSize: "4KiB", whenFull: "refuse" });
  const send = () => mq.send("t", "x".repeat(1000));
  for (let n = 0; n < 4; n++) await send();
  await refused(send(), "store_full", /topic t is full.*4 KiB.*raise its maxSize/);
  await mq.send("other", "x");
  assert.deepEqual(await mq.purge("t"), { purged: 4 });
  assert.equal((await send()).offset, 4);
});

contract("under drop-oldest, a topic at its maxSize keeps its newest messages", async (mq) => {
  await mq.putTopic("t", { queues: 2, maxSize: "8KiB", whenFull: "drop-oldest" });
  const bodies = Array.from({ length: 30 }, (_, n) => `${n}`.padEnd(900));
  for (const body of bodies) await mq.send("t", body);
  const { messages, bytes } = await mq.topic("t");
  assert.ok(bytes >= 7 * 1024 && bytes <= 9 * 1024, `${bytes} bytes`);
  assert.deepEqual(await all(mq), bodies.slice(-messages));
});

contract(
  "compaction keeps each order key's newest at its offset, and an empty body deletes the key",
  async (mq) => {
    await mq.putTopic("t", { retention: 1, compact: true });
    const bodies = ["a1", "b1", "c1", "a2", "", "no key", "a3", "d1"];
    const keys = ["a", "b", "c", "a", "c", undefined, "a", "d"];
    const sent = await mq.sendBatch(
      "t",
      bodies.map((body, at) => ({ body, orderKey: keys[at] })),
    );
    for (const step of [cleanLater, archive]) {
      await step(mq);
      assert.deepEqual(offsets(await mq.read("t")), [1, 6, 7]);
      assert.deepEqual(await all(mq, { order: "newest" }), ["d1", "a3", "b1"]);
      assert.deepEqual(await all(mq, { orderKey: "a" }), ["a3"]);
      assert.deepEqual(await all(mq, { orderKey: "c", order: "newest" }), []);
      assert.deepEqual(texts({ messages: await take(mq, step.name) }), ["b1", "a3", "d1"]);
      await refused(mq.get(sent[3].id), "message_not_found");
    }
    assert.equal((await mq.topic("t")).messages, 3);
    await mq.send("t", "b2", { orderKey: "b" });
    assert.deepEqual(await all(mq, { orderKey: "b", order: "newest", limit: 1 }), ["b2"]);
    await cleanLater(mq);
    assert.deepEqual(await all(mq), ["a3", "d1", "b2"]);
  },
  SMALL,
);

contract("a purge takes leased, dead, delayed and prepared messages too, and leaves the rest", async (mq) => {
  await mq.putTopic("t", { retention: "1d" });
  await sendAll(mq, "abc");
  const [, dying] = (await mq.receive("t", "g", { max: 2 })).messages;
  await mq.settle("t", "g", { dead: [{ receipt: dying.receipt }] });
  await mq.send("t", "later", { delay: "1h" });
  await mq.send("t", "open", { prepare: true });
  await mq.send("other", "stays", { delay: "1h" });
  assert.deepEqual(await mq.purge("t", { dryRun: true }), { purged: 5 });
  await refused(mq.purge("t", { maxPurged: 4 }), "more_than_expected", /purged is 5/);
  assert.deepEqual(
    [await mq.purge("t", { maxPurged: 5 }), await mq.purge("t")],
    [{ purged: 5 }, { purged: 0 }],
  );
  const { messages, bytes, delayed, retention } = await mq.topic("t");
  const { lag, leased, dead, expired } = await mq.group("t", "g");
  assert.deepEqual([messages, bytes, delayed, lag, leased, dead, expired], Array(7).fill(0));
  assert.deepEqual([retention, await mq.transactions(), texts(await mq.delayed("t"))], [86_400_000, [], []]);
  assert.deepEqual(texts(await mq.delayed("other")), ["stays"]);
  assert.equal((await mq.send("t", "new")).offset, 3);
  assert.deepEqual(texts({ messages: await take(mq) }), ["new"]);
  await refused(mq.purge("absent"), "topic_not_found");
});

contract("erasing by id, key or order key hides just those, from readers and from groups", async (mq) => {
  await mq.putGroup("t", "g");
  const sent = await mq.sendBatch("t", [
    { body: "by id" },
    { body: "a", keys: ["kk"] },
    { body: "by key", keys: ["x", "k"] },
    { body: "by order key", orderKey: "o" },
    { body: "b", orderKey: "k" },
  ]);
  await mq.send("t", "delayed", { keys: ["k"], delay: "1h" });
  const other = await mq.send("other", "stays", { keys: ["k"], orderKey: "o" });
  await mq.receive("t", "g");
  for (const [selection, erased] of [
    [{ ids: [sent[0].id, sent[0].id, other.id, "nonsense"] }, 1],
    [{ key: "k" }, 2],
    [{ orderKey: "o" }, 1],
    [{ key: "k" }, 0],
    [{ ids: Array(10_000).fill(other.id) }, 0],
  ])
    assert.deepEqual(await mq.erase("t", selection), { erased });
  const [{ messages, delayed }, { lag, leased }] = [await mq.topic("t"), await mq.group("t", "g")];
  assert.deepEqual([messages, delayed, lag, leased], [2, 0, 2, 0]);
  assert.deepEqual([offsets(await mq.read("t")), await all(mq, { key: "x" })], [[1, 4], []]);
  assert.deepEqual(texts({ messages: await take(mq) }), ["a", "b"]);
  await refused(mq.get(sent[2].id), "message_not_found");
  assert.equal((await mq.get(other.id)).text(), "stays");
  for (const selection of [{}, { key: "k", orderKey: "o" }, { ids: "x" }, { key: 1 }, { keys: ["k"] }])
    await refused(mq.erase("t", selection), "invalid_request");
  await refused(mq.erase("absent", { key: "k" }), "topic_not_found");
});

contract(
  "a search by order key, or for the newest, pages alike over the archive and the log",
  async (mq) => {
    await mq.putTopic("t", { queues: 3, retention: "forever" });
    const sent = [];
    for (let n = 0; n < 14; n++) {
      if (n === 5 || n === 9) await archive(mq);
      const labels = { orderKey: [undefined, "zoë&", "a", "zoë&"][n % 4], keys: n % 3 ? ["k"] : [] };
      sent.push({ ...(await mq.send("t", `${n}`, labels)), ...labels, body: `${n}` });
      await untilTimePasses(sent[n].storedAt);
    }
    const at = (n) => sent[n].storedAt;
    for (const labels of [{}, { key: "k" }, { orderKey: "zoë&" }, { key: "k", orderKey: "zoë&" }]) {
      for (const times of [
        {},
        { since: at(3), until: at(11) },
        { until: at(5) - 1 },
        { since: at(13) + 1 },
      ]) {
        const { key, orderKey, since = 0, until = at(13) } = { ...labels, ...times };
        const expected = sent
          .filter((each) => (!key || each.keys.length > 0) && (!orderKey || each.orderKey === orderKey))
          .filter(({ storedAt }) => storedAt >= since && storedAt <= until)
          .map(({ body }) => body);
        for (const order of ["oldest", "newest"]) {
          const search = { ...labels, ...times, order, limit: 2 };
          const pages = [await mq.find("t", search)];
          while (pages.at(-1).cursor)
            pages.push(await mq.find("t", { ...search, cursor: pages.at(-1).cursor }));
          assert.deepEqual(
            [pages.flatMap(texts), pages.length],
            [order === "newest" ? expected.toReversed() : expected, Math.ceil(expected.length / 2) || 1],
            JSON.stringify(search),
          );
        }
      }
    }
    await refused(mq.find("t", { order: "latest" }), "invalid_request", /order.*newest/);
  },
  SMALL,
);

contract(
  "reads, look-ups, receives, seeks and event streams go from the archive into the log",
  async (mq) => {
    await mq.putTopic("t", { retention: "forever" });
    const labels = { keys: ["k"], tag: "x", properties: { p: "é" } };
    const first = await mq.send("t", "a", labels);
    const before = (await mq.get(first.id)).toJSON();
    await untilTimePasses(first.storedAt);
    const [second] = await sendAll(mq, "bc");
    const leased = (await mq.receive("t", "g")).messages;
    const prepared = await mq.send("t", "d", { prepare: true });
    const { bytes, archivedBytes } = await mq.topic("t");
    await archive(mq);
    await mq.commit(prepared.id);
    await sendAll(mq, "e", { tag: "x" });
    const after = await mq.topic("t");
    assert.equal(archivedBytes, undefined);
    assert.ok(bytes <= after.archivedBytes && after.archivedBytes < after.bytes);

    assert.deepEqual((await mq.get(first.id)).toJSON(), before);
    const read = [];
    for (let offset = 0; offset < 6; ) {
      const page = await mq.read("t", { offset, limit: 2 });
      read.push(...offsets(page));
      offset = page.nextOffset;
    }
    assert.deepEqual(read, [0, 1, 2, 4, 5]);
    const streamed = async (options, count) => {
      const events = [];
      for await (const event of mq.events("t", options)) if (events.push(event) === count) break;
      return events;
    };
    const bodies = (events) => events.map(({ message }) => message.text()).join("");
    const events = await streamed({ from: 0 }, 5);
    assert.equal(bodies(events), "abcde");
    assert.equal(bodies(await streamed({ cursor: events[1].cursor }, 3)), "cde");
    assert.equal(bodies(await streamed({ from: second.storedAt }, 4)), "bcde");
    assert.equal(bodies(await streamed({ from: 0, tag: "x" }, 2)), "ae");

    const drained = async () => {
      const taken = [];
      for (let some = await take(mq); some.length > 0; some = await take(mq)) taken.push(...some);
      await mq.settle("t", "g", { ack: receipts(taken) });
      return texts({ messages: taken }).join("");
    };
    assert.deepEqual(await mq.settle("t", "g", { release: receipts(leased) }), { failed: [] });
    assert.equal((await mq.group("t", "g")).lag, 5);
    assert.equal(await drained(), "abcde");
    for (const [to, expected] of [
      [second.storedAt, "bcde"],
      ["earliest", "abcde"],
    ]) {
      const { skipped, replayed } = await mq.seek("t", "g", { to });
      assert.deepEqual([await drained(), skipped, replayed], [expected, 0, expected.length]);
    }
  },
  SMALL,
);
