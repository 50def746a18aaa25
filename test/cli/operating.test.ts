import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { EXECUTABLE, PATIENT, runCommand, scratchDir, serve } from "../support/server.ts";
import { AS_SHOWN, HOSTILE, jsonLines, numbered, startWithCommands } from "./support.ts";

async function killAll(mq, error) {
  for (;;) {
    const { messages } = await mq.receive("t", "g", { max: 1000 });
    if (messages.length === 0) return;
    await mq.settle("t", "g", { dead: messages.map(({ receipt }) => ({ receipt, error })) });
  }
}

test("users' text stays text in every command", PATIENT, async () => {
  await using broker = await startWithCommands();
  const options = { tag: HOSTILE, keys: [HOSTILE], orderKey: HOSTILE, properties: { p: HOSTILE } };
  const { id } = await broker.mq.send("t", HOSTILE, options);
  await killAll(broker.mq, HOSTILE);
  for (const [args, lines, times] of [
    [["get", id], 11, 5],
    [["dead", "t", "g"], 2, 2],
    [["tail", "t", "--no-follow"], 1, 2],
    [["consume", "t", "h", "--no-follow"], 1, 2],
  ]) {
    const { stdout } = await broker.run(...args);
    assert.match(stdout, new RegExp(`^([ -~]+\n){${lines}}$`));
    assert.equal(stdout.split(AS_SHOWN).length - 1, times, stdout);
  }
  const { stdout } = await broker.run("dead", "t", "g", "--json");
  assert.match(stdout, /^[ -~]+\n$/);
  assert.deepEqual([JSON.parse(stdout).body, JSON.parse(stdout).lastError], [HOSTILE, HOSTILE]);
  for (const args of [[HOSTILE], ["get", HOSTILE], ["groups", HOSTILE], ["seek", "t", "g", HOSTILE]]) {
    assert.match((await broker.run(...args)).stderr, /^keelmq: [ -~]+\n$/);
  }
});

test("get --body writes the bytes as they were sent", PATIENT, async () => {
  await using broker = await startWithCommands();
  using dir = scratchDir();
  const bytes = Buffer.from(Array.from({ length: 300_000 }, (_, n) => n % 256));
  const { id } = await broker.mq.send("t", bytes);
  const command = ["bash", "-c", '"$@" | cat > out', "-", EXECUTABLE];
  await runCommand(["get", id, "--body"], { env: broker.env, cwd: dir.path, command });
  assert.ok(readFileSync(join(dir.path, "out")).equals(bytes));
});

test("dead lists every page; redrive and discard take only what is named", PATIENT, async () => {
  await using broker = await startWithCommands();
  const ids = (await broker.fill("t", numbered(1500))).map(({ id }) => id);
  await killAll(broker.mq, "no");
  const listed = async (...flags) =>
    jsonLines((await broker.run("dead", "t", "g", "--json", ...flags)).stdout).map(({ id }) => id);
  assert.deepEqual(await listed(), ids);
  assert.equal((await broker.run("discard", "t", "g")).code, 2);
  assert.equal((await broker.run("redrive", "t", "g", ids[0], "--json")).stdout, '{"redriven":1}\n');
  assert.equal((await broker.run("discard", "t", "g", ids[1], ids[2])).code, 0);
  assert.equal((await broker.run("redrive", "t", "g", ids[1])).code, 3);
  assert.deepEqual(await listed("--limit", "1200"), ids.slice(3, 1203));
  assert.equal((await broker.run("discard", "t", "g", "--all")).stdout, "Discarded 1497 dead letters of g\n");
});

test("seek, pause and resume show in groups and status", PATIENT, async () => {
  await using broker = await startWithCommands();
  await broker.fill("t", numbered(5));
  await broker.mq.putGroup("t", "g");
  const out = async (...args) => (await broker.run(...args)).stdout;
  assert.match(await out("seek", "t", "g", "latest", "--dry-run"), /would skip 5 messages and replay 0/);
  await out("pause", "t", "g");
  assert.match(await out("groups"), /^TOPIC +GROUP +LAG .*\nt +g +5 +0 +0 +0 +0 +0 +\S+Z +paused +-\n$/);
  assert.match(await out("status"), /Takes sends +yes\n.* 5 sent .*Groups +1, with a lag of 5/s);
  await out("resume", "t", "g");
  await out("seek", "t", "g", "latest");
  const { lag, paused } = JSON.parse(await out("groups", "t", "--json"));
  assert.deepEqual([lag, paused], [0, false]);
  assert.deepEqual(JSON.parse(await out("seek", "t", "g", "2001-01-01", "--json")), {
    skipped: 0,
    replayed: 5,
  });
});

