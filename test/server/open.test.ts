import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { tool } from "../../scripts/project.ts";
import { open } from "../../src/index.ts";
import { MappedFile } from "../../src/store/index.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { PATIENT, ROOT, runCommand, scratchDir, until } from "../support/server.ts";
import {
  fingerprint,
  heldUnder,
  interceptedDisk,
  launchProgram,
  linuxTest,
  lockedBytes,
  openBroker,
  readAll,
  systemError,
  THIS_RUNTIME,
} from "../support/store.ts";

const SMALL = { segmentSize: "16KiB" };
const CANNOT_FAIL = new Set([
  "mapping.view",
  "mapping.read",
  "mapping.write",
  "file.close",
  "mapping.unmap",
  "mapping.closeView",
]);
const SYNCHRONOUS = new Set([
  "file.map",
  "file.tryLock",
  "disk.memory",
  "mapping.adviseRandom",
  "mapping.isResident",
]);

/** A signal takes effect a little after it is sent, and for each thread in its own time. */
function hasStopped(pid) {
  if (process.platform !== "linux") return execFileSync("ps", ["-o", "stat=", "-p", `${pid}`]).includes("T");
  const statusOf = (thread) => readFileSync(`/proc/${pid}/task/${thread}/status`, "utf8");
  return readdirSync(`/proc/${pid}/task`).every((thread) => /^State:\s+T/m.test(statusOf(thread)));
}

test(
  "a second process is refused before any byte changes, and opens once the owner is killed",
  PATIENT,
  async () => {
    using dir = scratchDir();
    await using owner = launchProgram("writer", [dir.path, JSON.stringify(SMALL), "3", "wait"]);
    const pid = Number((await owner.printed(/by (\d+)\n/))[1]);
    // Stopped, so that its own background work changes nothing.
    process.kill(pid, "SIGSTOP");
    try {
      await until(() => hasStopped(pid));
      const before = fingerprint(dir.path);
      await assert.rejects(open(dir.path), { code: "store_locked", message: new RegExp(`process ${pid};`) });
      assert.deepEqual(fingerprint(dir.path), before);
    } finally {
      process.kill(pid, "SIGKILL");
    }
    await owner.ended;
    await using mq = await open(dir.path);
    assert.equal((await readAll(mq, "t")).length, 1);
  },
);

test(
  "a second open in one process is refused, by any name, and the first keeps its lock",
  PATIENT,
  async () => {
    using dir = scratchDir();
    const [path, alias] = [join(dir.path, "store"), join(dir.path, "alias")];
    await using mq = await openBroker(path, SMALL, { clock: new ManualClock() });
    symlinkSync(path, alias);
    await until(
      () => mq.store.tasks.every((task) => !task.running) && mq.store.log.allocator.spares.length === 2,
    );
    const before = fingerprint(path);
    for (const name of [path, alias])
      await assert.rejects(open(name), { code: "store_locked", message: /this process/ });
    await using rival = launchProgram("classic-lock", [join(path, "lock")], "bun");
    assert.equal((await rival.printed(/locked|refused/))[0], "refused");
    assert.deepEqual(fingerprint(path), before);
    assert.equal((await mq.send("t", "still mine")).offset, 0);
  },
);

test("reuse gives the open broker, and a new one once that is closing", async () => {
  using dir = scratchDir();
  const reuse = () => open(dir.path, { ...SMALL, reuse: true });
  const [first, second] = await Promise.all([reuse(), reuse()]);
  await using _ = first;
  assert.ok(first === second);
  await assert.rejects(open(dir.path), { code: "store_locked" });
  assert.ok((await reuse()) === first);
  const closing = first.close();
  await using next = await reuse();
  await closing;
  assert.equal((await next.status()).epoch, 2);
});

/** Runs a program that has `open`, in one empty folder and with another for temporary files. */
async function runInFolders(dir, code) {
  const [cwd, TMPDIR] = ["cwd", "tmp"].map((name) => join(dir.path, name));
  for (const folder of [cwd, TMPDIR]) mkdirSync(folder);
  // Deno looks for the packages from the folder where it starts.
  const program = `import { open } from "./src/index.ts"; process.chdir(${JSON.stringify(cwd)}); ${code}`;
  const command = [tool(THIS_RUNTIME), THIS_RUNTIME === "bun" ? "--eval" : "eval"];
  const ended = await runCommand([program], { command, cwd: ROOT, env: { TMPDIR } });
  assert.equal(ended.code, 0, ended.stderr);
  const left = [...readdirSync(cwd), ...readdirSync(TMPDIR).filter((name) => name.startsWith("keelmq"))];
  return { ...ended, left };
}

