import assert from "node:assert/strict";
import { Unrecoverable } from "../../src/client/index.ts";
import { until } from "../support/server.ts";
import { untilPollWaits } from "../support/waiting.ts";
import { contract, refused, texts } from "./suite.ts";

const receipts = (page) => page.messages.map((message) => message.receipt);
const sendAll = (mq, bodies, options = {}) => Promise.all(bodies.map((body) => mq.send("t", body, options)));
const counts = ({ lag, leased, retrying, dead }) => ({ lag, leased, retrying, dead });

contract("a delivery has the message's fields and its lease, and an ack can be repeated", async (mq) => {
  const options = { keys: ["k"], tag: "a", orderKey: "o", properties: { p: "é" } };
  const sent = await mq.send("t", "x", options);
  const [delivery] = (await mq.receive("t", "g", { lease: "1h" })).messages;
  const { receipt, leaseUntil } = delivery;
  assert.deepEqual(delivery.toJSON(), { ...sent, ...options, body: "x", receipt, attempt: 1, leaseUntil });
  assert.ok(leaseUntil >= sent.storedAt + 3_599_000);
  assert.deepEqual(counts(await mq.group("t", "g")), { lag: 1, leased: 1, retrying: 0, dead: 0 });
  assert.deepEqual(await mq.receive("t", "g"), { messages: [] });
  for (const _ of [1, 2]) assert.deepEqual(await mq.settle("t", "g", { ack: [receipt] }), { failed: [] });
  assert.deepEqual(counts(await mq.group("t", "g")), { lag: 0, leased: 0, retrying: 0, dead: 0 });
});

contract("each group has its own progress, start and filter, and can be listed and deleted", async (mq) => {
  await mq.send("t", "old", { tag: "a" });
  await mq.putGroup("t", "late", { from: "latest" });
  const tagged = await mq.putGroup("t", "tagged", { tags: ["b"], lease: "5s", backoff: { max: "1m" } });
  assert.deepEqual([tagged.lease, tagged.backoff], [5000, { initial: 1000, max: 60_000 }]);
  await mq.putGroup("u", "other");
  await mq.sendBatch("t", [{ body: "new" }, { body: "b", tag: "b" }]);
  assert.deepEqual(texts(await mq.receive("t", "all", { max: 9 })), ["old", "new", "b"]);
  assert.deepEqual(texts(await mq.receive("t", "late", { max: 9 })), ["new", "b"]);
  assert.deepEqual(texts(await mq.receive("t", "tagged", { max: 9 })), ["b"]);
  await mq.deleteGroup("t", "late");
  const names = (groups) => groups.map(({ name }) => name).sort();
  assert.deepEqual(names(await mq.groups("t")), ["all", "tagged"]);
  assert.deepEqual(names(await mq.groups()), ["all", "other", "tagged"]);
});

contract("a waiting receive gets the next send, or ends with its signal's reason", async (mq) => {
  await mq.putGroup("t", "g");
  const waiting = mq.receive("t", "g", { wait: "20s" });
  await untilPollWaits("t");
  await mq.send("t", "x");
  assert.deepEqual(texts(await waiting), ["x"]);
  await assert.rejects(mq.receive("t", "g", { wait: "20s", signal: AbortSignal.timeout(20) }), {
    name: "TimeoutError",
  });
});

contract(
  "one message of an order key is in work at a time, and a failing key holds back no other",
  async (mq) => {
    await sendAll(mq, ["a1", "a2"], { orderKey: "a" });
    await sendAll(mq, ["b1", "b2"], { orderKey: "b" });
    const first = await mq.receive("t", "g", { max: 9 });
    assert.deepEqual(texts(first), ["a1", "b1"]);
    const [a1, b1] = receipts(first);
    await mq.settle("t", "g", { retry: [{ receipt: a1, delay: "1h" }], ack: [b1] });
    assert.deepEqual(texts(await mq.receive("t", "g", { max: 9 })), ["b2"]);
  },
);

contract(
  "a retry comes back with its error, and supersedes the old receipt; a release costs no attempt",
  async (mq) => {
    await mq.send("t", "x");
    await mq.settle("t", "g", { release: receipts(await mq.receive("t", "g")) });
    const [first] = (await mq.receive("t", "g")).messages;
    assert.equal(first.attempt, 1);
    await mq.settle("t", "g", { retry: [{ receipt: first.receipt, delay: 10, error: "boom" }] });
    const [second] = (await mq.receive("t", "g", { wait: "20s" })).messages;
    assert.deepEqual([second.id, second.attempt, second.lastError], [first.id, 2, "boom"]);
    const orders = { ack: [first.receipt], extend: [{ receipt: second.receipt, lease: "1h" }] };
    assert.deepEqual(await mq.settle("t", "g", orders), {
      failed: [{ receipt: first.receipt, code: "lease_lost" }],
    });
    assert.equal((await mq.group("t", "g")).leased, 1);
  },
);

