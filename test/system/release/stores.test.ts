/** Data that a release stored opens whole, and a release never misreads what today's code stored. */
import assert from "node:assert/strict";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { systemClock } from "../../../src/runtime/clock.ts";
import { copyOf } from "../../store/offline/support.ts";
import { runCommand, scratchDir, serve } from "../../support/server.ts";
import { fingerprint, openBroker } from "../../support/store.ts";
import { retireLog, SLOW } from "../cluster/support.ts";
import { builtAt, builtReleases, LAST_OF_FORMAT_2, once, today } from "./releases.ts";
import { assertAgrees, reportOf } from "./report.ts";
import { carryOn, carryOnNextDay, expireOldWork, writeOldWork, writeWork } from "./work.ts";

const DAY_MS = 86_400_000;
const tomorrow = { ...systemClock, now: () => systemClock.now() + DAY_MS };

const folders = new DisposableStack();
after(() => folders.dispose());

/** Serves a store with a version's executable for as long as `use` runs, with that version's client. */
async function served(version, directory, flags, use, signal = "SIGTERM") {
  const always = ["--dir", directory, "--segment-size", "64KiB", "--transaction-timeout", "7d"];
  await using server = await serve([...always, ...flags], { command: version.command });
  await using mq = (await version.load("./client")).connect(server.url);
  const result = await use(mq);
  server.signal(signal);
  const { code, stderr } = await server.ended;
  assert.equal(code, signal === "SIGTERM" ? 0 : null, stderr);
  return result;
}

/** One store at two moments. Killed, its newest state is in records to replay; stopped cleanly, in a snapshot. */
async function writeStores(version, flags = []) {
  const killed = folders.use(scratchDir()).path;
  const old = await served(version, killed, [], writeOldWork);
  await served(version, killed, ["--retention", "1s"], expireOldWork);
  const write = async (mq) => {
    const ledger = { old, ...(await writeWork(mq)) };
    return { ledger, report: await reportOf(mq, ledger) };
  };
  const written = await served(version, killed, ["--retention", "30d", ...flags], write, "SIGKILL");
  const stopped = folders.use(copyOf(killed)).path;
  await served(version, stopped, [], () => {});
  return { ...written, killed, stopped };
}

async function assertSound(version, directory) {
  const { code, stdout, stderr } = await runCommand(["verify", "--dir", directory], version);
  assert.equal(code, 0, stdout + stderr);
}

const { open } = await today.load(".");
const storesOfToday = once(() => writeStores(today));

function testArchiving(version, storesOfVersion, format) {
  const formatOf = (directory) => Number(readFileSync(join(directory, "keelmq/format"), "utf8"));

  test(`what ${version.name} stored, or copied forward, is archived whole and carries on`, SLOW, async () => {
    const { report, ledger, killed } = await storesOfVersion();
    using dir = copyOf(killed);
    assert.equal(formatOf(dir.path), format);
    const assertWhole = async (mq) => {
      const found = await reportOf(mq, ledger);
      assertAgrees(report, { ...found, topics: found.topics.filter(({ name }) => name !== "filler") });
      const { messages } = await mq.find("ordered", { orderKey: "b", order: "newest" });
      assert.deepEqual(
        messages.map((message) => message.text()),
        ["b2", "b1", "b0"],
      );
    };
    {
      await using mq = await open(dir.path, { cleanPause: 0 });
      await assertWhole(mq);
      await retireLog(mq);
      await assertWhole(mq);
    }
    await assertSound(today, dir.path);
    assert.equal(formatOf(dir.path), 3);
    const before = fingerprint(dir.path);
    await assert.rejects((await version.load(".")).open(dir.path), { code: "unsupported_format" });
    assert.deepEqual(fingerprint(dir.path), before);
    {
      await using mq = await open(dir.path);
      await assertWhole(mq);
      await carryOn(mq, ledger);
    }
    await using mq = await openBroker(dir.path, {}, { clock: tomorrow });
    await carryOnNextDay(mq, ledger);
  });
}

const second = builtAt(LAST_OF_FORMAT_2);
testArchiving(second, () => writeStores(second, ["--keep-unconsumed"]), 2);

