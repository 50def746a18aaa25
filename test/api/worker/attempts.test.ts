/** Timeouts, renewals and progress, against a queue whose answers the test gives. */
import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { GroupWorker } from "../../../src/api/worker.ts";
import { FOR_JOBS } from "../../../src/api/worker-options.ts";
import { BrokerError, connect, Postpone } from "../../../src/client/index.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { startServer } from "../../support/server.ts";

const NO_FAILURE = () => ({ failed: [] });
const hang = () => new Promise(() => {});
const refuse = ({ extend }) => ({ failed: extend.map(({ receipt }) => ({ receipt, code: "lease_lost" })) });

/** Delivers these messages once. `answer` gives each settlement's outcome. */
async function scripted(messages, handler, answer = NO_FAILURE, options = {}) {
  const clock = new ManualClock();
  const [settled, heard] = [[], []];
  const queue = {
    putGroup: async () => ({ lease: 3_600_000 }),
    async receive(_topic, _group, { max, signal }) {
      if (messages.length === 0) await once(signal, "abort");
      return { messages: messages.splice(0, max) };
    },
    async settle(_topic, _group, settlement) {
      settled.push(JSON.parse(JSON.stringify(settlement)));
      return answer(settlement);
    },
  };
  const onError = (error) => heard.push(error.code);
  const worker = new GroupWorker(queue, clock, "t", "g", handler, { onError, ...options });
  const pass = async (ms = 0) => {
    await clock.advance(ms);
    for (let turn = 0; turn < 4; turn++) await clock.advance(0);
  };
  await pass();
  return {
    settled,
    heard,
    pass,
    [Symbol.asyncDispose]: () => Promise.all([worker.stop({ timeout: 0 }), pass()]),
  };
}

test("a renewal that is refused at the broker's deadline is one timeout, and frees the slot", async () => {
  const started = [];
  const messages = [{ receipt: "a", timeout: 2005 }, { receipt: "b" }];
  const answer = (settlement) => (settlement.extend ? refuse(settlement) : NO_FAILURE());
  await using worker = await scripted(
    messages,
    ({ receipt }) => started.push(receipt) === 1 && hang(),
    answer,
  );
  await worker.pass(2000);
  assert.deepEqual([worker.heard, started], [["timed_out"], ["a", "b"]]);
  await worker.pass(10_000);
  assert.deepEqual([worker.heard, worker.settled.slice(1)], [["timed_out"], [{ ack: ["b"] }]]);
});

test("a removal is noticed within 2 s of a long lease, and a timeout then only frees the slot", async () => {
  const started = [];
  const messages = [{ receipt: "a", timeout: 60_000 }, { receipt: "b" }];
  const answer = (settlement) => (settlement.extend ? refuse(settlement) : NO_FAILURE());
  await using worker = await scripted(
    messages,
    ({ receipt }) => started.push(receipt) === 1 && hang(),
    answer,
  );
  await worker.pass(2000);
  assert.deepEqual([worker.heard, started], [["lease_lost"], ["a"]]);
  await worker.pass(58_000);
  assert.deepEqual([worker.heard, started], [["lease_lost"], ["a", "b"]]);
});

test("progress has one call in flight, sends only the newest value, and comes before the end", async () => {
  const [end, firstAnswer] = [Promise.withResolvers(), Promise.withResolvers()];
  let progress = assert.fail;
  const handler = (_, context) => {
    ({ progress } = context);
    progress(1);
    progress(2);
    return end.promise;
  };
  await using worker = await scripted([{ receipt: "a" }], handler, () => firstAnswer.promise);
  const value = { step: 4 };
  progress(3);
  progress(value);
  value.step = "changed later";
  await worker.pass(2000);
  end.resolve();
  await worker.pass();
  progress("too late");
  assert.equal(worker.settled.length, 1);
  firstAnswer.resolve(NO_FAILURE());
  await worker.pass();
  assert.deepEqual(
    worker.settled.map(({ extend, ack }) => ack ?? extend[0].progress),
    [2, { step: 4 }, ["a"]],
  );
});

test("a result, a progress or a postponement that the broker refuses fails no other job", async () => {
  const stored = [];
  const answer = (settlement) => {
    if (/result":|progress|release/.test(JSON.stringify(settlement)))
      throw new BrokerError("unsupported_format", { problem: "Too new" });
    stored.push(
      ...Object.entries(settlement).flatMap(([verb, entries]) => entries.map((each) => [verb, each])),
    );
    return NO_FAILURE();
  };
  const handlers = {
    plain() {},
    result: () => 1,
    off: () => Promise.reject(new Postpone("1s")),
    steps: ({ progress }) => progress(1),
  };
  await using worker = await scripted(
    Object.keys(handlers).map((name) => ({ receipt: name.toUpperCase() })),
    ({ receipt }, context) => handlers[receipt.toLowerCase()](context),
    answer,
    { concurrency: 4, [FOR_JOBS]: { async setUp() {} } },
  );
  assert.deepEqual(stored, [
    ["ack", "PLAIN"],
    ["dead", { receipt: "RESULT", error: "The handler finished, but its result was refused: Too new" }],
    ["retry", { receipt: "OFF", delay: 1000, error: "The job could not be put off: Too new" }],
    ["extend", { receipt: "STEPS", lease: 3_600_000 }],
    ["ack", "STEPS"],
  ]);
  assert.deepEqual(worker.heard, Array(3).fill("unsupported_format"));
});

test("a worker's name is not in the JSON of its receive, which an older broker would refuse", async () => {
  await using server = await startServer();
  const asked = Promise.withResolvers();
  await using mq = connect(server.url, {
    fetch(url, init) {
      if (url.endsWith("/receive")) asked.resolve(init);
      return fetch(url, init);
    },
  });
  mq.consume("t", "g", assert.fail, { name: "a b" });
  const { body, headers } = await asked.promise;
  assert.deepEqual(["worker" in JSON.parse(body), headers["Keelmq-Worker"]], [false, "a%20b"]);
});
