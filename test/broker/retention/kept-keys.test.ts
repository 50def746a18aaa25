/** A topic's own `dedupWindow` holds whatever its retention, and gives the disk back when it ends. */
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { isRepeat } from "../../../src/api/repeats.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { test } from "../groups/support.ts";
import { archiveOf, filesWith, MINUTE, retireAll, texts } from "./support.ts";

const BRIEF = { retention: "1s", dedupWindow: "10h", dedupBy: "key" };
const send = (r, body, options) => r.mq.send("t", body, { idempotencyKey: "k", ...options });

for (const [kind, sendFirst] of Object.entries({
  "a message": (r) => send(r, "secret"),
  "a delayed message": async (r) => {
    const sent = await send(r, "secret", { delay: 1000 });
    r.skip(1000);
    await r.mq.services.timers.catchUp();
    return sent;
  },
  "a committed message": async (r) => {
    const sent = await send(r, "secret", { prepare: true });
    await r.mq.commit(sent.id);
    return sent;
  },
})) {
  test(`the key of ${kind} outlives its retention, the archive and a restart, until its window ends`, async () => {
    await using r = await rig({ dedupWindow: "1m" });
    await r.mq.putTopic("t", BRIEF);
    const first = await sendFirst(r);
    for (let round = 0; round < 2; round++) {
      r.skip(2 * HOUR);
      await retireAll(r);
      await r.restart();
      assert.deepEqual([await send(r, "again"), await texts(r.mq)], [first, []]);
    }
    r.skip(6 * HOUR);
    await r.mq.clean();
    assert.equal((await archiveOf(r.mq)).files, 0);
    assert.equal(isRepeat(await send(r, "again")), false);
  });
}

test("the key of a batch outlives its retention", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", BRIEF);
  const sendBatch = () => r.mq.sendBatch("t", [{ body: "a" }, { body: "b" }], { idempotencyKey: "k" });
  const first = await sendBatch();
  r.skip(MINUTE);
  await retireAll(r);
  assert.deepEqual(await sendBatch(), first);
});

test("a value that is kept for its key stays deleted under compact", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { ...BRIEF, compact: true });
  const first = await send(r, "value", { orderKey: "o" });
  await r.mq.send("t", "", { orderKey: "o" });
  r.skip(MINUTE);
  await retireAll(r);
  assert.deepEqual([await send(r, "again"), await texts(r.mq)], [first, []]);
});

for (const [name, remove] of Object.entries({
  erased: (mq) => mq.erase("t", { key: "user" }),
  purged: (mq) => mq.purge("t"),
  "of a deleted topic": (mq) => mq.deleteTopic("t").then(() => mq.putTopic("t", BRIEF)),
})) {
  test(`a message that is ${name} is not kept for its key`, async () => {
    await using r = await rig();
    await r.mq.putTopic("t", BRIEF);
    await send(r, "secret", { keys: ["user"] });
    r.skip(MINUTE);
    await retireAll(r);
    await remove(r.mq);
    await r.mq.clean();
    await r.restart();
    assert.equal(isRepeat(await send(r, "again")), false);
    await r.mq.close();
    assert.deepEqual(await filesWith(r.path, "secret"), []);
  });
}

const SMALL = { segmentSize: "64KiB", maxSize: "1MiB" };

/** Each is hidden a moment after it is sent. Gives the error that ended it, if one did. */
async function flood(r, count) {
  for (let n = 0; n < count; n++) {
    const error = await send(r, randomBytes(10_000), { idempotencyKey: `k${n}` }).then(
      () => undefined,
      (error) => error,
    );
    if (error) return error;
    r.skip(2000);
  }
}

test("a store that keys fill refuses sends, answers repeats, and has room once the window ends", async () => {
  await using r = await rig(SMALL);
  // It is the store's setting that decides.
  await r.mq.putTopic("t", { ...BRIEF, whenFull: "drop-oldest" });
  assert.equal((await flood(r, 300))?.code, "store_full");
  await r.mq.clean();
  assert.ok(isRepeat(await send(r, "again", { idempotencyKey: "k0" })));
  r.skip(10 * HOUR);
  await r.mq.clean();
  assert.equal(await flood(r, 20), undefined);
});

test("under drop-oldest, a full store gives up keys and goes on", async () => {
  await using r = await rig({ ...SMALL, whenFull: "drop-oldest" });
  await r.mq.putTopic("t", BRIEF);
  assert.equal(await flood(r, 300), undefined);
});

test("under drop-oldest, a full store drops delivered timers' request keys before any message", async () => {
  await using r = await rig({ ...SMALL, whenFull: "drop-oldest", maxHeld: "512KiB" });
  await r.mq.putTopic("t", { retention: "1d" });
  for (let n = 0; n < 30; n++)
    await r.mq.sendBatch("t", [{ body: randomBytes(10_000), delay: 1000 }], { requestKey: `request-${n}` });
  r.skip(1000);
  while ((await r.mq.topic("t")).messages < 30) await r.mq.services.timers.catchUp();
  let sent = 30;
  for (; r.mq.store.log.start === 0; sent++) await r.mq.send("t", randomBytes(10_000));
  await r.mq.clean();
  assert.equal((await r.mq.topic("t")).messages, sent);
});