contract("dead letters are listed in pages, redriven and discarded", async (mq) => {
  await mq.putGroup("t", "g", { maxAttempts: 1 });
  const [a] = await sendAll(mq, ["a", "b", "c"]);
  const retry = receipts(await mq.receive("t", "g", { max: 3 })).map((receipt) => ({ receipt, error: "no" }));
  await mq.settle("t", "g", { retry });
  const page = await mq.dead("t", "g", { limit: 2 });
  assert.deepEqual(texts(page), ["a", "b"]);
  const { deadAt } = page.messages[0];
  assert.deepEqual(page.messages[0].toJSON(), {
    ...a,
    keys: [],
    properties: {},
    body: "a",
    attempts: 1,
    lastError: "no",
    deadAt,
  });
  assert.deepEqual(texts(await mq.dead("t", "g", { cursor: page.cursor })), ["c"]);
  assert.deepEqual(await mq.redrive("t", "g", { ids: [a.id] }), { redriven: 1 });
  const [again] = (await mq.receive("t", "g", { max: 3 })).messages;
  assert.deepEqual([again.id, again.attempt], [a.id, 1]);
  assert.deepEqual(await mq.discard("t", "g"), { discarded: 2 });
  assert.deepEqual(await mq.dead("t", "g"), { messages: [] });
});

contract("seek replays and skips, and a dry run only counts", async (mq) => {
  await sendAll(mq, ["a", "b", "c"]);
  await mq.settle("t", "g", { ack: receipts(await mq.receive("t", "g", { max: 2 })) });
  assert.deepEqual(await mq.seek("t", "g", { to: "latest", dryRun: true }), { skipped: 1, replayed: 0 });
  assert.deepEqual(await mq.seek("t", "g", { to: new Date(0) }), { skipped: 0, replayed: 2 });
  assert.deepEqual(texts(await mq.receive("t", "g", { max: 9 })), ["a", "b", "c"]);
});

contract("a seek that would skip or replay more than it may changes nothing", async (mq) => {
  await sendAll(mq, ["a", "b", "c"]);
  await mq.settle("t", "g", { ack: receipts(await mq.receive("t", "g")) });
  await refused(mq.seek("t", "g", { to: "latest", maxSkipped: 1 }), "more_than_expected", /skipped is 2/);
  await refused(mq.seek("t", "g", { to: "earliest", maxReplayed: 0 }), "more_than_expected", /replayed is 1/);
  await refused(mq.seek("t", "g", { to: "latest", maxSkipped: -1 }), "invalid_request", /maxSkipped/);
  assert.equal((await mq.group("t", "g")).lag, 2);
  const sought = await mq.seek("t", "g", { to: "latest", maxSkipped: 2, maxReplayed: 0 });
  assert.deepEqual([sought, (await mq.group("t", "g")).lag], [{ skipped: 2, replayed: 0 }, 0]);
});

contract("a long error keeps its first line and its last", async (mq) => {
  await sendAll(mq, ["a"]);
  const [receipt] = receipts(await mq.receive("t", "g"));
  const error = `Traceback:\n${"  File job.py\n".repeat(200)}KeyError: 'card'`;
  await mq.settle("t", "g", { dead: [{ receipt, error }] });
  const [{ lastError }] = (await mq.dead("t", "g")).messages;
  assert.match(lastError, /^Traceback:\n.*….*\nKeyError: 'card'$/s);
  assert.equal(lastError.length, 1000);
});

contract("a paused group delivers nothing until it is resumed", async (mq) => {
  await mq.putGroup("t", "g");
  assert.equal((await mq.pause("t", "g")).paused, true);
  await mq.send("t", "x");
  assert.deepEqual(texts(await mq.receive("t", "g")), []);
  const waiting = mq.receive("t", "g", { wait: "20s" });
  await untilPollWaits("t");
  assert.equal((await mq.resume("t", "g")).paused, false);
  assert.deepEqual(texts(await waiting), ["x"]);
});

contract("of concurrent settlements, each has its own outcome", async (mq) => {
  await sendAll(mq, ["a", "b", "c"]);
  const [a, b, c] = receipts(await mq.receive("t", "g", { max: 3 }));
  const settle = (settlement) => mq.settle("t", "g", settlement);
  await Promise.all([settle({ ack: [a] }), refused(settle({ ack: [b, "forged"] }), "invalid_receipt")]);
  assert.equal((await mq.group("t", "g")).leased, 2);
  const outcomes = await Promise.all([settle({ ack: [b] }), settle({ release: [a] }), settle({ ack: [c] })]);
  assert.deepEqual(
    outcomes.map(({ failed }) => failed.length),
    [0, 1, 0],
  );
});

