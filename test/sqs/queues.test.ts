/** Names, URLs and the requests that reach a queue; making, listing, purging, deleting and tagging queues. */
import assert from "node:assert/strict";
import { request } from "node:http";
import { text as textOf } from "node:stream/consumers";
import { longPoll, overBothProtocols, SECOND, startSqs } from "./broker.ts";
import { ACCOUNT, formOf, INVALID, MISSING, numbered, parseXml, refused, UUID } from "./support.ts";

const test = overBothProtocols();

const list = (sqs, input) => sqs.call("ListQueues", input);
const post = (sqs, action, input) => fetch(`http://${sqs.address}/`, sqs.encode(action, input));

test("a name is 1 to 80 letters, digits, _ and -, and .fifo counts toward the 80", async (sqs) => {
  const long = (length) => sqs.newName().padEnd(length, "n");
  for (const name of [sqs.protocol[0], `A_z-09${sqs.newName()}`, long(80)]) await sqs.queue({}, name);
  await sqs.fifo({}, `${long(75)}.fifo`);
  for (const name of [long(81), "a b", "a.b", "a/b", "a:b", "é", "a%b", "a|b", "a\n"])
    await refused(sqs.queue({}, name), INVALID, name);
  for (const name of [`${long(76)}.fifo`, ".fifo", "a.b.fifo", "a.FIFO"])
    await refused(sqs.fifo({}, name), INVALID, name);
  await refused(sqs.call("CreateQueue"), MISSING);
});

test(".fifo and FifoQueue=true come together or not at all", async (sqs) => {
  const name = sqs.newName();
  await refused(sqs.queue({}, `${name}.fifo`), INVALID);
  await refused(sqs.queue({ FifoQueue: "false" }, `${name}.fifo`), INVALID);
  await refused(sqs.fifo({}, name), INVALID);
  assert.deepEqual(await list(sqs, { QueueNamePrefix: name }), {});
});

test("names that differ by letter case or by their suffix are different queues", async (sqs) => {
  const stem = sqs.newName();
  const names = ["ab", "Ab", "AB", "ab--fifo", "ab--std", "ab.fifo", "aB.fifo"].map((end) => stem + end);
  for (const name of names) {
    await refused(sqs.call("GetQueueUrl", { QueueName: name }), "QueueDoesNotExist", name);
    await (await (name.endsWith(".fifo") ? sqs.fifo({}, name) : sqs.queue({}, name))).fill([name]);
  }
  for (const name of names) assert.deepEqual(await sqs.named(name).take(), [name]);
  const { QueueUrls } = await list(sqs, { QueueNamePrefix: stem });
  assert.deepEqual(QueueUrls.toSorted(), names.map((name) => sqs.named(name).url).sort());
  await sqs.named(names[0]).call("DeleteQueue");
  assert.deepEqual(await sqs.named(names[1]).counts(), [0, 1, 0]);
});

test("URLs and ARNs have AWS's shapes, with the request's Host and region", async (sqs) => {
  const QueueName = sqs.newName();
  const QueueUrl = `http://${sqs.address}/000000000000/${QueueName}`;
  assert.deepEqual(await sqs.call("CreateQueue", { QueueName }), { QueueUrl });
  assert.deepEqual(await sqs.call("GetQueueUrl", { QueueName, QueueOwnerAWSAccountId: ACCOUNT }), {
    QueueUrl,
  });
  const arn = async (headers) =>
    (await sqs.call("GetQueueAttributes", { QueueUrl, AttributeNames: ["QueueArn"] }, { headers }))
      .Attributes;
  assert.deepEqual(await arn({}), { QueueArn: `arn:aws:sqs:us-east-1:000000000000:${QueueName}` });
  const authorization = `AWS4-HMAC-SHA256 Credential=any/20300101/eu-west-2/sqs/aws4_request, SignedHeaders=host, Signature=${"0".repeat(64)}`;
  assert.deepEqual(await arn({ authorization, "x-amz-date": "20300101T000000Z" }), {
    QueueArn: `arn:aws:sqs:eu-west-2:000000000000:${QueueName}`,
  });

  // `fetch` does not let a caller set Host.
  const { body, ...options } = sqs.encode("GetQueueUrl", { QueueName }, { host: "localhost:4566" });
  const answer = await new Promise((resolve, reject) => {
    request(`http://${sqs.address}/`, { ...options, agent: false }, resolve)
      .on("error", reject)
      .end(body);
  });
  assert.deepEqual(await sqs.decode("GetQueueUrl", new Response(await textOf(answer), answer)), {
    QueueUrl: `http://localhost:4566/${ACCOUNT}/${QueueName}`,
  });
});

