import assert from "node:assert/strict";
import { test } from "node:test";
import { nearest } from "../../src/runtime/nearest.ts";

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
