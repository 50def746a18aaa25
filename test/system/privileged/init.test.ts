import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import process from "node:process";
import { test } from "node:test";
import { startWithCommands } from "../../cli/support.ts";
import { EXECUTABLE, launch, ON_DENO, PATIENT, until } from "../../support/server.ts";

const KEELMQ = process.versions.deno ? [process.execPath, ...ON_DENO.slice(1)] : [EXECUTABLE];

/** Zombies included. A process's children are listed under the threads that started or inherited them. */
const childrenOf = (pid) =>
  readdirSync(`/proc/${pid}/task`).flatMap((task) => {
    try {
      return readFileSync(`/proc/${pid}/task/${task}/children`, "utf8")
        .split(" ")
        .filter(Boolean)
        .map(Number);
    } catch (error) {
      if (error.code === "ENOENT") return []; // The thread has ended.
      throw error;
    }
  });

/** Runs a command as PID 1 of a new namespace, which ends when that is disposed. */
function launchAsInit(broker, ...args) {
  const asRoot = process.getuid() === 0 ? [] : ["--map-root-user"];
  const command = ["unshare", ...asRoot, "--pid", "--kill-child", ...KEELMQ];
  const launched = launch(args, { env: broker.env, command });
  return { ...launched, init: () => childrenOf(launched.child.pid)[0] };
}

test(
  "as PID 1, a worker reaps what its jobs leave behind, and still sees their exit codes",
  PATIENT,
  async () => {
    await using broker = await startWithCommands();
    await broker.fill(
      "t",
      Array.from({ length: 40 }, (_, n) => String(n % 2)),
    );
    const job = "(true &); (setsid true &); echo ran; exit $(cat)";
    const flags = ["--exec", job, "--concurrency", "8", "--max-attempts", "1"];
    await using worker = launchAsInit(broker, "consume", "t", "g", ...flags);
    await worker.printed(/(ran\n){40}/);
    await until(async () => (await broker.mq.group("t", "g")).lag === 0);
    assert.equal((await broker.mq.group("t", "g")).dead, 20);
    await until(() => childrenOf(worker.init()).length === 1); // The watchdog.
    process.kill(worker.init(), "SIGTERM");
    assert.equal((await worker.ended).code, 0);
  },
);

test("as PID 1, a command with no handler of its own still ends on a signal", PATIENT, async () => {
  await using broker = await startWithCommands();
  await broker.fill("t", ["shown"]);
  await using tail = launchAsInit(broker, "tail", "t");
  await tail.printed(/shown/);
  process.kill(tail.init(), "SIGHUP");
  assert.equal((await tail.ended).code, 129);
});
