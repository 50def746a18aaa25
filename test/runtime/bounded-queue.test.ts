import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { BoundedQueue } from "../../src/runtime/bounded-queue.ts";
import { ManualClock } from "../support/manual-clock.ts";

const BOUNDS = { maxCount: 3, maxBytes: 10 };

/** The same rules, on plain arrays. `answers` maps an item to what its offer resolved to. */
class Model {
  accepted = [];
  waiting = [];
  answers = new Map();

  get bytes() {
    return this.accepted.reduce((sum, { bytes }) => sum + bytes, 0);
  }

  admit() {
    for (let [next] = this.waiting; next; [next] = this.waiting) {
      const room = this.accepted.length < BOUNDS.maxCount && this.bytes + next.bytes <= BOUNDS.maxBytes;
      if (!room && this.accepted.length > 0) return;
      this.accepted.push(this.waiting.shift());
      this.answers.set(next.item, true);
    }
  }

  refuse(offer) {
    this.waiting = this.waiting.filter((other) => other !== offer);
    this.answers.set(offer.item, false);
  }

  offer(offer, nowMs) {
    this.waiting.push(offer);
    this.admit();
    this.expire(nowMs);
  }

  expire(nowMs) {
    for (const offer of this.waiting.toSorted((a, b) => a.dueMs - b.dueMs)) {
      if (offer.dueMs <= nowMs && this.waiting.includes(offer)) this.refuse(offer);
      this.admit();
    }
  }

  poll() {
    const first = this.accepted.shift();
    this.admit();
    return first?.item;
  }
}

const offerStep = fc.record({ bytes: fc.nat(12), timeoutMs: fc.constantFrom(1, 2, 5, Infinity) });
const step = fc.oneof(
  { weight: 15, arbitrary: offerStep },
  { weight: 8, arbitrary: fc.constant({ poll: true }) },
  { weight: 6, arbitrary: fc.record({ advanceMs: fc.nat(4) }) },
);

test("a bounded queue agrees with its model through offers, time-outs and polls", async () => {
  const property = fc.asyncProperty(fc.array(step, { maxLength: 50, size: "max" }), async (steps) => {
    const clock = new ManualClock();
    const queue = new BoundedQueue(BOUNDS, clock);
    const model = new Model();
    const answers = new Map();
    for (const [item, { bytes, timeoutMs, poll, advanceMs }] of steps.entries()) {
      if (poll) assert.equal(queue.poll(), model.poll());
      else if (advanceMs !== undefined) {
        await clock.advance(advanceMs);
        model.expire(clock.elapsed());
      } else {
        queue.offer(item, bytes, timeoutMs).then((taken) => answers.set(item, taken));
        model.offer({ item, bytes, dueMs: clock.elapsed() + timeoutMs }, clock.elapsed());
      }
      await Promise.resolve();
      assert.deepEqual(answers, model.answers);
      assert.equal(clock.pendingTimers, model.waiting.filter(({ dueMs }) => dueMs < Infinity).length);
    }
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});
