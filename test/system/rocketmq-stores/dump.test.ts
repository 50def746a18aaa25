import assert from "node:assert/strict";
import { cpSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { PATIENT, ROOT, runCommand, scratchDir } from "../../support/server.ts";
import { fingerprint } from "../../support/store.ts";

const parseLines = (text) =>
  text
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));

for (const name of ["v4-broker", "v4-killed", "v4-trimmed", "v5-store"]) {
  test(`dump of ${name} is what RocketMQ reads from it, and changes nothing`, PATIENT, async () => {
    const sample = join(ROOT, "../shared/rocketmq-stores", name);
    using dir = scratchDir();
    cpSync(join(sample, "store"), dir.path, { recursive: true });
    const before = fingerprint(dir.path);
    const { code, stdout, stderr } = await runCommand(["dump", "--dir", dir.path]);
    assert.deepEqual({ code, stderr }, { code: 0, stderr: "" });
    assert.deepEqual(parseLines(stdout), parseLines(readFileSync(join(sample, "expected.jsonl"), "utf8")));
    assert.deepEqual(fingerprint(dir.path), before);
  });
}
