import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import process from "node:process";
import { test } from "node:test";
import { connect } from "../../src/client/index.ts";
import { createApp } from "../../src/http/app.ts";
import { listen } from "../../src/transport/listen.ts";
import { makeCertificate, NO_PROXIES } from "../support/network.ts";
import { launch, PATIENT, ROOT, scratchDir, startBroker, startServer, until } from "../support/server.ts";
import { waitingPolls } from "../support/waiting.ts";

/** More than Bun's `fetch` runs at once, and than one HTTP/2 connection carries. The cluster's test holds 5,000. */
const CALLS = 300;

for (const [kind, begin] of [
  ["long polls", (mq, topic) => mq.read(topic, { wait: "100s" }).catch(() => {})],
  ["event streams", (mq, topic) => Array.fromAsync(mq.events(topic)).catch(() => {})],
  ["idle workers", (mq, topic) => mq.consume(topic, "g", () => {})],
]) {
  test(`${kind} hold up no send, no acknowledgement and no fetch of the program's own`, PATIENT, async () => {
    await using server = await startServer();
    await using mq = connect(server.url);
    // A topic for each, so that no two can share a call.
    const topics = Array.from({ length: CALLS }, (_, index) => `idle-${index}`);
    await Promise.all(topics.map((topic) => server.mq.putTopic(topic, { queues: 1 })));
    await mq.putGroup("busy", "g");
    for (const topic of topics) begin(mq, topic);
    await until(() => waitingPolls() >= CALLS);

    await mq.send("busy", "x");
    const { messages } = await mq.receive("busy", "g", { wait: "20s" });
    assert.deepEqual((await mq.settle("busy", "g", { ack: [messages[0].receipt] })).failed, []);
    assert.equal((await (await fetch(`${server.url}/healthz`)).json()).writable, true);

    await mq.close();
    await until(() => waitingPolls() === 0);
  });
}

test("long polls over TLS hold up no send", PATIENT, async () => {
  using dir = scratchDir();
  const { tlsCert, tlsKey } = makeCertificate(dir.path, "server");
  await using broker = await startBroker();
  await broker.mq.putTopic("idle", { queues: 1 });
  const tls = { cert: readFileSync(tlsCert, "utf8"), key: readFileSync(tlsKey, "utf8") };
  const listener = listen(createApp(broker.mq), { host: "127.0.0.1", port: 0, tls });
  await using _ = { [Symbol.asyncDispose]: () => listener.stop(200) };

  // A runtime reads its authorities as it starts, so the client is a process of its own.
  await using client = launch([join(ROOT, "test/support/programs/waiter.ts"), listener.url, String(CALLS)], {
    command: process.versions.deno ? [process.execPath, "run", "-A"] : [process.execPath],
    env: { ...NO_PROXIES, NODE_EXTRA_CA_CERTS: tlsCert },
  });
  await until(() => waitingPolls() === CALLS);
  client.child.stdin.end("go\n");
  assert.equal((await client.ended).stdout, `${CALLS}\n`);
});

test("a given fetch carries the waiting calls too", async () => {
  await using server = await startServer({ app: { token: "secret" } });
  await using mq = connect(server.url, {
    fetch: (url, init) =>
      fetch(url, { ...init, headers: { ...init.headers, authorization: "Bearer secret" } }),
  });
  await mq.send("t", "x");
  assert.equal((await mq.read("t", { offset: 0, wait: "20s" })).messages.length, 1);
});
