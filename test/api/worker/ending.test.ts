import assert from "node:assert/strict";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { GroupWorker } from "../../../src/api/worker.ts";
import { BrokerError } from "../../../src/client/index.ts";
import { rig } from "../../support/rig.ts";
import { PATIENT, ROOT, runCommand, until } from "../../support/server.ts";

/** A worker whose calls get 401 while `token.isValid` is false. */
function workerWith(token, { mq, clock }, handler) {
  const refused = [];
  const guarded =
    (name) =>
    async (...args) => {
      if (token.isValid) return mq[name](...args);
      refused.push(name);
      throw new BrokerError("unauthorized", { problem: "Unknown token" });
    };
  const queue = Object.fromEntries(
    ["putGroup", "group", "receive", "settle"].map((name) => [name, guarded(name)]),
  );
  return { refused, worker: new GroupWorker(queue, clock, "t", "g", handler, { onError() {} }) };
}

test("a passing 401 ends no worker and loses no acknowledgement", PATIENT, async () => {
  await using broker = await rig();
  await broker.mq.sendBatch("t", [{ body: "a" }, { body: "b" }]);
  const token = { isValid: true };
  const runs = [];
  const { worker, refused } = workerWith(token, broker, (message) => {
    token.isValid = runs.push(message.text()) > 1;
  });
  await until(() => refused.includes("settle") && refused.includes("receive"));
  token.isValid = true;
  await broker.clock.advance(100);
  await until(async () => (await broker.mq.group("t", "g")).lag === 0);
  assert.deepEqual(runs, ["a", "b"]);
  await Promise.all([worker.stop(), worker.ended]);
});

test("a lasting 401 ends the worker, and says so", PATIENT, async () => {
  await using broker = await rig();
  const { worker } = workerWith({ isValid: false }, broker, assert.fail);
  const heard = [];
  worker.ended.catch((error) => heard.push(error.code));
  await until(() => broker.clock.advance(2000).then(() => heard.length > 0));
  assert.deepEqual(heard, ["unauthorized"]);
});

test("a program whose worker is refused exits with 1 and the cause, unless it asks", PATIENT, async () => {
  const runtime = "Deno" in globalThis ? [process.execPath, "run", "-A"] : [process.execPath];
  const command = [...runtime, join(ROOT, "test/api/worker/refused-program.ts")];
  const silent = await runCommand([], { command });
  assert.equal(silent.code, 1);
  assert.match(silent.stderr, /"g" of "t": it has ended.*Not this token/);
  const asking = await runCommand(["ask"], { command });
  assert.deepEqual([asking.code, asking.stdout, asking.stderr], [0, "forbidden\n", ""]);
});
