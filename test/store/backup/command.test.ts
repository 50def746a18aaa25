import assert from "node:assert/strict";
import { once } from "node:events";
import { readdirSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { launch, PATIENT, runCommand, scratchDir, serve, until } from "../../support/server.ts";
import { destination } from "./support.ts";

test("backup needs the admin token, and its result is served", PATIENT, async () => {
  using dir = scratchDir();
  using to = destination();
  await using server = await serve(["--dir", dir.path, "--token", "secret"]);
  const run = (...args) => runCommand([...args, "--url", server.url]);
  await run("send", "orders", "kept", "--token", "secret");
  assert.match((await run("backup", to.path)).stderr, /needs a token/);
  assert.deepEqual(readdirSync(to.parent), []);

  const { code, stdout, stderr } = await run("backup", to.path, "--token", "secret", "--json");
  assert.deepEqual([code, stderr, JSON.parse(stdout).dir], [0, "", to.path]);
  await run("send", "orders", "added", "--token", "secret");
  const again = await run("backup", to.path, "--token", "secret");
  assert.deepEqual([again.code, again.stderr], [0, ""]);

  await using restored = await serve(["--dir", to.path]);
  assert.match(
    (await runCommand(["tail", "orders", "--no-follow", "--url", restored.url])).stdout,
    /kept.*added/s,
  );
  await restored[Symbol.asyncDispose]();
  const used = await run("backup", to.path, "--token", "secret");
  assert.equal(used.code, 2);
  assert.match(used.stderr, /is not empty/);
});

test("Ctrl-C removes the unfinished copy", PATIENT, async () => {
  using dir = scratchDir();
  using to = destination();
  await using server = await serve(["--dir", dir.path]);
  // Answers every range with no progress, so the backup is under way for as long as the test needs.
  const stalling = createServer(async (request, response) => {
    const answer = await fetch(server.url + request.url);
    const text = Buffer.from(await answer.arrayBuffer()).toString("latin1");
    const stalled = text.replace(/"next":\d+}$/, (head) => '"next":0}'.padEnd(head.length));
    response.writeHead(answer.status, { "content-type": answer.headers.get("content-type") });
    response.end(Buffer.from(stalled, "latin1"));
  }).listen(0, "127.0.0.1");
  using _ = { [Symbol.dispose]: () => stalling.close() };
  await once(stalling, "listening");

  await using backup = launch(["backup", to.path, "--url", `http://127.0.0.1:${stalling.address().port}`]);
  await until(() => readdirSync(to.parent).some((name) => readdirSync(join(to.parent, name)).length > 0));
  backup.signal("SIGINT");
  const { code, stderr } = await backup.ended;
  assert.notEqual(code, 0);
  assert.match(stderr, /SIGINT ended the backup/);
  assert.deepEqual(readdirSync(to.parent), []);
});
