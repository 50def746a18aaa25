import assert from "node:assert/strict";
import { statSync } from "node:fs";
import { test } from "node:test";
import { ManualClock } from "../support/manual-clock.ts";
import { PATIENT, scratchDir, until } from "../support/server.ts";
import {
  interceptedDisk,
  linuxTest,
  lockedBytes,
  openBroker,
  readAll,
  systemError,
} from "../support/store.ts";
import { captureWarnings } from "../support/warnings.ts";

const SEGMENT = 65536;
const WARM = { warm: true, segmentSize: SEGMENT };
/** Two of these fit no segment. */
const LARGE = new Uint8Array(40_000).fill(7);

linuxTest("locked memory stays within a few segments over 50 rolls", PATIENT, async () => {
  using dir = scratchDir();
  const before = lockedBytes();
  await using mq = await openBroker(dir.path, WARM);
  let most = 0;
  for (let roll = 0; roll <= 50; roll++) {
    await mq.send("t", LARGE);
    await until(() => lockedBytes() - before >= 3 * SEGMENT);
    most = Math.max(most, lockedBytes() - before);
  }
  assert.equal((await mq.status()).segments.count, 51);
  assert.ok(most <= 5 * SEGMENT, `${most / SEGMENT} segments were locked`);
  const intact = (await readAll(mq, "t")).filter(({ body }) => Buffer.compare(body, LARGE) === 0);
  assert.equal(intact.length, 51);
  await mq.close();
  assert.equal(lockedBytes(), before);
});

linuxTest("a segment is reserved whole, and unlocked 6 s after it fills", PATIENT, async () => {
  using dir = scratchDir();
  const clock = new ManualClock();
  const unlocked = [];
  const disk = interceptedDisk((call, path, proceed) => {
    if (call === "mapping.unlock") unlocked.push(path);
    return proceed();
  });
  const before = lockedBytes();
  const segmentsLocked = (count) => until(() => lockedBytes() - before === count * SEGMENT);
  await using mq = await openBroker(dir.path, WARM, { clock, disk });
  await segmentsLocked(3);
  assert.ok(statSync(mq.store.log.allocator.spares[1].path).blocks * 512 >= SEGMENT);
  for (const _ of [1, 2]) await mq.send("t", LARGE);
  await segmentsLocked(4);
  await clock.advance(5999);
  assert.deepEqual(unlocked, []);
  await clock.advance(1);
  await segmentsLocked(3);
  assert.deepEqual(unlocked, [mq.store.log.files.files[0].path]);
});

test("a refused lock is one warning, and sends go on", PATIENT, async () => {
  using dir = scratchDir();
  using warnings = captureWarnings();
  let refusals = 0;
  const disk = interceptedDisk((call, _, proceed) => {
    if (call !== "mapping.lock") return proceed();
    refusals++;
    return Promise.reject(systemError("ENOMEM"));
  });
  await using mq = await openBroker(dir.path, WARM, { disk });
  for (let roll = 0; roll < 5; roll++) await mq.send("t", LARGE);
  await until(() => refusals >= 3);
  await mq.close();
  assert.equal(warnings.lines.length, 1, warnings.lines.join("\n"));
  assert.match(warnings.lines[0], /ENOMEM.*ulimit -l/);
});

linuxTest("under sync, warming writes a segment's blocks although appends go through a buffer", async () => {
  using dir = scratchDir();
  const prewritten = new Set();
  const disk = interceptedDisk((call, path, proceed) => {
    if (call === "file.prewrite") prewritten.add(path);
    return proceed();
  });
  await using _ = await openBroker(
    dir.path,
    { warm: true, segmentSize: "1MiB", writeMode: "buffered" },
    { disk },
  );
  await until(() => prewritten.size === 3);
});
