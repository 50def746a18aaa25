import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { RetryAfter, Unrecoverable } from "../../../src/client/index.ts";
import { contract } from "../../contract/suite.ts";
import { until } from "../../support/server.ts";
import { untilPollWaits } from "../../support/waiting.ts";
import { aborted, contractOnManualClock, numbered, startWorker, untilGroup } from "./support.ts";

const NO_BACKOFF = { initial: 1, max: 1 };

contract("a worker fills its concurrency, leases no more, and runs each message once", async (mq) => {
  await mq.sendBatch("t", numbered(200));
  const gate = Promise.withResolvers();
  const seen = [];
  let [running, most] = [0, 0];
  const handler = async (message) => {
    most = Math.max(most, ++running);
    await gate.promise;
    await sleep(message.json() % 3);
    seen.push({ body: message.json() });
    running--;
  };
  mq.consume("t", "g", handler, { concurrency: 8 });
  await until(() => running === 8);
  assert.equal((await mq.group("t", "g")).leased, 8);
  gate.resolve();
  await untilGroup(mq, { lag: 0 });
  assert.equal(most, 8);
  assert.deepEqual(
    seen.sort((a, b) => a.body - b.body),
    numbered(200),
  );
});

contract("two workers keep each order key's order, through retries", async (mq) => {
  const seen = [[], [], []];
  const handler = (message) => {
    if (message.json() % 7 === 0 && message.attempt === 1) throw new Error("Once more");
    seen[message.orderKey].push(message.json());
  };
  for (const concurrency of [2, 8]) mq.consume("t", "g", handler, { concurrency, backoff: NO_BACKOFF });
  await mq.sendBatch(
    "t",
    numbered(30).map(({ body }) => ({ body, orderKey: String(body % 3) })),
  );
  await untilGroup(mq, { lag: 0 });
  assert.deepEqual(
    seen,
    [0, 1, 2].map((key) => numbered(10).map(({ body }) => 3 * body + key)),
  );
});

contract("a throw retries up to maxAttempts, and onError hears of each", async (mq) => {
  const { id } = await mq.send("t", "job");
  const heard = [];
  const onError = (error, message) => heard.push([error.message, message.id, message.lastError]);
  const handler = ({ attempt }) => Promise.reject(new Error(`No ${attempt}`));
  mq.consume("t", "g", handler, { maxAttempts: 3, backoff: NO_BACKOFF, onError });
  await untilGroup(mq, { dead: 1 });
  assert.deepEqual(heard, [
    ["No 1", id, undefined],
    ["No 2", id, "No 1"],
    ["No 3", id, "No 2"],
  ]);
  const [letter] = (await mq.dead("t", "g")).messages;
  assert.deepEqual([letter.id, letter.attempts, letter.lastError], [id, 3, "No 3"]);
});

contract("Unrecoverable makes a dead letter at once", async (mq) => {
  await mq.send("t", "job");
  mq.consume("t", "g", () => Promise.reject(new Unrecoverable("No such card")));
  await untilGroup(mq, { dead: 1, lag: 0 });
  const [letter] = (await mq.dead("t", "g")).messages;
  assert.deepEqual([letter.attempts, letter.lastError], [1, "No such card"]);
});

contract("a dead letter keeps the message and code of a thrown object", async (mq) => {
  await mq.send("t", "job");
  mq.consume("t", "g", () => Promise.reject({ message: "Declined", code: 51 }), { maxAttempts: 1 });
  await untilGroup(mq, { dead: 1 });
  assert.equal((await mq.dead("t", "g")).messages[0].lastError, "Declined\n  code: 51");
});

contract("RetryAfter takes the place of the backoff", async (mq) => {
  await mq.send("t", "job");
  const times = [];
  const handler = () => {
    if (times.push(Date.now()) === 1) throw new RetryAfter("100ms");
  };
  mq.consume("t", "g", handler, { backoff: { initial: "1h" } });
  await untilGroup(mq, { lag: 0, dead: 0 });
  assert.ok(times[1] - times[0] >= 100, String(times));
  assert.throws(() => new RetryAfter("soon"), /RetryAfter/);
});

contract("any thrown value is a failure, and a failing onError ends nothing", async (mq) => {
  const values = [undefined, "text", Object.create(null), new Error("😀".repeat(2000).slice(1))];
  await mq.sendBatch("t", numbered(values.length));
  const [printed, print] = [[], console.error];
  console.error = (line) => printed.push(line);
  try {
    const onError = () => Promise.reject(new Error("Broken reporter"));
    mq.consume("t", "g", (message) => Promise.reject(values[message.json()]), { maxAttempts: 1, onError });
    await untilGroup(mq, { dead: values.length });
  } finally {
    console.error = print;
  }
  assert.deepEqual(
    printed,
    values.map(() => "keelmq: onError threw"),
  );
  const reasons = (await mq.dead("t", "g")).messages.map((letter) => letter.lastError);
  assert.deepEqual(reasons.slice(0, 3), ["undefined", "text", "The handler threw a value that has no text"]);
  assert.equal(reasons[3].length, 1000);
});

