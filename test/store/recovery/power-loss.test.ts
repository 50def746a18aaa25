import assert from "node:assert/strict";
import { test } from "node:test";
import { offsetInId } from "../../../src/api/record/ids.ts";
import { nextTurn } from "../../../src/runtime/clock.ts";
import { SimulatedDisk } from "../../simulation/simulated-disk.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT } from "../../support/server.ts";
import { openBroker, readAll, WRITE_MODES } from "../../support/store.ts";
import { captureWarnings } from "../../support/warnings.ts";
import { bodyOf, contentsOf, fill, SMALL, SMALL_QUEUES } from "./stores.ts";

const FIRST_SEGMENT = "/data/commitlog/00000000000000000000";

function start(disk, settings = {}, clock = new ManualClock()) {
  return openBroker("/data", { ...SMALL, ...settings }, { ...SMALL_QUEUES, disk, clock });
}

async function textsOf(mq) {
  return (await readAll(mq, "t")).map((message) => message.text());
}

function afterCut(disk, fate = "lose") {
  disk.cutPower(fate);
  return disk.restart();
}

/** Runs `work` with the power cut before its `step`th disk call. False if it ended first. */
async function cutAtStep(disk, step, work) {
  const { promise: cut, resolve } = Promise.withResolvers();
  disk.onCall = () => {
    if (disk.steps <= step) return;
    disk.cutPower();
    resolve(true);
  };
  return await Promise.race([cut, work().then(() => false)]);
}

for (const writeMode of WRITE_MODES) {
  test(`${writeMode}: 1,000 acknowledged messages outlive every unflushed page and name`, async () => {
    const disk = new SimulatedDisk(1);
    const mq = await start(disk, { writeMode });
    const sent = await fill(mq, 1000);
    assert.ok(mq.store.log.files.files.length > 2);
    await using again = await start(afterCut(disk), { writeMode });
    assert.deepEqual(
      (await readAll(again, "t")).map((message) => [message.id, message.text()]),
      sent.map(({ id }, n) => [id, bodyOf(n)]),
    );
  });

  test(`${writeMode}: what followed a torn record never comes back`, async () => {
    const settings = { flush: "async", writeMode };
    let disk = new SimulatedDisk(2);
    const mq = await start(disk, settings);
    await mq.send("t", "A");
    await mq.store.flusher.flushAll();
    const [b, c] = [await mq.send("t", "B".repeat(1000)), await mq.send("t", "C")].map(({ id }) =>
      offsetInId(id),
    );
    await mq.read("t");
    disk.find(FIRST_SEGMENT).write(Buffer.alloc(512), b + 200);

    disk = afterCut(disk, "keep");
    const second = await start(disk, { writeMode });
    // The epoch's record has taken some of B's place. B2 is sized to end exactly where C began.
    const overhead = c - b - 1000;
    const b2 = "2".repeat(c - second.store.log.end - overhead);
    await second.send("t", b2);
    assert.equal(second.store.log.end, c);
    await using third = await start(afterCut(disk), { writeMode });
    assert.deepEqual(await textsOf(third), ["A", b2]);
  });

  test(`${writeMode}: a queue's lost pages, and then every derived file, come back the same`, async () => {
    let disk = new SimulatedDisk(3);
    disk.skipsFlush = (call, path) => call !== "syncDirectory" && path.includes("consumequeue/t/1/");
    const mq = await start(disk, { writeMode });
    await fill(mq, 90, 3);
    const before = await contentsOf(mq);
    await mq.store.checkpointer.checkpoint();
    disk = afterCut(disk);
    disk.skipsFlush = () => false;
    using warnings = captureWarnings();
    const second = await start(disk, { writeMode });
    assert.deepEqual(await contentsOf(second), before);
    assert.match(warnings.lines.join("\n"), /consumequeue\/t\/1\/\d+ is damaged/);

    disk = afterCut(disk);
    for (const path of ["consumequeue", "keelmq/index", "keelmq/checkpoint"])
      await disk.remove(`/data/${path}`);
    await using third = await start(disk, { writeMode });
    assert.deepEqual(await contentsOf(third), before);
  });

  test(
    `${writeMode}: a cut at each step of making files, and in recovery, needs no help`,
    PATIENT,
    async () => {
      let step = 0;
      for (let wasCut = true; wasCut; step++) {
        let disk = new SimulatedDisk(step);
        let acknowledged = 0;
        const life = disk;
        wasCut = await cutAtStep(life, step, async () => {
          const mq = await start(life, { writeMode, segmentSize: "4KiB" });
          for (; acknowledged < 4; acknowledged++) await mq.send("t", "x".repeat(1500), { keys: ["k"] });
          await mq.close();
        });
        const recovering = afterCut(disk);
        await cutAtStep(recovering, recovering.random.below(150), () => start(recovering, { writeMode }));
        disk = afterCut(recovering);
        const first = await contentsOf(await start(disk, { writeMode }));
        assert.ok(first.messages.length >= acknowledged, `a message was lost at step ${step}`);
        using warnings = captureWarnings();
        assert.deepEqual(await contentsOf(await start(afterCut(disk), { writeMode })), first);
        assert.doesNotMatch(warnings.lines.join("\n"), /torn tail/);
      }
      assert.ok(step > 100);
    },
  );

  test(`${writeMode}: a segment whose making failed is made durable by the next try`, async () => {
    const disk = new SimulatedDisk(4);
    let failing = true;
    disk.onCall = (call, path) =>
      failing && call === "syncDirectory" && disk.find(`${path}/00000000000000008192`) ? "EIO" : undefined;
    const mq = await start(disk, { writeMode });
    await mq.send("t", "a".repeat(5000));
    for (let turn = 0; turn < 50; turn++) await nextTurn();
    failing = false;
    // Making a later spare would flush the directory, and hide the fault.
    disk.onCall = (call, path) => (call === "create" && path.endsWith("16384") ? "EIO" : undefined);
    await mq.send("t", "b".repeat(5000));
    await using again = await start(afterCut(disk), { writeMode });
    assert.equal((await textsOf(again)).length, 2);
  });
}

test("messages that expired stay expired when their queue's files are written again", async () => {
  let disk = new SimulatedDisk(5);
  const clock = new ManualClock();
  const mq = await start(disk, { retention: "1h" }, clock);
  await fill(mq, 60);
  clock.skip(3_600_000);
  await mq.send("t", "kept");
  assert.ok((await mq.clean()).deletedSegments > 0);
  const before = await contentsOf(mq);
  disk = afterCut(disk);
  await disk.remove("/data/consumequeue/t/0");
  await using again = await start(disk, {}, new ManualClock(clock.now()));
  assert.deepEqual(await contentsOf(again), before);
});

test("a deletion that the cut takes back hides no message, though the queue was written meanwhile", async () => {
  let takenBack = 0;
  // The simulated kernel may write the deletion back unasked.
  for (let seed = 0; seed < 8; seed++) {
    const disk = new SimulatedDisk(seed);
    const mq = await start(disk, { flush: "async" });
    await fill(mq, 5);
    await mq.store.checkpointer.checkpoint();
    const before = await contentsOf(mq);
    await mq.deleteTopic("t");
    const queue = mq.store.queues.of("t", 0);
    await queue.mend();
    await queue.flush();
    await using again = await start(afterCut(disk));
    if ((await again.topics()).length === 0) continue;
    takenBack++;
    assert.deepEqual(await contentsOf(again), before);
  }
  assert.ok(takenBack > 0);
});
