import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { get } from "node:https";
import { join } from "node:path";
import { test } from "node:test";
import { prepareServer } from "../../src/http/server.ts";
import { HTTP_SETTINGS } from "../../src/http/settings.ts";
import { open } from "../../src/index.ts";
import { parseSettings } from "../../src/runtime/settings.ts";
import { makeCertificate } from "../support/network.ts";
import { EXECUTABLE, launch, ON_DENO, PATIENT, runCommand, scratchDir } from "../support/server.ts";
import { call, TOKENS } from "./support.ts";

function statusOverTls(url, ca, headers = {}) {
  return new Promise((resolve, reject) => {
    get(url, { ca, headers, agent: false }, (response) => {
      response.resume().on("end", () => resolve(response.statusCode));
    }).on("error", reject);
  });
}

test("open serves HTTP until it is closed, and reuse keeps the one server", PATIENT, async () => {
  using dir = scratchDir();
  await using mq = await open(dir.path, { port: 0 });
  assert.equal((await call(`${mq.url}/v1/topics/t/messages`, "POST", {}, "x")).status, 201);
  const port = Number(new URL(mq.url).port);
  assert.equal(await open(dir.path, { port, reuse: true }), mq);

  using other = scratchDir();
  await assert.rejects(open(other.path, { port }), /it is in use/);
  await using unserved = await open(other.path);
  assert.equal(unserved.url, undefined);

  const stream = await fetch(`${mq.url}/v1/topics/t/events`);
  await mq.close();
  assert.match(await stream.text(), /^: keelmq/);
  await using again = await open(dir.path, { port });
  assert.equal((await call(`${again.url}/v1/topics/t`, "GET")).status, 200);
});

test("a bad setting is refused before a store is made", PATIENT, async () => {
  using dir = scratchDir();
  const [one, two] = ["one", "two"].map((name) => makeCertificate(dir.path, name));
  const store = join(dir.path, "store");
  for (const [options, message] of [
    [{ host: "0.0.0.0" }, /not loopback.*--token.*--insecure/],
    [{ host: "::", ...one }, /not loopback/],
    [{ port: undefined, token: "t" }, /token.*add port/],
    [{ token: "s3cret word" }, /^(?!.*s3cret).*token is not valid/],
    [{ allowOrigin: "app.example" }, /not an origin/],
    [{ allowOrigin: "https://app.example/page" }, /no path/],
    [{ allowHost: "http://mq.example" }, /not a host name/],
    [{ tlsCert: one.tlsCert }, /both --tls-cert and --tls-key/],
    [{ tlsCert: one.tlsKey, tlsKey: one.tlsCert }, /one\.key" holds no certificate/],
    [{ ...one, tlsKey: one.tlsCert }, /one\.crt" holds no unencrypted private key/],
    [{ ...one, tlsKey: two.tlsKey }, /two\.key" is not that of/],
    [{ ...one, tlsKey: store }, /Cannot read the key file/],
  ]) {
    await assert.rejects(open(store, { port: 0, ...options }), { code: "invalid_setting", message });
  }
  assert.equal(existsSync(store), false);
  for (const options of [{ token: "t" }, { insecure: true }])
    assert.doesNotThrow(() => prepareServer(parseSettings(HTTP_SETTINGS, { host: "0.0.0.0", ...options })));
});

for (const [runtime, command] of [
  ["the executable", [EXECUTABLE]],
  ["Deno", ON_DENO],
]) {
  test(`${runtime} serves TLS from files as Windows saves them`, PATIENT, async () => {
    using dir = scratchDir();
    const { tlsCert, tlsKey } = makeCertificate(dir.path, "server");
    const ca = readFileSync(tlsCert, "utf8");
    for (const file of [tlsCert, tlsKey])
      writeFileSync(file, `\ufeff${readFileSync(file, "utf8").replaceAll("\n", "\r\n")}`);
    const args = ["serve", "--port", "0", "--tls-cert", tlsCert, "--tls-key", tlsKey];
    await using server = launch(args, { command, cwd: dir.path, env: { KEELMQ_TOKEN: "t-root" } });
    const [url] = await server.printed(/https:\S+(?=\n)/);
    assert.equal(await statusOverTls(`${url}/v1/status`, ca, { authorization: "Bearer t-root" }), 200);
    assert.equal(await statusOverTls(`${url}/v1/status`, ca), 401);
    await assert.rejects(call(`${url.replace("https", "http")}/healthz`, "GET"));

    const send = (env) => runCommand(["send", "t", "x", "--url", url, "--token", "t-root"], { command, env });
    const untrusting = await send({});
    assert.match(untrusting.stderr, /Cannot reach.*TLS failed.*NODE_EXTRA_CA_CERTS/);
    assert.equal(untrusting.code, 5);
    const authority = join(dir.path, "authority.pem");
    writeFileSync(authority, ca);
    assert.match((await send({ NODE_EXTRA_CA_CERTS: authority })).stdout, /offset 0/);
  });

  test(`${runtime} logs no token and no terminal escape`, PATIENT, async () => {
    using dir = scratchDir();
    writeFileSync(join(dir.path, "tokens"), TOKENS);
    const args = ["serve", "--port", "0", "--token-file", "tokens", "--log-level", "debug"];
    await using server = launch(args, { command, cwd: dir.path });
    const [url] = await server.printed(/http:\S+(?=\n)/);
    const statuses = [];
    for (const path of [
      "t/messages?token=t-send",
      "t/messages?token=t-root",
      "%1B%0Aforged/messages?token=t-send",
    ])
      statuses.push((await call(`${url}/v1/topics/${path}`, "POST")).status);
    assert.deepEqual(statuses, [201, 401, 400]);
    server.signal("SIGTERM");
    const { code, stdout, stderr } = await server.ended;
    assert.equal(code, 0);
    assert.match(stderr, /Stopping on/);
    for (const text of ["t-send", "t-root", "\u001b", "\nforged"])
      assert.ok(!(stdout + stderr).includes(text), text);
  });
}
