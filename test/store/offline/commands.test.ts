import assert from "node:assert/strict";
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { open } from "../../../src/index.ts";
import { inspectStore } from "../../../src/store/offline/inspect.ts";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { PATIENT, runCommand, scratchDir } from "../../support/server.ts";
import { fingerprint, interceptedDisk, systemError } from "../../support/store.ts";
import { assertServes, flipInLog, isMessage, overwrite, SEGMENT, sampleStore, segmentOf } from "./support.ts";

const COMMANDS = ["verify", "repair", "inspect"];

test("on a sound store each command exits 0 and changes nothing", PATIENT, async () => {
  using sample = await sampleStore();
  const before = fingerprint(sample.path);
  const printed = {};
  for (const command of COMMANDS) {
    const { code, stdout, stderr } = await runCommand([command, "--dir", sample.path]);
    assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
    printed[command] = stdout;
  }
  assert.deepEqual(fingerprint(sample.path), before);
  assert.match(printed.verify, new RegExp(`^Sound. Sound records: ${sample.records.length},`));
  assert.equal(printed.repair, "Sound. Nothing was changed.\n");
  assert.match(printed.inspect, /Last written by +keelmq\n.*Closed cleanly +yes\n.*\nmail +1 +120 +0\n/s);
});

test("verify names the file and offset and exits 1, and repair says what it removed", PATIENT, async () => {
  using sample = await sampleStore();
  const victim = sample.records.find((record) => record.properties.KEYS === "o-20");
  const offset = victim.commitLogOffset;
  flipInLog(sample.path, offset + 100);
  const place = `${segmentOf(sample.path, offset)} at byte ${offset % SEGMENT} (log offset ${offset})`;
  const verified = await runCommand(["verify", "--dir", sample.path]);
  assert.equal(verified.code, 1);
  assert.ok(verified.stdout.includes(place), verified.stdout);
  assert.match(verified.stderr, /keelmq repair/);
  const json = await runCommand(["verify", "--dir", sample.path, "--json"]);
  assert.deepEqual([json.code, JSON.parse(json.stdout).faults[0].logOffset], [1, offset]);

  const repaired = await runCommand(["repair", "--dir", sample.path]);
  assert.equal(repaired.code, 0);
  assert.match(
    repaired.stdout,
    new RegExp(`removed: log offsets ${offset} to .*salvage.*\nlost: orders, queue 0, offset 20\n`),
  );
  await assertServes(
    sample.path,
    sample.records.filter((record) => record !== victim),
  );
});

test("each command refuses a store that is open, and a directory that is none", PATIENT, async () => {
  using live = scratchDir();
  using empty = scratchDir();
  await using _ = await open(live.path, { segmentSize: SEGMENT });
  for (const command of COMMANDS) {
    const [locked, none] = await Promise.all(
      [live, empty].map(({ path }) => runCommand([command, "--dir", path])),
    );
    assert.deepEqual([locked.code, none.code], [1, 3]);
    assert.match(locked.stderr, /is open in process \d+/);
    assert.match(none.stderr, /There is no store/);
  }
  assert.deepEqual(readdirSync(empty.path), []);
});

test("a torn tail and missing derived files are notes, not faults", async () => {
  using sample = await sampleStore();
  const { end } = await verifyStore(sample.path);
  overwrite(segmentOf(sample.path, end), end % SEGMENT, Buffer.from("torn"));
  for (const name of ["consumequeue/mail", "keelmq/index"])
    rmSync(join(sample.path, name), { recursive: true });
  const { sound, notes } = await verifyStore(sample.path);
  assert.equal(sound, true);
  assert.match(notes.join("\n"), /torn tail.*\nQueue files missing: 1.*\n.*key index is missing/);
  await assertServes(sample.path, sample.records);
});

test("verify reads a volume that refuses to open a file for writing, and reports progress", async () => {
  using sample = await sampleStore();
  const real = interceptedDisk((_call, _path, proceed) => proceed());
  const disk = Object.create(real, {
    open: {
      value: (path, mode) => (mode === "read" ? real.open(path, mode) : Promise.reject(systemError("EROFS"))),
    },
  });
  const progress = [];
  const { sound, end } = await verifyStore(sample.path, {
    disk,
    onProgress: (...both) => progress.push(both),
  });
  assert.equal(sound, true);
  assert.ok(progress.length > 3);
  assert.deepEqual(progress.at(-1), [end, end]);
});

test("inspect foretells what the cleaner deletes, and the store verifies after it", PATIENT, async () => {
  using sample = await sampleStore({ retention: "7d" });
  const messages = sample.records.filter(isMessage);
  const kept = await inspectStore(sample.path);
  assert.deepEqual(kept.retention, {
    ms: 7 * 86_400_000,
    source: "remembered",
    expiredSegments: 0,
    expiredMessages: 0,
  });
  assert.deepEqual(
    [kept.messages, kept.oldestStoredAt, kept.newestStoredAt, kept.segmentBytes],
    [150, messages[0].storeTimestamp, messages.at(-1).storeTimestamp, SEGMENT],
  );
  const { stdout } = await runCommand(["inspect", "--dir", sample.path, "--retention", "1ms", "--json"]);
  const { retention } = JSON.parse(stdout);
  assert.equal(retention.expiredMessages, 150);

  await using mq = await open(sample.path, { retention: "1ms", cleanPause: 0 });
  assert.ok((await mq.clean()).deletedSegments >= retention.expiredSegments);
  await mq.close();
  assert.equal((await inspectStore(sample.path)).messages, 0);
  assert.deepEqual((await verifyStore(sample.path)).faults, []);
});