contractOnManualClock("a handler that outlasts its lease keeps the message", async (mq, clock) => {
  await mq.send("t", "job");
  const gate = Promise.withResolvers();
  const runs = [];
  const handler = ({ attempt }, { signal }) => runs.push({ attempt, signal }) && gate.promise;
  await using worker = startWorker(mq, clock, handler, { lease: 900, concurrency: 2, backoff: NO_BACKOFF });
  await until(() => runs.length > 0);
  // A lease is renewed after each third of it, so this is three leases long.
  for (let renewals = 1; renewals <= 9; renewals++) {
    await clock.advance(300);
    await until(() => worker.settled.length === renewals);
  }
  gate.resolve();
  await untilGroup(mq, { lag: 0 });
  assert.deepEqual(
    runs.map(({ attempt, signal }) => [attempt, signal.aborted]),
    [[1, false]],
  );
});

contractOnManualClock("a lost lease aborts the signal, and onError hears of it", async (mq, clock) => {
  const { id } = await mq.send("t", "job");
  const heard = [];
  const started = Promise.withResolvers();
  const handler = (_, { signal }) => {
    started.resolve(signal);
    return aborted(signal);
  };
  await using _worker = startWorker(mq, clock, handler, {
    lease: 900,
    onError: (error, message) => heard.push([error.code, message.id]),
  });
  const signal = await started.promise;
  await mq.seek("t", "g", { to: "latest" });
  // Only as far as the first renewal, so that it is the refusal that aborts, and not the lease's end.
  await clock.advance(300);
  await aborted(signal);
  assert.equal(signal.reason.code, "lease_lost");
  assert.deepEqual(heard, [["lease_lost", id]]);
});

contract("an acknowledgement that came too late is reported", async (mq) => {
  await mq.send("t", "job");
  const heard = Promise.withResolvers();
  mq.consume("t", "g", () => mq.seek("t", "g", { to: "latest" }), { onError: heard.resolve });
  assert.match((await heard.promise).message, /finished after its lease had ended/);
});

contract("a group that is deleted under an idle worker is made again with its settings", async (mq) => {
  const heard = [];
  mq.consume("t", "g", assert.fail, { maxAttempts: 3, onError: (error) => heard.push(error.code) });
  await untilGroup(mq, { maxAttempts: 3 });
  await untilPollWaits("t");
  await mq.deleteGroup("t", "g");
  await untilGroup(mq, { maxAttempts: 3 });
  assert.deepEqual(heard, ["group_not_found"]);
});

contract("bad arguments to consume throw at once", async (mq) => {
  const cases = [
    [{ concurrency: 2 }, {}, /handler is/],
    [() => {}, null, /options are null/],
    [() => {}, { concurency: 2 }, /nearest is concurrency/],
    [() => {}, { onError: "log" }, /onError is "log"/],
    ...[0, -1, 1.5, "4", Infinity].map((concurrency) => [
      () => {},
      { concurrency },
      /concurrency is .* from 1/,
    ]),
  ];
  for (const [handler, options, message] of cases) {
    assert.throws(() => mq.consume("t", "g", handler, options), { code: "invalid_request", message });
  }
  assert.deepEqual(await mq.groups(), []);
});

contract("a name or setting that the broker refuses is reported, and ends the worker", async (mq) => {
  await mq.send("t", "job");
  const cases = [
    ["t", "g", { lease: 0 }, "invalid_request"],
    ["t", "g", { maxAttempts: 0 }, "invalid_request"],
    ["t", "no spaces", {}, "invalid_name"],
    ["T", "g", {}, "topic_conflict"],
  ];
  for (const [topic, group, options, code] of cases) {
    const heard = [];
    const onError = (error) => heard.push(error.code);
    await assert.rejects(mq.consume(topic, group, assert.fail, { ...options, onError }).ended, { code });
    assert.deepEqual(heard, [code]);
  }
  assert.deepEqual(await mq.groups(), []);
});

contract("a verdict counts though its class was loaded again, as after a hot reload", async (mq) => {
  const reloaded = await import("../../../src/api/verdicts.ts?again");
  assert.notEqual(reloaded.Unrecoverable, Unrecoverable);
  await mq.sendBatch("t", [{ body: "dead" }, { body: "soon" }]);
  const handler = (message) => {
    if (message.text() === "dead") throw new reloaded.Unrecoverable("No card");
    if (message.attempt === 1) throw new reloaded.RetryAfter(1);
  };
  mq.consume("t", "g", handler, { backoff: { initial: "1h", max: "1h" } });
  await untilGroup(mq, { dead: 1, lag: 0 });
});
