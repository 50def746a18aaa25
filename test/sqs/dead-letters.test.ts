/** Redrive policies, and the tasks that move messages back. */
import assert from "node:assert/strict";
import { until } from "../support/server.ts";
import { bury, longPoll, MINUTE, overBothProtocols, SECOND } from "./broker.ts";
import { arnOf, binary, bodies, INVALID, numbered, redriveTo, refused, text, UUID } from "./support.ts";

const test = overBothProtocols();

const NOT_FOUND = "ResourceNotFoundException";
const AT_ONCE = { VisibilityTimeout: 0 };

async function pair(sqs, kind = "queue", maxReceiveCount = 1) {
  const dead = await sqs[kind]();
  return { dead, source: await sqs[kind](redriveTo(dead, maxReceiveCount)) };
}

const ended = (dead, { passUntil }) =>
  passUntil(async () => {
    const [task] = await dead.moveTasks();
    return !["RUNNING", "CANCELLING"].includes(task.Status) && task;
  }, 250);

async function drain(queue) {
  const all = [];
  for (let some = await queue.take(); some.length > 0; some = await queue.take()) all.push(...some);
  return all;
}

test("a message that dies as its dead-letter queue is deleted comes back to its source", async (sqs, broker) => {
  const { dead, source } = await pair(sqs);
  await source.fill(["a"]);
  await source.take(AT_ONCE);
  await broker.mq.deleteTopic(dead.name);
  assert.deepEqual(await source.take(), []);
  await broker.pass(2 * SECOND);
  assert.deepEqual(await source.take(), ["a"]);
});

test("a redrive policy needs a target of the same kind that exists, and a count from 1 to 1,000", async (sqs) => {
  const [queue, dead, fifo] = [await sqs.queue(), await sqs.queue(), await sqs.fifo()];
  const wrong = [
    ...[0, 1001, "many", 1.5].map((count) => redriveTo(dead, count)),
    ...[fifo.arn, arnOf("absent"), "dummy", dead.url].map((arn) => redriveTo({ arn })),
    ...[{ deadLetterTargetArn: dead.arn }, { maxReceiveCount: 1 }, null].map((policy) => ({
      RedrivePolicy: JSON.stringify(policy),
    })),
    { RedrivePolicy: "{" },
  ];
  const name = sqs.newName();
  for (const policy of wrong) {
    await refused(queue.set(policy), INVALID, policy.RedrivePolicy);
    await refused(sqs.queue(policy, name), INVALID, policy.RedrivePolicy);
  }
  await refused(sqs.call("GetQueueUrl", { QueueName: name }), "QueueDoesNotExist");
  await refused(fifo.set(redriveTo(dead)), INVALID);
  for (const count of [1, 1000, "7"]) {
    await queue.set(redriveTo(dead, count));
    const { deadLetterTargetArn, maxReceiveCount } = JSON.parse((await queue.attributes()).RedrivePolicy);
    assert.deepEqual([deadLetterTargetArn, Number(maxReceiveCount)], [dead.arn, Number(count)]);
  }
});

test("a message moves when a receive would pass the maximum, with all that it had", async (sqs, {
  clock,
  pass,
}) => {
  const { source, dead } = await pair(sqs, "queue", "2");
  const MessageAttributes = { a: text("b"), n: text("1", "Number.int"), raw: binary([0, 255]) };
  const MessageSystemAttributes = { AWSTraceHeader: text("Root=1-5759e988-bd862e3fe1be46a994272793") };
  const SentTimestamp = String(clock.now());
  await source.send("m\r\n", { MessageAttributes, MessageSystemAttributes, MessageGroupId: "tenant" });
  await source.receiveOne(AT_ONCE);
  const last = await source.receiveOne();
  assert.equal(last.Attributes.DeadLetterQueueSourceArn, undefined);
  await pass(MINUTE);
  assert.deepEqual(
    [await source.counts(), await dead.counts()],
    [
      [1, 0, 0],
      [0, 0, 0],
    ],
  );
  assert.deepEqual(await source.take(), []);
  assert.deepEqual(
    [await source.counts(), await dead.counts()],
    [
      [0, 0, 0],
      [1, 0, 0],
    ],
  );
  for (const ApproximateReceiveCount of ["3", "4"]) {
    const { MessageId, Body, Attributes, ...moved } = await dead.receiveOne(AT_ONCE);
    assert.deepEqual(
      [MessageId, Body, moved.MessageAttributes],
      [last.MessageId, "m\r\n", MessageAttributes],
    );
    assert.deepEqual(Attributes, {
      ...Attributes,
      ApproximateReceiveCount,
      SentTimestamp,
      MessageGroupId: "tenant",
      AWSTraceHeader: MessageSystemAttributes.AWSTraceHeader.StringValue,
      DeadLetterQueueSourceArn: source.arn,
    });
  }
  await dead.delete(await dead.receiveOne());
  assert.deepEqual(await dead.counts(), [0, 0, 0]);
});

