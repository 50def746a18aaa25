import assert from "node:assert/strict";
import { test } from "node:test";
import { tallyReport } from "../../scripts/tally.ts";

const PASSES = '<testcase name="a/>b" /><testcase name="c">\n</testcase>';

test("failed, broken and skipped tests all count as failures", () => {
  const others = ["failure", "error", "skipped"].map((tag) => `<testcase name="x">\n<${tag} />\n</testcase>`);
  assert.deepEqual(tallyReport(PASSES, 0), { passed: 2, failed: 0 });
  assert.deepEqual(tallyReport(PASSES + others.join(""), 0), { passed: 2, failed: 3 });
});

test("a run that crashed or ran nothing counts as a failure", () => {
  assert.deepEqual(tallyReport(PASSES, 1), { passed: 2, failed: 1 });
  assert.deepEqual(tallyReport(PASSES, null), { passed: 2, failed: 1 });
  assert.deepEqual(tallyReport("", 0), { passed: 0, failed: 1 });
});
