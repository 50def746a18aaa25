import assert from "node:assert/strict";
import { readdirSync, readFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import fc from "fast-check";
import { systemClock } from "../../../src/runtime/clock.ts";
import { realDisk } from "../../../src/store/disk/real-disk.ts";
import { KeyIndex } from "../../../src/store/lookup/key-index.ts";
import { idTerm, keyTerm } from "../../../src/store/lookup/terms.ts";
import { PATIENT, scratchDir } from "../../support/server.ts";
import { interceptedDisk } from "../../support/store.ts";

const NEVER = new AbortController().signal;
const add = (index, key, logOffset) => index.add("t", 0, new Map([["KEYS", key]]), logOffset);

async function offsetsOf(index, key, logOffset, limit) {
  const term = keyTerm("t", key);
  return (await index.find({ term, lastTerm: term, logOffset, limit })).map((hit) => hit.logOffset);
}

test("the hash and a run's bytes are fixed", async () => {
  assert.deepEqual(
    [keyTerm("t", "a"), keyTerm("orders", "zoë"), idTerm("C0FFEE")],
    [235726467348039, 245082546850687, 148034135998123],
  );
  using dir = scratchDir();
  const index = new KeyIndex(realDisk, systemClock, dir.path);
  add(index, "a", 1);
  add(index, "a", 256);
  await index.write(300);
  await index.close();
  const bytes = readFileSync(join(dir.path, "00000000000000000000-00000000000000000300.run"));
  assert.deepEqual(bytes.toString("hex").match(/.{1,32}/g), [
    "e0c8360b8bccea42000000000000f03f",
    "e0c8360b8bccea420000000000007040",
    "e0c8360b8bccea42000000000000f03f",
    "b78edec04b49583200000002b16b5f00",
  ]);
});

const step = fc.oneof(
  {
    weight: 3,
    arbitrary: fc.record({ add: fc.integer({ min: 1, max: 700 }), spread: fc.constantFrom(1, 7, 500) }),
  },
  { weight: 3, arbitrary: fc.constant("write") },
  fc.constantFrom("merge", "trim", "restart", "crash after a merge"),
);

test("the index agrees with a list through writes, merges, trims and restarts", PATIENT, async () => {
  const property = fc.asyncProperty(fc.array(step, { minLength: 15, maxLength: 30 }), async (steps) => {
    using dir = scratchDir();
    let dead = false;
    // Sources that outlive their merge are what a crash before its clean-up leaves.
    const disk = interceptedDisk((call, _, proceed) =>
      dead && call === "disk.remove" ? Promise.resolve() : proceed(),
    );
    let index = new KeyIndex(disk, systemClock, dir.path);
    const keys = [];
    let [start, written] = [0, 0];
    for (const action of steps) {
      for (let n = 0; n < (action.add ?? 0); n++) {
        keys.push(`k${(keys.length * 31) % action.spread}`);
        add(index, keys.at(-1), keys.length - 1);
      }
      if (action === "write") {
        written = keys.length;
        await index.write(written);
      }
      if (action === "trim") start = Math.ceil((start + written) / 2);
      dead = action === "crash after a merge";
      if (dead || action === "merge" || action === "trim") await index.compact(start, NEVER);
      if (dead || action === "restart") {
        dead = false;
        await index.close();
        index = new KeyIndex(disk, systemClock, dir.path);
        assert.ok(await index.load(start, { lastIndexed: written - 1 }));
        await index.tidy(false);
        for (let at = start; at < keys.length; at++) add(index, keys[at], at);
        const sizes = readdirSync(dir.path).map((name) => readFileSync(join(dir.path, name)).length);
        assert.equal(
          sizes.reduce((sum, size) => sum + size, 0),
          index.sizeBytes,
        );
      }
      for (const key of ["k0", "k3", "k499", "absent"]) {
        const from = key === "k3" ? Math.ceil((start + keys.length) / 2) : start;
        const expected = keys.flatMap((each, at) => (each === key && at >= from ? [at] : []));
        assert.deepEqual(await offsetsOf(index, key, from, 300), expected.slice(0, 300));
      }
    }
    await index.close();
  });
  await fc.assert(property, { seed: 20301, numRuns: 25 });
});

test("a hot key is paged in order, from memory and from runs merged in many chunks", PATIENT, async () => {
  using dir = scratchDir();
  const index = new KeyIndex(realDisk, systemClock, dir.path);
  for (let at = 0; at < 300_000; at++) {
    add(index, at % 2 ? `k${at}` : "hot", at);
    if (at === 100_000 || at === 200_000) await index.write(at);
  }
  await index.compact(0, NEVER);
  assert.equal(readdirSync(dir.path).length, 1);
  for (const from of [0, 99_900, 199_900, 250_000]) {
    const expected = Array.from({ length: 128 }, (_, n) => from + 2 * n);
    assert.deepEqual(await offsetsOf(index, "hot", from, 128), expected);
    assert.deepEqual(await offsetsOf(index, `k${from + 1}`, 0, 128), [from + 1]);
  }
  await index.close();
});

test("a cut run asks for a rebuild", async () => {
  using dir = scratchDir();
  const index = new KeyIndex(realDisk, systemClock, dir.path);
  for (let at = 0; at < 20; at++) {
    add(index, "a", at);
    if (at % 10 === 9) await index.write(at + 1);
  }
  await index.close();
  truncateSync(join(dir.path, readdirSync(dir.path).sort()[0]), 50);
  assert.equal(await new KeyIndex(realDisk, systemClock, dir.path).load(0, { lastIndexed: 19 }), false);
});
