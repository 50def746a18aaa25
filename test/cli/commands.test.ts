import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { linesOf } from "../../src/cli/lines.ts";
import { open } from "../../src/index.ts";
import { texts } from "../contract/suite.ts";
import {
  EXECUTABLE,
  launch,
  ON_DENO,
  PATIENT,
  runCommand,
  scratchDir,
  startServer,
} from "../support/server.ts";
import { jsonLines, numbered } from "./support.ts";

test("help has examples, and an unknown command exits 2", PATIENT, async () => {
  const names = (await runCommand(["--help"])).stdout.match(/(?<=^ {2})[a-z]+(?= \[options)/gm);
  assert.ok(names.length >= 20);
  for (const command of [[], ...names.map((name) => [name])]) {
    const { code, stdout } = await runCommand([...command, "--help"]);
    assert.match(stdout, /Examples:\n/);
    assert.equal(code, 0);
  }
  const { code, stderr } = await runCommand(["srve"]);
  assert.match(stderr, /srve.*serve/);
  assert.match((await runCommand(["--json", "topics"])).stderr, /"--json".*put the command first/);
  assert.equal(code, 2);
});

test("send takes its body from an argument or from standard input", PATIENT, async () => {
  await using server = await startServer();
  const env = { KEELMQ_URL: server.url };
  const flags = "--key a --key b --tag x --prop n=1=2 --json".split(" ");
  const { stdout } = await runCommand(["send", "t", "hello", ...flags], { env });
  await runCommand(["send", "t"], { env, input: Uint8Array.of(0xff, 0x0a) });
  const [first, second] = JSON.parse(JSON.stringify((await server.mq.read("t")).messages));
  assert.deepEqual(first, {
    ...JSON.parse(stdout),
    keys: ["a", "b"],
    tag: "x",
    properties: { n: "1=2" },
    body: "hello",
  });
  assert.equal(second.bodyBase64, "/wo=");
  assert.equal((await runCommand(["send", "a b", "x"], { env })).code, 2);
});

test("lines are the same wherever the chunks are cut", async () => {
  const bytes = new TextEncoder().encode("\ufeffé1\r\n\r\n\na\rb\n last");
  for (let size = 1; size <= bytes.length; size++) {
    const chunks = Array.from({ length: bytes.length }, (_, n) => bytes.subarray(n * size, (n + 1) * size));
    const lines = (await Array.fromAsync(linesOf(chunks))).flat();
    assert.deepEqual(
      lines.map(({ number, bytes }) => `${number}:${bytes}`),
      ["1:é1", "4:a\rb", "5: last"],
    );
  }
});

test("lines that end in CR alone are refused, and not sent as one message", async () => {
  const split = async (text) => (await Array.fromAsync(linesOf([Buffer.from(text)]))).flat();
  await assert.rejects(split("a\rb\r"), /carriage returns alone/);
  assert.deepEqual([(await split("a\rb\nc\rd")).length, (await split("a\r")).length], [2, 1]);
});

test("send --lines keeps the order, in batches that fit the segments", PATIENT, async () => {
  await using server = await startServer({ broker: { segmentSize: "64KiB" } });
  using dir = scratchDir();
  const file = join(dir.path, "lines.txt");
  writeFileSync(file, `\ufeff${numbered(1000).join("\r\n\r\n")}`);
  const { stdout, stderr } = await runCommand(["send", "t", "--lines", file, "--url", server.url]);
  assert.equal(stdout + stderr, "Sent 1000 messages to t\n");
  assert.deepEqual(texts(await server.mq.read("t", { limit: 1000 })), numbered(1000));
});

test("send --lines - sends a line before its input ends", PATIENT, async () => {
  await using server = await startServer();
  await using sender = launch(["send", "t", "--lines", "-", "--json", "--url", server.url]);
  sender.child.stdin.write("early\n");
  await sender.printed(/"offset":0/);
  sender.child.stdin.end("late");
  assert.equal((await sender.ended).code, 0);
  assert.deepEqual(texts(await server.mq.read("t")), ["early", "late"]);
});

test("send --lines says which line failed and which were sent", PATIENT, async () => {
  await using server = await startServer();
  const send = (file, input) => runCommand(["send", "t", "--lines", file, "--url", server.url], { input });
  const long = await send("-", `a\nb\n${"x".repeat(5 * 2 ** 20)}`);
  assert.match(long.stderr, /Lines 1 to 2 were sent.*Line 3 is larger/s);
  assert.equal(long.code, 1);
  assert.match((await send("-", Buffer.from("\ufeffa\r\n", "utf16le"))).stderr, /UTF-16.*UTF-8/);
  assert.match((await send("no-such-file", "")).stderr, /Cannot read "no-such-file"/);
  assert.deepEqual(texts(await server.mq.read("t")), ["a", "b"]);
});

test("tail starts where it is told, and shows escapes as text", PATIENT, async () => {
  await using server = await startServer();
  const bodies = [...numbered(20), "a\n\x1b[2J\x9b"];
  await server.mq.sendBatch(
    "t",
    bodies.map((body) => ({ body })),
  );
  const tail = async (...flags) =>
    (await runCommand(["tail", "t", "--no-follow", "--url", server.url, ...flags])).stdout;
  const read = async (...flags) => jsonLines(await tail("--json", ...flags)).map(({ body }) => body);
  assert.deepEqual(await read(), bodies.slice(-10));
  assert.deepEqual(await read("--from", "earliest"), bodies);
  assert.deepEqual(await read("--from", "2001-01-01", "--limit", "2"), bodies.slice(0, 2));
  assert.match(await tail("--offset", "20"), /^\S+Z {2}0:20 {2}a\\u000a\\u001b\[2J\\u009b\n$/);
});

test("tail follows new messages, in queues added later too", PATIENT, async () => {
  await using server = await startServer();
  await server.mq.send("t", "old");
  await using tail = launch(["tail", "t", "--json", "--limit", "3", "--url", server.url]);
  await tail.printed(/old/);
  await server.mq.putTopic("t", { queues: 2 });
  await server.mq.send("t", "new", { queue: 0 });
  await server.mq.send("t", "newer", { queue: 1 });
  assert.deepEqual(
    jsonLines((await tail.ended).stdout).map(({ body }) => body),
    ["old", "new", "newer"],
  );
});

for (const [runtime, command] of [
  ["the executable", [EXECUTABLE]],
  ["Deno", ON_DENO],
]) {
  test(`dump on ${runtime} prints every record, and ends quietly on a closed pipe`, PATIENT, async () => {
    using dir = scratchDir();
    const mq = await open(dir.path);
    await mq.sendBatch(
      "t",
      numbered(3000).map((body) => ({ body })),
    );
    await mq.close();
    const args = ["dump", "--dir", dir.path];
    const { stdout } = await runCommand(args, { command });
    assert.equal(jsonLines(stdout).filter(({ topic }) => topic === "t").length, 3000);
    const piped = await runCommand(args, {
      command: ["bash", "-c", 'set -o pipefail; "$@" | head -1', "-", ...command],
    });
    assert.deepEqual([piped.code, piped.stderr, jsonLines(piped.stdout).length], [0, "", 1]);
  });
}
