import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { COPIES_AT_ONCE } from "../../src/cluster/moves.ts";
import { PATIENT } from "../support/server.ts";
import { Model, REPLACE_AFTER_S, range, SETTLE_S } from "./model.ts";

const HOUR_S = 3600;
const leaders = ({ leader }) => [leader];
const copies = ({ replicas }) => replicas;
const inThreeZones = () => new Model(100, 1000, (id) => `zone-${id % 3}`);
const zoneCounts = (model) =>
  new Set([...model.shards.values()].map(({ replicas }) => new Set(replicas.map(model.zoneOf)).size));
const shardsOn = (model, broker) =>
  [...model.shards].flatMap(([id, { replicas }]) => (replicas.includes(broker) ? id : []));
const copiedShards = (model) => model.copied.map(({ shard }) => shard).sort((a, b) => a - b);

function assertEven([fewest, most], slack) {
  assert.ok(most - fewest <= slack, `from ${fewest} to ${most}`);
}

test("1,000 shards are placed evenly on 100 brokers, and then nothing moves", PATIENT, () => {
  const model = new Model(100, 1000);
  model.run(10 * SETTLE_S);
  assert.deepEqual(model.spread(leaders), [10, 10]);
  assert.deepEqual(model.spread(copies), [30, 30]);
  assert.ok(model.isWhole && model.copied.length <= 10, `${model.copied.length} copies were made`);
});

test(
  "a broker that is briefly away loses only its leaderships, and gets them back by itself",
  PATIENT,
  () => {
    const model = inThreeZones();
    model.run(10 * SETTLE_S);
    model.startCounting();
    const led = model.spread(leaders, [42])[0];
    model.stop(42);
    model.run(REPLACE_AFTER_S - SETTLE_S);
    assertEven(model.spread(leaders), 2);
    model.start(42);
    model.run(SETTLE_S - 1);
    assert.equal(model.leaderChanges, led, "it is not steady yet");
    model.run(SETTLE_S);
    assert.deepEqual([model.isWhole, model.leaderChanges, model.copied], [true, 2 * led, []]);
  },
);

test("healing copies only the lost broker's shards, within its zone and a few at a time", PATIENT, () => {
  const model = inThreeZones();
  model.run(10 * SETTLE_S);
  model.startCounting();
  const lost = shardsOn(model, 42);
  model.stop(42);
  model.run(REPLACE_AFTER_S + 10 * SETTLE_S);
  assert.deepEqual(copiedShards(model), lost);
  assert.deepEqual([model.isWhole, zoneCounts(model)], [true, new Set([3])]);
  assert.ok(model.busiest <= COPIES_AT_ONCE);
  assertEven(model.spread(leaders), 2);
});

test("losing a zone loses no shard, and its return spreads them over three zones again", PATIENT, () => {
  const model = inThreeZones();
  model.run(10 * SETTLE_S);
  model.startCounting();
  const zone = range(100, 1).filter((id) => id % 3 === 1);
  for (const id of zone) model.stop(id);
  model.control();
  for (const { leader, inSync } of model.shards.values())
    assert.ok(leader !== null && inSync.filter((each) => model.brokers.has(each)).length === 2);
  model.run(REPLACE_AFTER_S + 10 * SETTLE_S);
  assert.deepEqual([model.isWhole, copiedShards(model)], [true, range(1000)]);
  model.startCounting();
  for (const id of zone) model.start(id);
  model.run(20 * SETTLE_S);
  assert.deepEqual([model.isWhole, zoneCounts(model)], [true, new Set([3])]);
  assert.ok(model.copied.length <= 1020, `${model.copied.length} copies were made`);
  assertEven(model.spread(copies), 2);
});

for (const [upS, awayS, mostReturns] of [
  [5, 5, 0],
  [60, 20, 1],
  [300, 300, 4],
]) {
  test(
    `a broker that runs for ${upS} s and is away for ${awayS} s, again and again, causes no storm`,
    PATIENT,
    () => {
      const model = inThreeZones();
      model.run(10 * SETTLE_S);
      model.startCounting();
      const led = model.spread(leaders, [42])[0];
      for (let flaps = 0; flaps < Math.min(20, HOUR_S / (upS + awayS)); flaps++) {
        model.stop(42);
        model.run(awayS);
        model.start(42);
        model.run(upS);
      }
      assert.deepEqual([model.copied, model.leaderChanges], [[], led * (1 + 2 * mostReturns)]);
    },
  );
}

test(
  "a new broker is given its share and no more is moved, and a drain moves just that share again",
  PATIENT,
  () => {
    const model = inThreeZones();
    model.run(10 * SETTLE_S);
    model.startCounting();
    model.start(101);
    model.run(10 * SETTLE_S);
    const share = shardsOn(model, 101);
    assert.deepEqual([share.length, copiedShards(model), model.isWhole], [29, share, true]);
    assertEven(model.spread(leaders), 2);
    model.startCounting();
    model.known.get(101).draining = true;
    model.run(10 * SETTLE_S);
    assert.deepEqual([shardsOn(model, 101), copiedShards(model), model.isWhole], [[], share, true]);
  },
);

