import assert from "node:assert/strict";
import { connect as connectSocket } from "node:net";
import { test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { EventSource } from "eventsource";
import { createApp } from "../../src/http/index.ts";
import { BrokerError } from "../../src/runtime/errors.ts";
import { testOnlyIf } from "../support/not-run.ts";
import { PATIENT, startBroker, startServer, until } from "../support/server.ts";
import { THIS_RUNTIME } from "../support/store.ts";
import { waitingPolls } from "../support/waiting.ts";

/** Splits a stream as an `EventSource` does. `next` gives the fields of one block, or undefined at the end. */
function blocksOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  return {
    async next() {
      while (!text.includes("\n\n")) {
        const { value, done } = await reader.read();
        if (done) return undefined;
        text += value.replace(/\r\n?/g, "\n");
      }
      const [block] = text.split("\n\n", 1);
      text = text.slice(block.length + 2);
      return Object.fromEntries(block.split("\n").map((line) => /^(.*?): (.*)$/s.exec(line).slice(1)));
    },
    [Symbol.asyncDispose]: () => reader.cancel(),
  };
}

/** Tells `seen` of each call of one method. */
const spying = (method, seen) => (mq) => ({
  topic: (name) => mq.topic(name),
  [method]: (...args) => seen(args.at(-1)) && mq[method](...args),
});

