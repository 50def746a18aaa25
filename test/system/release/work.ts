/**
 * Work that leaves every kind of state in a broker, and the work that carries each on. The `ledger` is what
 * the users kept meanwhile: ids, receipts and cursors.
 */
import assert from "node:assert/strict";
import { until } from "../../support/server.ts";

const REQUEST = { requestKey: "request-0001" };
const BATCH = [{ body: "batch 0" }, { body: "batch 1", tag: "paid" }, { body: "batch 2", keys: ["batch"] }];
const HELD = { lease: "12h", max: 1000 };

const take = async (mq, topic, group, options = {}) =>
  (await mq.receive(topic, group, { ...HELD, ...options })).messages;
const texts = (messages) => messages.map((message) => message.text());
const receipts = (messages) => messages.map(({ receipt }) => receipt);
const sendAll = (mq, topic, bodies, options = {}) =>
  mq.sendBatch(
    topic,
    bodies.map((body) => ({ body, ...options })),
  );

/** What is written before the log's segments expire. The held messages among it are then copied forward. */
export async function writeOldWork(mq) {
  const filler = [];
  for (let count = 0; count < 20; count++)
    filler.push(await mq.send("old", "x".repeat(10_000), { keys: ["gone"] }));
  await mq.putGroup("old", "idle");
  await sendAll(mq, "copied", ["old retry", "old dead"], { tag: "old", properties: { age: "great" } });
  const [retry, dead] = await take(mq, "copied", "g");
  await mq.settle("copied", "g", {
    retry: [{ receipt: retry.receipt, delay: "20h", error: "busy long ago" }],
    dead: [{ receipt: dead.receipt, error: "bad long ago" }],
  });
  return {
    expired: filler[0],
    timer: await mq.send("copied", "old timer", { delay: "20h" }),
    prepared: await mq.send("copied", "old transaction", { prepare: true }),
  };
}

export async function expireOldWork(mq) {
  await until(async () => {
    await mq.clean();
    const { minOffset, maxOffset } = await mq.read("copied");
    return minOffset === maxOffset;
  });
}

export async function writeWork(mq) {
  return { ...(await writeMessages(mq)), ...(await writeGroups(mq)), ...(await writeHeld(mq)) };
}

async function writeMessages(mq) {
  await mq.putTopic("orders", { queues: 2 });
  await mq.putTopic("orders", { queues: 3 });
  await mq.putTopic("empty", { queues: 2 });
  const orders = [];
  for (let n = 0; n < 12; n++) {
    const labels = { keys: [`order-${n}`, "any"], tag: n % 2 ? "paid" : "new", properties: { n: `№ ${n}` } };
    orders.push(await mq.send("orders", { total: n }, { queue: n % 3, ...labels }));
  }
  await mq.send("orders", Uint8Array.of(0, 255, 128), { contentType: "image/png", orderKey: "customer" });
  await sendAll(mq, "remade", ["before 0", "before 1"]);
  await mq.putGroup("remade", "deleted-with-it");
  await mq.deleteTopic("remade");
  await mq.send("remade", "after");
  const deleted = await mq.send("deleted", "never again");
  await mq.deleteTopic("deleted");
  const events = mq.events("orders", { from: "earliest" })[Symbol.asyncIterator]();
  const { value: firstEvent } = await events.next();
  await events.return();
  return {
    order: orders[0],
    deleted,
    once: await mq.send("repeats", "once", { idempotencyKey: "key-1" }),
    batch: await mq.sendBatch("repeats", BATCH, REQUEST),
    cursors: {
      find: (await mq.find("orders", { key: "any", limit: 5 })).cursor,
      event: firstEvent.cursor,
      eventId: firstEvent.message.id,
    },
  };
}

async function writeGroups(mq) {
  const jobs = ["acked", "leased", "extended", "retried", "dead", "redriven", "discarded", "released", "new"];
  await sendAll(mq, "jobs", jobs);
  await mq.putGroup("jobs", "g", { lease: "3h", maxAttempts: 5, backoff: { initial: "2h", max: "4h" } });
  const [acked, leased, extended, retried, dead, redriven, discarded, released] = await take(
    mq,
    "jobs",
    "g",
    { max: 8 },
  );
  await mq.settle("jobs", "g", {
    ack: [acked.receipt],
    extend: [{ receipt: extended.receipt, lease: "11h" }],
    retry: [{ receipt: retried.receipt, error: "try later" }],
    dead: [dead, redriven, discarded].map((job) => ({
      receipt: job.receipt,
      error: `“${job.text()}”\nfailed`,
    })),
    release: [released.receipt],
  });
  await mq.redrive("jobs", "g", { ids: [redriven.id] });
  await mq.discard("jobs", "g", { ids: [discarded.id] });

  await mq.putGroup("jobs", "paused");
  await mq.pause("jobs", "paused");
  await mq.putGroup("jobs", "late", { from: "latest" });
  await mq.putGroup("jobs", "deleted");
  await mq.deleteGroup("jobs", "deleted");
  await mq.putGroup("orders", "paid-only", { tags: ["paid"] });
  await mq.settle("jobs", "sought", { ack: receipts(await take(mq, "jobs", "sought")) });
  await mq.seek("jobs", "sought", { to: "earliest" });

  for (const key of ["a", "b"])
    await sendAll(mq, "ordered", [`${key}0`, `${key}1`, `${key}2`], { orderKey: key });
  const [headOfA, headOfB] = await take(mq, "ordered", "g");
  await mq.settle("ordered", "g", { retry: [{ receipt: headOfB.receipt, delay: "20h", error: "stuck" }] });
  return { jobs, receipts: { acked: acked.receipt, leased: leased.receipt, headOfA: headOfA.receipt } };
}

