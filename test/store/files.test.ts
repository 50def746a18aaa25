import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, linkSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { SystemCallError } from "../../ffi/libc.ts";
import { MIB } from "../../src/runtime/units.ts";
import { removeInSteps } from "../../src/store/disk/files.ts";
import { realDisk } from "../../src/store/disk/real-disk.ts";
import { dumpRecords } from "../../src/store/offline/dump.ts";
import { Entries, filler } from "../../src/store/queues/entries.ts";
import { CheckpointFile, readCheckpoint } from "../../src/store/recovery/checkpoint-file.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { testOnlyIf } from "../support/not-run.ts";
import { scratchDir } from "../support/server.ts";
import { fingerprint, interceptedDisk, linuxTest, openBroker } from "../support/store.ts";

const SMALL = { segmentSize: "64KiB" };
const hexOf = (bytes) => Buffer.from(bytes).toString("hex");
const joined = (text) => text.replaceAll(" ", "");

test("the bytes of a queue entry and of filler", () => {
  const entries = new Entries();
  entries.push(0x1_0000_0100, 178, -934813832);
  assert.equal(hexOf(entries.bytes(0, 1)), joined("0000000100000100 000000b2 ffffffffc847df78"));
  assert.equal(entries.tagCode(0), -934813832);
  assert.equal(hexOf(filler(2)), joined("0000000000000000 7fffffff 0000000000000000").repeat(2));
});

test("a closed store's queue file points at its record", async () => {
  using dir = scratchDir();
  await using mq = await openBroker(dir.path, SMALL, { queueFileBytes: 40 });
  const { id } = await mq.send("t", "", { tag: "refund" });
  await mq.close();
  assert.equal(
    hexOf(readFileSync(join(dir.path, "consumequeue/t/0/00000000000000000000"))),
    joined(`${id.slice(16).toLowerCase()} 000000a6 ffffffffc847df78 ${"00".repeat(20)}`),
  );
});

test("the bytes of the checkpoint, whose older slot stands in for a torn one", async () => {
  using dir = scratchDir();
  const path = join(dir.path, "checkpoint");
  const older = { flushed: 0x1_0000_0300, highWater: 0x200, dispatched: -1 };
  const newer = { flushed: 3, highWater: 2, dispatched: 1 };
  const file = await CheckpointFile.open(realDisk, path);
  await file.write(older, true);
  await file.write(newer, true);
  await file.close();
  const bytes = readFileSync(path);
  const slots = [
    "4b45454c 0000000000000001 0000000100000300 0000000000000200 ffffffffffffffff 387b0377",
    "4b45454c 0000000000000002 0000000000000003 0000000000000002 0000000000000001 32327804",
  ];
  assert.equal(hexOf(bytes), slots.map((slot) => joined(slot).padEnd(2 * 4096, "0")).join(""));
  const read = async () => {
    const { flushed, highWater, dispatched } = await readCheckpoint(realDisk, path);
    return { flushed, highWater, dispatched };
  };
  assert.deepEqual(await read(), newer);
  bytes[4096 + 19] ^= 1;
  writeFileSync(path, bytes);
  assert.deepEqual(await read(), older);
});

test("the lock, abort and format files", async () => {
  using dir = scratchDir();
  const text = (name) => readFileSync(join(dir.path, name), "utf8");
  await using mq = await openBroker(dir.path, SMALL);
  assert.deepEqual(["lock", "abort", "keelmq/format"].map(text), ["lock", String(process.pid), "1\n"]);
  await mq.close();
  assert.deepEqual([text("lock"), existsSync(join(dir.path, "abort"))], ["lock", false]);
});

test("a newer format is refused untouched", async () => {
  using dir = scratchDir();
  await (await openBroker(dir.path, SMALL)).close();
  writeFileSync(join(dir.path, "keelmq/format"), "4\r\n");
  const before = fingerprint(dir.path);
  await assert.rejects(openBroker(dir.path), { code: "unsupported_format" });
  assert.deepEqual(fingerprint(dir.path), before);
});

test("the bodies of control records and of a snapshot", async () => {
  using dir = scratchDir();
  await using mq = await openBroker(dir.path, SMALL, { clock: new ManualClock(1000) });
  const { id } = await mq.send("t", "hello");
  await mq.close();
  const records = await Array.fromAsync(dumpRecords(dir.path));
  const last = (name) => records.findLast(({ topic }) => topic === `rmq_sys_keel_${name}`);
  const body = (name) => atob(last(name).bodyBase64);
  assert.equal(
    body("store"),
    `{"v":1,"type":"epoch","epoch":1,"tag":"${id.slice(4, 16)}","retentionMs":259200000}`,
  );
  assert.equal(body("broker"), '{"v":1,"type":"topic","name":"t","queues":1}');
  const at = last("snapshot").commitLogOffset;
  assert.equal(last("snapshot").properties.__ks, `${at} 0 1`);
  assert.equal(
    body("snapshot"),
    `{"v":1,"at":1165,"epochs":[[1,"${id.slice(4, 16)}",0]],"retentionMs":259200000,"start":0,` +
      '"lastIndexed":-1,"lastOrderKeyed":-1,"firstDataAt":1000,"lastStoredAt":1000,"queueFileBytes":6000000,"queues":[' +
      '["rmq_sys_keel_store",0,0,1,0,0],["rmq_sys_keel_snapshot",0,0,1,248,248],' +
      '["t",0,0,1,1006,1006],["rmq_sys_keel_broker",0,0,1,774,774]],' +
      '"segments":{"start":0,"lastStoredAt":[1000]},"foreign":[],' +
      '"state":{"topics":[["t",1,774]],"timers":[0,0,0,0,0],"transactions":[],"groups":[]}}',
  );
});

linuxTest("a large file loses its name durably before it is shrunk, a few blocks at a time", async () => {
  using dir = scratchDir();
  const path = join(dir.path, "segment");
  writeFileSync(path, new Uint8Array(16 * MIB));
  const calls = [];
  const disk = interceptedDisk((call, _, proceed) => calls.push(call) && proceed());
  await removeInSteps(disk, path, 16 * MIB);
  assert.deepEqual(
    calls.filter((call) => /remove|sync|resize|close/.test(call)),
    ["disk.remove", "disk.syncDirectory", "file.resize", "file.resize", "file.resize", "file.close"],
  );
  assert.deepEqual(readdirSync(dir.path), []);
});

test("a file that has another name, or that another process has open, is removed without being shrunk", async () => {
  using dir = scratchDir();
  const [path, other] = [join(dir.path, "segment"), join(dir.path, "other")];
  writeFileSync(other, "whole");
  for (const link of [linkSync, symlinkSync]) {
    link(other, path);
    await removeInSteps(realDisk, path, 5);
    assert.deepEqual([readdirSync(dir.path), readFileSync(other, "utf8")], [["other"], "whole"]);
  }
  const reader = spawn("sh", ["-c", 'exec 3<"$0"; echo; read go; cat <&3', other]);
  await once(reader.stdout, "data");
  await removeInSteps(realDisk, other, 5);
  reader.stdin.end("\n");
  assert.equal(String(await once(reader.stdout, "data")), "whole");
});

testOnlyIf(process.versions.deno, "Only Deno's `fs.write` waits on the event loop")(
  "on Deno a write is made by a disk thread",
  async () => {
    using dir = scratchDir();
    const path = join(dir.path, "file");
    writeFileSync(path, "");
    const file = await realDisk.open(path, "read");
    // Only a thread's failure is of this class.
    await assert.rejects(file.write(Uint8Array.of(1), 0), SystemCallError);
    await file.close();
  },
);
