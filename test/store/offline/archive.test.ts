import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { newFileName, stretchOf } from "../../../src/store/archive/catalog.ts";
import { writeArchiveFile } from "../../../src/store/archive/file-writer.ts";
import { writeOwnFiles } from "../../../src/store/backup/update.ts";
import { pathsOf } from "../../../src/store/directory.ts";
import { realDisk } from "../../../src/store/disk/real-disk.ts";
import { ArchiveWalk } from "../../../src/store/offline/archive-walk.ts";
import { dumpRecords } from "../../../src/store/offline/dump.ts";
import { inspectStore } from "../../../src/store/offline/inspect.ts";
import { repairStore } from "../../../src/store/offline/repair.ts";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { HOUR, NOON, rig } from "../../support/rig.ts";
import { PATIENT, runCommand, scratchDir } from "../../support/server.ts";
import { fingerprint } from "../../support/store.ts";
import { captureWarnings } from "../../support/warnings.ts";
import {
  anatomyOf,
  archiveDir,
  archivedStore,
  archiveEntries,
  losePowerAt,
  reopen,
  simulatedCopyOf,
  textsIn,
} from "../archive/support.ts";
import { copyOf, flipBit, flipInLog, recordsOf } from "./support.ts";

const SEGMENT = 16_384;
const clock = new ManualClock(NOON + 1000);
const textOf = (record) => atob(record.bodyBase64);
const without = (texts, from, to) => texts.toSpliced(from, to - from);
const topicIn = async (path) => (await inspectStore(path, { clock })).topics.find(({ name }) => name === "t");

/** After a repair the store is sound, a second repair changes nothing, and two starts serve these texts. */
async function assertRepaired(path, texts, what = "") {
  const before = fingerprint(path);
  assert.deepEqual((await repairStore(path, { clock })).faults, [], what);
  assert.deepEqual(fingerprint(path), before, what);
  for (let start = 0; start < 2; start++) {
    await using mq = await reopen(path);
    await mq.clean();
    const offset = Number.parseInt(texts[0], 10);
    assert.deepEqual(
      (await mq.find("t", { key: `k${offset}` })).messages.map((each) => each.offset),
      [offset],
      what,
    );
    await mq.close();
    assert.deepEqual(await textsIn(path), texts, what);
    assert.deepEqual((await verifyStore(path)).faults, [], what);
  }
}

/** A store as a crash leaves it just after its only wanted segment has gone: no snapshot names the file yet. */
async function justRetired({ thenSends }) {
  const image = scratchDir();
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "forever" });
  await r.mq.putTopic("filler", { retention: 1 });
  const texts = ["0 first", "1 second"];
  for (const [n, text] of texts.entries()) await r.mq.send("t", text, { keys: [`k${n}`] });
  await r.fill(10, "filler");
  await r.mq.store.writer.padSegment();
  await r.mq.send("t", "in the log ".repeat(1000));
  r.skip(2);
  assert.equal((await r.mq.clean()).deletedSegments, 1);
  if (thenSends) await r.mq.putTopic("later", { queues: 1 });
  await r.mq.store.flush();
  const { end } = r.mq.store.log;
  for (const name of ["commitlog", "keelmq/format", "keelmq/archive"])
    cpSync(join(r.path, name), join(image.path, name), { recursive: true });
  await writeOwnFiles(realDisk, pathsOf(image.path), { epoch: "", end, format: 3 });
  const records = await recordsOf(image.path);
  const naming = records.filter((record) => textOf(record).includes('"added"'));
  assert.deepEqual([naming.length, naming[0] === records.at(-1)], [1, !thenSends]);
  flipInLog(image.path, naming[0].commitLogOffset + 95, 0, SEGMENT);
  return { ...image, texts: [...texts, "in the log ".repeat(1000)] };
}

