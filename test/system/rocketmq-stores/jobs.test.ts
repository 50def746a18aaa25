/** What RocketMQ does not know: priorities, limits, results, removed jobs and schedules. */
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT, scratchDir } from "../../support/server.ts";
import { openBroker } from "../../support/store.ts";
import { drain, handOver, waitFor } from "./work.ts";

const HOUR = 3_600_000;
const open = (dir, clock) => openBroker(dir.path, { segmentSize: 65_536 }, { clock });
const textsOf = (messages) => messages.map((each) => each.text());

/** The group's main cursor stays at 0, and a priority's has taken four jobs past it. */
async function leaveJobs(dir, clock) {
  await using mq = await open(dir, clock);
  await mq.putGroup("jobs", "workers", { lease: "1h", maxLeased: 9, rate: { max: 99, per: "1s" } });
  const ids = {};
  for (const body of ["first", "removed"]) ids[body] = (await mq.send("jobs", body)).id;
  for (const body of ["done", "retry", "dead", "leased", "urgent"])
    ids[body] = (await mq.send("jobs", body, { priority: 5 })).id;
  ids.unwanted = (await mq.send("jobs", "unwanted", { delay: "1m" })).id;
  ids.delayed = (await mq.send("jobs", "delayed", { delay: "1m", priority: 7 })).id;
  const [done, retry, dead] = (await mq.receive("jobs", "workers", { max: 4 })).messages;
  await mq.settle("jobs", "workers", {
    ack: [{ receipt: done.receipt, result: { total: 42 } }],
    retry: [{ receipt: retry.receipt, delay: "10m", error: "busy" }],
    dead: [{ receipt: dead.receipt, error: "broken" }],
  });
  for (const id of [ids.removed, ids.unwanted]) await mq.removeJob("jobs", "workers", id);
  await mq.putSchedule("jobs", "yearly", { every: "1y", body: "x" });
  return { ids, before: await stateOf(mq, ids) };
}

async function stateOf(mq, ids) {
  const jobs = await Promise.all(Object.values(ids).map((id) => mq.job("jobs", "workers", id)));
  return { jobs, schedules: await mq.schedules(), group: await mq.group("jobs", "workers") };
}

async function drainLater(mq, clock) {
  clock.skip(2 * HOUR);
  await waitFor(clock, () => mq.services.state.timers.count === 0);
  await mq.store.flusher.flushAll();
  return textsOf(await drain(mq, "jobs", "workers"));
}

test("a handover says what will not hold, and all of it comes back", PATIENT, async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  const { ids, before } = await leaveJobs(dir, clock);
  assert.deepEqual((await handOver(dir.path, clock)).warnings, [
    "RocketMQ will not fire the schedules of jobs: yearly",
    "RocketMQ will ignore the priorities of jobs",
    "RocketMQ will ignore the limits of the group workers of jobs: maxLeased, rate",
    "RocketMQ will deliver again the jobs that the group workers of jobs took early for their priority, finished or not: up to 4",
    "RocketMQ will deliver the jobs that were removed from the group workers of jobs: up to 2",
  ]);
  {
    await using mq = await open(dir, clock);
    assert.deepEqual(await stateOf(mq, ids), before);
    const delivered = await drainLater(mq, clock);
    assert.deepEqual([delivered[0], delivered.at(-1)], ["delayed", "first"]);
    assert.deepEqual(delivered.sort(), ["delayed", "first", "leased", "retry", "urgent"]);
    await mq.redrive("jobs", "workers");
    assert.deepEqual(textsOf(await drain(mq, "jobs", "workers")), ["dead"]);
    assert.equal((await mq.job("jobs", "workers", ids.dead)).state, "done");
  }
  assert.deepEqual((await verifyStore(dir.path)).faults, []);
});

test("a retry ahead of the main cursor is not lost when RocketMQ stops short of it", PATIENT, async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  await leaveJobs(dir, clock);
  await handOver(dir.path, clock);
  const file = join(dir.path, "config/consumerOffset.json");
  assert.match(readFileSync(file, "utf8"), /"jobs@workers":\s*\{\s*0:\s*0\s*\}/);
  writeFileSync(file, JSON.stringify({ offsetTable: { "jobs@workers": { 0: 3 } } }));
  await using mq = await open(dir, clock);
  assert.deepEqual(await drainLater(mq, clock), ["delayed", "retry", "dead", "leased", "urgent"]);
});
