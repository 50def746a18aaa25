import assert from "node:assert/strict";
import { test } from "node:test";
import { LruCache } from "../../src/runtime/lru-cache.ts";
import { Random } from "../simulation/random.ts";

test("a cache keeps the most recently used values that fit its limit, and always the newest", () => {
  for (let seed = 0; seed < 50; seed++) {
    const random = new Random(seed);
    const limit = random.below(30);
    const cache = new LruCache(limit);
    /** The least recently used first. */
    let kept = [];
    for (let step = 0; step < 300; step++) {
      const key = `k${random.below(10)}`;
      const found = kept.find((entry) => entry.key === key);
      kept = kept.filter((entry) => entry !== found);
      if (random.chance(0.5)) {
        assert.equal(cache.get(key), found?.value, `seed ${seed}, step ${step}`);
        if (found) kept.push(found);
        continue;
      }
      const weight = random.below(12);
      assert.equal(cache.set(key, step, weight), step);
      kept.push({ key, value: step, weight });
      while (kept.length > 1 && kept.reduce((sum, entry) => sum + entry.weight, 0) > limit) kept.shift();
    }
  }
});
