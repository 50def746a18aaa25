import assert from "node:assert/strict";
import { rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { refused } from "../../contract/suite.ts";
import { allocatedBytes, GIB, HOUR, MIB, rig } from "../../support/rig.ts";
import { PATIENT, until } from "../../support/server.ts";
import { systemError } from "../../support/store.ts";
import { captureWarnings } from "../../support/warnings.ts";

function assertNear(bytes, maxSize) {
  assert.ok(bytes > 0.6 * maxSize && bytes < 1.1 * maxSize, `${bytes} bytes, for a maxSize of ${maxSize}`);
}

for (const segmentSize of ["256KiB", "1GiB"]) {
  test(
    `maxSize refuses sends until something expires, with segments of ${segmentSize}`,
    PATIENT,
    async () => {
      await using r = await rig({ segmentSize, maxSize: 8 * MIB });
      const flood = async () => {
        for (let round = 0; round < 200; round++) await r.fill(100);
      };
      await refused(flood(), "store_full", /maxSize is 8/);
      assertNear(allocatedBytes(r.path), 8 * MIB);
      assert.equal((await r.range())[0], 0);
      assert.equal((await r.mq.health()).refusal.code, "store_full");
      r.skip(HOUR);
      await r.fill(100);
      assert.ok((await r.range())[0] > 0);
    },
  );

  test(
    `drop-oldest keeps to maxSize and says what went, with segments of ${segmentSize}`,
    PATIENT,
    async () => {
      using warnings = captureWarnings();
      await using r = await rig({ segmentSize, maxSize: 8 * MIB, whenFull: "drop-oldest" });
      let most = 0;
      for (let round = 0; round < 100; round++) {
        await r.fill(250);
        most = Math.max(most, allocatedBytes(r.path));
      }
      assertNear(most, 8 * MIB);
      const [min, max] = await r.range();
      assert.ok(max === 25_000 && max - min > 3000, `${min} to ${max}`);
      assert.match(
        warnings.lines[0],
        /^Deleted log offsets 0 to \d+, .*has not expired, but the store is full/,
      );
    },
  );
}

test("old queue entries do not fill a small store for good", PATIENT, async () => {
  await using r = await rig({ segmentSize: "1GiB", maxSize: MIB, whenFull: "drop-oldest", flush: "async" });
  const batch = Array(500).fill({ body: "" });
  for (let round = 0; round < 120; round++) await r.mq.sendBatch("t", batch);
  assert.equal((await r.range())[1], 60_000);
});

for (const [minFree, totalBytes, limit] of [
  [undefined, 1000 * GIB, GIB],
  [undefined, 10 * GIB, 0.5 * GIB],
  ["5GiB", 1000 * GIB, 5 * GIB],
]) {
  test(
    `minFree ${minFree ?? "by default"} of ${totalBytes / GIB} GiB stops only sends`,
    PATIENT,
    async () => {
      await using r = await rig({ minFree });
      await r.fill(1, "other");
      Object.assign(r.volume, { totalBytes, freeBytes: limit - MIB });
      await r.runOf("check-space");
      await refused(r.mq.send("t", "x"), "store_full", /minFree/);
      await r.mq.deleteTopic("other");
      r.volume.freeBytes = limit + MIB;
      assert.equal((await r.mq.send("t", "x")).offset, 0);
    },
  );
}

test("senders that retry at once are let in when there is room again", PATIENT, async () => {
  await using r = await rig();
  r.volume.freeBytes = 0;
  await r.runOf("check-space");
  let refusals = 0;
  const insist = async () => {
    while (refusals < 10_000 && !(await r.mq.send("t", "x").catch(() => false)))
      if (++refusals === 100) r.volume.freeBytes = 500 * GIB;
  };
  await Promise.all(Array.from({ length: 20 }, insist));
  assert.deepEqual(await r.range(), [0, 20]);
});

test("the reserve is drawn on for control records, never for sends, and is made again", PATIENT, async () => {
  let full = false;
  const around = (call, path, proceed) => {
    if (call === "file.resize" && path.endsWith("reserve")) full = false;
    return full && call === "file.reserve" ? Promise.reject(systemError("ENOSPC")) : proceed();
  };
  await using r = await rig({ minFree: 0 }, { around });
  const reserve = join(r.path, "keelmq/reserve");
  const { size } = statSync(reserve);
  await r.fill(50);
  full = true;
  await refused(r.fill(200), "store_full");
  r.volume.freeBytes = 0;
  await r.runOf("check-space");
  await until(() => !r.task("admit-sends").running);
  assert.equal(statSync(reserve).size, size);
  r.skip(HOUR);
  assert.ok((await r.mq.clean()).deletedSegments > 0);
  assert.equal(statSync(reserve).size, (size * 15) / 16);
  await refused(r.mq.send("t", "x"), "store_full");
  r.volume.freeBytes = GIB;
  await r.mq.send("t", "x");
  assert.equal(statSync(reserve).size, size);
});

test("a send that finds too few blocks has what expired deleted at once", PATIENT, async () => {
  let full = false;
  const around = (call, path, proceed) => {
    // Only the cleaner frees blocks: first those of the reserve, for its own record.
    if (call === "file.resize" && path.endsWith("reserve")) full = false;
    return full && call === "file.reserve" ? Promise.reject(systemError("ENOSPC")) : proceed();
  };
  await using r = await rig({ minFree: 0 }, { around });
  await r.fill(50);
  // Above minFree, so the store is not full; and the clock fires no timer, so the cleaner has no run of its own.
  r.volume.freeBytes = GIB;
  r.skip(HOUR);
  full = true;
  await r.fill(100);
  const [min, max] = await r.range();
  assert.ok(min > 0 && max === 150, `${min} to ${max}`);
});

test("a topic deleted and made again under load never shows an old message", PATIENT, async () => {
  await using r = await rig({}, { queueFileBytes: 400 });
  let generation = 0;
  const load = Array.from({ length: 4 }, async () => {
    while (generation < 10) await r.mq.send("t", "old", { keys: ["k"] });
  });
  for (; generation < 10; generation++) {
    await r.mq.send("t", "old");
    await r.mq.deleteTopic("t");
    await r.mq.store.checkpointer.checkpoint();
  }
  await Promise.all(load);
  const last = await r.mq.send("t", "old", { keys: ["k"] });
  await r.mq.deleteTopic("t");
  await r.mq.send("t", "new", { keys: ["k"] });
  const rebuild = () => rmSync(join(r.path, "consumequeue"), { recursive: true });
  for (const whileDown of [undefined, rebuild, undefined]) {
    for (const page of [await r.mq.read("t"), await r.mq.find("t"), await r.mq.find("t", { key: "k" })]) {
      assert.deepEqual(
        page.messages.map((message) => [message.offset, message.text()]),
        [[last.offset + 1, "new"]],
      );
    }
    await refused(r.mq.get(last.id), "message_not_found");
    await r.restart({}, whileDown);
  }
});

for (const whenFull of ["refuse", "drop-oldest"]) {
  test(`under ${whenFull}, a store that keepUnconsumed has filled points to the group`, PATIENT, async () => {
    await using r = await rig({ segmentSize: "64KiB", maxSize: MIB, whenFull, keepUnconsumed: true });
    await r.mq.putGroup("t", "g", {});
    await r.fill(100);
    r.skip(HOUR);
    const flood = async () => {
      for (;;) await r.fill(50);
    };
    await refused(
      flood(),
      "store_full",
      /keepUnconsumed.*; raise maxSize, or drain, seek or delete the group[^,]*$/,
    );
  });
}

test("a full store does not advise drop-oldest when that is set", async () => {
  await using r = await rig({ whenFull: "drop-oldest" });
  r.volume.freeBytes = MIB;
  await r.runOf("check-space");
  await refused(r.mq.send("t", "x"), "store_full", /; free some space$/);
});
