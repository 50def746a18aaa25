/** Groups, delays, retries, dead letters and transactions, on their way from RocketMQ and back. */

import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { parseFastjson } from "../../../src/rocketmq/migration/config-files.ts";
import { handOverToRocketmq } from "../../../src/rocketmq/migration/migration.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT, scratchDir } from "../../support/server.ts";
import { fingerprint, openBroker, readAll } from "../../support/store.ts";
import { copyOfSample, factsOf, KEEP } from "./samples.ts";
import { drain, failingDisk, handOver, leaveWork, waitFor } from "./work.ts";

const HOUR_MS = 3_600_000;
const SMALL = { segmentSize: 65_536 };
const RECORDS = factsOf("v4-broker", "expected.jsonl");
const DELAYED = RECORDS.find(({ properties }) => properties.DELAY === "18");
const RETRY = RECORDS.find(({ topic }) => topic === "%RETRY%Shopbilling");
const DEAD = RECORDS.find(({ topic }) => topic === "%DLQ%Shopbilling");
const BILLING = ["ShopOrders", "Shopbilling"];

const sampleClock = () => new ManualClock(RECORDS.at(-1).storeTimestamp + 1000);
const factsOfMessage = ({ id, keys, tag, body }) => [
  id,
  keys.join(" "),
  tag,
  Buffer.from(body).toString("base64"),
];
const factsOfRecord = ({ properties: { UNIQ_KEY, KEYS, TAGS }, bodyBase64 }) => [
  UNIQ_KEY,
  KEYS,
  TAGS,
  bodyBase64,
];
const configOf = (dir, name) => parseFastjson(readFileSync(join(dir, "config", name), "utf8"));
const timerCount = (mq) => mq.services.state.timers.count;

async function finishSample(dir, clock) {
  await using mq = await openBroker(dir, KEEP, { clock });
  const groups = await mq.groups();
  assert.deepEqual(
    groups.map(({ topic, name, lag, retrying, dead, maxAttempts }) => [
      topic,
      name,
      lag,
      retrying,
      dead,
      maxAttempts,
    ]),
    [[...BILLING, 256 - 42 + 1, 1, 1, 17]],
  );
  const { messages: dead } = await mq.dead(...BILLING);
  assert.deepEqual(dead.map(factsOfMessage), [factsOfRecord(DEAD)]);
  assert.deepEqual([dead[0].topic, dead[0].attempts], ["ShopOrders", 1]);
  const [retry, ...rest] = await drain(mq, ...BILLING);
  assert.deepEqual(
    [retry.topic, retry.attempt, ...factsOfMessage(retry)],
    ["ShopOrders", 2, ...factsOfRecord(RETRY)],
  );
  assert.deepEqual(
    [0, 1, 2, 3]
      .map((queue) => rest.filter((each) => each.queue === queue))
      .map((own) => [own[0].offset, own.length]),
    [
      [15, 47],
      [15, 56],
      [12, 53],
      [0, 58],
    ],
  );
  assert.deepEqual(await mq.discard(...BILLING, { ids: [dead[0].id] }), { discarded: 1 });
  assert.deepEqual(await mq.transactions(), []);

  const dueAt = DELAYED.storeTimestamp + 2 * HOUR_MS;
  const waiting = await mq.get(DELAYED.properties.UNIQ_KEY);
  assert.deepEqual([waiting.dueAt, waiting.offset, timerCount(mq)], [dueAt, -1, 1]);
  clock.skip(dueAt - clock.now());
  await waitFor(clock, async () => (await readAll(mq, "ShopReminders", 1)).length > 1);
  assert.deepEqual((await readAll(mq, "ShopReminders", 1)).slice(1).map(factsOfMessage), [
    factsOfRecord(DELAYED),
  ]);
}

for (const handovers of [0, 2]) {
  test(`v4-broker's work is done once, after ${handovers} handovers`, PATIENT, async () => {
    using dir = copyOfSample("v4-broker");
    const clock = sampleClock();
    await (await openBroker(dir.path, KEEP, { clock })).close();
    for (let run = 0; run < handovers; run++)
      assert.deepEqual((await handOver(dir.path, clock)).warnings, []);
    await finishSample(dir.path, clock);
    await handOver(dir.path, clock);
    await using mq = await openBroker(dir.path, {}, { clock });
    const { lag, dead } = await mq.group(...BILLING);
    assert.deepEqual([lag, dead, timerCount(mq)], [0, 0, 0]);
    assert.equal((await readAll(mq, "%DLQ%Shopbilling")).length, 1);
  });
}

