import assert from "node:assert/strict";
import { test } from "node:test";
import { BrokerError } from "../../src/runtime/errors.ts";
import { SqsError } from "../../src/sqs/errors.ts";
import { seriesOf } from "../support/metrics.ts";
import { captureWarnings } from "../support/warnings.ts";
import {
  bareEndpoint,
  form,
  get,
  JSON_TYPE,
  json,
  parseXml,
  sign,
  startSqs,
  textsIn,
  withHeaders,
} from "./wire-support.ts";

const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/;
const NAMESPACE = 'xmlns="http://queue.amazonaws.com/doc/2012-11-05/"';
const QUEUE_PATH = "/000000000000/q";

/** What the action is given, as plain data, or else the refusal. */
async function decoded(request) {
  let input: unknown;
  const answer = await bareEndpoint((_, given) => {
    input = JSON.parse(JSON.stringify(given));
    return {};
  }).send(request);
  return answer.status === 200 ? input : answer.outcome;
}

const withoutId = ({ text, headers }) => text.replace(headers["x-amzn-requestid"], "ID");
const failing = (error) => bareEndpoint(() => Promise.reject(error));

test("Query's numbered parameters give what JSON's members do", async () => {
  const entry = "SendMessageBatchRequestEntry";
  const parameters = {
    Action: "SendMessageBatch",
    QueueUrl: "q",
    [`${entry}.10.Id`]: "last",
    [`${entry}.2.Id`]: "first",
    [`${entry}.2.MessageBody`]: "a+b c&d=é😀%",
    [`${entry}.2.DelaySeconds`]: "5",
    [`${entry}.2.MessageAttribute.1.Name`]: "__proto__",
    [`${entry}.2.MessageAttribute.1.Value.DataType`]: "Binary.png",
    [`${entry}.2.MessageAttribute.1.Value.BinaryValue`]: "AAEC",
    [`${entry}.2.Unknown`]: "ignored",
  };
  const MessageAttributes = { ["__proto__"]: { DataType: "Binary.png", BinaryValue: "AAEC" } };
  const first = { Id: "first", MessageBody: "a+b c&d=é😀%", DelaySeconds: 5, MessageAttributes };
  const input = { QueueUrl: "q", Entries: [first, { Id: "last" }] };
  const asJson = json("SendMessageBatch", { ...input, Unknown: 1, constructor: 1 });
  for (const request of [form(parameters), get(parameters), asJson])
    assert.deepEqual(await decoded(request), input);
});

test("the spellings of old and careless clients are understood", async () => {
  for (const [request, input] of [
    [form({ Action: "ReceiveMessage", AttributeName: "All" }), { AttributeNames: ["All"] }],
    [form({ Action: "ReceiveMessage", AttributeName: "" }), { AttributeNames: [] }],
    [
      form({ Action: "SetQueueAttributes", "Attribute.Name": "Policy", "Attribute.Value": "" }),
      { Attributes: { Policy: "" } },
    ],
    [form({ Action: "CreateQueue", "Tag.1.Key": "k" }), { tags: { k: "" } }],
    [form({ MessageBody: "b" }, "/?Action=SendMessage"), { MessageBody: "b" }],
    [
      withHeaders(form({ Action: "ListQueues", MaxResults: "1" }), {
        "x-amz-target": "AmazonSQS.PurgeQueue",
      }),
      { MaxResults: 1 },
    ],
    [
      json("CreateQueue", { QueueName: null, Attributes: { DelaySeconds: 5, FifoQueue: true } }),
      { Attributes: { DelaySeconds: "5", FifoQueue: "true" } },
    ],
    [withHeaders(json("ListQueues"), { "content-type": `${JSON_TYPE}; charset=utf-8` }), {}],
    [{ ...json("ListQueues"), body: undefined }, {}],
  ])
    assert.deepEqual(await decoded(request), input, JSON.stringify(request));
});

test("a queue's path stands in for QueueUrl in Query, and the parameter wins", async () => {
  const QueueUrl = `http://localhost${QUEUE_PATH}`;
  assert.deepEqual(await decoded(get({ Action: "PurgeQueue" }, QUEUE_PATH)), { QueueUrl });
  assert.deepEqual(await decoded(form({ Action: "PurgeQueue" }, `${QUEUE_PATH}/`)), { QueueUrl });
  assert.deepEqual(await decoded(get({ Action: "PurgeQueue", QueueUrl: "r" }, QUEUE_PATH)), {
    QueueUrl: "r",
  });
  assert.deepEqual(await decoded(json("ListQueues", {}, QUEUE_PATH)), {});
  for (const Action of ["CreateQueue", "ListQueues"])
    assert.equal(await decoded(get({ Action }, QUEUE_PATH)), "400 InvalidAction");
});

