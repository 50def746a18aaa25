import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { closeSync, mkdirSync, openSync, readdirSync, statSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { backUp } from "../../../src/store/backup/backup.ts";
import { verifyStore } from "../../../src/store/offline/verify.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { PATIENT, scratchDir, startServer, until } from "../../support/server.ts";
import { interceptedDisk, MODES, openBroker, readAll, systemError } from "../../support/store.ts";
import { destination, fill, logOf, restore } from "./support.ts";

const SMALL = { segmentSize: "64KiB" };
/** Every segment but the last is due whenever the cleaner is asked. */
const FLEETING = { ...SMALL, retention: "1ms", cleanPause: 0, deleteWhen: "any" };
const FIRST_SEGMENT = join("commitlog", "0".repeat(20));

const texts = (messages) => messages.map((message) => message.text());

function overwrite(path, position, text) {
  const file = openSync(path, "r+");
  // Given a string, Deno ignores the position.
  writeSync(file, Buffer.from(text), 0, text.length, position);
  closeSync(file);
}

for (const mode of MODES) {
  test(`a backup holds all that was acknowledged: ${mode.flush}, ${mode.writeMode}`, PATIENT, async () => {
    await using server = await startServer({ broker: { ...mode, segmentSize: "8MiB" } });
    using to = destination();
    // Smaller than a range, larger than one, and the last leaves megabytes of padding.
    const bodies = [10, 1_500_000, 1_500_000, 3_000_000, 0, 4 * 2 ** 20, 7].map((size) => randomBytes(size));
    for (const body of bodies) await server.mq.send("files", body);
    await backUp(logOf(server.url), to.path);
    assert.deepEqual(readdirSync(to.parent), ["backup"]);
    const { size, blocks } = statSync(join(to.path, FIRST_SEGMENT));
    assert.equal(size, 8 * 2 ** 20);
    assert.ok(blocks * 512 < 6.5 * 2 ** 20, "what follows the padding takes no blocks");
    await using copy = await restore(to.path);
    const messages = await readAll(copy, "files");
    assert.equal(messages.length, bodies.length);
    assert.ok(messages.every(({ body }, index) => bodies[index].equals(body)));
  });
}

test("a backup under load, overtaken by the cleaner, serves its groups and timers", PATIENT, async () => {
  await using server = await startServer({ broker: FLEETING });
  using to = destination();
  const { mq } = server;
  await mq.putGroup("jobs", "workers", { maxAttempts: 3 });
  await mq.sendBatch("jobs", [{ body: "done" }, { body: "dead" }, { body: "retry" }]);
  const [done, dead, retry] = (await mq.receive("jobs", "workers", { max: 3 })).messages;
  await mq.settle("jobs", "workers", {
    ack: [done.receipt],
    dead: [{ receipt: dead.receipt, error: "broken" }],
    retry: [{ receipt: retry.receipt, delay: "1h" }],
  });
  const timer = await mq.send("jobs", "timer", { delay: "2h" });
  const open = await mq.send("payments", "open", { prepare: true });
  await fill(mq, 400);

  let sent = 0;
  let loaded = true;
  const load = (async () => {
    for (; loaded; sent++) await mq.send("load", String(sent));
  })();
  let sentBeforeLastTry = 0;
  const source = logOf(server.url, async (count) => {
    if (count !== 1 && count !== 3) return;
    await fill(mq, 200);
    assert.ok((await mq.clean()).deletedSegments > 0);
    await fill(mq, 200);
    sentBeforeLastTry = sent;
  });
  const backup = await backUp(source, to.path).finally(() => {
    loaded = false;
    return load;
  });
  assert.ok(backup.start >= 10 * 65_536, "it moved its start on, twice");

  const clock = new ManualClock(Date.now());
  await using copy = await restore(to.path, { clock });
  const { minOffset, maxOffset } = (await copy.topic("load")).queues[0];
  assert.ok(maxOffset >= sentBeforeLastTry && minOffset < maxOffset);
  for (const message of (await copy.read("load")).messages) assert.equal(message.text(), `${message.offset}`);
  const group = await copy.group("jobs", "workers");
  assert.deepEqual([group.maxAttempts, group.retrying, group.dead], [3, 1, 1]);
  const [letter] = (await copy.dead("jobs", "workers")).messages;
  assert.deepEqual([letter.id, letter.text(), letter.lastError], [dead.id, "dead", "broken"]);
  assert.equal((await copy.commit(open.id)).id, open.id);
  await copy.close();

  const laterClock = new ManualClock(Date.now() + 3 * 3_600_000);
  await using later = await openBroker(to.path, { retention: "30d" }, { clock: laterClock });
  const received = [];
  await until(async () => {
    await laterClock.advance(100);
    received.push(...(await later.receive("jobs", "workers", { max: 9 })).messages);
    return received.length >= 2;
  });
  assert.deepEqual(received.map(({ id }) => id).sort(), [retry.id, timer.id].sort());
});

test("a backup that the cleaner laps again and again says so", PATIENT, async () => {
  await using server = await startServer({ broker: FLEETING });
  using to = destination();
  const outrun = async () => {
    await fill(server.mq, 130);
    const { start, end } = await logOf(server.url).extent();
    await until(async () => {
      await server.mq.clean();
      return (await logOf(server.url).extent()).start > Math.max(start, end - 65_536);
    });
  };
  await assert.rejects(backUp(logOf(server.url, outrun), to.path), /faster than it could be copied/);
  assert.deepEqual(readdirSync(to.parent), []);
});

test("a restart, or another store, ends a backup and leaves nothing", PATIENT, async () => {
  using dir = scratchDir();
  using other = scratchDir();
  for (const next of [dir.path, other.path]) {
    using to = destination();
    let mq = await openBroker(dir.path, SMALL);
    await fill(mq, 100);
    const source = {
      extent: () => mq.withLog((log) => log.extent()),
      async range(request) {
        if (request.offset > 0) mq = await mq.close().then(() => openBroker(next, SMALL));
        return mq.withLog((log) => log.range(request));
      },
    };
    await assert.rejects(backUp(source, to.path), { code: "epoch_changed" }).finally(() => mq.close());
    assert.deepEqual(readdirSync(to.parent), []);
  }
});

test("an empty directory is filled, and anything else is refused untouched", PATIENT, async () => {
  await using server = await startServer();
  using to = destination();
  await server.mq.send("orders", "one");
  const file = join(to.parent, "file");
  writeFileSync(file, "mine");
  await assert.rejects(backUp(logOf(server.url), file), /is a file/);
  await assert.rejects(backUp(logOf(server.url), to.parent), /is not empty/);
  mkdirSync(join(to.path, "lost+found"), { recursive: true });
  await backUp(logOf(server.url), to.path);
  assert.deepEqual(readdirSync(to.parent).sort(), ["backup", "file"]);
  assert.deepEqual(readdirSync(to.path).sort(), ["commitlog", "keelmq", "lost+found"]);
  await using copy = await restore(to.path);
  assert.deepEqual(texts(await readAll(copy, "orders")), ["one"]);
});

test(
  "damage at the source fails a backup, and damage to its last record is found later",
  PATIENT,
  async () => {
    await using server = await startServer({ broker: SMALL });
    using to = destination();
    await fill(server.mq, 10);
    const { end } = await backUp(logOf(server.url), to.path);
    overwrite(join(to.path, FIRST_SEGMENT), end - 500, "?");
    assert.equal((await verifyStore(to.path)).sound, false);

    // In a body, which the copy's check finds, and then in a header, which stops the copy.
    for (const position of [end - 500, 0]) {
      overwrite(join(server.mq.store.paths.root, FIRST_SEGMENT), position, "?");
      await assert.rejects(backUp(logOf(server.url), join(to.parent, "second")), { code: "store_damaged" });
    }
    assert.deepEqual(readdirSync(to.parent), ["backup"]);
  },
);

test("a full disk or an interruption leaves nothing", PATIENT, async () => {
  await using server = await startServer({ broker: SMALL });
  using to = destination();
  await fill(server.mq, 100);
  const disk = interceptedDisk((call, path, proceed) =>
    call === "file.write" && path.endsWith("65536") ? Promise.reject(systemError("ENOSPC")) : proceed(),
  );
  await assert.rejects(backUp(logOf(server.url), to.path, { disk }), { code: "store_full" });
  const stop = new AbortController();
  const source = logOf(server.url, async () => stop.abort(new Error("interrupted")));
  await assert.rejects(backUp(source, to.path, { signal: stop.signal }), /interrupted/);
  assert.deepEqual(readdirSync(to.parent), []);
});

test("a range must start at a record, and end within the flushed log", PATIENT, async () => {
  await using server = await startServer();
  const log = logOf(server.url);
  const { epoch, end } = await log.extent();
  for (const range of [
    { offset: 1, end },
    { offset: end - 1, end },
    { offset: 0, end: 20 },
    { offset: end, end },
    { offset: 0, end: end + 1 },
  ])
    await assert.rejects(log.range({ epoch, ...range }), { code: "invalid_offset" });
  const { bytes, next } = await log.range({ epoch, offset: 0, end });
  assert.deepEqual([bytes.length, next], [end, end]);
});