test("sqsUrl is the address in URLs, and sqsCooldown: 0 lifts both waits of 60 s", async ({ protocol }) => {
  await using broker = await startSqs({ sqsUrl: "https://mq.example", sqsCooldown: 0 });
  const sqs = broker[protocol];
  const queue = await sqs.queue({}, "jobs");
  assert.deepEqual(await list(sqs), { QueueUrls: [`https://mq.example/${ACCOUNT}/jobs`] });
  for (const action of ["PurgeQueue", "PurgeQueue", "DeleteQueue"]) await queue.call(action);
  await sqs.queue({}, "jobs");
});

test("a queue is found by the last segment of QueueUrl, at / and at any queue's path", async (sqs) => {
  const [queue, other] = [await sqs.queue(), await sqs.queue()];
  const urls = [queue.name, `https://sqs.example/123456789012/${queue.name}`, `/queue/a/b/${queue.name}`];
  for (const QueueUrl of urls) await queue.send("m", { QueueUrl });
  for (const { name } of [queue, other]) await queue.send("m", {}, { path: `/${ACCOUNT}/${name}` });
  assert.deepEqual(
    [await queue.counts(), await other.counts()],
    [
      [5, 0, 0],
      [0, 0, 0],
    ],
  );
  await refused(queue.send("m", { QueueUrl: undefined }), MISSING);
});

test("Query takes its queue from the path, by POST or GET, and refuses there what has no queue", async (sqs, {
  query,
}) => {
  const queue = await sqs.queue();
  const path = `/${ACCOUNT}/${queue.name}`;
  await query.call("SendMessage", { MessageBody: "by post" }, { path });
  const got = await fetch(`${queue.url}?${formOf("SendMessage", { MessageBody: "by get: é+&=" })}`);
  await query.decode("SendMessage", got);
  assert.deepEqual(await queue.take(), ["by post", "by get: é+&="]);
  await refused(query.call("CreateQueue", { QueueName: "never" }, { path }), "InvalidAction");
  await refused(query.call("ListQueues", {}, { path }), "InvalidAction");

  const bare = await fetch(queue.url);
  assert.deepEqual([bare.status, parseXml(await bare.text()).name], [404, "UnknownOperationException"]);
  assert.match(bare.headers.get("x-amzn-requestid"), UUID);
});

test("Content-Type chooses the protocol, whatever X-Amz-Target says", async (sqs) => {
  const { name, url } = await sqs.queue();
  const headers = { "x-amz-target": "AmazonSQS.GetQueueUrl" };
  assert.deepEqual(await sqs.call("GetQueueUrl", { QueueName: name }, { headers }), { QueueUrl: url });
});

test("an answer has its own request id, and leaves out what is empty", async (sqs) => {
  const { url: QueueUrl } = await sqs.queue();
  const ids = new Set();
  const hasOutputs = { ReceiveMessage: true, ListQueueTags: true, PurgeQueue: false, DeleteQueue: false };
  for (const [action, hasResult] of Object.entries(hasOutputs)) {
    const response = await post(sqs, action, { QueueUrl });
    ids.add(response.headers.get("x-amzn-requestid"));
    const body = await response.text();
    if (sqs.protocol === "json") assert.equal(body, "{}");
    else assert.equal(body.includes(`<${action}Result`), hasResult, body);
    assert.deepEqual(await sqs.decode(action, new Response(body, response)), {});
  }
  assert.equal(ids.size, 4);
  for (const action of ["Frobnicate", "sendMessage", "constructor"])
    await refused(sqs.call(action), "InvalidAction", action);
});

