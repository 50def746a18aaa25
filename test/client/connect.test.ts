import assert from "node:assert/strict";
import { createServer } from "node:net";
import { test } from "node:test";
import { connect } from "../../src/client/index.ts";
import { peerBroker } from "../../src/cluster/peer-broker.ts";
import { refused } from "../contract/suite.ts";

/** A server that is not keelmq, and does `respond` once a request begins to arrive. */
async function impostor(respond) {
  const sockets = [];
  const server = createServer((socket) => {
    sockets.push(socket);
    socket.on("error", () => {}).once("data", () => respond(socket));
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    async [Symbol.asyncDispose]() {
      for (const socket of sockets) socket.destroy();
      await new Promise((resolve) => server.close(resolve));
    },
  };
}

test("a refused connection means not written", async () => {
  const gone = await impostor(() => {});
  await gone[Symbol.asyncDispose]();
  const error = await refused(connect(gone.url).send("t", "x"), "unreachable", /keelmq serve/);
  assert.equal(error.retryable, true);
  await refused(connect(gone.url).receive("t", "g", { wait: "1s" }), "unreachable", /no connection/);
});

const answer = (status) => (socket) =>
  socket.end(`HTTP/1.1 ${status}\r\nLocation: /\r\nConnection: close\r\nContent-Length: 6\r\n\r\n<html>`);

for (const [name, respond, sendCode] of [
  ["a dropped connection", (socket) => socket.destroy(), "outcome_unknown"],
  [
    "half an answer",
    (socket) => socket.end("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}"),
    "outcome_unknown",
  ],
  ["silence", () => {}, "outcome_unknown"],
  ["a proxy's 504", answer("504 Gateway Timeout"), "outcome_unknown"],
  ["a redirect", answer("302 Found"), "unreachable"],
  ["another program's 404", answer("404 Not Found"), "unreachable"],
]) {
  test(`after ${name}, a send or a waiting receive is ${sendCode}, and a read unreachable`, async () => {
    await using server = await impostor(respond);
    const mq = connect(server.url, { timeout: name === "silence" ? "50ms" : "4s" });
    await refused(mq.send("t", "x"), sendCode);
    await refused(mq.receive("t", "g", { wait: "1ms" }), sendCode);
    await refused(mq.read("t"), "unreachable");
    await refused(mq.read("t", { wait: "1ms" }), "unreachable");
  });
}

test("a waiting call over TLS to a server without it is unreachable, since nothing was sent", async () => {
  await using server = await impostor(answer("400 Bad Request"));
  const mq = connect(server.url.replace("http", "https"));
  await refused(mq.receive("t", "g", { wait: "1s" }), "unreachable");
});

test("cutting the line to a peer leaves a send in doubt, and refuses later calls unsent", async () => {
  const cut = new AbortController();
  await using server = await impostor(() => cut.abort());
  const mq = peerBroker(server.url, { disconnect: cut.signal });
  await refused(mq.send("t", "x"), "outcome_unknown", /stopped waiting/);
  await refused(mq.send("t", "x"), "unreachable", /stopped waiting/);
});

test("a bad URL or option is refused at once, and a password is not shown", () => {
  assert.throws(() => connect("localhost:7480"), { code: "invalid_setting", message: /http:\/\/127/ });
  assert.throws(
    () => connect("http://me:secret@localhost"),
    (error) => !error.message.includes("secret"),
  );
  assert.throws(() => connect("http://localhost", { timout: 1 }), /nearest is timeout/);
});

test("a URL's path is kept, for a broker mounted under one", async () => {
  const urls = [];
  const fetch = (url) => urls.push(url) && Response.json({ topics: [] });
  await connect("http://localhost/mq/", { fetch }).topics({ limit: 1 });
  assert.deepEqual(urls, ["http://localhost/mq/v1/topics?limit=1"]);
});

test("a given fetch is not called as a method, which a browser's refuses", async () => {
  const receivers = [];
  function fetch() {
    receivers.push(this);
    return Response.json({ topics: [] });
  }
  await connect("http://localhost", { fetch }).topics();
  assert.deepEqual(receivers, [undefined]);
});
