import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { FRAME_TYPE } from "../../src/client/frame.ts";
import { connect } from "../../src/client/index.ts";
import { RECORDS_TYPE, Records } from "../../src/client/records.ts";
import { SENT_TABLE_TYPE } from "../../src/client/sent-table.ts";
import { open } from "../../src/index.ts";
import { Draft } from "../../src/store/index.ts";
import { startGuarded } from "../access/support.ts";
import { refused, texts } from "../contract/suite.ts";
import { overwrite, positionOf, SMALL } from "../store/recovery/stores.ts";
import { PATIENT, scratchDir, startServer } from "../support/server.ts";

/** A client whose answers are kept. `alter` may change their bytes on the way. */
function tapped(url, { alter = (bytes) => bytes, ...options } = {}) {
  const answers = [];
  const spy = async (address, init) => {
    const response = await fetch(address, init);
    const answer = { type: response.headers.get("content-type"), bytes: Buffer.from(await response.bytes()) };
    answers.push(answer);
    return new Response(answer.type === RECORDS_TYPE ? alter(answer.bytes) : answer.bytes, response);
  };
  return {
    answers,
    types: () => answers.map(({ type }) => type),
    mq: connect(url, { ...options, fetch: spy }),
  };
}

const plain = ({ messages }) => messages.map((message) => message.toJSON());

test(
  "any messages sent in a frame and read as records equal what the broker itself reads",
  PATIENT,
  async () => {
    await using server = await startServer({ broker: { flush: "async" } });
    const { mq, types } = tapped(server.url);
    const word = fc.oneof(
      fc.constantFrom("a", "é", "\ufeffb", "__CRC32", "UNIQ_KEYS", "{"),
      fc.stringMatching(/^x\w{0,40}$/),
    );
    const message = fc.record(
      {
        body: fc.oneof(fc.uint8Array({ maxLength: 300 }), fc.string({ unit: "grapheme" })),
        tag: word,
        orderKey: word,
        contentType: word,
        keys: fc.array(word, { maxLength: 2 }),
        properties: fc.dictionary(word, word, { maxKeys: 2 }),
      },
      { requiredKeys: ["body"] },
    );
    let topics = 0;
    const check = async (batch) => {
      const [topic, twin] = [`t${topics++}`, `t${topics++}`];
      await Promise.all([topic, twin].map((name) => server.mq.putTopic(name, { queues: 1 })));
      const sent = await mq.sendBatch(topic, batch);
      await server.mq.sendBatch(twin, batch);
      const read = plain(await mq.read(topic));
      assert.deepEqual(read, plain(await server.mq.read(topic)));
      assert.deepEqual(
        sent,
        read.map(({ id, queue, offset, storedAt }) => ({ id, topic, queue, offset, storedAt })),
      );
      const contentOf = ({ id, topic, storedAt, ...content }) => content;
      assert.deepEqual(read.map(contentOf), plain(await server.mq.read(twin)).map(contentOf));
    };
    await fc.assert(fc.asyncProperty(fc.array(message, { minLength: 1 }), check), { seed: 3, numRuns: 60 });
    assert.deepEqual(new Set(types()), new Set([SENT_TABLE_TYPE, RECORDS_TYPE]));
  },
);

for (const token of ["t-root", "t-mine"]) {
  test(`records for ${token} hold no other topic's bytes, and no sender's keys`, PATIENT, async () => {
    await using server = await startGuarded();
    const { mq, answers, types } = tapped(server.mq.url, { token });
    await mq.putGroup("mine", "g");
    for (let n = 0; n < 3; n++) {
      await mq.sendBatch("mine", [{ body: "a" }, { body: "b" }], { requestKey: `secret-request-${n}` });
      await server.mq.send("secret-topic", "secret-body");
      await mq.send("mine", "c", { idempotencyKey: `secret-key-${n}`, properties: { shown: "yes" } });
    }
    answers.length = 0;
    for (const page of [await mq.read("mine"), await mq.receive("mine", "g", { max: 20 })]) {
      assert.equal(texts(page).join(""), "abcabcabc");
      assert.deepEqual(page.messages[2].properties, { shown: "yes" });
    }
    assert.deepEqual(types(), [RECORDS_TYPE, RECORDS_TYPE]);
    for (const { bytes } of answers) assert.doesNotMatch(bytes.toString("latin1"), /secret|__k[irb]/);
    const { offset } = await mq.send("mine", "c", { idempotencyKey: "secret-key-0" });
    assert.equal(offset, 2, "only the copy was erased");
  });
}

