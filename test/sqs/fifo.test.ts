/** FIFO queues. In `fill`, a body's first letter is its group. */
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { longPoll, MINUTE, overBothProtocols, SECOND } from "./broker.ts";
import { bodies, INVALID, MISSING, numbered, refused, text } from "./support.ts";

const test = overBothProtocols();

const ids = (MessageGroupId, MessageDeduplicationId) => ({ MessageGroupId, MessageDeduplicationId });
const identity = ({ MessageId, SequenceNumber }) => ({ MessageId, SequenceNumber });
const handles = (messages) => messages.map(({ Body, ReceiptHandle }) => [Body, ReceiptHandle]);

async function filled(sqs, texts, attributes = {}) {
  const queue = await sqs.fifo(attributes);
  await queue.fill(texts);
  return queue;
}

test("a send needs a group and a deduplication id, and an entry without one fails its whole batch", async (sqs) => {
  const queue = await sqs.fifo();
  await refused(queue.send("m", ids(undefined, "d")), MISSING);
  await refused(queue.send("m", ids("g")), INVALID);
  for (const lacking of [ids(undefined, "d"), ids("g")]) {
    const entries = [ids("g", "good"), lacking].map((each) => ({ MessageBody: "m", ...each }));
    await refused(queue.batch("SendMessageBatch", entries), INVALID);
  }
  assert.deepEqual(await queue.counts(), [0, 0, 0]);
});

test("both ids are 1 to 128 printable ASCII characters without spaces, and come back", async (sqs) => {
  const printable = String.fromCharCode(...Array.from({ length: 94 }, (_, n) => 33 + n)).padEnd(128, "x");
  for (const DeduplicationScope of ["queue", "messageGroup"]) {
    const queue = await sqs.fifo({ DeduplicationScope });
    for (const id of ["x".repeat(129), "a b", "é", "a\tb", "\x7f"])
      for (const each of [ids(id, "d"), ids("g", id)]) await refused(queue.send("m", each), INVALID, id);
    for (const each of [ids("", "d"), ids("g", "")])
      await assert.rejects(queue.send("m", each), { status: 400 });
    for (const id of ["x", printable]) {
      const { SequenceNumber } = await queue.send("m", ids(id, id));
      const { Attributes, MessageAttributes } = await queue.receiveOne();
      assert.deepEqual(Attributes, { ...Attributes, ...ids(id, id), SequenceNumber });
      assert.equal(MessageAttributes, undefined);
    }
  }
});

test("for 5 minutes a known id stores nothing, with another body or after a delete", async (sqs, {
  pass,
}) => {
  const queue = await sqs.fifo();
  const first = identity(await queue.send("first", ids("g", "d")));
  // `send` checks that the digests are those of the repeat.
  const repeat = async (group) =>
    identity(await queue.send("other", { ...ids(group, "d"), MessageAttributes: { a: text("b") } }));
  assert.deepEqual([await repeat("g"), await repeat("another")], [first, first]);
  const messages = await queue.receive();
  assert.deepEqual(bodies(messages), ["first"]);
  await queue.delete(messages[0]);
  await pass(5 * MINUTE - SECOND);
  assert.deepEqual(await repeat("g"), first);
  assert.deepEqual(await queue.take(), []);
  await pass(2 * SECOND);
  assert.notEqual((await repeat("g")).MessageId, first.MessageId);
  assert.deepEqual(await queue.take(), ["other"]);
});

test("an id outlasts a retention that is shorter than its 5 minutes", async (sqs, { mq, pass }) => {
  const queue = await sqs.fifo({ MessageRetentionPeriod: "60" });
  const first = identity(await queue.send("first", ids("g", "d")));
  await pass(4 * MINUTE);
  await mq.clean();
  assert.deepEqual(identity(await queue.send("again", ids("g", "d"))), first);
  assert.deepEqual(await queue.take(), []);
});

