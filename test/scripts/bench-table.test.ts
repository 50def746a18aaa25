import assert from "node:assert/strict";
import { test } from "node:test";
import { tableLines } from "../../bench/table.ts";

const contenders = [
  { name: "A", peer: true },
  { name: "B", peer: true },
  { name: "us", peer: false },
];
const figures = [
  [5, 5, 5],
  [40, 40, 40],
  [25, 15, 20],
];

test("a benchmark's ratio is of medians, against the best peer", () => {
  const ours = (better) => tableLines({ name: "row", unit: "u", better, contenders }, figures)[2];
  assert.equal(ours("higher"), "|  | us | 20 u | 50 % | 0.5× |");
  assert.equal(ours("lower"), "|  | us | 20 u | 50 % | 0.25× |");
});
