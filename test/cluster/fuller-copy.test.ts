import assert from "node:assert/strict";
import { test } from "node:test";
import {
  fullerThanLeader,
  hasHeardEnough,
  makeWay,
  surplusOf,
  tipOf,
} from "../../src/cluster/replication/fuller-copy.ts";

/** Epochs are written as `a0 b100`: each one's tag, and where it starts. */
function copy(epochs, end, acknowledged = 0) {
  return {
    epochs: epochs.split(" ").map((each, index) => [index, each[0], Number(each.slice(1))]),
    end,
    acknowledged,
  };
}

for (const [name, own, other, surplus] of [
  ["the same log", copy("a0", 100, 100), copy("a0", 100, 100), undefined],
  ["a shorter log", copy("a0", 100), copy("a0", 50, 50), undefined],
  ["a longer tail", copy("a0", 100, 100), copy("a0", 150, 100), "in doubt"],
  ["acknowledged writes beyond its end", copy("a0", 100), copy("a0", 150, 120), "acknowledged"],
  ["a later leader that cut its tail", copy("a0", 100, 80), copy("a0 b90", 95), "in doubt"],
  ["a tail that its own later leader cut", copy("a0 b90", 95), copy("a0", 200, 90), undefined],
  ["a rival epoch that was never acknowledged", copy("a0 b90", 95), copy("a0 c90", 200, 90), undefined],
  ["a rival epoch that was", copy("a0 b90", 95), copy("a0 c90", 200, 150), "acknowledged"],
  [
    "a log that lacks what it knows was acknowledged",
    copy("a0", 100, 100),
    copy("a0 b90", 200, 150),
    undefined,
  ],
  ["a log so much later that they share no epoch", copy("a0", 100), copy("z900", 1000, 950), "acknowledged"],
]) {
  test(`a copy that is compared with ${name}`, () => assert.equal(surplusOf(own, other), surplus));
}

test("a fuller copy that is not in sync takes this one's place, unless writes are known to be missing", () => {
  const own = copy("a0", 100);
  const inSyncAfter = (inSync, other) =>
    makeWay({ replicas: [1, 2, 3], inSync }, 1, own, new Map([[3, other]]))?.inSync;
  assert.equal(inSyncAfter([1, 2], own), undefined);
  assert.deepEqual(inSyncAfter([1, 2, 3], copy("a0", 150)), [2, 3]);
  assert.deepEqual(inSyncAfter([1, 2], copy("a0", 150)), [2, 3]);
  assert.deepEqual(inSyncAfter([1, 2], copy("a0", 150, 150)), [2], "only broker 2 surely has them all");
  assert.deepEqual(inSyncAfter([1], copy("a0", 150, 150)), [3]);
});

test("a copy leads only once it has heard from one in sync, or from all that run", () => {
  const heard = (minInSync, running, ...brokers) =>
    hasHeardEnough({ inSync: [1, 2] }, minInSync, new Map(brokers.map((id) => [id, copy("a0", 1)])), running);
  assert.deepEqual([heard(2, 0), heard(2, 2, 3), heard(1, 1)], [false, false, false]);
  assert.deepEqual([heard(2, 2, 2), heard(2, 1, 3), heard(1, 0)], [true, true, true]);
});

test("of the brokers that refuse a shard's leader, the one with the latest writes is named first", () => {
  const refusing = (shard, epoch, end) => ({ fuller: [{ shard, epoch, end }] });
  const copies = [{}, refusing(0, 2, 900), refusing(0, 3, 400), refusing(0, 3, 500), refusing(1, 9, 999)];
  const cluster = { brokers: new Map(copies.map((each, index) => [index + 1, each])) };
  assert.deepEqual(fullerThanLeader(cluster, 0, 1), [4, 3, 2]);
  assert.deepEqual(fullerThanLeader(cluster, 0, 4), [3, 2]);
  assert.deepEqual(fullerThanLeader(cluster, 0, null), []);
  assert.deepEqual(tipOf(copy("a0 b100 c200", 200)), { epoch: 1, end: 200 });
});