test("repeats within a batch, and at the same moment, are stored once", async (sqs) => {
  const queue = await sqs.fifo();
  const [one, , again] = await queue.fill(["a1", "a2", "a1"]);
  assert.deepEqual(identity(again), identity(one));
  const racing = await Promise.all(numbered(4).map(() => queue.send("a3", ids("a", "a3"))));
  assert.equal(new Set(racing.map(({ MessageId }) => MessageId)).size, 1);
  assert.deepEqual(await queue.take(), ["a1", "a2", "a3"]);
});

test("ids are per queue, or per group under messageGroup, and a purge forgets them", async (sqs) => {
  const [perQueue, perGroup] = [await sqs.fifo(), await sqs.fifo({ DeduplicationScope: "messageGroup" })];
  // The last two would meet if a group and an id were only joined.
  const pairs = [ids("a", "d"), ids("b", "d"), ids("a", "d"), ids("a:b", "c"), ids("a", "b:c")];
  for (const queue of [perQueue, perGroup])
    for (const [n, each] of pairs.entries()) await queue.send(String(n), each);
  assert.deepEqual((await perQueue.take()).sort(), [..."034"]);
  assert.deepEqual((await perGroup.take()).sort(), [..."0134"]);
  await perQueue.call("PurgeQueue");
  await perQueue.send("anew", pairs[0]);
  assert.deepEqual(await perQueue.take(), ["anew"]);
});

test("a new DeduplicationScope takes effect after 60 s", async (sqs, { pass }) => {
  const queue = await sqs.fifo();
  await queue.set({ DeduplicationScope: "messageGroup" });
  for (const group of "ab") await queue.send(`${group} early`, ids(group, "early"));
  await pass(MINUTE);
  for (const group of "cd") await queue.send(`${group} late`, ids(group, "late"));
  assert.deepEqual(await queue.take(), ["a early", "c late", "d late"]);
});

test("ContentBasedDeduplication uses the SHA-256 of the body alone, unless an id is given", async (sqs) => {
  const queue = await sqs.fifo({ ContentBasedDeduplication: "true" });
  const digest = createHash("sha256").update("é").digest("hex");
  await queue.send("é", ids("g"));
  await queue.send("é", { ...ids("h"), MessageAttributes: { a: text("b") } });
  await queue.send("other", ids("g", digest));
  await queue.send("é", ids("g", "own"));
  assert.deepEqual(
    (await queue.receive()).map(({ Attributes }) => Attributes.MessageDeduplicationId),
    [digest, "own"],
  );
  await queue.set({ ContentBasedDeduplication: "false" });
  await refused(queue.send("m", ids("g")), INVALID);
});

test("SequenceNumber is a rising decimal string of 20 digits", async (sqs) => {
  const queue = await sqs.fifo();
  const numbers = (await queue.fill(numbered(12))).map(({ SequenceNumber }) => SequenceNumber);
  for (const number of numbers) assert.match(number, /^[1-9]\d{19}$/);
  assert.deepEqual(numbers, [...new Set(numbers)].sort());
});

test("a message's own delay is refused unless 0, which means the queue's", async (sqs, { pass }) => {
  const queue = await sqs.fifo({ DelaySeconds: "5" });
  await refused(queue.send("m", { ...ids("a", "d"), DelaySeconds: 2 }), INVALID);
  const sent = [await queue.send("a0", { ...ids("a", "d"), DelaySeconds: 0 })];
  sent.push(...(await queue.fill(["a1", "a2", "a3"])));
  assert.deepEqual(identity(await queue.send("repeat", ids("a", "d"))), identity(sent[0]));
  await pass(5 * SECOND - 1);
  assert.deepEqual(await queue.take(), []);
  await pass(1);
  assert.deepEqual(
    (await queue.receive()).map((message) => identity({ ...message, ...message.Attributes })),
    sent.map(identity),
  );
});

