import assert from "node:assert/strict";
import { test } from "node:test";
import { misspelt, nearest } from "../../src/runtime/nearest.ts";

const KNOWN = ["flush", "writeMode", "warm", "segmentSize"];

test("a mistyped name finds the one that was meant", () => {
  const meant = { flsuh: "flush", WRITEMODE: "writeMode", "segment-size": "segmentSize", wam: "warm" };
  for (const [typed, name] of Object.entries(meant)) assert.equal(nearest(typed, KNOWN), name);
});

test("only the start of a huge name is compared", () => {
  assert.equal(nearest(`flush${"?".repeat(1e6)}segmentSize`, KNOWN), "flush");
});

test("with no known names there is no nearest", () => {
  assert.equal(nearest("flush", []), undefined);
});

test("only a name within a few edits is taken for a misspelling", () => {
  const meant = { flsuh: "flush", wram: "warm", segmnetsise: "segmentSize", WARM: "warm" };
  for (const [typed, name] of Object.entries(meant)) assert.equal(misspelt(typed, KNOWN), name);
  for (const typed of ["wire", "fresh", "segment", ""]) assert.equal(misspelt(typed, KNOWN), undefined);
  assert.equal(misspelt("orders-eu1", ["orders-us1", "orders-eu", "orders-eu22"]), "orders-eu");
});

test("the search for a misspelling ends after a thousand names of about its length", () => {
  const others = Array.from({ length: 1000 }, (_, index) => `x${1000 + index}`);
  assert.equal(misspelt("flsuh", [...others.slice(1), "a-much-longer-name", "flush"]), "flush");
  assert.equal(misspelt("flsuh", [...others, "flush"]), undefined);
});
