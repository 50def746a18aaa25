/** Queues across a restart, the deletion of old segments, and a full store. */
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { test } from "node:test";
import { captureWarnings } from "../support/warnings.ts";
import { bury, DAY, HOUR, longPoll, MINUTE, SECOND, startSqs } from "./broker.ts";
import { binary, INVALID, numbered, redriveTo, refused, text } from "./support.ts";

const SMALL = { segmentSize: "64KiB", retention: "1h", deleteWhen: "any" };
const MessageAttributes = { a: text("b"), raw: binary([0, 255], "Binary.x") };
const FIFO_IDS = { MessageGroupId: "a", MessageDeduplicationId: "a1" };

/** Writes past the present segments, and deletes them once the store's retention has passed. */
async function retireLog({ mq, pass }) {
  const { written } = (await mq.status()).positions;
  for (const _ of numbered(6)) await mq.send("filler", randomBytes(30_000));
  await pass(2 * HOUR);
  await mq.clean();
  assert.ok((await mq.status()).positions.start >= written);
}

test("a restart keeps queues, attributes, tags, messages in each state, and handles", async () => {
  await using broker = await startSqs(SMALL);
  const sqs = broker.json;
  const dead = await sqs.queue();
  const queue = await sqs.queue({ VisibilityTimeout: "100", KmsMasterKeyId: "key", ...redriveTo(dead, 2) });
  const [gone, purged, cased] = [
    await sqs.queue(),
    await sqs.queue(),
    await sqs.queue({}, dead.name.toUpperCase()),
  ];
  await gone.call("DeleteQueue");
  await purged.call("PurgeQueue");
  await queue.call("TagQueue", { Tags: { team: "a" } });
  await queue.fill(["deleted", "deleted later", "extended", "lapses"]);
  const [deleted, deletedLater, extended, lapses] = await queue.receive();
  await queue.delete(deleted);
  await queue.hide(extended, 500);
  await queue.send("ready", { MessageAttributes });
  await queue.send("delayed", { DelaySeconds: 50 });
  const attributes = await queue.attributes();

  await broker.restart({}, 10 * SECOND);
  const { QueueUrls } = await sqs.call("ListQueues");
  assert.deepEqual(QueueUrls.sort(), [dead, queue, purged, cased].map(({ url }) => url).sort());
  assert.deepEqual(await queue.attributes(), attributes);
  assert.deepEqual(await queue.call("ListQueueTags"), { Tags: { team: "a" } });
  await refused(purged.call("PurgeQueue"), "PurgeQueueInProgress");
  await queue.delete(deletedLater);
  const [ready, ...others] = await queue.receive({ VisibilityTimeout: 3600 });
  assert.deepEqual([ready.Body, ready.MessageAttributes, others], ["ready", MessageAttributes, []]);
  await broker.pass(89 * SECOND);
  assert.deepEqual(await queue.take({ VisibilityTimeout: 3600 }), ["delayed"]);
  await broker.pass(SECOND);
  const [again, ...rest] = await queue.receive({ VisibilityTimeout: 0 });
  assert.deepEqual(
    [again.MessageId, again.Attributes.ApproximateReceiveCount, rest],
    [lapses.MessageId, "2", []],
  );
  assert.deepEqual([await queue.take(), await dead.take()], [[], ["lapses"]]);
  await broker.pass(400 * SECOND);
  assert.deepEqual(await queue.take(), ["extended"]);
});

test("a crash and a restart keep a FIFO queue's ids, its locked groups and its rising numbers", async () => {
  await using broker = await startSqs(SMALL);
  const sqs = broker.query;
  const [queue, purged] = [await sqs.fifo(), await sqs.fifo()];
  await purged.fill(["a1"]);
  await purged.call("PurgeQueue");
  const sent = await queue.fill(["a1", "a2", "a3", "a4"]);
  const [first, second, third] = await queue.receive({ MaxNumberOfMessages: 3, VisibilityTimeout: 600 });
  await queue.delete(first);

  await broker.crash(MINUTE);
  const repeat = await queue.send("other", FIFO_IDS);
  assert.deepEqual([repeat.MessageId, repeat.SequenceNumber], [sent[0].MessageId, sent[0].SequenceNumber]);
  await purged.send("anew", FIFO_IDS);
  assert.deepEqual(await purged.take(), ["anew"]);
  const [newer] = await queue.fill(["b1"]);
  assert.ok(BigInt(newer.SequenceNumber) > BigInt(sent[3].SequenceNumber));
  await queue.delete(second);
  assert.deepEqual(await queue.take({ VisibilityTimeout: 3600 }), ["b1"]);

  await broker.restart({}, 9 * MINUTE);
  await refused(queue.delete(third), INVALID);
  await queue.send("a5", FIFO_IDS);
  assert.deepEqual(await queue.take(), ["a3", "a4", "a5"]);
});