test("an import of v4-broker's work that is cut short takes nothing twice", PATIENT, async () => {
  const openFailingAt = async (dir, failAt) => {
    const { plan, disk } = failingDisk();
    plan.failAt = failAt;
    const mq = await openBroker(dir, KEEP, { disk, clock: sampleClock() }).catch(() => undefined);
    const { calls } = plan;
    await mq?.close().catch(() => {});
    return calls;
  };
  using whole = copyOfSample("v4-broker");
  const calls = await openFailingAt(whole.path, Number.POSITIVE_INFINITY);
  for (let failAt = calls; failAt > 0; failAt -= 11) {
    using dir = copyOfSample("v4-broker");
    await openFailingAt(dir.path, failAt);
    await finishSample(dir.path, sampleClock());
  }
});

test("offsets that RocketMQ had not saved repeat no delay and no retry", PATIENT, async () => {
  using dir = copyOfSample("v4-broker");
  writeFileSync(join(dir.path, "config/delayOffset.json"), '{"offsetTable":{}}');
  await finishSample(dir.path, sampleClock());
});

test("an unreadable consumerOffset.json refuses the open, and changes nothing", async () => {
  using dir = copyOfSample("v4-broker");
  for (const name of ["consumerOffset.json", "consumerOffset.json.bak"])
    writeFileSync(join(dir.path, "config", name), '{"offsetTable":{"a@b":{0:"x"}}}');
  const before = fingerprint(dir.path);
  await assert.rejects(openBroker(dir.path, KEEP), { code: "store_damaged", message: /consumerOffset/ });
  assert.deepEqual(fingerprint(dir.path), before);
});

async function finishWork(dir, clock, ids, dueAt) {
  await using mq = await openBroker(dir, {}, { clock });
  const facts = (each) => [
    each.text(),
    each.id,
    each.keys,
    each.tag,
    each.properties,
    each.attempt ?? each.attempts,
    each.lastError,
  ];
  const wanted = (body, attempt, error) => [
    body,
    ids[body],
    [`key-${body}`],
    "tag",
    { from: body },
    attempt,
    error,
  ];
  // A handover ends a lease, but one that was cut short may not have.
  const leased = [];
  const take = async () => {
    const messages = await drain(mq, "jobs", "workers");
    leased.push(...messages.filter(({ id }) => id === ids.leased).map(({ attempt }) => attempt));
    return messages
      .filter(({ id }) => id !== ids.leased)
      .map(facts)
      .sort();
  };
  assert.deepEqual(await take(), [wanted("unread", 1)]);
  assert.deepEqual((await mq.dead("jobs", "workers")).messages.map(facts), [wanted("dead", 1, "broken")]);
  assert.deepEqual(
    (await mq.transactions()).map(({ id }) => id),
    [ids.open],
  );
  await mq.commit(ids.open);
  assert.deepEqual([timerCount(mq), (await mq.get(ids.delayed)).dueAt], [1, dueAt]);
  clock.skip(dueAt - 1 - clock.now());
  assert.deepEqual(await take(), [wanted("open", 1)]);
  clock.skip(dueAt + HOUR_MS - clock.now());
  await waitFor(clock, async () => (await mq.read("jobs")).messages.some(({ id }) => id === ids.delayed));
  assert.deepEqual(await take(), [wanted("delayed", 1), wanted("retry", 2, "busy")]);
  assert.deepEqual(leased, [2]);
}

for (const delay of [90_000, 50 * HOUR_MS]) {
  test(`work that waits ${delay} ms comes back from two handovers as it was`, PATIENT, async () => {
    using dir = scratchDir();
    const clock = new ManualClock();
    const mq = await openBroker(dir.path, SMALL, { clock });
    const ids = await leaveWork(mq, delay);
    const { warnings } = await handOverToRocketmq(mq);
    assert.equal(/more than 2 hours/.test(warnings.join()), delay > 2 * HOUR_MS);
    assert.deepEqual(configOf(dir.path, "consumerOffset.json").offsetTable, {
      "jobs@workers": { 0: 4 },
      "%RETRY%workers@workers": { 0: 0 },
    });
    assert.deepEqual(Object.keys(configOf(dir.path, "topics.json").topicConfigTable), [
      "jobs",
      "%RETRY%workers",
      "%DLQ%workers",
    ]);
    assert.equal(
      configOf(dir.path, "subscriptionGroup.json").subscriptionGroupTable.workers.retryMaxTimes,
      15,
    );
    await handOver(dir.path, clock);
    await finishWork(dir.path, clock, ids, clock.now() + delay);
  });
}

/** Leaves work whose retry, dead letter, timer and transaction are in the archive, and whose messages are not. */
async function leaveArchivedWork(dir) {
  const clock = new ManualClock();
  await using mq = await openBroker(dir, { ...SMALL, retention: "1s", cleanPause: 0 }, { clock });
  const dueAt = clock.now() + 90_000;
  const ids = await leaveWork(mq, 90_000, async () => {
    clock.skip(1001);
    await mq.clean();
    assert.ok(mq.store.archive.files.length > 0);
  });
  return { ids, dueAt, clock };
}

