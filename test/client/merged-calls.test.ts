import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { connect, isRepeat } from "../../src/client/index.ts";
import { BrokerError } from "../../src/runtime/errors.ts";
import { refused, texts } from "../contract/suite.ts";
import { PATIENT, scratchDir, serve, startServer, until } from "../support/server.ts";
import { readAll } from "../support/store.ts";

const numbers = (count) => Array.from({ length: count }, (_, n) => String(n));

/** A client whose requests are listed. `around` is given each one's number, from 1, and a way to make it. */
function watched(url, around = (_count, go) => go(), options = {}) {
  const requests = [];
  const spy = (address, init) => around(requests.push(address), () => fetch(address, init));
  return { requests, mq: connect(url, { ...options, fetch: spy }) };
}

async function loseAnswer(go) {
  await (await go()).arrayBuffer();
  throw new Error("reset");
}

test("concurrent sends share a request, keep their order, and fail alone", PATIENT, async () => {
  await using server = await startServer();
  const { mq, requests } = watched(server.url);
  const bad = [{ queue: 7 }, { tag: 5 }, { orderkey: "a" }, { delay: 1n }, { tag: "x".repeat(1e6) }];
  const failures = [];
  const sends = numbers(500).map((body, n) => {
    if (bad[n - 100]) failures.push(mq.send("t", "bad", bad[n - 100]).catch((error) => error.code));
    return mq.send("t", body);
  });
  assert.deepEqual(
    (await Promise.all(sends)).map(({ offset }) => String(offset)),
    numbers(500),
  );
  assert.deepEqual(await Promise.all(failures), [
    "queue_not_found",
    ...Array(3).fill("invalid_request"),
    "too_large",
  ]);
  assert.equal(requests.length, 1);
});

test("a send with deeply nested options fails alone", PATIENT, async () => {
  await using server = await startServer();
  const mq = connect(server.url);
  const properties = JSON.parse(`${'{"a":'.repeat(20)}1${"}".repeat(20)}`);
  await Promise.all([mq.send("t", "a"), refused(mq.send("t", "b", { properties }), "invalid_request")]);
  assert.deepEqual(texts(await mq.read("t")), ["a"]);
});

test("a request that a browser or a proxy repeats by itself is stored once", PATIENT, async () => {
  await using server = await startServer();
  const { mq } = watched(server.url, (_count, go) => loseAnswer(go).catch(go));
  await Promise.all([mq.send("t", "a"), mq.sendBatch("t", [{ body: "b" }])]);
  assert.deepEqual(texts(await server.mq.read("t")), ["a", "b"]);
});

test("sends and batches keep their order when the first request is slow", PATIENT, async () => {
  await using server = await startServer();
  const gate = Promise.withResolvers();
  const { mq, requests } = watched(server.url, (count, go) => (count === 1 ? gate.promise.then(go) : go()));
  const reused = new TextEncoder().encode("a");
  const sends = [mq.send("t", reused)];
  reused.fill(0);
  await until(() => requests.length === 1);
  sends.push(mq.send("t", "b"), mq.sendBatch("t", [{ body: "c" }]), mq.send("t", "d"));
  await pause(50); // Time in which a later request would overtake the first, if one were made.
  gate.resolve();
  await Promise.all(sends);
  assert.deepEqual(texts(await mq.read("t")), ["a", "b", "c", "d"]);
});

test("merged requests stay within a batch's limits", PATIENT, async () => {
  await using server = await startServer();
  const { mq, requests } = watched(server.url);
  const small = await Promise.all(numbers(10_001).map((body) => mq.send("t", body)));
  assert.deepEqual([small.at(-1).offset, requests.length], [10_000, 2]);
  const large = await Promise.all(numbers(5).map(() => mq.send("u", new Uint8Array(4 * 2 ** 20 - 9))));
  assert.deepEqual(
    large.map(({ offset }) => offset),
    [0, 1, 2, 3, 4],
  );
});

test("concurrent settlements share a request", PATIENT, async () => {
  await using server = await startServer();
  await server.mq.sendBatch(
    "t",
    numbers(50).map((body) => ({ body })),
  );
  const { messages } = await server.mq.receive("t", "g", { max: 50 });
  const { mq, requests } = watched(server.url);
  await Promise.all(messages.map(({ receipt }) => mq.settle("t", "g", { ack: [receipt] })));
  assert.deepEqual([requests.length, (await server.mq.group("t", "g")).lag], [1, 0]);
});

test("sends and a batch whose answers are lost are stored once", PATIENT, async () => {
  await using server = await startServer();
  const { mq, requests } = watched(server.url, (count, go) => (count % 2 === 0 ? loseAnswer(go) : go()));
  await mq.health();
  const sent = await Promise.all([mq.send("t", "a"), mq.send("t", "b"), mq.sendBatch("t", [{ body: "c" }])]);
  assert.deepEqual(
    sent.flat().map(({ offset }) => offset),
    [0, 1, 2],
  );
  assert.deepEqual(texts(await server.mq.read("t")), ["a", "b", "c"]);
  assert.equal(requests.length, 5);
});

