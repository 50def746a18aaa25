import assert from "node:assert/strict";
import { test } from "node:test";
import { warnOnce } from "../../src/runtime/warnings.ts";
import { warningsOf } from "../support/warnings.ts";

test("a kind of warning with many subjects silences only itself", async () => {
  const warnings = await warningsOf(() => {
    for (let n = 0; n < 300; n++) warnOnce("noisy", "noise", String(n >> 1));
    warnOnce("rare", "news");
  });
  assert.deepEqual(warnings, [...Array(100).fill("noise"), "news"]);
});