async function loseSnapshots(path) {
  for (const { topic, commitLogOffset } of await recordsOf(path))
    if (topic === "rmq_sys_keel_snapshot") flipInLog(path, commitLogOffset + 95, 0, SEGMENT);
}

test("verify, repair, inspect and dump take in a sound archive, and change nothing", PATIENT, async () => {
  await using store = await archivedStore();
  const before = fingerprint(store.path);
  const records = await recordsOf(store.path);
  assert.deepEqual(records.filter(({ topic }) => topic === "t").map(textOf), store.texts);
  const { sound, records: count, notes } = await verifyStore(store.path);
  assert.deepEqual([sound, count, notes], [true, records.length, []]);
  assert.deepEqual((await repairStore(store.path)).faults, []);
  const entries = archiveEntries(store.path);
  const { archive, format, topics } = await inspectStore(store.path, {
    clock: new ManualClock(NOON + 9 * HOUR),
  });
  assert.deepEqual(
    [format, archive],
    [3, { files: entries.length, bytes: entries.reduce((sum, [, bytes]) => sum + bytes, 0) }],
  );
  assert.deepEqual(topics, [{ name: "t", queues: 1, messages: 121, archived: 120, expired: 0 }]);
  assert.deepEqual(fingerprint(store.path), before);
});

test(
  "each command names a damaged block, and a repair costs that block and saves the file",
  PATIENT,
  async () => {
    await using store = await archivedStore();
    const { path, blocks } = await anatomyOf(store.path);
    const { position, firstOffset: from, lastOffset, count } = blocks[2];
    const left = without(store.texts, from, lastOffset + 1);
    flipBit(path, position + 40);
    const damaged = readFileSync(path);

    const verified = await runCommand(["verify", "--dir", store.path]);
    assert.equal(verified.code, 1);
    assert.ok(verified.stdout.includes(`${path} at byte ${position}`), verified.stdout);
    assert.equal((await inspectStore(store.path)).damagedStretches, 1);
    assert.equal((await topicIn(store.path)).archived, 120 - count);
    const dumped = [];
    await assert.rejects(
      async () => {
        for await (const record of dumpRecords(store.path))
          if (record.topic === "t") dumped.push(textOf(record));
      },
      { code: "store_damaged", file: path, position },
    );
    assert.deepEqual(dumped, left);

    const { lost, notes } = await repairStore(store.path, { clock });
    assert.deepEqual(lost, [{ topic: "t", queue: 0, from, to: lastOffset + 1 }]);
    assert.deepEqual(readFileSync(/saved in (\S+)\./.exec(notes.join("\n"))[1]), damaged);
    await assertRepaired(store.path, left);
  },
);

test("a repair writes again a file whose own index is gone, and loses nothing", PATIENT, async () => {
  await using store = await archivedStore();
  const { path, blocks } = await anatomyOf(store.path);
  truncateSync(path, blocks.at(-1).position + blocks.at(-1).length);
  const { faults, lost } = await repairStore(store.path, { clock });
  assert.deepEqual([faults.map(({ kind, file }) => [kind, file]), lost], [[["archive", path]], []]);
  await assertRepaired(store.path, store.texts);
});

test("a missing file is named, and a repair carries on with the others", PATIENT, async () => {
  await using store = await archivedStore();
  for (const index of [0, 1, -1]) {
    using dir = copyOf(store.path);
    const { path, blocks } = await anatomyOf(dir.path, index);
    rmSync(path);
    await assert.rejects(recordsOf(dir.path), { code: "store_damaged", file: path });
    const { faults, notes } = await repairStore(dir.path, { clock });
    assert.deepEqual(faults, [{ kind: "archive", file: path, position: 0, reason: "the file is missing" }]);
    assert.ok(notes[0].includes(`${path} is gone`), notes[0]);
    await assertRepaired(
      dir.path,
      without(store.texts, blocks[0].firstOffset, blocks.at(-1).lastOffset + 1),
      `file ${index}`,
    );
  }
});