contract("a worker acknowledges and dead-letters, and close lets its handler finish", async (mq) => {
  await sendAll(mq, ["good", "bad", "slow"]);
  const gate = Promise.withResolvers();
  let followUp: unknown;
  const handler = async (message) => {
    if (message.text() === "bad") throw new Unrecoverable("never");
    if (message.text() === "slow") followUp = await gate.promise.then(() => mq.send("u", "done"));
  };
  mq.consume("t", "g", handler, { concurrency: 3 });
  await until(async () => (await mq.groups()).some(({ lag, dead }) => lag === 1 && dead === 1));
  const closing = mq.close();
  gate.resolve();
  await closing;
  assert.equal(followUp.topic, "u");
  assert.throws(() => mq.consume("t", "g", handler), { code: "stopping" });
});

contract("bad input is refused with its cause, and changes nothing", async (mq) => {
  await mq.send("t", "x");
  const [receipt] = receipts(await mq.receive("t", "g"));
  const [foreign] = receipts(await mq.receive("t", "h"));
  const state = async () => [(await mq.status()).positions.written, await mq.groups()];
  const before = await state();
  const settle = (settlement) => mq.settle("t", "g", settlement);
  await refused(settle({ ack: [receipt, `${receipt}0`] }), "invalid_receipt", /receipt/);
  await refused(settle({ ack: [foreign] }), "invalid_receipt", /group g/);
  await refused(settle({ acks: [receipt] }), "invalid_request", /nearest is ack/);
  await refused(settle({ retry: [{ receipt, delay: -1 }] }), "invalid_request", /delay is -1/);
  await refused(settle({ extend: [{ receipt, lease: 0 }] }), "invalid_request", /lease is 0/);
  await refused(mq.send("t", "x", { delay: "-5s" }), "invalid_request", /delay is "-5s"/);
  await refused(mq.send("t", "x", { at: "2030-02-30T00:00:00Z" }), "invalid_request", /at is "2030-02-30/);
  await refused(mq.send("t", "x", { at: new Date(Number.NaN) }), "invalid_request", /at is /);
  await refused(mq.seek("t", "g", { to: "2030-13-01" }), "invalid_request", /to is "2030-13-01"/);
  await refused(mq.receive("t", "new", { lease: "0s" }), "invalid_request", /lease is "0s"/);
  await refused(mq.receive("t", "new", { limit: 1 }), "invalid_request", /limit/);
  await refused(mq.putGroup("t", "new", { lease: 0 }), "invalid_request", /lease is 0/);
  await refused(mq.putGroup("t", "new", { backoff: { inital: 1 } }), "invalid_request", /nearest is initial/);
  for (const name of ["", "..", "a/b", "a b"]) await refused(mq.receive("t", name), "invalid_name");
  for (const method of ["group", "deleteGroup", "dead", "redrive", "discard", "pause", "resume"]) {
    await refused(mq[method]("t", "nobody"), "group_not_found", /nobody/);
  }
  await refused(mq.settle("t", "nobody", { ack: [receipt] }), "group_not_found", /nobody/);
  await refused(mq.seek("t", "nobody", { to: "latest" }), "group_not_found", /nobody/);
  assert.deepEqual(await state(), before);
});

contract(
  "lag and a seek count only what the tags let through, and the rest is counted as filtered",
  async (mq) => {
    await mq.putTopic("t", { queues: 2 });
    await mq.putGroup("t", "g", { tags: ["a"] });
    const tagged = (_, n) => ({ body: `${n}`, tag: n % 5 === 0 ? "a" : "b", queue: n % 2 });
    await mq.sendBatch("t", Array.from({ length: 20 }, tagged));
    const counts = async () => {
      const { groups } = await mq.status();
      const { lag, filtered } = await mq.group("t", "g");
      assert.equal(groups.lag, lag);
      return { lag, filtered };
    };
    assert.deepEqual(await counts(), { lag: 4, filtered: 0 });
    assert.deepEqual(await mq.seek("t", "g", { to: "latest", dryRun: true }), { skipped: 4, replayed: 0 });
    await mq.settle("t", "g", { ack: receipts(await mq.receive("t", "g")) });
    assert.equal((await counts()).lag, 3);
    await mq.settle("t", "g", { ack: receipts(await mq.receive("t", "g", { max: 99 })) });
    assert.deepEqual(await counts(), { lag: 0, filtered: 16 });
    assert.deepEqual(await mq.seek("t", "g", { to: "earliest" }), { skipped: 0, replayed: 4 });
    assert.equal((await counts()).lag, 4);
    assert.equal((await mq.putGroup("t", "g", { tags: ["b"] })).lag, 16);
  },
);
