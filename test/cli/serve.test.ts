import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { logLine } from "../../src/cli/log-sink.ts";
import { connect } from "../../src/client/index.ts";
import { EXECUTABLE, ON_DENO, PATIENT, runCommand, scratchDir, serve, until } from "../support/server.ts";

test("a bad setting exits 2, names itself and writes nothing", PATIENT, async () => {
  using dir = scratchDir();
  for (const [args, env, message] of [
    [["--flsh=async"], {}, /no setting "--flsh"; the nearest is --flush/],
    [["--segmentsizes", "1GiB"], {}, /nearest is --segment-size/],
    [["--flush", "never"], {}, /--flush .*"never".*sync, async/],
    [["--segment-size", "1KiB"], {}, /--segment-size .*at least 4 KiB/],
    [["--port", "70000"], {}, /--port .*0 to 65535/],
    [["--port"], {}, /--port.*missing; see keelmq serve --help/],
    [["--dir", ""], {}, /--dir .*empty/],
    [["--host", "127.0.0.1.invalid"], {}, /not loopback.*--insecure/],
    [["extra"], {}, /too many arguments/],
    [["--host", "127.0.0.1:7480"], {}, /--host .*alone, and the port with --port/],
    [
      ["--zookeeper", "127.0.0.1:1,[::1]:99999/a"],
      {},
      /^keelmq: .*--zookeeper .*port 99999 is out of range.*\n$/,
    ],
    [[], { KEELMQ_WRITE_MODE: "fast" }, /KEELMQ_WRITE_MODE .*mapped, buffered/],
  ]) {
    const { code, stderr } = await runCommand(["serve", "--port", "0", ...args], { env, cwd: dir.path });
    assert.match(stderr, message);
    assert.equal(code, 2);
  }
  assert.deepEqual(readdirSync(dir.path), []);
});

test("flags win over variables, and an empty variable is unset", PATIENT, async () => {
  using dir = scratchDir();
  const env = { KEELMQ_DIR: dir.path, KEELMQ_FLUSH: "async", KEELMQ_SEGMENT_SIZE: "8KiB", KEELMQ_HOST: "" };
  await using server = await serve(["--segment-size", "64KiB"], { env });
  const { flush, segments } = await connect(server.url).status();
  assert.deepEqual([flush, segments.size], ["async", 65536]);
});

for (const [runtime, command, signal] of [
  ["the executable", [EXECUTABLE], "SIGTERM"],
  ["the executable", [EXECUTABLE], "SIGINT"],
  ["Deno", ON_DENO, "SIGTERM"],
]) {
  test(`${signal} drains ${runtime}: a long poll is answered and the store closed`, PATIENT, async () => {
    using dir = scratchDir();
    await using server = await serve(["--dir", dir.path], { command });
    const mq = connect(server.url);
    await mq.putTopic("t", { queues: 1 });
    const poll = mq.receive("t", "g", { wait: "1m" });
    // The receive makes its group, which shows that it has arrived.
    await until(async () => (await mq.groups()).length > 0);
    server.signal(signal);
    assert.deepEqual((await poll).messages, []);
    const { code, stderr } = await server.ended;
    assert.equal(code, 0, stderr);
    assert.ok(!readdirSync(dir.path).includes("abort"));
  });
}

for (const [runtime, command] of [
  ["the executable", [EXECUTABLE]],
  ["Deno", ON_DENO],
]) {
  test(`a port or a store in use is a clear error from ${runtime}`, PATIENT, async () => {
    using dir = scratchDir();
    await using server = await serve(["--dir", join(dir.path, "a")]);
    const { port } = new URL(server.url);
    const samePort = await runCommand(["serve", "--dir", join(dir.path, "b"), "--port", port], { command });
    assert.match(samePort.stderr, new RegExp(`port ${port} .*in use; .*--port`));
    const sameStore = await runCommand(["serve", "--dir", join(dir.path, "a"), "--port", "0"], { command });
    assert.match(sameStore.stderr, new RegExp(`keelmq: .*${server.child.pid}`));
    assert.deepEqual([samePort.code, sameStore.code], [1, 1]);
  });
}

test("a log line stays one line of text", () => {
  const record = {
    timestamp: 0,
    level: "info",
    category: ["keelmq", "x"],
    message: ["Got ", "a\n\x1b[2J", ""],
  };
  assert.equal(logLine(record), "1970-01-01T00:00:00.000Z info keelmq.x: Got a\\u000a\\u001b[2J");
});

test("a retention that lacks its unit is pointed out", PATIENT, async () => {
  using dir = scratchDir();
  await using server = await serve(["--dir", dir.path, "--retention", "72"]);
  server.signal("SIGTERM");
  assert.match((await server.ended).stderr, /expire after 72 ms; if you meant hours/);
});
