import assert from "node:assert/strict";
import { once } from "node:events";
import { createConnection, createServer } from "node:net";
import { test } from "node:test";
import { freePort } from "../../../scripts/serving.ts";
import { connect } from "../../../src/client/index.ts";
import { refused } from "../../contract/suite.ts";
import { PATIENT, startServer, until } from "../../support/server.ts";
import { untilPollWaits } from "../../support/waiting.ts";
import { documentedLocation, startNginx } from "./nginx.ts";

const passTo = (url, more = "") => `location / { proxy_pass ${url}; ${more} }`;
const LARGE = "x".repeat(2 << 20);

test("merged sends and settlements pass the default limit, once each and in order", PATIENT, async () => {
  await using server = await startServer();
  await using nginx = await startNginx(passTo(server.url));
  await using mq = connect(nginx.url);
  const bodies = Array.from({ length: 1000 }, (_, n) => String(n).padEnd(2000));
  const sends = bodies.slice(0, 500).map((body) => mq.send("t", body, { tag: "early" }));
  const large = refused(mq.send("t", LARGE), "too_large", /2 MiB.*nginx.*413.*client_max_body_size/);
  sends.push(...bodies.slice(500).map((body) => mq.send("t", body)));
  assert.deepEqual(
    (await Promise.all(sends)).map(({ offset }) => offset),
    [...bodies.keys()],
  );
  await large;
  const { messages, maxOffset } = await server.mq.read("t", { limit: 1000 });
  assert.deepEqual(
    messages.map((message) => message.text()),
    bodies,
  );
  assert.deepEqual([maxOffset, messages[499].tag, messages[500].tag], [1000, "early", undefined]);
  await refused(
    mq.sendBatch(
      "t",
      bodies.map((body) => ({ body })),
    ),
    "too_large",
  );

  const troubles = [];
  const reason = "é".repeat(1000);
  mq.consume("t", "g", () => Promise.reject(new Error(reason)), {
    concurrency: 1000,
    maxAttempts: 1,
    onError: (error, message) => message || troubles.push(error),
  });
  await until(async () => troubles.length > 0 || (await server.mq.groups())[0]?.dead === 1000);
  assert.deepEqual(troubles, []);
  const letters = (await server.mq.dead("t", "g", { limit: 1000 })).messages;
  assert.equal(letters.filter(({ lastError }) => lastError === reason).length, 1000);
});

test("nginx's own 502 and 504 are reported as its answers", PATIENT, async () => {
  await using server = await startServer();
  await server.mq.putTopic("t", { queues: 1 });
  const gone = `location /gone/ { proxy_pass http://127.0.0.1:${await freePort()}; }`;
  await using nginx = await startNginx(passTo(server.url, "proxy_read_timeout 200ms;") + gone);
  const lost = connect(`${nginx.url}/gone`);
  const error = await refused(lost.topics(), "unreachable", /nginx.*HTTP 502 "502 Bad Gateway".*its address/);
  assert.equal(error.details.proxyStatus, 502);
  await refused(lost.send("t", "x"), "outcome_unknown", /HTTP 502/);
  await refused(connect(nginx.url).read("t", { wait: "20s" }), "unreachable", /HTTP 504.*proxy_read_timeout/);
});

test("the manual's lines carry a large message and an event stream", PATIENT, async () => {
  await using server = await startServer();
  await using nginx = await startNginx(documentedLocation(server.url));
  await using mq = connect(nginx.url);
  await mq.send("t", LARGE);
  await mq.send("small", "hello");
  const { body } = await fetch(`${nginx.url}/v1/topics/small/events?from=earliest`);
  let text = "";
  for await (const chunk of body.pipeThrough(new TextDecoderStream())) {
    text += chunk;
    if (text.includes("hello")) break;
  }
  assert.match(text, /data: .*hello/);
});

/** A link that can lose the connections that it has, as a firewall does: both ends stay open, and nothing passes. */
async function lossyLink(url) {
  const sockets = [];
  const server = createServer((near) => {
    const far = createConnection(Number(new URL(url).port), "127.0.0.1");
    sockets.push(near, far);
    for (const [from, to] of [
      [near, far],
      [far, near],
    ])
      from.on("error", () => {}).pipe(to);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    drop: () => sockets.map((socket) => socket.unpipe()),
    [Symbol.dispose]() {
      for (const socket of sockets) socket.destroy();
      server.close();
    },
  };
}

test("a poll that is dropped in silence costs its job no attempt", PATIENT, async () => {
  await using server = await startServer();
  using link = await lossyLink(server.url);
  await using nginx = await startNginx(passTo(link.url));
  await using mq = connect(nginx.url);
  const ran = Promise.withResolvers();
  const troubles = [];
  mq.consume("t", "g", ran.resolve, { lease: "9s", onError: (error) => troubles.push(error.message) });
  await untilPollWaits("t");
  link.drop();
  await server.mq.send("t", "job");
  assert.equal((await ran.promise).attempt, 1);
  assert.match(troubles[0], /did not answer a worker within 7000 ms/);
});
