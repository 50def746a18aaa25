/** Visibility timeouts, handles, long polls and retention, on standard queues. */
import assert from "node:assert/strict";
import { LIMITS } from "../../src/api/limits.ts";
import { until } from "../support/server.ts";
import { waitingPolls } from "../support/waiting.ts";
import { DAY, HOUR, longPoll, MINUTE, overBothProtocols, SECOND } from "./broker.ts";
import { bodies, INVALID, MISSING, numbered, refused } from "./support.ts";

const test = overBothProtocols();

const countOf = ({ Attributes }) => Number(Attributes.ApproximateReceiveCount);

async function inFlight(sqs, attributes = {}) {
  const queue = await sqs.queue(attributes);
  await queue.send("m");
  return { queue, message: await queue.receiveOne() };
}

/** The queue's one message comes back after exactly this long. */
async function returnsAfter(queue, pass, ms) {
  await pass(ms - 1);
  assert.deepEqual(await queue.take(), [], "it came back early");
  await pass(1);
  return queue.receiveOne();
}

test("a receive takes one message unless told, at most ten, and refuses what is out of range", async (sqs) => {
  const queue = await sqs.queue();
  await queue.fill(numbered(15));
  const wrong = { MaxNumberOfMessages: [0, 11], WaitTimeSeconds: [-1, 21], VisibilityTimeout: [-1, 43_201] };
  for (const [name, values] of Object.entries(wrong))
    for (const value of values) await refused(queue.receive({ [name]: value }), INVALID, `${name}=${value}`);
  const sizes = [];
  for (const MaxNumberOfMessages of [undefined, 10, 3, 10])
    sizes.push((await queue.receive({ MaxNumberOfMessages })).length);
  assert.deepEqual(sizes, [1, 10, 3, 1]);
});

test("a message hides for the receive's timeout or the queue's, with no backoff", async (sqs, { pass }) => {
  const queue = await sqs.queue({ VisibilityTimeout: "10" });
  await queue.send("m");
  const deliveries = [await queue.receiveOne({ VisibilityTimeout: 43_200 })];
  for (const ms of [12 * HOUR, 10 * SECOND]) deliveries.push(await returnsAfter(queue, pass, ms));
  await queue.set({ VisibilityTimeout: "3" });
  for (const ms of [10 * SECOND, 3 * SECOND]) deliveries.push(await returnsAfter(queue, pass, ms));
  assert.deepEqual(deliveries.map(countOf), [1, 2, 3, 4, 5]);
  assert.equal(new Set(deliveries.map(({ MessageId }) => MessageId)).size, 1);
  assert.equal(new Set(deliveries.map(({ ReceiptHandle }) => ReceiptHandle)).size, 5);
  assert.ok(deliveries.every(({ ReceiptHandle }) => ReceiptHandle.length <= 1024));
});

test("a timeout of zero counts as a delivery, and with no redrive policy they never run out", async (sqs) => {
  const [own, queues] = [await sqs.queue(), await sqs.queue({ VisibilityTimeout: "0" })];
  for (const queue of [own, queues]) await queue.send("m");
  const handles = new Set();
  for (let count = 1; count <= 25; count++) {
    const messages = await own.receive({ VisibilityTimeout: 0 });
    assert.deepEqual(messages.map(countOf), [count]);
    handles.add(messages[0].ReceiptHandle);
  }
  assert.equal(handles.size, 25);
  assert.deepEqual([await queues.take(), await queues.take()], [["m"], ["m"]]);
  assert.deepEqual(await queues.counts(), [1, 0, 0]);
});

test("receivers that compete never hold the same message", async (sqs) => {
  const queue = await sqs.queue();
  await queue.fill(numbered(20));
  const taken = await Promise.all(numbered(8).map(() => queue.take({ MaxNumberOfMessages: 3 })));
  assert.deepEqual(taken.flat().sort(), numbered(20).sort());
});

test("a long poll waits for its own time, or else the queue's", async (sqs, { pass }) => {
  const queue = await sqs.queue({ ReceiveMessageWaitTimeSeconds: "5" });
  assert.deepEqual(await queue.take({ WaitTimeSeconds: 0 }), []);
  for (const WaitTimeSeconds of [undefined, 1, 20]) {
    const answer = await longPoll(queue, { WaitTimeSeconds });
    await pass((WaitTimeSeconds ?? 5) * SECOND - 1);
    assert.equal(waitingPolls(), 1);
    await pass(1);
    assert.deepEqual(await answer(), []);
  }
});

