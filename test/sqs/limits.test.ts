import assert from "node:assert/strict";
import { once } from "node:events";
import { connect } from "node:net";
import { test } from "node:test";
import { KIB, MIB } from "../../src/runtime/units.ts";
import { PATIENT, until } from "../support/server.ts";
import { untilPollWaits, waitingPolls } from "../support/waiting.ts";
import { bareEndpoint, form, json, startSqs, withHeaders } from "./wire-support.ts";

function endlessBody() {
  const body = new ReadableStream(
    {
      pull(controller) {
        body.pulledBytes += 64 * KIB;
        controller.enqueue(new Uint8Array(64 * KIB).fill(32));
      },
    },
    { highWaterMark: 0 },
  );
  return Object.assign(body, { pulledBytes: 0 });
}

/** Writes a request's head, and whatever body it has. `socket.heard` is all that has come back. */
function begin({ address }, { headers, body = "" }, declaredBytes = body.length) {
  const socket = connect(Number(address.split(":")[1]), "127.0.0.1").on("error", () => {});
  const lines = Object.entries({ ...headers, host: address, "content-length": declaredBytes });
  socket.write(`POST / HTTP/1.1\r\n${lines.map((line) => `${line.join(": ")}\r\n`).join("")}\r\n${body}`);
  socket.heard = "";
  socket.on("data", (chunk) => (socket.heard += chunk));
  return Object.assign(socket, { [Symbol.dispose]: () => socket.destroy() });
}

test("an endless body is refused once it passes the limit, and one without a key is not read", async () => {
  for (const request of [json("SendMessage"), form({})]) {
    const [body, strangers] = [endlessBody(), endlessBody()];
    assert.equal(
      (await bareEndpoint(() => ({})).send({ ...request, body })).outcome,
      "413 RequestEntityTooLarge",
    );
    assert.ok(body.pulledBytes < 9 * MIB);
    const { status } = await bareEndpoint(() => ({}), { keys: new Map() }).send({
      ...request,
      body: strangers,
    });
    assert.deepEqual([status, strangers.pulledBytes], [403, 0]);
  }
});

test("a request that declares a huge body is refused before it sends any", PATIENT, async () => {
  await using sqs = await startSqs();
  using socket = begin(sqs, json("SendMessage"), 2 ** 40);
  await until(() => socket.heard.includes("RequestEntityTooLarge"));
  assert.match(socket.heard, /^HTTP\/1.1 413/);
});

test("the largest message passes in its longest spelling", PATIENT, async () => {
  await using sqs = await startSqs();
  await sqs.send(json("CreateQueue", { QueueName: "q" }));
  const send = json("SendMessage", { QueueUrl: "q", MessageBody: "<".repeat(MIB) });
  assert.equal((await sqs.send({ ...send, body: send.body.replaceAll("<", "\\u003c") })).outcome, "200");
  const { text, headers } = await sqs.send(form({ Action: "ReceiveMessage", QueueUrl: "q" }));
  assert.ok(text.includes(`<Body>${"&lt;".repeat(MIB)}</Body>`));
  assert.ok(text.endsWith("</ReceiveMessageResponse>"));
  assert.equal(headers["content-type"], "text/xml");
});

test(
  "a body of many tiny values is refused before they are made, and commas in text are not counted",
  PATIENT,
  async () => {
    const { send } = bareEndpoint(() => ({}));
    for (const request of [
      { ...json("SendMessageBatch"), body: `{"Entries":[${"{},".repeat(2 * MIB)}{}]}` },
      { ...json("SendMessage"), body: "[".repeat(7 * MIB) },
      { ...form({}), body: `Action=ListQueues${"&a".repeat(3 * MIB)}` },
    ])
      assert.match((await send(request)).text, /more than 10000 parameters/);
    for (const request of [
      json("SendMessage", { MessageBody: '{"a":["\\"],'.repeat(20_000) }),
      { ...form({}), body: `Action=ListQueues&${"a.".repeat(3 * MIB)}=1` },
    ])
      assert.equal((await send(request)).outcome, "200");
  },
);

