import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { open } from "../../src/index.ts";
import { PATIENT, scratchDir } from "../support/server.ts";
import { launchProgram, MODES, OTHER_RUNTIME, readAll, THIS_RUNTIME } from "../support/store.ts";

const COUNT = 600;

function write(directory, settings, ending, runtime = THIS_RUNTIME) {
  const args = [directory, JSON.stringify({ segmentSize: "16KiB", ...settings }), String(COUNT), ending];
  return launchProgram("writer", args, runtime);
}

/** Checks that the queues hold an unbroken run of the writer's messages, and gives its length. */
async function countWritten(mq) {
  const queues = await Promise.all([0, 1, 2].map((queue) => readAll(mq, "t", queue)));
  const count = queues.flat().length;
  for (let n = 0; n < count; n++) {
    const message = queues[n % 3][Math.floor(n / 3)];
    assert.deepEqual(
      [message?.text(), message?.tag, message?.offset],
      [`${n} ${"é".repeat(n % 200)}`, `tag${n % 2}`, Math.floor(n / 3)],
    );
  }
  return count;
}

for (const mode of MODES) {
  test(
    `${mode.flush}, ${mode.writeMode}: after kill -9 the queues are level with the log`,
    PATIENT,
    async () => {
      using dir = scratchDir();
      await using writer = write(dir.path, mode, "die");
      const { stdout, stderr } = await writer.ended;
      assert.match(stdout, /acknowledged/, stderr);
      assert.ok(existsSync(join(dir.path, "abort")));
      await using mq = await open(dir.path, mode);
      const count = await countWritten(mq);
      // Under async, a write buffer is acknowledged before it is committed, and dies with its process.
      const promised = mode.flush === "async" && mode.writeMode === "buffered" ? 1 : COUNT;
      assert.ok(count >= promised, `only ${count} came back`);
      await mq.close();
      await using again = await open(dir.path, mode);
      assert.equal(await countWritten(again), count);
      assert.equal((await again.send("t", "next", { queue: 0 })).offset, Math.ceil(count / 3));
    },
  );

  test(
    `${mode.flush}, ${mode.writeMode}: a program that forgets close() ends, and loses nothing`,
    PATIENT,
    async () => {
      using dir = scratchDir();
      await using writer = write(dir.path, mode, "forget");
      const { code, stderr } = await writer.ended;
      assert.equal(code, 0, stderr);
      await using mq = await open(dir.path);
      assert.equal(await countWritten(mq), COUNT);
    },
  );
}

test(`a store written on ${OTHER_RUNTIME} opens on ${THIS_RUNTIME}`, PATIENT, async () => {
  using dir = scratchDir();
  await using writer = write(dir.path, {}, "close", OTHER_RUNTIME);
  const { code, stderr } = await writer.ended;
  assert.equal(code, 0, stderr);
  await using mq = await open(dir.path);
  assert.equal(await countWritten(mq), COUNT);
  assert.equal((await mq.status()).epoch, 2);
});