for (const thenSends of [true, false])
  test(
    `a file outlives damage to the record that named it, ${thenSends ? "within" : "at the end of"} the log`,
    PATIENT,
    async () => {
      using store = await justRetired({ thenSends });
      await assert.rejects(reopen(store.path), { code: "store_damaged" });
      assert.equal((await topicIn(store.path)).archived, 2);
      const { faults, lost } = await repairStore(store.path, { clock });
      assert.deepEqual([faults.map(({ kind }) => kind), lost], [["log"], []]);
      await assertRepaired(store.path, store.texts);
    },
  );

test(
  "the archive outlives the loss of every snapshot, and its topic goes on at the next offset",
  PATIENT,
  async () => {
    await using store = await archivedStore();
    await loseSnapshots(store.path);
    assert.equal((await topicIn(store.path)).archived, 120);
    assert.match((await repairStore(store.path, { clock })).notes.join(), /policies are forgotten/);
    await assertRepaired(store.path, store.texts);
    await using mq = await reopen(store.path, { clock: new ManualClock(NOON + 9000 * HOUR) });
    await mq.clean();
    assert.equal((await mq.read("t", { limit: 1 })).messages[0].text(), store.texts[0]);
    assert.equal((await mq.send("t", "next")).offset, 121);
  },
);

test(
  "of files that no record names, a merged one is taken before what is left of its parts",
  PATIENT,
  async () => {
    await using store = await archivedStore();
    const parts = await Promise.all([0, 1].map((index) => anatomyOf(store.path, index)));
    const [directory, name] = [archiveDir(store.path), newFileName(0, stretchOf(parts[1].entry[0]).to)];
    const walk = new ArchiveWalk({ view: realDisk, paths: pathsOf(store.path) });
    const options = {
      disk: realDisk,
      directory,
      blockBytes: 2048,
      pause: async () => {},
      withRoom: (step) => step(),
    };
    await writeArchiveFile(name, walk.records(parts.map(({ entry }) => entry)), options);
    await loseSnapshots(store.path);
    rmSync(parts[1].path);
    await repairStore(store.path, { clock });
    await assertRepaired(store.path, store.texts);
    assert.ok(!readdirSync(directory).includes(parts[0].entry[0]));
  },
);

const HARMS = {
  "a damaged block": async () => {
    const store = await archivedStore(30);
    const { path, blocks } = await anatomyOf(store.path);
    flipBit(path, blocks[1].position + 40);
    return { ...store, texts: without(store.texts, blocks[1].firstOffset, blocks[1].lastOffset + 1) };
  },
  "a damaged record that named a file": () => justRetired({ thenSends: true }),
  "a lost end that named a file": () => justRetired({ thenSends: false }),
  "every snapshot lost": async () => {
    const store = await archivedStore(70);
    await loseSnapshots(store.path);
    return store;
  },
};

for (const [harm, make] of Object.entries(HARMS))
  test(
    `a repair that loses power at any step loses no more than one that ends: ${harm}`,
    PATIENT,
    async () => {
      await using store = await make();
      using _ = captureWarnings();
      for (let step = 0, wasCut = true; wasCut; step++) {
        const first = await simulatedCopyOf(store.path, step);
        wasCut = await losePowerAt(first, step, () => repairStore("/store", { disk: first, clock }));
        const disk = first.restart();
        // A start between the two repairs either refuses, or leaves all that the second needs.
        if (step % 2 === 1)
          await reopen("/store", { disk }).then(
            (mq) => mq.clean().finally(() => mq.close()),
            (error) => assert.equal(error.code, "store_damaged"),
          );
        const { faults } = await repairStore("/store", { disk, clock });
        assert.ok(wasCut || (faults.length === 0 && step > 10), `step ${step}`);
        assert.deepEqual((await verifyStore("/store", { disk })).faults, [], `step ${step}`);
        assert.deepEqual(await textsIn("/store", { disk }), store.texts, `step ${step}`);
      }
    },
  );