test("the last delivery can still be deleted once it has lapsed, until a receive comes", async (sqs, {
  pass,
}) => {
  const { source, dead } = await pair(sqs);
  await source.send("m");
  const message = await source.receiveOne();
  await pass(MINUTE);
  await source.delete(message);
  assert.deepEqual([await source.take(), await dead.take()], [[], []]);
});

test("a long poll on the source moves what lapses, and the move wakes a poll on the target", async (sqs, {
  pass,
}) => {
  const { source, dead } = await pair(sqs);
  await source.send("m");
  await source.receiveOne({ VisibilityTimeout: 5 });
  const [onSource, onDead] = [await longPoll(source), await longPoll(dead)];
  await pass(5 * SECOND);
  assert.deepEqual(bodies(await onDead()), ["m"]);
  await source.send("next");
  assert.deepEqual(bodies(await onSource()), ["next"]);
});

test("FIFO dead letters keep their group and their order, and free the group", async (sqs) => {
  const { source, dead } = await pair(sqs, "fifo");
  const sent = await source.fill(["a1", "a2", "a3"]);
  await source.receive({ MaxNumberOfMessages: 2, ...AT_ONCE });
  assert.deepEqual(await source.take(), ["a3"]);
  const moved = [await dead.receiveOne()];
  assert.deepEqual(await dead.take(), []);
  await dead.delete(moved[0]);
  moved.push(await dead.receiveOne());
  assert.deepEqual(
    moved.map(({ MessageId, Attributes }) => [
      MessageId,
      Attributes.MessageGroupId,
      Attributes.MessageDeduplicationId,
    ]),
    sent.slice(0, 2).map(({ MessageId }) => [MessageId, "a", MessageId]),
  );
});

test("a FIFO target keeps dead letters of two sources that used the same deduplication id", async (sqs) => {
  const { source, dead } = await pair(sqs, "fifo");
  for (const each of [source, await sqs.fifo(redriveTo(dead))]) await bury(each, ["a1"]);
  assert.deepEqual(await dead.take(), ["a1", "a1"]);
});

test("a target can have a policy of its own, and a message keeps its id through both", async (sqs) => {
  const { source: middle, dead: last } = await pair(sqs, "queue", 3);
  const [{ MessageId }] = await bury(await sqs.queue(redriveTo(middle)), ["m"]);
  for (const count of ["2", "3", "4"])
    assert.equal((await middle.receiveOne(AT_ONCE)).Attributes.ApproximateReceiveCount, count);
  assert.deepEqual(await middle.take(), []);
  const { Attributes, ...moved } = await last.receiveOne();
  assert.deepEqual(
    [moved.MessageId, Attributes.ApproximateReceiveCount, Attributes.DeadLetterQueueSourceArn],
    [MessageId, "5", middle.arn],
  );
});

test("a policy applies to messages already received, and no longer once it is removed", async (sqs) => {
  const { source, dead } = await pair(sqs);
  await source.send("m");
  await source.receiveOne(AT_ONCE);
  await source.set({ RedrivePolicy: "" });
  for (const _ of [2, 3]) await source.receiveOne(AT_ONCE);
  await source.set(redriveTo(dead, 2));
  assert.deepEqual([await source.take(), await dead.take()], [[], ["m"]]);
});

test("a message whose target was deleted is not lost, and does not bring the target back", async (sqs, {
  mq,
  pass,
}) => {
  const { source, dead } = await pair(sqs);
  await dead.call("DeleteQueue");
  await source.send("m");
  for (const _ of [1, 2]) await source.receive(AT_ONCE);
  assert.deepEqual(await mq.topics({ prefix: dead.name }), []);
  await pass(2 * MINUTE);
  await sqs.queue({}, dead.name);
  await until(async () => {
    await pass(SECOND);
    await source.receive(AT_ONCE);
    return (await dead.take()).includes("m");
  });
});