for (const release of builtReleases()) {
  const storesOfRelease = once(() => writeStores(release));
  testArchiving(release, storesOfRelease, 1);

  test(`the store that ${release.name} writes holds every kind of state`, SLOW, async () => {
    const { report, ledger, killed, stopped } = await storesOfRelease();
    assert.deepEqual(
      [killed, stopped].map((path) => existsSync(join(path, "abort"))),
      [true, false],
    );
    assert.deepEqual(report.status, { retentionMs: 30 * DAY_MS, delayed: 3, prepared: 2 });
    assert.deepEqual(report.byId[ledger.old.expired.id], { refused: "message_not_found" });
    assert.equal(report.byId[ledger.old.timer.id].body, "old timer");
    assert.equal(report.dead["copied/g"][0].lastError, "bad long ago");
    for (const count of ["paused", "lag", "leased", "retrying", "dead", "expired"])
      assert.ok(
        report.groups.some((group) => group[count]),
        count,
      );
    assert.equal(report.found.fromCursor.length, 7);
  });

  for (const [how, moment, removed = []] of [
    ["stopped cleanly", "stopped"],
    ["left at kill -9", "killed"],
    ["left at kill -9, less its derived files", "killed", ["consumequeue", "keelmq/index"]],
  ]) {
    test(`a store that ${release.name} ${how} opens whole, and its work carries on`, SLOW, async () => {
      const { report, ledger, [moment]: original } = await storesOfRelease();
      using dir = copyOf(original);
      await assertSound(today, dir.path);
      for (const name of removed) rmSync(join(dir.path, name), { recursive: true });
      for (const isLastStart of [false, true]) {
        await using mq = await open(dir.path);
        assertAgrees(report, await reportOf(mq, ledger));
        if (isLastStart) await carryOn(mq, ledger);
      }
      await using mq = await openBroker(dir.path, {}, { clock: tomorrow });
      await carryOnNextDay(mq, ledger);
      await mq.close();
      await assertSound(today, dir.path);
    });
  }

  test(`the comparison with ${release.name} notices one change to any kind of state`, SLOW, async () => {
    const { report, ledger, stopped } = await storesOfRelease();
    for (const change of [
      (mq) => mq.send("remade", "one more"),
      (mq) => mq.deleteTopic("empty"),
      (mq) => mq.putGroup("jobs", "g", { maxAttempts: 6 }),
      (mq) => mq.resume("jobs", "paused"),
      (mq) => mq.settle("jobs", "g", { ack: [ledger.receipts.leased] }),
      (mq) => mq.discard("copied", "g"),
      (mq) => mq.cancel(ledger.old.timer.id),
      (mq) => mq.rollback(ledger.open.id),
    ]) {
      using dir = copyOf(stopped);
      await using mq = await open(dir.path);
      await change(mq);
      const changed = await reportOf(mq, ledger);
      assert.throws(() => assertAgrees(report, changed), assert.AssertionError, String(change));
    }
  });

  /** A refusal must change nothing, and an opened store must lack nothing. */
  async function turnBack(directory, ledger, report, use = () => {}) {
    const before = fingerprint(directory);
    const opened = await (await release.load(".")).open(directory).catch((error) => {
      assert.equal(error.code, "unsupported_format", error.stack);
    });
    if (!opened) return assert.deepEqual(fingerprint(directory), before);
    await using mq = opened;
    assertAgrees(await reportOf(mq, ledger), report);
    await use(mq, ledger);
    await mq.close();
    await assertSound(release, directory);
  }

  for (const [how, flags, work, signal] of [
    ["only opened", []],
    ["opened with keepUnconsumed", ["--keep-unconsumed"]],
    ["worked on", [], carryOn],
    ["worked on until kill -9", [], carryOn, "SIGKILL"],
    ["worked on with keepUnconsumed until kill -9", ["--keep-unconsumed"], carryOn, "SIGKILL"],
  ]) {
    test(
      `${release.name} opens whole, or refuses untouched, its store that today's code ${how}`,
      SLOW,
      async () => {
        const { ledger, stopped } = await storesOfRelease();
        using dir = copyOf(stopped);
        const use = async (mq) => {
          await work?.(mq, ledger);
          return reportOf(mq, ledger);
        };
        const report = await served(today, dir.path, flags, use, signal);
        await turnBack(dir.path, ledger, report, work ? undefined : carryOn);
      },
    );
  }

  test(
    `${release.name} opens whole, or refuses untouched, the stores that today's code writes`,
    SLOW,
    async () => {
      const { report, ledger, killed, stopped } = await storesOfToday();
      for (const original of [killed, stopped]) {
        using dir = copyOf(original);
        await turnBack(dir.path, ledger, report, carryOn);
      }
    },
  );
}
