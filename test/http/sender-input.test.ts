import assert from "node:assert/strict";
import { connect } from "node:net";
import { test } from "node:test";
import { brotliCompressSync, deflateSync, gzipSync, zstdCompressSync } from "node:zlib";
import { LIMITS } from "../../src/api/limits.ts";
import { FRAME_TYPE, FrameWriter } from "../../src/client/frame.ts";
import { createApp } from "../../src/http/index.ts";
import { startBroker, startServer } from "../support/server.ts";
import { warningsOf } from "../support/warnings.ts";

const ENCODERS = { gzip: gzipSync, deflate: deflateSync, br: brotliCompressSync, zstd: zstdCompressSync };
const BATCH = JSON.stringify({ messages: [{ body: "a" }, { body: "b" }] });

async function post(server, path, body, headers = {}) {
  const response = await fetch(`${server.url}/v1/topics/t/${path}`, { method: "POST", body, headers });
  return { status: response.status, ...(await response.json()) };
}

/** Writes the headers' bytes as they are, which `fetch` does not promise. */
async function postBytes(server, path, headerLines) {
  const socket = connect(Number(new URL(server.url).port), "127.0.0.1");
  const start = `POST /v1/topics/t/${path} HTTP/1.1\r\nhost: 127.0.0.1\r\nconnection: close\r\ncontent-length: 1\r\n`;
  socket.write(Buffer.concat([start, ...headerLines, "\r\nx"].map((part) => Buffer.from(part))));
  const answer = Buffer.concat(await Array.fromAsync(socket)).toString();
  return JSON.parse(answer.slice(answer.indexOf("{"), answer.lastIndexOf("}") + 1));
}

test("an encoded message keeps its bytes and names its encoding, unless it is to be decoded", async () => {
  await using server = await startServer();
  for (const [name, encode] of Object.entries(ENCODERS)) {
    const [bytes, headers] = [new Uint8Array(encode("hello")), { "content-encoding": name.toUpperCase() }];
    const { id } = await post(server, "messages", bytes, headers);
    assert.deepEqual((await server.mq.get(id)).properties, { "content-encoding": name });
    assert.deepEqual(await (await fetch(`${server.url}/v1/messages/${id}/body`)).bytes(), bytes);
    const decoded = await post(server, "messages?decode&header=content-e*", bytes, headers);
    const message = await server.mq.get(decoded.id);
    assert.deepEqual([message.text(), message.properties], ["hello", {}]);
  }
  const plain = await post(server, "messages", "x", { "content-encoding": "identity" });
  assert.deepEqual((await server.mq.get(plain.id)).properties, {});
});

test("JSON and frames are decoded, and a plain body under a wrong label is still taken", async () => {
  await using server = await startServer();
  const writer = new FrameWriter();
  writer.add(Uint8Array.of(0xff), "{}");
  const frame = writer.finish();
  for (const [name, encode] of [...Object.entries(ENCODERS), ["UTF-8", (bytes) => bytes]]) {
    const headers = { "content-encoding": name };
    for (const form of [encode, (bytes) => bytes]) {
      assert.equal((await post(server, "batch", form(BATCH), headers)).results.length, 2, name);
      const framed = await post(server, "each", form(frame), { ...headers, "content-type": FRAME_TYPE });
      assert.equal(framed.results.length, 1, name);
    }
    assert.equal((await post(server, "groups/g/receive", encode('{"max":3}'), headers)).messages.length, 3);
  }
});

test("a body that is cut short, in an unknown encoding or too large once decoded is refused", async () => {
  await using server = await startServer();
  const numbers = Array.from({ length: 2000 }, (_, index) => index).join();
  for (const [name, encode] of Object.entries(ENCODERS)) {
    const headers = { "content-encoding": name };
    const cut = await post(server, "messages?decode", encode(numbers).subarray(0, -20), headers);
    assert.match(cut.detail, /cannot be decoded as Content-Encoding/, name);
    const large = await post(server, "groups/g/receive", encode(" ".repeat(65_537)), headers);
    assert.deepEqual([large.status, large.limitBytes], [413, 65_536], name);
  }
  const sendZeros = (bytes) =>
    post(server, "messages?decode", gzipSync(new Uint8Array(bytes)), { "content-encoding": "gzip" });
  assert.equal((await sendZeros(LIMITS.bodyBytes + 1)).status, 413);
  const unknown = await post(server, "batch", gzipSync(BATCH), { "content-encoding": "snappy" });
  assert.match(unknown.detail, /"snappy".*gzip, deflate, br and zstd/);
  assert.deepEqual(await server.mq.topics(), []);
});

