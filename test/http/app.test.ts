import assert from "node:assert/strict";
import { connect as connectSocket } from "node:net";
import { test } from "node:test";
import { Hono } from "hono";
import * as v from "valibot";
import { createApp } from "../../src/http/index.ts";
import { ROUTES } from "../../src/http/routes/index.ts";
import { BrokerError } from "../../src/runtime/errors.ts";
import { PATIENT, startBroker, startServer, until } from "../support/server.ts";

const post = (body, headers = {}) => ({ method: "POST", body, headers, duplex: "half" });

test("a raw send keeps its query and its content type", async () => {
  await using server = await startServer();
  const query = "key=a&key=b&tag=x+y&orderKey=%C3%A9&queue=0&prop.a.b=c=d";
  const response = await fetch(
    `${server.url}/v1/topics/t/messages?${query}`,
    post("a=1", { "content-type": "a/b" }),
  );
  assert.equal(response.status, 201);
  const { messages } = await (await fetch(`${server.url}/v1/topics/t/queues/0/messages`)).json();
  const fields = { keys: ["a", "b"], tag: "x y", orderKey: "é", properties: { "a.b": "c=d" } };
  assert.deepEqual(messages, [{ ...(await response.json()), ...fields, contentType: "a/b", body: "a=1" }]);
});

test("JSON is taken with any content type, a byte-order mark, and brackets in its strings", async () => {
  await using server = await startServer();
  const body = `\\"${"[".repeat(40)}\\`;
  const json = `\ufeff${JSON.stringify({ messages: [{ body }, { body }] })}\r\n`;
  const form = { "content-type": "application/x-www-form-urlencoded" };
  const response = await fetch(`${server.url}/v1/topics/t/batch`, post(json, form));
  assert.equal((await response.json()).results.length, 2);
  assert.equal((await server.mq.read("t")).messages[1].text(), body);
});

test("a webhook's headers become properties and its idempotency key, and a repeat is 200", async () => {
  await using broker = await startBroker();
  const app = createApp(broker.mq);
  const url = "/v1/topics/t/messages?header=X-Event&header=x-absent&idempotencyHeader=X-Delivery";
  const first = await app.request(url, post("x", { "x-event": "push", "x-delivery": "d1" }));
  const repeat = await app.request("/v1/topics/t/messages", post("x", { "idempotency-key": "d1" }));
  assert.deepEqual([first.status, repeat.status], [201, 200]);
  const sent = await first.json();
  assert.deepEqual(await repeat.json(), sent);
  assert.deepEqual((await broker.mq.get(sent.id)).properties, { "x-event": "push" });
  const messages = [{ body: "x", idempotencyKey: "d1" }, { body: 1 }, { body: "y", delay: "1h" }];
  const { results } = await (
    await app.request("/v1/topics/t/each", post(JSON.stringify({ messages })))
  ).json();
  assert.deepEqual(results[0], { ...sent, repeat: true });
  assert.deepEqual([results[1].error.code, "dueAt" in results[2]], ["invalid_request", true]);
});

test("every route answers as its descriptor says", PATIENT, async () => {
  const batch = { messages: [{ body: "x" }] };
  const bodies = {
    messages: "x",
    batch,
    each: batch,
    "{topic}": { queues: 1 },
    seek: { to: 0 },
    settle: {},
    erase: { key: "k" },
    "{name}": { cron: "@daily", body: "x", priority: 1 },
  };
  for (const { method, path, status, produces, response: schema } of ROUTES) {
    // Only a cluster takes these, so its own tests call them.
    if (method === "POST" && path.startsWith("/v1/cluster/")) continue;
    await using broker = await startBroker();
    const { mq } = broker;
    await mq.sendBatch("t", [{ body: "dead" }, { body: "x", tag: "a" }]);
    const [{ receipt }] = (await mq.receive("t", "g")).messages;
    await mq.settle("t", "g", { dead: [{ receipt, error: "no" }] });
    const { id } = await mq.send(
      "t",
      "x",
      path.includes("transactions") ? { prepare: true } : { delay: "1h" },
    );
    if (path.includes("schedules")) await mq.putSchedule("t", "s", { every: "1h", body: "x", keys: ["k"] });
    const values = { topic: "t", queue: 0, group: "g", id, name: "s" };
    const url = path.replace(/\{(\w+)\}/g, (_, name) => values[name]);
    const body = method === "GET" ? undefined : JSON.stringify(bodies[path.split("/").at(-1)]);
    if (path.endsWith("/log/archive")) await mq.erase("t", { ids: [id] }).then(() => mq.clean());
    const { epoch, end, archive } = await mq.withLog((log) => log.extent());
    const queries = {
      "/v1/topics/{topic}/groups/{group}/jobs": "?state=dead",
      "/v1/admin/log/range": `?epoch=${epoch}&offset=0&end=${end}`,
      "/v1/admin/log/archive": `?epoch=${epoch}&offset=0&name=${archive?.[0]?.[0]}`,
    };
    const query = queries[path] ?? "";
    const response = await createApp(mq).request(url + query, { method, body });
    assert.equal(response.status, status, path);
    const reader = produces && response.body.getReader();
    const first = reader ? (await reader.read()).value : await response.json();
    const answer = reader && schema.type === "string" ? new TextDecoder().decode(first) : first;
    await reader?.cancel();
    assert.deepEqual(v.parse(schema, answer), answer, path);
  }
});

