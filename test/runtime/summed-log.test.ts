import assert from "node:assert/strict";
import { test } from "node:test";
import { logger } from "../../src/runtime/logging.ts";
import { SummedLog } from "../../src/runtime/summed-log.ts";
import { ManualClock } from "../support/manual-clock.ts";
import { captureLog } from "../support/warnings.ts";

function start() {
  const clock = new ManualClock();
  const log = new SummedLog(logger("test"), clock);
  const note = (kind, subject) =>
    log.note({ level: "warn", template: "{kind} {subject}", properties: { kind, subject }, kind, subject });
  return { clock, log, note };
}

test("what is new is printed at once, and repeats are summed at the minute's end", async () => {
  using captured = captureLog();
  const { clock, note } = start();
  for (let count = 0; count < 1000; count++) note("a", "x");
  note("a", "y");
  assert.deepEqual(captured.lines, ["a x", "a y"]);
  await clock.advance(60_000);
  assert.equal(clock.pendingTimers, 0);
  note("a", "x");
  assert.deepEqual(captured.lines.slice(2), ["999 more like this within a minute. The last: a x", "a x"]);
});

test("a flood of one kind hides no other, and every occurrence is counted in few lines", () => {
  using captured = captureLog();
  const { log, note } = start();
  for (let count = 0; count < 10_000; count++) note("flood", `${count}`);
  note("rare", "x");
  assert.deepEqual([captured.lines.length, captured.lines.at(-1)], [21, "rare x"]);
  for (let count = 0; count < 10_000; count++) note(`kind-${count}`, "x");
  log.flush();
  const counts = captured.lines.map((line) => Number(/^\d+(?= more)/.exec(line)?.[0] ?? 1));
  assert.deepEqual([counts.length, counts.reduce((sum, count) => sum + count)], [241, 20_001]);
});
