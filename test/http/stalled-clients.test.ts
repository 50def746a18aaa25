import assert from "node:assert/strict";
import { once } from "node:events";
import { connect as connectSocket } from "node:net";
import { test } from "node:test";
import { FRAME_TYPE } from "../../src/client/frame.ts";
import { createApp } from "../../src/http/index.ts";
import { KIB, MIB } from "../../src/runtime/units.ts";
import { PATIENT, startBroker, startServer, until } from "../support/server.ts";

const BODY = "x".repeat(400 * KIB);

/** Whether a response still brings a whole message. */
async function bringsBody(response) {
  const reader = response.body.getReader();
  try {
    for (let bytes = 0; bytes < BODY.length; ) bytes += (await reader.read()).value.length;
    await reader.cancel();
    return true;
  } catch {
    return false;
  }
}

test("on every route, unread answers keep to their budget, and a reader gets its own", PATIENT, async () => {
  await using broker = await startBroker();
  const { mq } = broker;
  const { id } = await mq.send("t", BODY);
  const [{ receipt }] = (await mq.receive("t", "g")).messages;
  await mq.settle("t", "g", { dead: [{ receipt }] });
  const { epoch, start, end } = await (await createApp(mq).request("/v1/admin/log")).json();
  const routes = [
    () => ["/v1/topics/t/queues/0/messages"],
    () => ["/v1/topics/t/queues/0/messages", { headers: { accept: FRAME_TYPE } }],
    () => ["/v1/topics/t/messages"],
    () => ["/v1/topics/t/events?from=earliest"],
    () => ["/v1/topics/t/groups/g/dead"],
    (client) => [`/v1/topics/t/groups/g${client}/receive`, { method: "POST" }],
    () => [`/v1/messages/${id}`],
    () => [`/v1/messages/${id}/body`],
    () => [`/v1/admin/log/range?epoch=${epoch}&offset=${start}&end=${end}`],
  ];
  const check = async (requestOf) => {
    const app = createApp(mq, { maxUnread: MIB });
    const unread = [];
    for (let client = 0; client < 3; client++) {
      const response = await app.request(...requestOf(client));
      unread.push(response);
      if (response.headers.get("content-type") !== "text/event-stream") continue;
      // A stream has no page until it is asked for one, after its first id.
      const reader = response.body.getReader();
      await reader.read();
      await reader.read();
      reader.releaseLock();
    }
    assert.ok(await bringsBody(await app.request(...requestOf(3))), requestOf(3)[0]);
    // There is room for two, so the first two made way for the last two.
    const next = await Promise.allSettled(unread.map(({ body }) => body.getReader().read()));
    assert.deepEqual(
      next.map(({ status }) => status),
      ["rejected", "rejected", "fulfilled"],
      requestOf(0)[0],
    );
  };
  await Promise.all(routes.map(check));
});

test("receives that find no room wait, and cost their messages no attempt", PATIENT, async () => {
  await using broker = await startBroker();
  const { mq } = broker;
  await mq.sendBatch("t", Array(8).fill({ body: BODY }));
  const app = createApp(mq, { maxUnread: MIB });
  const receive = async () =>
    (await (await app.request("/v1/topics/t/groups/g/receive", { method: "POST" })).json()).messages;
  const messages = (await Promise.all(Array.from({ length: 8 }, receive))).flat();
  assert.deepEqual(
    messages.map(({ offset, attempt }) => [offset, attempt]).sort(),
    Array.from({ length: 8 }, (_, offset) => [offset, 1]),
  );
});

test("streams that take turns for room skip and repeat no event", PATIENT, async () => {
  await using broker = await startBroker();
  const { mq } = broker;
  await mq.putTopic("t", { queues: 3 });
  await mq.sendBatch("t", Array(3).fill({ body: BODY }));
  const app = createApp(mq, { maxUnread: MIB });
  const follow = async () => {
    const { body } = await app.request("/v1/topics/t/events?from=earliest");
    let text = "";
    for await (const chunk of body) {
      text += Buffer.from(chunk);
      if (text.length > 3 * BODY.length && text.endsWith("\n\n")) break;
    }
    return text.match(/(?<=^id: ).*/gm);
  };
  for (const ids of await Promise.all(Array.from({ length: 6 }, follow)))
    assert.deepEqual(ids, ["0.0.0", "1.0.0", "1.1.0", "1.1.1"]);
});

test("a socket that stops reading a page is closed once a reader needs its room", PATIENT, async () => {
  await using server = await startServer({ app: { maxUnread: 20 * MIB } });
  // JSON doubles these, which takes the page well past what a socket's buffers hold.
  await server.mq.sendBatch("t", Array(2).fill({ body: "\n".repeat(4_000_000) }));
  const path = "/v1/topics/t/queues/0/messages";
  const socket = connectSocket(Number(new URL(server.url).port), "127.0.0.1").on("error", () => {});
  socket.write(`GET ${path} HTTP/1.1\r\nHost: localhost\r\n\r\n`);
  await once(socket, "readable");
  assert.equal((await (await fetch(server.url + path)).json()).messages.length, 2);
  let bytes = 0;
  socket.on("data", (chunk) => (bytes += chunk.length)).resume();
  await until(() => socket.destroyed);
  assert.ok(bytes < 16_000_000, `${bytes} bytes came`);
});

for (const sentBytes of [1, 64 * KIB - 1]) {
  test(`uploads that stall after ${sentBytes} of 64 KiB lock out no send or ack`, PATIENT, async () => {
    await using broker = await startBroker();
    const app = createApp(broker.mq, { maxInFlight: MIB });
    const post = (path, bytes, body) =>
      app.request(`/v1/topics/t/${path}`, {
        method: "POST",
        headers: { "content-length": `${bytes}` },
        body,
        duplex: "half",
      });
    const senders = new Set();
    const stalled = [];
    for (let client = 0; client < 40; client++) {
      const taken = Promise.withResolvers();
      const own = {};
      const source = {
        start(sender) {
          own.sender = sender;
          senders.add(sender);
          sender.enqueue(new Uint8Array(sentBytes));
        },
        pull: taken.resolve,
        cancel: () => void senders.delete(own.sender),
      };
      stalled.push(post("messages", 64 * KIB, new ReadableStream(source, { highWaterMark: 0 })));
      await Promise.race([taken.promise, stalled.at(-1)]);
    }
    assert.ok(senders.size * sentBytes <= MIB, `${senders.size} uploads are held`);
    assert.equal((await post("messages", 100, "x".repeat(100))).status, 201);
    const [{ receipt }] = (await broker.mq.receive("t", "g")).messages;
    const ack = JSON.stringify({ ack: [receipt] });
    assert.equal((await post("groups/g/settle", ack.length, ack)).status, 200);
    await until(async () => (await post("messages", BODY.length, BODY)).status === 201);
    const heldCount = senders.size;
    for (const sender of senders) sender.error(new Error("hung up"));
    const statuses = (await Promise.all(stalled)).map(({ status }) => status);
    assert.deepEqual(statuses.sort(), [...Array(heldCount).fill(400), ...Array(40 - heldCount).fill(429)]);
    assert.equal((await broker.mq.read("t")).messages.length, 2);
  });
}