async function writeHeld(mq) {
  const fired = await mq.send("timers", "fired", { delay: 20 });
  await mq.read("timers", { wait: "30s" });
  const timer = await mq.send("timers", "pending", {
    delay: "20h",
    keys: ["timer"],
    idempotencyKey: "key-2",
  });
  const cancelled = await mq.send("timers", "cancelled", { delay: "19h" });
  await mq.cancel(cancelled.id);
  const unwanted = await mq.send("timers", "to be cancelled", { delay: "19h" });
  const prepare = (body) => mq.send("transactions", body, { prepare: true });
  const [open, committed, rolledBack] = [
    await prepare("open"),
    await prepare("committed"),
    await prepare("no"),
  ];
  await mq.rollback(rolledBack.id);
  return { fired, timer, cancelled, unwanted, open, committed: await mq.commit(committed.id), rolledBack };
}

/** Before any lease, retry or timer is due. */
export async function carryOn(mq, ledger) {
  assert.deepEqual(await mq.send("repeats", "once", { idempotencyKey: "key-1" }), ledger.once);
  assert.equal(
    (await mq.send("timers", "pending", { delay: "20h", idempotencyKey: "key-2" })).id,
    ledger.timer.id,
  );
  assert.deepEqual(await mq.sendBatch("repeats", BATCH, { ...REQUEST, retry: true }), ledger.batch);
  assert.equal((await mq.send("repeats", "twice")).offset, 4);
  assert.equal((await mq.send("deleted", "made again")).offset, 1);
  for await (const { message } of mq.events("orders", { cursor: ledger.cursors.event })) {
    assert.notEqual(message.id, ledger.cursors.eventId);
    break;
  }

  const { acked, leased, headOfA } = ledger.receipts;
  assert.deepEqual(await mq.settle("jobs", "g", { ack: [acked, leased] }), { failed: [] });
  assert.deepEqual(await drain(mq, "jobs", "g"), ["new 1", "redriven 1", "released 1"]);
  assert.deepEqual(await take(mq, "ordered", "g"), []);
  assert.deepEqual(await mq.settle("ordered", "g", { ack: [headOfA] }), { failed: [] });
  assert.deepEqual(await drain(mq, "ordered", "g", false), ["a1 1", "a2 1"]);
  assert.deepEqual(await take(mq, "jobs", "paused"), []);
  await mq.resume("jobs", "paused");
  for (const group of ["paused", "sought"])
    assert.deepEqual(texts(await take(mq, "jobs", group)), ledger.jobs);
  assert.deepEqual(await take(mq, "jobs", "late"), []);
  const paid = await take(mq, "orders", "paid-only");
  assert.deepEqual(
    paid.map(({ tag }) => tag),
    Array(6).fill("paid"),
  );
  assert.deepEqual(await mq.redrive("jobs", "g"), { redriven: 1 });
  assert.deepEqual(await drain(mq, "jobs", "g"), ["dead 1"]);

  await mq.cancel(ledger.unwanted.id);
  await assert.rejects(mq.cancel(ledger.fired.id), { code: "already_delivered" });
  assert.deepEqual(await mq.commit(ledger.committed.id), ledger.committed);
  await assert.rejects(mq.commit(ledger.rolledBack.id), { name: "BrokerError" });
  await mq.commit(ledger.open.id);
  assert.deepEqual(texts((await mq.read("transactions")).messages), ["committed", "open"]);
}

/** After `carryOn`, once all of them are due. */
export async function carryOnNextDay(mq, ledger) {
  await until(async () => (await mq.status()).held.delayed === 0);
  await until(async () => (await mq.read("timers")).messages.some((each) => each.text() === "pending"));
  assert.deepEqual(await drain(mq, "timers", "g"), ["fired 1", "pending 1"]);
  assert.deepEqual(await drain(mq, "ordered", "g", false), ["b0 2 stuck", "b1 1", "b2 1"]);
  const [extended, retried, ...more] = await drain(mq, "jobs", "g");
  assert.deepEqual([extended.slice(0, 10), retried, more], ["extended 2", "retried 2 try later", []]);

  await mq.commit(ledger.old.prepared.id);
  assert.deepEqual(await mq.redrive("copied", "g"), { redriven: 1 });
  assert.deepEqual(await drain(mq, "copied", "g"), [
    "old dead 1",
    "old retry 2 busy long ago",
    "old timer 1",
    "old transaction 1",
  ]);
  assert.equal((await mq.send("old", "after all had expired")).offset, 20);
}

/** Acknowledges all that a group will deliver, and gives each body with its attempt and any earlier attempt's error. */
async function drain(mq, topic, group, sorted = true) {
  const lines = [];
  for (let taken = await take(mq, topic, group); taken.length > 0; taken = await take(mq, topic, group)) {
    for (const job of taken)
      lines.push(`${job.text()} ${job.attempt}${job.attempt > 1 ? ` ${job.lastError}` : ""}`);
    await mq.settle(topic, group, { ack: receipts(taken) });
  }
  return sorted ? lines.sort() : lines;
}