function rawRequest(url, line) {
  const socket = connectSocket(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
  socket.write(`${line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 13\r\n\r\n{"wait":"5m"}`);
  return socket;
}

test("a stream resumes from any id, its first too, and no text can forge an event", PATIENT, async () => {
  await using server = await startServer();
  await server.mq.send("t", "before");
  const url = `${server.url}/v1/topics/t/events`;
  const response = await fetch(url);
  assert.equal(response.headers.get("content-type"), "text/event-stream");
  await using live = blocksOf(response);
  const start = await live.next();
  assert.equal(start.data, undefined);
  const forged = "x\r\n\r\nid: 9\ndata: {}\n\n\r";
  await server.mq.sendBatch("t", [{ body: forged, tag: forged }, { body: "last" }]);
  const events = [await live.next(), await live.next()];
  assert.deepEqual(
    events.map(({ data }) => JSON.parse(data).body),
    [forged, "last"],
  );
  for (const [at, { id }] of [start, events[0]].entries()) {
    await using resumed = blocksOf(await fetch(`${url}?from=earliest`, { headers: { "last-event-id": id } }));
    assert.equal((await resumed.next()).id, id);
    assert.deepEqual(await resumed.next(), events[at]);
    await using byQuery = blocksOf(await fetch(`${url}?cursor=${id}`));
    assert.equal((await byQuery.next()).id, id);
  }
  await server.mq.deleteTopic("t");
  const { event, data } = await live.next();
  assert.deepEqual(
    [event, JSON.parse(data).code, await live.next()],
    ["problem", "topic_not_found", undefined],
  );
});

test("npm's EventSource outlasts a 503, and misses nothing that was sent meanwhile", PATIENT, async () => {
  let failure = null;
  const unlessFailing =
    (call) =>
    (...args) =>
      failure ? Promise.reject(failure) : call(...args);
  await using server = await startServer({
    wrap: (mq) => ({ topic: unlessFailing(mq.topic.bind(mq)), read: unlessFailing(mq.read.bind(mq)) }),
  });
  await server.mq.send("t", "before");
  const url = `${server.url}/v1/topics/t/events`;
  const source = new EventSource(url);
  using _close = { [Symbol.dispose]: () => source.close() };
  const seen = [];
  source.onmessage = ({ data }) => seen.push(JSON.parse(data).body);
  source.addEventListener("position", ({ lastEventId }) => seen.push(`at ${lastEventId}`));
  source.addEventListener("problem", ({ data }) => seen.push(JSON.parse(data).code));
  await until(() => seen.length === 1);
  failure = new BrokerError("no_leader", { problem: "No leader" });
  // The first problem ends the stream, and the second answers the reconnect.
  await until(() => seen.length === 3);
  assert.equal((await fetch(url)).status, 503);
  await server.mq.send("t", "meanwhile");
  failure = null;
  await until(() => seen.length === 5);
  assert.deepEqual(seen, ["at 1", "no_leader", "no_leader", "at 1", "meanwhile"]);

  const lost = new EventSource(`${server.url}/v1/topics/absent/events`);
  const { code } = await new Promise((resolve) => lost.addEventListener("error", resolve));
  assert.deepEqual([code, lost.readyState], [404, EventSource.CLOSED]);
});

test("a drain ends streams, and answers a waiting receive with nothing", PATIENT, async () => {
  await using broker = await startBroker();
  await broker.mq.putGroup("t", "g");
  const draining = new AbortController();
  const app = createApp(broker.mq, { draining: draining.signal });
  const stream = blocksOf(await app.request("/v1/topics/t/events"));
  await stream.next();
  const poll = app.request("/v1/topics/t/groups/g/receive", { method: "POST", body: '{"wait":"5m"}' });
  await until(() => waitingPolls() === 2);
  draining.abort();
  assert.equal(await stream.next(), undefined);
  assert.deepEqual(await (await poll).json(), { messages: [] });
});

test("a stream that is never read stops reading, and ends when its client hangs up", PATIENT, async () => {
  const reads = [];
  await using server = await startServer({
    broker: { flush: "async" },
    wrap: spying("read", (options) => reads.push(options)),
  });
  const pages = 120;
  const page = Array(100).fill({ body: "x".repeat(5000) });
  for (let n = 0; n < pages; n++) await server.mq.sendBatch("t", page);
  const socket = rawRequest(server.url, "GET /v1/topics/t/events?from=earliest").pause();
  await until(async () => {
    const before = reads.length;
    await pause(300);
    return before > 0 && reads.length === before;
  });
  assert.ok(reads.length < pages / 2, `${reads.length} of ${pages} pages were read`);
  socket.destroy();
  await until(() => reads[0].signal.aborted);
});

test("nothing is leased to a client that hung up in a receive", PATIENT, async () => {
  const polls = [];
  await using server = await startServer({ wrap: spying("receive", (options) => polls.push(options)) });
  const socket = rawRequest(server.url, "POST /v1/topics/t/groups/g/receive");
  await until(() => polls.length > 0);
  assert.equal(polls[0].signal.aborted, false);
  socket.destroy();
  await until(() => polls[0].signal.aborted);
  await server.mq.send("t", "x");
  const { messages } = await (
    await fetch(`${server.url}/v1/topics/t/groups/g/receive`, { method: "POST" })
  ).json();
  assert.deepEqual(
    messages.map(({ body, attempt }) => [body, attempt]),
    [["x", 1]],
  );
});

const bunTest = testOnlyIf(THIS_RUNTIME === "bun", "Only Bun's server has an idle limit");

bunTest("a receive and a stream outlast the idle limit of a host's server", PATIENT, async () => {
  await using broker = await startBroker();
  await broker.mq.putGroup("t", "g");
  const host = Bun.serve({
    hostname: "127.0.0.1",
    port: 0,
    idleTimeout: 1,
    fetch: createApp(broker.mq).fetch,
  });
  using _stop = { [Symbol.dispose]: () => host.stop(true) };
  await using stream = blocksOf(await fetch(`${host.url}v1/topics/t/events`));
  await stream.next();
  const poll = fetch(`${host.url}v1/topics/t/groups/g/receive`, { method: "POST", body: '{"wait":"20s"}' });
  // Bun looks for idle connections every four seconds.
  await pause(4500);
  await broker.mq.send("t", "x");
  assert.equal((await (await poll).json()).messages[0].body, "x");
  assert.equal(JSON.parse((await stream.next()).data).body, "x");
});
