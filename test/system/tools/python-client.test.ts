import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { pythonClientTools } from "../../../scripts/outside-tools.ts";
import { ROUTES } from "../../../src/http/routes/index.ts";
import { ROOT, runCommand, scratchDir, startServer } from "../../support/server.ts";

const TOOLS = pythonClientTools();

test("openapi-python-client generates every route with no warning, and its client works", {
  timeout: 120_000,
}, async () => {
  using dir = scratchDir();
  await using server = await startServer();
  const env = { PATH: `${TOOLS}:${process.env.PATH}`, PYTHONPATH: dir.path, NO_PROXY: "127.0.0.1" };
  const succeed = async (program, ...args) => {
    const { code, stdout, stderr } = await runCommand(args, {
      command: [join(TOOLS, program)],
      cwd: dir.path,
      env,
    });
    assert.equal(code, 0, stdout + stderr);
    return stdout;
  };
  const options = ["--meta=none", "--output-path=keelmq", "--fail-on-warning"];
  await succeed("openapi-python-client", "generate", `--url=${server.url}/openapi.json`, ...options);
  const modules = readdirSync(join(dir.path, "keelmq/api/default")).filter((name) => /^[a-z]/.test(name));
  assert.equal(modules.length, ROUTES.length);
  assert.equal(
    await succeed("python", join(ROOT, "test/system/tools/python_client.py"), server.url),
    "done\n",
  );
});
