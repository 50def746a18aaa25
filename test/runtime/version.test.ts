import assert from "node:assert/strict";
import { test } from "node:test";
import manifest from "../../package.json" with { type: "json" };
import { VERSION } from "../../src/runtime/version.ts";

test("VERSION is the package's version", () => {
  assert.equal(VERSION, manifest.version);
});
