import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { run, scriptCommand } from "../../scripts/project.ts";

const SOUND = {
  "ffi/bun.ts": 'import { dlopen } from "bun:ffi";\nBun.gc();',
  "src/runtime/files.ts": 'import "node:fs";',
  "src/runtime/clock.ts":
    '// Not Bun.sleep, and nothing from "../cli/main.ts".\nconst advice = "Use Bun. Or Deno.";',
  "src/client/index.ts": 'export * from "../runtime/clock.ts";',
  "src/store/log.ts": 'import "../../ffi/bun.ts";',
  "src/index.ts": 'import "./http/index.ts";',
  "src/cli/main.ts": 'await import("../index.ts");',
};

function check(files) {
  const root = mkdtempSync(join(tmpdir(), "keelmq-imports-"));
  try {
    for (const [file, text] of Object.entries({ ...SOUND, ...files })) {
      mkdirSync(dirname(join(root, file)), { recursive: true });
      writeFileSync(join(root, file), text);
    }
    return run(scriptCommand("bun", "scripts/check-imports.ts", root));
  } finally {
    rmSync(root, { recursive: true });
  }
}

test("the import check passes a sound tree", () => {
  assert.match(check({}), /7 files: 0 faults/);
});

for (const [file, text, fault] of [
  ["src/store/a.ts", 'import type {\n  A,\n} from "../broker/a.ts";', "imports src/broker/a.ts"],
  ["src/broker/a.ts", 'export * from "../index.ts";', "imports src/index.ts"],
  ["src/http/a.ts", 'await import("../cli/main.ts");', "imports src/cli/main.ts"],
  ["ffi/a.ts", 'import "../src/runtime/clock.ts";', "imports src/runtime/clock.ts"],
  ["src/store/b.ts", 'import "../../test/a.ts";', "imports test/a.ts"],
  ["src/console/a.tsx", 'import "../broker/a.ts";', "imports src/broker/a.ts"],
  ["src/broker/b.ts", 'import "../rocketmq/a.ts";', "imports src/rocketmq/a.ts, which is a protocol's"],
  ["src/rocketmq/a.ts", 'import "../http/a.ts";', "imports src/http/a.ts, which is a protocol's"],
  ["src/misc/a.ts", "", "is in no layer"],
  ["src/store/c.ts", "Deno.exit();", "uses Bun's or Deno's own API"],
  ["src/store/d.ts", 'import "bun:ffi";', "uses Bun's or Deno's own API"],
  ["src/client/a.ts", 'import "../../ffi/bun.ts";', "imports ffi/bun.ts, but the client"],
  ["src/runtime/clock.ts", 'import "node:timers";', "imports node:timers, but the client"],
]) {
  test(`the import check fails when ${file} ${fault}`, () => {
    assert.throws(() => check({ [file]: text }), new RegExp(`status 1[^]*${file} ${fault}`));
  });
}

test("the import check fails on a circle, even one of types, and not on two ways to one file", () => {
  const files = {
    "src/store/a.ts": 'import "./b.ts";\nimport "./c.ts";',
    "src/store/b.ts": 'import "./c.ts";',
    "src/store/c.ts": "",
  };
  assert.match(check(files), /0 faults/);
  assert.throws(
    () => check({ ...files, "src/store/c.ts": 'import type { A } from "./a.ts";' }),
    /src\/store\/a.ts imports itself through src\/store\/b.ts, src\/store\/c.ts/,
  );
});