test("a shorter delay lets no message overtake an earlier one of its group", async (sqs, { pass }) => {
  const queue = await filled(sqs, ["a1"], { DelaySeconds: "10" });
  await queue.set({ DelaySeconds: "0" });
  await queue.fill(["a2"]);
  const early = await queue.take();
  await pass(10 * SECOND);
  assert.deepEqual([...early, ...(await queue.take())], ["a1", "a2"]);
});

test("after a shorter delay, no message passes one whose timer is due and has yet to fire", async (sqs, {
  clock,
  pass,
}) => {
  const queue = await filled(sqs, ["a1"], { DelaySeconds: "10" });
  await queue.set({ DelaySeconds: "0" });
  clock.skip(11 * SECOND);
  await queue.fill(["a2"]);
  await pass(SECOND);
  assert.deepEqual(await queue.take(), ["a1", "a2"]);
  await queue.set({ DelaySeconds: "0" });
  await queue.fill(["b1"]);
  assert.deepEqual(await queue.take(), ["b1"]);
});

test("an attempt that cannot be repeated leaves none of its messages hidden", async (sqs, { pass }) => {
  const queue = await filled(sqs, ["a1", "b1"]);
  await queue.receive({ ReceiveRequestAttemptId: "try" });
  await pass(31 * SECOND);
  assert.equal((await queue.take({ MaxNumberOfMessages: 1 })).length, 1);
  assert.equal((await queue.take({ ReceiveRequestAttemptId: "try", VisibilityTimeout: 600 })).length, 1);
});

test("one receive gives several of a group in order, and drains it before the next", async (sqs) => {
  const texts = ["a1", "b1", "a2", "c1", "b2", "a3"];
  assert.deepEqual(await (await filled(sqs, texts)).take(), ["a1", "a2", "a3", "b1", "b2", "c1"]);
  const queue = await filled(sqs, texts);
  assert.deepEqual(await queue.take({ MaxNumberOfMessages: 4 }), ["a1", "a2", "a3", "b1"]);
  assert.deepEqual(await queue.take(), ["c1"]);
});

test("a group gives nothing new until all that it gave are deleted, which wakes a long poll", async (sqs) => {
  const queue = await filled(sqs, ["a1", "a2", "a3"]);
  const [first, second] = await queue.receive({ MaxNumberOfMessages: 2 });
  await queue.fill(["a4", "b1"]);
  assert.deepEqual(await queue.take(), ["b1"]);
  await queue.delete(second);
  assert.deepEqual(await queue.take(), []);
  const answer = await longPoll(queue);
  await queue.delete(first);
  assert.deepEqual(bodies(await answer()), ["a3", "a4"]);
});

test("a long group that is in flight does not hide the groups behind it", async (sqs) => {
  const queue = await filled(sqs, [...numbered(35, "a"), "b0"]);
  let held = await queue.receive();
  assert.deepEqual(await queue.take(), ["b0"]);
  const seen = [];
  for (; held.length > 0; held = await queue.receive()) {
    seen.push(...bodies(held));
    await queue.batch(
      "DeleteMessageBatch",
      held.map(({ ReceiptHandle }) => ({ ReceiptHandle })),
    );
  }
  assert.deepEqual(seen, numbered(35, "a"));
});

test("a batch that lapses comes back in order, ahead of its group's later messages", async (sqs, {
  pass,
}) => {
  const queue = await filled(sqs, ["a1", "a2", "a3", "a4"]);
  await queue.receive({ MaxNumberOfMessages: 3 });
  await pass(30 * SECOND);
  assert.deepEqual(
    (await queue.receive()).map(({ Body, Attributes }) => `${Body}:${Attributes.ApproximateReceiveCount}`),
    ["a1:2", "a2:2", "a3:2", "a4:1"],
  );
  await pass(30 * SECOND);
  for (const _ of [1, 2])
    assert.deepEqual(await queue.take({ VisibilityTimeout: 0 }), ["a1", "a2", "a3", "a4"]);
});