test("topics and groups list thousands, a bounded page at a time", PATIENT, async () => {
  let largestPage = 0;
  const wrap = (mq) =>
    new Proxy(mq, {
      get: (_, method) =>
        method !== "topics"
          ? mq[method]?.bind?.(mq)
          : async (options) => {
              const page = await mq.topics(options);
              largestPage = Math.max(largestPage, page.length);
              return page;
            },
    });
  await using broker = await startWithCommands({ broker: { flush: "async" }, wrap });
  const names = Array.from({ length: 10_000 }, (_, n) => `t${String(n).padStart(4, "0")}`);
  await Promise.all(names.map((name) => broker.mq.putTopic(name, { queues: 1 })));
  await Promise.all(names.slice(0, 1100).map((name) => broker.mq.putGroup("t0000", name)));
  const listed = async (...args) =>
    jsonLines((await broker.run(...args, "--json")).stdout).map(({ name }) => name);
  assert.deepEqual(await listed("topics"), names);
  assert.deepEqual(await listed("topics", "--prefix", "t12", "--limit", "3"), ["t1200", "t1201", "t1202"]);
  assert.deepEqual(await listed("groups"), names.slice(0, 1100));
  assert.deepEqual(await listed("groups", "t0000"), names.slice(0, 1100));
  assert.match(
    (await broker.run("topics")).stdout,
    /^TOPIC +QUEUES +MESSAGES +SIZE +POLICY\n(t\d{4} +1 +0 +0 B +-\n){10000}$/,
  );
  assert.equal(largestPage, 1000);
});

test("send delays, and a repeat under an idempotency key stores nothing", PATIENT, async () => {
  await using broker = await startWithCommands();
  using dir = scratchDir();
  assert.match(
    (await broker.run("send", "later", "x", "--at", "2090-01-31")).stdout,
    /due at 2090-01-31T00:00/,
  );
  const { dueAt, storedAt } = JSON.parse(
    (await broker.run("send", "later", "x", "--delay", "5h", "--json")).stdout,
  );
  assert.equal(Math.round((dueAt - storedAt) / 3_600_000), 5);
  const file = join(dir.path, "lines");
  for (const count of [3, 5]) {
    writeFileSync(file, numbered(count).join("\n"));
    await broker.run("send", "t", "--lines", file, "--idempotency-key", "import");
    await broker.run("send", "one", "x", "--idempotency-key", "k");
  }
  assert.match((await broker.run("topics")).stdout, /\none +1 +1 .*\nt +1 +5 .*\n$/);
});

test("the exit code tells what went wrong, and the token is sent", PATIENT, async () => {
  using dir = scratchDir();
  const token = "0123456789abcdef0123456789abcdef";
  await using server = await serve(["--dir", dir.path, "--token", token]);
  const run = (args, env = { KEELMQ_TOKEN: token }) => runCommand([...args, "--url", server.url], { env });
  for (const [code, args, env] of [
    [0, ["send", "t", "x"]],
    [0, ["tail", "t", "--no-follow", "--token", token], {}],
    [0, ["consume", "t", "g", "--no-follow"]],
    ...[["status"], ["clean"], ["topics"], ["groups"]].map((args) => [0, args]),
    ...["dead", "redrive", "pause", "resume"].map((name) => [0, [name, "t", "g"]]),
    [0, ["discard", "t", "g", "--all"]],
    [0, ["seek", "t", "g", "latest"]],
    [2, ["seek", "t", "g", "soon"]],
    [3, ["get", "0".repeat(32)]],
    [3, ["dead", "t", "nobody"]],
    [4, ["topics"], {}],
    [4, ["consume", "t", "g", "--token", `${token}x`]],
  ]) {
    const result = await run(args, env);
    assert.equal(result.code, code, `${args}: ${result.stderr}`);
    if (code === 4) assert.match(result.stderr, /KEELMQ_TOKEN/);
  }
  server.signal("SIGTERM");
  await server.ended;
  assert.equal((await run(["status"])).code, 5);
});

test("topics makes, widens and deletes a topic", PATIENT, async () => {
  await using broker = await startWithCommands();
  for (const [args, code, output] of [
    [["create", "t", "--queues", "2"], 0, /^Made t, with 2 queues\n$/],
    [["create", "t"], 0, /^t already has 2 queues\n$/],
    [["create", "t", "--queues", "3"], 0, /^t now has 3 queues\n$/],
    [["create", "t", "--queues", "1"], 1, /fewer would hide messages/],
    [["create", "a b"], 2, /"a b"/],
    [["delet", "t"], 2, /no command topics "delet"; the nearest is delete/],
    [["--json", "delete", "t"], 2, /put the command first/],
    [["--prefix", "t"], 0, /\nt +3 +0 +0 B +-\n$/],
    [["--help"], 0, /--prefix.*create/s],
    [["delete", "t", "--json"], 0, /^{"deleted":"t"}\n$/],
    [["delete", "t"], 3, /no topic "t"/],
  ]) {
    const result = await broker.run("topics", ...args);
    assert.match(result.stdout + result.stderr, output);
    assert.equal(result.code, code);
  }
});
