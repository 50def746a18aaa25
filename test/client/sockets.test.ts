import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import process from "node:process";
import { test } from "node:test";
import fc from "fast-check";
import { ResponseReader } from "../../src/client/http-response.ts";
import { connect } from "../../src/client/index.ts";
import { sockets } from "../../src/client/sockets.ts";
import { testOnlyIf } from "../support/not-run.ts";
import { PATIENT } from "../support/server.ts";

const OK = "HTTP/1.1 200 OK\r\n";
/** Each with its body, and whether the connection stays fit for another request. */
const RESPONSES = [
  [`${OK}Content-Length: 5\r\nX-Name:  a b \r\n\r\nhello`, "hello", true],
  [
    `${OK}X-NAME: a b\r\ntransfer-encoding: Chunked\r\n\r\n2;x=y\r\nhe\r\nA\r\n\r\n0\r\n\r\nllo\r\n0\r\nT: v\r\n\r\n`,
    "he\r\n0\r\n\r\nllo",
    true,
  ],
  [`HTTP/1.1 100 Continue\r\n\r\n${OK}x-name: a b\r\ncontent-length: 0\r\n\r\n`, "", true],
  [`${OK}x-name: a b\r\nConnection: Close\r\ncontent-length: 1\r\n\r\n!`, "!", false],
  ["HTTP/1.0 200 OK\r\nx-name: a b\r\n\r\nto the end", "to the end", false],
];

test("a response is read the same wherever it is cut into pieces", async () => {
  const check = async ([text, body, keepsAlive], cuts) => {
    const ends = [...new Set([...cuts.map((cut) => 1 + (cut % text.length)), text.length])].sort(
      (a, b) => a - b,
    );
    const reader = new ResponseReader();
    const answers = ends.map((end, at) => reader.read(Buffer.from(text.slice(ends[at - 1] ?? 0, end))));
    const answer = answers.pop() ?? reader.finish();
    assert.deepEqual(answers.filter(Boolean), []);
    assert.deepEqual(
      [
        answer.status,
        answer.headers.get("x-name"),
        answer.headers.get("name"),
        await answer.text(),
        reader.keepsAlive,
      ],
      [200, "a b", null, body, keepsAlive],
    );
  };
  await fc.assert(
    fc.asyncProperty(fc.constantFrom(...RESPONSES), fc.array(fc.nat(), { maxLength: 40 }), check),
    { seed: 4, numRuns: 500 },
  );
});

test("a response that is cut short gives no answer, and one that is not HTTP is an error", () => {
  for (const [text] of RESPONSES.slice(0, 4)) {
    for (let length = 1; length < text.length; length++) {
      const reader = new ResponseReader();
      assert.equal(reader.read(Buffer.from(text.slice(0, length))) ?? reader.finish(), undefined);
    }
  }
  const chunked = `${OK}transfer-encoding: chunked\r\n\r\n`;
  for (const text of [
    "-ERR\r\n\r\n",
    `${OK}content-length: -1\r\n\r\n`,
    `${chunked}x\r\n`,
    `${chunked}1\r\nab\r\n`,
    "x".repeat(70_000),
  ])
    assert.throws(() => new ResponseReader().read(Buffer.from(text)), /not HTTP/);
});

/** `answer` is given each request's socket, its number from 1, and its text. */
async function startScripted(answer) {
  const connections = [];
  let requests = 0;
  const server = createServer((socket) => {
    connections.push(
      socket.on("error", () => {}).on("data", (data) => answer(socket, ++requests, String(data))),
    );
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const url = new URL(`http://127.0.0.1:${server.address().port}`);
  const carry = sockets(url);
  return {
    url,
    connections,
    call: async (method, signal = new AbortController().signal) =>
      (await carry(`${url.origin}/`, { method, headers: {}, signal })).text(),
    [Symbol.dispose]() {
      for (const socket of connections) socket.destroy();
      server.close();
    },
  };
}

const numbered = (n) => `${OK}content-length: 1\r\n\r\n${n}`;

test("a connection is used again, unless it holds bytes that nobody asked for", PATIENT, async () => {
  using server = await startScripted((socket, n) => socket.write(numbered(n) + (n === 2 ? numbered(9) : "")));
  assert.deepEqual(
    [await server.call("POST"), await server.call("GET"), server.connections.length],
    ["1", "2", 1],
  );
  assert.deepEqual([await server.call("GET"), server.connections.length], ["3", 2]);
});

test("when a kept connection turns out to be closed, only a GET is made again", PATIENT, async () => {
  using server = await startScripted((socket, n) =>
    n % 2 === 0 ? socket.destroy() : socket.write(numbered(n)),
  );
  assert.deepEqual([await server.call("GET"), await server.call("GET")], ["1", "3"]);
  await assert.rejects(server.call("POST"));
  assert.equal(await server.call("POST"), "5");
});

test("the late answer to an aborted request is not taken for the next one's", PATIENT, async () => {
  const controller = new AbortController();
  using server = await startScripted((socket, n) => {
    if (n === 1) controller.abort();
    socket.write(numbered(n));
  });
  await assert.rejects(server.call("GET", controller.signal));
  assert.equal(await server.call("GET"), "2");
});

const onBun = testOnlyIf(process.versions.bun, "Only Bun's client has sockets of its own");
const json = `${OK}content-length: 2\r\n\r\n{}`;

onBun("prompt calls go on the client's sockets, unless the program has replaced fetch", PATIENT, async () => {
  const agents = [];
  using server = await startScripted((socket, _, request) => {
    agents.push(/user-agent: (\w+)/i.exec(request)[1]);
    socket.write(json);
  });
  const mq = connect(server.url);
  await mq.putTopic("t", { queues: 1 });
  const original = globalThis.fetch;
  globalThis.fetch = (...args) => original(...args);
  try {
    await mq.putTopic("t", { queues: 1 });
  } finally {
    globalThis.fetch = original;
  }
  assert.deepEqual(agents, ["keelmq", "Bun"]);
});

onBun("a connection that was closed while the event loop was blocked is not used", PATIENT, async () => {
  using server = await startScripted((socket, n) => socket.write(numbered(n)));
  await server.call("POST");
  server.connections[0].resetAndDestroy();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 50);
  assert.equal(await server.call("POST"), "2");
});
