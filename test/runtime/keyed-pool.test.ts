import assert from "node:assert/strict";
import { test } from "node:test";
import { KeyedPool } from "../../src/runtime/keyed-pool.ts";

test("a keyed pool creates once per key, until the key is removed", () => {
  let created = 0;
  const pool = new KeyedPool(() => created++);
  assert.equal(pool.get("a"), undefined);
  assert.deepEqual(
    ["a", "b", "a", "b"].map((key) => pool.getOrCreate(key)),
    [0, 1, 0, 1],
  );
  assert.deepEqual([pool.remove("a"), pool.remove("a"), pool.size], [0, undefined, 1]);
  assert.equal(pool.getOrCreate("a"), 2);
});

test("a creation that throws leaves no entry, and is tried again", () => {
  const outcomes = ["not JSON", "7"];
  const pool = new KeyedPool(() => JSON.parse(outcomes.shift()));
  assert.throws(() => pool.getOrCreate("a"), SyntaxError);
  assert.deepEqual([pool.size, pool.getOrCreate("a")], [0, 7]);
});
