import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { handOverToRocketmq } from "../../../src/rocketmq/migration/migration.ts";
import { dumpRecords } from "../../../src/store/offline/dump.ts";
import { repairStore } from "../../../src/store/offline/repair.ts";
import { MIB, rig } from "../../support/rig.ts";
import { openBroker } from "../../support/store.ts";
import { advanceUntil, counts, crash, outliveRetention, rebuilt, settle, take, test } from "./support.ts";

/** Their texts, of 3,000 bytes each, pass what may stay in memory. */
const MANY = 1500;
const SETTINGS = { segmentSize: "4MiB" };

const textOf = ({ offset }) => `${offset} "failed"\n`.padEnd(1000, "错");
const formatOf = (r) => readFileSync(join(r.path, "keelmq/format"), "utf8").trim();

/** Leaves the first ten as retries, and the rest as dead letters. */
async function fail(mq, count) {
  await mq.sendBatch("t", Array(count).fill({ body: "x" }));
  const orders = [...(await take(mq)), ...(await take(mq))].map((each) => ({
    receipt: each.receipt,
    error: textOf(each),
  }));
  const retry = orders.slice(0, 10).map((order) => ({ ...order, delay: "1m" }));
  await mq.settle("t", "g", { retry, dead: orders.slice(10) });
}

async function listDead(mq) {
  const { messages, cursor } = await mq.dead("t", "g", { limit: 1000 });
  return cursor ? [...messages, ...(await mq.dead("t", "g", { limit: 1000, cursor })).messages] : messages;
}

function assertWhole(messages, count) {
  assert.deepEqual(
    [messages.length, messages.filter((each) => each.lastError === textOf(each)).length],
    [count, count],
  );
}

async function snapshotBytes({ store }) {
  const from = store.log.end;
  await store.checkpointer.checkpoint();
  return store.log.end - from;
}

test("many error texts stay out of snapshots, and are whole after restarts and their segment's expiry", async () => {
  await using r = await rig(SETTINGS);
  await fail(r.mq, MANY);
  const expire = async () => {
    await r.fill(1, "other");
    assert.ok((await outliveRetention(r)) > 0);
  };
  for (const change of [
    () => crash(r),
    () => r.restart(),
    () => assert.equal(formatOf(r), "2"),
    expire,
    () => crash(r),
    expire,
    () => r.restart(),
  ]) {
    await change();
    assertWhole(await listDead(r.mq), MANY - 10);
    assert.ok((await snapshotBytes(r.mq)) < 100 * MANY);
  }
  assert.equal(formatOf(r), "3");
  await using replayed = await rebuilt(r);
  assertWhole(await listDead(replayed.mq), MANY - 10);
  assert.ok(r.mq.services.quota.usedBytes > 3000 * MANY);
  assert.equal(replayed.mq.services.quota.usedBytes, r.mq.services.quota.usedBytes);

  await r.mq.redrive("t", "g");
  const again = [...(await take(r.mq)), ...(await take(r.mq))];
  assertWhole(again, MANY);
  await settle(r.mq, "retry", again.slice(0, 1), { delay: 0, error: "newer" });
  await settle(r.mq, "ack", again.slice(2));
  r.skip(60_000);
  const last = await take(r.mq);
  assert.deepEqual(
    last.map((each) => each.lastError),
    ["newer", "The lease ran out"],
  );
  await settle(r.mq, "ack", last);
  assert.equal(r.mq.services.quota.usedBytes, 0);
});

test("a few error texts leave the format as it is, and count in the quota once their segment has gone", async () => {
  await using r = await rig({ ...SETTINGS, maxHeld: 50_000 });
  await fail(r.mq, 30);
  assert.equal(r.mq.services.quota.usedBytes, 0);
  await r.restart();
  assert.equal(formatOf(r), "1");
  await outliveRetention(r);
  await r.restart();
  assertWhole(await listDead(r.mq), 5);
  assert.equal((await counts(r.mq)).expired, 15);
});

