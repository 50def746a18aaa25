import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { MESSAGE_FIELDS, PLAIN_FIELDS } from "../../src/api/message-fields.ts";
import { connect } from "../../src/client/index.ts";
import { PATIENT, startServer } from "../support/server.ts";

const POSITION = ["topic", "queue", "offset", "storedAt"];
const SAMPLES = { text: (name) => `some ${name}`, whole: () => 1 };
const PLAIN = Object.fromEntries(
  PLAIN_FIELDS.map((name) => [name, SAMPLES[MESSAGE_FIELDS[name].kind](name)]),
);

/** One message with every plain field set, as each call gives it. */
async function everyForm(mq, topic) {
  const { id } = await mq.send(topic, "hello", { ...PLAIN, keys: ["k"], properties: { p: "q" } });
  const [delivery] = (await mq.receive(topic, "g")).messages;
  await mq.settle(topic, "g", { dead: [{ receipt: delivery.receipt, error: "failed" }] });
  const [dead] = (await mq.dead(topic, "g")).messages;
  return { read: (await mq.read(topic)).messages[0], got: await mq.get(id), delivery, dead };
}

test("every plain field of the table comes back from each call, and in its JSON", PATIENT, async () => {
  await using server = await startServer();
  await using client = connect(server.url);
  const shared = ["id", ...POSITION, "keys", ...PLAIN_FIELDS, "properties", "body"];
  const extra = { delivery: ["receipt", "attempt", "leaseUntil"], dead: ["lastError", "attempts", "deadAt"] };
  for (const [topic, mq] of Object.entries({ embedded: server.mq, client })) {
    for (const [form, message] of Object.entries(await everyForm(mq, topic))) {
      const json = message.toJSON();
      for (const name of PLAIN_FIELDS)
        assert.deepEqual([message[name], json[name]], [PLAIN[name], PLAIN[name]]);
      assert.deepEqual(Object.keys(json), [...shared, ...(extra[form] ?? [])]);
      assert.match(inspect(message), /body: ['"]hello['"]/);
    }
  }
});

test("fields that are decoded on demand are not own properties", PATIENT, async () => {
  await using server = await startServer();
  await using client = connect(server.url);
  const embedded = await everyForm(server.mq, "embedded");
  const remote = await everyForm(client, "remote");
  for (const message of [embedded.read, embedded.got, remote.read])
    assert.deepEqual(Object.keys(message), POSITION);
  assert.deepEqual(Object.keys(remote.got), [
    "id",
    ...POSITION,
    "dueAt",
    "keys",
    ...PLAIN_FIELDS,
    "properties",
  ]);
});

test("a client's send is refused in the words that an embedded one is", PATIENT, async () => {
  await using server = await startServer();
  await using client = connect(server.url);
  for (const options of [
    { tag: 5 },
    { keys: "a" },
    { queue: "0" },
    { delay: true },
    { at: [] },
    { prepare: 1 },
    { orderkey: "a" },
  ]) {
    const expected = await server.mq.send("t", "x", options).catch((error) => error);
    await assert.rejects(client.send("t", "x", options), {
      code: "invalid_request",
      message: expected.message,
    });
  }
});
