import assert from "node:assert/strict";
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import * as v from "valibot";
import { SETTINGS_PAGE, settingsPage } from "../../scripts/settings-page.ts";
import { readConfig } from "../../src/cli/config-file.ts";
import { jsonLogLine } from "../../src/cli/log-sink.ts";
import { CLIENT_SETTINGS, SERVE_SETTINGS } from "../../src/cli/settings.ts";
import { connect } from "../../src/client/index.ts";
import { choice, parseSettings } from "../../src/runtime/settings.ts";
import { EXECUTABLE, launch, ON_DENO, PATIENT, runCommand, scratchDir, serve } from "../support/server.ts";

const SECRET = "s3cret-s3cret-s3cret-s3cret";

function saved(dir, content) {
  const file = join(dir.path, "keelmq.toml");
  writeFileSync(file, content);
  return file;
}

test("docs/settings.md is what `bun scripts/settings-page.ts` writes", () => {
  assert.equal(readFileSync(SETTINGS_PAGE, "utf8"), settingsPage());
});

test("the page's example means the same as Windows saves it, and in any spelling", async () => {
  using dir = scratchDir();
  const table = { ...CLIENT_SETTINGS, ...SERVE_SETTINGS };
  const [, example] = /```toml\n(.*?)```/s.exec(settingsPage());
  for (const text of [
    example,
    `\ufeff${example.replaceAll("\n", "\r\n\r\n").trimEnd()}`,
    example.replace("max-size", "MAX_SIZE").replace("keep-unconsumed", "keepUnconsumed"),
  ]) {
    const given = [...(await readConfig(saved(dir, text), table))].map(([name, { value }]) => [name, value]);
    const found = parseSettings(table, Object.fromEntries(given));
    assert.deepEqual(
      [found.dir, found.port, found.maxSize, found.keepUnconsumed, found.allowOrigin, found.url],
      [
        join(dir.path, "data"),
        8000,
        20 * 2 ** 30,
        true,
        ["https://app.example.com"],
        "http://127.0.0.1:8000",
      ],
    );
  }
});

for (const [runtime, command] of [
  ["the executable", [EXECUTABLE]],
  ["Deno", ON_DENO],
]) {
  test(`on ${runtime}, flags win over variables, and variables over the file`, PATIENT, async () => {
    using dir = scratchDir();
    const cwd = join(dir.path, "elsewhere");
    mkdirSync(cwd);
    const file = saved(
      dir,
      'dir = "data"\nretention = "2d"\nflush = "sync"\nsegment-size = "8KiB"\nwarm = "bad"',
    );
    const env = { KEELMQ_CONFIG: file, KEELMQ_FLUSH: "async", KEELMQ_SEGMENT_SIZE: "16KiB" };
    await using server = await serve(["--segment-size", "64KiB", "--no-warm"], { env, cwd, command });
    const { retentionMs, flush, segments } = await connect(server.url).status();
    assert.deepEqual([retentionMs, flush, segments.size], [2 * 86_400_000, "async", 65536]);
    assert.ok(existsSync(join(dir.path, "data/commitlog")));
  });
}

