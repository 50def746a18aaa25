import assert from "node:assert/strict";
import { appendFileSync, readdirSync, readFileSync, rmSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import fc from "fast-check";
import { HEADER } from "../../../src/api/record/fields.ts";
import { open } from "../../../src/index.ts";
import { fillers } from "../../../src/store/offline/filler.ts";
import { inspectStore } from "../../../src/store/offline/inspect.ts";
import { repairStore } from "../../../src/store/offline/repair.ts";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { PATIENT, scratchDir } from "../../support/server.ts";
import { interceptedDisk, systemError } from "../../support/store.ts";
import {
  assertRepairs,
  assertServes,
  copyOf,
  flipBit,
  flipInLog,
  isMessage,
  overlaps,
  overwrite,
  recordsOf,
  SEGMENT,
  sampleStore,
  segmentOf,
} from "./support.ts";

const isSnapshot = (record) => record.topic === "rmq_sys_keel_snapshot";
const endOf = (record) => record.commitLogOffset + record.size;

test("a flipped bit in any field costs that record alone, and is saved", PATIENT, async () => {
  using sample = await sampleStore();
  const victim = sample.records.find((record) => record.properties.KEYS === "o-15");
  const { commitLogOffset: from, size } = victim;
  const afterBody = HEADER.sizeBytes + atob(victim.bodyBase64).length;
  const fields = { ...HEADER.at, body: 100, topicBytes: afterBody - 3, topic: afterBody, checksum: size - 8 };
  for (const [field, at] of Object.entries({ ...fields, properties: afterBody + 12 })) {
    using dir = copyOf(sample.path);
    flipInLog(dir.path, from + at + 3, at % 8);
    const damaged = readFileSync(segmentOf(dir.path, from)).subarray(from % SEGMENT, (from % SEGMENT) + size);
    const { removed, lost } = await assertRepairs(dir.path, sample.records, (each) => each === victim, field);
    assert.deepEqual(lost, [{ topic: "orders", queue: 0, from: 15, to: 16 }], field);
    assert.deepEqual([removed.length, removed[0].from], [1, from], field);
    assert.deepEqual(readFileSync(removed[0].savedIn).subarray(0, size), damaged, field);
  }
});

test("seeded flips and zeroed pages cost only the records that they touch", PATIENT, async () => {
  using sample = await sampleStore();
  const { records } = sample;
  const flip = fc.record({ record: fc.nat(records.length - 1), at: fc.nat(), bit: fc.nat(7) });
  const page = fc.option(fc.nat(Math.floor(records.at(-1).commitLogOffset / 4096) - 1));
  const property = fc.asyncProperty(
    fc.uniqueArray(flip, { minLength: 1, maxLength: 6, selector: ({ record }) => record }),
    page,
    async (flips, page) => {
      using dir = copyOf(sample.path);
      for (const { record, at, bit } of flips)
        flipInLog(dir.path, records[record].commitLogOffset + (at % records[record].size), bit);
      if (page !== null)
        overwrite(segmentOf(dir.path, page * 4096), (page * 4096) % SEGMENT, Buffer.alloc(4096));
      const bytesOf = (path, { commitLogOffset: at, size }) =>
        readFileSync(segmentOf(path, at)).subarray(at % SEGMENT, (at % SEGMENT) + size);
      const touched = records.filter(
        (record) => !bytesOf(dir.path, record).equals(bytesOf(sample.path, record)),
      );
      await assertRepairs(dir.path, records, (record) => touched.includes(record));
    },
  );
  await fc.assert(property, { seed: 3, numRuns: 15, endOnFailure: true });
});

test("a segment that is missing, cut or too long is made whole, wherever it lies", PATIENT, async () => {
  using sample = await sampleStore();
  const last = Math.floor(sample.records.at(-1).commitLogOffset / SEGMENT) * SEGMENT;
  for (const base of [0, 2 * SEGMENT, last]) {
    const inBatch = sample.records.find((record) => record.commitLogOffset >= base && record.properties.__kb);
    for (const kept of [undefined, 0, 100, ...(inBatch ? [endOf(inBatch) - base + 5] : [])]) {
      using dir = copyOf(sample.path);
      if (kept === undefined) rmSync(segmentOf(dir.path, base));
      else truncateSync(segmentOf(dir.path, base), kept);
      const isLost = overlaps(base + (kept ?? 0), base + SEGMENT);
      await assertRepairs(dir.path, sample.records, isLost, `${kept} bytes of ${base}`);
    }
  }
  appendFileSync(segmentOf(sample.path, SEGMENT), "excess");
  await assertRepairs(sample.path, sample.records, () => false);
  const salvage = join(sample.path, "keelmq/salvage");
  assert.equal(readFileSync(join(salvage, readdirSync(salvage)[0]), "utf8"), "excess");
});

test("a store's only segment, cut short, keeps what is left and takes large messages", PATIENT, async () => {
  using sample = await sampleStore({ segmentSize: "1MiB" });
  truncateSync(segmentOf(sample.path, 0), 8192);
  await repairStore(sample.path);
  await assertServes(
    sample.path,
    sample.records.filter((record) => endOf(record) <= 8192),
  );
  await using mq = await open(sample.path);
  await mq.send("orders", new Uint8Array(100_000));
});

test("a store that has lost every snapshot opens after a repair, with its retention", PATIENT, async () => {
  using sample = await sampleStore({ retention: "30d" });
  for (const record of sample.records.filter(isSnapshot)) flipInLog(sample.path, record.commitLogOffset + 95);
  const { faults } = await assertRepairs(sample.path, sample.records, isSnapshot);
  assert.equal(faults.at(-1).kind, "snapshot");
  assert.equal((await inspectStore(sample.path)).retention.ms, 30 * 86_400_000);
});

test("damage is found and repaired with no checkpoint to go by", PATIENT, async () => {
  using sample = await sampleStore();
  const victim = sample.records.filter(isMessage)[42];
  rmSync(join(sample.path, "keelmq/checkpoint"));
  flipInLog(sample.path, victim.commitLogOffset + 90);
  await assertRepairs(sample.path, sample.records, (record) => record === victim);
});

test("a wrong queue entry or index file is named, and costs no message", PATIENT, async () => {
  using sample = await sampleStore();
  const run = join("keelmq/index", readdirSync(join(sample.path, "keelmq/index"))[0]);
  const queue = "consumequeue/orders/0/00000000000000000000";
  const cases = [
    ...[7, 11, 19].map((at) => ["queue", queue, 200 + at]),
    ...[20, -20, -16, -9].map((at) => ["index", run, at]),
  ];
  for (const [kind, name, position] of cases) {
    using dir = copyOf(sample.path);
    flipBit(join(dir.path, name), position);
    const { faults, removed } = await repairStore(dir.path);
    assert.deepEqual(
      [faults.map((fault) => [fault.kind, fault.file]), removed],
      [[[kind, join(dir.path, name)]], []],
    );
    if (kind === "queue") assert.equal(faults[0].position, 200);
    await assertServes(dir.path, sample.records);
  }
});

test("the image of a record in a damaged body is not taken for a record", async () => {
  using dir = scratchDir();
  await using mq = await open(dir.path, { segmentSize: SEGMENT });
  await mq.send("orders", "first");
  const at = endOf((await recordsOf(dir.path)).at(-1));
  const [[, image]] = fillers(at + HEADER.sizeBytes + 100, at + HEADER.sizeBytes + 300, 0);
  await mq.send("orders", Buffer.concat([Buffer.alloc(100), image]));
  await mq.close();
  const carrier = (await recordsOf(dir.path)).find((record) => record.commitLogOffset === at);
  flipInLog(dir.path, at + HEADER.sizeBytes);
  const { removed } = await repairStore(dir.path);
  assert.deepEqual(
    removed.map(({ from, to }) => [from, to]),
    [[at, endOf(carrier)]],
  );
});

test("a repair that stops at any change can be run again", PATIENT, async () => {
  using sample = await sampleStore();
  const victim = sample.records.filter(isMessage)[7];
  flipInLog(sample.path, victim.commitLogOffset + 90);
  for (const record of sample.records.filter(isSnapshot)) flipInLog(sample.path, record.commitLogOffset + 95);
  rmSync(segmentOf(sample.path, 2 * SEGMENT));
  const kept = sample.records.filter(
    (record) => record !== victim && !overlaps(2 * SEGMENT, 3 * SEGMENT)(record),
  );
  for (let stopAt = 0; ; stopAt++) {
    using dir = copyOf(sample.path);
    let changes = 0;
    const disk = interceptedDisk((call, _, proceed) =>
      /write|resize|rename/.test(call) && changes++ >= stopAt
        ? Promise.reject(systemError("EIO"))
        : proceed(),
    );
    const failure = await repairStore(dir.path, { disk }).then(
      () => undefined,
      (error) => error,
    );
    if (!failure) return assert.ok(stopAt > 10);
    assert.equal(failure.code, "system_call_failed");
    assert.equal((await verifyStore(dir.path)).sound, false);
    await repairStore(dir.path);
    await assertServes(dir.path, kept, `stopped at change ${stopAt}`);
  }
});

test("a repair lists lost timers, prepared messages and changes, and says what they were", async () => {
  await using r = await rig({ segmentSize: SEGMENT });
  await r.mq.send("t", "expired");
  r.skip(HOUR);
  await r.mq.clean();
  await r.mq.send("t", "delayed", { delay: "1d" });
  await r.mq.send("t", "prepared", { prepare: true });
  await r.mq.store.checkpoint();
  for (const topic of ["a", "b"]) await r.mq.putTopic(topic, { queues: 2 });
  using crashed = copyOf(r.path);
  const records = await recordsOf(crashed.path);
  for (const [kind, fromEnd, meaning] of [
    ["timer", 1, /a delayed message/],
    ["prepared", 1, /a prepared message/],
    ["broker", 2, /a change to a topic/],
  ]) {
    using dir = copyOf(crashed.path);
    const topic = `rmq_sys_keel_${kind}`;
    const { commitLogOffset, queueOffset } = records.filter((each) => each.topic === topic).at(-fromEnd);
    flipInLog(dir.path, commitLogOffset + 90);
    rmSync(join(dir.path, "keelmq/checkpoint"));
    const { lost, notes } = await repairStore(dir.path);
    assert.deepEqual(lost, [{ topic, queue: 0, from: queueOffset, to: queueOffset + 1 }]);
    assert.match(notes[0], meaning);
  }

  for (const record of records.filter(isSnapshot)) flipInLog(crashed.path, record.commitLogOffset + 95);
  assert.match((await repairStore(crashed.path)).notes.join(), /forgotten: groups.*--keep-unconsumed/);
});