test("a standard dead letter keeps its age for retention, and a FIFO one starts anew", async (sqs, {
  pass,
}) => {
  for (const [kind, kept] of Object.entries({ queue: [], fifo: ["m"] })) {
    const { source, dead } = await pair(sqs, kind);
    await dead.set({ MessageRetentionPeriod: "100" });
    await source.fill(["m"]);
    await source.receiveOne();
    await pass(60 * SECOND);
    await source.receive();
    assert.deepEqual(await dead.take(AT_ONCE), ["m"]);
    await pass(41 * SECOND);
    assert.deepEqual(await dead.take(), kept, kind);
  }
});

test("RedriveAllowPolicy says which sources may name the target", async (sqs) => {
  const [dead, named, other] = [await sqs.queue(), await sqs.queue(), await sqs.queue()];
  const allow = (redrivePermission, sourceQueueArns) =>
    dead.set({ RedriveAllowPolicy: JSON.stringify({ redrivePermission, sourceQueueArns }) });
  await allow("denyAll");
  await refused(named.set(redriveTo(dead)), INVALID);
  await allow("byQueue", [named.arn, ...numbered(9).map(arnOf)]);
  await named.set(redriveTo(dead));
  await refused(other.set(redriveTo(dead)), INVALID);
  await refused(sqs.queue(redriveTo(dead)), INVALID);
  await allow("allowAll");
  await other.set(redriveTo(dead));
  await refused(allow("some"), INVALID);
  await refused(allow("byQueue", numbered(11).map(arnOf)), INVALID);
});

test("ListDeadLetterSourceQueues lists the queues whose policy names the target, in pages", async (sqs) => {
  const { source: unrelated } = await pair(sqs);
  const dead = await sqs.queue();
  const sources = [];
  for (const name of numbered(3, sqs.newName())) sources.push(await sqs.queue(redriveTo(dead), name));
  const urls = sources.map(({ url }) => url);
  const list = (input) => dead.call("ListDeadLetterSourceQueues", input);
  assert.deepEqual(await list(), { queueUrls: urls });
  const { queueUrls, NextToken } = await list({ MaxResults: 2 });
  assert.deepEqual(queueUrls, urls.slice(0, 2));
  assert.deepEqual(await list({ MaxResults: 2, NextToken }), { queueUrls: urls.slice(2) });
  await sources[0].set({ RedrivePolicy: "" });
  await sources[1].call("DeleteQueue");
  assert.deepEqual(await list(), { queueUrls: urls.slice(2) });
  assert.deepEqual((await unrelated.call("ListDeadLetterSourceQueues")).queueUrls ?? [], []);
});

test("a move task returns each message to its own source, as a new message", async (sqs, broker) => {
  const { source, dead } = await pair(sqs);
  const second = await sqs.queue(redriveTo(dead));
  const MessageAttributes = { a: text("b"), raw: binary([7], "Binary.x") };
  const { MessageId } = await source.send("m", { MessageAttributes });
  await bury(source, []);
  await bury(second, numbered(12));
  const StartedTimestamp = broker.clock.now();
  const { TaskHandle } = await dead.startMove();
  const { taskId, ...rest } = JSON.parse(atob(TaskHandle));
  assert.match(taskId, UUID);
  assert.deepEqual(rest, { sourceArn: dead.arn });
  assert.deepEqual(await ended(dead, broker), {
    Status: "COMPLETED",
    SourceArn: dead.arn,
    ApproximateNumberOfMessagesMoved: 13,
    ApproximateNumberOfMessagesToMove: 13,
    StartedTimestamp,
  });
  const { Attributes, ...back } = await source.receiveOne();
  assert.notEqual(back.MessageId, MessageId);
  assert.deepEqual([back.Body, back.MessageAttributes], ["m", MessageAttributes]);
  assert.equal(Attributes.ApproximateReceiveCount, "1");
  assert.deepEqual((await drain(second)).sort(), numbered(12).sort());
  assert.deepEqual(await dead.counts(), [0, 0, 0]);
});

test("a FIFO message returns in order, though its source still knows its deduplication id", async (sqs, broker) => {
  const { source, dead } = await pair(sqs, "fifo");
  await bury(source, ["a1", "a2", "a3"]);
  await dead.startMove();
  assert.equal((await ended(dead, broker)).Status, "COMPLETED");
  assert.deepEqual(
    (await source.receive()).map(({ Body, Attributes }) => Attributes.MessageGroupId + Body),
    ["aa1", "aa2", "aa3"],
  );
});