test("archived work comes back from two handovers as it was", PATIENT, async () => {
  using dir = scratchDir();
  const { ids, dueAt, clock } = await leaveArchivedWork(dir.path);
  await (await openBroker(dir.path, KEEP, { clock })).close();
  assert.doesNotMatch((await handOver(dir.path, clock)).warnings.join(), /archive|expired/);
  assert.deepEqual(readdirSync(join(dir.path, "keelmq/archive")), []);
  await handOver(dir.path, clock);
  await finishWork(dir.path, clock, ids, dueAt);
});

test("a handover of archived work that is cut short loses nothing", { timeout: 120_000 }, async () => {
  using original = scratchDir();
  const { ids, dueAt, clock } = await leaveArchivedWork(original.path);
  for (let step = 1, finished = false; !finished; step += 7) {
    using dir = scratchDir();
    cpSync(original.path, dir.path, { recursive: true });
    const { plan, disk } = failingDisk();
    const mq = await openBroker(dir.path, KEEP, { disk, clock: new ManualClock(clock.now()) });
    plan.failAt = plan.calls + step;
    finished = await handOverToRocketmq(mq).then(Boolean, () => false);
    await mq.close().catch(() => {});
    await finishWork(dir.path, new ManualClock(clock.now()), ids, dueAt);
  }
});

test("a handover that is cut short loses nothing and repeats nothing", { timeout: 120_000 }, async () => {
  using original = scratchDir();
  const start = new ManualClock();
  const first = await openBroker(original.path, SMALL, { clock: start });
  const ids = await leaveWork(first, 90_000);
  await first.close();
  for (let step = 1, finished = false; !finished; step += 7) {
    using dir = scratchDir();
    cpSync(original.path, dir.path, { recursive: true });
    const { plan, disk } = failingDisk();
    const mq = await openBroker(dir.path, {}, { disk, clock: new ManualClock() });
    plan.failAt = plan.calls + step;
    finished = await handOverToRocketmq(mq).then(Boolean, () => false);
    await mq.close().catch(() => {});
    await finishWork(dir.path, new ManualClock(), ids, start.now() + 90_000);
  }
});

test("the offset goes back to messages that wait behind an order key", async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  const mq = await openBroker(dir.path, SMALL, { clock });
  for (const body of ["b1", "a1", "a2", "b2"]) await mq.send("jobs", body, { orderKey: body[0] });
  const receive = async () => (await mq.receive("jobs", "workers", { max: 9 })).messages;
  const [b1, a1] = await receive();
  await mq.settle("jobs", "workers", { ack: [b1.receipt], retry: [{ receipt: a1.receipt, delay: 1000 }] });
  await mq.settle("jobs", "workers", { ack: (await receive()).map(({ receipt }) => receipt) });
  await handOverToRocketmq(mq);
  assert.deepEqual(configOf(dir.path, "consumerOffset.json").offsetTable["jobs@workers"], { 0: 1 });
  clock.skip(1000);
  await using back = await openBroker(dir.path, {}, { clock });
  assert.deepEqual(
    (await drain(back, "jobs", "workers")).map((each) => each.text()),
    ["a1", "a2"],
  );
});

test("retries and dead letters whose first records have expired come back too", async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  const mq = await openBroker(dir.path, { ...SMALL, retention: "1h", cleanPause: 0 }, { clock });
  await mq.sendBatch(
    "jobs",
    ["a", "b", "c"].map((body) => ({ body })),
  );
  const [a, b, c] = (await mq.receive("jobs", "workers", { max: 3 })).messages;
  await mq.settle("jobs", "workers", {
    retry: [a, b].map(({ receipt }) => ({ receipt })),
    dead: [{ receipt: c.receipt }],
  });
  await mq.store.writer.padSegment();
  clock.skip(2 * HOUR_MS);
  await mq.send("other", "new");
  assert.ok((await mq.clean()).deletedSegments > 0);
  await handOverToRocketmq(mq);
  await using back = await openBroker(dir.path, {}, { clock });
  assert.deepEqual(await back.redrive("jobs", "workers", { ids: [c.id] }), { redriven: 1 });
  const messages = await drain(back, "jobs", "workers");
  assert.deepEqual(messages.map(({ id, attempt, offset }) => [id, attempt, offset < 0]).sort(), [
    [a.id, 2, true],
    [b.id, 2, true],
    [c.id, 1, true],
  ]);
});

test("two groups each get back their retry of one message", async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  const mq = await openBroker(dir.path, SMALL, { clock });
  const { id } = await mq.send("jobs", "shared");
  for (const group of ["a", "b"]) {
    const [{ receipt }] = (await mq.receive("jobs", group)).messages;
    await mq.settle("jobs", group, { retry: [{ receipt, delay: 1000 }] });
  }
  await handOverToRocketmq(mq);
  clock.skip(1000);
  await using back = await openBroker(dir.path, {}, { clock });
  for (const group of ["a", "b"])
    assert.deepEqual(
      (await drain(back, "jobs", group)).map((each) => [each.id, each.attempt]),
      [[id, 2]],
    );
});
