import assert from "node:assert/strict";
import { HOUR, rig } from "../../support/rig.ts";
import { DAY, test } from "../groups/support.ts";
import { MINUTE, texts } from "./support.ts";

test("once a compacted topic's retention has grown, a superseded value stays for all of it", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { compact: true, retention: 0 });
  await r.mq.send("t", "old", { orderKey: "k" });
  await r.mq.clean();
  await r.mq.putTopic("t", { retention: "1h" });
  await r.mq.send("t", "new", { orderKey: "k" });
  await r.mq.clean();
  assert.deepEqual(await texts(r.mq), ["old", "new"]);
  r.skip(HOUR);
  await r.mq.clean();
  assert.deepEqual(await texts(r.mq), ["new"]);
});

test("an archive file that a wrong clock dated a year ahead still expires after its retention", async () => {
  await using r = await rig();
  await r.mq.putTopic("t", { retention: "1h" });
  // Messages that may be backdated do not expire early, so it takes an erasure to retire the log.
  const scrub = async () => {
    await r.mq.erase("other", { ids: [(await r.mq.send("other", "x")).id] });
    await r.mq.clean();
  };
  for (const [stepMs, body] of [
    [365 * DAY, "ahead"],
    [-365 * DAY, "back"],
  ]) {
    r.clock.set(r.clock.now() + stepMs);
    await r.restart();
    await r.mq.send("t", body);
  }
  await scrub();
  await r.mq.clean();
  r.skip(HOUR - MINUTE);
  await scrub();
  assert.deepEqual(await texts(r.mq), ["ahead", "back"]);
  r.skip(MINUTE);
  await r.mq.clean();
  assert.deepEqual(await texts(r.mq), []);
});

test("a segment that was ended while empty does not make the archive before it expire", async () => {
  await using r = await rig({ cleanBatch: 1 });
  await r.mq.putTopic("own", { retention: "1h" });
  await r.mq.putTopic("filler", { retention: 1 });
  await r.mq.send("own", "kept");
  await r.mq.send("t", "kept");
  await r.mq.send("filler", "f".repeat(r.mq.store.segmentBytes / 2));
  await r.mq.store.writer.padSegment();
  await r.mq.store.writer.padSegment();
  r.skip(2);
  await r.mq.clean();
  assert.ok(r.mq.store.log.start >= 2 * r.mq.store.segmentBytes);
  assert.deepEqual([await texts(r.mq, "own"), await texts(r.mq)], [["kept"], ["kept"]]);
});
