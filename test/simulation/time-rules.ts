/** The times that the store gives out must be true, unless a step of the clock has lasted long enough to mislead it. */
import assert from "node:assert/strict";
import type { Sent } from "../../src/api/types.ts";
import { FOLLOW_AFTER_MS, type SimulatedClock } from "./simulated-clock.ts";

/** When the answer to a send arrives. */
export function checkTimes(clock: SimulatedClock, sentAtMs: number, sent: Sent, delayMs = 0): void {
  if (!clock.isTrustedSince(sentAtMs)) return;
  const { storedAt, dueAt } = sent;
  if (storedAt < sentAtMs || storedAt > clock.latestStamp)
    assert.fail(`A wrong store time: ${storedAt - sentAtMs} ms from the send`);
  // A timer can be due before those that have fired only once their run has ended and the format has risen.
  const latestMs = clock.isTrustedSince(sentAtMs - FOLLOW_AFTER_MS) ? clock.trueNow : clock.latestBelieved;
  if (dueAt !== undefined && (dueAt < sentAtMs + delayMs || dueAt > latestMs + delayMs))
    assert.fail(`A wrong due time: ${dueAt - sentAtMs} ms from a send with a delay of ${delayMs}`);
}