test("a record with a RocketMQ client's address goes in a frame", PATIENT, async () => {
  await using server = await startServer();
  const { mq, types } = tapped(server.url);
  await server.mq.send("t", "ours");
  const host = { address: Uint8Array.of(10, 1, 2, 3), port: 4567 };
  const origin = {
    flag: 0,
    sysFlag: 0,
    bornAt: 1,
    bornHost: host,
    storeHost: host,
    reconsumeTimes: 0,
    preparedOffset: 0,
  };
  const { store } = server.mq;
  await store.write("send", () =>
    store.append(store.queues.of("t", 0), new Draft("theirs", undefined, origin)),
  );
  assert.deepEqual(texts(await mq.read("t")), ["ours", "theirs"]);
  assert.deepEqual(texts(await mq.receive("t", "g", { max: 2 })), ["ours", "theirs"]);
  assert.deepEqual(types(), [FRAME_TYPE, FRAME_TYPE]);
});

test(
  "any damaged byte ends a client's page where it ends the broker's, and reaches no restricted token",
  PATIENT,
  async () => {
    using dir = scratchDir();
    await using server = await startGuarded(SMALL);
    await using broker = await open(dir.path, { ...SMALL, port: 0 });
    const { mq } = tapped(broker.url);
    const sent = await mq.sendEach("t", [{ body: "a" }, { body: "b" }, { body: "c", idempotencyKey: "k" }]);
    for (const offset of [1, 2]) {
      const { file, position, bytes } = positionOf(dir.path, sent[offset]);
      for (const [at, byte] of bytes.entries()) {
        overwrite(file, position + at, Uint8Array.of(byte ^ 0x10));
        const page = await mq.read("t");
        assert.deepEqual([page.messages.length, page.nextOffset], [offset, offset], `byte ${at}`);
        assert.equal(
          (await refused(mq.read("t", { offset }), "store_damaged")).details.nextOffset,
          offset + 1,
        );
        overwrite(file, position + at, Uint8Array.of(byte));
      }
    }
    assert.deepEqual(texts(await mq.read("t")), ["a", "b", "c"]);

    const [, second] = await server.mq.sendBatch("mine", [{ body: "a" }, { body: "x".repeat(20) }]);
    const { file, position } = positionOf(server.mq.store.paths.root, second);
    overwrite(file, position + 90, Buffer.from("misdirected"));
    const restricted = tapped(server.mq.url, { token: "t-mine" });
    assert.deepEqual(texts(await restricted.mq.read("mine")), ["a"]);
    assert.ok(restricted.answers.every(({ bytes }) => !bytes.includes("misdirected")));
  },
);

test("records that are damaged on the way are read again, and fail a receive", PATIENT, async () => {
  await using server = await startServer();
  await server.mq.send("t", "body");
  const { mq, types } = tapped(server.url, { alter: (bytes) => bytes.with(89, 0) });
  assert.deepEqual(texts(await mq.read("t")), ["body"]);
  assert.deepEqual(types(), [RECORDS_TYPE, FRAME_TYPE]);
  await refused(mq.receive("t", "g"), "outcome_unknown", /damaged/);
});

test("an answer that is cut short is never taken for a shorter page", PATIENT, async () => {
  await using server = await startServer();
  await server.mq.sendBatch("t", [{ body: "a" }, { body: "b" }]);
  const { mq, answers } = tapped(server.url);
  await mq.read("t");
  const [{ bytes }] = answers;
  const countIn = (length) => {
    try {
      return Records.check(new Uint8Array(bytes.subarray(0, length)).buffer)?.starts.length;
    } catch {
      return undefined;
    }
  };
  assert.equal(countIn(bytes.length), 2);
  for (let length = 0; length < bytes.length; length++) assert.equal(countIn(length), undefined);
});

test("a program's own read and sendBatch are not passed by", PATIENT, async () => {
  const calls = [];
  const wrap = (mq) => {
    for (const name of ["read", "sendBatch", "sendEach"]) {
      const own = mq[name].bind(mq);
      mq[name] = (...args) => calls.push(name) && own(...args);
    }
    return mq;
  };
  await using server = await startServer({ wrap });
  const mq = connect(server.url);
  await mq.send("t", "a");
  await mq.sendBatch("t", [{ body: "b" }]);
  assert.deepEqual(texts(await mq.read("t")), ["a", "b"]);
  assert.deepEqual(calls, ["sendEach", "sendBatch", "read"]);
});