test("with replace-after never, or with no other broker, a lost copy stays where it was", PATIENT, () => {
  for (const [brokers, replaceAfterS] of [
    [5, Infinity],
    [3, REPLACE_AFTER_S],
  ]) {
    const model = Object.assign(new Model(brokers, 5), { replaceAfterS });
    model.stop(1);
    model.run(HOUR_S);
    assert.deepEqual([model.copied, model.reassignments.size], [[], 0]);
  }
});

test("a shard that was placed by hand stays there until a broker is added", PATIENT, () => {
  const model = new Model(4, 4);
  for (const id of range(4)) model.reassignments.set(id, { replicas: [1, 2, 3], pinnedUpTo: 4 });
  model.run(HOUR_S);
  assert.deepEqual([shardsOn(model, 4), model.spread(leaders, [1])], [[], [4, 4]]);
  model.stop(3);
  model.run(HOUR_S);
  model.start(3);
  model.run(HOUR_S);
  assert.ok(
    [...model.shards.values()].every(({ replicas }) => replicas.join() === "1,2,4"),
    "healed, and no more",
  );
  model.start(5);
  model.run(HOUR_S);
  assert.deepEqual(model.spread(copies), [2, 3]);
});

test("a broker whose copies never come in sync holds up no healing of other shards", PATIENT, () => {
  const model = new Model(5, 20);
  model.broken.add(6);
  model.start(6);
  model.run(2 * SETTLE_S);
  const stuck = [...model.reassignments.keys()];
  model.stop(1);
  model.run(2 * REPLACE_AFTER_S);
  assert.equal(stuck.length, COPIES_AT_ONCE);
  assert.deepEqual([...model.reassignments.keys()], stuck);
  assert.ok(shardsOn(model, 1).every((id) => stuck.includes(id)));
});

test("while a broker of release 0.1 runs, no leader returns and nothing is balanced", PATIENT, () => {
  const model = new Model(3, 6);
  model.brokers.get(2).format = undefined;
  model.stop(1);
  model.run(5);
  model.startCounting();
  for (const id of [1, 4]) model.start(id);
  model.run(HOUR_S);
  assert.deepEqual([model.copied, model.leaderChanges], [[], 0]);
});

test("new shards go to new brokers, and move no other", PATIENT, () => {
  const model = new Model(6, 12);
  const before = new Map(model.shards);
  for (const id of [7, 8, 9]) model.start(id);
  model.config.shards = 18;
  model.control();
  assert.deepEqual(new Map([...model.shards].slice(0, 12)), before);
  assert.deepEqual([...model.shards.values()].slice(12).flatMap(leaders), [7, 8, 9, 7, 8, 9]);
  assertEven(model.spread(copies), 2);
});

test("a leader of release 0.1 is replaced at once, since it cannot hand over", PATIENT, () => {
  const model = new Model(3, 1);
  model.brokers.get(1).format = undefined;
  model.reassignments.set(0, { replicas: [2, 1, 3] });
  model.control();
  model.wantsPreferred = true;
  model.control();
  assert.deepEqual([model.shards.get(0).leader, model.shards.get(0).successor], [2, undefined]);
});

test(
  "whatever happens, the model's rules hold, and the cluster becomes whole once its brokers are back",
  PATIENT,
  () => {
    const broker = fc.integer({ min: 1, max: 7 });
    const event = fc.oneof(
      broker.map((id) => (model) => model.stop(id)),
      broker.map((id) => (model) => model.start(id)),
      fc
        .constantFrom(1, 2, 5, SETTLE_S, REPLACE_AFTER_S + 20)
        .map((seconds) => (model) => model.run(seconds)),
      fc.constant((model) => Object.assign(model, { wantsPreferred: true })),
      fc
        .integer({ min: 5, max: 6 })
        .map((id) => (model) => Object.assign(model.known.get(id), { draining: true })),
      fc.tuple(fc.nat(3), fc.uniqueArray(fc.integer({ min: 1, max: 6 }), { minLength: 3, maxLength: 3 })).map(
        ([shard, replicas]) =>
          (model) =>
            model.reassignments.set(shard, { replicas }),
      ),
    );
    const holds = (events) => {
      const model = new Model(6, 4, (id) => `zone-${id % 3}`);
      for (const happen of events) {
        happen(model);
        model.control();
      }
      for (const id of model.known.keys()) model.start(id);
      model.run(HOUR_S / 2);
      assert.deepEqual([model.isWhole, model.reassignments.size, zoneCounts(model)], [true, 0, new Set([3])]);
      for (const [id, { draining }] of model.known) assert.ok(!draining || shardsOn(model, id).length === 0);
    };
    const events = fc.array(event, { maxLength: 30, size: "max" });
    fc.assert(fc.property(events, holds), { seed: 7, numRuns: 100 });
  },
);