test(
  "what an overloaded broker refused is tried again, and what it stored is no repeat",
  PATIENT,
  async () => {
    const overloaded = new BrokerError("overloaded", { problem: "Busy", remedy: "wait" });
    const wrap = (mq) => ({
      sendEach: async (topic, messages, options) =>
        options.retry
          ? mq.sendEach(topic, messages, options)
          : [...(await mq.sendEach(topic, messages.slice(0, 1), options)), overloaded],
    });
    await using server = await startServer({ wrap });
    const mq = connect(server.url);
    const sent = await Promise.all([mq.send("t", "a", { idempotencyKey: "k" }), mq.send("t", "b")]);
    assert.deepEqual(sent.map(isRepeat), [false, false]);
    assert.deepEqual(texts(await server.mq.read("t")), ["a", "b"]);
  },
);

test("giving up is outcome_unknown only after a try that may have been stored", PATIENT, async () => {
  await using server = await startServer();
  const down = () => Promise.reject(new Error("ECONNREFUSED"));
  for (const [firstTry, code] of [
    [loseAnswer, "outcome_unknown"],
    [down, "unreachable"],
  ]) {
    const around = (count, go) => (count === 1 ? go() : count === 2 ? firstTry(go) : down());
    const { mq, requests } = watched(server.url, around, { retryFor: "500ms" });
    await mq.health();
    await refused(mq.send("t", "x"), code);
    assert.ok(requests.length > 2);
  }
  const stranger = watched(server.url, down);
  await refused(stranger.mq.send("t", "x"), "unreachable");
  assert.equal(stranger.requests.length, 1);
});

test("sends that are tried again across a kill -9 and a restart are stored once", PATIENT, async () => {
  using dir = scratchDir();
  await using first = await serve(["--dir", dir.path]);
  const killed = Promise.withResolvers();
  // The broker dies with the third request stored and its answer lost.
  const around = (count, go) =>
    count === 3 ? loseAnswer(go).finally(() => first[Symbol.asyncDispose]().then(killed.resolve)) : go();
  const { mq } = watched(first.url, around);
  const sender = async (name) => {
    const ids = [];
    for (const n of numbers(6)) ids.push((await mq.send("t", `${name}.${n}`)).id);
    return ids;
  };
  const sending = Promise.all(numbers(20).map(sender));
  await killed.promise;
  await using _second = await serve(["--dir", dir.path, "--port", new URL(first.url).port]);
  const ids = (await sending).flat();
  const stored = await readAll(mq, "t");
  assert.equal(ids.length, 120);
  assert.deepEqual(stored.map(({ id }) => id).sort(), ids.sort());
});

test("a merged request that may be stored is not split on a proxy's 413", PATIENT, async () => {
  await using server = await startServer();
  const { mq } = watched(server.url, (count, go) =>
    count === 2 ? loseAnswer(go) : count === 3 ? new Response("", { status: 413 }) : go(),
  );
  await mq.topics();
  await Promise.all(["a", "b"].map((body) => refused(mq.send("t", body), "outcome_unknown")));
  assert.deepEqual(texts(await server.mq.read("t")), ["a", "b"]);
});

test(
  "batches of one turn share a request, stored once if its answer is lost, and keep behind earlier sends",
  PATIENT,
  async () => {
    await using server = await startServer();
    const { mq, requests } = watched(server.url, (count, go) => (count === 2 ? loseAnswer(go) : go()));
    await mq.health();
    const batchOf = (...bodies) => bodies.map((body) => ({ body }));
    const answers = await Promise.all([
      mq.sendBatch("t", batchOf("0", "1")),
      mq.sendBatch("t", batchOf("2")),
      mq.send("t", "3"),
      mq.sendBatch("t", batchOf("4")),
    ]);
    assert.deepEqual(
      answers.flat().map(({ offset }) => String(offset)),
      numbers(5),
    );
    assert.deepEqual(
      requests.slice(1).map((url) => /\w+(?=\?)/.exec(url)[0]),
      ["batch", "batch", "each", "batch"],
    );
    assert.deepEqual(texts(await mq.read("t")), numbers(5));
  },
);

test("a shared batch leaves before a later call that cannot share", PATIENT, async () => {
  await using server = await startServer();
  const { mq, requests } = watched(server.url);
  const first = mq.sendBatch("t", [{ body: "a" }]);
  await null;
  await Promise.all([first, mq.sendEach("t", [{ body: "b" }])]);
  assert.match(requests.join(), /batch.*each/);
});

test("a send whose answer is cut short is tried again, and gets the true answer", PATIENT, async () => {
  await using server = await startServer();
  let cutBytes = 0;
  const { mq } = watched(server.url, async (_, go) => {
    const response = await go();
    const bytes = await response.bytes();
    const kept = bytes.slice(0, bytes.length - cutBytes);
    cutBytes = 0;
    return new Response(kept, response);
  });
  await mq.send("orders", "0");
  for (const [n, bytes] of [2, 10, 30, 50].entries()) {
    cutBytes = bytes;
    const { id, topic, offset } = await mq.send("orders", `${n + 1}`);
    assert.deepEqual([topic, offset, (await server.mq.get(id)).text()], ["orders", n + 1, `${n + 1}`]);
  }
});
