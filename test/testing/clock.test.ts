import assert from "node:assert/strict";
import { test } from "node:test";
import { RetryAfter } from "../../src/index.ts";
import { testBroker } from "../../src/testing/index.ts";

const [SECOND, MINUTE, HOUR, DAY] = [1000, 60_000, 3_600_000, 86_400_000];
const never = () => new Promise(() => {});

/** Starts a worker, and gives each run as its body and its time since the worker started. */
function runsOf(mq, options = {}, handler = () => {}) {
  const start = mq.clock.now();
  const runs = [];
  const note = (message, context) => {
    runs.push([message.text(), mq.clock.now() - start]);
    return handler(message, context);
  };
  mq.consume("t", "g", note, options);
  return runs;
}
const timesOf = (runs) => runs.map(([, time]) => time);

test("the clock starts where it is told, stands still, and dates messages", async () => {
  await using mq = await testBroker({ now: "2031-05-04T03:02:01Z" });
  const start = Date.parse("2031-05-04T03:02:01Z");
  assert.equal((await mq.send("t", "a")).storedAt, start);
  await Promise.all([mq.clock.advance("1h"), mq.clock.advance("1h")]);
  assert.equal((await mq.send("t", "b")).storedAt, start + 2 * HOUR);
  await mq.clock.advanceTo(new Date(start + DAY));
  assert.equal(mq.clock.now(), start + DAY);
});

test("a bad move is refused, and leaves the clock usable", async () => {
  await using mq = await testBroker();
  await assert.rejects(mq.clock.advanceTo("2029-01-01"), /cannot go back to 2029-01-01.*earlier now/);
  await assert.rejects(mq.clock.advance(-1), /not a duration/);
  await assert.rejects(mq.clock.advance("9000y"), /not a time/);
  await mq.clock.advance(1);
  assert.equal(mq.clock.now(), Date.UTC(2030, 0, 1) + 1);
  await mq.close();
  await assert.rejects(mq.clock.advance(1), { code: "stopping" });
});

test("delayed messages arrive in order, each at its own millisecond", async () => {
  await using mq = await testBroker();
  const runs = runsOf(mq);
  const delays = [2 * DAY, 1, HOUR + 1, HOUR, 2, HOUR + 2];
  for (const delay of delays) await mq.send("t", "a", { delay });
  await mq.cancel((await mq.send("t", "cancelled", { delay: "5h" })).id);
  await mq.clock.advance(2 * DAY - 1);
  assert.deepEqual(timesOf(runs), [1, 2, HOUR, HOUR + 1, HOUR + 2]);
  await mq.clock.advance(1);
  assert.equal(timesOf(runs).at(-1), 2 * DAY);
});

test("one advance follows a chain of jobs whose handlers take real time", async () => {
  await using mq = await testBroker({ handlerWait: "1m" });
  const runs = runsOf(mq, {}, async () => {
    await new Promise((resolve) => setTimeout(resolve, 10));
    await mq.send("t", "next", { delay: "1d" });
  });
  await mq.send("t", "first");
  await mq.clock.advance("3d");
  assert.deepEqual(timesOf(runs), [0, DAY, 2 * DAY, 3 * DAY]);
});

test("retries come at their backoffs, with no jitter, until the job is dead", async () => {
  await using mq = await testBroker();
  const runs = runsOf(mq, { maxAttempts: 5, backoff: { initial: "1m", max: "1h" } }, ({ attempt }) => {
    throw attempt === 4 ? new RetryAfter("1d") : new Error("no");
  });
  await mq.send("t", "a");
  await mq.clock.advance("2d");
  assert.deepEqual(timesOf(runs), [0, MINUTE, 3 * MINUTE, 7 * MINUTE, DAY + 7 * MINUTE]);
  assert.equal((await mq.group("t", "g")).dead, 1);
});

test("a rate lets its share through in each stretch", async () => {
  await using mq = await testBroker();
  const runs = runsOf(mq, { rate: { max: 2, per: "1m" } });
  for (let count = 0; count < 5; count++) await mq.send("t", "a");
  await mq.clock.advance("1h");
  assert.deepEqual(timesOf(runs), [0, 0, MINUTE, MINUTE, 2 * MINUTE]);
});

