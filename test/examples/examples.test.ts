import assert from "node:assert/strict";
import { createHmac } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";
import { ROOT, scriptCommand } from "../../scripts/project.ts";
import { connect } from "../../src/index.ts";
import { launch, PATIENT, runCommand, scratchDir, serve } from "../support/server.ts";
import { THIS_RUNTIME } from "../support/store.ts";
import { startApp, terminate, userProject } from "./project.ts";

const built = scratchDir();
after(() => built[Symbol.dispose]());

test("webhook-inbox takes each signed delivery once, and works on the pushes", PATIENT, async () => {
  using project = userProject(built);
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
    using project = userProject(built);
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
