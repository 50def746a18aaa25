import assert from "node:assert/strict";
import { existsSync, readdirSync, rmSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { connect } from "../../../src/client/index.ts";
import { nextTurn } from "../../../src/runtime/clock.ts";
import { dumpRecords } from "../../../src/store/offline/dump.ts";
import { refused } from "../../contract/suite.ts";
import { BODY, GIB, HOUR, NOON, rig } from "../../support/rig.ts";
import { PATIENT, runCommand, scratchDir, serve, until } from "../../support/server.ts";
import { systemError } from "../../support/store.ts";
import { untilTimePasses } from "../../support/waiting.ts";
import { captureWarnings } from "../../support/warnings.ts";

const SOON = { cleanDelay: "1s", cleanInterval: "1s" };

test("the cleaner first runs after 60 s, and deletes only in its hour", PATIENT, async () => {
  await using r = await rig();
  await r.fill(50);
  await r.restart({}, () => r.skip(2 * HOUR));
  await r.runOf("clean");
  assert.equal(r.clock.elapsed(), 2 * HOUR + 60_000);
  await r.runOf("clean");
  assert.equal(r.clock.elapsed(), 2 * HOUR + 70_000);
  assert.deepEqual(await r.range(), [0, 50]);
  r.skip(NOON + 16.5 * HOUR - r.clock.now());
  await r.runOf("clean");
  assert.deepEqual(await r.range(), [50, 50]);
});

for (const [name, downMs, minOffset] of [
  ["an hour that went by while the broker was down counts", 20 * HOUR, 50],
  ["a restart alone is no trigger", 5 * HOUR, 0],
]) {
  test(name, PATIENT, async () => {
    await using r = await rig(SOON);
    await r.fill(50);
    await r.restart();
    // Padded, the last segment is empty and has no time of its own.
    r.skip(0.6 * HOUR);
    await r.runOf("clean");
    await r.restart({}, () => r.skip(downMs));
    await r.runOf("clean");
    assert.deepEqual(await r.range(), [minOffset, 50]);
  });
}

test("on a volume that others have filled to 92 %, only what has expired goes", PATIENT, async () => {
  await using r = await rig(SOON);
  r.volume.freeBytes = 80 * GIB;
  await r.fill(50);
  await r.runOf("clean");
  assert.deepEqual(await r.range(), [0, 50]);
  r.skip(HOUR);
  await r.runOf("clean");
  await r.fill(50);
  await r.runOf("clean");
  assert.deepEqual(await r.range(), [50, 100]);
});

test("a queue whose messages have all expired keeps its next offset", PATIENT, async () => {
  await using r = await rig();
  await r.fill(250, "A");
  r.skip(HOUR);
  await r.mq.clean();
  assert.deepEqual(await r.range("A"), [250, 250]);
  await r.restart();
  assert.deepEqual(await r.range("A"), [250, 250]);
  await r.restart({}, () => {
    for (const name of ["consumequeue", "keelmq/index", "keelmq/checkpoint"])
      rmSync(join(r.path, name), { recursive: true, force: true });
  });
  assert.deepEqual(await r.range("A"), [250, 250]);
  assert.equal((await r.mq.send("A", "next")).offset, 250);
});

test("file times and a clock that steps back delete nothing early", PATIENT, async () => {
  await using r = await rig();
  await r.fill(30);
  r.skip(60_000);
  const [{ storedAt }] = await r.fill(30);
  await r.restart({}, () => {
    for (const name of readdirSync(r.path, { recursive: true })) utimesSync(join(r.path, name), 0, 0);
  });
  assert.equal((await r.mq.clean()).deletedSegments, 0);
  r.skip(-HOUR);
  assert.equal((await r.mq.send("t", "late")).storedAt, storedAt);
  assert.equal((await r.mq.clean()).deletedSegments, 0);
  assert.equal((await r.mq.read("t", { since: storedAt })).messages[0].offset, 30);
  assert.equal((await r.mq.find("t", { since: storedAt })).messages.length, 31);
});

test("sends and space checks carry on while 100 segments are slow to unlink", PATIENT, async () => {
  let gate: (() => void)[] | undefined;
  const around = (call, path, proceed) =>
    gate && call === "disk.remove" && path.includes("commitlog")
      ? new Promise((resolve) => gate.push(resolve)).then(proceed)
      : proceed();
  await using r = await rig({ segmentSize: "8KiB" }, { around });
  await r.fill(700);
  r.skip(HOUR);
  gate = [];
  const cleaning = r.mq.clean();
  try {
    for (let unlinked = 0; unlinked < 100; unlinked++) {
      await until(() => gate.length > 0);
      await r.mq.send("t", "during");
      if (unlinked % 25 === 0) await r.runOf("check-space");
      gate.shift()();
    }
  } finally {
    for (const open of gate) open();
    gate = undefined;
  }
  assert.ok((await cleaning).deletedSegments >= 100);
  assert.deepEqual(await r.range(), [700, 800]);
});

test("a run deletes at most ten segments, 100 ms apart", PATIENT, async () => {
  await using r = await rig({ cleanPause: undefined, cleanDelay: "1s", deleteWhen: "any" });
  await r.fill(250);
  r.skip(HOUR);
  const deleted = () => r.segments[0].baseOffset / 16384;
  // The cleaner's pause is the only timer here that keeps the process alive.
  const pausesMs = [];
  const after = r.clock.after.bind(r.clock);
  r.clock.after = (delayMs, callback, isBackground) => {
    if (!isBackground) pausesMs.push(delayMs);
    return after(delayMs, callback);
  };
  await r.clock.advance(1000);
  for (let count = 1; count < 10; count++) {
    await until(() => pausesMs.length === count);
    await r.clock.advance(99);
    assert.deepEqual([deleted(), pausesMs.at(-1)], [count, 100]);
    await r.clock.advance(1);
  }
  await until(() => !r.task("clean").running);
  assert.equal(deleted(), 10);
});

test("closing does not wait out the pauses of a requested run", PATIENT, async () => {
  await using r = await rig({ cleanPause: "1h" });
  await r.fill(100);
  r.skip(HOUR);
  const cleaning = r.mq.clean();
  await until(() => r.segments[0].baseOffset > 0);
  await r.mq.close();
  assert.equal((await cleaning).deletedSegments, 1);
});

test("a held segment is forced after 120 s, and a body that was read outlives it", PATIENT, async () => {
  using warnings = captureWarnings();
  await using r = await rig({ cleanDelay: "1d", cleanInterval: "1d" });
  await r.fill(20);
  const [{ body }] = (await r.mq.read("t")).messages;
  const [oldest] = r.segments;
  using slice = oldest.slice(0, 100);
  r.skip(HOUR);
  assert.equal((await r.mq.clean()).deletedSegments, 0);
  assert.match(warnings.lines.join("\n"), /is held by a reader/);
  await r.clock.advance(119_000);
  assert.equal((await r.mq.clean()).deletedSegments, 0);
  assert.equal(slice.bytes.length, 100);
  await r.clock.advance(1000);
  assert.ok((await r.mq.clean()).deletedSegments > 0);
  assert.deepEqual([slice.bytes.length, existsSync(oldest.path)], [0, false]);
  globalThis.Bun?.gc(true);
  assert.equal(new TextDecoder().decode(body), BODY);
});

test("a quiet store ends its segment at half the retention, so that it can expire", PATIENT, async () => {
  await using r = await rig({ ...SOON, segmentSize: undefined, deleteWhen: "any" });
  await r.fill(1);
  for (const [hours, segments, minOffset] of [
    [0.4, 1, 0],
    [0.1, 2, 0],
    [0.4, 2, 0],
    [0.1, 1, 1],
  ]) {
    r.skip(hours * HOUR);
    await r.runOf("clean");
    assert.deepEqual([r.segments.length, await r.range()], [segments, [minOffset, 1]]);
  }
  r.skip(100 * HOUR);
  await r.runOf("clean");
  assert.equal(r.segments[0].baseOffset, GIB, "bookkeeping alone ends no segment");
});

test("the store remembers its retention until it is given another", PATIENT, async () => {
  await using r = await rig({ retention: undefined });
  for (const [retention, hours] of [
    [undefined, 72],
    ["30d", 720],
    [undefined, 720],
    ["2h", 2],
  ]) {
    await r.restart({ retention });
    assert.equal((await r.mq.status()).retentionMs, hours * HOUR);
  }
});

test("queues and the index follow the log's start", PATIENT, async () => {
  await using r = await rig({}, { queueFileBytes: 400 });
  const [first] = await r.fill(100);
  await r.restart();
  const listing = (folder) => readdirSync(join(r.path, folder));
  assert.deepEqual([listing("consumequeue/t/0").length >= 5, listing("keelmq/index").length], [true, 1]);
  r.skip(HOUR);
  await r.mq.clean();
  await until(() => listing("keelmq/index").length === 0);
  assert.equal(listing("consumequeue/t/0").length, 1);
  await refused(r.mq.get(first.id), "message_not_found");
  await r.fill(1);
  await r.restart();
  const { messages } = await r.mq.find("t", { key: "k0" });
  assert.deepEqual(
    messages.map(({ offset }) => offset),
    [100],
  );
});

test("a queue with no room to follow does not keep a segment from going", PATIENT, async () => {
  let full = false;
  const around = (call, path, proceed) => {
    if (call === "disk.remove" && path.includes("commitlog")) full = false;
    const fails = full && call === "disk.open" && path.includes("consumequeue/t");
    return fails ? Promise.reject(systemError("ENOSPC")) : proceed();
  };
  await using r = await rig({}, { around });
  await r.fill(50);
  await r.restart();
  r.skip(HOUR);
  full = true;
  await r.mq.clean();
  assert.deepEqual(await r.range(), [50, 50]);
});

test("the scheduled check names a segment that another program deleted", PATIENT, async () => {
  using warnings = captureWarnings();
  await using r = await rig();
  await r.fill(50);
  rmSync(r.segments[1].path);
  await r.runOf("check-self");
  assert.deepEqual(warnings.lines, [`${r.segments[1].path} is missing`]);
});

test("deleting the active segment turns the store read-only", PATIENT, async () => {
  await using r = await rig();
  await r.fill(5);
  rmSync(r.segments[0].path);
  await r.runOf("check-active-segment");
  await refused(r.mq.send("t", "x"), "read_only", /another program has deleted/);
  await refused(r.mq.clean(), "read_only");
  assert.equal((await r.mq.read("t")).messages.length, 5);
});

test("the route and the command clean, the log says why, and old offsets are 410", PATIENT, async () => {
  using dir = scratchDir();
  await using server = await serve(["--dir", dir.path, "--segment-size", "16KiB", "--retention", "1ms"]);
  await using mq = connect(server.url);
  const cleaners = [
    async () => (await fetch(`${server.url}/v1/admin/clean`, { method: "POST" })).json(),
    async () => JSON.parse((await runCommand(["clean", "--url", server.url, "--json"])).stdout),
  ];
  for (const clean of cleaners) {
    for (let n = 0; n < 20; n++) await mq.send("t", BODY);
    await untilTimePasses(Date.now() + 1);
    const { deletedSegments, freedBytes } = await clean();
    assert.ok(deletedSegments >= 2 && freedBytes >= 20_000, `${deletedSegments}, ${freedBytes}`);
  }
  assert.match((await runCommand(["clean", "--url", server.url])).stdout, /^Segments deleted: 0\./);
  const response = await fetch(`${server.url}/v1/topics/t/queues/0/messages?offset=3`);
  const { code, minOffset } = await response.json();
  assert.deepEqual([response.status, code, minOffset], [410, "offset_expired", 40]);
  server.child.kill("SIGTERM");
  const { stdout, stderr } = await server.ended;
  assert.match(
    stdout + stderr,
    /Deleted log offsets 0 to 16384, stored up to \S+Z: it has expired, and the trigger/,
  );
});

test("a snapshot taken while a trim record is being flushed has the log's new start", async () => {
  let whileFlushing = () => {};
  const around = (call, path, proceed) =>
    call === "file.sync" && path.includes("commitlog")
      ? Promise.resolve(whileFlushing()).then(proceed)
      : proceed();
  await using r = await rig({ cleanBatch: 1 }, { around });
  await r.fill(20);
  const { store } = r.mq;
  await store.checkpoint();
  const events = store.queues.of("rmq_sys_keel_store", 0);
  const trimOffset = events.nextOffset;
  const taken = Promise.withResolvers();
  whileFlushing = () => {
    if (events.nextOffset === trimOffset) return;
    whileFlushing = () => {};
    taken.resolve(store.checkpoint());
    // Lets the checkpoint begin before the flush does.
    return nextTurn().then(nextTurn);
  };
  r.skip(HOUR);
  await Promise.all([r.mq.clean(), taken.promise]);
  const records = await Array.fromAsync(dumpRecords(r.path));
  const bodyOf = (record) => JSON.parse(atob(record.bodyBase64));
  const trim = records.find((each) => each.topic === events.topic && each.queueOffset === trimOffset);
  const snapshots = records.filter((each) => each.topic === "rmq_sys_keel_snapshot").map(bodyOf);
  assert.equal(snapshots.find(({ at }) => at > trim.commitLogOffset).start, bodyOf(trim).start);
});

test("messages whose segment went before their queue followed are counted as expired, and not skipped", async () => {
  await using r = await rig({ cleanBatch: 1 });
  await r.mq.putGroup("t", "g");
  for (let n = 0; n < 20; n++) await Promise.all([r.fill(1), r.fill(1, "u")]);
  r.mq.store.queues.follow = () => Promise.reject(systemError("ENOSPC"));
  r.skip(HOUR);
  await assert.rejects(r.mq.clean());
  assert.deepEqual(await r.range(), [0, 20]);

  const [first] = (await r.mq.receive("t", "g", { wait: "1s" })).messages;
  assert.ok(first.offset > 0);
  assert.equal((await r.mq.group("t", "g")).expired, first.offset);
  const { messages, minOffset } = await r.mq.read("u");
  assert.equal(messages[0].offset, minOffset, "a read with no offset starts at what is left");
});
