import assert from "node:assert/strict";
import { test } from "node:test";
import { MIB } from "../../src/runtime/units.ts";
import { ColdReads } from "../../src/store/log/cold-reads.ts";
import { ManualClock } from "../support/manual-clock.ts";

const LOAD_MS = 10;

/** Gives each load's start time, position and length. */
async function loadsOf({ writersWait, unflushedBytes }, ...lengths) {
  const clock = new ManualClock();
  const startMs = clock.elapsed();
  const loads = [];
  const file = {
    load(position, length) {
      loads.push([clock.elapsed() - startMs, position / MIB, length / MIB]);
      return new Promise((resolve) => clock.after(LOAD_MS, resolve));
    },
  };
  const reads = new ColdReads({ flushedOffset: 0, maxOffset: unflushedBytes }, clock, writersWait);
  const all = Promise.all(lengths.map((length) => reads.load([{ file, position: 0, length: length * MIB }])));
  for (let ms = 0; ms < 100; ms++) await clock.advance(ms === 0 ? 0 : 1);
  await all;
  return loads;
}

test("while writers wait for a flush, a cold reader rests for as long as it has read", async () => {
  assert.deepEqual(await loadsOf({ writersWait: true, unflushedBytes: 1 }, 2.5), [
    [0, 0, 1],
    [20, 1, 1],
    [40, 2, 0.5],
  ]);
});

test("with no writer waiting it does not rest, and a large page does not hold up a small one", async () => {
  for (const quiet of [
    { writersWait: true, unflushedBytes: 0 },
    { writersWait: false, unflushedBytes: 1 },
  ])
    assert.deepEqual(await loadsOf(quiet, 2, 0.5), [
      [0, 0, 1],
      [10, 0, 0.5],
      [20, 1, 1],
    ]);
});
