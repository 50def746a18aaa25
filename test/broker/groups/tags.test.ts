import assert from "node:assert/strict";
import { tagCodeOf } from "../../../src/api/record/properties.ts";
import { ScanBudget, TagCounts } from "../../../src/broker/groups/tag-counts.ts";
import { Entries } from "../../../src/store/queues/entries.ts";
import { Visibility } from "../../../src/store/queues/visibility.ts";
import { rig } from "../../support/rig.ts";
import { warningsOf } from "../../support/warnings.ts";
import { crash, outliveRetention, take, test } from "./support.ts";

/** Every third entry has the tag `a`. None is archived, so counting them needs no reader. */
function countingQueue(maxOffset) {
  return {
    minOffset: 0,
    logMinOffset: 0,
    visibility: Visibility.ALL,
    maxOffset,
    entriesRead: 0,
    entries(offset, count) {
      const entries = new Entries();
      for (let at = offset; at < offset + Math.min(count, 1000); at++)
        entries.push(0, 100, tagCodeOf(at % 3 === 0 ? "a" : "b"));
      this.entriesRead += entries.count;
      return entries;
    },
  };
}

test("a backlog is read once, a budget at a time, and what is unread counts as matching", async () => {
  const queue = countingQueue(30_000);
  const counts = new TagCounts(undefined, ["a"]);
  const lagAfter = async (cursor, entries) => {
    queue.entriesRead = 0;
    await counts.catchUp(queue, cursor, new ScanBudget(entries));
    return [counts.ahead(queue, cursor), queue.entriesRead];
  };
  assert.deepEqual(await lagAfter(0, 12_288), [4096 + 17_712, 12_288]);
  assert.deepEqual(await lagAfter(0), [10_000, 17_712]);
  assert.deepEqual(await lagAfter(0), [10_000, 0]);
  queue.maxOffset += 30;
  assert.deepEqual(await lagAfter(12_000), [6010, 288 + 30]);
  assert.deepEqual(await lagAfter(3000), [9010, 27_030]);
  assert.equal(await counts.between(queue, 0, 30_000, new ScanBudget(12_288)), 4096 + 17_712);
});

test("calls that count at the same time count each message once", async () => {
  const queue = countingQueue(30_000);
  const counts = new TagCounts(undefined, ["a"]);
  await Promise.all([0, 0, 6000].map((cursor) => counts.catchUp(queue, cursor, new ScanBudget())));
  await counts.catchUp(queue, 6000, new ScanBudget());
  assert.equal(counts.ahead(queue, 6000), 8000);
});

test("workers that disagree on the tags are warned of once, and what they lose is counted", async () => {
  await using r = await rig();
  const warnings = await warningsOf(async () => {
    for (const tags of [["x", "y"], ["y", "x"], undefined, ["z"], ["y", "x"], ["z"]])
      await r.mq.putGroup("t", "g", { tags });
  });
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /g of t took the tags \["x", "y"\], and now takes the tags \["z"\]/);
  await r.mq.sendBatch(
    "t",
    ["x", "z", "y", "z"].map((tag) => ({ body: tag, tag, orderKey: "k" })),
  );
  await take(r.mq, { max: 9 });
  for (const restart of [() => {}, () => crash(r), () => r.restart()]) {
    await restart();
    const { lag, filtered } = await r.mq.group("t", "g");
    assert.deepEqual({ lag, filtered }, { lag: 2, filtered: 2 });
  }
});

test("messages that have expired leave the lag of a group with tags", async () => {
  await using r = await rig();
  await r.mq.putGroup("t", "g", { tags: ["a"] });
  await r.mq.send("t", "old", { tag: "a" });
  await r.fill(20);
  assert.equal((await r.mq.group("t", "g")).lag, 1);
  await outliveRetention(r);
  await r.mq.sendBatch(
    "t",
    ["a", "b", "a"].map((tag) => ({ body: tag, tag })),
  );
  assert.equal((await r.mq.group("t", "g")).lag, 2);
});
