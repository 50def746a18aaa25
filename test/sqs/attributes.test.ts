/** A queue's attributes: defaults, ranges, and those that are only stored. */
import assert from "node:assert/strict";
import { overBothProtocols, SECOND } from "./broker.ts";
import { INVALID, redriveTo, refused } from "./support.ts";

const test = overBothProtocols();

const RANGES = {
  VisibilityTimeout: [0, 43_200],
  DelaySeconds: [0, 900],
  ReceiveMessageWaitTimeSeconds: [0, 20],
  MessageRetentionPeriod: [60, 1_209_600],
  MaximumMessageSize: [1024, 1_048_576],
  KmsDataKeyReusePeriodSeconds: [60, 86_400],
};
const FIFO_DEFAULTS = {
  FifoQueue: "true",
  ContentBasedDeduplication: "false",
  DeduplicationScope: "queue",
  FifoThroughputLimit: "perQueue",
};
const POLICY = JSON.stringify({
  Version: "2012-10-17",
  Statement: [{ Sid: "mine", Effect: "Deny", Principal: "*", Action: "sqs:*", Resource: "<&>" }],
});

const secondsOf = (clock) => String(Math.floor(clock.now() / 1000));

test("a new queue has AWS's defaults, all as strings", async (sqs, { clock, pass }) => {
  await pass(1500);
  const defaults = ({ arn }) => ({
    QueueArn: arn,
    CreatedTimestamp: secondsOf(clock),
    LastModifiedTimestamp: secondsOf(clock),
    ApproximateNumberOfMessages: "0",
    ApproximateNumberOfMessagesNotVisible: "0",
    ApproximateNumberOfMessagesDelayed: "0",
    VisibilityTimeout: "30",
    DelaySeconds: "0",
    ReceiveMessageWaitTimeSeconds: "0",
    MessageRetentionPeriod: "345600",
    MaximumMessageSize: "1048576",
    SqsManagedSseEnabled: "true",
  });
  const [standard, fifo] = [await sqs.queue(), await sqs.fifo()];
  assert.deepEqual(await standard.attributes(), defaults(standard));
  assert.deepEqual(await fifo.attributes(), { ...defaults(fifo), ...FIFO_DEFAULTS });
});

test("GetQueueAttributes gives what it is asked for, if that is set", async (sqs) => {
  const queue = await sqs.queue();
  assert.deepEqual(await queue.attributes(["DelaySeconds", "QueueArn", "Policy", "RedrivePolicy"]), {
    DelaySeconds: "0",
    QueueArn: queue.arn,
  });
  assert.deepEqual(await queue.call("GetQueueAttributes"), {});
  assert.deepEqual(await queue.call("GetQueueAttributes", { AttributeNames: ["KmsMasterKeyId"] }), {});
});

test("a number is taken at both ends of its range, and refused beyond them", async (sqs) => {
  const queue = await sqs.queue({ KmsMasterKeyId: "key" });
  for (const [name, [least, most]] of Object.entries(RANGES)) {
    for (const value of [least, most].map(String)) {
      await queue.set({ [name]: value });
      assert.deepEqual(await queue.attributes([name]), { [name]: value });
    }
    for (const value of [least - 1, most + 1, "ten", `${least}.5`].map(String))
      await refused(queue.set({ [name]: value }), "InvalidAttributeValue", `${name}=${value}`);
    await refused(sqs.queue({ [name]: String(most + 1) }), "InvalidAttributeValue", name);
  }
});

test("a refused change sets nothing, and an accepted one moves LastModifiedTimestamp", async (sqs, {
  clock,
  pass,
}) => {
  const queue = await sqs.queue({ VisibilityTimeout: "9" });
  const before = await queue.attributes();
  await pass(5 * SECOND);
  await refused(queue.set({ DelaySeconds: "1", VisibilityTimeout: "-1" }), "InvalidAttributeValue");
  assert.deepEqual(await queue.attributes(), before);
  await queue.set({ DelaySeconds: "1" });
  const changed = { DelaySeconds: "1", LastModifiedTimestamp: secondsOf(clock) };
  assert.deepEqual(await queue.attributes(), { ...before, ...changed });
});

test("an unknown name, a read-only one, or a FIFO one on a standard queue is InvalidAttributeName", async (sqs) => {
  const queue = await sqs.queue();
  const { FifoQueue, ...fifoOnly } = FIFO_DEFAULTS;
  const readOnly = { QueueArn: queue.arn, CreatedTimestamp: "1", ApproximateNumberOfMessages: "1" };
  const wrong = { Colour: "red", delaySeconds: "1", toString: "1", ...readOnly, ...fifoOnly };
  for (const [name, value] of Object.entries(wrong)) {
    await refused(queue.set({ [name]: value }), "InvalidAttributeName", name);
    await refused(sqs.queue({ [name]: value }), "InvalidAttributeName", name);
  }
  await refused(queue.set({ FifoQueue }), "InvalidAttributeName");
  await refused(queue.attributes(["DelaySeconds", "Colour"]), "InvalidAttributeName");
});

