import assert from "node:assert/strict";
import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { PATIENT, scratchDir } from "../../support/server.ts";
import { openBroker, readAll } from "../../support/store.ts";
import { captureWarnings } from "../../support/warnings.ts";
import { countingDisk, FILE_HARMS, flipBit } from "./derived-support.ts";
import { overwrite, positionOf, SMALL, writeStore } from "./stores.ts";

const FIRST_FILE = "consumequeue/t/0/00000000000000000000";
const ENTRY_BYTES = 20;
const AT = 30 * ENTRY_BYTES;
const offsetsOf = ({ messages }) => messages.map((message) => message.offset);
const range = (from, to) => Array.from({ length: to - from }, (_, n) => from + n);

const HARMS = {
  "a flipped bit in a log offset": (file) => flipBit(file, AT + 6, 8),
  "a flipped bit in a size": (file) => flipBit(file, AT + 11),
  "a flipped bit in a tag code": (file) => flipBit(file, AT + 19),
  "an entry turned into a filler": (file) => overwrite(file, AT + 8, Buffer.from("7fffffff", "hex")),
  "another record's entry": (file) => overwrite(file, AT, readFileSync(file).subarray(0, ENTRY_BYTES)),
  ...FILE_HARMS,
};

/** Each needs the entry of offset 30. */
const CALLS = {
  read: async (mq) => assert.deepEqual(offsetsOf(await mq.read("t")), range(0, 60)),
  tag: async (mq) => assert.deepEqual(offsetsOf(await mq.read("t", { tag: "rare" })), [30]),
  time: async (mq, { storedAt }) =>
    assert.deepEqual(offsetsOf(await mq.find("t", { since: storedAt })), range(30, 60)),
  id: async (mq, { id }) => assert.equal((await mq.get(id)).offset, 30),
  group: async (mq) => assert.equal((await mq.receive("t", "g", { max: 100 })).messages.length, 60),
};

for (const [harm, apply] of Object.entries(HARMS)) {
  test(
    `a queue file with ${harm} is named and mended, and the call that met it is right`,
    PATIENT,
    async () => {
      using dir = scratchDir();
      const clock = new ManualClock();
      const file = join(dir.path, FIRST_FILE);
      await using mq = await openBroker(dir.path, {}, { clock, queueFileBytes: 8000 });
      const send = (n) => mq.send("t", `message ${n}`, { tag: n === 30 ? "rare" : "common" });
      await Promise.all(range(0, 30).map(send));
      clock.skip(1000);
      const [sent] = await Promise.all(range(30, 60).map(send));
      await mq.store.checkpointer.checkpoint();
      const sound = readFileSync(file);
      for (const [name, call] of Object.entries(CALLS)) {
        // A mapping keeps a deleted file's entries, so only a queue that is opened anew misses it.
        if (harm === "no file") await mq.store.queues.of("t", 0).written.close();
        clock.skip(1000);
        apply(file);
        using warnings = captureWarnings();
        await call(mq, sent);
        assert.equal(warnings.lines.filter((line) => line.includes(file)).length, 1, name);
        assert.deepEqual(readFileSync(file), sound, name);
      }
    },
  );
}

test("a queue file that is cut or deleted under its writer loses no entry", PATIENT, async () => {
  await using r = await rig();
  for (const [round, harm] of ["its end cut off", "no file"].entries()) {
    await r.fill(40);
    await r.mq.store.checkpointer.checkpoint();
    FILE_HARMS[harm](join(r.path, FIRST_FILE));
    await r.fill(10);
    await r.mq.store.checkpointer.checkpoint();
    assert.equal(
      readFileSync(join(r.path, FIRST_FILE)).readInt32BE((50 * round + 49) * ENTRY_BYTES + 8) > 0,
      true,
    );
    assert.equal((await readAll(r.mq, "t")).length, 50 * (round + 1));
  }
});

test("a flipped log offset drops no message when an old segment expires", PATIENT, async () => {
  await using r = await rig();
  await r.fill(10);
  await r.mq.store.writer.padSegment();
  r.skip(2 * HOUR);
  await r.fill(90);
  // The search for the first kept entry begins in the middle, which now points at the log's start.
  await r.restart({}, () => overwrite(join(r.path, FIRST_FILE), 50 * ENTRY_BYTES, Buffer.alloc(8)));
  assert.ok((await r.mq.clean()).deletedSegments > 0);
  assert.deepEqual(await r.range(), [10, 100]);
});

