import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { realDisk } from "../../../src/store/disk/real-disk.ts";
import { Replica } from "../../../src/store/replication/replica.ts";
import { HOUR, rig } from "../../support/rig.ts";
import { PATIENT, scratchDir } from "../../support/server.ts";
import { openBroker } from "../../support/store.ts";
import { captureWarnings } from "../../support/warnings.ts";
import { flipBit } from "./derived-support.ts";
import { filesIn } from "./stores.ts";

const copies = { shard: 0, copiedTo: Number.POSITIVE_INFINITY, attach() {}, noteCommitted() {} };

/** Brings the follower in `directory` level with the leader's log and its last checkpoint. */
async function level({ mq, clock }, directory) {
  const { log, lineage, checkpointer } = mq.store;
  await using replica = await Replica.open(directory, { disk: realDisk, clock });
  await replica.follow({ ...lineage, segmentBytes: log.files.fileSize, start: log.start, end: log.end });
  while (replica.end < log.end) {
    const { path, baseOffset } = log.files.findByOffset(replica.end);
    await replica.append(readFileSync(path).subarray(replica.end - baseOffset, log.end - baseOffset));
  }
  await replica.keepUp(checkpointer.dispatched, log.start);
}

test(
  "a follower mends a damaged queue before it trims, and a damaged run before it merges",
  PATIENT,
  async () => {
    await using r = await rig({}, { copies });
    using follower = scratchDir();
    await r.fill(10);
    await r.mq.store.writer.padSegment();
    r.skip(2 * HOUR);
    await r.fill(30);
    await r.mq.store.checkpointer.checkpoint();
    await level(r, follower.path);
    const [queue] = filesIn(join(follower.path, "consumequeue/t"));
    const [run] = filesIn(join(follower.path, "keelmq/index"));
    flipBit(queue, 20 * 20, 0x80);
    flipBit(run, 14);
    await r.fill(30);
    await r.mq.store.checkpointer.checkpoint();
    await r.mq.clean();
    using warnings = captureWarnings();
    await level(r, follower.path);
    await using leader = await openBroker(follower.path, {}, { clock: r.clock, copies });
    assert.equal((await leader.read("t")).messages.length, 60);
    assert.equal((await leader.find("t", { key: "k20" })).messages.length, 2);
    assert.deepEqual(
      warnings.lines.map((line) => /\/\S+/.exec(line)[0]),
      [queue, run],
    );
  },
);

test(
  "a follower that joins after a trim mends nothing, and removes a deleted topic's files",
  PATIENT,
  async () => {
    await using r = await rig({}, { copies, queueFileBytes: 200 });
    using follower = scratchDir();
    await r.fill(25);
    await r.mq.store.writer.padSegment();
    r.skip(2 * HOUR);
    await r.fill(5);
    await r.fill(1, "gone");
    await r.mq.clean();
    using warnings = captureWarnings();
    await level(r, follower.path);
    assert.ok(existsSync(join(follower.path, "consumequeue/gone")));
    await r.mq.deleteTopic("gone");
    for (let round = 0; round < 2; round++) {
      await r.fill(5);
      await r.mq.store.checkpointer.checkpoint();
      await level(r, follower.path);
    }
    assert.ok(!existsSync(join(follower.path, "consumequeue/gone")));
    assert.deepEqual(warnings.lines, []);
  },
);