test("a decoded body counts against the memory for bodies", async () => {
  await using broker = await startBroker();
  const app = createApp(broker.mq, { maxInFlight: 100_000 });
  const send = async (bytes) => {
    const init = {
      method: "POST",
      body: gzipSync("x".repeat(bytes)),
      headers: { "content-encoding": "gzip" },
    };
    return (await app.request("/v1/topics/t/messages?decode", init)).status;
  };
  assert.deepEqual((await Promise.all([send(90_000), send(90_000)])).sort(), [201, 429]);
  assert.equal(await send(90_000), 201);
});

test("a header is read as UTF-8, or else as Latin-1", async () => {
  await using server = await startServer();
  const { id } = await postBytes(server, "messages?header=x-*", [
    "x-new: Zoë 日本\r\ncontent-type: text/plain; name=Zoë\r\nidempotency-key: Zoë\r\n",
    Buffer.from("x-old: Zoë\r\n", "latin1"),
  ]);
  const { properties, contentType } = await server.mq.get(id);
  assert.deepEqual(properties, { "x-new": "Zoë 日本", "x-old": "Zoë" });
  assert.equal(contentType, "text/plain; name=Zoë");
  assert.equal((await server.mq.send("t", "x", { idempotencyKey: "Zoë" })).id, id);
  const released = await server.mq.send("t", "x", { idempotencyKey: "RenÃ©" });
  assert.equal((await postBytes(server, "messages", ["idempotency-key: René\r\n"])).id, released.id);
});

test("a pattern keeps the headers that it matches, but never a credential", async () => {
  await using broker = await startBroker();
  const app = createApp(broker.mq);
  const headers = { "ce-id": "1", "ce-type": "a", "x-ce-id": "2", "x-url": "/?t=secret-1", __kx: "3" };
  const kept = async (pattern) => {
    const init = { method: "POST", headers: { ...headers, cookie: "c", authorization: "Bearer secret-1" } };
    const { id } = await (await app.request(`/v1/topics/t/messages?header=${pattern}`, init)).json();
    return Object.keys((await broker.mq.get(id)).properties);
  };
  assert.deepEqual(await kept("CE-*"), ["ce-id", "ce-type"]);
  assert.deepEqual(await kept("*-id"), ["ce-id", "x-ce-id"]);
  assert.deepEqual(await kept("x*ce*d"), ["x-ce-id"]);
  assert.deepEqual(await kept("ce-id*id"), []);
  assert.deepEqual(await kept("*"), ["ce-id", "ce-type", "x-ce-id"]);
});

test("rest keeps or ignores a sender's own parameters, even those with our names", async () => {
  await using server = await startServer();
  assert.match((await post(server, "messages?shop=a", "x")).detail, /"shop".*rest=keep or rest=ignore/);
  assert.match((await post(server, "messages?rest=all", "x")).detail, /give keep or ignore/);
  const stored = async (rest) => {
    const query = `shop=%FF&tag=ours&prop.a=b&rest=${rest}&tag=theirs&token=secret-1&at=1&rest=x`;
    const { tag, properties } = await server.mq.get((await post(server, `messages?${query}`, "x")).id);
    return { tag, ...properties };
  };
  assert.deepEqual(await stored("ignore"), { tag: "ours", a: "b" });
  assert.deepEqual(await stored("keep"), { tag: "ours", a: "b", query: "shop=%FF&tag=theirs&at=1&rest=x" });
  const leak = await post(server, "messages?token=secret-1&rest=keep&from=secret-1", "x");
  assert.match(leak.detail, /holds this request's token/);
});

test("Idempotency-Key names a whole batch", async () => {
  await using server = await startServer();
  for (const [path, status] of Object.entries({ batch: 201, each: 200 })) {
    const headers = { "idempotency-key": path };
    const first = await post(server, path, BATCH, headers);
    assert.equal(first.status, status);
    const results = first.results.map((each) => ({ ...each, repeat: true }));
    assert.deepEqual(await post(server, path, BATCH, headers), { status: 200, results });
    assert.equal((await post(server, path, BATCH.replace('"b"}', '"c"}'), headers)).status, 409);
    assert.match((await post(server, `${path}?idempotencyKey=other`, BATCH, headers)).detail, /differ/);
  }
  assert.equal((await server.mq.read("t")).messages.length, 4);
});

test("a route that ignores Idempotency-Key says so once", async () => {
  await using server = await startServer();
  const warnings = await warningsOf(async () => {
    for (const path of ["messages", "groups/g/receive", "groups/g/receive"])
      assert.ok((await post(server, path, "{}", { "idempotency-key": "k" })).status < 300);
  });
  assert.equal(warnings.length, 1);
  assert.match(warnings[0], /receive ignores Idempotency-Key/);
});