test("a request that cannot be decoded is refused, and never mended", async () => {
  const send = json("SendMessage");
  for (const [request, outcome] of [
    [{ ...send, body: "{" }, "400 MalformedInput"],
    [{ ...send, body: "[]" }, "400 MalformedInput"],
    [{ ...send, body: Buffer.from('{"MessageBody":"caf\xe9"}', "latin1") }, "400 MalformedInput"],
    [json("SendMessage", { MessageBody: 1 }), "400 MalformedInput"],
    ...["1", 1.5, 2 ** 31].map((DelaySeconds) => [
      json("SendMessage", { DelaySeconds }),
      "400 MalformedInput",
    ]),
    [json("SendMessageBatch", { Entries: [null] }), "400 MalformedInput"],
    [json("toString"), "400 InvalidAction"],
    [withHeaders(send, { "x-amz-target": "DynamoDB_20120810.SendMessage" }), "400 InvalidAction"],
    [{ ...send, headers: { "content-type": JSON_TYPE } }, "404 UnknownOperationException"],
    ...["caf%E9", "100%", "%ED%A0%80"].map((text) => [
      { ...form({}), body: `Action=SendMessage&MessageBody=${text}` },
      "400 MalformedQueryString",
    ]),
    ...["", "1.0", "0x1", "4294967297"].map((DelaySeconds) => [
      form({ Action: "SendMessage", DelaySeconds }),
      "400 InvalidParameterValue",
    ]),
    [form({ Action: "TagQueue", "Tag.1.Value": "v" }), "400 MissingParameter"],
    [form({ Action: "__proto__" }), "400 InvalidAction"],
    [{ ...get({ Action: "PurgeQueue" }, QUEUE_PATH), method: "HEAD" }, "404"],
  ])
    assert.equal(await decoded(request), outcome, JSON.stringify(request));
});

test("SNS is refused by name, with or without keys", async () => {
  const publish = withHeaders(form({ Action: "AddPermission" }), { host: "localhost" });
  const signed = sign(publish, { id: "any", service: "sns" });
  for (const [request, keys] of [
    [form({ Action: "Publish" })],
    [form({ Action: "CreateTopic" })],
    [form({ Action: "AddPermission", Version: "2010-03-31" })],
    [signed],
    [signed, new Map()],
  ]) {
    const { outcome, text } = await bareEndpoint(() => ({}), { keys }).send(request);
    assert.equal(outcome, "400 InvalidAction");
    assert.match(text, /<Message>SNS is not offered/);
  }
});

test("an answer has AWS's form in each protocol, without its empty members", async () => {
  const MessageAttributes = { a: { StringValue: "1", StringListValues: [], DataType: "Number" } };
  const message = { MessageId: "m", Body: '<a b="c">&\r\n', Attributes: {}, MessageAttributes };
  const { send } = bareEndpoint((action) => (action === "ReceiveMessage" ? { Messages: [message] } : {}));
  const asJson = await send(json("ReceiveMessage"));
  assert.equal(asJson.headers["content-type"], JSON_TYPE);
  assert.match(asJson.headers["x-amzn-requestid"], UUID);
  assert.deepEqual(asJson.json().Messages, [
    {
      MessageId: "m",
      Body: message.Body,
      MessageAttributes: { a: { StringValue: "1", DataType: "Number" } },
    },
  ]);

  const asXml = await send(form({ Action: "ReceiveMessage" }));
  const metadata = "<ResponseMetadata><RequestId>ID</RequestId></ResponseMetadata>";
  assert.equal(asXml.headers["content-type"], "text/xml");
  assert.equal(
    withoutId(asXml),
    `<?xml version="1.0"?><ReceiveMessageResponse ${NAMESPACE}><ReceiveMessageResult><Message>` +
      "<MessageId>m</MessageId><Body>&lt;a b=&quot;c&quot;&gt;&amp;&#xD;\n</Body><MessageAttribute><Name>a</Name>" +
      "<Value><StringValue>1</StringValue><DataType>Number</DataType></Value></MessageAttribute>" +
      `</Message></ReceiveMessageResult>${metadata}</ReceiveMessageResponse>`,
  );
  assert.ok(
    withoutId(await send(form({ Action: "ListQueues" }))).includes(`><ListQueuesResult/>${metadata}`),
  );
  assert.ok(withoutId(await send(form({ Action: "DeleteQueue" }))).includes(`${NAMESPACE}>${metadata}`));

  const asked = await send(withHeaders(get({ Action: "ReceiveMessage" }), { accept: "application/json" }));
  const [received] = asked.json().ReceiveMessageResponse.ReceiveMessageResult.messages;
  assert.deepEqual(
    [received.Body, received.Attributes, received.MessageAttributes[0].Name],
    [message.Body, null, "a"],
  );
});

