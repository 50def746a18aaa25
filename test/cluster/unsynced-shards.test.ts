import assert from "node:assert/strict";
import { test } from "node:test";
import { decide } from "../../src/cluster/decisions.ts";
import { unsyncedShards } from "../../src/cluster/unsynced-shards.ts";

const BROKERS = [1, 2, 3, 4];

/** Shard 0 is on brokers 1 to 3, and the controller has had its say. */
function unsyncedBrokers({ inSync, unchecked = [], stopping = [], target = undefined }) {
  const registrationOf = (id) => ({
    sound: unchecked.includes(id) ? [] : [0],
    stopping: stopping.includes(id),
  });
  const cluster = {
    config: { shards: 1, replicas: 3, minInSync: 2 },
    brokers: new Map(BROKERS.map((id) => [id, registrationOf(id)])),
    known: new Map(BROKERS.map((id) => [id, {}])),
    shards: new Map([[0, { replicas: [1, 2, 3], leader: 1, epoch: 1, inSync }]]),
    reassignments: new Map(target ? [[0, { replicas: target }]] : []),
    wantsPreferred: false,
  };
  const decided = { ...cluster, shards: new Map([...cluster.shards, ...decide(cluster)]) };
  return BROKERS.filter((id) => unsyncedShards(decided, id).includes(0));
}

for (const [title, scenario, expected] of [
  ["nobody is unsynced while every copy is in sync", { inSync: [1, 2, 3] }, []],
  ["a copy outside the in-sync set is unsynced, and only that", { inSync: [1, 2] }, [3]],
  ["a copy that the set names is unsynced until it is checked", { inSync: [1, 2], unchecked: [2] }, [2, 3]],
  ["a broker that is stopping is unsynced", { inSync: [1, 2, 3], stopping: [2] }, [2]],
  ["a new shard makes nobody unsynced", { inSync: [], unchecked: [1, 2, 3] }, []],
  ["a copy with nothing to copy from is not unsynced", { inSync: [1, 2], unchecked: [1, 2] }, [1, 2]],
  ["a copy that a move is making is not unsynced", { inSync: [1, 2, 3], target: [4, 2, 3] }, []],
  ["an old copy that is behind during a move is unsynced", { inSync: [1, 2], target: [4, 2, 3] }, [3]],
])
  test(title, () => assert.deepEqual(unsyncedBrokers(scenario), expected));