test("mounted in another app, it keeps its errors and leaves the host's routes alone", async () => {
  await using broker = await startBroker();
  const host = new Hono().route("/mq", createApp(broker.mq)).get("/mq/mine", (c) => c.text("mine"));
  assert.equal((await host.request("/mq/v1/topics/t/messages", post("x"))).status, 201);
  assert.equal((await (await host.request("/mq/v1/topics/u")).json()).code, "topic_not_found");
  assert.equal(await (await host.request("/mq/mine")).text(), "mine");
});

test("/healthz?write fails as a send would, while /healthz still answers", async () => {
  const refusal = { code: "store_full", detail: "The disk is full; free some space" };
  const app = createApp({ health: async () => ({ writable: false, refusal }) });
  assert.equal((await app.request("/healthz")).status, 200);
  assert.equal((await app.request("/healthz", { method: "HEAD" })).status, 200);
  const response = await app.request("/healthz?write");
  assert.deepEqual([response.status, (await response.json()).detail], [507, refusal.detail]);
});

test("/healthz?synced fails while a copy is behind, and ?write is judged apart from it", async () => {
  const statusesOf = (health) => {
    const app = createApp({ health: async () => health });
    const queries = ["", "?write", "?synced", "?write&synced"];
    return Promise.all(queries.map(async (query) => (await app.request(`/healthz${query}`)).status));
  };
  const refusal = { code: "store_full", detail: "The disk is full; free some space" };
  assert.deepEqual(await statusesOf({ writable: true }), [200, 200, 200, 200]);
  assert.deepEqual(await statusesOf({ writable: true, unsyncedShards: [0] }), [200, 200, 503, 503]);
  assert.deepEqual(await statusesOf({ writable: false, refusal }), [200, 507, 200, 507]);
});

test("details are members of the problem, and a surprise in a write is an unknown outcome", async () => {
  const expired = new BrokerError("offset_expired", { problem: "Gone", details: { minOffset: 7 } });
  const app = createApp({
    read: () => Promise.reject(expired),
    send: () => Promise.reject(new Error("bug")),
  });
  const read = await app.request("/v1/topics/t/queues/0/messages");
  assert.deepEqual([read.status, (await read.json()).minOffset], [410, 7]);
  assert.equal(
    (await (await app.request("/v1/topics/t/messages", post("x"))).json()).code,
    "outcome_unknown",
  );
});

test("an endless body is refused as soon as it passes the limit", async () => {
  await using broker = await startBroker();
  let pulledBytes = 0;
  const endless = new ReadableStream({
    pull(controller) {
      pulledBytes += 65536;
      controller.enqueue(new Uint8Array(65536));
    },
  });
  assert.equal((await createApp(broker.mq).request("/v1/topics/t/messages", post(endless))).status, 413);
  assert.ok(pulledBytes < 5 * 2 ** 20);
});

test("bodies in flight are bounded, and their room comes back", async () => {
  await using broker = await startBroker();
  const app = createApp(broker.mq, { maxInFlight: "1KiB" });
  const send = (body) => app.request("/v1/topics/t/messages", post(body));
  const slow = new TransformStream();
  const writer = slow.writable.getWriter();
  const first = send(slow.readable);
  await writer.write(new Uint8Array(1000));
  await writer.write(new Uint8Array(1));
  const second = await send(new Uint8Array(100));
  assert.deepEqual([second.status, second.headers.get("retry-after")], [429, "1"]);
  await writer.close();
  assert.equal((await first).status, 201);
  assert.equal((await send(new Uint8Array(2000))).status, 201);
});

function rawRequest(url, text) {
  const socket = connectSocket(Number(new URL(url).port), "127.0.0.1");
  socket.write(text);
  return socket;
}

test("a declared size is refused before any of the body is sent", PATIENT, async () => {
  await using server = await startServer();
  const head = "POST /v1/topics/t/messages HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000000\r\n\r\n";
  const socket = rawRequest(server.url, head);
  const answer = await new Promise((resolve) => socket.once("data", resolve));
  socket.destroy();
  assert.match(String(answer), /^HTTP\/1.1 413.*application\/problem\+json/s);
});

test("an upload that is cut off stores nothing", PATIENT, async () => {
  await using server = await startServer();
  for (const framing of ["Content-Length: 100", "Content-Length: 100000", "Transfer-Encoding: chunked"]) {
    const head = `POST /v1/topics/t/messages HTTP/1.1\r\nHost: localhost\r\n${framing}\r\n\r\n`;
    const socket = rawRequest(server.url, `${head}4\r\npart\r\n`);
    await new Promise((resolve) => socket.on("close", resolve).resume().end());
  }
  assert.equal((await server.mq.send("t", "whole")).offset, 0);
});

test("a long poll ends when its client hangs up", PATIENT, async () => {
  let signal: AbortSignal | undefined;
  const wrap = (mq) => ({
    read(topic, options) {
      signal ??= options.signal;
      return mq.read(topic, options);
    },
  });
  await using server = await startServer({ wrap });
  await server.mq.putTopic("t", { queues: 1 });
  const socket = rawRequest(
    server.url,
    "GET /v1/topics/t/queues/0/messages?wait=5m HTTP/1.1\r\nHost: localhost\r\n\r\n",
  );
  await until(() => signal);
  assert.equal(signal.aborted, false);
  socket.destroy();
  await until(() => signal.aborted);
});
