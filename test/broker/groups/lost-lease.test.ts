import assert from "node:assert/strict";
import { SimulatedDisk } from "../../simulation/simulated-disk.ts";
import { ManualClock } from "../../support/manual-clock.ts";
import { openBroker } from "../../support/store.ts";
import { settle, take, test } from "./support.ts";

const SEGMENT_BYTES = 4096;

test("a lease that is lost while the padding before it survives cannot be acknowledged", async () => {
  const start = (disk) =>
    openBroker("/data", { flush: "async", segmentSize: SEGMENT_BYTES }, { disk, clock: new ManualClock() });
  const disk = new SimulatedDisk(1);
  const before = await start(disk);
  const { log, flusher } = before.store;
  await before.putGroup("t", "g");
  const firstAt = log.end;
  await before.send("t", "");
  // It leaves room for the padding, and none for a lease.
  await before.send("t", "x".repeat(SEGMENT_BYTES - log.end - (log.end - firstAt) - 20));
  await flusher.flushAll();
  assert.equal(log.end, SEGMENT_BYTES - 20);
  const lost = await take(before);
  const next = disk.restart();
  const segment = await next.open(log.files.lastFile.path, "write");
  await segment.write(new Uint8Array(SEGMENT_BYTES), 0);
  await segment.close();

  await using mq = await start(next);
  assert.deepEqual(await settle(mq, "ack", lost), ["lease_lost", "lease_lost"]);
});
