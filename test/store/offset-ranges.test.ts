import assert from "node:assert/strict";
import { test } from "node:test";
import { OffsetRanges } from "../../src/store/queues/offset-ranges.ts";
import { Random } from "../simulation/random.ts";

const OFFSETS = Array.from({ length: 40 }, (_, offset) => offset);

/** Ranges that overlap, touch, are empty or reversed, and with them the same set as a predicate. */
function drawn(random) {
  const ranges = Array.from({ length: random.below(7) }, () => {
    const from = 1 + random.below(30);
    return [from, from - 1 + random.below(8)];
  });
  return [OffsetRanges.of(ranges), (offset) => ranges.some(([from, to]) => offset >= from && offset < to)];
}

function assertSame(set, has, seed) {
  const members = OFFSETS.filter(has);
  const bounds = OFFSETS.filter((offset) => has(offset) !== has(offset - 1));
  assert.deepEqual(
    [
      set.bounds,
      [...set].flat(),
      set.size,
      set.rangeCount,
      set.isEmpty,
      OFFSETS.filter((each) => set.has(each)),
    ],
    [bounds, bounds, members.length, bounds.length / 2, members.length === 0, members],
    `seed ${seed}`,
  );
}

test("ranges of offsets behave as sets do, and always have the fewest bounds", () => {
  for (let seed = 0; seed < 500; seed++) {
    const random = new Random(seed);
    const [[a, inA], [b, inB]] = [drawn(random), drawn(random)];
    const [from, to] = [random.below(39), random.below(39)];
    const isBetween = (offset) => offset >= from && offset < to;
    assertSame(a, inA, seed);
    assertSame(OffsetRanges.ofOffsets([...OFFSETS.filter(inA).reverse(), ...OFFSETS.filter(inA)]), inA, seed);
    assertSame(OffsetRanges.between(from, to), isBetween, seed);
    assertSame(a.union(b), (offset) => inA(offset) || inB(offset), seed);
    assertSame(a.minus(b), (offset) => inA(offset) && !inB(offset), seed);
    assertSame(a.within(from, to), (offset) => inA(offset) && isBetween(offset), seed);

    const endless = OffsetRanges.between(from, Infinity);
    assertSame(a.within(from, Infinity), (offset) => inA(offset) && offset >= from, seed);
    assertSame(a.minus(endless), (offset) => inA(offset) && offset < from, seed);
    assertSame(endless.minus(a).within(0, to), (offset) => isBetween(offset) && !inA(offset), seed);
    assert.deepEqual(endless.within(to, Infinity).bounds, [Math.max(from, to), Infinity], `seed ${seed}`);

    const start = OFFSETS.find((offset) => offset >= from && !inA(offset));
    const end = OFFSETS.find((offset) => offset > start && inA(offset)) ?? Infinity;
    assert.deepEqual(a.gapFrom(from), [start, end], `seed ${seed}`);
  }
});