test("a move task empties into DestinationArn, and tasks are listed newest first", async (sqs, broker) => {
  const { source, dead } = await pair(sqs);
  assert.deepEqual(await dead.moveTasks(), []);
  const destinations = [await sqs.queue(), await sqs.queue()];
  for (const { arn, name } of destinations) {
    await bury(source, [name]);
    await dead.startMove({ DestinationArn: arn, MaxNumberOfMessagesPerSecond: 500 });
    await ended(dead, broker);
    assert.deepEqual(await sqs.named(name).take(), [name]);
  }
  const listed = async (max) =>
    (await dead.moveTasks(max)).map((task) => [task.DestinationArn, task.MaxNumberOfMessagesPerSecond]);
  const newestFirst = destinations.map(({ arn }) => [arn, 500]).reverse();
  assert.deepEqual([await listed(), await listed(10)], [newestFirst.slice(0, 1), newestFirst]);
  for (const max of [0, 11]) await refused(dead.moveTasks(max), INVALID, max);
});

test("a move task needs a source that is some policy's target, queues that exist, and a rate to 500", async (sqs) => {
  const { source, dead } = await pair(sqs);
  const absent = sqs.named("absent");
  await refused(source.startMove({ DestinationArn: dead.arn }), INVALID);
  await refused(absent.startMove(), NOT_FOUND);
  await refused(absent.moveTasks(), NOT_FOUND);
  await refused(dead.startMove({ DestinationArn: absent.arn }), NOT_FOUND);
  await refused(dead.startMove({ DestinationArn: (await sqs.fifo()).arn }), INVALID);
  for (const rate of [0, 501])
    await refused(dead.startMove({ MaxNumberOfMessagesPerSecond: rate }), INVALID, rate);
  const cancel = (TaskHandle) => sqs.call("CancelMessageMoveTask", { TaskHandle });
  await refused(cancel("foobared"), INVALID);
  for (const { arn: sourceArn } of [absent, dead])
    await refused(cancel(btoa(JSON.stringify({ taskId: crypto.randomUUID(), sourceArn }))), NOT_FOUND);
  assert.deepEqual(await dead.moveTasks(), []);
});

test("one task runs at a time, keeps to its rate, and loses nothing when it is cancelled", async (sqs, broker) => {
  const { source, dead } = await pair(sqs);
  await bury(source, numbered(30));
  const startedAt = broker.clock.now();
  const { TaskHandle } = await dead.startMove({ MaxNumberOfMessagesPerSecond: 2 });
  await refused(dead.startMove(), INVALID);
  await broker.passUntil(async () => (await source.counts())[0] >= 5, 250);
  assert.ok(broker.clock.now() - startedAt >= 2 * SECOND);
  const [running] = await dead.moveTasks();
  assert.deepEqual(running, {
    ...running,
    Status: "RUNNING",
    TaskHandle,
    ApproximateNumberOfMessagesToMove: 30,
  });

  const cancelled = await sqs.call("CancelMessageMoveTask", { TaskHandle });
  const { Status, ApproximateNumberOfMessagesMoved: moved, ...task } = await ended(dead, broker);
  assert.deepEqual([Status, task.TaskHandle], ["CANCELLED", undefined]);
  await refused(sqs.call("CancelMessageMoveTask", { TaskHandle }), INVALID);
  assert.ok(cancelled.ApproximateNumberOfMessagesMoved <= moved && moved < 30);
  await broker.pass(10 * MINUTE);
  const [back, left] = [await drain(source), await drain(dead)];
  assert.equal(back.length, moved);
  assert.deepEqual([...back, ...left].sort(), numbered(30).sort());
});

test("a task fails when its destination is deleted, and leaves the rest where it was", async (sqs, broker) => {
  const { source, dead } = await pair(sqs);
  const destination = await sqs.queue();
  await bury(source, numbered(10));
  await dead.startMove({ DestinationArn: destination.arn, MaxNumberOfMessagesPerSecond: 1 });
  await destination.call("DeleteQueue");
  const { Status, FailureReason, ApproximateNumberOfMessagesMoved } = await ended(dead, broker);
  assert.deepEqual([Status, FailureReason], ["FAILED", "AWS.SimpleQueueService.NonExistentQueue"]);
  await broker.pass(10 * MINUTE);
  assert.equal((await drain(dead)).length, 10 - ApproximateNumberOfMessagesMoved);
  assert.deepEqual(await broker.mq.topics({ prefix: destination.name }), []);
});