test("a rebuild brings back what a wrong minimum hid, and nothing of a deleted topic", PATIENT, async () => {
  await using r = await rig();
  await r.fill(5);
  await r.mq.deleteTopic("t");
  await r.fill(20);
  await r.fill(3, "gone");
  await r.mq.deleteTopic("gone");
  await r.mq.store.checkpointer.checkpoint();
  const queue = r.mq.store.queues.of("t", 0);
  await queue.follow((await queue.entries(18, 1)).logOffset(0));
  await r.fill(1);
  await r.restart();
  assert.deepEqual(await r.range(), [18, 26]);
  using warnings = captureWarnings();
  await r.restart({}, () => rmSync(join(r.path, "consumequeue"), { recursive: true }));
  assert.deepEqual(offsetsOf(await r.mq.read("t")), range(5, 26));
  assert.deepEqual(
    (await r.mq.topics()).map(({ name }) => name),
    ["t"],
  );
  assert.match(warnings.lines.join("\n"), /Queue 0 of t had dropped 13 messages/);
});

test(
  "200 damaged or missing queues, met one after another, cost one reading of the log",
  PATIENT,
  async () => {
    using dir = scratchDir();
    await writeStore(dir.path, 1000, 200);
    const sound = countingDisk();
    await (await openBroker(dir.path, {}, { disk: sound })).close();
    for (const queue of range(0, 200)) {
      const directory = join(dir.path, `consumequeue/t/${queue}`);
      if (queue % 2) rmSync(directory, { recursive: true });
      else flipBit(join(directory, "00000000000000000000"), 7);
    }
    const disk = countingDisk();
    await using mq = await openBroker(dir.path, {}, { disk });
    for (const queue of range(0, 200))
      assert.deepEqual(offsetsOf(await mq.read("t", { queue })), range(0, 5));
    // A slow start can meet the damage itself, so its reads count too, less those of a sound start.
    const bytes = disk.logBytes - sound.logBytes;
    assert.ok(bytes > 0 && bytes <= 1.5 * mq.store.log.end, `${bytes} bytes were read`);
  },
);

test("a mend that meets damage in the log keeps the other messages, blames the log, and is not repeated", async () => {
  using dir = scratchDir();
  const sent = await writeStore(dir.path, 30);
  const { file, position, logOffset } = positionOf(dir.path, sent[5]);
  flipBit(file, position + 90);
  flipBit(join(dir.path, FIRST_FILE), 7);
  const disk = countingDisk();
  await using mq = await openBroker(dir.path, {}, { disk });
  assert.deepEqual(offsetsOf(await mq.read("t")), range(0, 5));
  disk.logBytes = 0;
  for (const tag of [undefined, "any"]) {
    await assert.rejects(mq.read("t", { offset: 5, tag }), (error) => {
      return error.code === "store_damaged" && error.details.logOffset === logOffset;
    });
  }
  assert.deepEqual(offsetsOf(await mq.read("t", { offset: 6 })), range(6, 30));
  assert.equal(disk.logBytes, 0);
});

test("verify names the file that the broker then mends, and finds the store sound afterwards", async () => {
  using dir = scratchDir();
  await writeStore(dir.path, 30);
  const file = join(dir.path, FIRST_FILE);
  flipBit(file, 19);
  assert.deepEqual(
    (await verifyStore(dir.path)).faults.map((fault) => fault.file),
    [file],
  );
  {
    await using mq = await openBroker(dir.path);
    assert.equal((await readAll(mq, "t")).length, 30);
  }
  const { faults, notes } = await verifyStore(dir.path);
  assert.deepEqual([faults, notes], [[], []]);
});

test("checksums from before the last checkpoint, as an older keelmq leaves them, are not used", async () => {
  using dir = scratchDir();
  const file = join(dir.path, "keelmq/queue-sums");
  await writeStore(dir.path, 10);
  const old = readFileSync(file);
  await writeStore(dir.path, 10);
  writeFileSync(file, old);
  assert.match((await verifyStore(dir.path)).notes.join(), /queue-sums is out of date/);
  using warnings = captureWarnings();
  await using mq = await openBroker(dir.path, SMALL);
  assert.deepEqual(warnings.lines, [`${file} is out of date; building the queues again from the log`]);
  assert.equal((await readAll(mq, "t")).length, 20);
});

test("a crash after a trim and a deletion leaves nothing to mend", PATIENT, async () => {
  await using r = await rig({}, { queueFileBytes: 200 });
  await r.fill(40);
  await r.mq.store.writer.padSegment();
  r.skip(2 * HOUR);
  await r.fill(25);
  await r.fill(5, "again");
  await r.mq.store.checkpointer.checkpoint();
  await r.mq.clean();
  await r.mq.deleteTopic("again");
  await r.fill(1, "again");
  await r.mq.store.queues.write(r.mq.store.log.highWater, 1);
  using crashed = scratchDir();
  cpSync(r.path, crashed.path, { recursive: true });
  assert.deepEqual((await verifyStore(crashed.path)).faults, []);
  using warnings = captureWarnings();
  await using mq = await openBroker(crashed.path, {}, { clock: new ManualClock(r.clock.now()) });
  await mq.store.checkpointer.checkpoint();
  assert.deepEqual(offsetsOf(await mq.read("t")), range(40, 65));
  assert.deepEqual(offsetsOf(await mq.read("again")), [5]);
  assert.deepEqual(warnings.lines, []);
});
