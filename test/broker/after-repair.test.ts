import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { decodeFrame } from "../../src/store/archive/frames.ts";
import { repairStore } from "../../src/store/offline/repair.ts";
import { anatomyOf } from "../store/archive/support.ts";
import { flipBit } from "../store/offline/support.ts";
import { rig } from "../support/rig.ts";
import { until } from "../support/server.ts";
import { captureWarnings } from "../support/warnings.ts";
import {
  advanceUntil,
  bodies,
  counts,
  crash,
  DAY,
  outliveRetention,
  settle,
  take,
  test,
} from "./groups/support.ts";

/** Makes a record too large to share a block of the archive. */
const BULKY = { properties: { bulk: "x".repeat(1500) } };
const LASTING = { transactionTimeout: "60d" };

const held = async (r) => (await r.mq.status()).held;
const losses = (warnings) => warnings.lines.filter((line) => line.startsWith("Lost"));

/** Stops the broker, damages each record that holds one of the texts, repairs the log and starts again. */
async function repairWithout(r, texts) {
  await r.mq.close();
  for (const name of readdirSync(join(r.path, "commitlog"))) {
    const path = join(r.path, "commitlog", name);
    const bytes = readFileSync(path);
    for (const text of texts) while (bytes.includes(text)) bytes[bytes.indexOf(text)] ^= 1;
    writeFileSync(path, bytes);
  }
  assert.ok((await repairStore(r.path)).removed.length > 0);
  await r.restart();
}

/** The same for the archive, where each of the records must have a block of its own. */
async function repairArchiveWithout(r, texts) {
  await r.mq.close();
  const { path, frames } = await anatomyOf(r.path);
  const bytes = readFileSync(path);
  for (const { position, length } of frames) {
    const { plain } = decodeFrame(bytes.subarray(position, position + length));
    if (texts.some((text) => plain.includes(text))) flipBit(path, position + 30);
  }
  assert.equal((await repairStore(r.path)).lost.length, texts.length);
  await r.restart();
}

async function fireAll(r) {
  r.skip(30 * DAY);
  await advanceUntil(r, async () => (await held(r)).delayed === 0);
}

// Neighbours become one filler, so the second has no header at its offset.
for (const removed of [["FIRST"], ["FIRST", "SECOND"], ["THIRD"]]) {
  const names = ["FIRST", "SECOND", "THIRD"];
  const left = names.filter((name) => !removed.includes(name));

  test(`prepared messages that a repair removed are reported and rolled back: ${removed}`, async () => {
    await using r = await rig(LASTING);
    const ids = {};
    for (const name of names) ids[name] = (await r.mq.send("t", name, { prepare: true })).id;
    using warnings = captureWarnings();
    await repairWithout(r, removed);
    await until(() => losses(warnings).length > 0);
    for (let round = 0; round < 2; round++) {
      await r.mq.send("other", "something to expire");
      assert.ok((await outliveRetention(r)) > 0);
    }
    assert.deepEqual(
      (await r.mq.transactions()).map(({ id }) => id),
      left.map((name) => ids[name]),
    );
    assert.deepEqual(
      losses(warnings).map((line) => line.split(" ")[4]),
      removed.map((name) => ids[name]),
    );
    for (const name of left) await r.mq.commit(ids[name]);
    assert.deepEqual(bodies(await take(r.mq)), left);
  });

  for (const hasCancelled of [false, true])
    test(`timers that a repair removed are reported and leave the quota: ${removed}${hasCancelled ? ", beside cancelled ones" : ""}`, async () => {
      await using r = await rig();
      for (const _ of hasCancelled ? names : [])
        await r.mq.cancel((await r.mq.send("t", "x", { delay: "30d" })).id);
      for (const name of names) await r.mq.send("t", name, { delay: "30d" });
      using warnings = captureWarnings();
      await repairWithout(r, removed);
      await until(() => losses(warnings).length > 0);
      await r.restart();
      await outliveRetention(r);
      assert.equal(losses(warnings).length, 1);
      assert.match(losses(warnings)[0], new RegExp(`^Lost ${removed.length} delayed`));
      assert.equal((await held(r)).bytes, 256 * left.length + left.join("").length);
      await fireAll(r);
      assert.deepEqual(bodies(await take(r.mq)), left);
    });

  for (const [verb, count] of [
    ["dead", "dead"],
    ["retry", "retrying"],
  ])
    for (const isArchived of [false, true])
      test(`a group counts what a repair removed as expired: ${verb}, ${removed}${isArchived ? ", archived" : ""}`, async () => {
        await using r = await rig();
        await r.mq.sendBatch(
          "t",
          names.map((body) => ({ body, ...(isArchived && BULKY) })),
        );
        await settle(r.mq, verb, await take(r.mq), verb === "retry" ? { delay: "1d" } : {});
        if (isArchived) await outliveRetention(r);
        using warnings = captureWarnings();
        await (isArchived ? repairArchiveWithout : repairWithout)(r, removed);
        await until(async () => (await counts(r.mq)).expired > 0);
        await r.mq.send("other", "something to expire");
        assert.ok((await outliveRetention(r)) > 0);
        const now = await counts(r.mq);
        assert.deepEqual([now[count], now.expired], [left.length, removed.length]);
        assert.ok(warnings.lines.some((line) => line.includes("the group g")));
        await r.mq.redrive("t", "g");
        r.skip(DAY);
        assert.deepEqual(bodies(await take(r.mq)).sort(), left);
      });
}

