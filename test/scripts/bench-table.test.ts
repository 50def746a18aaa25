import assert from "node:assert/strict";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { ROWS } from "../../bench/areas/index.ts";
import { HEADLINES, headlineTable } from "../../bench/headlines.ts";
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

test("a headline shows the contender that it names, and one that was not measured is left out", () => {
  const jobs = [
    { name: "BullMQ, concurrency 256, in bulk", role: "peer", figures: [10, 10, 10] },
    { name: "keelmq embedded", role: "subject", figures: [90, 90, 90] },
    { name: "keelmq over HTTP", role: "subject", figures: [30, 20, 40] },
  ];
  const table = headlineTable([result({ name: "jobs/send-to-ack/1KiB", contenders: jobs }), result()]);
  assert.deepEqual(table.split("\n").slice(2), [
    "| Jobs over HTTP, at full speed | 30 u | BullMQ | 10 u | 3× |",
  ]);
});

test("every headline names a row of the benchmark that has a peer and its contender", () => {
  const unmeasured = ROWS.map((row) => ({
    ...row,
    contenders: row.contenders.map(({ name, role }) => ({ name, role, figures: [1] })),
  }));
  assert.equal(headlineTable(unmeasured).split("\n").slice(2).length, HEADLINES.length);
});

/** Saves the rows in turn, beside a copy of the real page, and returns what was written. */
function saved(rows, order) {
  const docs = mkdtempSync(join(tmpdir(), "keelmq-bench-"));
  const read = (name) => readFileSync(join(docs, name), "utf8");
  try {
    const manual = readFileSync(new URL("../../docs/benchmarks.md", import.meta.url), "utf8");
    writeFileSync(join(docs, "benchmarks.md"), manual);
    for (const row of rows) publish(result(row), order, docs);
    return { page: read("benchmarks.md"), all: read("benchmark-results.md"), chart: read("benchmarks.svg") };
  } finally {
    rmSync(docs, { recursive: true });
  }
}

test("saving a row replaces it in both pages and the chart, and keeps the other rows", () => {
  const order = ["network/send/1KiB", "other/row"];
  const rows = [
    { name: order[1], unit: "kept" },
    { name: order[0], unit: "stale" },
    { name: order[0], unit: "fresh" },
  ];
  const { page, all, chart } = saved(rows, order);
  assert.match(page, /Single sends, 64 in flight .* 20 fresh .*benchmarks\.svg.*## Method/s);
  assert.doesNotMatch(page, /20 stale|20 kept/);
  assert.match(all, /## Sending and reading over the network.*20 fresh.*## other.*20 kept/s);
  assert.doesNotMatch(all, /20 stale/);
  assert.match(chart, /fresh, higher is better/);
});

test("the missed targets are counted and listed, and each figure has its machine", () => {
  const aiming = (name, figure, machine) => ({ name, machine, targets: [{ contender: "us", figure }] });
  const rows = [aiming("a/met", 10, "M1"), aiming("b/unclear", 20, "M1"), aiming("b/missed", 30, "M2")];
  const { page, all } = saved(
    rows,
    rows.map(({ name }) => name),
  );
  assert.match(page, /1 met, 1 unclear and \[1 missed\]/);
  const [, missed] = /## Missed targets(.*?)##/s.exec(all);
  assert.match(missed, /b\/missed +\| us +\| ≥ 30 +\| +20 u \(15 to 25\)/);
  assert.doesNotMatch(missed, /a\/met|b\/unclear/);
  assert.match(all, /## b.*on M1.*b\/unclear.*on M2.*b\/missed/s);
});