test("a message made visible is redelivered first, while others of its batch are in flight", async (sqs) => {
  const queue = await filled(sqs, ["a1", "a2", "a3", "a4"]);
  const [first] = await queue.receive({ MaxNumberOfMessages: 3 });
  await queue.hide(first, 0);
  assert.deepEqual([await queue.take(), await queue.take()], [["a1"], []]);
});

test("redelivery stops at the first message of the group that is still in flight", async (sqs, { pass }) => {
  const texts = ["a1", "a2", "a3"];
  const queues = await Promise.all(texts.map(() => filled(sqs, texts)));
  for (const [n, queue] of queues.entries()) await queue.hide((await queue.receive())[n], 100);
  await pass(30 * SECOND);
  for (const [n, queue] of queues.entries()) assert.deepEqual(await queue.take(), texts.slice(0, n));
});

test("groups that were waiting are served before one that has just come back", async (sqs, { pass }) => {
  const ways = {
    deleted: [(queue, message) => queue.delete(message), "a2"],
    freed: [(queue, message) => queue.hide(message, 0), "a1"],
    lapsed: [() => pass(30 * SECOND), "a1"],
  };
  for (const [way, [comeBack, next]] of Object.entries(ways)) {
    const queue = await filled(sqs, ["a1", "a2", "b1", "c1"]);
    await comeBack(queue, await queue.receiveOne());
    const order = [];
    for (const _ of [1, 2, 3]) order.push((await queue.receiveOne()).Body);
    assert.deepEqual({ way, order }, { way, order: ["b1", "c1", next] });
  }
});

test("deleting with a lapsed handle is refused, and a repeated delete succeeds", async (sqs, { pass }) => {
  const queue = await filled(sqs, ["a1"]);
  const lapsed = await queue.receiveOne();
  await pass(30 * SECOND);
  await refused(queue.delete(lapsed), INVALID);
  const { Failed } = await queue.batch("DeleteMessageBatch", [{ ReceiptHandle: lapsed.ReceiptHandle }]);
  assert.equal(Failed[0]?.Code, "InvalidParameterValue");
  const extended = await queue.receiveOne();
  await queue.hide(extended, 100);
  await pass(99 * SECOND);
  for (const _ of [1, 2]) await queue.delete(extended);
  assert.deepEqual(await queue.counts(), [0, 0, 0]);
});

test("a repeated ReceiveRequestAttemptId gets the same messages and handles, with timeouts restarted", async (sqs, {
  pass,
}) => {
  const queue = await filled(sqs, ["a1", "a2"]);
  const attempt = { ReceiveRequestAttemptId: "try" };
  const first = await queue.receive(attempt);
  await pass(20 * SECOND);
  assert.deepEqual(handles(await queue.receive(attempt)), handles(first));
  assert.deepEqual(await (await sqs.fifo()).take(attempt), []);
  await pass(29 * SECOND);
  assert.deepEqual(await queue.take({ ReceiveRequestAttemptId: "another" }), []);
  await queue.delete(first[0]);
  await pass(SECOND);
  assert.deepEqual(await queue.take(), ["a2"]);
});

test("an attempt is not repeated after a delete, a change or 5 minutes", async (sqs, { pass }) => {
  const attempt = { ReceiveRequestAttemptId: "try", VisibilityTimeout: 3600 };
  const ways = {
    deleted: (queue, message) => queue.delete(message),
    changed: (queue, message) => queue.hide(message, 1000),
    old: () => pass(5 * MINUTE + SECOND),
  };
  for (const [way, spoil] of Object.entries(ways)) {
    const queue = await filled(sqs, ["a1", "a2"]);
    await spoil(queue, (await queue.receive(attempt))[0]);
    await queue.fill(["b1"]);
    assert.deepEqual({ way, got: await queue.take(attempt) }, { way, got: ["b1"] });
  }
});
