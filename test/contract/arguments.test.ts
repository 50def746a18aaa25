/** A call takes its arguments when it is made. Each case changes them before it awaits the answer. */
import assert from "node:assert/strict";
import { contract, refused, texts } from "./suite.ts";

const encode = (text) => new TextEncoder().encode(text);
const spoil = (bytes) => bytes.fill(88);

/** A first send must make the topic, and so takes a longer way than the next. */
async function onNewAndKnownTopic(check) {
  await check(0);
  await check(1);
}

contract("a send keeps the bytes that its buffer held at the call", async (mq) => {
  const views = [(bytes) => bytes, ({ buffer }) => buffer, ({ buffer }) => new DataView(buffer)];
  views.push(({ buffer }) => Buffer.from(buffer));
  await onNewAndKnownTopic(async (round) => {
    const sends = views.map((viewOf) => {
      const bytes = encode("original");
      const send = mq.send("t", viewOf(bytes));
      spoil(bytes);
      return send;
    });
    await Promise.all(sends);
    assert.deepEqual(texts(await mq.read("t", { offset: 4 * round })), Array(4).fill("original"));
  });
});

contract("a send keeps the object and the options that it was given", async (mq) => {
  await onNewAndKnownTopic(async (round) => {
    const body = { lines: [{ total: 42 }] };
    const options = { keys: ["a"], tag: "paid", properties: { region: "eu" }, at: new Date(1000) };
    const send = mq.send("t", body, options);
    body.lines[0].total = 0;
    options.keys.push("b");
    options.tag = "void";
    options.properties.region = "us";
    options.at.setFullYear(new Date().getFullYear() + 1);
    assert.equal((await send).offset, round);
    const { messages } = await mq.read("t", { offset: round });
    const [{ keys, tag, properties, contentType }] = messages;
    assert.deepEqual(
      [messages[0].json(), keys, tag, { ...properties }, contentType],
      [{ lines: [{ total: 42 }] }, ["a"], "paid", { region: "eu" }, "application/json"],
    );
  });
});

for (const method of ["sendBatch", "sendEach"]) {
  contract(`${method} keeps the messages that its array held at the call`, async (mq) => {
    await onNewAndKnownTopic(async (round) => {
      const batch = [{ body: encode("bytes"), keys: ["a"] }, { body: { n: 1 } }, { body: "text" }];
      const send = mq[method]("t", batch);
      spoil(batch[0].body);
      batch[0].keys[0] = "b";
      batch[1].body.n = 2;
      batch[2].body = "other";
      batch.push({ body: "added" });
      await send;
      const page = await mq.read("t", { offset: 3 * round });
      assert.deepEqual([texts(page), page.messages[0].keys], [["bytes", '{"n":1}', "text"], ["a"]]);
    });
  });
}

contract("a body that could not be stored at the call is refused, though it is mended after", async (mq) => {
  const circular = { self: {} };
  circular.self = circular;
  const send = refused(mq.send("t", circular), "invalid_request", /JSON/);
  const each = mq.sendEach("t", [{ body: circular }, { body: "good" }]);
  circular.self = {};
  await send;
  assert.deepEqual(
    (await each).map((result) => result.code ?? result.offset),
    ["invalid_request", 0],
  );
});

contract("unawaited sends from one buffer are stored in the order of their calls", async (mq) => {
  const buffer = new Uint32Array(1);
  const sends = [];
  for (let n = 0; n < 300; n++) {
    buffer[0] = n;
    const options = n % 7 === 0 ? { idempotencyKey: `key-${n}` } : {};
    sends.push(n % 50 === 9 ? mq.sendBatch("t", [{ body: buffer }]) : mq.send("t", buffer, options));
    // Some are made while the topic is being made, and some while earlier ones are under way.
    if (n % 10 === 0) await new Promise(setImmediate);
  }
  await Promise.all(sends);
  const { messages } = await mq.read("t", { limit: 1000 });
  assert.deepEqual(
    messages.map(({ body }) => Buffer.from(body).readUInt32LE()),
    [...sends.keys()],
  );
});

/** Makes the call, and then changes its last argument. */
function changing(argument, call, change) {
  const answer = call(argument);
  change(argument);
  return answer;
}

contract("topics, reads, receives and seeks keep the options that they were given", async (mq) => {
  const kept = (given, call, later) => changing(given, call, () => Object.assign(given, later));
  const topic = await kept({ queues: 2 }, (options) => mq.putTopic("t", options), { queues: 5 });
  assert.equal(topic.queues.length, 2);
  await mq.sendBatch("t", Array(3).fill({ body: "x", queue: 0, keys: ["k"] }));
  const counts = [
    await kept({ limit: 2 }, (options) => mq.read("t", options), { limit: 1 }),
    await kept({ key: "k", limit: 2 }, (options) => mq.find("t", options), { key: "other" }),
    await kept({ max: 2 }, (options) => mq.receive("t", "g", options), { max: 1 }),
  ].map(({ messages }) => messages.length);
  assert.deepEqual(counts, [2, 2, 2]);
  await kept({ to: "latest", dryRun: true }, (options) => mq.seek("t", "g", options), { dryRun: false });
  assert.equal((await mq.group("t", "g")).lag, 3);
  assert.equal((await kept({ prefix: "t" }, (options) => mq.topics(options), { prefix: "u" })).length, 1);
});

contract("a settlement keeps the receipts that its lists held at the call", async (mq) => {
  await mq.sendBatch("t", [{ body: "a" }, { body: "b" }]);
  const [first, second] = (await mq.receive("t", "g", { max: 2 })).messages;
  await changing(
    { ack: [first.receipt] },
    (settlement) => mq.settle("t", "g", settlement),
    ({ ack }) => ack.push(second.receipt),
  );
  assert.equal((await mq.group("t", "g")).leased, 1);
});
