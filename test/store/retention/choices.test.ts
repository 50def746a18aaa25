import assert from "node:assert/strict";
import { test } from "node:test";
import { filesToMerge, prefixLengths } from "../../../src/store/retention/policy.ts";
import { Random } from "../../simulation/random.ts";

const total = (files, member) => files.reduce((sum, file) => sum + file[member], 0);

test("a merge takes sound neighbours within its limits, none of them over a quarter of the result", () => {
  let merges = 0;
  for (let seed = 0; seed < 2000; seed++) {
    const random = new Random(seed);
    const files = Array.from({ length: random.below(40) }, (_, index) => {
      const recordBytes = 1 + random.below(random.pick([10, 100, 100, 1000]));
      return { index, recordBytes, bytes: 1 + random.below(recordBytes), isSound: random.chance(0.95) };
    });
    const [largest, allowance] = [random.below(3000), random.below(2000)];
    const run = filesToMerge(files, ({ isSound }) => isSound, largest, allowance);
    if (run.length === 0) continue;
    merges++;
    const recordBytes = total(run, "recordBytes");
    assert.deepEqual(run, files.slice(run[0].index, run[0].index + run.length), `seed ${seed}`);
    assert.ok(run.length <= 16 && recordBytes <= largest && total(run, "bytes") <= allowance, `seed ${seed}`);
    assert.ok(
      run.every((file) => file.isSound && file.recordBytes <= recordBytes / 4),
      `seed ${seed}`,
    );
  }
  assert.ok(merges > 200, `${merges} merges`);
});

test("as small files keep coming, merges keep them few, and write each record only a few times", () => {
  const [count, largest] = [2000, 100_000];
  for (let seed = 0; seed < 5; seed++) {
    const random = new Random(seed);
    const files = [];
    const nextRun = () => filesToMerge(files, () => true, largest, Infinity);
    let writtenBytes = 0;
    for (let n = 0; n < count; n++) {
      const bytes = 1 + random.below(200);
      files.push({ bytes, recordBytes: bytes });
      for (let run = nextRun(); run.length > 0; run = nextRun()) {
        const merged = total(run, "bytes");
        files.splice(files.indexOf(run[0]), run.length, { bytes: merged, recordBytes: merged });
        writtenBytes += merged;
      }
      assert.ok(files.length <= 40, `seed ${seed}: ${files.length} files`);
    }
    assert.ok(writtenBytes <= 4 * total(files, "bytes"), `seed ${seed}`);
  }
});

test("the prefixes weighed are few, run from one segment to all, and end at the same segments as the log moves on", () => {
  assert.deepEqual(prefixLengths(7, 0), []);
  for (let seed = 0; seed < 1000; seed++) {
    const random = new Random(seed);
    const [first, sealed] = [random.below(5000), 1 + random.below(random.pick([4, 3000]))];
    const lengths = prefixLengths(first, sealed);
    assert.deepEqual([lengths[0], lengths.at(-1)], [1, sealed], `seed ${seed}`);
    assert.ok(
      lengths.every((length, at) => at === 0 || length > lengths[at - 1]),
      `seed ${seed}`,
    );
    assert.ok(lengths.length <= Math.log2(sealed) + 3, `seed ${seed}`);
    const later = prefixLengths(first + 1, sealed).map((length) => length + 1);
    assert.ok(
      lengths.slice(1, -1).every((length) => later.includes(length)),
      `seed ${seed}`,
    );
  }
});
