import assert from "node:assert/strict";
import { test } from "node:test";
import { eventsOf } from "../../src/api/events.ts";
import { connect } from "../../src/client/connect.ts";
import { createApp } from "../../src/http/index.ts";
import { BrokerError } from "../../src/runtime/errors.ts";
import { PATIENT, startBroker, startServer, until } from "../support/server.ts";
import { untilPollWaits } from "../support/waiting.ts";

const STREAMS = 20;

/** Notes the calls that streams make. */
const counted = (calls) => (mq) => ({
  topic: (name) => calls.push({}) && mq.topic(name),
  read: (name, options) => calls.push(options) && mq.read(name, options),
});
const watches = (calls) => calls.filter((call) => call.whileTotal !== undefined);

async function firstEvent(events) {
  for await (const { message } of events) return message.text();
}

async function firstOverHttp(app) {
  let text = "";
  for await (const chunk of (await app.request("/v1/topics/t/events")).body) {
    text += Buffer.from(chunk);
    const data = /^data: (.*)\n/m.exec(text);
    if (data) return JSON.parse(data[1]).body;
  }
}

const WAYS = {
  embedded: (source) => () => firstEvent(eventsOf(source, "t")),
  "over HTTP": (source) => firstOverHttp.bind(undefined, createApp(source)),
};

for (const [way, followerOf] of Object.entries(WAYS)) {
  for (const isForwarded of [false, true]) {
    const name = `idle streams ${way}${isForwarded ? ", passed on to another broker," : ""}`;
    test(`${name} share one long poll, which a queue added since ends`, PATIENT, async () => {
      await using server = await startServer();
      await using remote = connect(server.url);
      await server.mq.putTopic("t", { queues: 8 });
      const calls = [];
      const firsts = Array.from(
        { length: STREAMS },
        followerOf(counted(calls)(isForwarded ? remote : server.mq)),
      );
      // Each asks where to start and whether there is more. After that, only the one poll is made.
      await until(() => calls.length > 2 * STREAMS);
      assert.deepEqual([calls.length, watches(calls).length], [2 * STREAMS + 1, 1]);
      await server.mq.putTopic("t", { queues: 9 });
      await server.mq.send("t", "new", { queue: 8 });
      assert.deepEqual(await Promise.all(firsts), Array(STREAMS).fill("new"));
      assert.ok(calls.length <= 4 * STREAMS + 2, `${calls.length} calls`);
    });
  }
}

test("a read with whileTotal ends when any queue grows", PATIENT, async () => {
  await using server = await startServer();
  await server.mq.putTopic("t", { queues: 2 });
  const poll = fetch(`${server.url}/v1/topics/t/queues/0/messages?wait=5m&whileTotal=0`);
  await untilPollWaits("t");
  await server.mq.send("t", "x", { queue: 1 });
  assert.deepEqual(await (await poll).json(), { messages: [], nextOffset: 0, minOffset: 0, maxOffset: 0 });
});

test("the shared poll outlasts one stream's signal, and ends with the last", PATIENT, async () => {
  await using broker = await startBroker();
  await broker.mq.putTopic("t", { queues: 2 });
  const calls = [];
  const source = counted(calls)(broker.mq);
  const stops = [new AbortController(), new AbortController()];
  const firsts = stops.map(({ signal }) => firstEvent(eventsOf(source, "t", { signal })));
  const { signal } = await until(() => watches(calls)[0]);
  for (const [at, stop] of stops.entries()) {
    assert.equal(signal.aborted, false);
    stop.abort();
    await assert.rejects(firsts[at], { name: "AbortError" });
  }
  assert.equal(signal.aborted, true);
});

test("events still come from a broker that does not know whileTotal", PATIENT, async () => {
  await using broker = await startBroker();
  const { mq } = broker;
  await mq.putTopic("t", { queues: 2 });
  let refusals = 0;
  const older = {
    topic: (name) => mq.topic(name),
    async read(name, options) {
      if (options.whileTotal === undefined) return mq.read(name, options);
      refusals++;
      throw new BrokerError("invalid_request", { problem: "There is no query parameter whileTotal" });
    },
  };
  const first = firstEvent(eventsOf(older, "t"));
  await until(() => refusals > 1);
  await mq.send("t", "x", { queue: 1 });
  assert.equal(await first, "x");
});
