import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { scriptCommand } from "../../../scripts/project.ts";
import { connect, open } from "../../../src/index.ts";
import { contract } from "../../contract/suite.ts";
import { launch, PATIENT, scratchDir, startServer, until } from "../../support/server.ts";
import { THIS_RUNTIME } from "../../support/store.ts";
import { untilPollWaits } from "../../support/waiting.ts";
import { aborted, numbered } from "./support.ts";

async function counts(mq) {
  const { lag, leased } = await mq.group("t", "g");
  return { lag, leased };
}

contract("stop finishes what is running, and starts no more", async (mq) => {
  await mq.sendBatch("t", numbered(10));
  const gate = Promise.withResolvers();
  const signals = [];
  const worker = mq.consume("t", "g", (_, { signal }) => signals.push(signal) && gate.promise, {
    concurrency: 3,
  });
  await until(() => signals.length === 3);
  const stopping = worker.stop();
  assert.equal(await Promise.race([stopping, sleep(30, "waiting")]), "waiting");
  gate.resolve();
  await stopping;
  assert.deepEqual(
    signals.map((signal) => signal.aborted),
    [false, false, false],
  );
  assert.deepEqual(await counts(mq), { lag: 7, leased: 0 });
  await worker.stop();
});

contract("a stop that runs out of time aborts, and hands back without using an attempt", async (mq) => {
  await mq.sendBatch("t", numbered(3));
  const endings = [aborted, (signal) => sleep(60_000, 0, { signal }), () => new Promise(() => {})];
  const signals = [];
  const handler = (message, { signal }) => signals.push(signal) && endings[message.json()](signal);
  const worker = mq.consume("t", "g", handler, { concurrency: 3, maxAttempts: 1 });
  await until(() => signals.length === 3);
  await assert.rejects(worker.stop({ timeout: "soon" }), /timeout/);
  await Promise.all([worker.stop({ timeout: "1h" }), worker.stop({ timeout: 10 })]);
  assert.deepEqual(
    signals.map((signal) => signal.reason.code),
    ["stopping", "stopping", "stopping"],
  );
  const { messages } = await mq.receive("t", "g", { max: 10 });
  assert.deepEqual(
    messages.map((message) => message.attempt),
    [1, 1, 1],
  );
});

contract("a busy worker leaves nothing leased, whenever it is stopped", async (mq) => {
  await mq.sendBatch("t", numbered(5000));
  let handled = 0;
  for (let round = 0; round < 20; round++) {
    const before = handled;
    const worker = mq.consume("t", "g", () => handled++, { concurrency: 4 });
    await until(() => handled > before);
    await worker.stop();
    assert.deepEqual(await counts(mq), { lag: 5000 - handled, leased: 0 });
  }
});

contract("a worker that is stopped while idle takes nothing later", async (mq) => {
  const worker = mq.consume("t", "g", assert.fail);
  await untilPollWaits("t");
  await worker[Symbol.asyncDispose]();
  await mq.send("t", "job");
  const { messages } = await mq.receive("t", "g", { wait: "10s" });
  assert.equal(messages[0].attempt, 1);
});

for (const kind of ["open", "connect"]) {
  test(`${kind}: close waits for handlers, which may still send`, PATIENT, async () => {
    using dir = scratchDir();
    await using server = kind === "connect" ? await startServer() : undefined;
    const reach = () => (server ? connect(server.url) : open(dir.path));
    const mq = await reach();
    await mq.sendBatch("t", numbered(2));
    const [started, gate] = [Promise.withResolvers(), Promise.withResolvers()];
    mq.consume("t", "g", async () => {
      started.resolve();
      await gate.promise;
      await mq.send("results", "done");
    });
    mq.consume("quiet", "g", assert.fail);
    await started.promise;
    await untilPollWaits("quiet");
    const closing = mq.close();
    assert.throws(() => mq.consume("t", "g", () => {}), { code: "stopping" });
    assert.equal(await Promise.race([closing, sleep(20, "waiting")]), "waiting");
    gate.resolve();
    await closing;
    await using again = await reach();
    assert.deepEqual(await counts(again), { lag: 1, leased: 0 });
    assert.equal((await again.read("results")).messages.length, 1);
  });

  for (const state of ["idle", "busy"]) {
    test(`${kind}: a program lives while its worker is ${state}, and ends after stop`, PATIENT, async () => {
      using dir = scratchDir();
      await using server = kind === "connect" ? await startServer() : undefined;
      const command = scriptCommand(THIS_RUNTIME, join(import.meta.dirname, "program.ts"));
      await using program = launch([server?.url ?? dir.path, state], { command });
      const { code, stdout, stderr } = await program.ended;
      assert.deepEqual({ code, stdout, stderr }, { code: 0, stdout: "stopped\n", stderr: "" });
    });
  }
}
