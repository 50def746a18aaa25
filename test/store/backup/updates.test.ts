import assert from "node:assert/strict";
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { backUp } from "../../../src/store/backup/backup.ts";
import { repairStore } from "../../../src/store/offline/repair.ts";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { filesWith, texts } from "../../broker/retention/support.ts";
import { SimulatedDisk } from "../../simulation/simulated-disk.ts";
import { rig } from "../../support/rig.ts";
import { PATIENT } from "../../support/server.ts";
import { fingerprint } from "../../support/store.ts";
import {
  anatomyOf,
  archiveDir,
  archiveEntries,
  archiveSome,
  losePowerAt,
  reopen,
  simulatedCopyOf,
  textsIn,
} from "../archive/support.ts";
import { copyOf, flipBit } from "../offline/support.ts";
import { destination } from "./support.ts";

/** A rig's log. `before` runs ahead of each call for bytes, with that call's name. */
function sourceOf(r, before = async (_name) => {}) {
  const call = (name) => (request) => before(name).then(() => r.mq.withLog((log) => log[name](request)));
  return {
    extent: () => r.mq.withLog((log) => log.extent()),
    range: call("range"),
    archiveRange: call("archiveRange"),
  };
}

/** Opens a copy, since a backup that has been opened cannot be continued. */
async function restored(path) {
  assert.deepEqual((await verifyStore(path)).faults, []);
  using copy = copyOf(path);
  return await textsIn(copy.path);
}

const namesIn = (path) => readdirSync(archiveDir(path)).sort();
const bytesOf = (entries) => entries.reduce((sum, [, bytes]) => sum + bytes, 0);
const contentsOf = (path) =>
  Object.entries(fingerprint(path))
    .filter(([name]) => name !== "lock")
    .sort();

for (const during of ["archiveRange", "range"])
  test(
    `a backup has the archive, though the cleaner retires and merges before its first ${during}`,
    PATIENT,
    async () => {
      await using r = await rig();
      using to = destination();
      for (let round = 0; round < 2; round++) {
        await archiveSome(r, 70, 1000 * round);
        const before = namesIn(r.path);
        let calls = 0;
        const source = sourceOf(r, async (name) => {
          if (name !== during || calls++ > 0) return;
          for (let n = 0; before.every((each) => namesIn(r.path).includes(each)); n++)
            await archiveSome(r, 60, 1000 * round + 100 + 60 * n);
        });
        await backUp(source, to.path);
        assert.ok(calls > 0);
        assert.deepEqual(namesIn(to.path), namesIn(r.path));
        assert.deepEqual(await restored(to.path), await texts(r.mq));
      }
    },
  );

test("a backup into an earlier one copies only what is new, across restarts", PATIENT, async () => {
  await using r = await rig();
  using to = destination();
  await archiveSome(r, 70);
  let last = await backUp(sourceOf(r), to.path);
  assert.ok(last.copiedBytes > bytesOf(archiveEntries(r.path)));
  for (const change of [
    () => {},
    () => r.mq.send("t", "one more"),
    () => r.mq.store.writer.padSegment(),
    () => r.restart(),
    () => r.fill(40),
  ]) {
    await change();
    const next = await backUp(sourceOf(r), to.path);
    assert.equal(next.start, last.start);
    assert.ok(
      next.copiedBytes <= next.end - last.end && next.copiedBytes >= next.bytes - last.bytes,
      `${change}`,
    );
    assert.deepEqual(await restored(to.path), await texts(r.mq), `${change}`);
    last = next;
  }
});

test(
  "a backup that the log has wholly left behind keeps its archive, and gets the rest",
  PATIENT,
  async () => {
    await using r = await rig();
    using to = destination();
    await archiveSome(r, 70);
    const first = await backUp(sourceOf(r), to.path);
    const had = namesIn(to.path);
    await archiveSome(r, 20, 70);
    const { start, end, copiedBytes } = await backUp(sourceOf(r), to.path);
    const added = archiveEntries(r.path).filter(([name]) => !had.includes(name));
    assert.ok(start > first.end && added.length === namesIn(r.path).length - had.length);
    assert.equal(copiedBytes, bytesOf(added) + end - start);
    assert.deepEqual(await restored(to.path), await texts(r.mq));
  },
);

test(
  "a backup after an erasure and a clean drops the erased bytes from the earlier one",
  PATIENT,
  async () => {
    await using r = await rig();
    using to = destination();
    await r.mq.putTopic("t", { retention: "forever" });
    await r.mq.send("t", "SECRET, archived", { keys: ["ada"] });
    await archiveSome(r, 5);
    await r.mq.send("t", "SECRET, in the log", { keys: ["ada"] });
    await backUp(sourceOf(r), to.path);
    assert.ok((await filesWith(to.path, "SECRET")).length >= 3);
    assert.deepEqual(await r.mq.erase("t", { key: "ada" }), { erased: 2 });
    await r.mq.clean();
    await backUp(sourceOf(r), to.path);
    assert.deepEqual(await filesWith(to.path, "SECRET"), []);
    assert.equal((await restored(to.path)).length, 5);
  },
);

const CHANGES = {
  "goes on in its last segment": (r) => r.fill(20),
  "has left it behind": async (r) => {
    await r.mq.erase("t", { key: "k3" });
    await archiveSome(r, 10, 100);
  },
};

async function earlierBackup(r, to, change) {
  await archiveSome(r, 10);
  await r.mq.send("t", "in the log");
  await backUp(sourceOf(r), to.path);
  const earlier = await texts(r.mq);
  await change(r);
  return [earlier, await texts(r.mq)];
}

