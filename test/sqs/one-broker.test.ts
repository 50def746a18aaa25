/** A queue is a topic: HTTP, the library, the commands and the metrics see what SQS does, and the reverse. */
import assert from "node:assert/strict";
import { jsonLines } from "../cli/support.ts";
import { seriesOf } from "../support/metrics.ts";
import { runCommand } from "../support/server.ts";
import { bury, longPoll, overBothProtocols } from "./broker.ts";
import { binary, bodies, redriveTo, refused, text } from "./support.ts";

const test = overBothProtocols();

const uuidOf = (id) => id.toLowerCase().replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");

async function post({ url }, path, body) {
  const response = await fetch(`${url}/v1/topics/${path}`, { method: "POST", body });
  assert.ok(response.ok, `${path} answered ${response.status}`);
  return response.json();
}

test("HTTP receives what SQS sends: the body alone, and text attributes as properties", async (sqs, {
  mq,
}) => {
  const queue = await sqs.queue();
  const MessageAttributes = { shop: text("é"), total: text("42", "Number.int"), logo: binary([0, 255]) };
  const { MessageId } = await queue.send("héllo", { MessageAttributes });
  const { messages } = await post(mq, `${queue.name}/groups/audit/receive`, "{}");
  const [{ id, body, properties }] = messages;
  assert.deepEqual([uuidOf(id), body, properties.shop, properties.total], [MessageId, "héllo", "é", "42"]);
  assert.equal((await mq.get(id)).text(), "héllo");
  assert.deepEqual(await queue.take(), ["héllo"], "another group takes nothing from the queue");
});

test("mq.consume receives what SQS sends, with a FIFO group as the order key", async (sqs, { mq }) => {
  const queue = await sqs.fifo();
  await queue.fill(["a1", "a2", "a3"]);
  const seen = [];
  const all = Promise.withResolvers();
  await using _worker = mq.consume(queue.name.replace(".fifo", "--fifo"), "workers", (message) => {
    if (seen.push(`${message.orderKey}:${message.text()}`) === 3) all.resolve();
  });
  await all.promise;
  assert.deepEqual(seen, ["a:a1", "a:a2", "a:a3"]);
});

test("a receiver in the group sqs shares the queue's messages with SQS's", async (sqs, { mq }) => {
  const queue = await sqs.queue();
  await queue.fill(["a", "b", "c"]);
  assert.equal((await queue.receiveOne()).Body, "a");
  const [leased] = (await mq.receive(queue.name, "sqs")).messages;
  assert.deepEqual([leased.text(), await queue.counts()], ["b", [1, 2, 0]]);
  await mq.settle(queue.name, "sqs", { ack: [leased.receipt] });
  assert.deepEqual([await queue.take(), await queue.counts()], [["c"], [0, 2, 0]]);
});

test("a topic that HTTP made is a queue from its first message, with properties as attributes", async (sqs, {
  mq,
}) => {
  const queue = sqs.named(sqs.newName());
  const { id } = await post(mq, `${queue.name}/messages?prop.shop=caf%C3%A9&tag=paid`, "from <http>");
  assert.deepEqual(await sqs.call("ListQueues", { QueueNamePrefix: queue.name }), { QueueUrls: [queue.url] });
  assert.deepEqual(await queue.counts(), [1, 0, 0]);
  const message = await queue.receiveOne();
  assert.deepEqual(
    [message.MessageId, message.Body, message.MessageAttributes],
    [uuidOf(id), "from <http>", { shop: text("café") }],
  );
  await queue.delete(message);
  assert.equal((await mq.group(queue.name, "sqs")).lag, 0);

  const answer = await longPoll(queue);
  await mq.send(queue.name, { total: 42 });
  assert.deepEqual(bodies(await answer()), ['{"total":42}']);
});

test("an order key from the library is a FIFO queue's group", async (sqs, { mq }) => {
  const queue = await sqs.fifo();
  for (const body of ["1", "2"])
    await mq.send(queue.name.replace(".fifo", "--fifo"), body, { orderKey: "k" });
  const { Body, Attributes } = await queue.receiveOne();
  assert.deepEqual([Body, Attributes.MessageGroupId, await queue.take()], ["1", "k", []]);
});

test("a message that SQS could not have sent is still delivered, and can be deleted", async (sqs, { mq }) => {
  const queue = await sqs.queue();
  const odd = [Uint8Array.of(0xff, 0, 0xfe), "nul\0", "\uffff"];
  for (const body of [...odd, ""]) await mq.send(queue.name, body);
  await mq.send(queue.name, "odd properties", { properties: { "a b<": "c", bell: "\x07" } });
  await mq.send(queue.name, "odd attachment", { attachment: '{"not": "ours' });
  const messages = await queue.receive();
  assert.deepEqual(
    bodies(messages).slice(0, 3),
    odd.map((body) => binary(body).BinaryValue),
  );
  assert.deepEqual(messages[0].MessageAttributes, { "keelmq.encoding": text("base64") });
  assert.deepEqual(bodies(messages).slice(3), ["", "odd properties", "odd attachment"]);
  assert.deepEqual(messages[4].MessageAttributes, { "a b<": text("c"), bell: binary([7]) });
  for (const message of messages) await queue.delete(message);
  assert.deepEqual(await queue.counts(), [0, 0, 0]);
});

test("a topic that the library purges or deletes is an empty or a missing queue at once", async (sqs, {
  mq,
}) => {
  const queue = await sqs.queue();
  await queue.fill(["a", "b"]);
  await queue.receiveOne();
  await mq.purge(queue.name);
  assert.deepEqual(await queue.counts(), [0, 0, 0]);
  await mq.deleteTopic(queue.name);
  await refused(queue.send("m"), "QueueDoesNotExist");
  await refused(queue.receive(), "QueueDoesNotExist");
  assert.deepEqual(await mq.topics({ prefix: queue.name }), []);
});

test("queues show in the commands and in the metrics", async (sqs, { mq }) => {
  const dead = await sqs.queue();
  const queue = await sqs.queue({ MessageRetentionPeriod: "600", ...redriveTo(dead) });
  await bury(queue, ["dead"]);
  await queue.fill(["deleted", "in flight", "ready"]);
  await queue.send("delayed", { DelaySeconds: 900 });
  await queue.delete(await queue.receiveOne());
  await queue.receiveOne();

  const run = async (...args) => {
    const { code, stdout, stderr } = await runCommand([...args, "--json", "--url", mq.url]);
    assert.equal(code, 0, stderr);
    return jsonLines(stdout);
  };
  const [[topic], [group]] = await Promise.all([
    run("topics", "--prefix", queue.name),
    run("groups", queue.name),
  ]);
  assert.deepEqual(topic, { ...topic, name: queue.name, retention: 600_000, delayed: 1 });
  assert.deepEqual(group, { ...group, name: "sqs", lag: 2, leased: 1, dead: 0, deadLetterTopic: dead.name });

  const series = await seriesOf(mq);
  const ofTopic = (name, { name: topic }) => series.get(`keelmq_topic_${name}{topic="${topic}"}`);
  const ofGroup = (name) => series.get(`keelmq_group_${name}{topic="${queue.name}",group="sqs"}`);
  assert.deepEqual([ofTopic("delayed_messages", queue), ofTopic("messages_total", dead)], [1, 1]);
  assert.deepEqual(
    ["lag_messages", "leased_messages", "deliveries_total", "dead_lettered_messages_total"].map(ofGroup),
    [2, 1, 3, 1],
  );
});