test("every action on a missing queue says so with the code that programs compare, and makes nothing", async (sqs, {
  mq,
}) => {
  const real = await sqs.queue();
  await real.send("m");
  const { ReceiptHandle } = await real.receiveOne();
  const single = {
    SendMessage: { MessageBody: "m" },
    DeleteMessage: { ReceiptHandle },
    ChangeMessageVisibility: { ReceiptHandle, VisibilityTimeout: 1 },
  };
  const inputs = {
    ...single,
    ...Object.fromEntries(
      Object.entries(single).map(([action, entry]) => [
        `${action}Batch`,
        { Entries: [{ Id: "a", ...entry }] },
      ]),
    ),
    ReceiveMessage: {},
    DeleteQueue: {},
    PurgeQueue: {},
    GetQueueAttributes: { AttributeNames: ["All"] },
    SetQueueAttributes: { Attributes: { DelaySeconds: "1" } },
    TagQueue: { Tags: { a: "b" } },
    UntagQueue: { TagKeys: ["a"] },
    ListQueueTags: {},
    ListDeadLetterSourceQueues: {},
    AddPermission: { Label: "a", AWSAccountIds: [ACCOUNT], Actions: ["SendMessage"] },
    RemovePermission: { Label: "a" },
  };
  await real.call("DeleteQueue");
  for (const queue of [sqs.named(sqs.newName()), real]) {
    for (const [action, input] of Object.entries(inputs))
      await refused(queue.call(action, input), "QueueDoesNotExist", action);
    await refused(sqs.call("GetQueueUrl", { QueueName: queue.name }), "QueueDoesNotExist");
    assert.deepEqual(await mq.topics({ prefix: queue.name }), []);
  }
});

test("CreateQueue on an existing name compares only the attributes that it names", async (sqs) => {
  const queue = await sqs.queue({ DelaySeconds: "5", VisibilityTimeout: "7" });
  await queue.send("kept", { DelaySeconds: 0 });
  for (const same of [undefined, { DelaySeconds: "5" }, { MaximumMessageSize: "1048576" }])
    await sqs.queue(same, queue.name);
  for (const other of [{ DelaySeconds: "6" }, { VisibilityTimeout: "30" }, { MaximumMessageSize: "1024" }])
    await refused(sqs.queue(other, queue.name), "QueueNameExists");
  await queue.set({ DelaySeconds: "6" });
  await sqs.queue({ DelaySeconds: "6" }, queue.name);
  await refused(sqs.queue({ DelaySeconds: "5" }, queue.name), "QueueNameExists");
  assert.deepEqual(await queue.attributes(["VisibilityTimeout"]), { VisibilityTimeout: "7" });
  assert.deepEqual(await queue.take(), ["kept"]);

  const { name } = await sqs.fifo({ ContentBasedDeduplication: "true" });
  await sqs.fifo({}, name);
  await refused(sqs.fifo({ ContentBasedDeduplication: "false" }, name), "QueueNameExists");
});

test("of two CreateQueue calls at once with different attributes, one wins", async (sqs) => {
  const name = sqs.newName();
  const values = ["1", "2"];
  const outcomes = await Promise.allSettled(values.map((DelaySeconds) => sqs.queue({ DelaySeconds }, name)));
  const { DelaySeconds } = await sqs.named(name).attributes();
  assert.deepEqual(
    outcomes.map(({ reason }) => reason?.code),
    values.map((value) => (value === DelaySeconds ? undefined : "QueueAlreadyExists")),
  );
});

