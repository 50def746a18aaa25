import assert from "node:assert/strict";
import { test } from "node:test";
import { buildRelease } from "./releases.ts";

test("a release that the history lacks is a failure that names the remedy", () => {
  assert.throws(
    () => buildRelease("0000000"),
    /0000000 is not in this checkout's git history; .*--unshallow/,
  );
});
