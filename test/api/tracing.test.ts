import assert from "node:assert/strict";
import { afterEach, test } from "node:test";
import { context, propagation, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { LIMITS } from "../../src/api/limits.ts";
import { connect, Postpone, Unrecoverable } from "../../src/index.ts";
import { PATIENT, startServer, until } from "../support/server.ts";
import { startSdk, stopSdk } from "../support/tracing.ts";

const [TRACE, PARENT] = ["4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"];
const traceparent = `00-${TRACE}-${PARENT}-01`;

afterEach(stopSdk);

const idOf = (span) => span.spanContext().spanId;
const parentOf = (span) => span.parentSpanContext?.spanId;
const propertiesIn = async (mq, topic = "t") =>
  (await mq.read(topic)).messages.map((each) => each.properties);

function inSpan(name, work) {
  return trace
    .getTracer("test")
    .startActiveSpan(name, (span) => Promise.resolve(work()).finally(() => span.end()));
}

function post({ url }, path, headers, body = "x") {
  return fetch(`${url}/v1/topics/t/${path}`, { method: "POST", headers, body }).then(async (response) => {
    assert.ok(response.ok, await response.text());
  });
}

for (const way of ["open", "connect"]) {
  /** The SDK starts after the broker, and a served broker shares it with its client. */
  const tracedTest = (name, run) =>
    test(`${way}: ${name}`, PATIENT, async () => {
      await using server = await startServer();
      await using client = connect(server.url);
      await run(way === "open" ? server.mq : client, startSdk());
    });

  tracedTest("a job follows its add, keeps its result, and is not failed by Postpone", async (mq, spans) => {
    const jobs = mq.jobs("t");
    const job = await inSpan("checkout", () => jobs.add({ total: 42 }));
    let runs = 0;
    jobs.work(({ data }) => (runs++ === 0 ? Promise.reject(new Postpone(1)) : data.total));
    assert.equal(await job.result(), 42);
    const [[checkout], [send], processes] = ["checkout", "send t", "process t"].map(spans);
    assert.deepEqual([send, ...processes].map(parentOf), [checkout, send, send].map(idOf));
    assert.ok(processes.every(({ status }) => status.code !== SpanStatusCode.ERROR));
  });

  tracedTest("a handler follows its sender, and not the span that started its worker", async (mq, spans) => {
    const baggage = propagation.createBaggage({ tenant: { value: "Zoë" } });
    const options = Object.freeze({ properties: Object.freeze({ region: "eu" }) });
    const { id } = await context.with(propagation.setBaggage(context.active(), baggage), () =>
      inSpan("checkout", () => mq.send("t", { total: 42 }, options)),
    );
    let seen = [];
    await inSpan("boot", () => {
      mq.consume("t", "g", async (message) => {
        await mq.topic("t");
        const tenant = propagation.getActiveBaggage().getEntry("tenant").value;
        seen = [message.properties.region, message.contentType, tenant];
        await inSpan("charge", () => {});
      });
    });
    await until(() => spans("process t").length === 1);
    const [[checkout], [send, ...more], [process], [charge]] = [
      "checkout",
      "send t",
      "process t",
      "charge",
    ].map(spans);
    assert.deepEqual([seen, more], [["eu", "application/json", "Zoë"], []]);
    assert.deepEqual([send, process, charge].map(parentOf), [checkout, send, process].map(idOf));
    assert.equal(charge.spanContext().traceId, checkout.spanContext().traceId);
    assert.deepEqual(
      process.links.map((link) => link.context.spanId),
      [idOf(send)],
    );
    assert.deepEqual([send.kind, process.kind], [SpanKind.PRODUCER, SpanKind.CONSUMER]);
    const attributesOf = (operation) => ({
      "messaging.system": "keelmq",
      "messaging.operation.name": operation,
      "messaging.operation.type": operation,
      "messaging.destination.name": "t",
      "messaging.destination.partition.id": "0",
      "messaging.message.id": id,
    });
    assert.deepEqual(send.attributes, attributesOf("send"));
    assert.deepEqual(process.attributes, {
      ...attributesOf("process"),
      "messaging.consumer.group.name": "g",
      "messaging.keelmq.message.attempt": 1,
    });
  });

  tracedTest("concurrent sends keep their order and each its own trace", async (mq, spans) => {
    const sent = await Promise.all(["a", "b", "c"].map((name) => inSpan(name, () => mq.send("t", name))));
    assert.deepEqual(
      sent.map(({ offset }) => offset),
      [0, 1, 2],
    );
    assert.deepEqual(
      (await propertiesIn(mq)).map((each) => each.traceparent.split("-")[1]),
      ["a", "b", "c"].map((name) => spans(name)[0].spanContext().traceId),
    );
  });

  tracedTest("a trace lasts through a batch, a delay, a retry and a redrive", async (mq, spans) => {
    await mq.sendBatch("t", [{ body: "easy" }, { body: "hard", delay: 20 }]);
    const failures = [new TypeError("no card"), new Unrecoverable("no account")];
    const handler = (message) => {
      if (message.text() === "hard" && failures.length > 0) throw failures.shift();
    };
    mq.consume("t", "g", handler, { backoff: { initial: 1, max: 1 } });
    await until(async () => spans("process t").length === 3 && (await mq.redrive("t", "g")).redriven === 1);
    await until(() => spans("process t").length === 4);
    const [send, ...more] = spans("send t");
    assert.deepEqual([send.attributes["messaging.batch.message_count"], more], [2, []]);
    assert.deepEqual(
      spans("process t").map((span) => [
        parentOf(span),
        span.attributes["messaging.keelmq.message.attempt"],
        span.attributes["error.type"],
        span.status.code,
      ]),
      [
        [idOf(send), 1, undefined, SpanStatusCode.UNSET],
        [idOf(send), 1, "TypeError", SpanStatusCode.ERROR],
        [idOf(send), 2, "Unrecoverable", SpanStatusCode.ERROR],
        [idOf(send), 1, undefined, SpanStatusCode.UNSET],
      ],
    );
  });

  tracedTest("a repeat with another trace is no conflict", async (mq, spans) => {
    const send = () => mq.send("t", "x", { idempotencyKey: "one" });
    const sendBatch = () => mq.sendBatch("t", [{ body: "y" }], { idempotencyKey: "many" });
    const ids = async () => [(await send()).id, (await sendBatch())[0].id];
    assert.deepEqual(await ids(), await ids());
    assert.deepEqual(
      (await propertiesIn(mq)).map((each) => each.traceparent.split("-")[2]),
      spans("send t").slice(0, 2).map(idOf),
    );
  });

  tracedTest("a message's own trace stays, and one that does not fit is left out", async (mq) => {
    const full = { p: "é".repeat((LIMITS.propertiesBytes - 4) / 2) };
    await mq.send("t", "x", { properties: { traceparent } });
    await mq.send("t", "x", { properties: full });
    await mq.sendEach("t", [{ body: "x", properties: { traceparent } }, { body: "x" }]);
    const [own, large, ownInBatch, other] = await propertiesIn(mq);
    assert.deepEqual([own, large, ownInBatch], [{ traceparent }, full, { traceparent }]);
    assert.match(other.traceparent, /^00-(?!4bf92f35)/);
    const body = new Uint8Array(LIMITS.bodyBytes);
    assert.equal((await mq.sendBatch("large", Array(4).fill({ body }))).length, 4);
  });

  tracedTest("bad input is refused as it is with no SDK, and fails the span", async (mq, spans) => {
    const refusals = () =>
      Promise.all(
        [
          () => mq.send("t", "x", { dealy: 1 }),
          () => mq.send("t", "x", null),
          () => mq.send("t", "x", { properties: new Map([["a", "b"]]) }),
          () => mq.send("t", "x", { properties: { traceparent: 7 } }),
          () => mq.sendBatch("t", "x"),
          () => mq.sendBatch("t", [{ body: 1n }]),
          () => mq.sendBatch("t", [undefined]),
          () => mq.sendEach("t", [null, {}]).then((results) => Promise.reject(results[1])),
        ].map((call) => call().then(assert.fail, (error) => `${error.code}: ${error.message}`)),
      );
    const traced = await refusals();
    const types = new Set(spans("send t").map((span) => span.attributes["error.type"]));
    assert.deepEqual([...types], ["invalid_request"]);
    stopSdk();
    assert.deepEqual(traced, await refusals());
  });
}

test("with no SDK nothing is added, but a request's valid trace headers are kept", PATIENT, async () => {
  await using server = await startServer();
  const both = { traceparent, tracestate: "vendor=a, other=b" };
  const batch = JSON.stringify({ messages: [{ body: "x" }] });
  await server.mq.send("t", "x");
  await post(server, "messages?prop.region=eu", both);
  await post(server, "batch", both, batch);
  await post(server, "messages", { traceparent, tracestate: "a=".padEnd(513, "b") });
  await post(server, "messages?prop.traceparent=mine", both);
  const expected = [{}, { ...both, region: "eu" }, both, { traceparent }, { traceparent: "mine" }];
  for (const bad of [
    "x",
    `${traceparent}-more`,
    `ff${traceparent.slice(2)}`,
    traceparent.replace(PARENT, "0".repeat(16)),
  ]) {
    await post(server, "messages", { ...both, traceparent: bad });
    expected.push({});
  }
  // As a program's instrumented `fetch` would do, to a request that merges many callers' sends.
  const withHeader = (url, init) => fetch(url, { ...init, headers: { ...init.headers, traceparent } });
  await using client = connect(server.url, { fetch: withHeader });
  await client.send("t", "x");
  assert.deepEqual(await propertiesIn(server.mq), [...expected, {}]);
});

test("a handler follows a plain POST, and starts a trace for a message that has none", PATIENT, async () => {
  await using server = await startServer();
  await server.mq.send("t", "untraced");
  const spans = startSdk();
  await post(server, "messages", { traceparent });
  await inSpan("boot", () => void server.mq.consume("t", "g", () => {}));
  await until(() => spans("process t").length === 2);
  assert.deepEqual(spans("process t").map(parentOf), [undefined, PARENT]);
  assert.equal(spans("process t")[1].spanContext().traceId, TRACE);
});
