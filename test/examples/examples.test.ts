import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { dirname, join } from "node:path";
import { after, test } from "node:test";
import { ROOT, run, scriptCommand, tool } from "../../scripts/project.ts";
import { freePort } from "../../scripts/serving.ts";
import { connect, open } from "../../src/index.ts";
import { launch, PATIENT, runCommand, scratchDir, serve, until } from "../support/server.ts";
import { THIS_RUNTIME } from "../support/store.ts";

const built = scratchDir();
after(() => built[Symbol.dispose]());

/** A user's project: the examples, with the package built from this source and installed beside them. */
function userProject() {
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
  const manifest = { type: "module", dependencies: { keelmq: "*", hono: "*" } };
  writeFileSync(join(dir.path, "package.json"), JSON.stringify(manifest));
  cpSync(join(ROOT, "examples"), dir.path, { recursive: true });
  return dir;
}

async function startApp(project, file, env = {}) {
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
  return { ...app, post };
}

async function terminate({ signal, ended }) {
  signal("SIGTERM");
  const { code, stdout, stderr } = await ended;
  assert.equal(code, 0, stderr);
  return stdout;
}

test("background-jobs emails at once, and keeps the delayed job", PATIENT, async () => {
  using project = userProject();
  await using app = await startApp(project, "background-jobs.ts");
  assert.equal((await app.post("/signups", "nonsense")).status, 400);
  assert.equal((await app.post("/signups", '{"email":"ada@example.com"}')).status, 202);
  await app.printed(/Emailed {"to":"ada@example.com","subject":"Welcome"}/);
  assert.doesNotMatch(await terminate(app), /Three tips/);
  await using mq = await open(join(project.path, "keelmq-data"));
  assert.equal((await mq.group("emails", "mailer")).lag, 0);
  assert.equal((await mq.status()).held.delayed, 1);
});

test("webhook-inbox takes each signed delivery once, and works on the pushes", PATIENT, async () => {
  using project = userProject();
  await using app = await startApp(project, "webhook-inbox.ts", { WEBHOOK_SECRET: "secret" });
  const deliver = async (event, ref, secret = "secret") => {
    const body = JSON.stringify({ ref });
    const { status } = await app.post("/github", body, {
      "X-GitHub-Event": event,
      "X-GitHub-Delivery": ref,
      "X-Hub-Signature-256": `sha256=${createHmac("sha256", secret).update(body).digest("hex")}`,
    });
    return status;
  };
  assert.equal(await deliver("push", "forged", "guess"), 401);
  assert.equal(await deliver("push", "first"), 202);
  assert.equal(await deliver("push", "first"), 200);
  assert.equal(await deliver("create", "branch"), 202);
  assert.equal(await deliver("push", "last"), 202);
  await app.printed(/"last"/);
  assert.deepEqual((await terminate(app)).match(/Deploying.*/g), ['Deploying "first"', 'Deploying "last"']);
});

for (const command of [scriptCommand(THIS_RUNTIME, "remote-worker.js"), ["node", "remote-worker.js"]]) {
  const runtime = command[0] === "node" ? "node" : THIS_RUNTIME;
  test(`remote-worker on ${runtime} acknowledges, retries, waits and gives up`, PATIENT, async () => {
    using project = userProject();
    await using broker = await serve(["--dir", join(project.path, "data")]);
    const statuses = { "/flaky": [500, 200], "/busy": [429], "/gone": [404] };
    const site = createServer((request, response) => {
      response.writeHead(statuses[request.url].shift(), { Connection: "close" }).end();
    });
    await once(site.listen(0, "127.0.0.1"), "listening");
    using _closing = { [Symbol.dispose]: () => site.close() };
    await using mq = connect(broker.url);
    for (const path in statuses)
      await mq.send("pings", { url: `http://127.0.0.1:${site.address().port}${path}` });
    await using worker = launch([], { command, cwd: project.path, env: { KEELMQ_URL: broker.url } });
    await worker.printed(/Pinged on attempt 2/);
    await terminate(worker);
    const { lag, retrying, dead } = await mq.group("pings", "pinger");
    assert.deepEqual({ lag, retrying, dead }, { lag: 1, retrying: 1, dead: 1 });
  });
}

test("curl.sh takes a job from send to acknowledgement", PATIENT, async () => {
  using dir = scratchDir();
  await using broker = await serve(["--dir", dir.path]);
  const command = ["sh", join(ROOT, "examples/curl.sh")];
  const { code, stdout, stderr } = await runCommand([], { command, env: { KEELMQ_URL: broker.url } });
  assert.equal(code, 0, stdout + stderr);
  const [sent, received, settled, group] = stdout
    .trim()
    .split(/\n+/)
    .map((line) => JSON.parse(line));
  assert.deepEqual(
    received.messages.map(({ id, body }) => [id, body]),
    [[sent.id, '{"month":"May"}']],
  );
  assert.deepEqual([settled.failed, group.lag], [[], 0]);
});
