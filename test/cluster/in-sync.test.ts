import assert from "node:assert/strict";
import { test } from "node:test";
import { InSync, TICKS_TO_LAG } from "../../src/cluster/replication/in-sync.ts";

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