test("while the format cannot rise, texts stay in snapshots, and they leave once it can", async () => {
  await using r = await rig(SETTINGS);
  r.mq.store.format.raise = async () => false;
  await fail(r.mq, MANY);
  assert.ok((await snapshotBytes(r.mq)) > 4 * MIB);
  await outliveRetention(r);
  await r.restart({}, () => assert.equal(formatOf(r), "1"));
  assertWhole(await listDead(r.mq), MANY - 10);
  await advanceUntil(r, () => r.mq.services.state.groups.errors.messages.size === 0);
  assert.ok((await snapshotBytes(r.mq)) < 100 * MANY);
  await crash(r);
  assertWhole(await listDead(r.mq), MANY - 10);
});

test("a repair that removes some texts leaves their dead letters, which say so", async () => {
  await using r = await rig(SETTINGS);
  await fail(r.mq, MANY);
  await r.mq.close();
  const start = '{"v":2,"type":"errors","topic":"t","group":"g","dead":[[102400,"100 ';
  const isVictim = ({ bodyBase64 }) => atob(bodyBase64).startsWith(start);
  const { commitLogOffset } = (await Array.fromAsync(dumpRecords(r.path))).findLast(isVictim);
  const within = commitLogOffset % (4 * MIB);
  const path = join(r.path, "commitlog", String(commitLogOffset - within).padStart(20, "0"));
  writeFileSync(path, readFileSync(path).fill(0, within + 200, within + 210));
  assert.equal((await repairStore(r.path)).removed.length, 1);
  await r.restart();
  await outliveRetention(r);
  const letters = await listDead(r.mq);
  const lost = letters.filter((each) => each.lastError !== textOf(each));
  assert.deepEqual([letters.length, lost.length], [MANY - 10, 5]);
  for (const { lastError } of lost) assert.match(lastError, /damaged part of the log/);
});

test("texts that have left memory come back whole from a handover to RocketMQ", async () => {
  await using r = await rig(SETTINGS);
  await fail(r.mq, MANY);
  await r.mq.discard("t", "g", { ids: (await listDead(r.mq)).slice(20).map(({ id }) => id) });
  await handOverToRocketmq(r.mq);
  await using mq = await openBroker(r.path, {}, { clock: r.clock });
  assertWhole(await listDead(mq), 20);
});

test("a large snapshot is written over many turns, and holds nothing that happened meanwhile", async () => {
  await using r = await rig({ segmentSize: "64KiB", flush: "async" });
  const { mq } = r;
  for (let batch = 0; batch < 30; batch++) await mq.sendBatch("t", Array(100).fill({ body: "x" }));
  await settle(mq, "dead", await take(mq), { error: "no" });
  const leased = [];
  for (let page = await take(mq); page.length > 0; page = await take(mq)) leased.push(...page);
  const { state } = mq.services;
  const capture = state.snapshot.bind(state);
  const captured = Promise.withResolvers();
  state.snapshot = () => {
    captured.resolve(mq.store.queues.of("rmq_sys_keel_snapshot", 0).nextOffset);
    return capture();
  };
  const checkpoint = mq.store.checkpointer.checkpoint();
  const partsBefore = await captured.promise;
  // A release takes an attempt back, so one that is both in the snapshot and replayed after it would show.
  await mq.settle("t", "g", { release: leased.slice(-10).map(({ receipt }) => receipt) });
  await mq.redrive("t", "g");
  assert.equal(mq.store.queues.of("rmq_sys_keel_snapshot", 0).nextOffset, partsBefore);
  await checkpoint;
  await mq.store.flusher.flushAll();
  await using replayed = await rebuilt(r);
  const sorted = ({ groups: [group] }) => JSON.stringify([[...group.pending].sort(), [...group.dead]]);
  assert.ok(sorted(replayed.mq.services.state.snapshot()) === sorted(capture()));
});
