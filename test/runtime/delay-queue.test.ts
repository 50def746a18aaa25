import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { DelayQueue } from "../../src/runtime/delay-queue.ts";

const step = fc.record({ kind: fc.constantFrom("add", "add", "add", "remove", "poll"), value: fc.nat(40) });

test("a delay queue agrees with a stably sorted list", () => {
  const property = fc.property(fc.array(step, { maxLength: 150, size: "max" }), (steps) => {
    const queue = new DelayQueue();
    const everAdded = [];
    let model = [];
    for (const [item, { kind, value }] of steps.entries()) {
      if (kind === "add") {
        everAdded.push(queue.add(item, value));
        model = [...model, { item, dueMs: value }].sort((a, b) => a.dueMs - b.dueMs);
      } else if (kind === "poll") {
        assert.equal(queue.poll(value), model[0]?.dueMs <= value ? model.shift().item : undefined);
      } else if (everAdded.length > 0) {
        // It may have left already.
        const delayed = everAdded[value % everAdded.length];
        queue.remove(delayed);
        model = model.filter((entry) => entry.item !== delayed.item);
      }
      assert.deepEqual([queue.size, queue.nextDueMs], [model.length, model[0]?.dueMs]);
    }
    for (const { item } of model) assert.equal(queue.poll(Infinity), item);
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test("removing an item of another delay queue changes neither", () => {
  const [ours, theirs] = [new DelayQueue(), new DelayQueue()];
  ours.add("ours", 1);
  ours.remove(theirs.add("theirs", 1));
  assert.deepEqual([ours.poll(1), theirs.poll(1)], ["ours", "theirs"]);
});