test("archived timers and prepared messages that a repair removed are reported, and the others arrive", async () => {
  await using r = await rig(LASTING);
  for (const name of ["timer", "LOST timer"]) await r.mq.send("t", name, { delay: "30d", ...BULKY });
  const { id } = await r.mq.send("t", "prepared", { prepare: true, ...BULKY });
  await r.mq.send("t", "LOST prepared", { prepare: true, ...BULKY });
  assert.ok((await outliveRetention(r)) > 0);
  using warnings = captureWarnings();
  await repairArchiveWithout(r, ["LOST timer", "LOST prepared"]);
  await until(() => losses(warnings).length === 2);
  assert.deepEqual([(await r.mq.transactions()).map((each) => each.id), (await held(r)).delayed], [[id], 1]);
  await r.mq.commit(id);
  await fireAll(r);
  assert.deepEqual(bodies(await take(r.mq)), ["prepared", "timer"]);
});

test("a topic whose record a repair removed is made again for its timers and transactions", async () => {
  await using r = await rig(LASTING);
  await r.mq.send("t", "of a deleted topic", { delay: "30d" });
  await r.mq.deleteTopic("t");
  await r.mq.putTopic("t", { queues: 3 });
  await r.mq.send("t", "timer", { delay: "30d", queue: 1 });
  const { id } = await r.mq.send("t", "prepared", { prepare: true, queue: 2 });
  await repairWithout(r, ['"queues":3', '"transactions":']);
  await r.mq.commit(id);
  await fireAll(r);
  assert.deepEqual(bodies(await take(r.mq)).sort(), ["prepared", "timer"]);
});

test("archived timers outlive the loss of every snapshot, and of transactions those in the log do", async () => {
  await using r = await rig(LASTING);
  await r.mq.send("t", "archived", { delay: "30d" });
  const forgotten = await r.mq.send("t", "archived and prepared", { prepare: true });
  assert.ok((await outliveRetention(r)) > 0);
  const { id } = await r.mq.send("t", "prepared", { prepare: true });
  await r.mq.cancel((await r.mq.send("t", "cancelled", { delay: "30d" })).id);
  await r.mq.send("t", "newer", { delay: "30d" });
  await repairWithout(r, ['"transactions":']);
  await until(async () => (await held(r)).delayed === 2);
  await crash(r);
  await assert.rejects(r.mq.commit(forgotten.id), { code: "transaction_not_found" });
  await r.mq.commit(id);
  await fireAll(r);
  assert.deepEqual(bodies(await take(r.mq)), ["prepared", "archived", "newer"]);
});

for (const later of [[], ["later"]])
  test(`the end of a timer that a repair removed does not end another: ${later}`, async () => {
    await using r = await rig();
    await r.mq.send("t", "kept", { delay: "30d" });
    await r.mq.cancel((await r.mq.send("t", "REMOVED", { delay: "30d" })).id);
    for (const body of later) await r.mq.send("t", body, { delay: "30d" });
    await repairWithout(r, ["REMOVED", '"transactions":']);
    assert.equal((await held(r)).delayed, 1 + later.length);
    await fireAll(r);
    assert.deepEqual(bodies(await take(r.mq)), ["kept", ...later]);
  });
