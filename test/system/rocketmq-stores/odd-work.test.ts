/** Unfinished work that RocketMQ can leave, and no sample store has. */

import assert from "node:assert/strict";
import { cpSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { BrokerState } from "../../../src/broker/state.ts";
import { handOverToRocketmq, importerFor } from "../../../src/rocketmq/migration/migration.ts";
import { Draft } from "../../../src/store/format/encoder.ts";
import { Store } from "../../../src/store/store.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT, scratchDir } from "../../support/server.ts";
import { openBroker, readAll } from "../../support/store.ts";
import { drain, failingDisk, handOver, waitFor } from "./work.ts";

const HOST = { address: Uint8Array.of(127, 0, 0, 1), port: 10_911 };
const SCHEDULE = "SCHEDULE_TOPIC_XXXX";
const textsOf = (messages) => messages.map((each) => each.text());
const open = (dir, dependencies) => openBroker(dir.path, {}, { clock: new ManualClock(), ...dependencies });

/** A store that awaits its import, with records as RocketMQ writes them. `put` gives an offset message id. */
async function storeWith(offsetTable, fill) {
  const dir = scratchDir();
  await using mq = await openBroker(dir.path, { segmentSize: 65_536 }, { clock: new ManualClock() });
  await mq.putTopic("jobs", { queues: 1 });
  const { store } = mq;
  await fill(async (topic, body, properties, { bornAt = 1, reconsumeTimes = 0 } = {}) => {
    const hosts = { bornHost: HOST, storeHost: HOST };
    const origin = { flag: 0, sysFlag: 0, preparedOffset: 0, bornAt, reconsumeTimes, ...hosts };
    const draft = new Draft(body, new Map(Object.entries({ UNIQ_KEY: "AB", ...properties })), origin);
    await store.writer.write("control", () => store.append(store.queues.of(topic, 0), draft));
    return (await store.reader.recordAt(draft.logOffset)).offsetId;
  });
  await handOverToRocketmq(mq);
  const config = (name) => join(dir.path, "config", name);
  for (const name of ["delayOffset.json", "delayOffset.json.bak"]) rmSync(config(name), { force: true });
  writeFileSync(config("consumerOffset.json"), JSON.stringify({ offsetTable }));
  return dir;
}

async function fireTimers(mq, clock) {
  clock.skip(1000);
  await waitFor(clock, () => mq.services.state.timers.count === 0);
  await mq.store.flusher.flushAll();
}

test("work for a topic or queue that is not listed survives an import cut short", PATIENT, async () => {
  using original = await storeWith({ "jobs@workers": { 0: 0 } }, async (put) => {
    const bound = (UNIQ_KEY, REAL_TOPIC, REAL_QID) => ({ UNIQ_KEY, REAL_TOPIC, REAL_QID });
    await put(SCHEDULE, "listed", bound("A1", "jobs", "0"));
    await put(SCHEDULE, "wider", bound("A2", "jobs", "2"));
    await put("RMQ_SYS_TRANS_HALF_TOPIC", "unlisted", bound("A3", "gone", "0"));
    await put("%DLQ%workers", "dead", { UNIQ_KEY: "A4", RETRY_TOPIC: "lost" });
  });
  for (let failAt = 1, finished = false; !finished; failAt += 9) {
    using dir = scratchDir();
    cpSync(original.path, dir.path, { recursive: true });
    const { plan, disk } = failingDisk();
    plan.failAt = failAt;
    const first = await open(dir, { disk }).catch(() => undefined);
    finished = first !== undefined;
    await first?.close().catch(() => {});

    const clock = new ManualClock();
    await using mq = await open(dir, { clock });
    await mq.commit("A3");
    assert.deepEqual(textsOf(await readAll(mq, "gone")), ["unlisted"]);
    assert.deepEqual(textsOf((await mq.dead("lost", "workers")).messages), ["dead"]);
    await fireTimers(mq, clock);
    assert.deepEqual(textsOf(await drain(mq, "jobs", "workers")).sort(), ["listed", "wider"]);
  }
});

test("a message that died twice does not come back once it is discarded", async () => {
  using dir = await storeWith({ "jobs@workers": { 0: 1 } }, async (put) => {
    const failed = { RETRY_TOPIC: "jobs", ORIGIN_MESSAGE_ID: await put("jobs", "a") };
    for (const reconsumeTimes of [17, 17]) await put("%DLQ%workers", "a", failed, { reconsumeTimes });
  });
  {
    await using mq = await open(dir);
    assert.deepEqual(await mq.discard("jobs", "workers", { ids: ["AB"] }), { discarded: 1 });
  }
  await handOver(dir.path, new ManualClock());
  await using mq = await open(dir);
  assert.equal((await mq.group("jobs", "workers")).dead, 0);
});

test("the cleaner takes no expired work from an import that is under way", PATIENT, async () => {
  using dir = await storeWith({}, async (put) => {
    const bound = { REAL_TOPIC: "jobs", REAL_QID: "0" };
    await put("RMQ_SYS_TRANS_HALF_TOPIC", "open", bound);
    for (let n = 0; n < 20; n++) await put(SCHEDULE, "x".repeat(10_000), { ...bound, UNIQ_KEY: `C${n}` });
  });
  const clock = new ManualClock();
  clock.skip(30 * 86_400_000);
  const state = new BrokerState();
  let cleaning = Promise.resolve({ deletedSegments: -1 });
  const importer = async (disk, paths) => {
    const apply = await importerFor(state, { transactionTimeout: 600_000 })(disk, paths);
    return async (store) => {
      cleaning = store.cleaner.clean();
      await Promise.all([apply(store), clock.advance(70_000)]);
    };
  };
  await (await Store.build(dir.path, { clock, importer, cleanPauseMs: 0 }, state)).close();
  assert.equal((await cleaning).deletedSegments, 0);
  await using mq = await open(dir, { clock });
  await mq.commit("AB");
  await fireTimers(mq, clock);
  assert.equal((await readAll(mq, "jobs")).length, 21);
});

// RocketMQ's client gives a message object its id once, however often it is changed and sent.
test("messages that share an id each keep their retry, dead letter and delay", async () => {
  using dir = await storeWith({ "jobs@workers": { 0: 4 } }, async (put) => {
    for (const topic of ["%RETRY%workers", "%DLQ%workers"]) {
      for (const body of ["a", "b"]) {
        const failed = { RETRY_TOPIC: "jobs", ORIGIN_MESSAGE_ID: await put("jobs", body) };
        await put(topic, body, failed, { reconsumeTimes: 1 });
      }
    }
    for (const body of ["c", "d"]) await put(SCHEDULE, body, { REAL_TOPIC: "jobs", REAL_QID: "0" });
  });
  const clock = new ManualClock();
  await using mq = await open(dir, { clock });
  const placed = (messages) => messages.map((each) => `${each.text()}${each.offset}`).sort();
  assert.deepEqual(placed((await mq.dead("jobs", "workers")).messages), ["a2", "b3"]);
  await fireTimers(mq, clock);
  assert.deepEqual(placed(await drain(mq, "jobs", "workers")), ["a0", "b1", "c4", "d5"]);
});
