import assert from "node:assert/strict";
import { cpSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { allocatedBytes, HOUR, MIB, rig } from "../../support/rig.ts";
import { PATIENT } from "../../support/server.ts";

/** Makes, uses and deletes the topics `t${from}` up to `t${to}`, fifty at a time. */
async function churn(mq, from, to, whileInUse = () => {}) {
  for (let first = from; first < to; first += 50) {
    const names = Array.from({ length: 50 }, (_, n) => `t${first + n}`);
    await Promise.all(names.map((name) => mq.send(name, "old")));
    await whileInUse();
    await Promise.all(names.map((name) => mq.deleteTopic(name)));
  }
}

test(
  "1,500 deleted topics take none of a 16 MiB maxSize, and their files go with no checkpoint",
  PATIENT,
  async () => {
    await using r = await rig({ maxSize: "16MiB", segmentSize: "1MiB" });
    const dispatch = () => r.mq.store.queues.write(r.mq.store.log.highWater, 1);
    await churn(r.mq, 0, 1450);
    await churn(r.mq, 1450, 1500, dispatch);
    await dispatch();
    assert.deepEqual(
      readdirSync(join(r.path, "consumequeue")).filter((name) => name.startsWith("t")),
      [],
    );
    for (const restarts of [false, true]) {
      if (restarts) await r.restart();
      await r.mq.store.space.check();
      const [claimed, real] = [r.mq.store.space.usage.usedBytes, allocatedBytes(r.path)];
      assert.ok(Math.abs(claimed - real) < MIB / 4, `it claims ${claimed} bytes and takes ${real}`);
      assert.equal((await r.mq.send(`t${Number(restarts)}`, "new")).offset, 1);
    }
  },
);

test("a rebuild removes the files that a deleted topic left behind", async () => {
  await using r = await rig();
  await r.fill(1, "gone");
  await r.fill(1);
  await r.mq.deleteTopic("gone");
  await r.restart({}, () => {
    cpSync(join(r.path, "consumequeue/t"), join(r.path, "consumequeue/gone"), { recursive: true });
    rmSync(join(r.path, "keelmq/queue-sums"));
  });
  assert.ok(!readdirSync(join(r.path, "consumequeue")).includes("gone"));
});

test(
  "deleted topics are forgotten once their records have expired, but for the last 10,000",
  PATIENT,
  async () => {
    await using r = await rig({ segmentSize: "1MiB" });
    const remembered = () => [...r.mq.store.queues].filter(({ topic }) => topic.startsWith("t")).length;
    await churn(r.mq, 0, 10_200);
    assert.equal(remembered(), 10_200);
    r.skip(2 * HOUR);
    assert.ok((await r.mq.clean()).deletedSegments > 0);
    await r.restart();
    await churn(r.mq, 10_200, 10_250);
    assert.equal(remembered(), 10_000);
    assert.deepEqual(
      [(await r.mq.send("t0", "new")).offset, (await r.mq.send("t10199", "new")).offset],
      [0, 1],
    );
    await r.restart({}, () => rmSync(join(r.path, "consumequeue"), { recursive: true }));
    assert.deepEqual(
      (await r.mq.topics()).map(({ name }) => name),
      ["t0", "t10199"],
    );
    for (const name of ["t0", "t10199"])
      assert.deepEqual(
        (await r.mq.read(name)).messages.map((message) => message.text()),
        ["new"],
      );
  },
);
