import assert from "node:assert/strict";
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { ROOT, run, tool } from "../../scripts/project.ts";
import { freePort } from "../../scripts/serving.ts";
import { launch, scratchDir, until } from "../support/server.ts";
import { THIS_RUNTIME } from "../support/store.ts";

/** A user's project: the examples, with the package built from this source and installed beside them. `built` keeps the build. */
export function userProject(built) {
  const dir = scratchDir();
  const installed = (...path) => join(dir.path, "node_modules", ...path);
  if (!existsSync(join(built.path, "lib"))) run([tool("bun"), "scripts/build-package.ts", built.path]);
  cpSync(built.path, installed("keelmq"), { recursive: true });
  cpSync(join(ROOT, "package.json"), installed("keelmq", "package.json"));
  const { dependencies, peerDependencies } = JSON.parse(readFileSync(join(ROOT, "package.json"), "utf8"));
  for (const name of Object.keys({ ...dependencies, ...peerDependencies })) {
    mkdirSync(dirname(installed(name)), { recursive: true });
    symlinkSync(join(ROOT, "node_modules", name), installed(name));
  }
  const manifest = { type: "module", dependencies: { keelmq: "*", hono: "*", valibot: "*" } };
  writeFileSync(join(dir.path, "package.json"), JSON.stringify(manifest));
  cpSync(join(ROOT, "examples"), dir.path, { recursive: true });
  return dir;
}

export async function startApp(project, file, env = {}) {
  const port = String(await freePort());
  const url = `http://127.0.0.1:${port}`;
  const flags = THIS_RUNTIME === "deno" ? ["serve", "-A", "--host", "127.0.0.1", "--port", port] : [];
  const app = launch([file], {
    command: [tool(THIS_RUNTIME), ...flags],
    cwd: project.path,
    env: { ...env, PORT: port },
  });
  await Promise.race([
    until(() => app.child.exitCode !== null || fetch(url, { method: "HEAD" }).catch(() => false)),
    app.ended.then(({ stderr }) => assert.fail(stderr)),
  ]);
  async function post(path, body, headers) {
    const response = await fetch(url + path, { method: "POST", body, headers });
    return { status: response.status, text: await response.text() };
  }
  return { ...app, url, post };
}

export async function terminate({ signal, ended }) {
  signal("SIGTERM");
  const { code, stdout, stderr } = await ended;
  assert.equal(code, 0, stderr);
  return stdout;
}
