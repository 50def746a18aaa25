import assert from "node:assert/strict";
import { test } from "node:test";
import { PATIENT } from "../support/server.ts";
import { simulate, Tally } from "./simulation.ts";

test("power cuts in every mode lose nothing that was promised, and invent nothing", PATIENT, async () => {
  const tally = new Tally();
  for (let seed = 0; seed < 16; seed++) await simulate(seed, { powerCuts: 25, tally });
  for (const [name, count] of Object.entries(tally)) assert.ok(count > 0, `the run had no ${name}`);
});

test("a seed replays the same calls", PATIENT, async () => {
  const traces = [[], []];
  for (const lines of traces) await simulate(5, { powerCuts: 10, trace: (line) => lines.push(line) });
  assert.ok(traces[0].length > 100);
  assert.deepEqual(traces[0], traces[1]);
});

const FLUSHES = {
  "a segment": (call, path) => call !== "syncDirectory" && path.includes("commitlog/"),
  "the log's directory": (call, path) => call === "syncDirectory" && path.endsWith("commitlog"),
  "the store's directory": (call, path) => call === "syncDirectory" && path === "/data",
};

for (const [name, skipsFlush] of Object.entries(FLUSHES)) {
  test(`with the flush of ${name} taken out, the simulation finds the loss`, PATIENT, async () => {
    await assert.rejects(async () => {
      for (let seed = 0; seed < 20; seed++) await simulate(seed, { powerCuts: 25, skipsFlush });
    }, /Seed \d+ failed: .*(Lost|missing|damaged|gone|bytes long)/);
  });
}

test(
  "with the flush of appends taken out, every seed fails, some on the model's own count",
  PATIENT,
  async () => {
    const skipsFlush = (call, path) => call === "msync" && path.includes("commitlog/");
    const failures = [];
    for (let seed = 0; seed < 80; seed += 4)
      await simulate(seed, { powerCuts: 25, skipsFlush }).catch((error) => failures.push(error.message));
    assert.equal(failures.length, 20);
    assert.match(failures.join("\n"), /failed: Lost a write/);
  },
);