test("a send wakes a long poll, which answers with the one message that it has", async (sqs) => {
  const queue = await sqs.queue();
  const answer = await longPoll(queue);
  await queue.send("m");
  assert.deepEqual(bodies(await answer()), ["m"]);
});

test("a due delay and a lapsed timeout wake a long poll", async (sqs, { pass }) => {
  const queue = await sqs.queue({ DelaySeconds: "5", VisibilityTimeout: "5" });
  await queue.send("m");
  for (const count of [1, 2]) {
    const answer = await longPoll(queue);
    await pass(5 * SECOND);
    assert.deepEqual((await answer()).map(countOf), [count]);
  }
});

test("a timeout that is shortened, or ended, wakes a long poll", async (sqs, { pass }) => {
  const { queue, message } = await inFlight(sqs, { VisibilityTimeout: "600" });
  const shortened = await longPoll(queue);
  await queue.hide(message, 2);
  await pass(2 * SECOND);
  const [second] = await shortened();
  const ended = await longPoll(queue);
  await queue.hide(second, 0);
  assert.deepEqual([second, ...(await ended())].map(countOf), [2, 3]);
});

test("a caller that has hung up is leased nothing", async (sqs) => {
  const queue = await sqs.queue();
  const caller = new AbortController();
  const answer = await longPoll(queue, undefined, { signal: caller.signal });
  caller.abort();
  await assert.rejects(answer(), { name: "AbortError" });
  await until(() => waitingPolls() === 0);
  await queue.send("m");
  assert.deepEqual((await queue.receive()).map(countOf), [1]);
});

test("a deleted message stays away, a repeated delete succeeds, and a change is refused", async (sqs, {
  pass,
}) => {
  const { queue, message } = await inFlight(sqs);
  for (const _ of [1, 2]) assert.deepEqual(await queue.delete(message), {});
  await refused(queue.hide(message, 0), INVALID);
  await pass(MINUTE);
  await queue.delete(message);
  assert.deepEqual(await queue.take(), []);
});

test("a handle that is garbage is ReceiptHandleIsInvalid", async (sqs) => {
  const { queue, message } = await inFlight(sqs);
  for (const ReceiptHandle of ["garbage", "<&>", message.MessageId, "A".repeat(2000)]) {
    await refused(queue.delete({ ReceiptHandle }), "ReceiptHandleIsInvalid", ReceiptHandle);
    await refused(queue.hide({ ReceiptHandle }, 1), "ReceiptHandleIsInvalid", ReceiptHandle);
  }
  await refused(queue.delete({}), MISSING);
  await refused(queue.hide(message, undefined), MISSING);
});

test("a handle deletes nothing in another queue", async (sqs) => {
  const [one, other] = [await inFlight(sqs), await inFlight(sqs)];
  await other.queue.delete(one.message).catch(({ code }) => assert.equal(code, "ReceiptHandleIsInvalid"));
  for (const { queue } of [one, other]) assert.deepEqual(await queue.counts(), [0, 1, 0]);
});

test("a lapsed handle still changes the visibility, and still deletes", async (sqs, { pass }) => {
  const { queue, message } = await inFlight(sqs);
  await pass(MINUTE);
  await queue.hide(message, 100);
  const again = await returnsAfter(queue, pass, 100 * SECOND);
  await pass(MINUTE);
  await queue.delete(again);
  assert.deepEqual(await queue.take(), []);

  await queue.send("m");
  await queue.delete(await queue.receiveOne({ VisibilityTimeout: 0 }));
  assert.deepEqual(await queue.counts(), [0, 0, 0]);
});

test("a superseded handle still frees its message, and still deletes it", async (sqs, { pass }) => {
  const { queue, message } = await inFlight(sqs);
  await returnsAfter(queue, pass, 30 * SECOND);
  await queue.hide(message, 0);
  const newest = await queue.receiveOne();
  await queue.delete(message);
  assert.deepEqual(await queue.counts(), [0, 0, 0]);
  await queue.delete(newest);
});