test("a stop answers a long poll, and a move task that a stop or a crash cuts short loses nothing", async () => {
  await using broker = await startSqs(SMALL);
  const sqs = broker.json;
  const [dead, idle] = [await sqs.queue(), await sqs.queue()];
  const source = await sqs.queue(redriveTo(dead));
  const hasEnded = async () => (await dead.moveTasks())[0].Status !== "RUNNING";
  await bury(source, ["early"]);
  await dead.startMove();
  await broker.passUntil(hasEnded, 250);
  await source.delete(await source.receiveOne());
  const [completed] = await dead.moveTasks();
  await bury(source, numbered(10));
  await dead.startMove({ MaxNumberOfMessagesPerSecond: 1 });
  await broker.passUntil(async () => (await source.counts())[0] >= 2, 250);
  const answer = await longPoll(idle);

  await broker.restart({}, 10 * MINUTE);
  assert.deepEqual(await answer().catch(({ status }) => (status === 503 ? [] : status)), []);
  const [cut, older] = await dead.moveTasks(10);
  assert.deepEqual([cut.Status, cut.TaskHandle, older], ["FAILED", undefined, completed]);
  assert.ok(cut.FailureReason);

  await dead.startMove({ MaxNumberOfMessagesPerSecond: 1 });
  await broker.passUntil(async () => (await source.counts())[0] >= 6, 250);
  await broker.crash(2 * MINUTE);
  assert.deepEqual(
    (await dead.moveTasks(10)).map(({ Status }) => Status),
    ["FAILED", "FAILED", "COMPLETED"],
  );
  await dead.startMove();
  await broker.passUntil(hasEnded, 250);
  assert.deepEqual(await source.counts(), [10, 0, 0]);
  assert.deepEqual((await source.take()).sort(), numbered(10));
  assert.deepEqual(await dead.counts(), [0, 0, 0]);
});

test("a queue and its messages outlive the segments that they were written to", async () => {
  await using broker = await startSqs(SMALL);
  const sqs = broker.query;
  const dead = await sqs.fifo();
  const queue = await sqs.fifo({ VisibilityTimeout: "43200", ...redriveTo(dead) });
  await queue.call("TagQueue", { Tags: { team: "a" } });
  const [buried] = await bury(queue, ["d1"]);
  await queue.fill(["b1", "b2"]);
  const held = await queue.receiveOne();
  const sent = await queue.send("a1", { ...FIFO_IDS, MessageAttributes });
  const attributes = await queue.attributes();

  await retireLog(broker);
  await broker.restart();
  assert.deepEqual(await queue.attributes(), attributes);
  assert.deepEqual(await queue.call("ListQueueTags"), { Tags: { team: "a" } });
  const [ready, ...others] = await queue.receive();
  assert.deepEqual(
    [ready.MessageId, ready.Attributes.SequenceNumber, ready.MessageAttributes, others],
    [sent.MessageId, sent.SequenceNumber, MessageAttributes, []],
  );
  await queue.delete(held);
  assert.deepEqual(await queue.take(), ["b2"]);
  assert.equal((await dead.receiveOne()).MessageId, buried.MessageId);

  await broker.restart({}, 4 * DAY);
  await broker.mq.clean();
  for (const each of [queue, dead])
    assert.deepEqual([await each.take(), await each.counts()], [[], [0, 0, 0]]);
  assert.equal((await broker.mq.status()).held.bytes, 0);
  await queue.fill(["b3"]);
  assert.deepEqual(await queue.take(), ["b3"]);
});

test("a full store refuses sends so that SDKs retry, and goes on delivering", async () => {
  await using broker = await startSqs({ ...SMALL, maxSize: "1MiB" });
  const sqs = broker.json;
  using _warnings = captureWarnings();
  const dead = await sqs.queue({ MessageRetentionPeriod: "600" });
  const queue = await sqs.queue({ MessageRetentionPeriod: "600", ...redriveTo(dead) });
  await queue.fill(["deleted", "poison"]);
  let stored = 0;
  const flood = async () => {
    for (; stored < 100; stored++) await queue.send(randomBytes(22_500).toString("base64"));
  };
  assert.match((await refused(flood(), "ServiceUnavailable")).message, /full/);
  const refusal = await queue.batch("SendMessageBatch", [{ MessageBody: "m" }]).then(
    ({ Failed: [{ Code, SenderFault }] }) => [Code, SenderFault],
    ({ code, status }) => [code, status < 500],
  );
  assert.deepEqual(refusal, ["ServiceUnavailable", false]);
  assert.deepEqual(await queue.counts(), [stored + 2, 0, 0]);

  const [deleted, poison] = await queue.receive({ MaxNumberOfMessages: 2 });
  await queue.delete(deleted);
  await queue.hide(poison, 0);
  // Whether or not there is room to move the dead letter, it must not hold up the queue, nor be lost.
  assert.equal((await queue.receiveOne({ VisibilityTimeout: 600 })).Body.length, 30_000);
  await broker.restart({ maxSize: "8MiB" });
  const moved = await broker.passUntil(async () => {
    await queue.receive({ MaxNumberOfMessages: 1, VisibilityTimeout: 600 });
    return (await dead.receive())[0];
  });
  assert.equal(moved.Body, "poison");

  await broker.restart({}, 2 * HOUR);
  await broker.mq.clean();
  await queue.send("room again");
  assert.deepEqual(await queue.take(), ["room again"]);
});