test("uploads that stall hold a bounded amount, and lock no small request out", PATIENT, async () => {
  const { send } = bareEndpoint(() => ({}));
  const chunk = new Uint8Array(8 * MIB - 1);
  const uploads = [];
  for (let client = 0; client < 20; client++) {
    const upload = { taken: Promise.withResolvers(), isHeld: true };
    const source = {
      start(controller) {
        upload.controller = controller;
        controller.enqueue(chunk);
      },
      pull: () => upload.taken.resolve(),
      cancel() {
        upload.isHeld = false;
        upload.taken.resolve();
      },
    };
    upload.answer = send({ ...json("SendMessage"), body: new ReadableStream(source, { highWaterMark: 0 }) });
    uploads.push(upload);
    await upload.taken.promise;
  }
  assert.equal(uploads.filter(({ isHeld }) => isHeld).length, 16);
  const small = json("DeleteMessage", { ReceiptHandle: "x".repeat(100) });
  assert.equal((await send(withHeaders(small, { "content-length": `${small.body.length}` }))).outcome, "200");
  for (const { isHeld, controller } of uploads) if (isHeld) controller.error(new Error("It hung up"));
  const outcomes = await Promise.all(uploads.map(async ({ answer }) => (await answer).outcome));
  // SDKs retry both.
  assert.deepEqual([...new Set(outcomes)].sort(), ["400 RequestTimeout", "403 RequestThrottled"]);
});

test("answers that nobody reads hold a bounded amount, and the oldest are cut off", PATIENT, async () => {
  const Messages = Array(10).fill({ Body: "x".repeat(MIB) });
  const { respond } = bareEndpoint(() => ({ Messages }));
  const readers = [];
  for (let client = 0; client < 28; client++)
    readers.push((await respond(json("ReceiveMessage"))).body.getReader());
  const isKept = (await Promise.allSettled(readers.map((reader) => reader.read()))).map(
    ({ status }) => status === "fulfilled",
  );
  assert.deepEqual([isKept[0], isKept.at(-1)], [false, true]);
  assert.ok(isKept.filter(Boolean).length * 10 <= 256);
});

test("a poll whose caller hangs up ends, and leases nothing", PATIENT, async () => {
  await using sqs = await startSqs();
  await sqs.send(json("CreateQueue", { QueueName: "q" }));
  const socket = begin(
    sqs,
    json("ReceiveMessage", { QueueUrl: "q", WaitTimeSeconds: 20, VisibilityTimeout: 600 }),
  );
  await untilPollWaits("q");
  socket.destroy();
  await once(socket, "close");
  // A round trip, in which the server learns of the close.
  await sqs.send(json("ListQueues"));
  await sqs.send(json("SendMessage", { QueueUrl: "q", MessageBody: "m" }));
  assert.equal((await sqs.send(json("ReceiveMessage", { QueueUrl: "q" }))).json().Messages.length, 1);
});

test(
  "closing the broker answers long polls as empty, and does not wait for a stalled upload",
  PATIENT,
  async () => {
    await using sqs = await startSqs();
    await sqs.send(json("CreateQueue", { QueueName: "q" }));
    using _stalled = begin(sqs, json("SendMessage"), 100);
    const input = { QueueUrl: "q", WaitTimeSeconds: 20 };
    const polls = [json("ReceiveMessage", input), form({ Action: "ReceiveMessage", ...input })].map(sqs.send);
    await until(() => waitingPolls() === 2);
    await sqs.mq.close();
    const [asJson, asXml] = await Promise.all(polls);
    assert.deepEqual([asJson.text, asXml.status], ["{}", 200]);
    assert.match(asXml.text, /<ReceiveMessageResult\/>/);
    await assert.rejects(sqs.send(json("ListQueues")), { code: "ECONNREFUSED" });
  },
);
