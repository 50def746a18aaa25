import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { Store } from "../../src/store/index.ts";
import { refused } from "../contract/suite.ts";
import { EXECUTABLE, ON_DENO, PATIENT, runCommand, scratchDir, startBroker } from "../support/server.ts";
import { fingerprint, launchProgram, MODES, openBroker, readAll } from "../support/store.ts";

for (const name of ["abort", "checkpoint"]) {
  test(`a folder with someone else's ${name} file is refused untouched`, async () => {
    using dir = scratchDir();
    writeFileSync(join(dir.path, name), "a week of training");
    const before = fingerprint(dir.path);
    await refused(openBroker(dir.path), "invalid_setting", /is not a store/);
    assert.deepEqual(fingerprint(dir.path), before);
  });
}

for (const mode of MODES) {
  test(
    `held sends store what was passed at the call: ${mode.flush}, ${mode.writeMode}`,
    PATIENT,
    async () => {
      await using broker = await startBroker({ ...mode, segmentSize: "64KiB" });
      await broker.mq.putTopic("t", { queues: 2 });
      const message = { body: new Uint8Array(1000) };
      const options = { keys: [""], properties: {} };
      // Many segments' worth in one turn, so most of them must wait.
      const sends = Array.from({ length: 500 }, (_, n) => {
        message.body.fill(n);
        options.keys[0] = options.properties.n = options.tag = `${n}`;
        options.queue = n % 2;
        return n % 3
          ? broker.mq.send("t", message.body, options)
          : broker.mq.sendBatch("t", [Object.assign(message, options)]);
      });
      await Promise.all(sends);
      for (const queue of [0, 1]) {
        const messages = await readAll(broker.mq, "t", queue);
        assert.deepEqual(
          messages.map(({ body, keys, tag, properties }) => [body[999], keys[0], tag, properties.n]),
          Array.from({ length: 250 }, (_, at) => 2 * at + queue).map((n) => [
            n % 256,
            `${n}`,
            `${n}`,
            `${n}`,
          ]),
        );
      }
    },
  );
}

test("a burst of 200,000 tiny sends is not refused", PATIENT, async () => {
  await using broker = await startBroker();
  const sent = await Promise.all(Array.from({ length: 200_000 }, () => broker.mq.send("t", "x")));
  assert.ok(sent.every(({ offset }, n) => offset === n));
});

for (const use of ["gzip", "transfer"]) {
  test(
    `a slice that is out of reach (${use}) when its file is shut down raises no signal`,
    PATIENT,
    async () => {
      using dir = scratchDir();
      const { code, signal, stdout, stderr } = await launchProgram("lent-slice", [dir.path, use]).ended;
      assert.deepEqual([code, signal, stdout], [0, null, "survived\n"], stderr);
    },
  );
}

for (const [runtime, program] of Object.entries({ bun: [EXECUTABLE], deno: ON_DENO })) {
  test(`a file size limit below the segment size is an error on ${runtime}`, PATIENT, async () => {
    using dir = scratchDir();
    const command = ["sh", "-c", 'ulimit -f 500000 && exec "$@"', "sh", ...program];
    const { code, signal, stderr } = await runCommand(["serve", "--port", "0", "--dir", dir.path], {
      command,
    });
    assert.deepEqual([code, signal], [1, null], stderr);
    assert.match(stderr, /EFBIG/);
  });
}

test("the store refuses a topic that is not one folder's name", async () => {
  using dir = scratchDir();
  await using store = await Store.open(dir.path);
  for (const topic of ["../x", "a/b", "..", ".", "", "/x", "a\0"])
    assert.throws(() => store.queues.of(topic, 0), { code: "invalid_name" });
});

test("a refusal of sendEach's topic meets all its messages, so none is stored late from reused bytes", async () => {
  await using broker = await startBroker();
  await broker.mq.putTopic("T", { queues: 1 });
  const body = new Uint8Array([1]);
  const sending = broker.mq.sendEach("t", Array(1000).fill({ body }));
  body[0] = 2;
  await broker.mq.deleteTopic("T");
  assert.deepEqual(new Set((await sending).map(({ code }) => code)), new Set(["topic_conflict"]));
});
