import assert from "node:assert/strict";
import { test } from "node:test";
import { createApp } from "../../src/http/app.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { PATIENT, scratchDir, until } from "../support/server.ts";
import { interceptedDisk, MODES, openBroker, readAll } from "../support/store.ts";

const MAX_PENDING = 16_384;
const BODY_BYTES = 2048;
const SENDS = 300;

for (const mode of MODES) {
  const name = `${mode.flush}, ${mode.writeMode}: while flushes take 2 s, health answers and overload is 429`;
  test(name, PATIENT, async () => {
    using dir = scratchDir();
    const clock = new ManualClock();
    let slow = false;
    const disk = interceptedDisk((call, _, proceed) =>
      slow && call.endsWith(".sync")
        ? new Promise((resolve) => clock.after(2000, resolve)).then(proceed)
        : proceed(),
    );
    const settings = { ...mode, segmentSize: "4MiB", maxPending: MAX_PENDING };
    await using mq = await openBroker(dir.path, settings, { disk, clock });
    await mq.putTopic("t", { queues: 1 });
    const app = createApp(mq);
    const answers = new Map();
    const sends = [];
    const withStatus = (status) => [...answers.keys()].filter((n) => answers.get(n).status === status);
    try {
      slow = true;
      for (let n = 0; n < SENDS; n++) {
        const request = { method: "POST", body: String(n).padEnd(BODY_BYTES) };
        sends.push(
          Promise.resolve(app.request("/v1/topics/t/messages", request)).then((answer) =>
            answers.set(n, answer),
          ),
        );
        await clock.advance(0);
      }
      await clock.advance(1999);
      assert.equal((await app.request("/healthz")).status, 200);
      const { positions } = await (await app.request("/v1/status")).json();
      const window = mode.flush === "sync" ? MAX_PENDING : 16 * MAX_PENDING;
      assert.ok(positions.written - positions.flushed < window + 2 * BODY_BYTES);
      // One window is written and unanswered, and one waits its turn.
      const held = SENDS - answers.size;
      assert.ok(held > 0 && held <= (2 * MAX_PENDING) / BODY_BYTES + 2, `${held} sends are held`);
      if (mode.flush === "sync") assert.deepEqual(withStatus(201), []);
      const refusal = answers.get(withStatus(429)[0]);
      assert.ok(refusal.headers.has("retry-after"));
      assert.equal((await refusal.json()).code, "overloaded");
    } finally {
      slow = false;
      await clock.advance(2000);
    }
    await until(() => answers.size === sends.length);
    assert.equal(withStatus(201).length + withStatus(429).length, SENDS);
    const stored = (await readAll(mq, "t")).map((message) => Number(message.text()));
    assert.deepEqual(
      stored,
      withStatus(201).sort((a, b) => a - b),
    );
    assert.equal((await mq.send("t", "again")).offset, stored.length);
  });
}