test("a schedule fires at each of its times, and misses none", async () => {
  await using mq = await testBroker({ now: "2030-10-25T00:30:00Z" });
  const times = [];
  mq.consume("t", "g", () => times.push(new Date(mq.clock.now()).toISOString()));
  await mq.putSchedule("t", "nightly", {
    cron: "0 4 * * *",
    zone: "Europe/Berlin",
    missed: "skip",
    body: "a",
  });
  await mq.clock.advance("3d");
  assert.deepEqual(times, [
    "2030-10-25T02:00:00.000Z",
    "2030-10-26T02:00:00.000Z",
    "2030-10-27T03:00:00.000Z",
  ]);
});

test("a month passes in jumps, and a handler that runs all through it keeps its lease", async () => {
  await using mq = await testBroker({ handlerWait: 0, retention: "60d" });
  const gate = Promise.withResolvers();
  const errors = [];
  const runs = runsOf(
    mq,
    { lease: "1s", concurrency: 2, onError: (error) => errors.push(error) },
    () => gate.promise,
  );
  const { id } = await mq.send("t", "slow");
  await mq.clock.advance("30d");
  assert.equal((await mq.job("t", "g", id)).state, "leased");
  gate.resolve();
  await mq.idle();
  assert.deepEqual([runs, errors, (await mq.job("t", "g", id)).state], [[["slow", 0]], [], "done"]);
  assert.equal((await mq.group("t", "g")).lease, SECOND);
  const { tasks } = await mq.status();
  assert.ok(tasks.length > 0 && tasks.every(({ runs }) => runs < 1000), JSON.stringify(tasks));
});

test("a handler that hangs is timed out and tried again", async () => {
  await using mq = await testBroker({ handlerWait: 0 });
  const start = mq.clock.now();
  const aborts = [];
  const runs = runsOf(mq, { timeout: "4h", maxAttempts: 2, backoff: { initial: "1m" } }, (_, { signal }) => {
    signal.addEventListener("abort", () => aborts.push(mq.clock.now() - start));
    return never();
  });
  const { id } = await mq.send("t", "a");
  await mq.clock.advance("1d");
  assert.deepEqual(timesOf(runs), [0, 4 * HOUR + MINUTE]);
  assert.deepEqual(aborts, [4 * HOUR, 8 * HOUR + MINUTE]);
  assert.equal((await mq.job("t", "g", id)).state, "dead");
});

test("a running job that is removed is aborted by the next advance", async () => {
  await using mq = await testBroker({ handlerWait: 0 });
  const started = Promise.withResolvers();
  runsOf(mq, {}, (_, { signal }) => never(started.resolve(signal)));
  const { id } = await mq.send("t", "a");
  const signal = await started.promise;
  await mq.removeJob("t", "g", id);
  await mq.clock.advance(0);
  assert.equal(signal.reason?.code, "lease_lost");
});

test("a lease taken with receive runs out, and a wait ends before a later message", async () => {
  await using mq = await testBroker();
  await mq.send("t", "a", { delay: "45s" });
  const early = mq.receive("t", "g", { wait: "30s" });
  await mq.clock.advance("45s");
  assert.deepEqual((await early).messages, []);
  const attempts = async () => (await mq.receive("t", "g")).messages.map(({ attempt }) => attempt);
  assert.deepEqual(await attempts(), [1]);
  await mq.clock.advance(30 * SECOND - 1);
  assert.deepEqual(await attempts(), []);
  await mq.clock.advance(1);
  assert.deepEqual(await attempts(), [2]);
});

test("a wait for a job ends at its own time", async () => {
  await using mq = await testBroker();
  await mq.putGroup("t", "g");
  const { id } = await mq.send("t", "a");
  const start = mq.clock.now();
  const waited = mq.job("t", "g", id, { wait: "30s" }).then(({ state }) => [state, mq.clock.now() - start]);
  await mq.clock.advance("1h");
  assert.deepEqual(await waited, ["waiting", 30 * SECOND]);
});

test("retention and a transaction's timeout follow the clock", async () => {
  await using mq = await testBroker();
  await mq.putTopic("t", { retention: "1h" });
  await mq.send("t", "a");
  await mq.send("t", "b", { prepare: true });
  await mq.clock.advance("16m");
  assert.deepEqual([await mq.transactions(), (await mq.read("t")).messages.length], [[], 1]);
  await mq.clock.advance("1h");
  assert.deepEqual((await mq.read("t")).messages, []);
});

test("work that never ends at one moment fails the advance", async () => {
  await using mq = await testBroker({ idleTimeout: "100ms" });
  runsOf(mq, {}, () => mq.send("t", "again"));
  await mq.send("t", "a");
  await assert.rejects(
    mq.clock.advance("1s"),
    /advance\(\) gave up after 100ms of real time: work keeps coming/,
  );
});
