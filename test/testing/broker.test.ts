import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { test } from "node:test";
import { connect } from "../../src/index.ts";
import { testBroker } from "../../src/testing/index.ts";

const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

test("each broker has its own store and clock, and its folder goes with it", async () => {
  const [first, second] = await Promise.all([testBroker(), testBroker()]);
  await first.send("t", "a");
  await Promise.all([first.clock.advance("1d"), second.clock.advance("1s")]);
  assert.deepEqual([await second.topics(), first.clock.now() - second.clock.now()], [[], 86_399_000]);
  const folders = [first, second].map(({ store }) => store.paths.root);
  assert.deepEqual(folders.map(existsSync), [true, true]);
  await first.close();
  await second[Symbol.asyncDispose]();
  assert.deepEqual(folders.map(existsSync), [false, false]);
});

test("bad options are refused by name", async () => {
  await assert.rejects(testBroker({ now: "noon" }), /now is "noon", which is not a time/);
  await assert.rejects(testBroker({ idleTimout: "1s" }), /idleTimeout/);
  await assert.rejects(testBroker({ zookeeper: "127.0.0.1:1" }), /zookeeper is for a cluster/);
});

test("it takes open's options, and serves a client on its own clock", async () => {
  await using mq = await testBroker({ port: 0, flush: "sync", autoCreateTopics: false });
  await using client = connect(mq.url);
  await assert.rejects(client.send("t", "a"), { code: "topic_not_found" });
  await client.putTopic("t");
  await client.send("t", "a", { delay: "1d" });
  await mq.clock.advance("1d");
  assert.equal((await client.receive("t", "g")).messages.length, 1);
});

test("idle waits for slow handlers and the jobs that they send, and leaves the clock alone", async () => {
  await using mq = await testBroker({ handlerWait: 0 });
  const start = mq.clock.now();
  const done = [];
  mq.consume("first", "g", (message) => pause(10).then(() => mq.send("second", message.text())));
  mq.consume("second", "g", (message) => pause(10).then(() => done.push(message.text())));
  await mq.sendBatch("first", [{ body: "a" }, { body: "later", delay: 1 }]);
  await mq.idle();
  assert.deepEqual([done, mq.clock.now(), (await mq.group("second", "g")).lag], [["a"], start, 0]);
});

test("what waits for a rate, a retry or a resume leaves a group idle", async () => {
  await using mq = await testBroker();
  await mq.sendBatch(
    "t",
    ["a", "b", "c"].map((body) => ({ body, orderKey: "k" })),
  );
  await mq.putGroup("t", "paused");
  await mq.pause("t", "paused");
  mq.consume("t", "rated", () => {}, { rate: { max: 1, per: "1s" } });
  mq.consume("t", "keyed", () => {}, { keyRate: { max: 2, per: "1s" } });
  mq.consume("t", "failing", () => Promise.reject(new Error("no")));
  await mq.idle("t");
  const lags = Object.fromEntries((await mq.groups("t")).map(({ name, lag }) => [name, lag]));
  assert.deepEqual(lags, { failing: 3, keyed: 1, paused: 3, rated: 2 });
});

test("idle gives up, and says what it was waiting for", async () => {
  await using mq = await testBroker({ idleTimeout: "150ms", handlerWait: 0 });
  await mq.send("t", "a");
  await mq.putGroup("t", "unworked");
  await mq.receive("t", "held");
  const started = Promise.withResolvers();
  mq.consume("t", "hung", () => new Promise(started.resolve));
  await started.promise;
  await Promise.all([
    assert.rejects(
      mq.idle("t", "unworked"),
      /gave up after 150ms of real time: the group "unworked" of "t" .*no worker/,
    ),
    assert.rejects(mq.idle("t", "held"), /"held" of "t" has 1 leased/),
    assert.rejects(mq.idle("t", "hung"), /"hung" of "t" has 1 running/),
    assert.rejects(mq.idle("t", "typo"), /has no group "typo"/),
    assert.rejects(mq.idle({}), /pass a handle from jobs\(\)/),
  ]);
});

test("a worker that pauses after a failure does not wait for the clock", async () => {
  await using mq = await testBroker();
  const errors = [];
  const seen = [];
  mq.consume("t", "g", (message) => seen.push(message.text()), {
    onError: (error) => errors.push(error.code),
  });
  await mq.idle();
  await mq.deleteTopic("t");
  await mq.send("t", "a");
  await mq.idle("t", "g");
  assert.deepEqual([seen, errors.length], [["a"], 1]);
});

test("stop and close abort a handler that hangs, with no move of the clock", async () => {
  const mq = await testBroker({ handlerWait: "10ms" });
  const signals = [];
  const [worker] = ["stopped", "closed"].map((group) =>
    mq.consume("t", group, (_, { signal }) => new Promise(() => signals.push(signal))),
  );
  await mq.send("t", "a");
  await mq.clock.advance(0);
  await worker.stop({ timeout: "10ms" });
  assert.equal((await mq.group("t", "stopped")).leased, 0);
  await mq.close();
  assert.deepEqual(
    signals.map(({ aborted }) => aborted),
    [true, true],
  );
});

test("a wait for a job fails while the clock stands still, and says why", async () => {
  await using mq = await testBroker({ idleTimeout: "200ms" });
  const jobs = mq.jobs("t");
  jobs.work(({ attempt }) => (attempt > 1 ? "sent" : Promise.reject(new Error("No route"))));
  const job = await jobs.add(1);
  await assert.rejects(job.result({ wait: "1s" }), /is retrying.*mq\.clock\.advance.*No route/);
  await mq.clock.advance("1s");
  assert.equal(await job.result(), "sent");
});