for (const [what, change] of Object.entries(CHANGES)) {
  test(
    `power loss at any step leaves the earlier backup or the new one, of a log that ${what}`,
    PATIENT,
    async () => {
      await using r = await rig();
      using to = destination();
      const [earlier, later] = await earlierBackup(r, to, change);
      const seen = new Set();
      for (let step = 0, wasCut = true; wasCut; step++) {
        const next = ["verify", "start", "backup"][step % 3];
        const first = await simulatedCopyOf(to.path, step);
        wasCut = await losePowerAt(first, step, () => backUp(sourceOf(r), "/store", { disk: first }));
        const disk = first.restart();
        const at = `step ${step}, then ${next}`;
        if (next === "backup") await backUp(sourceOf(r), "/store", { disk });
        if (next !== "start") assert.deepEqual((await verifyStore("/store", { disk })).faults, [], at);
        const found = await textsIn("/store", { disk });
        const isEarlier = wasCut && next !== "backup" && found.length === earlier.length;
        assert.deepEqual(found, isEarlier ? earlier : later, at);
        if (wasCut && next !== "backup") seen.add(isEarlier);
      }
      assert.equal(seen.size, 2);
    },
  );
}

test("an abort at any step leaves the earlier backup as it was, or the new one", PATIENT, async () => {
  await using r = await rig();
  using to = destination();
  const [, later] = await earlierBackup(r, to, CHANGES["has left it behind"]);
  const outcomes = new Set();
  for (let step = 0, wasAborted = true; wasAborted; step++) {
    const disk = await simulatedCopyOf(to.path, step);
    const before = await verifyStore("/store", { disk });
    const stop = new AbortController();
    let changes = 0;
    disk.onCall = (call) =>
      void (
        /create|write|sync|rename|remove/.test(call) &&
        changes++ === step &&
        stop.abort(new Error("stopped"))
      );
    const outcome = await backUp(sourceOf(r), "/store", { disk, signal: stop.signal }).then(
      () => "done",
      ({ message }) => message,
    );
    disk.onCall = () => {};
    wasAborted = stop.signal.aborted;
    outcomes.add(outcome);
    assert.deepEqual(
      (await disk.list("/store/keelmq")).sort(),
      readdirSync(join(to.path, "keelmq")).sort(),
      `step ${step}`,
    );
    if (outcome === "stopped")
      assert.deepEqual(await verifyStore("/store", { disk }), before, `step ${step}`);
    else assert.deepEqual(await textsIn("/store", { disk }), later, `step ${step}`);
  }
  assert.deepEqual([...outcomes], ["stopped", "done"]);
});

for (const exists of [false, true])
  test(
    `power loss in a first backup into ${exists ? "an empty" : "a new"} directory leaves a whole store or none`,
    PATIENT,
    async () => {
      await using r = await rig();
      const all = await archiveSome(r, 10);
      for (let step = 0, wasCut = true; wasCut; step++) {
        const first = new SimulatedDisk(step);
        if (exists) await first.makeDirectory("/store").then(() => first.syncDirectory("/"));
        wasCut = await losePowerAt(first, step, () => backUp(sourceOf(r), "/store", { disk: first }));
        const disk = first.restart();
        if (wasCut && !(await disk.stat("/store/commitlog"))) {
          const refusal = await backUp(sourceOf(r), "/store", { disk }).then(
            () => undefined,
            (error) => error,
          );
          if (refusal) {
            assert.match(refusal.message, /is not empty/, `step ${step}`);
            continue;
          }
        }
        assert.deepEqual(await textsIn("/store", { disk }), all, `step ${step}`);
      }
    },
  );

test(
  "a backup of another store, one that was opened or repaired, and one that is ahead are refused untouched",
  PATIENT,
  async () => {
    await using r = await rig();
    await using other = await rig();
    using to = destination();
    await archiveSome(r, 20);
    await other.fill(200);
    await r.mq.store.flush();
    using older = copyOf(r.path);
    await r.mq.send("t", "only in the backup");
    await backUp(sourceOf(r), to.path);
    const assertRefuses = async (broker, path, reason) => {
      const before = contentsOf(path);
      await assert.rejects(backUp(sourceOf(broker), path), { code: "invalid_request", message: reason });
      assert.deepEqual(contentsOf(path), before);
    };
    await assertRefuses(other, to.path, /another store/);

    using opened = copyOf(to.path);
    await (await reopen(opened.path)).close();
    await assertRefuses(r, opened.path, /used as a store/);
    rmSync(join(opened.path, "consumequeue"), { recursive: true });
    await assertRefuses(r, opened.path, /used as a store/);

    using repaired = copyOf(to.path);
    flipBit((await anatomyOf(repaired.path)).path, 40);
    await repairStore(repaired.path);
    await assertRefuses(r, repaired.path, /is not empty/);

    await using behind = await reopen(older.path);
    await assertRefuses({ mq: behind }, to.path, /has since lost/);
    for (let n = 0; n < 10; n++) await behind.send("t", "its log is the longer one now");
    await assertRefuses({ mq: behind }, to.path, /has since lost/);
  },
);

test(
  "a damaged archive file at the broker fails a backup, and the earlier one stays as it was",
  PATIENT,
  async () => {
    await using r = await rig();
    using to = destination();
    await earlierBackup(r, to, (r) => archiveSome(r, 10, 100));
    const before = contentsOf(to.path);
    flipBit((await anatomyOf(r.path, -1)).path, 40);
    for (const path of [to.path, join(to.parent, "second")])
      await assert.rejects(backUp(sourceOf(r), path), {
        code: "store_damaged",
        message: /\.arc, and was not kept/,
      });
    assert.deepEqual([contentsOf(to.path), readdirSync(to.parent)], [before, ["backup"]]);
  },
);
