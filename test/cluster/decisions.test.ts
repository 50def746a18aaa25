import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { decide } from "../../src/cluster/decisions.ts";
import { InSync, TICKS_TO_LAG } from "../../src/cluster/replication/in-sync.ts";

const range = (count) => Array.from({ length: count }, (_, index) => index);

function clusterOf(brokers, shards) {
  const registration = { sound: range(shards), stopping: false };
  const state = {
    config: { shards, replicas: 3, minInSync: 2 },
    brokers: new Map(range(brokers).map((id) => [id, registration])),
    shards: new Map(),
    reassignments: new Map(),
    wantsPreferred: false,
    revive: (id) => state.brokers.set(id, registration),
    control() {
      const changes = decide(state);
      for (const [id, shard] of changes) state.shards.set(id, shard);
      assert.equal(decide(state).size, 0, "one turn is enough");
      return changes;
    },
    /** What the leaders do. */
    catchUp() {
      for (const [id, shard] of state.shards) {
        const joined =
          shard.leader === null ? [] : shard.replicas.filter((broker) => state.brokers.has(broker));
        state.shards.set(id, { ...shard, inSync: [...new Set([...shard.inSync, ...joined])] });
      }
    },
  };
  state.control();
  state.catchUp();
  return state;
}

function spread(cluster, brokersOf) {
  const all = [...cluster.shards.values()].flatMap(brokersOf);
  const counts = [...cluster.brokers.keys()].map((id) => all.filter((broker) => broker === id).length);
  return [Math.min(...counts), Math.max(...counts)];
}

test("1,000 shards are placed evenly on 100 brokers", () => {
  const cluster = clusterOf(100, 1000);
  assert.deepEqual(
    spread(cluster, ({ leader }) => [leader]),
    [10, 10],
  );
  const [fewest, most] = spread(cluster, ({ replicas }) => replicas);
  assert.ok(fewest >= 29 && most <= 31, `${fewest} to ${most} copies`);
  assert.ok([...cluster.shards.values()].every(({ replicas }) => new Set(replicas).size === 3));
});

test("a failure moves only the failed broker's leaderships, each to another broker, and an election takes them back", () => {
  const cluster = clusterOf(100, 1000);
  const before = new Map(cluster.shards);
  cluster.brokers.delete(42);
  const changes = cluster.control();
  assert.deepEqual(
    [...changes.keys()],
    [...before.keys()].filter((id) => before.get(id).replicas.includes(42)),
  );
  for (const [id, shard] of changes) {
    const was = before.get(id);
    assert.deepEqual(
      [shard.replicas, shard.inSync],
      [was.replicas, was.inSync.filter((broker) => broker !== 42)],
    );
    assert.deepEqual(
      [shard.leader !== was.leader, shard.epoch - was.epoch],
      was.leader === 42 ? [true, 1] : [false, 0],
    );
  }
  assert.deepEqual(
    spread(cluster, ({ leader }) => [leader]),
    [10, 11],
  );

  cluster.revive(42);
  cluster.wantsPreferred = true;
  assert.equal(cluster.control().size, 0, "it is not in sync yet");
  cluster.catchUp();
  assert.equal(cluster.control().size, 10);
  assert.deepEqual(
    spread(cluster, ({ leader }) => [leader]),
    [10, 10],
  );
});

test("new shards go to new brokers, and move no other", () => {
  const cluster = clusterOf(6, 12);
  for (const id of [6, 7, 8]) cluster.revive(id);
  cluster.config.shards = 18;
  assert.deepEqual([...cluster.control().keys()], [12, 13, 14, 15, 16, 17]);
  const added = [...cluster.shards.values()].slice(12);
  assert.deepEqual(
    added.map(({ leader }) => leader),
    [6, 7, 8, 6, 7, 8],
  );
  assert.ok(spread(cluster, ({ replicas }) => replicas).every((count) => Math.abs(count - 6) <= 1));
});

test("whatever happens, only a running copy that was in sync leads, and the set keeps its minimum", () => {
  const broker = fc.nat(5);
  const event = fc.oneof(
    broker.map((id) => (cluster) => cluster.brokers.delete(id)),
    broker.map((id) => (cluster) => cluster.revive(id)),
    fc.constant((cluster) => cluster.catchUp()),
    fc.boolean().map((wanted) => (cluster) => Object.assign(cluster, { wantsPreferred: wanted })),
    fc.tuple(fc.nat(3), fc.uniqueArray(broker, { minLength: 2, maxLength: 4 })).map(
      ([shard, replicas]) =>
        (cluster) =>
          cluster.reassignments.set(shard, { replicas }),
    ),
  );
  const holds = (events) => {
    const cluster = clusterOf(6, 4);
    for (const happen of events) {
      happen(cluster);
      const before = new Map(cluster.shards);
      cluster.control();
      for (const [id, { leader, epoch, inSync, replicas }] of cluster.shards) {
        const was = before.get(id);
        assert.ok(
          inSync.length >= 2 && inSync.every((each) => was.inSync.includes(each) && replicas.includes(each)),
        );
        const running = inSync.filter((each) => cluster.brokers.has(each));
        assert.ok(leader === null ? running.length === 0 : running.includes(leader));
        assert.equal(epoch, was.epoch + Number(leader !== was.leader));
      }
    }
  };
  fc.assert(fc.property(fc.array(event, { maxLength: 40, size: "max" }), holds), { seed: 7, numRuns: 200 });
});

test("a leader waits for a follower from the moment it may be in ZooKeeper's set, until it surely is not", () => {
  const followers = new InSync(1, 100);
  followers.noteState({ inSync: [1, 2], revision: 5 }, 2);
  followers.noteFetch(2, 300, 0, 300);
  followers.noteFetch(3, 100, 0, 100);
  assert.equal(followers.admit(3, 0), undefined, "it lacks this term's first record");
  followers.noteFetch(3, 200, 0, 300);
  assert.equal(followers.copiedTo, 300);
  assert.equal(followers.admit(3, 300), undefined, "it lacks acknowledged writes");
  assert.equal(followers.copiedTo, 200);
  followers.noteFetch(3, 300, 0, 300);
  assert.deepEqual(followers.admit(3, 300), [1, 2, 3]);

  for (let tick = 0; tick <= TICKS_TO_LAG; tick++) {
    followers.noteFetch(2, 400, 0, 400);
    followers.tick();
  }
  followers.noteState({ inSync: [1, 2], revision: 5 }, 2);
  assert.deepEqual([followers.copiedTo, followers.shrunk], [300, [1, 2]]);
  followers.noteState({ inSync: [1, 2], revision: 6 }, 2);
  assert.deepEqual([followers.copiedTo, followers.shrunk], [400, undefined]);
});