test("a bad file exits 2, names the cause, shows no token and writes nothing", PATIENT, async () => {
  using dir = scratchDir();
  for (const [content, message] of [
    ['retension = "7d"', /keelmq.toml" has an unknown setting "retension"; the nearest is retention/],
    ['max_size = "big"', /max_size in ".*keelmq.toml" is not valid.*"big"/],
    ['max_size = "1GiB"\nmax-size = "2GiB"', /sets max-size twice/],
    ["[server]\nport = 1", /table "server".*top level/],
    ['"a\\n\\u001b[2J" = 1', /^[^\n]*"a\\n\\u001b\[2J"[^\n]*\n$/],
    [`token = "${SECRET}"\nretention = 7d`, /not valid TOML at line 2/],
    [`token = "${SECRET} x"`, /token in .* is not valid/],
    [Buffer.from("\ufeffport = 1\r\n", "utf16le"), /save it as UTF-8/],
    ["#".repeat(2 ** 20 + 1), /larger than 1 MiB/],
  ]) {
    const args = ["serve", "--port", "0", "--config", saved(dir, content)];
    const { code, stderr } = await runCommand(args, { cwd: dir.path });
    assert.match(stderr, message);
    assert.doesNotMatch(stderr, /s3cret/);
    assert.equal(code, 2);
  }
  assert.match(
    (await runCommand(["status", "--config", "none"], { cwd: dir.path })).stderr,
    /"none" cannot be read/,
  );
  assert.deepEqual(readdirSync(dir.path), ["keelmq.toml"]);
});

test("a secret stays out of an error, whichever schema refuses it", () => {
  for (const schema of [v.pipe(v.string(), v.email()), v.number(), choice("a")]) {
    assert.throws(
      () => parseSettings({ token: { schema, secret: true, help: "" } }, { token: SECRET }),
      ({ message }) => /token is not valid/.test(message) && !message.includes("s3cret"),
    );
  }
});

test("a list comes from repeated flags, a variable or the file", PATIENT, async () => {
  using dir = scratchDir();
  const [a, b, c] = ["a", "b", "c"].map((name) => `https://${name}.example`);
  for (const [args, env] of [
    [["--allow-origin", a, "--allow-origin", b], { KEELMQ_ALLOW_ORIGIN: c }],
    [[], { KEELMQ_ALLOW_ORIGIN: `${a}, ${b}` }],
    [["--config", saved(dir, `allow-origin = ["${a}", "${b}"]`)], {}],
  ]) {
    await using server = await serve(args, { env, cwd: dir.path });
    const statusFor = async (origin) =>
      (await fetch(`${server.url}/v1/status`, { headers: { origin } })).status;
    assert.deepEqual(await Promise.all([a, b, c].map(statusFor)), [200, 200, 403]);
  }
});

test("logs come as JSON on request, from the level that is set", PATIENT, async () => {
  using dir = scratchDir();
  const logsOf = async (...args) => {
    await using server = await serve(["--dir", dir.path, ...args]);
    server.signal("SIGTERM");
    return (await server.ended).stderr;
  };
  const events = (await logsOf("--log-format", "json"))
    .trimEnd()
    .split("\n")
    .map((line) => JSON.parse(line));
  const { level, logger, message } = events.find(({ properties }) => properties.signal === "SIGTERM");
  assert.deepEqual([level, logger, message], ["info", "keelmq.serve", "Stopping on SIGTERM"]);
  assert.equal(await logsOf("--log-level", "error"), "");
});

test("a JSON log line is one line with no control in it, and keeps text and errors", () => {
  const text = 'a"\n\x1b[2J\x9b\u2028';
  const properties = { error: new Error(text), offset: 1n };
  const line = jsonLogLine({
    timestamp: 0,
    level: "error",
    category: ["keelmq"],
    message: [text],
    properties,
  });
  assert.match(line, /^[ -~]+$/);
  const event = JSON.parse(line);
  assert.deepEqual(
    [event.message, event.properties.error.message, event.properties.offset],
    [text, text, "1"],
  );
});

/** As the kubelet writes them for a Service with one port, named http. */
function serviceVariables(service) {
  const [prefix, link] = [service.toUpperCase().replaceAll("-", "_"), "tcp://127.0.0.1:7480"];
  const variables = {
    SERVICE_HOST: "127.0.0.1",
    SERVICE_PORT: "7480",
    SERVICE_PORT_HTTP: "7480",
    PORT: link,
    PORT_7480_TCP: link,
    PORT_7480_TCP_PROTO: "tcp",
    PORT_7480_TCP_PORT: "7480",
    PORT_7480_TCP_ADDR: "127.0.0.1",
  };
  return Object.entries(variables).map(([name, value]) => [`${prefix}_${name}`, value]);
}

test("variables of Kubernetes and Docker stop nothing, and a misspelt one warns once", PATIENT, async () => {
  using dir = scratchDir();
  const others = {
    ...Object.fromEntries(
      ["keelmq", "keelmq-0", "keelmq-headless", "keelmq-rocketmq"].flatMap(serviceVariables),
    ),
    KEELMQ_NAME: "/app/keelmq",
    KEELMQ_BROKER_NAME: "/app/keelmq-broker",
    KEELMQ_ENV_KEELMQ_DIR: "/data",
    KEELMQ_VERSION: "1",
    KEELMQ_HOME: "/opt/keelmq",
  };
  await using server = launch(["serve", "--config", saved(dir, 'port = 0\ndir = "data"')], { env: others });
  const [url] = await server.printed(/http:\S+(?=\n)/);
  assert.doesNotMatch(server.output.stdout + server.output.stderr, /RocketMQ|KEELMQ_/);
  const env = { ...others, KEELMQ_URL: url, KEELMQ_FLUHS: "async", KEELMQ_DATA_DIR: "/data" };
  const { code, stderr } = await runCommand(["topics", "--json"], { env });
  assert.deepEqual(stderr.trimEnd().split("\n").sort(), [
    'keelmq: There is no setting "KEELMQ_DATA_DIR", so it is ignored; the nearest is KEELMQ_DIR',
    'keelmq: There is no setting "KEELMQ_FLUHS", so it is ignored; the nearest is KEELMQ_FLUSH',
  ]);
  assert.equal(code, 0);
  const wrong = await runCommand(["serve"], { env: { KEELMQ_PORT: "http" }, cwd: dir.path });
  assert.match(wrong.stderr, /KEELMQ_PORT is not valid/);
});

test("an address may be IPv6, and a mistake in one is named", () => {
  const read = (name, value) =>
    parseSettings({ ...CLIENT_SETTINGS, ...SERVE_SETTINGS }, { [name]: value })[name];
  for (const [name, value, expected] of [
    [
      "zookeeper",
      "[::1]:2181, [fe80::1%eth0],zk/a/b/",
      { servers: ["[::1]:2181", "[fe80::1%eth0]", "zk"], root: "/a/b" },
    ],
    ["zookeeper", "zk:65535/", { servers: ["zk:65535"], root: "/keelmq" }],
    ["advertise", "http://[FD00:0::5]:7480/", "http://[fd00::5]:7480"],
    ["url", "http://[::1]:7480,http://a", "http://[::1]:7480,http://a"],
    ["host", "[::1]", "::1"],
    ["host", "0:0:0:0:0:0:0:1", "::1"],
    ["host", "[::]", "::"],
  ]) {
    assert.deepEqual(read(name, value), expected);
  }
  for (const [name, value, message] of [
    ["zookeeper", "a:1,b:65536/root", /port 65536 is out of range/],
    ["zookeeper", "[::1]:0", /port 0 is out of range/],
    ["zookeeper", "::1:2181", /needs brackets/],
    ["zookeeper", "[zk]:2181", /not an address/],
    ["zookeeper", "a,,b", /not an address/],
    ["zookeeper", "a//b", /not an address/],
    ["advertise", "http://a:0", /port 0 is out of range/],
    ["advertise", "http://fd00::5:7480", /needs brackets/],
    ["url", "http://a, http://[::1]:99999/mq", /port 99999 is out of range/],
    ["url", "http://::1:74800", /needs brackets/],
    ["host", "[::1]:7480", /the port with --port/],
    ["host", "http://localhost", /IP address alone/],
  ]) {
    assert.throws(() => read(name, value), message);
  }
});

test("a broker on [::1] is loopback, and commands reach it", PATIENT, async () => {
  using dir = scratchDir();
  await using server = await serve(["--dir", dir.path, "--host", "[::1]"]);
  assert.match(server.url, /^http:\/\/\[::1\]:\d+$/);
  assert.equal((await runCommand(["send", "t", "x", "--url", server.url])).code, 0);
});
