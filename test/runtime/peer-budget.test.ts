import assert from "node:assert/strict";
import { test } from "node:test";
import { PeerBudget, Share } from "../../src/runtime/peer-budget.ts";
import { KIB } from "../../src/runtime/units.ts";
import { ManualClock } from "../support/manual-clock.ts";

const { signal } = new AbortController();

/** A budget of 100 bytes, held in equal parts by peers with these names. */
function heldBy(...names) {
  const clock = new ManualClock();
  const budget = new PeerBudget(100, clock);
  const cut = [];
  const shares = names.map((name) => {
    const share = new Share();
    assert.ok(budget.take(share, 100 / names.length));
    budget.watch(share, () => cut.push(name));
    return share;
  });
  return { clock, budget, cut, shares };
}

test("a peer that trickles is cut off when its room is needed, and one that moves is not", async () => {
  const { clock, budget, cut, shares } = heldBy("moves", "trickles");
  assert.equal(budget.take(new Share(), 50), false);
  for (let step = 0; step < 20; step++) {
    await clock.advance(500);
    budget.noteProgress(shares[0], 16 * KIB);
    budget.noteProgress(shares[1], 1);
  }
  assert.deepEqual(cut, []);
  assert.deepEqual([budget.take(new Share(), 50), budget.take(new Share(), 50)], [true, false]);
  assert.deepEqual([cut, budget.usedBytes], [["trickles"], 100]);
});

test("a pause of the whole process makes no peer count as stalled", async () => {
  const { clock, budget, cut } = heldBy("a");
  clock.skip(60_000);
  await clock.advance(0);
  assert.deepEqual([budget.take(new Share(), 1), cut], [false, []]);
});

test("stalled peers need no timer", async () => {
  const { clock } = heldBy("a");
  await clock.advance(2000);
  assert.equal(clock.pendingTimers, 0);
});

test("waiters are let in newest and oldest by turns, and refused after 30 s", async () => {
  const { clock, budget } = heldBy("stalls");
  const outcomes = [];
  for (const name of ["a", "b", "c", "d"]) {
    budget.wait(new Share(), 33, signal).then(
      () => outcomes.push(name),
      (error) => outcomes.push(`${name} ${error.code}`),
    );
  }
  await clock.advance(30_000);
  assert.deepEqual([outcomes, budget.usedBytes], [["d", "a", "c", "b overloaded"], 99]);
});

test("bytes that cannot be refused cut nobody off until twice the limit", () => {
  const { budget, cut } = heldBy("a", "b");
  budget.force(new Share(), 100);
  assert.deepEqual(cut, []);
  budget.force(new Share(), 1);
  assert.deepEqual([cut, budget.usedBytes], [["a"], 151]);
});
