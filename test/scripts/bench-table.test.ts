import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { publish } from "../../bench/report.ts";
import { tableLines } from "../../bench/table.ts";

const contenders = [
  { name: "A", peer: true, figures: [5, 5, 5] },
  { name: "B", peer: true, figures: [40, 40, 40] },
  { name: "us", peer: false, figures: [25, 15, 20] },
];
const result = (more) => ({ name: "row", unit: "u", better: "higher", machine: "M", contenders, ...more });

test("a benchmark's ratio is of medians, against the best peer", () => {
  assert.equal(tableLines(result({ better: "higher" }))[2], "|  | us | 20 u | 50 % | 0.5× |  |");
  assert.equal(tableLines(result({ better: "lower" }))[2], "|  | us | 20 u | 50 % | 0.25× |  |");
});

test("a target is met by any one of its bars, in the direction of its row", () => {
  const verdict = (better, ...anyOf) =>
    tableLines(result({ better, targets: [{ contender: "us", anyOf }] }))[2]
      .split("|")[6]
      .trim();
  assert.equal(verdict("higher", { times: 1 }), "**missed**: ≥ 1× best peer (0.5×)");
  assert.match(verdict("higher", { times: 1 }, { times: 4, of: "A" }), /^met/);
  assert.equal(verdict("lower", { times: 2 }), "**missed**: ≤ 2× best peer (4×)");
  assert.equal(verdict("lower", { figure: 20 }), "met: ≤ 20");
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