test("a change counts from now and for this delivery alone, and zero keeps the count", async (sqs, {
  pass,
}) => {
  const { queue, message } = await inFlight(sqs);
  await pass(20 * SECOND);
  await queue.hide(message, 100);
  await returnsAfter(queue, pass, 100 * SECOND);
  const third = await returnsAfter(queue, pass, 30 * SECOND);
  await queue.hide(third, 0);
  assert.deepEqual(await queue.counts(), [1, 0, 0]);
  assert.equal(countOf(await queue.receiveOne()), 4);
});

test("a change cannot go past 12 hours from the receive", async (sqs, { pass }) => {
  const { queue, message } = await inFlight(sqs);
  for (const seconds of [-1, 43_201]) await refused(queue.hide(message, seconds), INVALID, seconds);
  await queue.hide(message, 43_200);
  await pass(HOUR);
  await refused(queue.hide(message, 11 * 3600 + 1), INVALID);
  await queue.hide(message, 11 * 3600);
  await queue.hide(await returnsAfter(queue, pass, 11 * HOUR), 43_200);
});

test("retention removes ready and in-flight messages, and a change affects those stored", async (sqs, {
  pass,
}) => {
  const [shortened, lengthened] = [await sqs.queue(), await sqs.queue({ MessageRetentionPeriod: "60" })];
  for (const queue of [shortened, lengthened]) {
    await queue.fill(["lapses", "in flight", "ready"]);
    await queue.receiveOne({ VisibilityTimeout: 45 });
    await queue.receiveOne({ VisibilityTimeout: 600 });
  }
  await pass(30 * SECOND);
  await shortened.set({ MessageRetentionPeriod: "60" });
  await lengthened.set({ MessageRetentionPeriod: "3600" });
  await shortened.send("younger");
  await pass(31 * SECOND);
  assert.deepEqual(await shortened.take(), ["younger"]);
  await pass(10 * MINUTE);
  assert.deepEqual(await shortened.take(), []);
  assert.deepEqual(await shortened.counts(), [0, 0, 0]);
  assert.deepEqual((await lengthened.take()).sort(), ["in flight", "lapses", "ready"]);
});

test("a message is kept for 4 days, or up to 14, though the store keeps others for 3", async (sqs, {
  mq,
  pass,
}) => {
  const queues = [await sqs.queue(), await sqs.queue({ MessageRetentionPeriod: "1209600" })];
  for (const queue of queues) await queue.send("m");
  const keptAfter = async (ms) => {
    await pass(ms);
    await mq.clean();
    return Promise.all(queues.map(async (queue) => (await queue.take()).length));
  };
  assert.deepEqual(await keptAfter(4 * DAY - MINUTE), [1, 1]);
  assert.deepEqual(await keptAfter(2 * MINUTE), [0, 1]);
  assert.deepEqual(await keptAfter(10 * DAY - 2 * MINUTE), [0, 1]);
  assert.deepEqual(await keptAfter(2 * MINUTE), [0, 0]);
});

test("at the limit of messages in flight, a standard queue answers OverLimit and a FIFO queue nothing", async (sqs) => {
  const [standard, fifo] = [await sqs.queue(), await sqs.fifo()];
  // Leasing the real 100,000 would take seconds.
  const { unsettled } = LIMITS;
  using _restore = { [Symbol.dispose]: () => Object.assign(LIMITS, { unsettled }) };
  Object.assign(LIMITS, { unsettled: 3 });
  for (const queue of [standard, fifo]) {
    await queue.fill([..."abcd"]);
    const held = await queue.receive({ MaxNumberOfMessages: 3 });
    assert.equal(held.length, 3);
    if (queue === fifo) assert.deepEqual(await queue.take(), []);
    else await refused(queue.receive(), "OverLimit");
    await queue.delete(held[0]);
    assert.deepEqual(await queue.take(), ["d"]);
  }
});

test("on a standard queue, a group id is returned and locks nothing, and an attempt id is taken", async (sqs) => {
  const queue = await sqs.queue();
  for (const body of ["a", "b"]) await queue.send(body, { MessageGroupId: "tenant" });
  for (const body of ["a", "b"]) {
    const { Body, Attributes } = await queue.receiveOne({ ReceiveRequestAttemptId: "same" });
    assert.deepEqual(
      [Body, Attributes.MessageGroupId, Attributes.SequenceNumber],
      [body, "tenant", undefined],
    );
  }
  await refused(queue.send("m", { MessageDeduplicationId: "d" }), INVALID);
});