test("JSON keeps only the empty lists that AWS keeps", async () => {
  for (const [action, output, expected] of [
    ["ReceiveMessage", { Messages: [] }, {}],
    ["ListQueueTags", { Tags: {} }, {}],
    ["SendMessageBatch", { Successful: [{ Id: "a" }], Failed: [] }, { Successful: [{ Id: "a" }] }],
    [
      "DeleteMessageBatch",
      { Successful: [{ Id: "a" }], Failed: [] },
      { Successful: [{ Id: "a" }], Failed: [] },
    ],
    ["ListDeadLetterSourceQueues", {}, { queueUrls: [] }],
  ])
    assert.deepEqual((await bareEndpoint(() => output).send(json(action))).json(), expected);
});

test("an error has its name and its code in JSON, and its code in XML", async () => {
  const { send } = failing(new SqsError("QueueNameExists", "a <b>"));
  const asJson = await send(json("CreateQueue"));
  assert.deepEqual(
    [asJson.status, asJson.headers["x-amzn-query-error"], asJson.json()],
    [400, "QueueAlreadyExists;Sender", { __type: "com.amazonaws.sqs#QueueNameExists", message: "a <b>" }],
  );
  assert.equal(
    withoutId(await send(form({ Action: "CreateQueue" }))),
    `<?xml version="1.0"?><ErrorResponse ${NAMESPACE}><Error><Type>Sender</Type><Code>QueueAlreadyExists</Code>` +
      "<Message>a &lt;b&gt;</Message><Detail/></Error><RequestId>ID</RequestId></ErrorResponse>",
  );
  const wantsJson = (parameters) => send(withHeaders(get(parameters), { accept: "application/json" }));
  assert.equal(
    (await wantsJson({ Action: "Foo" })).json().Error.Message,
    "The action Foo is not valid for this endpoint.",
  );
  for (const { status, text, headers } of [await send(get({})), await wantsJson({})]) {
    assert.deepEqual([status, text], [404, "<UnknownOperationException/>"]);
    assert.match(headers["x-amzn-requestid"], UUID);
  }
});

test("whatever a fail-over can throw is a 503, which SDKs retry", async () => {
  const codes =
    "no_leader too_few_copies no_zookeeper unreachable stopping outcome_unknown read_only epoch_changed wrong_cluster unauthorized";
  for (const code of codes.split(" ")) {
    const { send } = failing(new BrokerError(code, { problem: "Not now" }));
    const [asJson, asXml] = [await send(json("SendMessage")), await send(form({ Action: "ReceiveMessage" }))];
    assert.deepEqual(
      [
        asJson.status,
        asJson.headers["x-amzn-query-error"],
        asXml.outcome,
        textsIn(parseXml(asXml.text), "Type"),
      ],
      [503, "ServiceUnavailable;Receiver", "503 ServiceUnavailable", ["Receiver"]],
      code,
    );
  }
});

test("the cause of an unexpected failure goes to the log, and the names of other topics go nowhere", async () => {
  using log = captureWarnings();
  const crashed = await failing(new TypeError("at /srv/secret")).send(json("SendMessage"));
  assert.equal(crashed.outcome, "500 InternalFailure");
  assert.doesNotMatch(crashed.text, /secret/);
  assert.deepEqual(log.lines, ["Failed to answer SendMessage: at /srv/secret"]);
  const { send } = failing(new BrokerError("topic_not_found", { problem: "The nearest is payroll" }));
  assert.equal((await send(json("SendMessage"))).json().message, "The specified queue does not exist.");
  assert.match((await send(form({ Action: "SendMessage" }))).text, /does not exist for this wsdl version\.</);
});

test("queue URLs start with the request's Host, or with sqsUrl", async () => {
  const create = withHeaders(json("CreateQueue", { QueueName: "q" }), { host: "localhost:1234" });
  await using plain = await startSqs();
  assert.equal((await plain.send(create)).json().QueueUrl, `http://localhost:1234${QUEUE_PATH}`);
  await using proxied = await startSqs({ sqsUrl: "HTTPS://SQS.example.com/" });
  for (const request of [create, withHeaders(create, { host: "sqs.example.com" })])
    assert.equal((await proxied.send(request)).json().QueueUrl, `https://sqs.example.com${QUEUE_PATH}`);
});

test("the metrics count requests by action, and errors by code", async () => {
  await using sqs = await startSqs();
  for (const request of [
    json("ListQueues"),
    get({ Action: "ListQueues" }),
    json("PurgeQueue", { QueueUrl: "q" }),
    json("Foo"),
  ])
    await sqs.send(request);
  const series = [...(await seriesOf(sqs.mq))].filter(([name, count]) => name.includes("_sqs_") && count > 0);
  assert.deepEqual(Object.fromEntries(series), {
    'keelmq_sqs_requests_total{operation="ListQueues"}': 2,
    'keelmq_sqs_requests_total{operation="PurgeQueue"}': 1,
    'keelmq_sqs_requests_total{operation="none"}': 1,
    'keelmq_sqs_errors_total{operation="PurgeQueue",code="AWS.SimpleQueueService.NonExistentQueue",status="400"}': 1,
    'keelmq_sqs_errors_total{operation="none",code="InvalidAction",status="400"}': 1,
  });
});
