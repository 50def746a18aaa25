import assert from "node:assert/strict";
import { test } from "node:test";
import { ReadAhead } from "../../src/client/read-ahead.ts";
import { refused, texts } from "../contract/suite.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { startBroker } from "../support/server.ts";

const numbers = (from, count) => Array.from({ length: count }, (_, index) => String(from + index));

async function readerOf(mq, count) {
  await mq.sendBatch(
    "t",
    numbers(0, count).map((body) => ({ body })),
  );
  const asked = [];
  const clock = new ManualClock();
  const ahead = new ReadAhead(
    (topic, options) => asked.push(options.offset) && mq.read(topic, options),
    clock,
  );
  return { asked, clock, read: (offset, options = {}) => ahead.read("t", { offset, limit: 10, ...options }) };
}

test("a backlog is asked for early, each page once, and its end is read afresh", async () => {
  await using broker = await startBroker();
  const { asked, read } = await readerOf(broker.mq, 55);
  await read(0);
  assert.deepEqual(asked, [0]);
  await read(10);
  assert.deepEqual(asked, [0, 10, 20, 30]);
  for (const offset of [20, 30, 40]) assert.deepEqual(texts(await read(offset)), numbers(offset, 10));
  await broker.mq.send("t", "55");
  assert.deepEqual(texts(await read(50)), numbers(50, 6));
  assert.deepEqual(asked, [0, 10, 20, 30, 40, 50]);
});

test("a reader that jumps, changes its options or pauses gets no early page", async () => {
  await using broker = await startBroker();
  const { asked, clock, read } = await readerOf(broker.mq, 100);
  const begin = () => read(0).then(() => read(10));
  assert.deepEqual(texts(await begin().then(() => read(25))), numbers(25, 10));
  assert.deepEqual(texts(await begin().then(() => read(20, { limit: 3 }))), numbers(20, 3));
  assert.deepEqual(texts(await begin().then(() => read(20, { tag: "none" }))), []);
  await begin();
  await clock.advance(300);
  asked.length = 0;
  await read(20);
  assert.deepEqual(asked, [20]);
  await begin();
  await broker.mq.deleteTopic("t");
  await clock.advance(300);
  await refused(read(20), "topic_not_found");
});

/** The page at 20 is asked for early, and comes only when the test says so. */
async function awaitingEarlyPage(signal) {
  const late = Promise.withResolvers();
  const asked = [];
  const pageAt = (offset) => ({ messages: [], nextOffset: offset + 10, minOffset: 0, maxOffset: 100 });
  const ahead = new ReadAhead(async (_, { offset }) => {
    asked.push(offset);
    if (offset === 20) await late.promise;
    return pageAt(offset);
  }, new ManualClock());
  const read = (offset) => ahead.read("t", { offset, limit: 10, signal });
  await read(0);
  await read(10);
  return { ahead, asked, read, reading: read(20), answer: late.resolve };
}

test("a signal ends a read that waits for an early page", async () => {
  const controller = new AbortController();
  const { reading, answer } = await awaitingEarlyPage(controller.signal);
  controller.abort(new Error("enough"));
  answer();
  await assert.rejects(reading, /enough/);
});

test("early pages are forgotten even while a read is under way", async () => {
  const { ahead, asked, read, reading, answer } = await awaitingEarlyPage();
  ahead.forget();
  answer();
  await reading;
  asked.length = 0;
  await read(30);
  assert.deepEqual(asked, [30]);
});
