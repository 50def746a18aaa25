import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { isLoopback, proxyFor } from "../../src/client/proxies.ts";
import { ELSEWHERE, makeCertificate, NO_PROXIES, startProxy } from "../support/network.ts";
import { EXECUTABLE, launch, ON_DENO, PATIENT, ROOT, runCommand, scratchDir } from "../support/server.ts";

const [BUN, DENO] = ["bun", "deno"].map((name) => join(ROOT, "node_modules/.bin", name));
const ANSWERS = "100000 100000 topic_not_found\n";

const owned = new AsyncDisposableStack();
/** Two brokers, one of them with TLS, and the calling program as a bundler for browsers leaves it. */
const shared = { plain: "", secure: "", trust: {}, caller: "" };

before(async () => {
  const { path } = owned.use(scratchDir());
  const { tlsCert, tlsKey } = makeCertificate(path, "server");
  const start = async (name, ...flags) => {
    const server = owned.use(launch(["serve", "--port", "0", "--dir", join(path, name), ...flags]));
    return (await server.printed(/https?:\S+(?=\n)/))[0];
  };
  shared.plain = await start("plain");
  shared.secure = await start("secure", "--tls-cert", tlsCert, "--tls-key", tlsKey);
  shared.trust = { NODE_EXTRA_CA_CERTS: tlsCert };
  shared.caller = join(path, "caller.mjs");
  const source = join(ROOT, "test/support/programs/caller.ts");
  execFileSync(BUN, ["build", "--target=browser", `--outfile=${shared.caller}`, source]);
}, PATIENT);
after(() => owned.disposeAsync());

async function callFrom(command, urls, env) {
  const { stdout, stderr, code } = await runCommand([shared.caller, ...urls], {
    command,
    env: { ...NO_PROXIES, ...shared.trust, ...env },
  });
  assert.deepEqual({ stdout, code }, { stdout: ANSWERS.repeat(urls.length), code: 0 }, stderr);
}

const elsewhere = (url) => url.replace("127.0.0.1", ELSEWHERE);

for (const [runtime, command] of [
  ["Bun", [BUN]],
  ["Deno", [DENO, "run", "-A"]],
  ["Deno with leave only to use the network", [DENO, "run", "--allow-net"]],
  ["Node", ["node"]],
]) {
  test(`a client on ${runtime} reaches loopback without the proxy`, PATIENT, async () => {
    using proxy = await startProxy();
    const { plain, secure } = shared;
    await callFrom(command, [plain, plain.replace("127.0.0.1", "localhost"), secure], proxy.env);
    assert.deepEqual(proxy.asked, []);
  });
}

for (const [runtime, command] of [
  ["the executable", [EXECUTABLE]],
  ["Deno", ON_DENO],
]) {
  test(`the commands on ${runtime} reach loopback without the proxy`, PATIENT, async () => {
    using proxy = await startProxy();
    using dir = scratchDir();
    for (const args of [
      ["send", "t", "x"],
      ["backup", join(dir.path, "copy")],
    ]) {
      const { code, stderr } = await runCommand([...args, "--url", shared.plain], {
        command,
        env: proxy.env,
      });
      assert.equal(code, 0, stderr);
    }
    assert.deepEqual(proxy.asked, []);
  });
}

for (const [runtime, command] of [
  ["Bun", [BUN]],
  ["Deno", [DENO, "run", "--allow-net"]],
]) {
  for (const variable of ["HTTP_PROXY", "all_proxy"]) {
    test(`on ${runtime}, every call to another host obeys ${variable}, waiting or not`, PATIENT, async () => {
      using proxy = await startProxy();
      await callFrom(command, [elsewhere(shared.plain)], { [variable]: proxy.url.replace("//", "//me:pw@") });
      assert.deepEqual(
        proxy.asked.map(({ method, login }) => `${method} ${login}`),
        ["PUT", "POST", "GET", "POST", "GET"].map((method) => `${method} Basic ${btoa("me:pw")}`),
      );
    });
  }

  test(`on ${runtime}, prompt and waiting calls over TLS each take a tunnel`, PATIENT, async () => {
    using proxy = await startProxy();
    const url = elsewhere(shared.secure);
    await callFrom(command, [url], { HTTPS_PROXY: proxy.url });
    assert.deepEqual([...new Set(proxy.asked.map((each) => each.url))], [new URL(url).host]);
    assert.ok(proxy.asked.length >= 2);
  });

  test(`on ${runtime}, no call goes to the proxy for a host in NO_PROXY`, PATIENT, async () => {
    using proxy = await startProxy();
    const urls = [shared.plain, shared.secure].map(elsewhere);
    await callFrom(command, urls, { ...proxy.env, NO_PROXY: `example.com,${ELSEWHERE}/8` });
    assert.deepEqual(proxy.asked, []);
  });
}

test("loopback is known in each of its spellings, and a name that only looks like it is not", () => {
  const known = (host) => isLoopback(new URL(`http://${host}:7480`));
  const loopback = [
    "LocalHost",
    "localhost.",
    "mq.localhost",
    "127.8.9.1",
    "127.1",
    "[::1]",
    "[::ffff:127.0.0.1]",
  ];
  const others = [
    "localhost.example",
    "notlocalhost",
    "127.0.0.1.example",
    "128.0.0.1",
    "[::ffff:7f:1]",
    "[::2]",
  ];
  assert.deepEqual([...loopback, ...others].filter(known), loopback);
});

test("a waiting call's proxy is chosen as Bun's fetch chooses it", () => {
  const [one, two] = ["http://one:1", "http://two:2"];
  for (const [url, env, expected] of [
    ["http://mq", { HTTPS_PROXY: one }, undefined],
    ["https://mq", { HTTP_PROXY: one }, undefined],
    ["http://mq", { http_proxy: one, HTTP_PROXY: two }, one],
    ["http://mq", { http_proxy: "", HTTP_PROXY: two }, two],
    ["http://mq", { HTTP_PROXY: '""' }, undefined],
    ["http://mq", { HTTP_PROXY: "one:1", ALL_PROXY: two }, one],
    ["https://mq", { ALL_PROXY: two }, two],
    ["https://mq", { ALL_PROXY: "socks5://two:2" }, undefined],
  ])
    assert.equal(proxyFor(new URL(url), env), expected, `${url} ${JSON.stringify(env)}`);

  for (const [NO_PROXY, exempt, proxied] of [
    ["a.test B.test", "http://b.test", "http://ab.test"],
    [".a.test", "http://a.test", "http://a.test.b"],
    ["*.a.test", "http://x.y.a.test", "http://test"],
    ["a.test:443", "https://a.test", "http://a.test"],
    ["10.0.0.1", "http://10.0.0.1:7480", "http://110.0.0.1"],
    ["0.1,10.0.0.0/8,11.0.0.0/99", "http://10.9.9.9", "http://11.0.0.1"],
    ["fd00::/8", "http://[fd12::1]", "http://[fe00::1]"],
    ["[fd00:0::1]:81", "http://[fd00::1]:81", "http://[fd00::1]:82"],
  ]) {
    const chosen = [exempt, proxied].map((url) => proxyFor(new URL(url), { ALL_PROXY: one, NO_PROXY }));
    assert.deepEqual(chosen, [undefined, one], NO_PROXY);
  }
  assert.equal(proxyFor(new URL("http://mq"), { ALL_PROXY: one, no_proxy: "*" }), undefined);
});