test("FifoQueue is fixed, and perMessageGroupId needs the scope messageGroup", async (sqs) => {
  const queue = await sqs.fifo();
  const fast = { DeduplicationScope: "messageGroup", FifoThroughputLimit: "perMessageGroupId" };
  const wrong = [
    { FifoQueue: "false" },
    { ContentBasedDeduplication: "perhaps" },
    { DeduplicationScope: "world" },
    { FifoThroughputLimit: "none" },
    { FifoThroughputLimit: "perMessageGroupId" },
  ];
  for (const each of wrong) await refused(queue.set(each), "InvalidAttributeValue", JSON.stringify(each));
  await queue.set(fast);
  await refused(queue.set({ DeduplicationScope: "queue" }), "InvalidAttributeValue");
  assert.deepEqual(await queue.attributes(Object.keys(fast)), fast);
});

test("a KMS key turns SQS's own encryption off, and vanishes when it is set back", async (sqs) => {
  const queue = await sqs.queue();
  const encryption = () => queue.attributes(["SqsManagedSseEnabled", ...Object.keys(kms)]);
  const kms = { KmsMasterKeyId: "alias/mine", KmsDataKeyReusePeriodSeconds: "6000" };
  await queue.set(kms);
  assert.deepEqual(await encryption(), { ...kms, SqsManagedSseEnabled: "false" });
  await refused(queue.set({ KmsMasterKeyId: "key", SqsManagedSseEnabled: "true" }), "InvalidAttributeName");
  await queue.set({ KmsMasterKeyId: "", KmsDataKeyReusePeriodSeconds: "300", SqsManagedSseEnabled: "true" });
  assert.deepEqual(await encryption(), { SqsManagedSseEnabled: "true" });
  await queue.set({ SqsManagedSseEnabled: "false" });
  assert.deepEqual(await encryption(), { SqsManagedSseEnabled: "false" });
});

test("every attribute comes back as it was set, as Terraform expects, and an empty policy is removed", async (sqs) => {
  const policies = {
    Policy: POLICY,
    RedriveAllowPolicy: JSON.stringify({ redrivePermission: "denyAll" }),
    ...redriveTo(await sqs.fifo(), 4),
  };
  const all = {
    ...Object.fromEntries(Object.entries(RANGES).map(([name, [least]]) => [name, String(least + 1)])),
    ...policies,
    KmsMasterKeyId: "alias/aws/sqs",
    SqsManagedSseEnabled: "false",
    ContentBasedDeduplication: "true",
    DeduplicationScope: "messageGroup",
    FifoThroughputLimit: "perMessageGroupId",
  };
  const [made, changed] = [await sqs.fifo(all), await sqs.fifo()];
  await changed.set(all);
  for (const queue of [made, changed]) {
    assert.deepEqual(await queue.attributes(Object.keys(all)), all);
    await sqs.fifo(all, queue.name);
    await queue.fill(["unenforced"]);
    await queue.set({ Policy: "", RedriveAllowPolicy: "", RedrivePolicy: "" });
    assert.deepEqual(await queue.attributes(Object.keys(policies)), {});
  }
});

test("AddPermission and RemovePermission edit the statement whose Sid is the label", async (sqs) => {
  const queue = await sqs.queue();
  const add = (Label, AWSAccountIds, Actions) =>
    queue.call("AddPermission", { Label, AWSAccountIds, Actions });
  const remove = (Label) => queue.call("RemovePermission", { Label });
  const statements = async () => JSON.parse((await queue.attributes()).Policy).Statement;
  const allow = (Sid, AWS, Action) => ({
    Sid,
    Effect: "Allow",
    Principal: { AWS },
    Action,
    Resource: queue.arn,
  });
  const accounts = ["111111111111", "222222222222"];
  const roots = accounts.map((account) => `arn:aws:iam::${account}:root`);
  const two = allow("two", roots, ["SQS:SendMessage", "SQS:DeleteMessage"]);
  await add("one", [accounts[0]], ["ReceiveMessage"]);
  await add("two", accounts, ["SendMessage", "DeleteMessage"]);
  assert.deepEqual(await statements(), [allow("one", roots[0], "SQS:ReceiveMessage"), two]);
  await refused(add("one", accounts, ["SendMessage"]), INVALID);
  await remove("one");
  await refused(remove("one"), INVALID);
  assert.deepEqual(await statements(), [two]);
  await remove("two");
  assert.deepEqual(await queue.attributes(["Policy"]), {});

  await queue.set({ Policy: POLICY });
  await add("two", accounts, ["SendMessage", "DeleteMessage"]);
  assert.deepEqual(await statements(), [...JSON.parse(POLICY).Statement, two]);
});

test("the counts follow a message from delayed to ready, in flight, ready again and deleted", async (sqs, {
  pass,
}) => {
  for (const queue of [await sqs.queue({ DelaySeconds: "5" }), await sqs.fifo({ DelaySeconds: "5" })]) {
    await queue.fill(["a1", "a2", "b1"]);
    assert.deepEqual(await queue.counts(), [0, 0, 3]);
    await pass(5 * SECOND);
    assert.deepEqual(await queue.counts(), [3, 0, 0]);
    await queue.receiveOne();
    assert.deepEqual(await queue.counts(), [2, 1, 0]);
    await pass(30 * SECOND);
    assert.deepEqual(await queue.counts(), [3, 0, 0]);
    await queue.delete(await queue.receiveOne());
    assert.deepEqual(await queue.counts(), [2, 0, 0]);
  }
});