test("ListQueues filters by prefix, and gives NextToken only while more remain", async (sqs) => {
  const QueueNamePrefix = sqs.newName();
  const urls = [];
  for (const name of numbered(4, QueueNamePrefix)) urls.push((await sqs.queue({}, name)).url);
  await sqs.queue({}, `not-${QueueNamePrefix}`);
  for (const MaxResults of [undefined, 4, 1000])
    assert.deepEqual(await list(sqs, { QueueNamePrefix, MaxResults }), { QueueUrls: urls });
  const { NextToken, QueueUrls } = await list(sqs, { QueueNamePrefix, MaxResults: 3 });
  assert.deepEqual(QueueUrls, urls.slice(0, 3));
  assert.deepEqual(await list(sqs, { QueueNamePrefix, MaxResults: 3, NextToken }), { QueueUrls: [urls[3]] });
  assert.deepEqual(await list(sqs, { QueueNamePrefix: QueueNamePrefix.toUpperCase() }), {});
  for (const MaxResults of [0, 1001]) await refused(list(sqs, { MaxResults }), INVALID, MaxResults);

  const fifo = await sqs.fifo();
  assert.deepEqual(await list(sqs, { QueueNamePrefix: fifo.name.slice(0, -2) }), { QueueUrls: [fifo.url] });
});

test("PurgeQueue removes ready, delayed and in-flight messages, once in 60 s", async (sqs, { pass }) => {
  const queue = await sqs.queue();
  await queue.fill(["in flight", "ready"]);
  await queue.send("delayed", { DelaySeconds: 10 });
  await queue.receiveOne();
  assert.deepEqual(await queue.counts(), [1, 1, 1]);
  await queue.call("PurgeQueue");
  assert.deepEqual(await queue.counts(), [0, 0, 0]);
  await queue.send("after");
  await pass(59 * SECOND);
  await refused(queue.call("PurgeQueue"), "PurgeQueueInProgress");
  assert.deepEqual(await queue.take(), ["after"]);
  await pass(SECOND + 1);
  await queue.call("PurgeQueue");
});

test("a deleted name is refused for 60 s, and then gives a queue with nothing of the old", async (sqs, {
  pass,
}) => {
  const queue = await sqs.queue({ VisibilityTimeout: "5" });
  await queue.call("TagQueue", { Tags: { old: "yes" } });
  await queue.fill(["in flight", "ready"]);
  await queue.send("delayed", { DelaySeconds: 100 });
  await queue.receiveOne();
  await queue.call("DeleteQueue");
  assert.deepEqual(await list(sqs, { QueueNamePrefix: queue.name }), {});
  await pass(59 * SECOND);
  await refused(sqs.queue({}, queue.name), "QueueDeletedRecently");
  await pass(SECOND + 1);
  await sqs.queue({}, queue.name);
  await pass(100 * SECOND);
  await queue.send("new");
  assert.deepEqual(await queue.take(), ["new"]);
  assert.equal((await queue.attributes()).VisibilityTimeout, "30");
  assert.deepEqual(await queue.call("ListQueueTags"), {});
});

test("a long poll on a queue that is deleted does not bring the queue back", async (sqs, { mq, pass }) => {
  const queue = await sqs.queue();
  const answer = await longPoll(queue);
  await queue.call("DeleteQueue");
  await pass(20 * SECOND);
  assert.deepEqual(await answer().catch(({ code }) => (/NonExistentQueue$/.test(code) ? [] : code)), []);
  assert.deepEqual(await mq.topics({ prefix: queue.name }), []);
});

test("tags are set at creation, merged, replaced and removed, and keep their case", async (sqs) => {
  const queue = sqs.named(sqs.newName());
  const tags = { team: "a", Team: "b", empty: "", "a.b:c/d é": "1 + 1 = 2" };
  await sqs.call("CreateQueue", { QueueName: queue.name, tags });
  assert.deepEqual(await queue.call("ListQueueTags"), { Tags: tags });
  await queue.call("TagQueue", { Tags: { team: "c", DelaySeconds: "9" } });
  await queue.call("UntagQueue", { TagKeys: ["empty", "a.b:c/d é", "never there"] });
  assert.deepEqual(await queue.call("ListQueueTags"), { Tags: { team: "c", Team: "b", DelaySeconds: "9" } });
  assert.equal((await queue.attributes()).DelaySeconds, "0");
  await queue.call("UntagQueue", { TagKeys: ["team", "Team", "DelaySeconds"] });
  assert.deepEqual(await queue.call("ListQueueTags"), {});
});