test(":memory: is a new store each time, which leaves nothing behind, closed or not", PATIENT, async () => {
  using dir = scratchDir();
  const { stdout, stderr, left } = await runInFolders(
    dir,
    `import { readdirSync } from "node:fs";
    const stores = () => readdirSync(process.env.TMPDIR).filter((name) => name.startsWith("keelmq")).length;
    const [first, second] = [await open(":memory:"), await open(":memory:")];
    const seen = [(await first.send("t", "a")).offset, (await second.send("t", "b")).offset];
    seen.push(second === (await open(":memory:", { reuse: true })), stores());
    await first.close();
    console.log(JSON.stringify([...seen, stores()]));`,
  );
  assert.deepEqual([JSON.parse(stdout), stderr, left], [[0, 0, true, 2, 1], "", []]);
});

test("a store in a folder named :memory: still opens, with one warning", PATIENT, async () => {
  using dir = scratchDir();
  const { stdout, stderr, left } = await runInFolders(
    dir,
    `for (const name of ["./:memory:", ":memory:", ":memory:"]) {
      const mq = await open(name);
      console.log(String((await mq.send("t", "a")).offset));
      await mq.close();
    }`,
  );
  assert.deepEqual([stdout, left], ["0\n1\n2\n", [":memory:"]]);
  assert.match(stderr, /^keelmq: open\(":memory:"\) is using the folder .*; delete it .*\n$/);
});

test("a new store with ten messages takes under 32 MiB", async () => {
  using dir = scratchDir();
  await using mq = await open(dir.path);
  for (let n = 0; n < 10; n++) await mq.send(`topic${n}`, "hello");
  const taken = () =>
    readdirSync(dir.path, { recursive: true })
      .map((name) => statSync(join(dir.path, name), { throwIfNoEntry: false })?.blocks ?? 0)
      .reduce((sum, blocks) => sum + blocks * 512, 0);
  await until(() => mq.store.log.allocator.spares.length === 2);
  assert.ok(taken() < 32 * 2 ** 20, `${taken()} bytes while open`);
  await mq.close();
  assert.ok(taken() < 32 * 2 ** 20, `${taken()} bytes when closed`);
});

/** Opens with the disk's call number `step` failing. Gives that call, or nothing if the start made fewer. */
async function openFailingAt(step, directory, settings) {
  let calls = 0;
  let failed: string | undefined;
  const disk = interceptedDisk((call, path, proceed) => {
    if (CANNOT_FAIL.has(call) || calls++ !== step) return proceed();
    failed = `${call} of ${path}`;
    if (SYNCHRONOUS.has(call)) throw systemError("EIO");
    return Promise.reject(systemError("EIO"));
  });
  const mq = await openBroker(directory, settings, { disk }).catch((error) => {
    assert.deepEqual(
      [error.name, /EIO/.test(error.message)],
      ["BrokerError", true],
      `${failed}: ${error.stack}`,
    );
  });
  calls = Number.POSITIVE_INFINITY;
  await mq?.close();
  return failed;
}

for (const [state, writeMode] of [
  ["new", "mapped"],
  ["used", "buffered"],
]) {
  linuxTest(
    `a start that fails at any step leaves nothing open: a ${state} store, ${writeMode}`,
    { timeout: 180_000 },
    async () => {
      using dir = scratchDir();
      const template = join(dir.path, "template");
      await using first = await open(template, SMALL);
      await first.send("t", "kept");
      await first.close();
      const held = () => ({ files: heldUnder(dir.path), mapped: MappedFile.mapped, locked: lockedBytes() });
      const before = held();
      let step = 0;
      for (; ; step++) {
        const path = join(dir.path, String(step));
        if (state === "used") cpSync(template, path, { recursive: true });
        const failed = await openFailingAt(step, path, { ...SMALL, writeMode });
        if (!failed) break;
        assert.deepEqual({ failed, ...held() }, { failed, ...before });
        await using mq = await open(path, SMALL);
        assert.equal((await mq.send("t", "next")).offset, state === "used" ? 1 : 0, failed);
      }
      assert.ok(step > 20, `only ${step} steps`);
    },
  );
}
