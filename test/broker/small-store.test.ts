import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { HOUR, MIB, rig } from "../support/rig.ts";
import { captureWarnings } from "../support/warnings.ts";
import { advanceUntil, outliveRetention, settle, take, test } from "./groups/support.ts";

const RING = { segmentSize: "1MiB", maxSize: "16MiB", whenFull: "drop-oldest" };

async function bury(mq, count, error) {
  await mq.sendBatch("t", Array(count).fill({ body: "x" }));
  await settle(mq, "dead", await take(mq), { error });
}

for (const [kind, count, error] of [
  ["plain", 1000, "e".repeat(1000)],
  ["escaped", 50, "\0".repeat(1000)],
])
  test(`${kind} error texts take a small share of a small store's snapshots`, async () => {
    await using r = await rig(RING);
    await bury(r.mq, count, error);
    const before = (await r.mq.status()).positions.written;
    await r.restart();
    assert.ok((await r.mq.status()).positions.written - before < MIB / 8);
    assert.equal((await r.mq.dead("t", "g")).messages[0].lastError, error);
  });

test("an error text counts in the quota at the size that it has in the log", async () => {
  await using r = await rig(RING);
  await bury(r.mq, 1, "\0".repeat(1000));
  await outliveRetention(r);
  assert.equal((await r.mq.status()).held.bytes, 256 + 1 + 6000);
});

test("timers fire in a store that they alone fill, which then takes sends again", async () => {
  await using r = await rig(RING);
  for (let n = 0; n < 12; n++) await r.mq.send("t", randomBytes(MIB / 4), { delay: "1h" });
  using warnings = captureWarnings();
  await r.restart({ maxSize: "2MiB" });
  await assert.rejects(r.mq.send("t", "x"), { code: "store_full" });
  assert.ok(warnings.lines.some((line) => /^Delayed and prepared.*raise maxSize/.test(line)));
  r.skip(HOUR);
  await advanceUntil(r, async () => (await r.mq.status()).held.delayed === 0);
  assert.equal((await r.mq.send("t", "x")).offset, 12);
});
