import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { publish } from "../../bench/report.ts";
import { tableLines } from "../../bench/table.ts";

const contenders = [
  { name: "A", role: "peer", figures: [5, 5, 5] },
  { name: "B", role: "peer", figures: [40, 40, 40] },
  { name: "us", role: "subject", figures: [25, 15, 20] },
];
const result = (more) => ({ name: "row", unit: "u", better: "higher", machine: "M", contenders, ...more });

const lastLine = (more) =>
  tableLines(result(more))
    .at(-1)
    .split("|")
    .slice(3, -1)
    .map((cell) => cell.trim());

test("a benchmark's ratio is against the best peer, and above 1 when better", () => {
  assert.deepEqual(lastLine({ better: "higher" }), ["20 u (15 to 25)", "0.5× (0.375 to 0.625)", "", ""]);
  assert.equal(lastLine({ better: "lower" })[1], "0.25× (0.2 to 0.333)");
});

test("a ratio is taken within each round, so a slow spell of the machine cancels out", () => {
  const peer = { name: "A", role: "peer", figures: [10, 1, 100] };
  const us = { name: "us", role: "subject", figures: [20, 3, 150] };
  assert.equal(lastLine({ contenders: [peer, us] })[1], "2× (1.5 to 3)");
});

test("a ceiling is no peer, and further figures are shown beside the judged one", () => {
  const ceiling = { name: "bare", role: "ceiling", figures: [100, 100, 100] };
  const us = { ...contenders[2], details: { p50: [3, 1, 2] } };
  assert.deepEqual(lastLine({ contenders: [contenders[0], ceiling, us] }), [
    "20 u (15 to 25), p50 2",
    "4× (3 to 5)",
    "20 %",
    "",
  ]);
});

test("a target is met or missed only if every round agrees, in the direction of its row", () => {
  const verdict = (better, bar) => lastLine({ better, targets: [{ contender: "us", ...bar }] })[3];
  assert.equal(verdict("higher", { times: 1 }), "**missed**: ≥ 1× B");
  assert.equal(verdict("higher", { times: 3, of: "A" }), "met: ≥ 3× A, at 4× (3 to 5)");
  assert.equal(verdict("higher", { times: 4, of: "A" }), "unclear: ≥ 4× A, at 4× (3 to 5)");
  assert.equal(verdict("lower", { times: 2 }), "**missed**: ≤ 2× A, at 4× (3 to 5)");
  assert.equal(verdict("lower", { figure: 25 }), "met: ≤ 25");
  assert.equal(verdict("lower", { figure: 20 }), "unclear: ≤ 20");
});

test("saving a row replaces it in the page and the chart, and keeps the other rows", () => {
  const docs = mkdtempSync(join(tmpdir(), "keelmq-bench-"));
  const read = (name) => readFileSync(join(docs, name), "utf8");
  try {
    const manual = readFileSync(new URL("../../docs/benchmarks.md", import.meta.url), "utf8");
    writeFileSync(join(docs, "benchmarks.md"), manual);
    const order = ["network/send/1KiB", "other"];
    publish(result({ name: order[1], unit: "kept" }), order, docs);
    publish(result({ name: order[0], unit: "stale" }), order, docs);
    publish(result({ name: order[0], unit: "fresh" }), order, docs);
    assert.match(read("benchmarks.md"), /20 fresh.*20 kept.*## Method/s);
    assert.doesNotMatch(read("benchmarks.md"), /20 stale/);
    assert.match(read("benchmarks.svg"), /fresh, higher is better/);
  } finally {
    rmSync(docs, { recursive: true });
  }
});
