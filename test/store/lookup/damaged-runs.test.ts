import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { HOUR, rig } from "../../support/rig.ts";
import { PATIENT, scratchDir, until } from "../../support/server.ts";
import { openBroker, readAll, systemError } from "../../support/store.ts";
import { captureWarnings } from "../../support/warnings.ts";
import { countingDisk, FILE_HARMS, flipBit } from "../recovery/derived-support.ts";
import { filesIn, overwrite, positionOf, writeStore } from "../recovery/stores.ts";

const runsIn = (directory) => filesIn(join(directory, "keelmq/index"));
const times = (count, call) => Promise.all(Array.from({ length: count }, (_, n) => call(n)));

test("all 1,001 timers fire though a sector of their run is zeroed", PATIENT, async () => {
  await using r = await rig({ segmentSize: "1MiB" });
  await times(1001, (n) => r.mq.send("t", `timer ${n}`, { delay: 60_000 + n }));
  await r.restart({}, () => FILE_HARMS["a zeroed sector"](runsIn(r.path)[0]));
  await r.clock.advance(62_000);
  await until(async () => {
    await r.clock.advance(1000);
    return (await r.range())[1] >= 1001;
  });
  assert.equal(new Set((await readAll(r.mq, "t")).map((message) => message.text())).size, 1001);
});

const HARMS = { "a flipped bit": (file) => flipBit(file, 16 * 40 + 14), ...FILE_HARMS };

for (const [harm, apply] of Object.entries(HARMS)) {
  test(
    `a run with ${harm} is named and mended, and loses no key in a look-up or a merge`,
    PATIENT,
    async () => {
      await using r = await rig({ segmentSize: "1MiB" });
      const send = (n) => r.mq.send("t", "body", { keys: [`k${n}`], idempotencyKey: `once${n}` });
      const sent = await times(150, send);
      await r.mq.store.checkpointer.checkpoint();
      const [file] = runsIn(r.path);
      const sound = readFileSync(file);
      const assertAllFound = async () => {
        assert.deepEqual(
          (await times(150, send)).map(({ id }) => id),
          sent.map(({ id }) => id),
        );
        for (const [n, { id }] of sent.entries())
          assert.equal((await r.mq.find("t", { key: `k${n}` })).messages[0]?.id, id);
      };
      using warnings = captureWarnings();
      const mentions = () => warnings.lines.filter((line) => line.includes(file)).length;
      // A mapping keeps a deleted file's entries, so only the merge misses it.
      if (harm !== "no file") {
        apply(file);
        await assertAllFound();
        assert.deepEqual([mentions(), readFileSync(file)], [1, sound]);
      }
      warnings.lines.length = 0;
      apply(file);
      await times(200, (n) => r.mq.send("t", "body", { keys: [`later${n}`] }));
      await r.mq.store.checkpointer.checkpoint();
      await until(() => r.task("compact-index").failures > 0 || mentions() > 0);
      await assertAllFound();
      assert.deepEqual([mentions(), r.task("compact-index").failures], [1, 0]);
    },
  );
}

test("one look-up mends every run that it finds damaged", PATIENT, async () => {
  await using r = await rig({ segmentSize: "1MiB" });
  // Each is under half of the one before, so none is merged.
  for (const count of [120, 40, 12, 4]) {
    await times(count, () => r.mq.send("t", "body", { keys: ["k"] }));
    await r.mq.store.checkpointer.checkpoint();
  }
  assert.equal(runsIn(r.path).length, 4);
  for (const file of runsIn(r.path)) flipBit(file, 14);
  assert.equal((await r.mq.find("t", { key: "k", limit: 1000 })).messages.length, 176);
});

test("a damaged run over a damaged log blames the log, and reads it only once", async () => {
  using dir = scratchDir();
  const sent = await writeStore(dir.path, 30);
  const { file, position, logOffset } = positionOf(dir.path, sent[5]);
  flipBit(file, position + 90);
  overwrite(runsIn(dir.path)[0], 32, Buffer.alloc(16));
  const disk = countingDisk();
  await using mq = await openBroker(dir.path, {}, { disk });
  const blamesLog = (error) => error.code === "store_damaged" && error.details.logOffset === logOffset;
  await assert.rejects(mq.find("t", { key: "key7" }), blamesLog);
  disk.logBytes = 0;
  await assert.rejects(mq.find("t", { key: "key7" }), blamesLog);
  assert.equal(disk.logBytes, 0);
});

for (const code of ["ENOSPC", "EIO"]) {
  test(`a run that ${code} keeps from being mended serves look-ups from memory, and is written later`, async () => {
    let isFailing = false;
    const around = (call, path, proceed) =>
      isFailing && call === "file.write" && path.includes("/index/")
        ? Promise.reject(systemError(code))
        : proceed();
    await using r = await rig({ segmentSize: "1MiB" }, { around });
    const sent = await r.fill(150);
    await r.mq.store.checkpoint();
    const [file] = runsIn(r.path);
    const sound = readFileSync(file);
    flipBit(file, 14);
    isFailing = true;
    for (const [n, { id }] of sent.entries())
      assert.deepEqual(
        (await r.mq.find("t", { key: `k${n}` })).messages.map((message) => message.id),
        [id],
      );
    assert.notDeepEqual(readFileSync(file), sound);
    isFailing = false;
    await r.mq.store.checkpoint();
    await until(() => readFileSync(file).equals(sound));
  });
}

test("a mend passes over a segment that the cleaner is in the middle of deleting", async () => {
  let whileDeleting = () => {};
  const around = (call, path, proceed) =>
    call === "disk.remove" && path.includes("commitlog/") ? proceed().then(() => whileDeleting()) : proceed();
  await using r = await rig({}, { around });
  await r.fill(20);
  r.skip(HOUR);
  const { id } = await r.mq.send("t", "kept", { keys: ["kept"] });
  await r.mq.store.checkpoint();
  let found = [];
  whileDeleting = async () => {
    whileDeleting = () => {};
    flipBit(runsIn(r.path)[0], 14);
    found = (await r.mq.find("t", { key: "kept" })).messages.map((message) => message.id);
  };
  await r.mq.clean();
  assert.deepEqual(found, [id]);
});
